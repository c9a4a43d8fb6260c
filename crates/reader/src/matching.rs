//! Where a read that matches OpenSlide takes its pixels from, which is where `read_region` does.

use slidegate_codec::{OpenSlideBlend, Turn, View};
use slidegate_core::{Area, Region, Result, Size, limits};

use crate::Slide;
use crate::cutout::Cutout;
use crate::open::Content;

/// The whole pixel that OpenSlide starts from, if `region` touches a scanned region of a canvas, as on a Leica slide.
/// It rounds toward that region's own corner. Where there are several, the one on top counts.
fn on_canvas(slide: &Slide, level: u32, start: [f64; 2], region: Size) -> Option<[f64; 2]> {
    let Content::Ours(container, _) = slide.content() else {
        // OpenSlide does not say where the regions lie on a reduced level, so the corner is taken to be inside one.
        return (slide.info().format == "leica").then(|| start.map(f64::trunc));
    };
    let along = |start: f64, len: u32, origin: u32, side: u32| {
        let first = (start - f64::from(origin)).trunc();
        (first < side.into() && first + f64::from(len) > 0.0).then(|| f64::from(origin) + first)
    };
    container.levels[level as usize].areas.iter().find_map(|Area { place, .. }| {
        let x = along(start[0], region.width, place.x, place.width)?;
        Some([x, along(start[1], region.height, place.y, place.height)?])
    })
}

/// The patch of `size` that is resized from OpenSlide's region at `corner`, with `step` level-0 pixels to a pixel.
pub(crate) fn cutout(
    slide: &Slide,
    level: u32,
    corner: [i64; 2],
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
