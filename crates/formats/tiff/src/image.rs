//! Turns one directory into a [`TiledImage`]: its grid, and the place of each tile or strip.

use std::sync::Arc;

use slidegate_core::{
    ColourTag, Compression, Encoding, Error, Extent, Result, Size, TileIndex, TiledImage, memory,
};
use tiff::tags::Tag;

use crate::file::Directory;

/// Uncompressed strips of more bytes than this are cut into rows.
const LARGEST_PLAIN_STRIP: u64 = 1 << 20;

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
    // Rows of plain samples can be found by themselves, so even a strip of gigabytes is cut into small ones.
    let row_bytes =
        u64::from(size.width) * (encoding.samples() / encoding.streams() * encoding.depth.bytes()) as u64;
    let is_cut = !directory.is_tiled()
        && encoding.compression == Compression::None
        && row_bytes * u64::from(tile.height) > LARGEST_PLAIN_STRIP;
    let (rows_stored, tile) = (tile.height, if is_cut { Size::new(size.width, 1) } else { tile });
    let grid = TiledImage::grid_for(size, tile)?;
    let (tiles, streams) = (grid.pixels() as usize, encoding.streams());
    let listed = if is_cut { size.height.div_ceil(rows_stored) as usize } else { tiles };
    let table = |tag| match directory.count(tag) {
        count if count == (listed * streams) as u64 => directory.table(tag),
        count => {
            let message = format!("it has {count} values, but a grid of {grid} needs {}", listed * streams);
            Err(directory.blame(tag, Error::malformed(message)))
        }
    };
    let (offsets, lengths) = (table(offsets)?, table(lengths)?);

    let source = &directory.file.source;
    let (mut cut_off, mut unplaced) = (0, 0);
    if is_cut && row_bytes.saturating_mul(size.height.into()) / 2 > source.size() {
        return Err(Error::malformed(format!(
            "the file is truncated: it cannot hold {size} uncompressed pixels"
        )));
    }
    let mut extents = Vec::new();
    memory::reserve(&mut extents, tiles * streams)?;
    for tile in 0..tiles {
        // TIFF lists one colour plane after another; the index keeps a tile's planes together.
        let (strip, row) =
            if is_cut { (tile / rows_stored as usize, tile % rows_stored as usize) } else { (tile, 0) };
        for stored in (0..streams).map(|stream| stream * listed + strip) {
            let (mut offset, mut len) = (offsets[stored], lengths[stored]);
            if is_cut && offset > 0 && len > 0 {
                // A row past the strip's end keeps one byte, so that it fails as truncated and is not absent.
                let skipped = row as u64 * row_bytes;
                (offset, len) =
                    (offset.saturating_add(skipped), len.saturating_sub(skipped).clamp(1, row_bytes));
            }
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
        areas: Vec::new(),
    })
}

/// Makes one RGB image of three grey ones.
pub(crate) fn join_channels(channels: [TiledImage; 3]) -> Result<TiledImage> {
    let red = &channels[0];
    let is_like_red =
        |other: &TiledImage| (other.size, other.tile, &other.encoding) == (red.size, red.tile, &red.encoding);
    if red.encoding.samples() != 1
        || red.encoding.colour != ColourTag::Grey
        || !channels.iter().all(is_like_red)
    {
        return Err(Error::unsupported(
            "a multi-channel image whose three channels are not stored alike, as grey",
        ));
    }
    let mut extents = Vec::new();
    memory::reserve(&mut extents, 3 * red.grid.pixels() as usize)?;
    for tile in 0..red.grid.pixels() {
        let absent = Extent { offset: 0, len: 0, source: 0 };
        extents.extend(channels.iter().map(|channel| channel.extent(tile, 0).unwrap_or(absent)));
    }
    let [red, ..] = channels;
    let encoding = Encoding { colour: ColourTag::Rgb, planar: true, ..red.encoding };
    Ok(TiledImage { encoding, index: TileIndex::Dense(extents), ..red })
}
