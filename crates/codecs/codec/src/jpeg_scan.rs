//! What decoding a baseline JPEG's one scan takes: its tables, and how its blocks interleave.

use slidegate_core::{Error, ErrorKind, Result};

use crate::jpeg_header::{self, START_OF_SCAN};

const HUFFMAN: u8 = 0xC4;
const QUANTISATION: u8 = 0xDB;
const RESTART_INTERVAL: u8 = 0xDD;

/// One component of a [`JpegScan`]. Positions count from the start of the stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JpegComponent {
    /// Its blocks along a row of a coding unit.
    pub across: u32,
    /// Its blocks down a column of a coding unit.
    pub down: u32,
    /// Where its 64 quantisers start, a byte each, in zigzag order.
    pub quantisers: usize,
    /// Where its DC and AC tables lie: 16 counts that make a prefix code, then that many symbols.
    pub codes: [std::ops::Range<usize>; 2],
}

/// A sequential 8-bit JPEG whose first scan holds all of its components.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JpegScan {
    /// The components, in the order of both frame and scan. A coding unit has at most 10 blocks.
    pub components: Vec<JpegComponent>,
    /// Coding units from one restart marker to the next, or 0.
    pub restart_interval: u32,
    /// Where the entropy-coded bytes start.
    pub start: usize,
}

fn other_kind(what: &str) -> Error {
    Error::new(ErrorKind::CodecUnsupported, what)
}

fn bad(part: &str) -> Error {
    Error::malformed(format!("the JPEG header has a malformed {part}"))
}

/// The length of the table at the start of `bytes`, if no code length in it is over-subscribed.
fn huffman_len(bytes: &[u8]) -> Option<usize> {
    let counts = bytes.first_chunk::<16>()?;
    counts.iter().try_fold(1u32, |free, &count| (2 * free).checked_sub(count.into()))?;
    let symbols: usize = counts.iter().map(|&count| usize::from(count)).sum();
    (symbols <= 256 && 16 + symbols <= bytes.len()).then_some(16 + symbols)
}

impl JpegScan {
    /// Reads the header. A valid JPEG of another kind gives `CodecUnsupported`, with that kind as the message.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        jpeg_header::check_start(bytes)?;
        let (mut at, mut frame, mut restart_interval) = (2, None, 0);
        let (mut quantisers, mut codes) = ([None; 4], <[[Option<_>; 4]; 2]>::default());
        let scan = loop {
            let (marker, mut body) = jpeg_header::segment(bytes, &mut at)?;
            match marker {
                START_OF_SCAN => break body,
                0xC0 | 0xC1 => frame = Some(body),
                0xC2 => return Err(other_kind("progressive JPEG")),
                RESTART_INTERVAL => {
                    restart_interval =
                        u16::from_be_bytes(body.try_into().map_err(|_| bad("restart interval"))?);
                }
                QUANTISATION => {
                    while let Some(&name) = body.split_off_first() {
                        if name >> 4 == 1 {
                            return Err(other_kind("JPEG with 16-bit quantisers"));
                        }
                        let slot = quantisers.get_mut(usize::from(name)).zip(body.split_off(..64));
                        let (slot, table) = slot.ok_or_else(|| bad("quantisation table"))?;
                        *slot = Some(at - body.len() - table.len());
                    }
                }
                HUFFMAN => {
                    while let Some(&name) = body.split_off_first() {
                        let class = codes.get_mut(usize::from(name >> 4));
                        let slot = class.and_then(|class| class.get_mut(usize::from(name & 15)));
                        let (slot, len) = slot.zip(huffman_len(body)).ok_or_else(|| bad("Huffman table"))?;
                        *slot = Some(at - body.len()..at - body.len() + len);
                        body = &body[len..];
                    }
                }
                _ => {}
            }
        };

        let declared = frame.and_then(|frame| frame.get(6..)).ok_or_else(|| bad("frame"))?.as_chunks::<3>().0;
        let Some((&[count, ref scanned @ ..], &selection)) = scan.split_last_chunk::<3>() else {
            return Err(bad("scan"));
        };
        if count == 0 || scanned.len() != 2 * usize::from(count) {
            return Err(bad("scan"));
        }
        let scanned = scanned.as_chunks::<2>().0;
        let known = |[id, _]: &[u8; 2]| declared.iter().any(|component| component[0] == *id);
        if !scanned.iter().all(known) {
            return Err(Error::malformed("the JPEG scan names a component that the frame lacks"));
        }
        if !scanned.iter().map(|pair| pair[0]).eq(declared.iter().map(|component| component[0])) {
            return Err(other_kind("JPEG whose components are in separate scans or out of order"));
        }
        if selection != [0, 63, 0] {
            return Err(other_kind("JPEG whose scan selects a part of each block"));
        }
        let component = |(&[_, factors, quantiser], &[_, tables]): (&[u8; 3], &[u8; 2])| {
            let code = |class: usize, index: u8| codes[class].get(usize::from(index)).cloned().flatten();
            // Motion JPEG leaves out the tables of T.81's annex K, and some decoders supply them.
            let missing = || other_kind("JPEG without its Huffman tables");
            // A scan of one component has one block to a unit, whatever its factors.
            let factors = if count == 1 { 0x11 } else { u32::from(factors) };
            Ok(JpegComponent {
                across: factors >> 4,
                down: factors & 15,
                quantisers: (quantisers.get(usize::from(quantiser)).copied().flatten())
                    .ok_or_else(|| Error::malformed("the JPEG stream lacks a quantisation table"))?,
                codes: [code(0, tables >> 4).ok_or_else(missing)?, code(1, tables & 15).ok_or_else(missing)?],
            })
        };
        let components: Vec<_> = declared.iter().zip(scanned).map(component).collect::<Result<_>>()?;
        let blocks = components.iter().map(|component| component.across * component.down);
        if blocks.clone().any(|count| count == 0) {
            return Err(bad("frame"));
        }
        if blocks.sum::<u32>() > 10 {
            return Err(other_kind("JPEG with more than 10 blocks to a coding unit"));
        }
        Ok(Self { components, restart_interval: restart_interval.into(), start: at })
    }
}
