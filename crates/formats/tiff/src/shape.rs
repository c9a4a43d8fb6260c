//! Tells from two sizes whether one image can be a reduced copy of another.

use std::ops::RangeInclusive;

use slidegate_core::Size;

/// The factors that take `base` to `size`, give or take some pixels of `rounding` and a share of `padding`.
fn factors(base: Size, size: Size, rounding: f64, padding: f64) -> RangeInclusive<f64> {
    let along = |full: u32, side: u32| {
        let (full, side) = (f64::from(full), f64::from(side));
        (full / (side + rounding), full / (side * (1.0 - padding) - rounding).max(0.0))
    };
    let (x, y) = (along(base.width, size.width), along(base.height, size.height));
    x.0.max(y.0)..=x.1.min(y.1)
}

/// For an image that is marked as a level, which may be padded a little.
pub(crate) fn is_similar(base: Size, size: Size) -> bool {
    !factors(base, size, 2.0, 0.05).is_empty()
}

/// For an image that nothing marks as a level: it is smaller, and one factor gives both its sides to a pixel.
pub(crate) fn is_reduction(base: Size, size: Size) -> bool {
    let factors = factors(base, size, 1.0, 0.0);
    !factors.is_empty() && *factors.start() > 1.1
}

/// The same with a whole factor, which a thumbnail that was fitted into a box seldom has.
pub(crate) fn is_whole_reduction(base: Size, size: Size) -> bool {
    let factors = factors(base, size, 1.0, 0.0);
    is_reduction(base, size) && factors.contains(&factors.start().ceil())
}
