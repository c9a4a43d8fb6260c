//! Where a read that matches OpenSlide takes its pixels from, which is where `read_region` does.

use slidegate_codec::{OpenSlideBlend, Turn, View};
use slidegate_core::{Area, Rect, Region, Result, Size, limits};

use crate::cutout::Cutout;
use crate::open::Content;
use crate::{Corner, Slide};

/// The part of a region that shows one scanned area of a canvas.
pub(crate) struct AreaPart {
    /// Its corner on the level, which is a whole pixel.
    pub start: [f64; 2],
    /// Where it lies in the region.
    pub to: Rect,
}

impl AreaPart {
    /// On a Leica slide OpenSlide does not interpolate. It rounds `start` toward each area's own corner.
    pub fn of(Area { place, .. }: &Area, start: [f64; 2], region: Size) -> Option<Self> {
        let along = |start: f64, len: u32, origin: u32, side: u32| {
            let first = (start - f64::from(origin)) as i64;
            let [from, to] = [first, first.saturating_add(len.into())].map(|at| at.clamp(0, side.into()));
            (from < to).then(|| (f64::from(origin) + from as f64, (from - first) as u32, (to - from) as u32))
        };
        let (left, x, width) = along(start[0], region.width, place.x, place.width)?;
        let (top, y, height) = along(start[1], region.height, place.y, place.height)?;
        Some(Self { start: [left, top], to: Rect { x, y, width, height } })
    }
}

/// The whole pixel that OpenSlide starts from, if `region` touches an area of a canvas. Of several, the one on top counts.
fn on_canvas(slide: &Slide, level: u32, start: [f64; 2], region: Size) -> Option<[f64; 2]> {
    let Content::Ours(container, _) = slide.content() else {
        // OpenSlide does not say where the regions lie on a reduced level, so the corner is taken to be inside one.
        return (slide.info().format == "leica").then(|| start.map(f64::trunc));
    };
    let areas = &container.levels[level as usize].areas;
    let AreaPart { start: [left, top], to } =
        areas.iter().find_map(|area| AreaPart::of(area, start, region))?;
    Some([left - f64::from(to.x), top - f64::from(to.y)])
}

/// The patch of `size` that is resized from OpenSlide's region at `corner`, with `step` level-0 pixels to a pixel.
pub(crate) fn cutout(
    slide: &Slide,
    level: u32,
    corner: Corner,
    size: Size,
    step: [f64; 2],
    turn: Turn,
) -> Result<Cutout<'_>> {
    let stored = slide.level(level)?;
    let count =
        |side: u32, step: f64| (f64::from(side) * step / stored.downsample).round_ties_even().max(1.0);
    let (width, height) = (count(size.width, step[0]), count(size.height, step[1]));
    limits::REGION_PIXELS.check((width * height) as u64)?;
    let region = Size::new(width as u32, height as u32);

    let start = corner.map(|at| at as f64 / stored.downsample);
    let start = on_canvas(slide, level, start, region).unwrap_or(start);
    // OpenSlide moves the picture by whole pixels for a negative coordinate.
    let [x, y] = start.map(|at| at.trunc() as i64);
    let origin = start.map(|at| at.fract().max(0.0) as f32);
    let spare = origin.map(|fraction| u32::from(fraction > 0.0));
    let source = Region::new(level, x, y, region.width + spare[0], region.height + spare[1]);
    let edge = |side: u32, start: i64| (i64::from(side) - start).clamp(0, u32::MAX.into()) as u32;
    let tile_height = stored.tile.map_or(stored.height, |tile| tile.height);
    let blend = OpenSlideBlend {
        edge: [edge(stored.width, x), edge(stored.height, y)],
        tile_height,
        first_row: y.rem_euclid(tile_height.into()) as u32,
    };
    let shift =
        View { origin, scale: [1.0; 2], openslide: Some(blend), ..View::whole(source.size(), region) };
    Ok(Cutout { slide, source, shift: Some(shift), view: View::whole(region, size), turn })
}
