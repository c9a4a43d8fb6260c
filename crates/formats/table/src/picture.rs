//! Plain PNG and JPEG files, as slides of one level and one tile, with no scale.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use slidegate_codec::Colour;
use slidegate_core::{
    Alpha, ColourTag, Compression, Container, Encoding, Extent, Family, Level, Part, Result, SlideInfo,
    Source, TileIndex, TiledImage, limits, memory,
};

use crate::Opened;

const PNG: [u8; 4] = *b"\x89PNG";

pub(crate) fn detect(source: &Source) -> Result<bool> {
    let mut start = [0; 4];
    if source.size() >= 4 {
        source.read_at(0, &mut start)?;
    }
    Ok(matches!(start, PNG | [0xFF, 0xD8, 0xFF, _]))
}

/// A MIRAX slide's file is a JPEG of its overview. Only its name tells it from a picture, for OpenSlide too.
pub(crate) fn is_mirax(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mrxs"))
}

pub(crate) fn open(path: &Path, part: Part) -> Result<Opened> {
    let source = Arc::new(slidegate_storage::open(path)?);
    limits::TILE_BYTES.check(source.size())?;
    let mut bytes = memory::zeroed(source.size() as usize)?;
    source.read_at(0, &mut bytes)?;
    let (size, encoding, icc_profile) = if bytes.starts_with(&PNG) {
        let header = slidegate_codec::png_header(&bytes)?;
        let colour = if header.components < 3 { ColourTag::Grey } else { ColourTag::Rgb };
        let alpha = if header.components.is_multiple_of(2) { Alpha::Straight } else { Alpha::None };
        (header.size, Encoding { alpha, ..Encoding::new(Compression::Png, colour) }, header.icc_profile)
    } else {
        (slidegate_codec::jpeg_size(&bytes)?, Encoding::new(Compression::Jpeg, ColourTag::YCbCr), None)
    };
    let mut image = TiledImage {
        grid: TiledImage::grid_for(size, size)?,
        index: TileIndex::Dense(vec![Extent { offset: 0, len: bytes.len() as u32, source: 0 }]),
        sources: vec![source],
        size,
        tile: size,
        encoding,
        unframe: None,
        id: (0, 0),
        rebuild_from: None,
        areas: Vec::new(),
    };
    // A JPEG has no tag beside its stream for the stream to disagree with.
    match slidegate_codec::prepare_stream(&image, 0, &mut bytes)?.colour {
        Colour::Grey => image.encoding.colour = ColourTag::Grey,
        Colour::Rgb => image.encoding.colour = ColourTag::Rgb,
        _ => {}
    }
    image.encoding.wide_strips = image.has_wide_strips();
    let info = SlideInfo::new("image", vec![Level::of(&image, 1.0)]);
    part.check(&info)?;
    Ok(Opened::Container(Box::new(Container {
        family: Family::Picture,
        info,
        levels: vec![Arc::new(image)],
        associated: BTreeMap::new(),
        icc_profile,
        files: vec![path.to_owned()],
    })))
}
