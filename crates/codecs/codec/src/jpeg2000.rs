//! JPEG 2000 and HTJ2K to component planes, on OpenJPEG.

use jpeg2k::{DecodeArea, DecodeParameters, Image};
use slidegate_core::{Codec, Error, Rect, Result, Size, memory};

use crate::{Layout, Sampling, Stream};

/// Decodes the code blocks that `window` depends on, and writes that part of each plane.
pub(crate) fn decode(
    bytes: &[u8],
    stream: &Stream,
    window: Rect,
    layout: &Layout,
    out: &mut [u8],
) -> Result<()> {
    let Sampling { x: across, y: down } = stream.sampling;
    let (x, y) = (window.x / across * across, window.y / down * down);
    let part = Rect { x, y, width: window.right() - x, height: window.bottom() - y };
    // OpenJPEG's partial decode is slower for each pixel, so it pays only when much is left out.
    // On HTJ2K, version 2.5.3 gives wrong pixels with no error.
    let partial = stream.codec == Codec::Jpeg2000
        && Size::new(part.width, part.height).pixels() * 4 < stream.size.pixels() * 3;
    let area = if partial { part } else { Rect::whole(stream.size) };
    let bounds = partial.then(|| DecodeArea::new(area.x, area.y, area.right(), area.bottom()));
    // OpenJPEG keeps four bytes for each sample, twice, and reports a refusal as it does damage.
    memory::ask(8 * layout.len as u64)?;
    let image = Image::from_bytes_with(bytes, DecodeParameters::new().strict(true).decode_area(bounds))
        .map_err(|cause| Error::malformed(format!("the {} data is corrupt: {cause}", stream.codec)))?;

    let mismatch = || Error::malformed(format!("the {} data does not match its own header", stream.codec));
    if image.components().len() != stream.components {
        return Err(mismatch());
    }
    for (index, (component, plane)) in image.components().iter().zip(layout.planes).enumerate() {
        let sampling = if matches!(index, 1 | 2) { stream.sampling } else { Sampling::FULL };
        let size = sampling.chroma(Size::new(area.width, area.height));
        if size != Size::new(component.width(), component.height()) {
            return Err(mismatch());
        }
        let first =
            plane.offset + (area.y / sampling.y) as usize * plane.stride + (area.x / sampling.x) as usize;
        for (row, samples) in
            out[first..].chunks_mut(plane.stride).zip(component.data().chunks(size.width as usize))
        {
            row.iter_mut().zip(samples).for_each(|(byte, &sample)| *byte = sample as u8);
        }
    }
    Ok(())
}
