//! The units of work on one slide or one cohort.

use anyhow::Result;
use slidegate_evidence::Results;

use crate::cohort::CohortTrial;
use crate::cohort::archive::KindSample;
use crate::experiment::cohort::CohortPlan;
use crate::inspected_slide::SlideSource;
use crate::slide_trial::{SlideTrial, WorkerPool};
use crate::units::Task;

/// What units of work are done on.
pub(crate) enum Input {
    /// A slide, with the tiles to scale it to if it is timed.
    Slide {
        source: SlideSource,
        tiles: Option<u64>,
    },
    Cohort(CohortPlan),
    /// The slides that are timed for one kind of an archive.
    Sample(KindSample),
}

/// A slide or a cohort, and the work on it.
pub(crate) struct WorkList {
    pub input: Input,
    pub tasks: Vec<Task>,
}

/// What a work list's first unit leaves for the others.
#[derive(Default)]
pub(crate) struct PreparedInput {
    /// `Some(None)` stands for a slide on which there is nothing more to do.
    slide_trial: Option<Option<SlideTrial>>,
    cohort: Option<CohortTrial>,
}

impl PreparedInput {
    /// The slide, if there is one and it is still what the oracles saw.
    pub fn unchanged_slide(&self) -> Option<&SlideTrial> {
        self.slide_trial.as_ref()?.as_ref().filter(|trial| trial.check_unchanged().is_ok())
    }
}

impl WorkList {
    pub fn name(&self) -> &str {
        match &self.input {
            Input::Slide { source, .. } => source.name(),
            Input::Cohort(plan) => &plan.name,
            Input::Sample(sample) => &sample.name,
        }
    }

    /// Carries out one unit.
    pub fn work(
        &self,
        task: &Task,
        prepared: &mut PreparedInput,
        workers: &mut WorkerPool<'_>,
        results: &mut Results,
    ) -> Result<()> {
        let (source, tiles) = match (&self.input, task) {
            (Input::Slide { source, tiles }, _) => (source, *tiles),
            (Input::Cohort(plan), Task::Cohort(points)) => {
                return workers.time_cohort(plan, points, &mut prepared.cohort, results);
            }
            (Input::Sample(sample), Task::Cohort(points)) => {
                return workers.time_sample(sample, &points[0], results);
            }
            (Input::Cohort(_) | Input::Sample(_), _) => unreachable!("a cohort has no other task"),
        };
        let slide_trial = match &mut prepared.slide_trial {
            Some(slide_trial) => slide_trial,
            none => none.insert(SlideTrial::prepare(workers, source, tiles, results)?),
        };
        let Some(slide_trial) = slide_trial else { return Ok(()) };
        slide_trial.check_unchanged()?;
        let worked = slide_trial.work(workers, task, results);
        slide_trial.check_unchanged().and(worked)
    }
}
