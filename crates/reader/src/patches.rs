//! Patches as a pipeline asks for them: all of one size and scale, each at a corner in level-0 pixels.

use slidegate_codec::{Interpolation, Transform, Turn};
use slidegate_core::{Error, Mpp, Outcome, Patch, Region, Result, Size, Target, limits};

use crate::cutout::Cutout;
use crate::scaled::{Resampling, step_to};
use crate::{ScaledRegion, Slide, matching};

/// A magnification stands for this many microns a pixel over its power: 0.5 at 20x.
const MICRONS_AT_1X: f64 = 10.0;
/// The tolerance of a magnification that is given none.
const MAGNIFICATION_TOLERANCE: f64 = 0.05;

/// A patch's top-left corner as (x, y), in level-0 pixels at every level and scale.
pub type Corner = [i64; 2];

/// The pixels that a patch is measured in.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scale {
    /// A level's stored pixels, from the one nearest to the corner.
    Level(u32),
    /// Resampled to this scale.
    Mpp(Mpp),
    /// The scale of an objective of this power, so that 20 is 0.5 microns a pixel. A slide whose MPP is unknown goes
    /// by the power that it states.
    Magnification(f64),
}

/// What all the patches of a read have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PatchSpec {
    /// Their size, in pixels of the scale.
    pub size: Size,
    /// Their scale.
    pub scale: Scale,
    /// A level that is within this share of the scale is read as it is stored. The default is 0.05 for a
    /// magnification, and 0 for an MPP.
    pub tolerance: Option<f64>,
    /// Makes them fp16 NCHW. Without it they are packed RGB8.
    pub transform: Option<Transform>,
    /// How they are resampled, to an MPP or to the transform's size.
    pub interpolation: Interpolation,
}

impl PatchSpec {
    /// RGB8 patches of level 0.
    pub fn new(size: Size) -> Self {
        Self {
            size,
            scale: Scale::Level(0),
            tolerance: None,
            transform: None,
            interpolation: Interpolation::default(),
        }
    }

    /// The same at another level or MPP.
    #[must_use]
    pub fn scale(self, scale: Scale) -> Self {
        Self { scale, ..self }
    }

    /// The same with another tolerance.
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// The same with another filter.
    #[must_use]
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self { interpolation, ..self }
    }

    /// The same as a model's input.
    #[must_use]
    pub fn transform(self, transform: Transform) -> Self {
        Self { transform: Some(transform), ..self }
    }

    /// The length of `count` patches, if the patches are sound and one read may be that long.
    pub fn bytes(&self, count: usize) -> Result<usize> {
        Patch::pack(&[Region::new(0, 0, 0, self.size.width, self.size.height)])?;
        if let Some(tolerance) = self.tolerance.filter(|tolerance| !(0.0..1.0).contains(tolerance)) {
            let message =
                format!("tolerance must be at least 0 and below 1, as 0.05 for 5%, not {tolerance}");
            return Err(Error::request(message));
        }
        match self.scale {
            Scale::Magnification(power) if !(power.is_finite() && power > 0.0) => {
                return Err(Error::request(format!("magnification must be a positive number, not {power}")));
            }
            _ => {}
        }
        let each = self.transform.map_or(Ok(self.size.rgb_bytes()), |transform| transform.patch_bytes())?;
        let bytes = each.saturating_mul(count);
        limits::BATCH_BYTES.check(bytes as u64).map(|()| bytes)
    }
}

/// What a [`PatchSpec`] comes to on one slide.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PatchGeometry {
    /// The level that is read.
    pub level: u32,
    /// A patch's width and height in level-0 pixels.
    pub extent: [f64; 2],
    /// The scale that patches really have, if the slide's is known.
    pub mpp: Option<Mpp>,
    /// Whether the level's pixels are resized.
    pub resampled: bool,
}

#[derive(Clone, Copy)]
enum Sampling {
    Stored { level: u32, downsample: f64 },
    Resampled(Resampling),
}

