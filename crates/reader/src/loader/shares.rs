//! Turns weights, balance and the cap into each patch's share of an epoch.

use std::collections::BTreeMap;

use slidegate_core::{Error, Result};

use super::slide::LoaderSlide;
use super::training::{Labels, TrainingOptions, Weights};

/// The patches of one class on one slide.
#[derive(Default)]
struct Group {
    patches: usize,
    /// The sum of their weights.
    weight: f64,
    /// Their part of the epoch, in any unit.
    share: f64,
}

/// How much of an epoch falls to each patch.
pub(super) struct Shares<'a> {
    slides: &'a [LoaderSlide],
    /// For each slide, the groups that can be drawn from, by class. Without labels it has one at most.
    groups: Vec<BTreeMap<u32, Group>>,
}

/// The share of each class, by its index. It is `None` for a class that the caller's shares do not name.
fn class_shares(options: &TrainingOptions) -> Vec<Option<f64>> {
    let share = |class| options.class_shares.as_ref().map_or(Some(1.0), |shares| shares.get(class).copied());
    options.classes.iter().map(share).collect()
}

/// A slide's groups, with the shares that they have before classes are balanced.
fn groups_of(
    slide: &LoaderSlide,
    is_drawn: impl Fn(u32) -> bool,
    options: &TrainingOptions,
) -> BTreeMap<u32, Group> {
    let mut groups = BTreeMap::<u32, Group>::new();
    for patch in 0..slide.corners().len() {
        let (class, weight) = (slide.labels.of(patch), slide.weights.of(patch));
        if weight > 0.0 && is_drawn(class) {
            let group = groups.entry(class).or_default();
            group.patches += 1;
            group.weight += weight;
        }
    }
    let patches: usize = groups.values().map(|group| group.patches).sum();
    let weight: f64 = groups.values().map(|group| group.weight).sum();
    let within_cap = options.max_per_slide.map_or(1.0, |cap| (cap as f64 / patches as f64).min(1.0));
    let slide_weight = if let Weights::Slide(weight) = slide.weights { weight } else { 1.0 };
    for group in groups.values_mut() {
        group.share = match (options.balance_slides, options.has_class_shares()) {
            (false, _) => group.weight * within_cap,
            (true, false) => slide_weight * group.weight / weight,
            (true, true) => slide_weight,
        };
    }
    groups
}

impl<'a> Shares<'a> {
    pub fn new(slides: &'a [LoaderSlide], options: &TrainingOptions) -> Result<Self> {
        let (is_labelled, asked) = (slides.iter().any(LoaderSlide::is_labelled), class_shares(options));
        let is_drawn = |class| match class {
            Labels::UNLABELLED => !is_labelled,
            class => asked[class as usize] != Some(0.0),
        };
        let groups = slides.iter().map(|slide| groups_of(slide, is_drawn, options)).collect();
        let mut shares = Self { slides, groups };
        if options.has_class_shares() {
            shares.balance_classes(&asked, options)?;
        }
        Ok(shares)
    }

    fn balance_classes(&mut self, asked: &[Option<f64>], options: &TrainingOptions) -> Result<()> {
        let mut totals = vec![0.0; asked.len()];
        for (&class, group) in self.groups.iter().flatten() {
            totals[class as usize] += group.share;
        }
        for (name, &share) in options.class_shares.iter().flatten() {
            let class = options.classes.iter().position(|class| class == name);
            if share > 0.0 && class.is_none_or(|class| totals[class] == 0.0) {
                return Err(Error::request(format!(
                    "class_shares names {name:?}, of which no patch can be drawn; the classes are {:?}",
                    options.classes
                )));
            }
        }
        for (&class, group) in self.groups.iter_mut().flatten() {
            let Some(share) = asked[class as usize] else {
                let name = &options.classes[class as usize];
                return Err(Error::request(format!(
                    "class_shares lacks the class {name:?}; give it 0 to leave it out"
                )));
            };
            group.share = group.share / totals[class as usize] * share;
        }
        Ok(())
    }

    /// One patch's share, in the unit of all the others'. It is 0 if the patch is never drawn.
    pub fn of(&self, slide: usize, patch: usize) -> f64 {
        let LoaderSlide { labels, weights, .. } = &self.slides[slide];
        self.groups[slide]
            .get(&labels.of(patch))
            .map_or(0.0, |group| weights.of(patch) / group.weight * group.share)
    }

    /// The patches in an epoch. Where the shares would take a slide over the cap, the epoch is shorter.
    pub fn epoch_size(&self, options: &TrainingOptions) -> Result<usize> {
        let (mut drawable, mut total, mut largest) = (0, 0.0, (0, 0.0));
        for (slide, groups) in self.groups.iter().enumerate() {
            let patches: usize = groups.values().map(|group| group.patches).sum();
            let share: f64 = groups.values().map(|group| group.share).sum();
            drawable += patches.min(options.max_per_slide.unwrap_or(usize::MAX));
            total += share;
            if share > largest.1 {
                largest = (slide, share);
            }
        }
        if drawable == 0 {
            return Err(Error::request(
                "no patch can be drawn: there is none, or each has no label, a weight of 0 or a class whose share is 0",
            ));
        }
        let Some(cap) = options.max_per_slide else { return Ok(options.epoch_size.unwrap_or(drawable)) };
        // The margin is for the rounding of the sums alone.
        let most = (cap as f64 * (total / largest.1) * (1.0 + 1e-11)) as usize;
        match options.epoch_size {
            Some(size) if size > most => Err(Error::request(format!(
                "an epoch_size of {size} would take more than max_per_slide, which is {cap}, from {}; it can be {most} \
                 at most",
                self.slides[largest.0].name().display()
            ))),
            size => Ok(size.unwrap_or(drawable.min(most))),
        }
    }
}
