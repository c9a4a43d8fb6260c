//! What decoding a baseline JPEG's one scan takes: its tables, and how its blocks interleave.

use slidegate_core::{Error, ErrorKind, Result};

use crate::jpeg_header::{self, START_OF_SCAN};

pub(crate) const HUFFMAN: u8 = 0xC4;
pub(crate) const QUANTISATION: u8 = 0xDB;
const RESTART_INTERVAL: u8 = 0xDD;
const ADOBE: u8 = 0xEE;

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

/// The length of the table at the start of `bytes`, if it makes a prefix code in which no code is all ones.
fn huffman_len(bytes: &[u8]) -> Option<usize> {
    let counts = bytes.first_chunk::<16>()?;
    counts
        .iter()
        .try_fold(1u32, |free, &count| (2 * free).checked_sub(count.into()).filter(|&free| free > 0))?;
    let symbols: usize = counts.iter().map(|&count| usize::from(count)).sum();
    (symbols <= 256 && 16 + symbols <= bytes.len()).then_some(16 + symbols)
}

/// Where each DC table and each AC table lies in a stream.
pub(crate) type Codes = [[Option<std::ops::Range<usize>>; 4]; 2];

/// Notes the tables of a DHT segment that ends at the stream's byte `end`.
pub(crate) fn read_huffman(mut body: &[u8], end: usize, codes: &mut Codes) -> Result<()> {
    while let Some(&name) = body.split_off_first() {
        let class = codes.get_mut(usize::from(name >> 4));
        let slot = class.and_then(|class| class.get_mut(usize::from(name & 15)));
        let (slot, len) = slot.zip(huffman_len(body)).ok_or_else(|| bad("Huffman table"))?;
        if name >> 4 == 0 && body[16..len].iter().any(|&size| size > 15) {
            return Err(bad("Huffman table"));
        }
        *slot = Some(end - body.len()..end - body.len() + len);
        body = &body[len..];
    }
    Ok(())
}

/// Refuses a segment that only damage can have made, since what it was before may have been needed.
pub(crate) fn check_other_segment(marker: u8, body: &[u8]) -> Result<()> {
    match marker {
        // Its last byte names the colour transform.
        ADOBE if body.starts_with(b"Adobe") && body.get(11).is_some_and(|&transform| transform > 2) => {
            Err(bad("Adobe segment"))
        }
        // Besides tables: arithmetic conditioning, the number of lines, applications' segments and comments.
        QUANTISATION | 0xCC | 0xDC | 0xE0..=0xEF | 0xFE => Ok(()),
        _ => Err(bad(&format!("marker, FF{marker:02X}"))),
    }
}

impl JpegScan {
    /// Reads the header. A valid JPEG of another kind gives `CodecUnsupported`, with that kind as the message.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        jpeg_header::check_start(bytes)?;
        let (mut at, mut frame, mut restart_interval) = (2, None, 0);
        let (mut quantisers, mut codes) = ([None; 4], Codes::default());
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
                HUFFMAN => read_huffman(body, at, &mut codes)?,
                _ => check_other_segment(marker, body)?,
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
        // Some writers leave the last coefficient as zero. So does a run of zeros that goes on into the data.
        if selection != [0, 63, 0] && (selection != [0; 3] || bytes[at..].starts_with(&[0; 4])) {
            return Err(bad("scan"));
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
