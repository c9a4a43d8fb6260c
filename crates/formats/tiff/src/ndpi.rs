//! Hamamatsu NDPI: which directories are levels, the levels that OpenSlide adds to them, and the metadata.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use slidegate_core::{Error, Result, Size, TiledImage, limits};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::slide::{Builder, several_images};
use crate::{ndpi_level, properties};

/// The magnification of a level, or what else the image is.
const SOURCE_LENS: Tag = Tag::Unknown(65421);
const X_OFFSET: Tag = Tag::Unknown(65422);
const Y_OFFSET: Tag = Tag::Unknown(65423);
/// Nanometres from the plane of best focus.
const Z_OFFSET: Tag = Tag::Unknown(65424);
const REFERENCE: Tag = Tag::Unknown(65427);
const PROPERTY_MAP: Tag = Tag::Unknown(65449);
const MACRO_LENS: f64 = -1.0;

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    let mut scans = Vec::new();
    for directory in chain {
        match number(directory, SOURCE_LENS)? {
            Some(lens) if lens > 0.0 => {
                scans.push((number(directory, Z_OFFSET)?.unwrap_or(0.0) as i64, directory))
            }
            Some(MACRO_LENS) => slide.associate("macro", directory)?,
            // A map of the scanned area, which OpenSlide does not show either.
            Some(_) => {}
            None => return Err(directory.blame(SOURCE_LENS, Error::malformed("it is missing"))),
        }
    }
    let offsets: BTreeSet<_> = scans.iter().map(|&(offset, _)| offset).collect();
    if offsets.is_empty() {
        return Err(Error::malformed("the NDPI has no image of the specimen"));
    }
    let chosen = slide.choose_focal_plane(&offsets)?;
    let mut stored = Vec::new();
    for (_, directory) in scans.into_iter().filter(|&(offset, _)| offset == chosen) {
        stored.push((directory.size()?, directory));
    }
    limits::LEVELS.check(stored.len() as u64)?;
    stored.sort_by_key(|(size, _)| Reverse(size.width));
    if let Some([(size, _), (other, _)]) = stored.array_windows().find(|[a, b]| a.0.width == b.0.width) {
        return Err(several_images(*size, *other));
    }
    push_levels(stored.iter().map(|&(_, directory)| directory), slide)?;
    describe(stored[0].1, slide)?;
    if offsets.len() > 1 {
        slide.info.properties.insert("hamamatsu.ZOffsetFromSlideCentre".to_owned(), chosen.to_string());
    }
    Ok(())
}

fn number(directory: &Directory, tag: Tag) -> Result<Option<f64>> {
    Ok(directory.reals(tag)?.first().copied().filter(|value| value.is_finite()))
}

/// Adds each stored level, finest first, and its reductions. Of two of one width, the one that is reduced less stays.
fn push_levels<'d, 'f: 'd>(
    stored: impl Iterator<Item = &'d Directory<'f>>,
    slide: &mut Builder,
) -> Result<()> {
    let mut levels = BTreeMap::new();
    for directory in stored {
        let mut warnings = Vec::new();
        let image = ndpi_level::read(directory, &mut warnings)?;
        for warning in warnings {
            slide.warn(format!("the level of {} pixels: {warning}", image.size));
        }
        let reductions = [1, 2, 4, 8].into_iter().filter_map(|reduction| reduced(&image, reduction));
        levels.extend(reductions.map(|level| (Reverse(level.size.width), level)));
    }
    limits::LEVELS.check(levels.len() as u64)?;
    for (number, image) in (0..).zip(levels.into_values()) {
        slide.push_level(TiledImage { id: (number, slide.part.plane.focal), ..image }, None);
    }
    Ok(())
}

/// OpenSlide shows a reduction only if it divides the tile evenly, and rounds the level's sides down.
fn reduced(image: &TiledImage, reduction: u32) -> Option<TiledImage> {
    let divided = |size: Size| Size::new(size.width / reduction, size.height / reduction);
    let is_even = image.tile.width.is_multiple_of(reduction) && image.tile.height.is_multiple_of(reduction);
    let mut level = TiledImage { size: divided(image.size), tile: divided(image.tile), ..image.clone() };
    level.encoding.reduction = reduction;
    (is_even && level.size.pixels() > 0).then_some(level)
}

fn describe(base: &Directory, slide: &mut Builder) -> Result<()> {
    slide.read_icc_profile(base)?;
    let info = &mut slide.info;
    info.mpp = properties::resolution(base)?;
    let mut named = BTreeMap::new();
    let numbers = [
        ("SourceLens", SOURCE_LENS),
        ("XOffsetFromSlideCentre", X_OFFSET),
        ("YOffsetFromSlideCentre", Y_OFFSET),
    ];
    for (name, tag) in numbers {
        named.extend(number(base, tag)?.map(|value| (name, value.to_string())));
    }
    info.set_objective_power(named.get("SourceLens").map_or("", String::as_str));
    if base.has(REFERENCE) {
        named.insert("Reference", base.text(REFERENCE)?);
    }
    let map = base.text(PROPERTY_MAP)?;
    for (name, value) in map.split("\r\n").filter_map(|record| record.split_once('=')) {
        if !name.is_empty() && !value.is_empty() {
            named.insert(name, value.to_owned());
            limits::PROPERTIES.check(named.len() as u64)?;
        }
    }
    info.properties.extend(named.into_iter().map(|(name, value)| (format!("hamamatsu.{name}"), value)));
    Ok(())
}
