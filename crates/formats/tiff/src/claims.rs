//! Looks over a TIFF on its way to OpenSlide, which ends the process when it cannot allocate what a tag claims.

use std::path::Path;
use std::sync::Arc;

use slidegate_core::{Error, Result, limits};
use tiff::tags::Tag;

use crate::file::{Directory, TiffFile, unless_damaged};

/// OpenSlide loads the standard tags, and NDPI's, which start here. It passes over other private tags.
const FIRST_NDPI_TAG: u16 = 65420;

/// Refuses a TIFF with a tile that is past the limits, or a tile, strip or tag that is longer than the whole file.
/// Any other fault, and any other kind of file, is left for OpenSlide to judge.
pub fn check_claims(path: &Path) -> Result<()> {
    let Some(file) = TiffFile::new(Arc::new(slidegate_storage::open(path)?))? else { return Ok(()) };
    unless_damaged(file.chain())?.iter().flatten().try_for_each(check)
}

fn check(directory: &Directory) -> Result<()> {
    let side = |tag| unless_damaged(directory.integer(tag)).map(|side| side.flatten().unwrap_or(0));
    let area = side(Tag::TileWidth)?.saturating_mul(side(Tag::TileLength)?);
    limits::TILE_PIXELS.check(area).map_err(|error| error.context(directory))?;
    let size = directory.file.source.size();
    let is_loaded = |tag: &Tag| !matches!(tag, Tag::Unknown(..FIRST_NDPI_TAG));
    for tag in directory.tags().filter(is_loaded) {
        let count = directory.count(tag);
        if count > size {
            let message = format!("it claims {count} values, which is too many for a file of {size} bytes");
            return Err(directory.blame(tag, Error::malformed(message)));
        }
        limits::TAG_VALUES.check(count).map_err(|error| directory.blame(tag, error))?;
    }
    for tag in [Tag::TileByteCounts, Tag::StripByteCounts] {
        if let Some(len) = unless_damaged(directory.table(tag))?.into_iter().flatten().find(|&len| len > size)
        {
            let message =
                format!("the file is truncated, or a length is wrong: {len} bytes in a file of {size}");
            return Err(directory.blame(tag, Error::malformed(message)));
        }
    }
    Ok(())
}