/// The level-0 pixels under one pixel at a magnification, along x and y.
fn step_to_power(slide: &Slide, power: f64) -> Result<[f64; 2]> {
    let microns = MICRONS_AT_1X / power;
    let by_mpp = step_to(slide, Mpp { x: microns, y: microns });
    let objective = slide.info().objective_power().filter(|&own| own > 0.0 && slide.given_mpp().is_none());
    match objective {
        // Programs that are written for OpenSlide go by the objective.
        Some(own) if by_mpp.is_err() || slide.resources().options.match_openslide => Ok([own / power; 2]),
        _ => by_mpp,
    }
}

impl Sampling {
    fn choose(slide: &Slide, spec: &PatchSpec) -> Result<Self> {
        let (step, usual_tolerance) = match spec.scale {
            Scale::Level(level) => {
                return Ok(Self::Stored { level, downsample: slide.level(level)?.downsample });
            }
            Scale::Mpp(mpp) => (step_to(slide, mpp)?, 0.0),
            Scale::Magnification(power) => (step_to_power(slide, power)?, MAGNIFICATION_TOLERANCE),
        };
        let tolerance = spec.tolerance.unwrap_or(usual_tolerance);
        let downsamples = (0..).zip(slide.info().levels.iter().map(|level| level.downsample));
        let misfit =
            |downsample: f64| (downsample / step[0] - 1.0).abs().max((downsample / step[1] - 1.0).abs());
        let nearest = downsamples.clone().min_by(|a, b| misfit(a.1).total_cmp(&misfit(b.1)));
        // The margin is for the rounding of the division alone.
        if let Some((level, downsample)) =
            nearest.filter(|near| tolerance > 0.0 && misfit(near.1) <= tolerance + 1e-9)
        {
            return Ok(Self::Stored { level, downsample });
        }
        let mut resampling = Resampling::new(slide, step, spec.interpolation);
        if slide.resources().options.match_openslide {
            // OpenSlide's `get_best_level_for_downsample` allows no slack.
            let fine_enough = downsamples.filter(|level| level.1 <= step[0].min(step[1]));
            resampling.level = fine_enough.last().map_or(0, |level| level.0);
        }
        Ok(Self::Resampled(resampling))
    }
}

/// A [`PatchSpec`] that has been found to suit one slide.
pub(crate) struct Cutter {
    pub slide: Slide,
    pub size: Size,
    sampling: Sampling,
    interpolation: Interpolation,
}

impl Cutter {
    /// Refuses a level or a scale that the slide lacks, and chooses the route of the level that will be read.
    pub fn new(slide: &Slide, spec: &PatchSpec) -> Result<Self> {
        spec.bytes(1)?;
        let sampling = Sampling::choose(slide, spec)?;
        let cutter =
            Self { slide: slide.clone(), size: spec.size, sampling, interpolation: spec.interpolation };
        slide.selection(cutter.level())?;
        Ok(cutter)
    }

    /// The level that is read.
    pub fn level(&self) -> u32 {
        match self.sampling {
            Sampling::Stored { level, .. } => level,
            Sampling::Resampled(resampling) => resampling.level,
        }
    }

    /// The level-0 pixels under one pixel of a patch, along x and y.
    pub fn step(&self) -> [f64; 2] {
        match self.sampling {
            Sampling::Stored { downsample, .. } => [downsample; 2],
            Sampling::Resampled(resampling) => resampling.step,
        }
    }

    /// A patch's width and height in level-0 pixels.
    pub fn extent(&self) -> [f64; 2] {
        let [x, y] = self.step();
        [x * f64::from(self.size.width), y * f64::from(self.size.height)]
    }

