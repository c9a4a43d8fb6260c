//! Decides which patches a rank reads, in which order and in which batches.
//!
//! A rank's share depends on neither the seed nor the epoch, so ranks that disagree on those still cover every
//! patch exactly once.

use std::collections::VecDeque;
use std::ops::Range;

use pyo3::FromPyObject;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, FromPyObject)]
pub struct Order {
    pub batch_size: usize,
    /// The number of batches. It is the same on every rank, if the ranks have patches enough.
    pub steps: usize,
    pub shuffle: bool,
    pub augment: bool,
    /// How many slides are shuffled together.
    pub window: usize,
    pub seed: u64,
    pub epoch: u64,
    pub rank: usize,
    pub world_size: usize,
}

/// A slide, and its place in the order in which this epoch meets slides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit {
    pub place: usize,
    pub slide: usize,
}

#[derive(Clone, Copy)]
pub struct Pick {
    pub visit: Visit,
    /// Which of the slide's patches.
    pub patch: usize,
    pub turn: u8,
}

/// One batch, in which the patches of a slide lie together, and the slides that will be wanted soon.
pub struct Step {
    pub picks: Vec<Pick>,
    pub ahead: Vec<Visit>,
}

pub struct Schedule {
    order: Order,
    random: ChaCha8Rng,
    /// The parts of slides that are not begun, in the groups that are shuffled together.
    windows: VecDeque<Vec<(Visit, Range<usize>)>>,
    current: std::vec::IntoIter<Pick>,
    patches_left: usize,
    steps_left: usize,
}

/// This rank's part of the slides, laid end to end.
fn share(counts: &[usize], order: &Order) -> Vec<(usize, Range<usize>)> {
    let mut slides: Vec<_> = (0..counts.len()).collect();
    if order.shuffle {
        // Lists of slides are often sorted by class, and no rank should get only one.
        slides.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
    }
    let total = counts.iter().sum::<usize>() as u128;
    let [first, end] =
        [order.rank, order.rank + 1].map(|rank| (total * rank as u128 / order.world_size as u128) as usize);
    let mut start = 0;
    let part = |slide: usize| {
        let [from, to] = [first, end].map(|at| at.saturating_sub(start).min(counts[slide]));
        start += counts[slide];
        (slide, from..to)
    };
    slides.into_iter().map(part).filter(|part| !part.1.is_empty()).collect()
}

impl Schedule {
    pub fn new(counts: &[usize], order: Order) -> Self {
        let key = [order.seed, order.epoch, order.rank as u64, 0].map(u64::to_le_bytes);
        let mut random =
            ChaCha8Rng::from_seed(key.as_flattened().try_into().expect("four words are 32 bytes"));
        let mut parts = share(counts, &order);
        if order.shuffle {
            parts.shuffle(&mut random);
        }
        let patches_left = parts.iter().map(|part| part.1.len()).sum();
        // Windows differ by one slide at most, so that the last is as well mixed as the first.
        let (slides, count) = (parts.len(), parts.len().div_ceil(order.window));
        let mut windows = VecDeque::from(vec![Vec::new(); count]);
        for (place, (slide, patches)) in parts.into_iter().enumerate() {
            windows[place * count / slides].push((Visit { place, slide }, patches));
        }
        Self {
            order,
            random,
            windows,
            current: Vec::new().into_iter(),
            patches_left,
            steps_left: order.steps,
        }
    }

    fn pick(&mut self, ahead: &mut Vec<Visit>) -> Option<Pick> {
        if self.current.len() == 0 {
            let all = |(visit, patches): (Visit, Range<usize>)| {
                patches.map(move |patch| Pick { visit, patch, turn: 0 })
            };
            let mut picks: Vec<_> = self.windows.pop_front()?.into_iter().flat_map(all).collect();
            if self.order.shuffle {
                picks.shuffle(&mut self.random);
            }
            self.current = picks.into_iter();
            *ahead = self.windows.front().into_iter().flatten().map(|part| part.0).collect();
        }
        // Drawn in any case, so that augmenting does not change the order.
        let turn = self.random.random::<u8>() & 7;
        self.current.next().map(|pick| Pick { turn: if self.order.augment { turn } else { 0 }, ..pick })
    }
}

impl Iterator for Schedule {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        if self.steps_left == 0 || self.patches_left == 0 {
            return None;
        }
        self.steps_left -= 1;
        // A rank with a patch fewer than another keeps one back rather than end a step early.
        let len = self.patches_left.saturating_sub(self.steps_left).clamp(1, self.order.batch_size);
        self.patches_left -= len;
        let mut ahead = Vec::new();
        let mut picks: Vec<_> = (0..len).filter_map(|_| self.pick(&mut ahead)).collect();
        picks.sort_by_key(|pick| pick.visit);
        Some(Step { picks, ahead })
    }
}
