//! Opens a slide with our own containers, to learn what it holds.

use std::path::Path;

use slidegate::Plane;
use slidegate_core::{Container, ErrorClass, Plan, Region, TiledImage};
use slidegate_formats::Opened;

/// `None` for bad data or a mistaken request. A failure of the system says nothing of the slide, and stays an error.
pub(crate) fn unless_refused<T>(result: slidegate::Result<T>) -> slidegate::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.class() == ErrorClass::System => Err(error),
        Err(_) => Ok(None),
    }
}

/// `None` if none of our containers opens the slide.
pub(crate) fn open(path: &Path) -> slidegate::Result<Option<Container>> {
    Ok(unless_refused(slidegate_formats::open(path, Plane::default()))?.and_then(Opened::container))
}

/// The stored tile that holds the top-left pixel of `region`.
pub(crate) fn tile_under(image: &TiledImage, region: &Region) -> Option<u64> {
    let plan = Plan::of_region(image, Region { width: 1, height: 1, ..*region }).ok()?;
    plan.tiles.first().map(|planned| planned.tile)
}
