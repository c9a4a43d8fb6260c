//! The interleaved rounds of one unit of a generated cohort.

use slidegate_evidence::{Environment, PageCache, Point, Results};

use super::contenders;
use super::loader_timing::{self, LoaderTiming};
use super::slides::CohortSlides;
use crate::Experiment;
use crate::experiment::cohort::CohortPlan;
use crate::process::Process;
use crate::protocol::cohort::LoaderWorkload;
use crate::protocol::{Answer, Request};
use crate::timing::in_round_order;
use crate::units::Task;

pub(super) struct CohortUnit<'a> {
    /// The points differ only in their number of slides.
    pub points: &'a [Point],
    pub experiment: &'a Experiment,
    pub plan: &'a CohortPlan,
    pub slides: &'a mut CohortSlides,
    pub worker: &'a mut Process,
}

impl CohortUnit<'_> {
    fn timings(&self, name: &str, environment: &Environment) -> Vec<LoaderTiming> {
        let mut timings = Vec::new();
        for point in self.points {
            let in_one =
                loader_timing::workload(point, self.slides.paths(), name, self.experiment, environment);
            let groups = self.plan.groups(point);
            let common = LoaderWorkload {
                // Each turn starts and stops the reads, so rates that are compared must have as many turns.
                turns: if point.workload.is_model() { groups.len() } else { self.plan.kinds.len() },
                epoch_batches: in_one.epoch_batches / groups.len(),
                groups,
                ..in_one
            };
            for who in contenders::at(point, self.experiment, self.plan, environment.no_gpu.is_none()) {
                timings.push(LoaderTiming::new(timings.len(), point, who, &common, environment));
            }
        }
        timings
    }

    fn round(
        &mut self,
        timing: &mut LoaderTiming,
        round: u32,
        resident: f64,
        environment: &Environment,
    ) -> Answer<()> {
        if self.worker.id().is_none() {
            loader_timing::begin(self.worker, &self.points[0], self.experiment, environment)?;
        }
        let loaded = timing.load(self.worker, round, Request::Load, self.slides, self.experiment)?;
        timing.add_round(round, loaded, resident);
        Ok(())
    }

    /// What stops one contender goes to its timing. The error is what stops them all.
    fn run_rounds(&mut self, timings: &mut [LoaderTiming], environment: &mut Environment) -> Answer<()> {
        let begun = loader_timing::begin(self.worker, &self.points[0], self.experiment, environment)?;
        environment.record_libraries(begun.libraries);
        for round in 0..loader_timing::rounds(&self.points[0], self.experiment) {
            let resident = self.slides.files.set_page_cache(PageCache::Warm, self.worker.incidents())?;
            for timing in in_round_order(timings, round).filter(|timing| timing.is_running()) {
                timing.builder.failure = self.round(timing, round, resident, environment).err();
            }
        }
        Ok(())
    }

    pub fn run(mut self, results: &mut Results) {
        let name = Task::Cohort(self.points.to_vec()).name(&self.plan.name);
        let mut timings = self.timings(&name, &results.environment);
        let of_all = self.run_rounds(&mut timings, &mut results.environment).err();
        for timing in timings {
            let case = format!("{name}/slides-{}", timing.builder.cell.point.slides);
            timing.save(of_all.as_ref(), &case, results);
        }
    }
}
