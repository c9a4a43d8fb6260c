//! Checks that a JPEG of any kind has all of its scans, and that each holds its blocks and nothing more.
//!
//! `zune-jpeg` takes any restart marker for the next one, and is content with whatever scans and data it finds. So
//! it would move blocks, or blur them, with no error.

use slidegate_core::{Error, Result, memory};

use crate::jpeg_header::corrupt;
use crate::jpeg_header::{START_OF_SCAN, segment};
use crate::jpeg_huffman::{Bits, Fault, Table};
use crate::jpeg_intervals::{Intervals, ends_early, left_over};
use crate::jpeg_progressive::skip_band;
use crate::jpeg_scan::{Codes, HUFFMAN, check_other_segment, read_huffman};

const PROGRESSIVE: u8 = 0xC2;
const END_OF_IMAGE: u8 = 0xD9;
const RESTART_INTERVAL: u8 = 0xDD;

fn lost_scan() -> Error {
    corrupt("a scan is missing or out of order")
}

pub(crate) fn check(bytes: &[u8]) -> Result<()> {
    let (mut at, mut frame, mut interval) = (2, Frame::default(), 0);
    // For each coefficient of each component, the lowest bit that a scan has given.
    let mut lowest = [[None; 64]; 4];
    let (mut codes, mut intervals) = (Codes::default(), Intervals::default());
    // For each block of each component, a bit for each AC coefficient that is not zero.
    let mut nonzero: [Vec<u64>; 4] = Default::default();
    while bytes[at..].iter().find(|&&byte| byte != 0xFF) != Some(&END_OF_IMAGE) {
        match segment(bytes, &mut at)? {
            (marker @ 0xC0..=PROGRESSIVE, &[_, h1, h0, w1, w0, 1..=4, ref components @ ..])
                if frame.components.is_empty() =>
            {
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
                let (first, last, bits) = if frame.progressive { (first, last, bits) } else { (0, 63, 0) };
                let (mut index, mut parts) = (0, Vec::new());
                if listed.is_empty() || listed.len() > frame.components.len() || first > last {
                    return Err(lost_scan());
                }
                for (place, &[id, tables]) in listed.iter().enumerate() {
                    // Some encoders give every component the same identifier.
                    index = if has_all { place } else { frame.find(id)? };
                    let band = lowest[index].get_mut(first.into()..=last.into()).ok_or_else(lost_scan)?;
                    if band.iter().any(|bit| bit.unwrap_or(0) != bits >> 4) {
                        return Err(lost_scan());
                    }
                    band.fill(Some(bits & 15));
                    let table = |class: usize, slot: u8| {
                        let definition = codes[class].get(usize::from(slot))?.clone()?;
                        Some(Table::new(&bytes[definition], class == 0))
                    };
                    let factors = if listed.len() == 1 { 0x11 } else { frame.components[index][1] };
                    let blocks = (factors >> 4) * (factors & 15);
                    parts.push(Part { dc: table(0, tables >> 4), ac: table(1, tables & 15), blocks });
                }
                let units = frame.units((listed.len() == 1).then_some(index)) as usize;
                let interval = if interval == 0 { units.max(1) } else { interval };
                at += intervals.read(&bytes[at..], units.div_ceil(interval))?;
                if first > 0 && nonzero[index].len() < units {
                    nonzero[index] = memory::collect(std::iter::repeat_n(0, units))?;
                }
                let scan = Scan { parts, units, interval, band: [first, last], refines: bits >> 4 > 0 };
                let end = scan.walk(&intervals, frame.progressive, &mut nonzero[index])?;
                if has_all && !frame.progressive {
                    return intervals.check_padding(end);
                }
                if !intervals.rest(end).is_empty() {
                    return Err(left_over());
                }
            }
            (HUFFMAN, body) => read_huffman(body, at, &mut codes)?,
            (marker, body) => check_other_segment(marker, body)?,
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

/// One component's part of a coding unit.
struct Part {
    dc: Option<Table>,
    ac: Option<Table>,
    blocks: u8,
}

struct Scan {
    parts: Vec<Part>,
    units: usize,
    /// The units from one restart to the next.
    interval: usize,
    /// Its first and last coefficient.
    band: [u8; 2],
    /// Whether it adds a bit to what an earlier scan gave.
    refines: bool,
}

impl Scan {
    /// Passes over every block, and gives the bit after the last.
    fn walk(&self, intervals: &Intervals, progressive: bool, nonzero: &mut [u64]) -> Result<usize> {
        let (mut bits, mut start) = (Bits { data: &intervals.data, at: 0 }, 0);
        for (index, &end) in intervals.ends.iter().enumerate() {
            if bits.at.div_ceil(8) < start {
                return Err(left_over());
            }
            (bits.at, start) = (8 * start, end);
            let mut empty_blocks = 0;
            #[allow(clippy::needless_range_loop, reason = "only a scan of AC coefficients has `nonzero`")]
            for unit in index * self.interval..self.units.min((index + 1) * self.interval) {
                for part in self.parts.iter().flat_map(|part| std::iter::repeat_n(part, part.blocks.into())) {
                    let read: Result<(), Fault> = match (self.band, &part.dc, &part.ac) {
                        (_, Some(dc), Some(ac)) if !progressive => bits.dc(dc).and_then(|_| bits.skip_ac(ac)),
                        ([0, 0], ..) if self.refines => {
                            bits.at += 1;
                            Ok(())
                        }
                        ([0, 0], Some(dc), _) => bits.dc(dc).map(drop),
                        ([first @ 1..=63, last], _, Some(ac)) if self.parts.len() == 1 => {
                            let band = first.into()..=last.into();
                            skip_band(
                                &mut bits,
                                ac,
                                band,
                                self.refines,
                                &mut nonzero[unit],
                                &mut empty_blocks,
                            )
                        }
                        // Motion JPEG leaves out the standard's tables, and the decoder supplies them.
                        _ if !progressive => return Ok(8 * intervals.ends[intervals.ends.len() - 1]),
                        _ => return Err(corrupt("a scan has a wrong header, or lacks its Huffman table")),
                    };
                    if bits.at > 8 * end {
                        return Err(ends_early());
                    }
                    read.map_err(Fault::error)?;
                }
            }
        }
        Ok(bits.at)
    }
}
