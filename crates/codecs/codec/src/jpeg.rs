//! JPEG to component planes. What scanners write goes to our own decoder, and the rarer kinds to `zune-jpeg`.

use slidegate_core::{Alpha, Codec, Error, ErrorKind, Rect, Result, memory};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, RawImcuRowStatus};

use crate::jpeg_header::corrupt;
use crate::{JpegScan, Layout, TileHeader, jpeg_baseline, jpeg_complete, library};

/// The decoder writes whole rows of coding units, which are at most this many samples on a side.
pub(crate) const ALIGN: u32 = 32;

/// The scan of a stream that our own decoder reads, or `None` for a valid JPEG of another kind.
fn baseline(bytes: &[u8]) -> Result<Option<JpegScan>> {
    match JpegScan::parse(bytes) {
        Err(error) if error.kind() == ErrorKind::CodecUnsupported => Ok(None),
        other => other.map(Some),
    }
}

/// Fails where [`decode`] would.
pub(crate) fn check(bytes: &[u8], header: &TileHeader) -> Result<()> {
    let layout = Layout::planar(header, Alpha::None, ALIGN);
    let len = if baseline(bytes)?.is_some() { 0 } else { layout.len };
    decode(bytes, header, Rect { x: 0, y: 0, width: 0, height: 0 }, &layout, &mut memory::zeroed(len)?)
}

/// Checks the whole stream, and writes at least the samples that `window` depends on.
pub(crate) fn decode(
    bytes: &[u8],
    header: &TileHeader,
    window: Rect,
    layout: &Layout,
    out: &mut [u8],
) -> Result<()> {
    match baseline(bytes)? {
        Some(scan) => jpeg_baseline::decode(bytes, &scan, header.block_sides, window, layout, out),
        None if header.is_reduced() => Err(Error::unsupported("reducing a JPEG that is not baseline")),
        None => library::call(Codec::Jpeg, || decode_other_kind(bytes, header, layout, out)),
    }
}

fn decode_other_kind(bytes: &[u8], header: &TileHeader, layout: &Layout, out: &mut [u8]) -> Result<()> {
    jpeg_complete::check(bytes)?;
    let options =
        DecoderOptions::default().set_strict_mode(true).set_max_width(1 << 16).set_max_height(1 << 16);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(corrupt)?;
    // The decoder sizes its own buffers by the frame header that it found, which must be the one that was checked.
    if decoder.dimensions() != Some((header.size.width as usize, header.size.height as usize)) {
        return Err(corrupt("it has two frame headers"));
    }
    // With several scans it keeps two bytes for each sample.
    memory::ask(2 * layout.len as u64)?;
    let mut session = decoder.raw_output();
    let count = header.components;
    let strides = layout.planes.map(|plane| plane.stride);
    let mut done = [0; 4];
    while done[0] < header.size.height as usize {
        let mut rest = &mut out[..layout.len];
        let mut planes: [&mut [u8]; 4] = Default::default();
        for index in (0..count).rev() {
            let plane = rest.split_off_mut(layout.planes[index].offset..).unwrap_or_default();
            planes[index] = plane.get_mut(done[index] * strides[index]..).unwrap_or_default();
        }
        match session.decode_next_imcu_row(&mut planes[..count], &strides[..count]).map_err(corrupt)? {
            RawImcuRowStatus::RowReady { rows_written } if rows_written[0] > 0 => {
                done.iter_mut().zip(rows_written).for_each(|(done, rows)| *done += rows);
            }
            _ => return Err(corrupt(format!("it ends after {} of {} rows", done[0], header.size.height))),
        }
    }
    Ok(())
}
