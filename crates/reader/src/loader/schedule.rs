//! Cuts a rank's patches into batches.

use rand::Rng;
use slidegate_codec::Turn;

use super::cohort::Cohort;
use super::lanes::Lanes;
use super::options::{LoaderOptions, Rank};
use super::random::{EpochSeed, Purpose, Random};
use super::sampler::Draw;
use super::windows::Windows;

/// At least so many slides are opened ahead, however few are mixed.
const FEWEST_AHEAD: usize = 4;

/// A rank's number of patches in an epoch.
fn own_patches(cohort: &Cohort, rank: Rank) -> usize {
    let all = cohort.epoch_size();
    if cohort.sampler.is_some() { rank.dealt(0, all) } else { rank.share(all) }.len()
}

/// A rank's number of batches. It is the same on every rank, if the ranks have patches enough.
pub(super) fn batches(cohort: &Cohort, rank: Rank) -> usize {
    let (patches, options) = (cohort.epoch_size(), &cohort.options);
    if options.drop_last {
        return patches / rank.world_size / options.batch_size;
    }
    patches.div_ceil(rank.world_size).div_ceil(options.batch_size).min(own_patches(cohort, rank))
}

/// One patch of a batch.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub slide: usize,
    pub draw: Draw,
    pub turn: Turn,
    /// Sorts the slides within a batch.
    place: usize,
}

enum Order {
    Windows(Windows),
    Lanes(Lanes),
}

/// Gives each batch's patches, with those of one slide together.
pub(super) struct Schedule {
    pub seed: EpochSeed,
    order: Order,
    options: LoaderOptions,
    random: Random,
    patches_left: usize,
    batches_left: usize,
}

impl Schedule {
    pub fn new(cohort: &Cohort, rank: Rank, epoch: u64) -> Self {
        let (options, seed) = (cohort.options, EpochSeed { seed: cohort.options.seed, epoch });
        let mut random = seed.random(Purpose::Order { rank: rank.index });
        let order = match &cohort.sampler {
            Some(sampler) => Order::Lanes(Lanes::new(sampler, &options, seed, rank, &mut random)),
            None => {
                let counts: Vec<_> = cohort.slides.iter().map(|slide| slide.corners().len()).collect();
                Order::Windows(Windows::new(&counts, &options, rank, &mut random))
            }
        };
        let (patches_left, batches_left) = (own_patches(cohort, rank), batches(cohort, rank));
        Self { seed, order, options, random, patches_left, batches_left }
    }

    /// The slides to keep open, the most urgent first. One may be listed twice.
    pub fn slides_needed(&self) -> Vec<usize> {
        match &self.order {
            Order::Windows(windows) => windows.slides_needed(FEWEST_AHEAD),
            Order::Lanes(lanes) => lanes.slides_needed(FEWEST_AHEAD),
        }
    }

    /// A number that changes whenever [`Self::slides_needed`] does.
    pub fn stage(&self) -> usize {
        match &self.order {
            Order::Windows(windows) => windows.begun,
            Order::Lanes(lanes) => lanes.finished,
        }
    }

    fn pick(&mut self) -> Pick {
        let (slide, draw, place) = match &mut self.order {
            Order::Windows(windows) => {
                let waiting = windows.next(&mut self.random);
                let visit = waiting.visit as usize;
                (windows.visits[visit].slide, Draw { patch: waiting.patch, repeat: 0 }, visit)
            }
            Order::Lanes(lanes) => {
                let (slide, draw) = lanes.next(&mut self.random);
                (slide, draw, slide)
            }
        };
        // Drawn in any case, so that augmenting does not change the order.
        let turn = Turn::from_bits(self.random.random());
        Pick { slide, draw, turn: if self.options.augment { turn } else { Turn::default() }, place }
    }

    /// Counts off the next batch, and gives its length.
    fn next_len(&mut self) -> Option<usize> {
        if self.batches_left == 0 || self.patches_left == 0 {
            return None;
        }
        self.batches_left -= 1;
        // A rank with a patch fewer than another keeps one back rather than end a step early.
        let len = self.patches_left.saturating_sub(self.batches_left).clamp(1, self.options.batch_size);
        self.patches_left -= len;
        Some(len)
    }

    /// Goes past some batches, as if they had been taken.
    pub fn pass_over(&mut self, batches: usize) {
        for _ in 0..batches {
            let Some(len) = self.next_len() else { return };
            (0..len).for_each(|_| _ = self.pick());
        }
    }
}

impl Iterator for Schedule {
    type Item = Vec<Pick>;

    fn next(&mut self) -> Option<Vec<Pick>> {
        let mut picks: Vec<_> = (0..self.next_len()?).map(|_| self.pick()).collect();
        picks.sort_by_key(|pick| pick.place);
        Some(picks)
    }
}
