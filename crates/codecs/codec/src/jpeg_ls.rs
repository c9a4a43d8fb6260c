//! JPEG-LS's marker segments (ITU-T T.87, annex C), for 8-bit samples in any interleaving.

use slidegate_core::{Codec, Error, Result, Size};

use crate::error::corrupt;
use crate::jpeg_header::{START_OF_SCAN, check_start, segment};
use crate::jpeg_ls_scan::{Presets, Scan};
use crate::samples::{Bounds, Picture};

const FRAME: u8 = 0xF7;
const PRESETS: u8 = 0xF8;
const RESTART_INTERVAL: u8 = 0xDD;
const APPLICATION_8: u8 = 0xE8;

fn frame(body: &[u8], bounds: Bounds) -> Result<(Picture, Vec<u8>)> {
    let bad = || corrupt(Codec::JpegLs, "its frame header is malformed");
    let (&[precision, h1, h0, w1, w0, count], rest) = body.split_first_chunk().ok_or_else(bad)?;
    let (components, _) = rest.as_chunks::<3>();
    if components.len() != usize::from(count) {
        return Err(bad());
    }
    if precision != 8 || components.iter().any(|component| component[1] != 0x11) {
        return Err(Error::unsupported("JPEG-LS that is subsampled, or is not of 8 bits"));
    }
    let size = Size::new(u16::from_be_bytes([w1, w0]).into(), u16::from_be_bytes([h1, h0]).into());
    Ok((bounds.blank(size, components.len())?, components.iter().map(|component| component[0]).collect()))
}

fn presets(body: &[u8]) -> Result<Presets> {
    let values =
        body.get(1..).unwrap_or_default().as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair).into());
    match (body.first(), &values.collect::<Vec<i32>>()[..]) {
        (Some(1), &[0 | 255, t1, t2, t3, reset]) => Ok(Presets { thresholds: [t1, t2, t3], reset }),
        _ => Err(Error::unsupported("JPEG-LS with a palette, or with a largest value other than 255")),
    }
}

/// Decodes the scan whose header is `body`, and gives the length of its data.
fn scan(
    body: &[u8],
    rest: &[u8],
    presets: Presets,
    names: &[u8],
    picture: &mut Picture,
    done: &mut u8,
) -> Result<usize> {
    let bad = || corrupt(Codec::JpegLs, "a scan header is malformed");
    let &[count, ref listed @ .., near, interleaving, shift] = body else { return Err(bad()) };
    let mut components = Vec::new();
    for &[name, palette] in listed.as_chunks().0 {
        let index = names
            .iter()
            .position(|&own| own == name)
            .filter(|index| *done >> index & 1 == 0)
            .ok_or_else(bad)?;
        if palette != 0 || shift != 0 {
            return Err(Error::unsupported("JPEG-LS with a palette or a point transform"));
        }
        *done |= 1 << index;
        components.push(index);
    }
    let is_interleaved = matches!(interleaving, 1 | 2);
    if components.len() != usize::from(count) || !(count == 1 || count > 1 && is_interleaved) || near > 127 {
        return Err(bad());
    }
    let is_marker = |&at: &usize| rest.get(at + 1).is_some_and(|&next| next >= 0x80);
    let end = memchr::memchr_iter(0xFF, rest).find(is_marker);
    let end = end.ok_or_else(|| corrupt(Codec::JpegLs, "it is truncated before its end marker"))?;
    Scan::new(&rest[..end], near.into(), presets)
        .decode(&components, interleaving == 2, picture)
        .ok_or_else(|| corrupt(Codec::JpegLs, "its codes do not fill the picture exactly"))?;
    Ok(end)
}

pub(crate) fn decode(bytes: &[u8], bounds: Bounds) -> Result<Picture> {
    check_start(bytes)?;
    // `done` has a bit for each component that a scan has given.
    let (mut at, mut found, mut stated, mut done) = (2, None, Presets::default(), 0);
    loop {
        match (segment(bytes, &mut at)?, &mut found) {
            ((FRAME, body), None) => found = Some(frame(body, bounds)?),
            ((PRESETS, body), _) => stated = presets(body)?,
            ((START_OF_SCAN, body), Some((picture, names))) => {
                at += scan(body, &bytes[at..], stated, names, picture, &mut done)?;
            }
            ((RESTART_INTERVAL, body), _) if body.iter().any(|&byte| byte != 0) => {
                return Err(Error::unsupported("JPEG-LS with restart markers"));
            }
            ((APPLICATION_8, [b'm', b'r', b'f', b'x', 1..=255]), _) => {
                return Err(Error::unsupported("JPEG-LS with one of HP's colour transforms"));
            }
            ((RESTART_INTERVAL | 0xE0..=0xEF | 0xFE, _), _) => {}
            ((marker, _), _) => {
                return Err(corrupt(Codec::JpegLs, format!("the marker {marker:02X} is out of place")));
            }
        }
        if let Some((picture, _)) =
            found.take_if(|(picture, _)| done.count_ones() as usize == picture.components)
        {
            return Ok(picture);
        }
    }
}
