//! The system's OpenSlide, linked through `openslide-rs`. It offers the same calls as `loaded.rs`.

use std::collections::BTreeMap;
use std::path::Path;

use openslide_rs::{Address, OpenSlide, Region};
use slidegate_core::{Level, Result, Size, memory};

use crate::{refused, unrecognised};

/// The version of the OpenSlide that this build is linked to.
pub fn version() -> Result<String> {
    OpenSlide::version().map_err(refused)
}

fn words(bytes: &[u8], argb: &mut Vec<u32>) {
    argb.clear();
    argb.extend(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
}

pub(crate) struct Handle(OpenSlide);

impl Handle {
    /// OpenSlide 3.4 cannot size its cache.
    pub fn open(path: &Path, _cache_bytes: usize) -> Result<Self> {
        OpenSlide::detect_vendor(path).map_err(|_| unrecognised())?;
        OpenSlide::new(path).map(Self).map_err(refused)
    }

    /// Nor can it grow its cache.
    pub fn grow_cache(&self, _bytes: usize) {}

    pub fn levels(&self) -> Result<Vec<Level>> {
        let pairs = self.0.all_level_dimensions().iter().zip(self.0.all_level_downsamples());
        Ok(pairs
            .map(|(size, &downsample)| Level { width: size.w, height: size.h, downsample, tile: None })
            .collect())
    }

    pub fn properties(&self) -> Result<BTreeMap<String, String>> {
        let names = self.0.property_names().map_err(refused)?;
        names
            .into_iter()
            .map(|name| self.0.property_value(&name).map(|value| (name, value)).map_err(refused))
            .collect()
    }

    pub fn associated_names(&self) -> Result<Vec<String>> {
        self.0.associated_image_names().map_err(refused)
    }

    pub fn associated(&self, name: &str, argb: &mut Vec<u32>) -> Result<Size> {
        let (size, bytes) = self.0.read_associated_buffer(name).map_err(refused)?;
        words(&bytes, argb);
        Ok(Size::new(size.w, size.h))
    }

    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        Err(slidegate_core::Error::unsupported("ICC profiles through the system's OpenSlide"))
    }

    /// `origin` is in level-0 pixels.
    pub fn read(&self, level: u32, (x, y): (u32, u32), size: Size, argb: &mut Vec<u32>) -> Result<()> {
        memory::ask(8 * size.pixels())?;
        let region = Region {
            level,
            address: Address { x, y },
            size: openslide_rs::Size { w: size.width, h: size.height },
        };
        self.0.read_region(&region).map(|bytes| words(&bytes, argb)).map_err(refused)
    }
}
