//! JPEG 2000 and HTJ2K to component planes, on OpenJPEG.

use std::cell::RefCell;

use jpeg2k::{DecodeArea, DecodeParameters, Image};
use slidegate_codestream::Parser;
use slidegate_core::{Codec, Error, ErrorKind, Rect, Result, Size};

use crate::{Layout, Sampling, TileHeader, library};

thread_local! {
    static PARSER: RefCell<Parser> = RefCell::default();
}

/// Reads every header and packet, and says whether that has checked all that decoding the whole stream would.
/// Any bytes make an MQ block, but not an HT block.
fn check_packets(bytes: &[u8], header: &TileHeader) -> Result<bool> {
    match PARSER.with_borrow_mut(|parser| parser.parse(bytes).map(drop)) {
        Err(error) if error.kind() == ErrorKind::CodecUnsupported => Ok(false),
        parsed => parsed.map(|()| header.codec == Codec::Jpeg2000),
    }
}

fn open(bytes: &[u8], header: &TileHeader, bounds: Option<DecodeArea>) -> Result<Image> {
    let parameters = DecodeParameters::new().strict(true).decode_area(bounds);
    let corrupt = |cause| Error::malformed(format!("the {} data is corrupt: {cause}", header.codec));
    library::call(header.codec, || Image::from_bytes_with(bytes, parameters).map_err(corrupt))
}

/// Fails where [`decode`] would.
pub(crate) fn check(bytes: &[u8], header: &TileHeader) -> Result<()> {
    if check_packets(bytes, header)? { Ok(()) } else { open(bytes, header, None).map(drop) }
}

/// Checks the whole stream, decodes the code blocks that `window` depends on, and writes that part of each plane.
pub(crate) fn decode(
    bytes: &[u8],
    header: &TileHeader,
    window: Rect,
    layout: &Layout,
    out: &mut [u8],
) -> Result<()> {
    let Sampling { x: across, y: down } = header.sampling;
    let (x, y) = (window.x / across * across, window.y / down * down);
    let part = Rect { x, y, width: window.right() - x, height: window.bottom() - y };
    // OpenJPEG's partial decode is slower for each pixel, so it pays only when much is left out.
    // On HTJ2K, version 2.5.3 gives wrong pixels with no error.
    let partial = check_packets(bytes, header)?
        && Size::new(part.width, part.height).pixels() * 4 < header.size.pixels() * 3;
    let area = if partial { part } else { Rect::whole(header.size) };
    let bounds = partial.then(|| DecodeArea::new(area.x, area.y, area.right(), area.bottom()));
    let image = open(bytes, header, bounds)?;

    let mismatch = || Error::malformed(format!("the {} data does not match its own header", header.codec));
    if image.components().len() != header.components {
        return Err(mismatch());
    }
    for (index, (component, plane)) in image.components().iter().zip(layout.planes).enumerate() {
        let sampling = if matches!(index, 1 | 2) { header.sampling } else { Sampling::FULL };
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
