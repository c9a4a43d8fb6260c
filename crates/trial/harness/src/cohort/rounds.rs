//! The interleaved rounds of one unit of a generated cohort.

use slidegate_evidence::{Environment, PageCache, Point, Results};

use super::contenders;
use super::entry::{self, Entry};
use super::slides::CohortSlides;
use crate::Experiment;
use crate::experiment::cohort::CohortPlan;
use crate::process::Process;
use crate::protocol::cohort::LoaderWorkload;
use crate::protocol::{Answer, Request};
use crate::timing::in_turn;
use crate::units::Task;

pub(super) struct Unit<'a> {
    /// They differ only in their number of slides.
    pub points: &'a [Point],
    pub experiment: &'a Experiment,
    pub plan: &'a CohortPlan,
    pub slides: &'a mut CohortSlides,
    pub worker: &'a mut Process,
}

impl Unit<'_> {
    fn entries(&self, name: &str, environment: &Environment) -> Vec<Entry> {
        let mut entries = Vec::new();
        for point in self.points {
            let in_one = entry::workload(point, self.slides.paths(), name, self.experiment, environment);
            let groups = self.plan.groups(point);
            let common = LoaderWorkload {
                // Each turn starts and stops the reads, so rates that are compared must have as many turns.
                turns: if point.workload.is_model() { groups.len() } else { self.plan.kinds.len() },
                epoch_batches: in_one.epoch_batches / groups.len(),
                groups,
                ..in_one
            };
            for who in contenders::at(point, self.experiment, self.plan, environment.no_gpu.is_none()) {
                entries.push(Entry::new(entries.len(), point, who, &common, environment));
            }
        }
        entries
    }

    fn round(
        &mut self,
        entry: &mut Entry,
        round: u32,
        resident: f64,
        environment: &Environment,
    ) -> Answer<()> {
        if self.worker.id().is_none() {
            entry::begin(self.worker, &self.points[0], self.experiment, environment)?;
        }
        let loaded = entry.load(self.worker, round, Request::Load, self.slides, self.experiment)?;
        entry.add_round(round, loaded, resident);
        Ok(())
    }

    /// What stops one contender goes to its entry. The error is what stops them all.
    fn run_rounds(&mut self, entries: &mut [Entry], environment: &mut Environment) -> Answer<()> {
        let begun = entry::begin(self.worker, &self.points[0], self.experiment, environment)?;
        environment.record_libraries(begun.libraries);
        for round in 0..entry::rounds(&self.points[0], self.experiment) {
            let resident = self.slides.files.settle(PageCache::Warm, self.worker.incidents())?;
            for entry in in_turn(entries, round).filter(|entry| entry.is_running()) {
                entry.tally.failure = self.round(entry, round, resident, environment).err();
            }
        }
        Ok(())
    }

    pub fn run(mut self, results: &mut Results) {
        let name = Task::Cohort(self.points.to_vec()).name(&self.plan.name);
        let mut entries = self.entries(&name, &results.environment);
        let of_all = self.run_rounds(&mut entries, &mut results.environment).err();
        for entry in entries {
            let case = format!("{name}/slides-{}", entry.tally.cell.point.slides);
            entry.save(of_all.as_ref(), &case, results);
        }
    }
}
