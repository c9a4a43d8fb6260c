//! Finds the tissue on a slide.
//!
//! [`survey`] makes a small picture of the slide. [`glass`] finds the colour of the glass in each part of it, and
//! [`detect`] decides which of the things that are darker than the glass are tissue. docs/tissue.md has the method.

mod detect;
mod glass;
mod raster;
pub(crate) mod survey;
#[cfg(test)]
mod tests;

use slidegate_core::{Error, Result, Size, memory};

use self::survey::Survey;
use crate::{Interrupt, Mask, Slide};

/// Tissue is looked for in pixels of about this many microns, in which the membranes of fat still show.
const MICRONS: f64 = 8.0;
/// The scale that is assumed of a slide that states none.
const USUAL_MPP: f64 = 0.5;
/// A small slide is looked at more closely, so that its picture is at least about this long.
const LEAST_SIDE: f64 = 128.0;
/// About the most that [`detect`] takes for a pixel.
const BYTES_A_PIXEL: u64 = 12;

fn microns(slide: &Slide) -> f64 {
    slide.mpp().map_or(USUAL_MPP, |mpp| mpp.x.max(mpp.y))
}

/// The level-0 pixels that one pixel of the survey should span.
pub(crate) fn step(slide: &Slide) -> f64 {
    let whole = slide.info().levels[0];
    (MICRONS / microns(slide)).min(f64::from(whole.width.max(whole.height)) / LEAST_SIDE)
}

/// The slide's tissue. With `past_damage` a bad tile is no error, and the first is returned too.
pub(crate) fn find(slide: &Slide, past_damage: bool, interrupt: &Interrupt) -> Result<(Mask, Option<Error>)> {
    let survey = Survey::read(slide, step(slide), past_damage, interrupt);
    let Survey { picture, unreadable, damage } = survey.map_err(|error| error.context("finding tissue"))?;
    let (whole, size) =
        (slide.info().levels[0].size(), Size::new(picture.width as u32, picture.height as u32));
    memory::ask(size.pixels() * BYTES_A_PIXEL)?;
    let mut tissue = detect::tissue(picture, microns(slide) * f64::from(whole.width) / f64::from(size.width));
    // What no level shows counts as tissue, so that the patch's read reports it and it never passes for glass.
    for rect in unreadable {
        rect.rows(size.width).for_each(|row| tissue.values[row.start / 3..row.end / 3].fill(true));
    }
    Ok((Mask::stretched(whole, size, bytemuck::cast_slice(&tissue.values)), damage))
}
