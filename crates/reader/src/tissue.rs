//! Lays a grid of patches over a slide, and keeps those that hold tissue.

use slidegate_codec::Turn;
use slidegate_core::{Error, PatchStatus, Rect, Result, Size, Target, memory};

use crate::cutout::Cutout;
use crate::overview::{BLOCK_SIDE, Cells};
use crate::patches::Cutter;
use crate::{Corner, Interrupt, PatchSpec, Slide};

/// Tissue is looked for at this many points along each side of a patch.
const POINTS: u32 = 4;

/// How a grid is laid.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GridOptions {
    /// The share of a patch that must be tissue. With 0 every patch is kept, and nothing is read.
    pub min_tissue: f64,
    /// A scale that is more than this many times finer than the slide's is refused, since it would give only blur.
    pub max_enlargement: f64,
}

impl Default for GridOptions {
    fn default() -> Self {
        Self { min_tissue: 0.15, max_enlargement: 4.0 }
    }
}

impl GridOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let Self { min_tissue, max_enlargement } = *self;
        if !(0.0..=1.0).contains(&min_tissue) {
            return Err(Error::request(format!("min_tissue must be from 0 to 1, not {min_tissue}")));
        }
        if !(1.0..).contains(&max_enlargement) {
            return Err(Error::request(format!("max_enlargement must be at least 1, not {max_enlargement}")));
        }
        Ok(())
    }
}

/// Stained or dark, but not the black of an area that was not scanned.
fn is_tissue(&[red, green, blue]: &[u8; 3]) -> bool {
    let (darkest, brightest) = (red.min(green).min(blue), red.max(green).max(blue));
    brightest > 24 && (brightest - darkest >= 16 && darkest < 225 || brightest < 200)
}

/// The share of one cell that is tissue, in a picture of cells that is `columns` cells wide.
fn cover(picture: &[u8], columns: u32, column: u32, row: u32) -> f64 {
    let cell = Rect { x: column * POINTS, y: row * POINTS, width: POINTS, height: POINTS };
    let points = cell.rows(columns * POINTS).flat_map(|row| picture[row].as_chunks().0);
    points.filter(|point| is_tissue(point)).count() as f64 / f64::from(POINTS * POINTS)
}

/// The making of one slide's grid.
pub(crate) struct GridMaker<'a> {
    pub cutter: &'a Cutter,
    pub options: GridOptions,
    pub interrupt: &'a Interrupt,
    /// Whether patches under a bad tile are judged in another way. Otherwise a bad tile is an error.
    pub past_damage: bool,
    pub block_side: u32,
}

/// A slide's patches, row by row.
pub(crate) struct Grid {
    pub corners: Vec<Corner>,
    /// The first bad tile that was met.
    pub damage: Option<Error>,
}

