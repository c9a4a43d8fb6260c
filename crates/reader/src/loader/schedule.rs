//! Decides which patches a rank reads, in which order and in which batches.
//!
//! A rank's share depends on neither the seed nor the epoch, so ranks that disagree on those still cover every
//! patch exactly once.

use std::ops::Range;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate_codec::Turn;

use super::options::{LoaderOptions, Rank};

/// A rank's number of batches. It is the same on every rank, if the ranks have patches enough.
pub(super) fn batches(patches: usize, options: &LoaderOptions, rank: Rank) -> usize {
    if options.drop_last {
        return patches / rank.world_size / options.batch_size;
    }
    patches.div_ceil(rank.world_size).div_ceil(options.batch_size).min(rank.share(patches).len())
}

/// The patches of one slide that fall to this rank.
pub(super) struct Visit {
    pub slide: usize,
    pub patches: Range<usize>,
}

/// One patch of a batch.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    /// An index into [`Schedule::visits`].
    pub visit: usize,
    /// Which of the slide's patches.
    pub patch: usize,
    pub turn: Turn,
}

/// A patch that waits for its batch. A window can hold tens of millions.
#[derive(Clone, Copy)]
struct Waiting {
    visit: u32,
    patch: u32,
}

/// Gives each batch's patches, with those of one slide together.
pub(super) struct Schedule {
    /// In the order in which the epoch meets them.
    pub visits: Vec<Visit>,
    /// The visits whose patches are being mixed. No later batch has a patch of an earlier one.
    pub window: Range<usize>,
    windows: usize,
    windows_begun: usize,
    waiting: std::vec::IntoIter<Waiting>,
    options: LoaderOptions,
    random: ChaCha8Rng,
    patches_left: usize,
    batches_left: usize,
}

/// This rank's part of the slides, laid end to end.
fn share(counts: &[usize], shuffle: bool, rank: Rank) -> Vec<Visit> {
    let mut slides: Vec<_> = (0..counts.len()).collect();
    if shuffle {
        // Lists of slides are often sorted by class, and no rank should get only one.
        slides.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
    }
    let (own, mut start, mut visits) = (rank.share(counts.iter().sum()), 0, Vec::new());
    for slide in slides {
        let [from, to] = [own.start, own.end].map(|at| at.saturating_sub(start).min(counts[slide]));
        start += counts[slide];
        if from < to {
            visits.push(Visit { slide, patches: from..to });
        }
    }
    visits
}

impl Schedule {
    /// `counts` has each slide's number of patches.
    pub fn new(counts: &[usize], options: &LoaderOptions, rank: Rank, epoch: u64) -> Self {
        let key = [options.seed, epoch, rank.index as u64, 0].map(u64::to_le_bytes);
        let mut random =
            ChaCha8Rng::from_seed(key.as_flattened().try_into().expect("four words are 32 bytes"));
        let mut visits = share(counts, options.shuffle, rank);
        if options.shuffle {
            visits.shuffle(&mut random);
        }
        Self {
            window: 0..0,
            windows: visits.len().div_ceil(if options.shuffle { options.shuffle_slides } else { 1 }),
            windows_begun: 0,
            waiting: Vec::new().into_iter(),
            options: *options,
            random,
            patches_left: visits.iter().map(|visit| visit.patches.len()).sum(),
            batches_left: batches(counts.iter().sum(), options, rank),
            visits,
        }
    }

    fn begin_window(&mut self) {
        self.windows_begun += 1;
        // Windows differ by one slide at most, so that the last is as well mixed as the first.
        self.window = self.window.end..(self.windows_begun * self.visits.len()).div_ceil(self.windows);
        let mut waiting =
            Vec::with_capacity(self.visits[self.window.clone()].iter().map(|v| v.patches.len()).sum());
        for visit in self.window.clone() {
            let patches = self.visits[visit].patches.clone();
            waiting.extend(patches.map(|patch| Waiting { visit: visit as u32, patch: patch as u32 }));
        }
        if self.options.shuffle {
            waiting.shuffle(&mut self.random);
        }
        self.waiting = waiting.into_iter();
    }

    fn pick(&mut self) -> Pick {
        if self.waiting.len() == 0 {
            self.begin_window();
        }
        let Waiting { visit, patch } = self.waiting.next().expect("every visit has a patch");
        // Drawn in any case, so that augmenting does not change the order.
        let turn = Turn::from_bits(self.random.random());
        Pick {
            visit: visit as usize,
            patch: patch as usize,
            turn: if self.options.augment { turn } else { Turn::default() },
        }
    }
}

impl Iterator for Schedule {
    type Item = Vec<Pick>;

    fn next(&mut self) -> Option<Vec<Pick>> {
        if self.batches_left == 0 || self.patches_left == 0 {
            return None;
        }
        self.batches_left -= 1;
        // A rank with a patch fewer than another keeps one back rather than end a step early.
        let len = self.patches_left.saturating_sub(self.batches_left).clamp(1, self.options.batch_size);
        self.patches_left -= len;
        let mut picks: Vec<_> = (0..len).map(|_| self.pick()).collect();
        picks.sort_by_key(|pick| pick.visit);
        Some(picks)
    }
}
