//! Draws the patches of an epoch by their shares, and deals them to the ranks.
//!
//! A *stratum* is a set of patches that keeps its share in every stretch of an epoch and on every rank: a class, or
//! the patches of one weight. A *cell* is the part of a stratum that lies on one slide.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rand::seq::SliceRandom;
use slidegate_core::Result;

use super::options::{LoaderOptions, Rank};
use super::random::{EpochSeed, Purpose, apportion, sharing_order};
use super::shares::Shares;
use super::slide::LoaderSlide;
use super::training::{Labels, TrainingOptions, Weights};

/// Each stratum keeps a slide open, so there are this many at most, or `shuffle_slides` if that is more.
const MOST_CLASSES: usize = 256;
const MOST_WEIGHTS: usize = 16;

/// What tells strata apart.
#[derive(Clone, Copy)]
enum Strata {
    One,
    ByClass,
    ByWeight,
}

impl Strata {
    fn choose(slides: &[LoaderSlide], options: &LoaderOptions, training: &TrainingOptions) -> Self {
        let at_most = |strata: Self, most: usize| {
            let mut keys = BTreeSet::new();
            slides.iter().all(|slide| {
                keys.extend((0..slide.corners().len()).map(|patch| strata.key(slide, patch)));
                keys.len() <= most.max(options.shuffle_slides)
            })
        };
        let is_weighted = slides.iter().any(|slide| slide.weights != Weights::None);
        if !options.shuffle {
            Self::One
        } else if is_weighted && !training.has_class_shares() && at_most(Self::ByWeight, MOST_WEIGHTS) {
            Self::ByWeight
        } else if at_most(Self::ByClass, MOST_CLASSES) {
            Self::ByClass
        } else {
            Self::One
        }
    }

    fn key(self, slide: &LoaderSlide, patch: usize) -> u64 {
        match self {
            Self::One => 0,
            Self::ByClass => slide.labels.of(patch).into(),
            Self::ByWeight => slide.weights.of(patch).to_bits(),
        }
    }
}

struct Cell {
    slide: usize,
    stratum: u64,
    patches: Vec<u32>,
    /// Each patch's share. It is empty if they are all the same.
    shares: Vec<f64>,
    share: f64,
}

/// One drawing of a patch of some slide.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Draw {
    pub patch: u32,
    /// Numbers the drawings of this patch in the epoch.
    pub repeat: u32,
}

/// What one rank takes from one cell in one epoch.
pub(super) struct Portion {
    pub slide: usize,
    cell: usize,
    /// The cell's draws, for all ranks together.
    drawn: usize,
    /// Which of them are this rank's. It is not empty.
    pub own: Range<usize>,
}

pub(super) struct Sampler {
    /// Stratum by stratum, and within each in the order in which slides are shared out.
    cells: Vec<Cell>,
    /// For all ranks together.
    pub epoch_size: usize,
    shuffle: bool,
    /// Whether it matters more that each slide's count is exact than that each stratum's is.
    is_exact_by_slide: bool,
}

impl Sampler {
    /// `None` if an epoch is simply every patch once.
    pub fn new(
        slides: &[LoaderSlide],
        options: &LoaderOptions,
        training: &TrainingOptions,
    ) -> Result<Option<Self>> {
        let is_labelled = slides.iter().any(LoaderSlide::is_labelled);
        let needs_drawing = |slide: &LoaderSlide| {
            let is_unlabelled = |patch| slide.labels.of(patch) == Labels::UNLABELLED;
            slide.weights != Weights::None || is_labelled && (0..slide.corners().len()).any(is_unlabelled)
        };
        let is_sized = training.max_per_slide.or(training.epoch_size).is_some();
        if !(is_sized
            || training.balance_slides
            || training.has_class_shares()
            || slides.iter().any(needs_drawing))
        {
            return Ok(None);
        }

        let (shares, strata) = (Shares::new(slides, training)?, Strata::choose(slides, options, training));
        let mut cells = Vec::new();
        for slide in sharing_order(slides.len(), options.shuffle) {
            let mut members = BTreeMap::<u64, (Vec<u32>, Vec<f64>)>::new();
            for patch in 0..slides[slide].corners().len() {
                let share = shares.of(slide, patch);
                if share > 0.0 {
                    let (patches, shares) = members.entry(strata.key(&slides[slide], patch)).or_default();
                    patches.push(patch as u32);
                    shares.push(share);
                }
            }
            cells.extend(
                members
                    .into_iter()
                    .map(|(stratum, (patches, shares))| Cell::new(slide, stratum, patches, shares)),
            );
        }
        cells.sort_by_key(|cell| cell.stratum);
        Ok(Some(Self {
            cells,
            epoch_size: shares.epoch_size(training)?,
            shuffle: options.shuffle,
            is_exact_by_slide: training.max_per_slide.is_some()
                || training.balance_slides && !training.has_class_shares(),
        }))
    }

