//! The passes of a read that matches OpenSlide and Pillow.
//!
//! Those libraries round to 8 bits after each step, and a model notices that on pale patches. So the steps are
//! taken one at a time here too: the shift to a corner between pixels, and each resize along x and then along y.

use slidegate_codec::{Interpolation, Transform, View};
use slidegate_core::Size;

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
