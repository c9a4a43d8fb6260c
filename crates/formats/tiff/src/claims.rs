//! Looks over a TIFF on its way to OpenSlide, which ends the process when it cannot allocate what a tag claims.

use std::path::Path;
use std::sync::Arc;

use slidegate_core::{Error, Result, limits};
use tiff::tags::Tag;

use crate::file::{Directory, TiffFile, unless_damaged};

/// OpenSlide loads the standard tags, and NDPI's, which start here. It passes over other private tags.
const FIRST_NDPI_TAG: u16 = 65420;
/// A file of many gigabytes could hold more values in a tag, but no slide does. OpenSlide takes 8 bytes for each.
const MOST_VALUES: u64 = 1 << 26;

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
    if let Some(tag) =
        directory.tags().filter(is_loaded).find(|&tag| directory.count(tag) > size.min(MOST_VALUES))
    {
        let message = format!(
            "it claims {} values, which is too many for a file of {size} bytes",
            directory.count(tag)
        );
        return Err(directory.blame(tag, Error::malformed(message)));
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
