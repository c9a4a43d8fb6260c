//! JPEG's marker segments up to the first scan (ITU-T T.81, annex B).

use slidegate_core::{Codec, Error, Result, Size};

use crate::colour::Evidence;
use crate::header::{Header, Sampling};

pub(crate) const START_OF_IMAGE: [u8; 2] = [0xFF, 0xD8];
pub(crate) const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];
pub(crate) const START_OF_SCAN: u8 = 0xDA;
pub(crate) const JFIF: u8 = 0xE0;
pub(crate) const ADOBE: u8 = 0xEE;

/// The width and height of a whole JPEG picture.
pub fn jpeg_size(bytes: &[u8]) -> Result<Size> {
    parse(bytes).map(|header| header.size)
}

pub(crate) fn check_start(bytes: &[u8]) -> Result<()> {
    match bytes.starts_with(&START_OF_IMAGE) {
        true => Ok(()),
        false => Err(Error::malformed("the bytes are not JPEG: they have no start marker")),
    }
}

pub(crate) fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::malformed(format!("the JPEG data is corrupt: {}", cause.to_string().trim()))
}

fn truncated(place: &str) -> Error {
    Error::malformed(format!("the JPEG stream is truncated {place}"))
}

/// The marker and body of the segment at `at`, which moves past it.
pub(crate) fn segment<'a>(bytes: &'a [u8], at: &mut usize) -> Result<(u8, &'a [u8])> {
    while bytes[*at..].starts_with(&[0xFF, 0xFF]) {
        *at += 1;
    }
    let &[prefix, marker, high, low] =
        bytes[*at..].first_chunk().ok_or_else(|| truncated("in its header"))?;
    let len = usize::from(u16::from_be_bytes([high, low]));
    if prefix != 0xFF || len < 2 {
        return Err(Error::malformed(format!("the JPEG header has no marker segment at its byte {at}")));
    }
    let body = bytes.get(*at + 4..*at + 2 + len).ok_or_else(|| truncated("in its header"))?;
    *at += 2 + len;
    Ok((marker, body))
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Header> {
    check_start(bytes)?;
    let (mut at, mut frame, mut jfif, mut adobe) = (2, None, false, None);
    loop {
        match segment(bytes, &mut at)? {
            (START_OF_SCAN, _) => break,
            (0xC0..=0xC2, _) if frame.is_some() => {
                return Err(Error::malformed("the JPEG has two frame headers"));
            }
            (0xC0..=0xC2, body) => frame = Some(body),
            (0xC3 | 0xC5..=0xC7 | 0xC9..=0xCB | 0xCD..=0xCF | 0xF7, _) => {
                return Err(Error::unsupported("lossless, hierarchical or arithmetic-coded JPEG"));
            }
            (JFIF, body) => jfif |= body.starts_with(b"JFIF\0"),
            (ADOBE, body) if body.starts_with(b"Adobe") => adobe = body.get(11).copied(),
            _ => {}
        }
    }
    // GPU decoders report success on a stream that stops early, so the end marker is required here.
    let end = memchr::memmem::rfind(&bytes[at..], &END_OF_IMAGE)
        .ok_or_else(|| truncated("before its end marker"))?;

    let bad_frame = || Error::malformed("the JPEG frame header is missing or malformed");
    let (&[precision, h1, h0, w1, w0, count], rest) =
        frame.and_then(<[u8]>::split_first_chunk).ok_or_else(bad_frame)?;
    if precision != 8 {
        return Err(Error::unsupported(format!("{precision}-bit JPEG")));
    }
    let (components, _) = rest.as_chunks::<3>();
    let factors_valid =
        components.iter().all(|c| (1..=4).contains(&(c[1] >> 4)) && (1..=4).contains(&(c[1] & 15)));
    if components.len() != usize::from(count) || components.is_empty() || !factors_valid {
        return Err(bad_frame());
    }
    let sampling = sampling(components)?;
    let named_rgb = components.iter().map(|component| component[0]).take(3).eq(*b"RGB");
    let one_table = components.iter().all(|component| component[2] == components[0][2]);
    let evidence = match adobe {
        _ if count < 3 => Evidence::OneComponent,
        _ if sampling != Sampling::FULL => Evidence::SubsampledChroma,
        Some(0) => Evidence::MarkedRgb,
        Some(_) => Evidence::MarkedYCbCr,
        None if named_rgb => Evidence::MarkedRgb,
        None if jfif && one_table => Evidence::JfifWithOneTable,
        None if jfif => Evidence::MarkedYCbCr,
        None if matches!(components, [[1, _, luma], [2, _, blue], [3, _, red]] if luma != blue && blue == red) => {
            Evidence::LumaAndChromaTables
        }
        None => Evidence::Nothing,
    };
    let size = Size::new(u16::from_be_bytes([w1, w0]).into(), u16::from_be_bytes([h1, h0]).into());
    let (components, bytes) = (components.len(), 0..at + end + 2);
    Ok(Header { codec: Codec::Jpeg, size, components, sampling, evidence, lossless: false, bytes })
}

/// Each component is an identifier, two sampling factors in one byte, and a table number.
fn sampling(components: &[[u8; 3]]) -> Result<Sampling> {
    let factors = |index: usize| (u32::from(components[index][1] >> 4), u32::from(components[index][1] & 15));
    let luma = factors(0);
    let chroma = if components.len() < 3 { luma } else { factors(1) };
    let wanted = |index| if index < 3 { chroma } else { luma };
    let regular = (1..components.len()).all(|index| factors(index) == wanted(index));
    // The CPU decoder takes three blocks across for damage.
    if !regular || luma.0 == 3 || luma.0 % chroma.0 != 0 || luma.1 % chroma.1 != 0 {
        let all: Vec<_> = (0..components.len()).map(factors).collect();
        return Err(Error::unsupported(format!("JPEG with the sampling factors {all:?}")));
    }
    Ok(Sampling { x: luma.0 / chroma.0, y: luma.1 / chroma.1 })
}
