//! Orders the patches that a sampler has drawn, so that their proportions hold in every stretch of the epoch.
//!
//! A *lane* is a queue of slides of one stratum, of which only the first is being read. There are `shuffle_slides`
//! lanes. Each advances at a pace that brings it to its end with the epoch, so a rare class or a heavy slide is in
//! the mix from the first batch to the last.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use rand::Rng;
use rand::seq::SliceRandom;

use super::options::{LoaderOptions, Rank};
use super::random::{EpochSeed, Random};
use super::sampler::{Draw, Portion, Sampler};

/// Merges sequences, and spreads each evenly over the whole.
struct Merge {
    lengths: Vec<usize>,
    taken: Vec<usize>,
    /// When each sequence is next due, as the bits of a share of the whole, which sort as the share does.
    due: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Merge {
    fn new(lengths: Vec<usize>, random: &mut Random) -> Self {
        let mut merge = Self { taken: vec![0; lengths.len()], due: BinaryHeap::new(), lengths };
        (0..merge.lengths.len()).for_each(|sequence| merge.queue(sequence, random));
        merge
    }

    fn queue(&mut self, sequence: usize, random: &mut Random) {
        let (taken, length) = (self.taken[sequence], self.lengths[sequence]);
        if taken < length {
            let due = (taken as f64 + random.random::<f64>()) / length as f64;
            self.due.push(Reverse((due.to_bits(), sequence)));
        }
    }

    /// The sequence that gives the next item.
    fn next(&mut self, random: &mut Random) -> usize {
        let Reverse((_, sequence)) = self.due.pop().expect("no more patches are taken than were drawn");
        self.taken[sequence] += 1;
        self.queue(sequence, random);
        sequence
    }
}

#[derive(Default)]
struct Lane {
    portions: VecDeque<Portion>,
    /// What is left of the first portion. It is empty until that is begun.
    draws: std::vec::IntoIter<Draw>,
}

struct Stratum {
    lanes: Vec<Lane>,
    merge: Merge,
}

fn size(portions: &[Portion]) -> usize {
    portions.iter().map(|portion| portion.own.len()).sum()
}

impl Stratum {
    /// Queues each portion in the lane that is shortest so far.
    fn new(portions: Vec<Portion>, lane_count: usize, random: &mut Random) -> Self {
        let mut lanes: Vec<_> = (0..lane_count).map(|_| Lane::default()).collect();
        let mut lengths = vec![0; lane_count];
        let mut shortest: BinaryHeap<_> = (0..lane_count).map(|lane| Reverse((0, lane))).collect();
        for portion in portions {
            let Reverse((_, lane)) = shortest.pop().expect("a stratum has a lane");
            lengths[lane] += portion.own.len();
            lanes[lane].portions.push_back(portion);
            shortest.push(Reverse((lengths[lane], lane)));
        }
        Self { lanes, merge: Merge::new(lengths, random) }
    }
}

/// Gives each stratum one lane, and each further lane to the stratum whose lanes are the longest.
fn lane_counts(strata: &[Vec<Portion>], lanes: usize) -> Vec<usize> {
    let sizes: Vec<_> = strata.iter().map(|portions| size(portions)).collect();
    let mut counts = vec![1; strata.len()];
    for _ in strata.len()..lanes {
        let with_room = (0..strata.len()).filter(|&stratum| counts[stratum] < strata[stratum].len());
        let Some(longest) = with_room.max_by_key(|&stratum| sizes[stratum] / counts[stratum]) else { break };
        counts[longest] += 1;
    }
    counts
}

/// One rank's patches of one epoch.
pub(super) struct Lanes {
    sampler: Arc<Sampler>,
    seed: EpochSeed,
    strata: Vec<Stratum>,
    merge: Merge,
    /// How many portions have been read to their end.
    pub finished: usize,
}

impl Lanes {
    pub fn new(
        sampler: &Arc<Sampler>,
        options: &LoaderOptions,
        seed: EpochSeed,
        rank: Rank,
        random: &mut Random,
    ) -> Self {
        let portions = sampler.portions(seed, rank);
        let counts = lane_counts(&portions, if options.shuffle { options.shuffle_slides } else { 1 });
        let (mut strata, mut sizes) = (Vec::new(), Vec::new());
        for (mut portions, lane_count) in portions.into_iter().zip(counts) {
            let total = size(&portions);
            if options.shuffle {
                portions.shuffle(random);
                // A portion that fills a lane goes first, and so has one to itself.
                portions.sort_by_key(|portion| portion.own.len() < total / lane_count);
            }
            strata.push(Stratum::new(portions, lane_count, random));
            sizes.push(total);
        }
        Self { sampler: sampler.clone(), seed, strata, merge: Merge::new(sizes, random), finished: 0 }
    }

    /// The next patch, with its slide.
    pub fn next(&mut self, random: &mut Random) -> (usize, Draw) {
        let stratum = &mut self.strata[self.merge.next(random)];
        let lane = &mut stratum.lanes[stratum.merge.next(random)];
        let slide = lane.portions[0].slide;
        if lane.draws.len() == 0 {
            lane.draws = self.sampler.draws(self.seed, &lane.portions[0]).into_iter();
        }
        let draw = lane.draws.next().expect("no portion is empty");
        if lane.draws.len() == 0 {
            lane.portions.pop_front();
            self.finished += 1;
        }
        (slide, draw)
    }

    /// The slides that are being read, and then the next of each lane, or as many more as make `fewest_ahead`.
    pub fn slides_needed(&self, fewest_ahead: usize) -> Vec<usize> {
        let lanes: Vec<_> = self.strata.iter().flat_map(|stratum| &stratum.lanes).collect();
        let places = 0..=fewest_ahead.div_ceil(lanes.len().max(1));
        let portions = places.flat_map(|place| lanes.iter().filter_map(move |lane| lane.portions.get(place)));
        portions.map(|portion| portion.slide).collect()
    }
}
