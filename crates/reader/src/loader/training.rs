//! What a loader needs to know of a training set: rows, labels and weights, and how to draw from them.

use std::collections::BTreeMap;

use slidegate_core::{Error, Result};

use super::jitter::Jitter;

/// Where a slide's patches stand in the caller's table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Rows {
    /// They follow those of the slide before.
    #[default]
    Next,
    /// They are counted from this row.
    From(usize),
    /// One row for each patch.
    Patches(Vec<usize>),
}

/// The classes of a slide's patches, as indexes into [`TrainingOptions::classes`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Labels {
    /// It has none. If other slides have labels, its patches are never drawn.
    #[default]
    None,
    /// All have this class.
    Slide(u32),
    /// One for each patch. A patch that is [`Labels::UNLABELLED`] is never drawn.
    Patches(Vec<u32>),
}

impl Labels {
    /// Stands for no class.
    pub const UNLABELLED: u32 = u32::MAX;

    /// The class of one patch.
    pub fn of(&self, patch: usize) -> u32 {
        match self {
            Self::Slide(class) => *class,
            Self::Patches(classes) => classes[patch],
            _ => Self::UNLABELLED,
        }
    }
}

/// How often a slide's patches are drawn, against others. A patch of weight 0 is never drawn.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Weights {
    /// All have the weight 1.
    #[default]
    None,
    /// All have this weight. Where slides are balanced, it is the weight of the whole slide.
    Slide(f64),
    /// One for each patch.
    Patches(Vec<f64>),
}

impl Weights {
    /// The weight of one patch.
    pub fn of(&self, patch: usize) -> f64 {
        match self {
            Self::None => 1.0,
            Self::Slide(weight) => *weight,
            Self::Patches(weights) => weights[patch],
        }
    }
}

/// How the patches of an epoch are drawn and changed. By default each is given once, as it is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TrainingOptions {
    /// The names of the classes that labels index. If there are none, they are those of the annotations, sorted. A
    /// patch that annotations give any other class is never drawn.
    pub classes: Vec<String>,
    /// The share of a patch that a class of annotations must cover to label it.
    pub min_annotated: f64,
    /// The class of a patch that no annotation touches. Without it, such a patch is never drawn.
    pub unannotated: Option<String>,
    /// Whether every class gets the same share of an epoch.
    pub balance_classes: bool,
    /// Each class's share of an epoch, in any unit, in place of equal ones. It must name every class that has a patch.
    pub class_shares: Option<BTreeMap<String, f64>>,
    /// Whether every slide gets the same share of an epoch, or of each of its classes if those have shares.
    pub balance_slides: bool,
    /// The most patches that one slide gives in an epoch. A slide with more counts as if it had just so many.
    pub max_per_slide: Option<usize>,
    /// The patches in an epoch, over all ranks. By default it is the number that can be drawn, within `max_per_slide`.
    pub epoch_size: Option<usize>,
    /// Whether each patch is moved, each time that it is given, to a random position in tissue within half its size.
    pub random_positions: bool,
    /// Changes each patch's colours.
    pub jitter: Jitter,
}

impl Default for TrainingOptions {
    fn default() -> Self {
        Self {
            classes: Vec::new(),
            min_annotated: 0.5,
            unannotated: None,
            balance_classes: false,
            class_shares: None,
            balance_slides: false,
            max_per_slide: None,
            epoch_size: None,
            random_positions: false,
            jitter: Jitter::default(),
        }
    }
}

impl TrainingOptions {
    pub(super) fn has_class_shares(&self) -> bool {
        self.balance_classes || self.class_shares.is_some()
    }

    pub(super) fn check(&self) -> Result<()> {
        for (name, count) in [("max_per_slide", self.max_per_slide), ("epoch_size", self.epoch_size)] {
            if count == Some(0) {
                return Err(Error::request(format!("{name} must be at least 1")));
            }
        }
        for (class, share) in self.class_shares.iter().flatten() {
            if !is_weight(*share) {
                return Err(Error::request(format!(
                    "the share of the class {class:?} is {share}, {NO_WEIGHT}"
                )));
            }
        }
        if !(0.0..=1.0).contains(&self.min_annotated) {
            return Err(Error::request(format!(
                "min_annotated must be from 0 to 1, not {}",
                self.min_annotated
            )));
        }
        self.jitter.check()
    }
}

pub(super) const NO_WEIGHT: &str = "but must be 0, or from 1e-100 to 1e100";

/// Within these bounds no sum or ratio of weights overflows.
pub(super) fn is_weight(weight: f64) -> bool {
    weight == 0.0 || (1e-100..=1e100).contains(&weight)
}
