//! Reads that give the pixels of OpenSlide's `read_region`, resized by Pillow.
//!
//! Those libraries round to 8 bits after each step, and a model notices that on pale patches. So the steps are
//! taken one at a time here too: the shift to a corner between pixels, and each resize along x and then along y.

use slidegate_codec::{Interpolation, Transform, Turn, View};
use slidegate_core::{Region, Result, Size, limits};

use crate::cutout::Cutout;
use crate::{Corner, Slide};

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
    // OpenSlide moves the picture by whole pixels for a negative coordinate.
    let ([x, y], origin) = (start.map(|at| at.trunc() as i64), start.map(|at| at.fract().max(0.0) as f32));
    let spare = origin.map(|fraction| u32::from(fraction > 0.0));
    let source = Region::new(level, x, y, region.width + spare[0], region.height + spare[1]);
    let edge = |side: u32, start: i64| (i64::from(side) - start).clamp(0, u32::MAX.into()) as u32;
    let shift = View {
        origin,
        scale: [1.0; 2],
        openslide_edge: Some([edge(stored.width, x), edge(stored.height, y)]),
        ..View::whole(source.size(), region)
    };
    Ok(Cutout { slide, source, shift: Some(shift), view: View::whole(region, size), turn })
}

/// One view as Pillow's two passes.
fn along_each_axis(view: View) -> [View; 2] {
    let between = Size::new(view.output.width, view.source.height);
    [
        View { output: between, origin: [view.origin[0], 0.0], scale: [view.scale[0], 1.0], ..view },
        View { source: between, origin: [0.0, view.origin[1]], scale: [1.0, view.scale[1]], ..view },
    ]
}

/// The passes from the stored pixels to the RGB8 picture that is then only turned and normalised.
pub(crate) fn passes(shift: View, patch: View, transform: Option<&Transform>) -> Vec<View> {
    let mut passes = vec![shift];
    passes.extend(along_each_axis(patch));
    if let Some(transform) = transform {
        // A transform's own filter is torchvision's default, but a label mask must not be blended.
        let is_nearest = patch.interpolation == Interpolation::Nearest;
        let interpolation = if is_nearest { Interpolation::Nearest } else { Interpolation::Bilinear };
        passes.extend(along_each_axis(
            transform.view(&View { interpolation, ..View::whole(patch.output, patch.output) }),
        ));
    }
    passes
}
