//! Limits on what a file or a caller may ask for. Each is well above any real slide.

use crate::{Error, ErrorKind, Result};

/// A named ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// What is limited.
    pub name: &'static str,
    /// The largest value allowed.
    pub most: u64,
}

impl Limit {
    /// Refuses a value past the limit, naming both.
    pub fn check(self, value: u64) -> Result<()> {
        if value <= self.most {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Limit,
            format!("{} is {value}, over the limit of {}", self.name, self.most),
        ))
    }
}

/// Width or height of a level.
pub const IMAGE_SIDE: Limit = Limit { name: "the image side in pixels", most: 1 << 24 };
/// Area of one tile or strip.
pub const TILE_PIXELS: Limit = Limit { name: "the tile area in pixels", most: 1 << 26 };
/// Stored size of one tile or strip.
pub const TILE_BYTES: Limit = Limit { name: "the stored tile size in bytes", most: 1 << 28 };
/// Tiles or frames of one image.
pub const TILE_COUNT: Limit = Limit { name: "the number of tiles in one image", most: 1 << 26 };
/// Image directories of a TIFF, or instances of a DICOM series.
pub const DIRECTORIES: Limit = Limit { name: "the number of images in one slide", most: 1 << 16 };
/// Depth of nested sequences, SubIFDs or XML elements.
pub const NESTING: Limit = Limit { name: "the nesting depth", most: 64 };
/// One metadata value: an XML description, an ICC profile.
pub const METADATA_BYTES: Limit = Limit { name: "the size of a metadata value in bytes", most: 1 << 27 };
/// Area of one region.
pub const REGION_PIXELS: Limit = Limit { name: "the region area in pixels", most: 1 << 30 };
/// Distance of a region from the origin.
pub const COORDINATE: Limit = Limit { name: "the region's distance from the origin", most: 1 << 40 };
/// Output of one read.
pub const BATCH_BYTES: Limit = Limit { name: "the output of one read in bytes", most: 1 << 36 };
