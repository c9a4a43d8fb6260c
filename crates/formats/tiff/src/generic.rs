//! Tiled TIFF of no known vendor, as libvips, tifffile and GDAL write it.

use slidegate_core::Result;

use crate::file::Directory;
use crate::properties;
use crate::slide::{Builder, several_images};

const REDUCED: u64 = 1;
const MASK: u64 = 4;

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    slide.info.mpp = properties::resolution(&chain[0])?;
    let size = chain[0].size()?;
    let children = chain[0].descendants()?;
    let mut candidates = Vec::new();
    for (index, directory) in children.iter().chain(&chain[1..]).enumerate() {
        let kind = directory.subfile_type()?;
        if kind & MASK != 0 || !directory.is_tiled() {
            slide.ignore(directory);
        } else if index < children.len() || kind & REDUCED != 0 {
            candidates.push(directory);
        } else if directory.size()?.pixels() >= size.pixels() {
            // Reading the first image alone would show one channel, plane or scene as the whole slide.
            return Err(several_images(size, directory.size()?));
        } else {
            slide.ignore(directory);
        }
    }
    slide.push_pyramid(&chain[0], &candidates)
}
