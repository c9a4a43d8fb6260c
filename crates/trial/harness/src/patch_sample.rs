//! The patches that a full-size slide is timed on.
//!
//! A GPU reads dozens of patches in the time that the oracle takes over one, so fresh patches for each round would
//! have a trial spend nearly all its time on expected pixels. Rounds draw from a sample instead, which is spread
//! over all the tissue, and which the oracle decodes once.

use std::collections::HashSet;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Region, Size};
use slidegate_evidence::Access;

use crate::tissue_map::TissueMap;

/// Each round shuffles the sample, so one of tiny patches stops at this many.
const MOST_PATCHES: usize = 1 << 16;

pub(crate) struct PatchSample {
    patch: Size,
    random: Vec<Region>,
    contiguous: Vec<Region>,
}

impl PatchSample {
    /// The sample's pixels take seven eighths of `bytes`. The rest is left for regions of other sizes.
    pub fn new(tissue: &TissueMap, patch: Size, bytes: usize, seed: u64) -> Self {
        let draw = |access, eighths: usize| {
            let count = (bytes / 8 * eighths / patch.rgb_bytes()).clamp(1, MOST_PATCHES);
            tissue.regions(access, patch, count, seed)
        };
        Self { patch, random: draw(Access::Random, 5), contiguous: draw(Access::Contiguous, 2) }
    }

    pub fn patches(&self) -> HashSet<Region> {
        self.random.iter().chain(&self.contiguous).copied().collect()
    }

    /// Up to `count` patches, none of them twice, from the list that `seed` stands for.
    ///
    /// There are none of another size, or where a tile cache of `cache_bytes` would gain by their coming again.
    pub fn draw(
        &self,
        access: Access,
        patch: Size,
        count: usize,
        cache_bytes: u64,
        seed: u64,
    ) -> Vec<Region> {
        let mut patches =
            if access == Access::Random { self.random.clone() } else { self.contiguous.clone() };
        if patch != self.patch || ((patches.len() * patch.rgb_bytes()) as u64) < 4 * cache_bytes {
            return Vec::new();
        }
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        if access == Access::Random {
            patches.shuffle(&mut random);
        } else {
            let first = random.random_range(..patches.len() as u64) as usize;
            patches.rotate_left(first);
        }
        patches.truncate(count);
        patches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: Size = Size::new(256, 256);

    fn sample() -> PatchSample {
        let tissue = TissueMap::all_of(Region::new(0, 0, 0, 100_000, 80_000), Size::new(100_000, 80_000));
        PatchSample::new(&tissue, PATCH, 2 << 30, 1)
    }

    #[test]
    fn rounds_differ_and_stay_within_a_sample_of_the_whole_slide() {
        let (sample, all) = (sample(), sample().patches());
        assert!(all.len() * PATCH.rgb_bytes() < 2 << 30);
        for access in [Access::Random, Access::Contiguous] {
            let round = sample.draw(access, PATCH, 2688, 0, 7);
            let distinct: HashSet<_> = round.iter().copied().collect();
            assert!(distinct.len() == 2688 && distinct.is_subset(&all));
            assert_eq!(round[..20], sample.draw(access, PATCH, 20, 0, 7));
            assert_ne!(round[..20], sample.draw(access, PATCH, 20, 0, 8));
        }
        let round = sample.draw(Access::Random, PATCH, 2688, 0, 7);
        let squares: HashSet<_> = round.iter().map(|patch| (patch.x / 10_000, patch.y / 10_000)).collect();
        assert_eq!(squares.len(), 80);
    }

    #[test]
    fn a_tile_cache_gets_no_sample_that_it_could_hold_much_of() {
        let sample = sample();
        assert_eq!(sample.draw(Access::Random, PATCH, 9, 256 << 20, 1).len(), 9);
        assert_eq!(sample.draw(Access::Random, PATCH, 9, 512 << 20, 1), []);
        assert_eq!(sample.draw(Access::Contiguous, PATCH, 9, 256 << 20, 1), []);
    }
}
