//! Seeded regions that lie on tissue.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Batch, PatchStatus, Region, RgbImage, Size, Slide};
use slidegate_evidence::Access;
use slidegate_fixtures::is_tissue;

use crate::picture::crop;

/// The least side of a cell, in level-0 pixels.
const CELL: u32 = 512;
/// Without an overview, tissue is looked for at about this many places.
const MOST_PROBES: u64 = 1000;
/// An overview shows each quarter of a cell in two pixels a side or more, and is read whole.
const OVERVIEW_MOST_DOWNSAMPLE: f64 = CELL as f64 / 4.0;
const OVERVIEW_MOST_PIXELS: u64 = 64 << 20;

/// Squares of `side` pixels that cover level 0, in row order.
fn squares(size: Size, side: u32) -> impl Iterator<Item = Region> {
    let row = move |y: u32| {
        (0..size.width).step_by(side as usize).map(move |x| Region::new(0, x.into(), y.into(), side, side))
    };
    (0..size.height).step_by(side as usize).flat_map(row)
}

/// Reads `regions`. A damaged tile only hides its tissue, but a system's failure must not change what is timed.
fn read_past_damage(slide: &Slide, regions: &[Region]) -> slidegate::Result<Batch> {
    let seen = slide.read(regions)?;
    for status in &seen.outcome.statuses {
        match status {
            PatchStatus::Failed(error) if !error.is_bad_data() => return Err(error.clone()),
            _ => {}
        }
    }
    Ok(seen)
}

/// The cells whose top left and bottom right quarters show tissue in a picture of the whole level.
fn tissue_in_overview(size: Size, overview: &RgbImage) -> Vec<Region> {
    let shows_tissue = |x: i64, y: i64| {
        let span = |start: i64, side: u32, reduced: u32| {
            [start, start + i64::from(CELL / 2)]
                .map(|at| at.min(side.into()) * i64::from(reduced) / i64::from(side))
        };
        let [left, right] = span(x, size.width, overview.size.width);
        let [top, bottom] = span(y, size.height, overview.size.height);
        let quarter = Region::new(0, left, top, (right - left) as u32, (bottom - top) as u32);
        quarter.size().pixels() > 0 && is_tissue(&crop(overview, &quarter))
    };
    let half = i64::from(CELL / 2);
    squares(size, CELL)
        .filter(|cell| shows_tissue(cell.x, cell.y) && shows_tissue(cell.x + half, cell.y + half))
        .collect()
}

/// The cells whose first corner and centre are on tissue, among about `MOST_PROBES` that cover level 0.
fn tissue_by_probing(slide: &Slide, size: Size) -> slidegate::Result<Vec<Region>> {
    let side = ((size.pixels() / MOST_PROBES).isqrt() as u32).max(CELL);
    let probes = |cell: Region| {
        [0, i64::from(side / 2)].map(|step| Region::new(0, cell.x + step, cell.y + step, 96, 96))
    };
    let seen = read_past_damage(slide, &squares(size, side).flat_map(probes).collect::<Vec<_>>())?;
    let on_tissue = |index: usize| is_tissue(seen.patch(2 * index)) && is_tissue(seen.patch(2 * index + 1));
    Ok(squares(size, side).enumerate().filter(|(index, _)| on_tissue(*index)).map(|(_, cell)| cell).collect())
}

/// Where on level 0 there is tissue.
pub(crate) struct TissueMap {
    pub size: Size,
    /// The cells that hold tissue. Patches start inside them.
    cells: Vec<Region>,
}

impl TissueMap {
    /// An area that is tissue throughout.
    pub fn all_of(area: Region, size: Size) -> Self {
        Self { size, cells: vec![area] }
    }

    /// Finds tissue on a coarse level of a large slide, and otherwise on level 0. With none, the whole level is used.
    pub fn survey(slide: &Slide) -> slidegate::Result<Self> {
        let levels = &slide.info().levels;
        let size = levels[0].size();
        let is_large = size.pixels() > MOST_PROBES * u64::from(CELL * CELL);
        let overview = levels.iter().rposition(|level| {
            level.downsample <= OVERVIEW_MOST_DOWNSAMPLE && level.size().pixels() <= OVERVIEW_MOST_PIXELS
        });
        let mut cells = Vec::new();
        if let Some(index) = overview.filter(|_| is_large) {
            let reduced = levels[index].size();
            let seen =
                read_past_damage(slide, &[Region::new(index as u32, 0, 0, reduced.width, reduced.height)])?;
            cells = tissue_in_overview(size, &RgbImage { size: reduced, pixels: seen.pixels });
        }
        if cells.is_empty() {
            cells = tissue_by_probing(slide, size)?;
        }
        Ok(if cells.is_empty() {
            Self::all_of(Region::new(0, 0, 0, size.width, size.height), size)
        } else {
            Self { size, cells }
        })
    }

