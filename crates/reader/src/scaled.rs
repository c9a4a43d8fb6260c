//! Reads at a physical scale.

use slidegate_codec::{Interpolation, Transform, Turn, View};
use slidegate_core::{Error, Level, Mpp, Outcome, Patch, Region, Result, Size, Target, limits, memory};

use crate::cutout::Cutout;
use crate::{Batch, Slide};

/// A level this much coarser than the target still serves it, so that 0.5001 does not fall back to 0.25.
const SLACK: f64 = 1.01;

/// A picture to read at a target MPP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaledRegion {
    /// Its left edge, in level-0 pixels.
    pub x: i64,
    /// Its top edge, in level-0 pixels.
    pub y: i64,
    /// Its size, in pixels of the target MPP.
    pub size: Size,
}

impl ScaledRegion {
    fn output(&self) -> Region {
        Region::new(0, self.x, self.y, self.size.width, self.size.height)
    }
}

/// The level's pixels that one axis of the output depends on: the first, and how many.
///
/// The level has `side` pixels, and level 0 ends at `edge` of them. `support` is the filter's.
fn source_span(start: f64, len: u32, scale: f64, side: u32, edge: f64, support: f64) -> Result<(i64, u32)> {
    // Pixels that are only copied need no neighbours, which could lie in other tiles.
    let margin = if scale == 1.0 && start.fract() == 0.0 { 0.0 } else { support * scale.max(1.0) };
    let (end, side) = (start + f64::from(len) * scale, f64::from(side));
    // The filter's margin stops at the slide's edge, so that the fill colour does not bleed in. Nor does it when
    // the last output pixel is on the slide, but reaches past a level whose size was rounded down.
    let first = (start - margin).max(start.min(0.0)).floor();
    let on_slide = end - scale / 2.0 < edge.min(side + 1.0);
    let (first, stop) = if on_slide { (first.min(side - 1.0), side) } else { (first, end.max(side)) };
    let count = (end + margin).min(stop).ceil() - first;
    limits::REGION_PIXELS.check(count as u64).map(|()| (first as i64, count as u32))
}

/// How one slide is brought to a target MPP.
#[derive(Clone, Copy)]
pub(crate) struct Resampling {
    /// The coarsest level that is fine enough.
    pub level: u32,
    /// The level-0 pixels under one output pixel, along x and y.
    pub step: [f64; 2],
    pub interpolation: Interpolation,
}

/// The level-0 pixels under one pixel of `target`, along x and y.
pub(crate) fn step_to(slide: &Slide, target: Mpp) -> Result<[f64; 2]> {
    let base = slide.mpp()?;
    Mpp::new(target.x, target.y).ok_or_else(|| Error::request("an MPP must be a positive number"))?;
    Ok([target.x / base.x, target.y / base.y])
}

impl Resampling {
    pub fn new(slide: &Slide, step: [f64; 2], interpolation: Interpolation) -> Self {
        let is_fine_enough = |level: &Level| level.downsample <= step[0].min(step[1]) * SLACK;
        let level = slide.info().levels.iter().rposition(is_fine_enough).unwrap_or(0);
        Self { level: level as u32, step, interpolation }
    }

    pub fn cutout<'a>(&self, slide: &'a Slide, region: ScaledRegion, turn: Turn) -> Result<Cutout<'a>> {
        let levels = &slide.info().levels;
        let level = levels[self.level as usize];
        let scale = self.step.map(|step| step / level.downsample);
        let edge = [levels[0].width, levels[0].height].map(|side| f64::from(side) / level.downsample);
        let start = [region.x, region.y].map(|at| at as f64 / level.downsample);
        let support = f64::from(self.interpolation.support());
        let (x, width) = source_span(start[0], region.size.width, scale[0], level.width, edge[0], support)?;
        let (y, height) =
            source_span(start[1], region.size.height, scale[1], level.height, edge[1], support)?;
        let view = View {
            origin: [(start[0] - x as f64) as f32, (start[1] - y as f64) as f32],
            scale: scale.map(|scale| scale as f32),
            interpolation: self.interpolation,
            ..View::whole(Size::new(width, height), region.size)
        };
        Ok(Cutout { slide, source: Region::new(self.level, x, y, width, height), shift: None, view, turn })
    }
}

impl Slide {
    /// Reads regions resampled to `target`, x and y apart, into host memory.
    ///
    /// The coarsest level that is fine enough is filtered with antialiased bilinear weights. `stated`
    /// overrides the slide's own MPP, and is required when that is unknown or implausible.
    pub fn read_at_mpp(&self, regions: &[ScaledRegion], target: Mpp, stated: Option<Mpp>) -> Result<Batch> {
        let outputs = Patch::pack(&regions.iter().map(ScaledRegion::output).collect::<Vec<_>>())?;
        let upright: Vec<_> = regions.iter().map(|&region| (region, Turn::default())).collect();
        let mut pixels = memory::zeroed(Patch::end(&outputs))?;
        let outcome = self.read_at_mpp_into(&upright, target, stated, None, Target::Host(&mut pixels))?;
        Ok(Batch { pixels, outcome, ranges: outputs.iter().map(Patch::bytes).collect() })
    }

    /// As [`Self::read_at_mpp`], but turned, and into host or device memory.
    ///
    /// With a `transform` the result is fp16 NCHW, resampled once, from the level to the transform's size.
    pub fn read_at_mpp_into(
        &self,
        regions: &[(ScaledRegion, Turn)],
        target: Mpp,
        stated: Option<Mpp>,
        transform: Option<&Transform>,
        into: Target<'_>,
    ) -> Result<Outcome> {
        let resampling =
            Resampling::new(self, step_to(&self.with_mpp(stated), target)?, Interpolation::Bilinear);
        Patch::pack(&regions.iter().map(|pair| pair.0.output()).collect::<Vec<_>>())?;
        let cutouts = regions.iter().map(|&(region, turn)| resampling.cutout(self, region, turn));
        self.reader().read_cutouts(&cutouts.collect::<Result<Vec<_>>>()?, transform, into)
    }
}
