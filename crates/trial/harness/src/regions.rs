//! Seeded regions that lie on tissue.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Region, Size, Slide};
use slidegate_evidence::Access;

/// Where on level 0 there is tissue.
pub(crate) struct Ground {
    pub size: Size,
    /// The cells that hold tissue. Patches start inside them.
    cells: Vec<Region>,
}

impl Ground {
    /// An area that is tissue throughout.
    pub fn all_of(area: Region, size: Size) -> Self {
        Self { size, cells: vec![area] }
    }

    /// Finds tissue by looking at up to a thousand places on a grid. With none, the whole level is used.
    pub fn survey(slide: &Slide) -> slidegate::Result<Self> {
        let size = slide.info().levels[0].size();
        let side = ((size.pixels() / 1000).isqrt() as u32).max(512);
        let places = (0..size.height.div_ceil(side))
            .flat_map(|row| (0..size.width.div_ceil(side)).map(move |column| (column * side, row * side)));
        let cells: Vec<_> = places.map(|(x, y)| Region::new(0, x.into(), y.into(), side, side)).collect();
        // A cell counts if its centre and its first corner are both on tissue.
        let looks = |cell: &Region| {
            [0, i64::from(side / 2)].map(|step| Region::new(0, cell.x + step, cell.y + step, 96, 96))
        };
        let seen = slide.read(&cells.iter().flat_map(looks).collect::<Vec<_>>())?;
        let on_tissue =
            |index: usize| (0..2).all(|look| slidegate_fixtures::is_tissue(seen.patch(2 * index + look)));
        let cells: Vec<_> =
            cells.iter().enumerate().filter(|(index, _)| on_tissue(*index)).map(|(_, cell)| *cell).collect();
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
        let first = random.random_range(..lines.len() as u64) as usize;
        lines.rotate_left(first);
        let line = |&(y, band): &(i64, &[Region])| {
            band.iter()
                .flat_map(|cell| steps(cell.x, cell.width, width))
                .map(|x| place(x, y))
                .collect::<Vec<_>>()
        };
        lines.iter().cycle().flat_map(line).take(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: Size = Size::new(256, 256);

    fn ground() -> Ground {
        Ground::all_of(Region::new(0, 0, 0, 2560, 1280), Size::new(2560, 1280))
    }

    #[test]
    fn random_regions_are_inside_unaligned_and_a_prefix_of_one_list() {
        let regions = ground().regions(Access::Random, PATCH, 500, 7);
        assert!(regions.iter().all(|r| (0..=2304).contains(&r.x) && (0..=1024).contains(&r.y)));
        assert!(regions.iter().filter(|r| r.x % 256 == 0 || r.y % 256 == 0).count() < 15);
        assert_eq!(regions[..20], ground().regions(Access::Random, PATCH, 20, 7));
        assert_ne!(regions[..20], ground().regions(Access::Random, PATCH, 20, 8));
    }

    #[test]
    fn contiguous_regions_cover_the_level_once_before_they_repeat() {
        let regions = ground().regions(Access::Contiguous, PATCH, 50, 3);
        assert_eq!(regions.iter().collect::<std::collections::HashSet<_>>().len(), 50);
        assert_eq!((regions[1].x - regions[0].x, regions[1].y), (256, regions[0].y));
    }
}