    /// The first `count` regions of the endless list that `seed` stands for. They lie inside the level, and
    /// are smaller than `patch` only if the level is.
    pub fn regions(&self, access: Access, patch: Size, count: usize, seed: u64) -> Vec<Region> {
        let (width, height) = (patch.width.min(self.size.width), patch.height.min(self.size.height));
        let last = [self.size.width - width, self.size.height - height].map(i64::from);
        let place = |x: i64, y: i64| Region::new(0, x.min(last[0]), y.min(last[1]), width, height);
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        if access == Access::Random {
            let mut anywhere = || {
                let cell = self.cells[random.random_range(..self.cells.len() as u64) as usize];
                let mut along = |start: i64, len: u32, last: i64| {
                    random.random_range(start.min(last)..=(start + i64::from(len) - 1).min(last))
                };
                place(along(cell.x, cell.width, last[0]), along(cell.y, cell.height, last[1]))
            };
            return (0..count).map(|_| anywhere()).collect();
        }
        // Rows of patches on the grid of their own size, as a tiling pipeline reads them, from a random row on.
        let steps = |start: i64, len: u32, step: u32| {
            let first = (start as u64).next_multiple_of(step.into()) as i64;
            (first..(start + i64::from(len)).max(first + 1)).step_by(step as usize)
        };
        let rows = |band: &[Region]| steps(band[0].y, band[0].height, height).collect::<Vec<_>>();
        let bands = self.cells.chunk_by(|a, b| a.y == b.y);
        let mut lines: Vec<_> =
            bands.flat_map(|band| rows(band).into_iter().map(move |y| (y, band))).collect();
        // Neighbouring cells that are smaller than a patch lead to the same place.
        lines.dedup_by_key(|line| line.0);
        let first = random.random_range(..lines.len() as u64) as usize;
        lines.rotate_left(first);
        let line = |&(y, band): &(i64, &[Region])| {
            let starts = band.iter().flat_map(|cell| steps(cell.x, cell.width, width));
            let mut patches: Vec<_> = starts.map(|x| place(x, y)).collect();
            patches.dedup();
            patches
        };
        lines.iter().cycle().flat_map(line).take(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: Size = Size::new(256, 256);

    fn tissue() -> TissueMap {
        TissueMap::all_of(Region::new(0, 0, 0, 2560, 1280), Size::new(2560, 1280))
    }

    #[test]
    fn random_regions_are_inside_unaligned_and_a_prefix_of_one_list() {
        let regions = tissue().regions(Access::Random, PATCH, 500, 7);
        assert!(regions.iter().all(|r| (0..=2304).contains(&r.x) && (0..=1024).contains(&r.y)));
        assert!(regions.iter().filter(|r| r.x % 256 == 0 || r.y % 256 == 0).count() < 15);
        assert_eq!(regions[..20], tissue().regions(Access::Random, PATCH, 20, 7));
        assert_ne!(regions[..20], tissue().regions(Access::Random, PATCH, 20, 8));
    }

    #[test]
    fn patches_of_a_full_size_slide_lie_on_a_needle_biopsy() {
        // A core 2,048 pixels wide, on a slide whose overview is 64 times smaller.
        let (size, reduced) = (Size::new(102_400, 81_920), Size::new(1600, 1280));
        let colour = |at: u64| if (808..840).contains(&(at % 1600)) { [220, 140, 190] } else { [243; 3] };
        let overview = RgbImage { size: reduced, pixels: (0..reduced.pixels()).flat_map(colour).collect() };
        let tissue = TissueMap { size, cells: tissue_in_overview(size, &overview) };
        assert_eq!(tissue.cells.len(), 4 * 160);
        let patches = tissue.regions(Access::Random, PATCH, 500, 1);
        assert!(patches.iter().all(|patch| (808 * 64..840 * 64).contains(&patch.x)));

        let large = tissue.regions(Access::Contiguous, Size::new(1024, 1024), 100, 1);
        assert!(large.windows(2).all(|pair| pair[0] != pair[1]));
    }

    #[test]
    fn contiguous_regions_cover_the_level_once_before_they_repeat() {
        let regions = tissue().regions(Access::Contiguous, PATCH, 50, 3);
        assert_eq!(regions.iter().collect::<std::collections::HashSet<_>>().len(), 50);
        assert_eq!((regions[1].x - regions[0].x, regions[1].y), (256, regions[0].y));
    }
}
