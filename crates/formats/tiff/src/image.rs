//! Turns one directory into a [`TiledImage`]: its grid, and the place of each tile or strip.

use std::sync::Arc;

use slidegate_core::{Encoding, Error, Extent, Result, Size, TileIndex, TiledImage, memory};
use tiff::tags::Tag;

use crate::file::Directory;

/// Oddities are added to `warnings`.
pub(crate) fn read(
    directory: &Directory,
    encoding: Encoding,
    id: u32,
    warnings: &mut Vec<String>,
) -> Result<TiledImage> {
    let size = directory.size()?;
    let (tile, offsets, lengths) = if directory.is_tiled() {
        let tile = Size::new(directory.side(Tag::TileWidth)?, directory.side(Tag::TileLength)?);
        // Old versions of libtiff keep a tiled image's tables under the strip tags.
        match directory.has(Tag::StripOffsets) && !directory.has(Tag::TileOffsets) {
            true => (tile, Tag::StripOffsets, Tag::StripByteCounts),
            false => (tile, Tag::TileOffsets, Tag::TileByteCounts),
        }
    } else {
        let rows = directory.integer(Tag::RowsPerStrip)?.unwrap_or(u64::MAX).min(size.height.into());
        (Size::new(size.width, rows as u32), Tag::StripOffsets, Tag::StripByteCounts)
    };
    let grid = TiledImage::grid_for(size, tile)?;
    let (tiles, streams) = (grid.pixels() as usize, encoding.streams());
    let table = |tag| match directory.count(tag) {
        count if count == (tiles * streams) as u64 => directory.table(tag),
        count => {
            let message = format!("it has {count} values, but a grid of {grid} needs {}", tiles * streams);
            Err(directory.blame(tag, Error::malformed(message)))
        }
    };
    let (offsets, lengths) = (table(offsets)?, table(lengths)?);

    let source = &directory.file.source;
    let (mut cut_off, mut unplaced) = (0, 0);
    let mut extents = Vec::new();
    memory::reserve(&mut extents, offsets.len())?;
    for tile in 0..tiles {
        // TIFF lists one colour plane after another; the index keeps a tile's planes together.
        for stored in (0..streams).map(|stream| stream * tiles + tile) {
            let (offset, mut len) = (offsets[stored], lengths[stored]);
            if offset == 0 && len > 0 {
                unplaced += 1;
                len = 0;
            }
            cut_off += u64::from(len > 0 && offset.saturating_add(len) > source.size());
            // A length past 32 bits stays past the limit, so that tile alone fails when it is read.
            extents.push(Extent { offset, len: len.try_into().unwrap_or(u32::MAX), source: 0 });
        }
    }
    let total = extents.len();
    if cut_off > 0 {
        warnings.push(format!(
            "the file is truncated: {cut_off} of {total} tiles lie past its end, and reading them fails"
        ));
    }
    if unplaced > 0 {
        warnings
            .push(format!("{unplaced} of {total} tiles have a length but no offset, and count as absent"));
    }
    Ok(TiledImage {
        size,
        tile,
        grid,
        encoding,
        sources: vec![Arc::clone(source)],
        index: TileIndex::Dense(extents),
        unframe: None,
        id: (id, 0),
        rebuild_from: None,
    })
}
