//! JPEG 2000's boxes and main header (ITU-T T.800, annexes A and I; T.814 for HTJ2K).

use std::ops::Range;

use slidegate_core::{Codec, Error, Result, Size};

use crate::colour::Evidence;
use crate::header::{Header, Sampling};
use crate::jpeg2000_claims::Claims;
use crate::jpeg2000_fields::{number, truncated};

const START_AND_SIZE: [u8; 4] = [0xFF, 0x4F, 0xFF, 0x51];
/// The number of a colour space in a `colr` box.
const SYCC: u8 = 18;
const CODING_STYLE: u64 = 0xFF52;
const COMPONENT_STYLE: u64 = 0xFF53;
const COMMENT: u64 = 0xFF64;
const START_OF_TILE: u64 = 0xFF90;
const START_OF_DATA: u64 = 0xFF93;

/// Where the code stream lies, inside JP2 boxes or without them, and whether those say that it holds YCbCr.
/// They are not taken at their word for RGB, which encoders write for any three components.
fn code_stream(bytes: &[u8]) -> Result<(Range<usize>, bool)> {
    if bytes.get(4..8) != Some(b"jP  ") {
        return Ok((0..bytes.len(), false));
    }
    let (mut at, mut ycbcr) = (0, false);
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
        let kind = &bytes[at + 4..at + 8];
        // The header box holds nothing but boxes.
        at = if kind == b"jp2h" { body.start } else { body.end };
        match (kind, &bytes[body.clone()]) {
            (b"jp2c", _) => return Ok((body, ycbcr)),
            (b"pclr", _) => return Err(Error::unsupported("JPEG 2000 with a palette")),
            (b"colr", [1, _, _, 0, 0, 0, SYCC, ..]) => ycbcr = true,
            (b"cdef", [_, _, channels @ ..]) if channels.as_chunks().0.iter().any(is_moved) => {
                return Err(Error::unsupported("JPEG 2000 whose boxes put its colours in another order"));
            }
            _ => {}
        }
    }
}

/// A channel's definition is its component, its type, which is 0 for a colour, and that colour, counted from 1.
fn is_moved(&[a, b, c, d, e, f]: &[u8; 6]) -> bool {
    let [component, kind, colour] = [[a, b], [c, d], [e, f]].map(u16::from_be_bytes);
    kind == 0 && (1..=3).contains(&colour) && component != colour - 1
}

pub(crate) fn parse(boxed: &[u8]) -> Result<Header> {
    let (range, ycbcr) = code_stream(boxed)?;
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

    let tile = Size::new(number(bytes, 24, 4)? as u32, number(bytes, 28, 4)? as u32);
    if number(bytes, 32, 8)? != 0 {
        return Err(Error::malformed("the JPEG 2000 tiles start after the image does"));
    }
    let mut claims = Claims::new(size, tile, count, bytes.len())?;

    let mut at = segments(bytes, 4 + number(bytes, 4, 2)? as usize, START_OF_TILE, &mut claims)?;
    let transform =
        claims.transform.ok_or_else(|| Error::malformed("the JPEG 2000 header has no coding style"))?;
    // Decoders report success on a stream that stops early, so each tile-part is accounted for here.
    while number(bytes, at, 2) == Ok(START_OF_TILE) {
        let end = match number(bytes, at + 6, 4)? as usize {
            0 => at + memchr::memmem::rfind(&bytes[at..], &[0xFF, 0xD9]).ok_or_else(truncated)?,
            len => at + len,
        };
        let part = bytes.get(at..end).ok_or_else(truncated)?;
        claims.tile_part(number(part, 4, 2)? as usize, number(part, 11, 1)? as u16)?;
        // Some encoders write an empty tile-part, with no start of data.
        if part.len() != 12 {
            segments(part, 12, START_OF_DATA, &mut claims)?;
        }
        at = end;
    }
    claims.check()?;

    let evidence = match transform {
        _ if count < 3 => Evidence::OneComponent,
        true => Evidence::ColourTransform,
        false if sampling != Sampling::FULL => Evidence::SubsampledChroma,
        false if ycbcr => Evidence::MarkedYCbCr,
        false => Evidence::Nothing,
    };
    let codec = if claims.high_throughput { Codec::Htj2k } else { Codec::Jpeg2000 };
    Ok(Header {
        codec,
        size,
        components: count,
        sampling,
        evidence,
        lossless: claims.reversible,
        bytes: range,
    })
}

/// Notes the coding styles among the marker segments from `at` on, and gives the place of the marker `last`.
fn segments(bytes: &[u8], mut at: usize, last: u64, claims: &mut Claims) -> Result<usize> {
    loop {
        let marker = number(bytes, at, 2)?;
        if marker == last {
            return Ok(at);
        }
        let len = number(bytes, at + 2, 2)? as usize;
        if len < 2 || marker >> 8 != 0xFF {
            return Err(Error::malformed(
                "the JPEG 2000 header has something else where a marker segment should be",
            ));
        }
        let body = bytes.get(at + 4..at + 2 + len).ok_or_else(truncated)?;
        match marker {
            CODING_STYLE => claims.coding_style(body)?,
            COMPONENT_STYLE => claims.component_style(body)?,
            COMMENT => claims.comment(2 + len),
            0xFF50 | 0xFF55..=0xFF59 | 0xFF5C..=0xFF61 | 0xFF63 => {}
            // Extensions change what the samples mean, and OpenJPEG steps over those that it does not know.
            _ => return Err(Error::unsupported(format!("JPEG 2000 with the marker {marker:04X}"))),
        }
        at += 2 + len;
    }
}

/// Closes up the main header of a parsed code stream over its comments, and gives the bytes freed at its front.
/// nvJPEG2000 refuses the empty comment that some DICOM converters write.
pub(crate) fn drop_comments(bytes: &mut [u8]) -> Result<usize> {
    let (mut at, mut kept) = (2, 2);
    while number(bytes, at, 2)? != START_OF_TILE {
        let len = 2 + number(bytes, at + 2, 2)? as usize;
        if number(bytes, at, 2)? != COMMENT {
            bytes.copy_within(at..at + len, kept);
            kept += len;
        }
        at += len;
    }
    bytes.copy_within(..kept, at - kept);
    Ok(at - kept)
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
