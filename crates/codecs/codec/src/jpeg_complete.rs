//! Checks that a JPEG has all of its restart intervals and scans, without decoding them.
//!
//! The CPU decoder takes any restart marker for the next one and is content with whatever scans it finds, so it
//! would move blocks, or blur them, with no error.

use slidegate_core::{Error, Result};

use crate::jpeg::corrupt;
use crate::jpeg_header::{START_OF_SCAN, segment};

const PROGRESSIVE: u8 = 0xC2;
const FIRST_RESTART: u8 = 0xD0;
const LAST_RESTART: u8 = 0xD7;
const END_OF_IMAGE: u8 = 0xD9;
const RESTART_INTERVAL: u8 = 0xDD;

fn lost_scan() -> Error {
    corrupt("a scan is missing or out of order")
}

/// Of a stream of one scan and no restart markers, this reads only the header.
pub(crate) fn check(bytes: &[u8]) -> Result<()> {
    let (mut at, mut frame, mut interval) = (2, Frame::default(), 0);
    // For each coefficient of each component, the lowest bit that a scan has given.
    let mut lowest = [[None; 64]; 4];
    while bytes[at..].iter().find(|&&byte| byte != 0xFF) != Some(&END_OF_IMAGE) {
        match segment(bytes, &mut at)? {
            (marker @ 0xC0..=PROGRESSIVE, &[_, h1, h0, w1, w0, 1..=4, ref components @ ..]) => {
                frame = Frame {
                    sides: [[w1, w0], [h1, h0]].map(|side| u16::from_be_bytes(side).into()),
                    components: components[..components.len().min(12)].as_chunks().0,
                    progressive: marker == PROGRESSIVE,
                };
            }
            (RESTART_INTERVAL, &[high, low]) => interval = u16::from_be_bytes([high, low]).into(),
            (START_OF_SCAN, &[_, ref listed @ .., first, last, bits]) => {
                let listed = listed.as_chunks::<2>().0;
                let has_all = listed.len() == frame.components.len();
                if has_all && !frame.progressive && interval == 0 {
                    return Ok(());
                }
                let (first, last, bits) = if frame.progressive { (first, last, bits) } else { (0, 63, 0) };
                let mut index = 0;
                for (place, &[id, _]) in listed.iter().enumerate() {
                    // Some encoders give every component the same identifier.
                    index = if has_all { place } else { frame.find(id)? };
                    let band = lowest[index].get_mut(first.into()..=last.into()).ok_or_else(lost_scan)?;
                    if band.iter().any(|bit| bit.unwrap_or(0) != bits >> 4) {
                        return Err(lost_scan());
                    }
                    band.fill(Some(bits & 15));
                }
                let units = frame.units((listed.len() == 1).then_some(index));
                at += scan_len(&bytes[at..], if interval == 0 { 1 } else { units.div_ceil(interval) })?;
            }
            _ => {}
        }
    }
    let whole = lowest[..frame.components.len()].as_flattened().iter().all(|&bit| bit == Some(0));
    if whole { Ok(()) } else { Err(lost_scan()) }
}

#[derive(Default)]
struct Frame<'a> {
    sides: [u32; 2],
    /// At most four: an identifier, two sampling factors in one byte, and a table number.
    components: &'a [[u8; 3]],
    progressive: bool,
}

impl Frame<'_> {
    fn find(&self, id: u8) -> Result<usize> {
        let index = self.components.iter().position(|component| component[0] == id);
        index.ok_or_else(|| corrupt("a scan names a component that the frame lacks"))
    }

    /// The coding units of an interleaved scan, or the blocks of a scan of one component `alone`.
    fn units(&self, alone: Option<usize>) -> u32 {
        let along = |side: u32, shift: u8| {
            let factor = |component: &[u8; 3]| u32::from(component[1] >> shift & 15);
            let most = self.components.iter().map(factor).fold(1, u32::max);
            (side * alone.map_or(1, |index| factor(&self.components[index]))).div_ceil(8 * most)
        };
        along(self.sides[0], 4) * along(self.sides[1], 0)
    }
}

/// The length of the entropy-coded bytes that start `bytes`, which must be cut into `intervals`.
fn scan_len(bytes: &[u8], intervals: u32) -> Result<usize> {
    let (mut restarts, mut last_start) = (0, 0);
    for at in memchr::memchr_iter(0xFF, bytes) {
        match bytes.get(at + 1) {
            None | Some(0 | 0xFF) => {}
            Some(&marker) if marker == FIRST_RESTART + (restarts % 8) as u8 => {
                (restarts, last_start) = (restarts + 1, at + 2);
            }
            Some(FIRST_RESTART..=LAST_RESTART) => {
                return Err(corrupt("a restart marker is missing or out of order"));
            }
            Some(_) => {
                // Some encoders put a marker after the last interval too.
                let spare = restarts == intervals
                    && bytes[last_start..at].iter().all(|byte| matches!(byte, 0 | 0xFF));
                if restarts + 1 == intervals || spare {
                    return Ok(at);
                }
                return Err(corrupt(format!(
                    "a scan has {} restart intervals, not {intervals}",
                    restarts + 1
                )));
            }
        }
    }
    Err(corrupt("a scan has no end"))
}
