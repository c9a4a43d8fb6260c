//! Finds the downsample of a level that was padded to whole tiles, as exports from Philips scanners are. The
//! ratio of such a level's size to level 0's can be 3 where the downsample is 4.

use slidegate_core::Result;
use tiff::tags::Tag;

use crate::file::{Directory, unless_damaged};

/// Resolutions are stored rounded, so a ratio this near a whole number is that number.
const ROUNDING: f64 = 1e-3;

/// The width or the height of level 0 and of a level, in pixels.
struct Axis {
    full: f64,
    /// The most of `full` that can be padding.
    full_padding: f64,
    side: f64,
    tile: f64,
}

impl Axis {
    /// `None` unless the level is a whole number of tiles along this axis.
    fn read(base: &Directory, level: &Directory, side_tag: Tag, tile_tag: Tag) -> Result<Option<Self>> {
        let (full, full_tile) = (base.side(side_tag)?, base.side(tile_tag)?);
        let (side, tile) = (level.side(side_tag)?, level.side(tile_tag)?);
        let full_padding = if full.is_multiple_of(full_tile) { full_tile.saturating_sub(1) } else { 0 };
        let axis = Self {
            full: full.into(),
            full_padding: full_padding.into(),
            side: side.into(),
            tile: tile.into(),
        };
        Ok(side.is_multiple_of(tile).then_some(axis))
    }

    /// Whether reducing level 0 by `factor` gives the level with no padding.
    fn is_exact(&self, factor: f64) -> bool {
        (self.full / factor - self.side).abs() <= 1.0
    }

    /// Whether reducing level 0 by `factor`, and padding the result, can give the level.
    fn is_explained(&self, factor: f64) -> bool {
        (self.full - self.full_padding) / factor - 1.0 <= self.side
            && self.side - self.tile < self.full / factor
    }
}

/// How many times coarser the resolution tags make `level` than `base`, if they make it coarser.
fn by_resolution(base: &Directory, level: &Directory) -> Result<Option<f64>> {
    if base.integer(Tag::ResolutionUnit)? != level.integer(Tag::ResolutionUnit)? {
        return Ok(None);
    }
    let mut sum = 0.0;
    for tag in [Tag::XResolution, Tag::YResolution] {
        let (fine, coarse) = (base.reals(tag)?, level.reals(tag)?);
        sum += fine.first().zip(coarse.first()).map_or(f64::NAN, |(fine, coarse)| fine / coarse);
    }
    let (factor, whole) = (sum / 2.0, (sum / 2.0).round());
    let factor = if (factor / whole - 1.0).abs() < ROUNDING { whole } else { factor };
    Ok((factor.is_finite() && factor > 1.01).then_some(factor))
}

fn find(base: &Directory, level: &Directory) -> Result<Option<f64>> {
    let across = Axis::read(base, level, Tag::ImageWidth, Tag::TileWidth)?;
    let down = Axis::read(base, level, Tag::ImageLength, Tag::TileLength)?;
    let (Some(across), Some(down)) = (across, down) else { return Ok(None) };
    let explains = |factor: &f64| across.is_explained(*factor) && down.is_explained(*factor);
    let is_exact = |factor: f64| across.is_exact(factor) && down.is_exact(factor);
    if let Some(factor) = by_resolution(base, level)?.filter(explains) {
        return Ok(Some(factor));
    }
    if is_exact((across.full / across.side).round()) {
        return Ok(None);
    }
    // A level that is not padded hardly ever ends on a tile's edge both ways, and pyramids halve.
    let mut powers = (1..24).map(|exponent| 2_f64.powi(exponent)).filter(explains);
    Ok(powers.next().filter(|_| powers.next().is_none()))
}

/// The downsample of a `level` of whole tiles: the one that its resolution gives, or else the only power of two,
/// that explains its size. `None` leaves it to the ratio of sizes, as for an image in strips.
pub(crate) fn downsample(base: &Directory, level: &Directory) -> Result<Option<f64>> {
    Ok(unless_damaged(find(base, level))?.flatten())
}
