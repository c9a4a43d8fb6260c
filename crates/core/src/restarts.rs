//! Finds the restart intervals of one large JPEG, which serve as the tiles of an NDPI level.
//!
//! A file's own list of them is a hint. It is trusted until an interval fails to decode, and then the stretch round
//! that interval is searched for markers. With no list, the JPEG is searched when it is first read.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Error, Extent, Result, Source, limits, memory};

/// The length of a marker.
pub const MARKER_BYTES: usize = 2;
/// An interval has a marker, and at least one byte of data.
const SHORTEST_INTERVAL: u64 = 3;
/// No interval starts at a file's first byte.
const UNKNOWN: u64 = 0;
/// A search reads so many bytes at first, and twice as many each time, up to the second figure.
const SEARCH_BYTES: Range<u64> = 64 << 10..8 << 20;

/// The number, from 0 to 7, of the restart marker that `bytes` start with.
pub fn restart_number(bytes: &[u8]) -> Option<u8> {
    match bytes {
        &[0xFF, name @ 0xD0..=0xD7, ..] => Some(name - 0xD0),
        _ => None,
    }
}

struct Marker {
    offset: u64,
    number: u8,
}

/// Where each restart interval lies. An interval's extent starts at the marker in front of it, and the first one's
/// at the last two bytes of the header. So neighbours touch, and each can be seen to be in its place.
#[derive(Debug)]
pub struct Restarts {
    source: Arc<Source>,
    /// Where each interval starts, and then where the JPEG ends.
    starts: Vec<AtomicU64>,
    /// The runs of intervals that have been searched, whatever was found.
    searched: Mutex<Vec<Range<usize>>>,
}

impl Restarts {
    /// `data` is the JPEG after its header, and has `count` intervals, of which none is found yet.
    pub fn new(source: Arc<Source>, data: Range<u64>, count: u64) -> Result<Self> {
        let len = data.end.saturating_sub(data.start);
        source.check_range(data.start, len)?;
        limits::TILE_COUNT.check(count)?;
        if count == 0 || count > len / SHORTEST_INTERVAL {
            let message = format!("the JPEG is truncated: {len} bytes cannot hold {count} restart intervals");
            return Err(Error::malformed(message));
        }
        let mut starts = memory::collect((0..count as usize + 1).map(|_| AtomicU64::new(UNKNOWN)))?;
        starts[0] = (data.start - MARKER_BYTES as u64).into();
        starts[count as usize] = data.end.into();
        Ok(Self { source, starts, searched: Mutex::default() })
    }

    /// Takes a list of where each interval's data starts, and says whether it was plausible.
    pub fn take_hints(&mut self, hints: &[u64]) -> bool {
        let is_plausible = hints.len() == self.count()
            && hints[0] == self.start(0) + MARKER_BYTES as u64
            && hints.array_windows().all(|&[a, b]| b.saturating_sub(a) >= SHORTEST_INTERVAL)
            && hints[hints.len() - 1] < self.start(self.count());
        if is_plausible {
            for (start, hint) in self.starts.iter_mut().zip(hints) {
                *start = (hint - MARKER_BYTES as u64).into();
            }
        }
        is_plausible
    }

    fn count(&self) -> usize {
        self.starts.len() - 1
    }

    fn start(&self, interval: usize) -> u64 {
        self.starts[interval].load(Ordering::Relaxed)
    }

    /// Where an interval is thought to lie, if that is known without a search.
    pub(crate) fn known(&self, interval: usize) -> Option<Extent> {
        let offset = self.starts.get(interval)?.load(Ordering::Relaxed);
        let len = self.starts.get(interval + 1)?.load(Ordering::Relaxed).checked_sub(offset)?;
        let is_known = offset != UNKNOWN && len >= MARKER_BYTES as u64;
        is_known.then(|| Extent { offset, len: len.try_into().unwrap_or(u32::MAX), source: 0 })
    }

    /// Where an interval is thought to lie, after a search if need be.
    pub(crate) fn locate(&self, interval: usize) -> Result<Extent> {
        if let Some(extent) = self.known(interval) {
            return Ok(extent);
        }
        // Opening a slide looks at the first interval of each level, and must not cost a search of the whole file.
        if interval == 0 {
            self.store(0, &self.markers(0..self.count(), 1)?);
        } else {
            self.verify(interval)?;
        }
        let lost = || Error::malformed("the JPEG data is corrupt: the tile's restart marker cannot be found");
        self.known(interval).ok_or_else(lost)
    }

    /// Looks for the markers at both ends of an interval. If one is not there, searches between the nearest that are.
    pub(crate) fn verify(&self, interval: usize) -> Result<()> {
        let mut searched = self.searched.lock().unwrap_or_else(PoisonError::into_inner);
        if searched.iter().any(|run| run.contains(&interval)) {
            return Ok(());
        }
        let (mut first, mut step) = (interval, 1);
        while first > 0 && !self.is_at_marker(first)? {
            (first, step) = (first.saturating_sub(step), 2 * step);
        }
        let (mut end, mut step) = (interval + 1, 1);
        while end < self.count() && !self.is_at_marker(end)? {
            (end, step) = ((end + step).min(self.count()), 2 * step);
        }
        if end - first > 1 {
            self.search(first..end)?;
            searched.push(first..end);
        }
        Ok(())
    }

