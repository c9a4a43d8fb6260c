//! Reads a mask that is a picture, in any format that a slide can have.

use std::path::Path;

use slidegate_core::{Error, ErrorClass, Region, Result, Size, memory};

use crate::{Options, Reader};

/// Of a mask that has levels, the finest with at most this many pixels is read.
const MOST_PIXELS: u64 = 1 << 26;
/// About this many pixels are decoded at a time.
const BAND_PIXELS: u32 = 1 << 24;

/// The picture's size, and a byte for each pixel that is 0 where it is black or transparent.
pub(crate) fn read(path: &Path, options: &Options) -> Result<(Size, Vec<u8>)> {
    let options = Options::default().threads(options.threads).storage(options.storage.clone()).fill([0; 3]);
    // A bad mask must not pass for a bad slide, which may be skipped.
    decode(&Reader::new(options), path).map_err(|error| match error.class() {
        ErrorClass::Data => {
            Error::request(format!("a mask is a picture, or a .geojson or .json file: {error}"))
        }
        _ => error,
    })
}

fn decode(reader: &Reader, path: &Path) -> Result<(Size, Vec<u8>)> {
    let picture = reader.open(path)?;
    let levels = &picture.info().levels;
    let level =
        levels.iter().position(|level| level.size().pixels() <= MOST_PIXELS).unwrap_or(levels.len() - 1);
    let size = levels[level].size();
    let mut pixels = memory::zeroed(size.pixels() as usize)?;
    let band_rows =
        (BAND_PIXELS / size.width).max(1).next_multiple_of(levels[level].tile.map_or(1, |tile| tile.height));
    for (index, band) in pixels.chunks_mut(size.width as usize * band_rows as usize).enumerate() {
        let (top, rows) = (index as i64 * i64::from(band_rows), (band.len() / size.width as usize) as u32);
        let read = picture.read(&[Region::new(level as u32, 0, top, size.width, rows)])?;
        read.outcome.check()?;
        for (pixel, [red, green, blue]) in band.iter_mut().zip(read.pixels.as_chunks().0) {
            *pixel = *red.max(green).max(blue);
        }
    }

    let (darkest, brightest) =
        pixels.iter().fold((255, 0), |(low, high), &value| (value.min(low), value.max(high)));
    // JPEG leaves faint ripples in the black beside an edge.
    let is_jpeg = picture.selection(level as u32)?.codec == Some(slidegate_core::Codec::Jpeg);
    let black = if is_jpeg { brightest / 2 } else { 0 };
    if darkest > black && darkest != brightest {
        let message = "the mask has no black or transparent pixel, so it would leave nothing out";
        return Err(Error::request(message).context(picture.path().display()));
    }
    pixels.iter_mut().for_each(|pixel| *pixel = u8::from(*pixel > black));
    Ok((size, pixels))
}