impl GridMaker<'_> {
    pub fn make(&self) -> Result<Grid> {
        self.options.check()?;
        self.cutter.check_enlargement(self.options.max_enlargement)?;
        let [columns, rows] = self.cutter.patches_in_slide().map(|count| (count + 1e-9) as u32);
        let cells = Cells { count: Size::new(columns, rows), extent: self.cutter.extent(), pixels: POINTS };
        let place = |column: u32, row: u32| row as usize * columns as usize + column as usize;

        let (mut is_glass, mut damage) = (memory::zeroed(cells.count.pixels() as usize)?, None);
        let blocks =
            (self.options.min_tissue > 0.0).then(|| cells.blocks(&self.cutter.slide, self.block_side));
        for block in blocks.into_iter().flatten() {
            self.interrupt.check()?;
            let picture = cells.picture(&self.cutter.slide, &[block])?;
            let failure = picture.outcome.check().err();
            if let (Some(error), false) = (&failure, self.past_damage) {
                return Err(error.clone().context("finding tissue"));
            }
            for row in block.y..block.bottom() {
                let covers = match failure {
                    None => (0..block.width)
                        .map(|at| cover(&picture.pixels, block.width, at, row - block.y))
                        .collect(),
                    Some(_) => self.covers_past_damage(&cells, Rect { y: row, height: 1, ..block })?,
                };
                for (column, cover) in (block.x..).zip(covers) {
                    is_glass[place(column, row)] = u8::from(cover < self.options.min_tissue);
                }
            }
            damage = damage.or(failure);
        }

        let mut corners = Vec::new();
        memory::reserve(&mut corners, is_glass.iter().filter(|&&glass| glass == 0).count())?;
        for row in 0..rows {
            self.interrupt.check()?;
            let kept = (0..columns).filter(|&column| is_glass[place(column, row)] == 0);
            corners.extend(kept.map(|column| cells.corner(column, row)));
        }
        Ok(Grid { corners, damage })
    }

    /// Judges each cell of a row by itself, and from the patch's own pixels where its coarse ones cannot be read.
    fn covers_past_damage(&self, cells: &Cells, row: Rect) -> Result<Vec<f64>> {
        let singly: Vec<_> = (row.x..row.right()).map(|x| Rect { x, width: 1, ..row }).collect();
        let pictures = cells.picture(&self.cutter.slide, &singly)?;
        let mut covers = Vec::with_capacity(singly.len());
        for (index, (cell, status)) in singly.iter().zip(&pictures.outcome.statuses).enumerate() {
            covers.push(match status {
                PatchStatus::Failed(_) => self.cover_of_patch(cells.corner(cell.x, cell.y))?,
                _ => cover(pictures.patch(index), 1, 0, 0),
            });
        }
        Ok(covers)
    }

    /// A patch that is itself damaged counts as tissue, so that its read reports it and it never passes for glass.
    fn cover_of_patch(&self, corner: Corner) -> Result<f64> {
        self.interrupt.check()?;
        let patch = self.cutter.cutout(corner, Turn::default())?;
        let shrunk = Cutout { view: patch.view.resized(Size::new(POINTS, POINTS)), ..patch };
        let mut points = [0; 3 * (POINTS * POINTS) as usize];
        let outcome = self.cutter.slide.reader().read_cutouts(&[shrunk], None, Target::Host(&mut points))?;
        Ok(outcome.check().map_or(1.0, |()| cover(&points, 1, 0, 0)))
    }
}

impl Slide {
    /// The corners, row by row, of adjoining patches that lie inside the slide and hold tissue.
    ///
    /// Each patch is judged at 4 by 4 points of a coarse level. A bad tile there is an error, so a grid that is
    /// returned is always the one that the undamaged slide would give.
    pub fn tissue_grid(
        &self,
        spec: &PatchSpec,
        options: GridOptions,
        interrupt: &Interrupt,
    ) -> Result<Vec<Corner>> {
        let cutter = &Cutter::new(self, spec)?;
        let maker = GridMaker { cutter, options, interrupt, past_damage: false, block_side: BLOCK_SIDE };
        maker.make().map(|grid| grid.corners)
    }
}

#[test]
fn a_grid_and_a_thumbnail_that_are_read_in_blocks_have_no_seams() {
    let path = slidegate_fixtures::Store::from_env().obtain("svs-gt450", 1).unwrap().path;
    let (slide, interrupt) =
        (crate::Reader::new(crate::Options::default()).open(path).unwrap(), &Interrupt::default());
    let cutter = &Cutter::new(&slide, &PatchSpec::new(Size::new(32, 32))).unwrap();
    let [whole, in_blocks] = [BLOCK_SIDE, 50].map(|block_side| {
        let maker =
            GridMaker { cutter, options: GridOptions::default(), interrupt, past_damage: false, block_side };
        (
            maker.make().unwrap().corners,
            slide.thumbnail_in_blocks(Size::new(300, 999), interrupt, block_side).unwrap(),
        )
    });
    assert!(!whole.0.is_empty() && whole.1.size == Size::new(300, 212));
    assert!(whole == in_blocks);
}