    /// How many patches fit across the slide and down it, with the fraction of one more.
    pub fn patches_in_slide(&self) -> [f64; 2] {
        let sides = |level: u32| {
            let level = self.slide.info().levels[level as usize];
            [level.width, level.height].map(f64::from)
        };
        let (whole, size) = (sides(0), [self.size.width, self.size.height].map(f64::from));
        [0, 1].map(|axis| {
            let by_level_0 = whole[axis] / self.extent()[axis];
            match self.sampling {
                // A level's own size counts, but for any padding that would hold half a patch.
                Sampling::Stored { level, .. } => (sides(level)[axis] / size[axis]).min(by_level_0 + 0.5),
                Sampling::Resampled(_) => by_level_0,
            }
        })
    }

    pub fn cutout(&self, corner: Corner, turn: Turn) -> Result<Cutout<'_>> {
        let size = self.size;
        let mut cutout = match self.sampling {
            _ if self.slide.resources().options.match_openslide => {
                matching::cutout(&self.slide, self.level(), corner, size, self.step(), turn)?
            }
            Sampling::Stored { level, downsample } => {
                // The nearest pixel, so that a corner that was scaled up to level 0 comes back to where it was.
                let [x, y] = corner.map(|at| (at as f64 / downsample + 0.5).floor() as i64);
                Cutout::whole(&self.slide, Region::new(level, x, y, size.width, size.height), turn)
            }
            Sampling::Resampled(resampling) => {
                resampling.cutout(&self.slide, ScaledRegion { x: corner[0], y: corner[1], size }, turn)?
            }
        };
        cutout.view.interpolation = self.interpolation;
        Ok(cutout)
    }

    /// Whether any of the patch at `corner` lies on the slide.
    pub fn touches_slide(&self, corner: Corner) -> bool {
        let (whole, extent) = (self.slide.info().levels[0], self.extent());
        let overlaps =
            |axis: usize, side: u32| corner[axis] < side.into() && corner[axis] as f64 + extent[axis] > 0.0;
        overlaps(0, whole.width) && overlaps(1, whole.height)
    }

    /// Refuses patches that are enlarged more than `most` times from the slide's finest pixels.
    pub fn check_enlargement(&self, most: f64) -> Result<()> {
        let [x, y] = self.step();
        let enlargement = 1.0 / x.min(y);
        // The margin is for the rounding of the division alone.
        if enlargement <= most * (1.0 + 1e-9) {
            return Ok(());
        }
        let own = self.slide.mpp().map_or_else(
            |_| "too weak an objective".to_owned(),
            |Mpp { x, y }| format!("{:.4} microns a pixel", x.max(y)),
        );
        Err(Error::request(format!(
            "the slide has {own}, so its patches would be enlarged {enlargement:.1} times, and at \
             most {most} is allowed: ask for a coarser scale, correct the slide's with `slide_mpp`, or raise \
             `max_enlargement`"
        )))
    }
}

impl Slide {
    /// The level that patches of `spec` are read from, and what they cover.
    pub fn patch_geometry(&self, spec: &PatchSpec) -> Result<PatchGeometry> {
        let cutter = Cutter::new(self, spec)?;
        let ([x, y], level) = (cutter.step(), cutter.level());
        Ok(PatchGeometry {
            level,
            extent: cutter.extent(),
            mpp: self.mpp().ok().map(|base| Mpp { x: base.x * x, y: base.y * y }),
            resampled: [x, y] != [self.level(level)?.downsample; 2],
        })
    }

    /// Reads one patch at each corner, turned, into `target`. What lies outside the slide has the fill colour.
    pub fn read_patches(
        &self,
        spec: &PatchSpec,
        patches: &[(Corner, Turn)],
        target: Target<'_>,
    ) -> Result<Outcome> {
        let cutter = Cutter::new(self, spec)?;
        spec.bytes(patches.len())?;
        let cutouts = patches.iter().map(|&(corner, turn)| cutter.cutout(corner, turn));
        self.reader().read_cutouts(&cutouts.collect::<Result<Vec<_>>>()?, spec.transform.as_ref(), target)
    }
}