    /// How many patches each cell gives in an epoch.
    fn counts(&self, seed: EpochSeed) -> Vec<usize> {
        let mut random = seed.random(Purpose::Counts);
        let mut order: Vec<_> = (0..self.cells.len()).collect();
        if self.is_exact_by_slide {
            order.sort_by_key(|&cell| self.cells[cell].slide);
        }
        // The cells of a run stay neighbours, so that their sum is exact.
        let same_slide = |&a: &usize, &b: &usize| self.cells[a].slide == self.cells[b].slide;
        let mut runs: Vec<_> = order.chunk_by(|a, b| self.is_exact_by_slide && same_slide(a, b)).collect();
        runs.shuffle(&mut random);
        runs.sort_by_key(|run| self.cells[run[0]].stratum);
        let order = runs.concat();

        let shares: Vec<_> = order.iter().map(|&cell| self.cells[cell].share).collect();
        let mut counts = vec![0; order.len()];
        for (cell, count) in order.into_iter().zip(apportion(self.epoch_size, &shares, &mut random)) {
            counts[cell] = count;
        }
        counts
    }

    /// One rank's portions, for each stratum of which it has any. It gets a run of each stratum's slides, so it keeps
    /// nearly the same slides from epoch to epoch.
    pub fn portions(&self, seed: EpochSeed, rank: Rank) -> Vec<Vec<Portion>> {
        let counts = self.counts(seed);
        let (mut strata, mut first_cell, mut dealt) = (Vec::new(), 0, 0);
        for cells in self.cells.chunk_by(|a, b| a.stratum == b.stratum) {
            let indexes = first_cell..first_cell + cells.len();
            let size: usize = counts[indexes.clone()].iter().sum();
            let (own, mut start, mut portions) = (rank.dealt(dealt, size), 0, Vec::new());
            for cell in indexes {
                let drawn = counts[cell];
                let [from, to] = [own.start, own.end].map(|at| at.saturating_sub(start).min(drawn));
                start += drawn;
                if from < to {
                    portions.push(Portion { slide: self.cells[cell].slide, cell, drawn, own: from..to });
                }
            }
            strata.extend((!portions.is_empty()).then_some(portions));
            first_cell += cells.len();
            dealt += size;
        }
        strata
    }

    /// The patches of a portion, in order. Among patches of one weight, none repeats until all have been drawn.
    pub fn draws(&self, seed: EpochSeed, portion: &Portion) -> Vec<Draw> {
        let (cell, mut random) =
            (&self.cells[portion.cell], seed.random(Purpose::Patches { cell: portion.cell }));
        let mut order: Vec<_> = (0..cell.patches.len()).collect();
        order.shuffle(&mut random);
        let shares: Vec<_> = order.iter().map(|&at| cell.shares.get(at).copied().unwrap_or(1.0)).collect();
        let mut draws = Vec::with_capacity(portion.drawn);
        for (at, count) in order.into_iter().zip(apportion(portion.drawn, &shares, &mut random)) {
            draws.extend((0..count as u32).map(|repeat| Draw { patch: cell.patches[at], repeat }));
        }
        if self.shuffle {
            draws.shuffle(&mut random);
        } else {
            draws.sort_unstable();
        }
        draws[portion.own.clone()].to_vec()
    }
}

impl Cell {
    fn new(slide: usize, stratum: u64, mut patches: Vec<u32>, mut shares: Vec<f64>) -> Self {
        let share = shares.iter().sum();
        if shares.iter().all(|&share| share == shares[0]) {
            shares.clear();
        }
        patches.shrink_to_fit();
        shares.shrink_to_fit();
        Self { slide, stratum, patches, shares, share }
    }
}