    fn is_at_marker(&self, interval: usize) -> Result<bool> {
        let mut bytes = [0; MARKER_BYTES];
        if self.start(interval) != UNKNOWN {
            self.source.read_at(self.start(interval), &mut bytes)?;
        }
        Ok(restart_number(&bytes).is_some())
    }

    /// Finds the starts inside a run whose two ends are known. A marker that damage has destroyed or made would
    /// move every later interval to the wrong place, so only those that are certain are kept.
    fn search(&self, run: Range<usize>) -> Result<()> {
        let expected = run.len() - 1;
        let found = self.markers(run.clone(), expected + 1)?;
        let is_in_order = |&(interval, marker): &(usize, &Marker)| usize::from(marker.number) == interval % 8;
        let in_order = (run.start..).zip(&found).take_while(is_in_order).count();
        // If too few are all in order, then eight were lost together, and nothing tells where. One too many is a
        // marker after the last interval, which some encoders write.
        let certain = if in_order == found.len() && in_order < expected { 0 } else { in_order.min(expected) };
        self.store(run.start, &found[..certain]);
        Ok(())
    }

    fn store(&self, after: usize, markers: &[Marker]) {
        for (start, marker) in self.starts[after + 1..].iter().zip(markers) {
            start.store(marker.offset, Ordering::Relaxed);
        }
    }

    /// The first markers inside a run of intervals, `most` of them at most.
    fn markers(&self, run: Range<usize>, most: usize) -> Result<Vec<Marker>> {
        let (mut at, end) = (self.start(run.start) + MARKER_BYTES as u64, self.start(run.end));
        let (mut found, mut len, mut bytes) = (Vec::new(), SEARCH_BYTES.start, Vec::new());
        while at + 1 < end && found.len() < most {
            bytes.resize(len.min(end - at) as usize, 0);
            self.source.read_at(at, &mut bytes)?;
            let markers = memchr::memchr_iter(0xFF, &bytes).filter_map(|place| {
                Some(Marker { offset: at + place as u64, number: restart_number(&bytes[place..])? })
            });
            found.extend(markers.take(most - found.len()));
            // The last byte may be half of a marker.
            (at, len) = (at + bytes.len() as u64 - 1, (2 * len).min(SEARCH_BYTES.end));
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: usize = 40;
    const HEADER: u64 = 10;

    /// A header, then intervals of which one marker straddles the first two reads of a search. Gives their starts too.
    fn jpeg() -> (Vec<u8>, Vec<u64>) {
        let (mut bytes, mut starts) = (vec![1; HEADER as usize], Vec::new());
        for interval in 0..COUNT {
            starts.push(bytes.len() as u64);
            bytes.extend([0xFF, 0]);
            bytes.resize(
                bytes.len() + if interval == 0 { SEARCH_BYTES.start as usize - 3 } else { interval },
                7,
            );
            bytes.extend([0xFF, if interval + 1 < COUNT { 0xD0 + interval as u8 % 8 } else { 0xD9 }]);
        }
        (bytes, starts)
    }

    fn restarts(bytes: Vec<u8>) -> Restarts {
        let data = HEADER..bytes.len() as u64;
        Restarts::new(Arc::new(Source::from_bytes(bytes)), data, COUNT as u64).unwrap()
    }

    fn data_starts(restarts: &Restarts) -> Vec<u64> {
        (0..COUNT).map_while(|interval| Some(restarts.locate(interval).ok()?.offset + 2)).collect()
    }

    #[test]
    fn without_hints_the_first_interval_is_found_alone_and_the_others_by_one_search() {
        let (bytes, starts) = jpeg();
        let restarts = restarts(bytes);
        assert_eq!(u64::from(restarts.locate(0).unwrap().len), starts[1] - HEADER);
        assert_eq!(restarts.known(1), None);
        assert_eq!(data_starts(&restarts), starts);
        assert_eq!(restarts.searched.lock().unwrap().len(), 1);
    }

    #[test]
    fn wrong_hints_cost_a_search_of_their_neighbourhood_only() {
        let (bytes, starts) = jpeg();
        let (mut restarts, mut hints) = (restarts(bytes), starts.clone());
        hints[20..23].iter_mut().for_each(|hint| *hint += 1);
        assert!(restarts.take_hints(&hints));
        restarts.verify(21).unwrap();
        assert_eq!(data_starts(&restarts), starts);
        assert_eq!(restarts.searched.lock().unwrap()[0], 18..23);
    }

    #[test]
    fn a_lost_marker_moves_no_interval() {
        let (mut bytes, starts) = jpeg();
        bytes[starts[20] as usize - 1] = 0;
        assert_eq!(data_starts(&restarts(bytes.clone())), starts[..19]);
        let mut hinted = restarts(bytes);
        assert!(hinted.take_hints(&starts));
        hinted.verify(20).unwrap();
        assert_eq!(data_starts(&hinted), starts);
    }

    #[test]
    fn eight_lost_markers_move_none_either() {
        let (mut bytes, starts) = jpeg();
        bytes[starts[20] as usize..starts[28] as usize].fill(0);
        assert_eq!(data_starts(&restarts(bytes)), starts[..1]);
    }
}
