//! What an epoch has left out, in a list that stays short however much of a slide is bad.

use std::collections::HashMap;

use slidegate_core::Error;

use super::cohort::Cohort;
use super::slide::SlidePatches;
use crate::Corner;

/// A slide with more bad patches than this has one entry for them all.
const LISTED_SINGLY: usize = 100;

/// One patch that a batch left out.
pub(super) struct Skip {
    pub slide: usize,
    pub corner: Corner,
    pub error: Error,
    /// Whether the slide could not be opened.
    pub whole_slide: bool,
}

/// One patch that was left out, or many of one slide.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// An index into the loader's slides.
    pub slide: usize,
    /// The patch's corner. It is `None` for a slide that cannot be opened, or has over 100 bad patches.
    pub corner: Option<Corner>,
    /// How many patches it stands for. It is 0 for a slide that was left out before its grid was made.
    pub count: usize,
    /// Why the patch, or the first of them, was left out.
    pub reason: String,
}

struct SlideSkips {
    slide: usize,
    patches: Vec<Corner>,
    /// One for each patch while they are listed singly, and then only the first.
    reasons: Vec<String>,
    as_one: bool,
}

pub(super) struct Skips {
    /// In the order in which they first had a patch left out.
    slides: Vec<SlideSkips>,
    positions: HashMap<usize, usize>,
}

impl Skips {
    /// Starts with the slides that the loader left out when it was made.
    pub fn new(cohort: &Cohort) -> Self {
        let mut slides = Vec::new();
        for (slide, entry) in cohort.slides.iter().enumerate() {
            if let SlidePatches::LeftOut(reason) = &entry.patches {
                slides.push(SlideSkips {
                    slide,
                    patches: Vec::new(),
                    reasons: vec![reason.clone()],
                    as_one: true,
                });
            }
        }
        Self { slides, positions: HashMap::new() }
    }

    pub fn add(&mut self, cohort: &Cohort, skip: &Skip) {
        let position = *self.positions.entry(skip.slide).or_insert_with(|| {
            self.slides.push(SlideSkips {
                slide: skip.slide,
                patches: Vec::new(),
                reasons: Vec::new(),
                as_one: false,
            });
            self.slides.len() - 1
        });
        let known = &mut self.slides[position];
        known.patches.push(skip.corner);
        if known.as_one {
            return;
        }
        known.reasons.push(skip.error.to_string());
        if skip.whole_slide || known.patches.len() > LISTED_SINGLY {
            known.as_one = true;
            known.reasons = vec![known.reasons.swap_remove(0)];
        }
        if skip.whole_slide {
            cohort.warn_of_skipped(skip.slide, &known.reasons[0]);
        }
    }

    pub fn first_reason(&self) -> Option<&str> {
        self.slides.first().map(|first| first.reasons[0].as_str())
    }

    pub fn list(&self) -> Vec<Skipped> {
        let mut list = Vec::new();
        for SlideSkips { slide, patches, reasons, as_one } in &self.slides {
            let entry = |corner, count, reason: &String| Skipped {
                slide: *slide,
                corner,
                count,
                reason: reason.clone(),
            };
            if *as_one {
                list.push(entry(None, patches.len(), &reasons[0]));
            } else {
                list.extend(
                    patches.iter().zip(reasons).map(|(&corner, reason)| entry(Some(corner), 1, reason)),
                );
            }
        }
        list
    }

    pub fn corners(&self, slide: usize) -> Vec<Corner> {
        self.positions.get(&slide).map(|&position| self.slides[position].patches.clone()).unwrap_or_default()
    }
}
