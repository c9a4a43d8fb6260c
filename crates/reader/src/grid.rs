//! Lays a grid of patches over a slide, and keeps those that a mask covers.

use slidegate_core::{Error, Result, Size, memory};

use crate::patches::Cutter;
use crate::{Corner, Interrupt, Mask, MaskSource, PatchSpec, Slide, tissue};

/// Allows for the rounding of a division that should come out whole.
const ROUNDING: f64 = 1e-9;

/// How a grid is laid.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GridOptions {
    /// The share of a patch that must be tissue. With 0 no tissue is looked for and every patch is kept, or with
    /// a mask of your own, every patch that touches it.
    pub min_tissue: f64,
    /// A scale that is more than this many times finer than the slide's is refused, since it would give only blur.
    pub max_enlargement: f64,
    /// The pixels of a patch that its neighbour has too, along each axis.
    pub overlap: u32,
    /// Whether to take patches that reach past the right and bottom edges. Their part on the slide is judged.
    pub edges: bool,
}

impl Default for GridOptions {
    fn default() -> Self {
        Self { min_tissue: 0.15, max_enlargement: 4.0, overlap: 0, edges: false }
    }
}

impl GridOptions {
    pub(crate) fn check(&self, patch: Size) -> Result<()> {
        let Self { min_tissue, max_enlargement, overlap, .. } = *self;
        if !(0.0..=1.0).contains(&min_tissue) {
            return Err(Error::request(format!("min_tissue must be from 0 to 1, not {min_tissue}")));
        }
        if !(1.0..).contains(&max_enlargement) {
            return Err(Error::request(format!("max_enlargement must be at least 1, not {max_enlargement}")));
        }
        if overlap >= patch.width.min(patch.height) {
            return Err(Error::request(format!(
                "an overlap of {overlap} pixels must be less than the patch, which is {patch}"
            )));
        }
        Ok(())
    }
}

/// The making of one slide's grid.
pub(crate) struct GridMaker<'a> {
    pub cutter: &'a Cutter,
    pub options: GridOptions,
    pub mask: &'a MaskSource,
    pub interrupt: &'a Interrupt,
    /// Whether tissue under a bad tile is looked for on a finer level. Otherwise a bad tile is an error.
    pub past_damage: bool,
}

/// A slide's patches, row by row.
pub(crate) struct Grid {
    pub corners: Vec<Corner>,
    /// What they were judged by, unless every patch was kept.
    pub mask: Option<Mask>,
    /// The first bad tile that was met.
    pub damage: Option<Error>,
}

impl GridMaker<'_> {
    pub fn make(&self) -> Result<Grid> {
        self.options.check(self.cutter.size)?;
        self.cutter.check_enlargement(self.options.max_enlargement)?;
        let (slide, [lefts, tops]) = (&self.cutter.slide, [self.starts(0)?, self.starts(1)?]);
        let (mask, damage) = match self.mask {
            MaskSource::Tissue if self.options.min_tissue == 0.0 => (None, None),
            MaskSource::Tissue => {
                let (mask, damage) = tissue::find(slide, self.past_damage, self.interrupt)?;
                (Some(mask), damage)
            }
            own => (Some(slide.mask(own, self.interrupt)?), None),
        };

        let (mut corners, mut row) = (Vec::new(), Vec::new());
        for &y in &tops {
            self.interrupt.check()?;
            let candidates = lefts.iter().map(|&x| [x, y]);
            row.extend(
                candidates.filter(|&corner| mask.as_ref().is_none_or(|mask| self.keeps(mask, corner))),
            );
            if corners.capacity() - corners.len() < row.len() {
                let more = corners.len().max(row.len());
                memory::reserve(&mut corners, more)?;
            }
            corners.append(&mut row);
        }
        corners.shrink_to_fit();
        Ok(Grid { corners, mask, damage })
    }

    /// Where the columns or the rows start, in level-0 pixels.
    fn starts(&self, axis: usize) -> Result<Vec<i64>> {
        let side = f64::from([self.cutter.size.width, self.cutter.size.height][axis]);
        let advance = side - f64::from(self.options.overlap);
        let stride = advance * self.cutter.step()[axis];
        let count = if self.options.edges {
            // The last patch is the first to reach the edge, to the nearest pixel.
            let uncovered = self.slide_sides()[axis] - self.cutter.extent()[axis] - 0.5;
            (uncovered / stride).ceil().max(0.0) + 1.0
        } else {
            ((self.cutter.patches_in_slide()[axis] - 1.0) * side / advance + ROUNDING).floor() + 1.0
        };
        memory::collect((0..count as u32).map(|at| (f64::from(at) * stride).round_ties_even() as i64))
    }

    fn slide_sides(&self) -> [f64; 2] {
        let whole = self.cutter.slide.info().levels[0];
        [whole.width, whole.height].map(f64::from)
    }

    fn keeps(&self, mask: &Mask, corner: Corner) -> bool {
        let (extent, sides) = (self.cutter.extent(), self.slide_sides());
        let on_slide = [0, 1].map(|axis| extent[axis].min(sides[axis] - corner[axis] as f64));
        let share = mask.share(corner, on_slide);
        share > ROUNDING && share + ROUNDING >= self.options.min_tissue
    }
}

impl Slide {
    /// The corners, row by row, of the patches that hold tissue.
    ///
    /// A bad tile on the level that tissue is looked for on is an error, so a grid that is returned is always the
    /// one that the undamaged slide would give.
    pub fn tissue_grid(
        &self,
        spec: &PatchSpec,
        options: GridOptions,
        interrupt: &Interrupt,
    ) -> Result<Vec<Corner>> {
        self.grid(spec, options, &MaskSource::Tissue, interrupt)
    }

    /// As [`Self::tissue_grid`], under any mask.
    pub fn grid(
        &self,
        spec: &PatchSpec,
        options: GridOptions,
        mask: &MaskSource,
        interrupt: &Interrupt,
    ) -> Result<Vec<Corner>> {
        let cutter = &Cutter::new(self, spec)?;
        GridMaker { cutter, options, mask, interrupt, past_damage: false }.make().map(|grid| grid.corners)
    }
}
