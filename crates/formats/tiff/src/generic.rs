//! TIFF of no known vendor, as libvips, tifffile and GDAL write it.

use std::collections::HashSet;

use slidegate_core::Result;
use tiff::tags::Tag;

use crate::file::Directory;
use crate::slide::{Builder, several_images};
use crate::{padding, properties, shape};

const REDUCED: u64 = 1;
const MASK: u64 = 4;

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    let base = &chain[0];
    slide.info.mpp = properties::resolution(base)?;
    let size = base.size()?;
    let children = base.descendants()?;
    let (mut levels, mut doubtful) = (Vec::new(), Vec::new());
    for (index, directory) in children.iter().chain(&chain[1..]).enumerate() {
        let kind = directory.subfile_type()?;
        let is_marked = index < children.len() || kind & REDUCED != 0;
        let is_like_base = directory.is_tiled() || !base.is_tiled();
        if kind & MASK != 0 {
            slide.ignore(directory);
        } else if is_marked && directory.is_tiled() {
            levels.push(directory);
        } else if !is_marked && is_like_base && directory.size()?.pixels() >= size.pixels() {
            // Reading the first image alone would show one channel, plane or scene as the whole slide.
            return Err(several_images(size, directory.size()?));
        } else {
            doubtful.push(directory);
        }
    }
    let mut sizes = levels.iter().map(|level| level.size()).collect::<Result<HashSet<_>>>()?;
    doubtful.sort_by_key(|directory| !directory.is_tiled());
    for directory in doubtful {
        if passes_for_level(base, directory)? && sizes.insert(directory.size()?) {
            levels.push(directory);
        } else {
            slide.ignore(directory);
        }
    }
    slide.push_pyramid(base, &levels)
}

/// Whether an image that is not marked as reduced, or is in strips, has the samples and the exact shape of a level.
pub(crate) fn passes_for_level(base: &Directory, directory: &Directory) -> Result<bool> {
    for tag in [Tag::SamplesPerPixel, Tag::BitsPerSample] {
        if directory.integer(tag)? != base.integer(tag)? {
            return Ok(false);
        }
    }
    let description = directory.text(Tag::ImageDescription)?.to_lowercase();
    if ["label", "macro", "overview", "thumbnail"].iter().any(|name| description.starts_with(name)) {
        return Ok(false);
    }
    let (full, size) = (base.size()?, directory.size()?);
    if !directory.is_tiled() {
        return Ok(shape::is_whole_reduction(full, size));
    }
    Ok(shape::is_reduction(full, size) || padding::downsample(base, directory)?.is_some())
}
