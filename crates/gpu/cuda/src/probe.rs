//! Proves a GPU path on a level before it is trusted with it.
//!
//! GPU decoders have returned zeros, and wrong colours, with a success status. Such faults depend on the
//! kind of stream, so the known tile is one of the level's own, and the CPU's decode of it is the answer.

use slidegate_core::{Error, ErrorKind, Outcome, Patch, Region, Result, Stats, TiledImage};

use crate::load::Supply;

/// Tiles looked at, spread over the level, to find ones with texture.
const CANDIDATES: usize = 64;

pub(crate) fn run(
    image: &TiledImage,
    supply: &Supply,
    fill: [u8; 3],
    read: impl FnOnce(&[Patch], &mut [u8]) -> Result<Outcome>,
) -> Result<()> {
    let step = (image.stored_tiles().count() / CANDIDATES).max(1);
    let mut tiles: Vec<_> =
        image.stored_tiles().step_by(step).filter(|&tile| image.visible(tile).pixels() > 0).collect();
    tiles.sort_by_key(|&tile| std::cmp::Reverse(image.stored_len(tile, 0).unwrap_or(0)));
    let known = tiles.iter().find_map(|&tile| {
        let mut bytes = vec![0; slidegate_codec::stream_room(image, tile, 0).ok()?];
        let header = slidegate_codec::load_stream(image, tile, 0, &mut bytes).ok()?;
        Some((
            tile,
            header,
            slidegate_codec::decode_tile_over(image, tile, fill, &mut Stats::default()).ok()?,
        ))
    });
    let failed = |why: String| Error::new(ErrorKind::ProbeFailed, why);
    let (tile, header, expected) = match known {
        Some(known) => known,
        None if tiles.is_empty() => return Ok(()),
        None => return Err(failed("the probe found no tile that the CPU can decode".to_owned())),
    };
    let decoder = match supply {
        Supply::Decoder(decoder) => decoder.layout(&header).map(|_| Some(decoder.name()))?,
        _ => None,
    };

    let (column, row) = image.position(tile);
    let (x, y) = (i64::from(column * image.tile.width), i64::from(row * image.tile.height));
    let patches = Patch::pack(&[Region::new(0, x, y, expected.size.width, expected.size.height)])?;
    let mut pixels = vec![0; expected.pixels.len()];
    read(&patches, &mut pixels)?.check().map_err(|error| match error.kind() {
        ErrorKind::CodecUnsupported => error,
        _ => failed(format!("the probe could not be decoded: {error}")),
    })?;
    let error = pixels.iter().zip(&expected.pixels).map(|(a, b)| a.abs_diff(*b)).max().unwrap_or(0);
    match header.tolerance(decoder) {
        (most, _) if error > most => Err(failed(format!(
            "the probe gave wrong pixels: the {} tile at column {column}, row {row} is off by {error}, and {most} is allowed",
            header.codec
        ))),
        _ => Ok(()),
    }
}
