//! The codecs whose streams are whole pictures, and are always decoded whole: PNG, WebP, JPEG-LS and JPEG XL.

use std::io::{BufRead, Cursor, Seek};

use image_webp::WebPDecoder;
use jxl_oxide::{AllocTracker, JxlImage};
use png::{BitDepth, Transformations};
use slidegate_core::{Codec, Error, Result, Size, limits, memory};

use crate::error::corrupt;
use crate::lossless::narrow;
use crate::samples::{Bounds, Picture};
use crate::{TileHeader, jpeg_ls};

/// What JPEG XL's decoder may allocate: several floating-point copies of each channel, and its tables.
const JPEG_XL_BYTES_A_PIXEL: usize = 256;
const JPEG_XL_TABLE_BYTES: usize = 64 << 20;

/// Fills `out` with the pixels that `header` describes.
pub(crate) fn decode(bytes: &[u8], header: &TileHeader, tile: Size, out: &mut [u8]) -> Result<()> {
    let bounds = Bounds { least: header.size, tile };
    let Picture { size, components, samples } = match header.codec {
        Codec::Png => png(bytes, bounds),
        Codec::Webp => webp(bytes, bounds),
        Codec::JpegLs => jpeg_ls::decode(bytes, bounds),
        _ => jpeg_xl(bytes, bounds),
    }?;
    let declared = header.components;
    // Encoders leave out an alpha that is opaque everywhere.
    let lacks_alpha = matches!((components, declared), (1, 2) | (3, 4));
    if components != declared && !lacks_alpha {
        return Err(Error::unsupported(format!(
            "a stream of {components} components, where {declared} are declared"
        )));
    }
    let rows = samples.chunks(size.width as usize * components);
    // A tile that lies wholly in a level's padding has no visible pixel.
    for (out, row) in out.chunks_mut((header.size.width as usize * declared).max(1)).zip(rows) {
        if lacks_alpha {
            for (pixel, colour) in out.chunks_mut(declared).zip(row.chunks(components)) {
                pixel[..components].copy_from_slice(colour);
                pixel[components] = 255;
            }
        } else {
            out.copy_from_slice(&row[..out.len()]);
        }
    }
    Ok(())
}

/// What a PNG holds once any palette is applied.
#[derive(Clone, Debug)]
pub struct PngHeader {
    /// Its width and height.
    pub size: Size,
    /// The samples of a pixel, alpha included.
    pub components: usize,
    /// Its ICC profile.
    pub icc_profile: Option<Vec<u8>>,
}

fn open_png<R: BufRead + Seek>(bytes: R) -> Result<png::Reader<R>> {
    let mut decoder =
        png::Decoder::new_with_limits(bytes, png::Limits { bytes: limits::METADATA_BYTES.most as usize });
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    let reader = decoder.read_info().map_err(|cause| corrupt(Codec::Png, cause))?;
    match reader.output_color_type() {
        (colour, BitDepth::Sixteen) if colour.samples() < 3 => Err(Error::unsupported(
            "16-bit samples that are not RGB, as in a fluorescence or multiplex image",
        )),
        _ => Ok(reader),
    }
}

/// Reads a PNG as far as its pixels.
pub fn png_header(bytes: &[u8]) -> Result<PngHeader> {
    let reader = open_png(Cursor::new(bytes))?;
    let info = reader.info();
    Ok(PngHeader {
        size: Size::new(info.width, info.height),
        components: reader.output_color_type().0.samples(),
        icc_profile: info.icc_profile.as_deref().map(<[u8]>::to_vec),
    })
}

fn png(bytes: &[u8], bounds: Bounds) -> Result<Picture> {
    let mut reader = open_png(Cursor::new(bytes))?;
    let ((width, height), (colour, depth)) = (reader.info().size(), reader.output_color_type());
    let mut picture = bounds.blank(Size::new(width, height), colour.samples())?;
    let mut read = |out: &mut [u8]| {
        reader.next_frame(out).and_then(|_| reader.finish()).map_err(|cause| corrupt(Codec::Png, cause))
    };
    if depth == BitDepth::Sixteen {
        let mut wide = memory::zeroed(2 * picture.samples.len())?;
        read(&mut wide)?;
        for (sample, &pair) in picture.samples.iter_mut().zip(wide.as_chunks().0) {
            *sample = narrow(u16::from_be_bytes(pair));
        }
    } else {
        read(&mut picture.samples)?;
    }
    Ok(picture)
}

fn webp(bytes: &[u8], bounds: Bounds) -> Result<Picture> {
    let damaged = |cause| corrupt(Codec::Webp, cause);
    // The decoder pads a lossy stream that stops early.
    let stated = bytes.get(4..).and_then(<[u8]>::first_chunk).map(|&len| u64::from(u32::from_le_bytes(len)));
    if stated.is_none_or(|len| len + 8 > bytes.len() as u64) {
        return Err(Error::malformed(
            "the webp data is corrupt or truncated: it is shorter than its header says",
        ));
    }
    let mut decoder = WebPDecoder::new(Cursor::new(bytes)).map_err(damaged)?;
    if decoder.is_animated() {
        return Err(Error::unsupported("an animated WebP"));
    }
    let (width, height) = decoder.dimensions();
    let mut picture = bounds.blank(Size::new(width, height), 3 + usize::from(decoder.has_alpha()))?;
    decoder.read_image(&mut picture.samples).map_err(damaged)?;
    Ok(picture)
}

fn jpeg_xl(bytes: &[u8], bounds: Bounds) -> Result<Picture> {
    let damaged = |cause| corrupt(Codec::JpegXl, cause);
    let allowed = bounds.tile.pixels() as usize * JPEG_XL_BYTES_A_PIXEL + JPEG_XL_TABLE_BYTES;
    let image =
        JxlImage::builder().alloc_tracker(AllocTracker::with_limit(allowed)).read(bytes).map_err(damaged)?;
    if !image.is_loading_done() || image.num_loaded_keyframes() == 0 {
        return Err(Error::malformed(
            "the jpeg-xl data is corrupt or truncated: it ends before its last frame",
        ));
    }
    if image.pixel_format().has_black() {
        return Err(Error::unsupported("CMYK colour"));
    }
    let mut picture =
        bounds.blank(Size::new(image.width(), image.height()), image.pixel_format().channels())?;
    image.render_frame(0).map_err(damaged)?.stream().write_to_buffer(&mut picture.samples[..]);
    Ok(picture)
}
