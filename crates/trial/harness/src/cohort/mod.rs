//! Times the Python package's loader on a cohort, alone and feeding a model, and checks a sample of every round.
//!
//! `experiment::cohort` says what a cohort is and which points it has, `slides` puts it on disk and knows its pixels, and
//! `rounds` times one unit. `storage` reads such a cohort from other storage, and `archive` times a team's own slides.
//! All three time each contender through a `loader_timing`.

pub(crate) mod archive;
mod contenders;
mod loader_timing;
mod rounds;
mod slides;
mod storage;

use anyhow::{Result, anyhow};
use slidegate_evidence::{Point, Results};

use self::rounds::CohortUnit;
use self::slides::CohortSlides;
use crate::Experiment;
use crate::experiment::cohort::CohortPlan;
use crate::oracle::Oracles;
use crate::process::Process;
use crate::protocol::Request;
use crate::protocol::cohort::{Begin, Begun};

/// The work on one cohort. Its slides are deleted with it.
pub(crate) struct CohortTrial {
    plan: CohortPlan,
    slides: CohortSlides,
}

impl CohortTrial {
    /// Writes the slides, once `worker` has shown that it can read them.
    pub fn prepare(
        plan: &CohortPlan,
        experiment: &Experiment,
        worker: &mut Process,
        oracles: &mut Oracles,
        results: &mut Results,
    ) -> Result<Self> {
        let begin = Begin { threads: results.environment.cores, device: "cpu".to_owned(), model: None };
        worker.ask::<Begun>(&Request::Begin(begin)).map_err(|failure| anyhow!(failure.error))?;
        let slides = CohortSlides::generate(plan, experiment, &results.environment.machine, oracles)?;
        if results.fixture(&plan.name).is_none() {
            results.fixtures.push(slides.record.clone());
        }
        Ok(Self { plan: plan.clone(), slides })
    }

    /// Times every contender at `points`, in the same rounds.
    pub fn time(
        &mut self,
        points: &[Point],
        experiment: &Experiment,
        worker: &mut Process,
        results: &mut Results,
    ) {
        CohortUnit { points, experiment, plan: &self.plan, slides: &mut self.slides, worker }.run(results);
    }
}
