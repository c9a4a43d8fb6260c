//! The patches of a batch that are decoded in the same place.

use std::time::Instant;

use slidegate_core::{ImagePatch, Patch, Plan, Result, Stats};

use crate::Level;

#[derive(Default)]
pub(crate) struct Group<'a> {
    /// The distinct levels. The images of the group's plan are theirs, in this order.
    pub levels: Vec<&'a Level>,
    pub patches: Vec<ImagePatch>,
    /// Each patch's position in the whole batch.
    pub positions: Vec<usize>,
}

impl<'a> Group<'a> {
    /// Gives the level's index.
    pub fn add_level(&mut self, level: &'a Level) -> usize {
        self.levels.push(level);
        self.levels.len() - 1
    }

    pub fn add_patch(&mut self, position: usize, level: usize, patch: Patch) {
        self.patches.push(ImagePatch { image: level, patch });
        self.positions.push(position);
    }

    /// The patches without their levels.
    pub fn places(&self) -> Vec<Patch> {
        self.patches.iter().map(|patch| patch.patch).collect()
    }

    /// Plans a group whose levels all have tiles.
    pub fn plan(&self, stats: &mut Stats) -> Result<Plan<'a>> {
        let started = Instant::now();
        let plan = Plan::new(self.levels.iter().filter_map(|level| level.image()).collect(), &self.patches);
        stats.stages.plan += started.elapsed().as_secs_f64();
        plan
    }
}
