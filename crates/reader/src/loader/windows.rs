//! Orders an epoch that has every patch once: a window of slides at a time, with their patches mixed.
//!
//! A rank's share depends on neither the seed nor the epoch, so ranks that disagree on those still cover every
//! patch exactly once.

use std::ops::Range;

use rand::seq::SliceRandom;

use super::options::{LoaderOptions, Rank};
use super::random::{Random, sharing_order};

/// The patches of one slide that fall to this rank.
pub(super) struct Visit {
    pub slide: usize,
    patches: Range<usize>,
}

/// A patch that waits for its batch. A window can hold tens of millions.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    /// An index into [`Windows::visits`].
    pub visit: u32,
    pub patch: u32,
}

/// One rank's patches of one epoch.
pub(super) struct Windows {
    /// In the order in which the epoch meets them.
    pub visits: Vec<Visit>,
    /// The visits whose patches are being mixed. No later patch is of an earlier one.
    window: Range<usize>,
    count: usize,
    pub begun: usize,
    waiting: std::vec::IntoIter<Waiting>,
    shuffle: bool,
}

/// This rank's part of the slides, laid end to end.
fn share(counts: &[usize], shuffle: bool, rank: Rank) -> Vec<Visit> {
    let (own, mut start, mut visits) = (rank.share(counts.iter().sum()), 0, Vec::new());
    for slide in sharing_order(counts.len(), shuffle) {
        let [from, to] = [own.start, own.end].map(|at| at.saturating_sub(start).min(counts[slide]));
        start += counts[slide];
        if from < to {
            visits.push(Visit { slide, patches: from..to });
        }
    }
    visits
}

impl Windows {
    /// `counts` has each slide's number of patches.
    pub fn new(counts: &[usize], options: &LoaderOptions, rank: Rank, random: &mut Random) -> Self {
        let mut visits = share(counts, options.shuffle, rank);
        if options.shuffle {
            visits.shuffle(random);
        }
        Self {
            window: 0..0,
            count: visits.len().div_ceil(if options.shuffle { options.shuffle_slides } else { 1 }),
            begun: 0,
            waiting: Vec::new().into_iter(),
            shuffle: options.shuffle,
            visits,
        }
    }

    fn begin_window(&mut self, random: &mut Random) {
        self.begun += 1;
        // Windows differ by one slide at most, so that the last is as well mixed as the first.
        self.window = self.window.end..(self.begun * self.visits.len()).div_ceil(self.count);
        let mut waiting =
            Vec::with_capacity(self.visits[self.window.clone()].iter().map(|v| v.patches.len()).sum());
        for visit in self.window.clone() {
            let patches = self.visits[visit].patches.clone();
            waiting.extend(patches.map(|patch| Waiting { visit: visit as u32, patch: patch as u32 }));
        }
        if self.shuffle {
            waiting.shuffle(random);
        }
        self.waiting = waiting.into_iter();
    }

    pub fn next(&mut self, random: &mut Random) -> Waiting {
        if self.waiting.len() == 0 {
            self.begin_window(random);
        }
        self.waiting.next().expect("every visit has a patch")
    }

    /// The slides of the window, and then as many again, or `fewest_ahead` if that is more.
    pub fn slides_needed(&self, fewest_ahead: usize) -> Vec<usize> {
        let count = self.window.len() + self.window.len().max(fewest_ahead);
        self.visits[self.window.start..].iter().take(count).map(|visit| visit.slide).collect()
    }
}
