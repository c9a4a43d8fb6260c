//! JPEG 2000's boxes and main header (ITU-T T.800, annexes A and I; T.814 for HTJ2K).

use std::ops::Range;

use slidegate_core::{Codec, Error, Result, Size};

use crate::colour::Evidence;
use crate::stream::{Header, Sampling};

const START_AND_SIZE: [u8; 4] = [0xFF, 0x4F, 0xFF, 0x51];
const CODING_STYLE: u64 = 0xFF52;
const COMMENT: u64 = 0xFF64;
const START_OF_TILE: u64 = 0xFF90;
const HIGH_THROUGHPUT_BLOCKS: u64 = 0x40;

fn truncated() -> Error {
    Error::malformed("the JPEG 2000 stream is truncated")
}

/// The big-endian number of `len` bytes at `at`.
fn number(bytes: &[u8], at: usize, len: usize) -> Result<u64> {
    let field = bytes.get(at..at + len).ok_or_else(truncated)?;
    Ok(field.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// Where the code stream lies, inside JP2 boxes or without them.
fn code_stream(bytes: &[u8]) -> Result<Range<usize>> {
    if bytes.get(4..8) != Some(b"jP  ") {
        return Ok(0..bytes.len());
    }
    let mut at = 0;
    loop {
        let (head, len) = match number(bytes, at, 4)? {
            0 => (8, (bytes.len() - at) as u64),
            1 => (16, number(bytes, at + 8, 8)?),
            len => (8, len),
        };
        if len < head as u64 || len > (bytes.len() - at) as u64 {
            return Err(truncated());
        }
        let body = at + head..at + len as usize;
        match &bytes[at + 4..at + 8] {
            b"jp2c" => return Ok(body),
            b"jp2h" if memchr::memmem::find(&bytes[body.clone()], b"pclr").is_some() => {
                return Err(Error::unsupported("JPEG 2000 with a palette"));
            }
            _ => at = body.end,
        }
    }
}

pub(crate) fn parse(boxed: &[u8]) -> Result<Header> {
    let range = code_stream(boxed)?;
    let bytes = &boxed[range.clone()];
    if !bytes.starts_with(&START_AND_SIZE) {
        return Err(Error::malformed("the bytes are not JPEG 2000: they have no start marker"));
    }
    let size = Size::new(number(bytes, 8, 4)? as u32, number(bytes, 12, 4)? as u32);
    if number(bytes, 16, 8)? != 0 {
        return Err(Error::unsupported("JPEG 2000 whose image is offset from its grid"));
    }
    let count = number(bytes, 40, 2)? as usize;
    let (components, _) = bytes.get(42..42 + 3 * count).ok_or_else(truncated)?.as_chunks::<3>();
    let sampling = sampling(components)?;

    let (mut at, mut style) = (2, None);
    while number(bytes, at, 2)? != START_OF_TILE {
        if number(bytes, at + 2, 2)? < 2 {
            return Err(Error::malformed(format!(
                "the JPEG 2000 header has no marker segment at its byte {at}"
            )));
        }
        if number(bytes, at, 2)? == CODING_STYLE {
            style = Some(at);
        }
        at += 2 + number(bytes, at + 2, 2)? as usize;
    }
    // GPU decoders report success on a stream that stops early, so each tile-part's length is checked here.
    while number(bytes, at, 2) == Ok(START_OF_TILE) {
        match number(bytes, at + 6, 4)? as usize {
            0 => at += memchr::memmem::rfind(&bytes[at..], &[0xFF, 0xD9]).ok_or_else(truncated)?,
            len if at + len > bytes.len() => return Err(truncated()),
            len => at += len,
        }
    }

    let style = style.ok_or_else(|| Error::malformed("the JPEG 2000 header has no coding style"))?;
    let evidence = match number(bytes, style + 8, 1)? {
        _ if count < 3 => Evidence::OneComponent,
        1.. => Evidence::ColourTransform,
        0 if sampling != Sampling::FULL => Evidence::SubsampledChroma,
        0 => Evidence::Nothing,
    };
    let high_throughput = number(bytes, style + 12, 1)? & HIGH_THROUGHPUT_BLOCKS != 0;
    let codec = if high_throughput { Codec::Htj2k } else { Codec::Jpeg2000 };
    let lossless = number(bytes, style + 13, 1)? == 1;
    Ok(Header { codec, size, components: count, sampling, evidence, lossless, bytes: range })
}

/// Closes up the main header of a parsed code stream over its comments, and gives the bytes freed at its front.
/// nvJPEG2000 refuses the empty comment that some DICOM converters write.
pub(crate) fn drop_comments(bytes: &mut [u8]) -> Result<usize> {
    let (mut at, mut freed) = (2, 0);
    while number(bytes, at, 2)? != START_OF_TILE {
        let len = 2 + number(bytes, at + 2, 2)? as usize;
        if number(bytes, at, 2)? == COMMENT {
            bytes.copy_within(freed..at, freed + len);
            freed += len;
        }
        at += len;
    }
    Ok(freed)
}

/// Each component is a sign and depth in one byte, then its two steps on the grid.
fn sampling(components: &[[u8; 3]]) -> Result<Sampling> {
    if let Some([depth, ..]) = components.iter().find(|component| component[0] != 7) {
        let sign = if depth & 0x80 == 0 { "" } else { "signed " };
        return Err(Error::unsupported(format!("{sign}{}-bit JPEG 2000", (depth & 0x7F) + 1)));
    }
    let steps = |component: &[u8; 3]| Sampling { x: component[1].into(), y: component[2].into() };
    let chroma = components.get(2).map_or(Sampling::FULL, steps);
    let wanted = |index| if matches!(index, 1 | 2) { chroma } else { Sampling::FULL };
    let regular = components.iter().enumerate().all(|(index, component)| steps(component) == wanted(index));
    if !regular || !(1..=4).contains(&chroma.x) || !(1..=4).contains(&chroma.y) {
        let all: Vec<_> = components.iter().take(4).map(|component| (component[1], component[2])).collect();
        return Err(Error::unsupported(format!("JPEG 2000 with the component steps {all:?}")));
    }
    Ok(chroma)
}
