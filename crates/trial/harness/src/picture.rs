//! Crops and encodes pixels, for reports and for the viewer's exports.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use slidegate::{Region, Size};
use slidegate_evidence::Picture;

/// Packed RGB8 as a PNG file.
pub(crate) fn encode_png(pixels: &[u8], size: Size) -> Result<Vec<u8>> {
    Ok(slidegate::encode_png(pixels, size)?)
}

pub(crate) fn encode_jpeg(pixels: &[u8], size: Size) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let (width, height) = (size.width.try_into()?, size.height.try_into()?);
    jpeg_encoder::Encoder::new(&mut file, 85).encode(pixels, width, height, jpeg_encoder::ColorType::Rgb)?;
    Ok(file)
}

/// Two named pictures of one region, and their difference, brightened if it is faint.
pub(crate) fn side_by_side(
    fixture: &str,
    caption: String,
    size: Size,
    pair: [(&str, &[u8]); 2],
) -> Option<Picture> {
    let differences: Vec<_> = pair[0].1.iter().zip(pair[1].1).map(|(a, b)| a.abs_diff(*b)).collect();
    let largest = differences.iter().copied().max()?;
    let gain = if largest < 8 { 32 } else { 1 };
    let shown: Vec<_> = differences.iter().map(|difference| difference * gain).collect();
    let label = format!("difference (largest {largest}{})", if gain > 1 { ", shown 32 times" } else { "" });
    let panel = |(label, pixels): (&str, &[u8])| {
        Some((label.to_owned(), BASE64_STANDARD.encode(encode_png(pixels, size).ok()?)))
    };
    let panels = [pair[0], pair[1], (&label, &shown)].into_iter().map(panel).collect::<Option<_>>()?;
    Some(Picture { fixture: fixture.to_owned(), caption, panels })
}

/// A region of a whole level's picture.
pub(crate) fn crop(level: &slidegate::RgbImage, region: &Region) -> Vec<u8> {
    let rect = slidegate_core::Rect {
        x: region.x as u32,
        y: region.y as u32,
        width: region.width,
        height: region.height,
    };
    rect.rows(level.size.width).flat_map(|row| &level.pixels[row]).copied().collect()
}
