//! The work on one slide: getting it, asking its oracles, and carrying out its units.

use std::sync::Arc;

use anyhow::Result;
use slidegate::RouteName;
use slidegate_evidence::{
    Cell, DATALOADER, FixtureRecord, GateKind, GateStatus, Origin, Point, Results, Role, Status, Workload,
};
use slidegate_fixtures::{Store, catalogue};

use crate::Experiment;
use crate::cast::Cast;
use crate::cohort::CohortTrial;
use crate::experiment::cohort::CohortPlan;
use crate::gates::{Check, Examiner, resources};
use crate::incidents::{FailedRead, Incidents};
use crate::models::Studio;
use crate::oracle::{Finding, Oracles};
use crate::process::Process;
use crate::stage::Stage;
use crate::stamp::Stamp;
use crate::subject::{Source, Subject};
use crate::tiles::Track;
use crate::timing::{Heat, Runner};
use crate::units::Task;

/// The processes of a run, which go from slide to slide.
pub(crate) struct Crew<'a> {
    experiment: &'a Experiment,
    incidents: Arc<Incidents>,
    store: Store,
    oracles: Oracles,
    examiner: Examiner<'a>,
    runners: Vec<Runner>,
    studio: Studio,
    track: Track,
    cohort: Process,
    most_threads: usize,
}

impl<'a> Crew<'a> {
    pub fn new(cast: &Cast<'a>, most_threads: usize) -> Self {
        let (oracles, examiner, runners) =
            (Oracles::new(cast, most_threads), Examiner::new(cast), Runner::all(cast));
        Self {
            experiment: cast.experiment,
            incidents: cast.incidents.clone(),
            store: Store::from_env(),
            oracles,
            examiner,
            runners,
            studio: Studio::new(cast),
            track: Track::new(cast),
            cohort: cast.cohort(),
            most_threads,
        }
    }

    /// Times one unit of a cohort. The first writes the slides, and leaves them in `trial` for the others.
    pub fn time_cohort(
        &mut self,
        plan: &CohortPlan,
        points: &[Point],
        trial: &mut Option<CohortTrial>,
        results: &mut Results,
    ) -> Result<()> {
        let Self { experiment, cohort: worker, oracles, .. } = self;
        let trial = match trial {
            Some(trial) => trial,
            none => none.insert(CohortTrial::prepare(plan, experiment, worker, oracles, results)?),
        };
        trial.time(points, experiment, worker, results);
        Ok(())
    }
}

pub(crate) struct Bench {
    subject: Subject,
    stamp: Stamp,
    finding: Finding,
    /// The tiles to scale the slide to, if it is timed.
    tiles: Option<u64>,
    stage: Option<Stage>,
}

impl Bench {
    /// Gets a slide and asks its oracles. `None` if there is nothing more to do: it is absent, or refused.
    pub fn prepare(
        crew: &mut Crew<'_>,
        source: &Source,
        tiles: Option<u64>,
        results: &mut Results,
    ) -> Result<Option<Self>> {
        let public = catalogue().iter().any(|entry| entry.public && entry.name == source.name());
        let mut subject = match Subject::obtain(source, &crew.store, crew.experiment.seed) {
            Err(why) if public && tiles.is_none() => {
                Check::skipped(format!("{why:#}")).save(GateKind::Oracle, source.name(), None, results);
                return Ok(None);
            }
            subject => subject?,
        };
        let stamp = Stamp::of(&subject.path, subject.container.as_ref())?;
        subject.record.stamp = (subject.record.origin == Origin::User).then(|| stamp.digest());
        let (readable, tolerance) = (
            !subject.must_be_refused && subject.info.is_some(),
            subject.tolerance(usize::MAX, None, crew.experiment),
        );
        let finding = readable.then(|| crew.oracles.consult(&subject, tolerance));
        if let Some(finding) = &finding {
            let otherwise = if subject.truth.is_some() { "its source pixels" } else { "none" };
            let who = finding.witness.as_ref().map_or(otherwise, |witness| witness.who.name());
            subject.record.oracle =
                finding.not_openslide.as_ref().map_or(who.to_owned(), |why| format!("{who}, since {why}"));
        }
        if results.fixtures.iter().all(|record| record.name != subject.record.name) {
            results.fixtures.push(subject.record.clone());
        }
        let Some(finding) = finding else {
            crew.examiner.refusal(&subject, results);
            return Ok(None);
        };
        crew.runners.iter_mut().for_each(Runner::forget_pace);
        Ok(Some(Self { subject, stamp, finding, tiles, stage: None }))
    }

    /// Fails if the slide, or its scaled copy, is no longer what the oracles saw.
    pub fn check_unchanged(&self) -> Result<()> {
        self.stamp.check()?;
        self.stage.iter().try_for_each(|stage| stage.stamp.check())
    }

    /// The readers that share one of these failures, if a slide of the user's turns out to be damaged.
    pub fn damage(&self, crew: &mut Crew<'_>, failed: &[FailedRead]) -> Option<&'static str> {
        if self.subject.record.origin != Origin::User {
            return None;
        }
        failed
            .iter()
            .find_map(|read| crate::damage::shared_by(read, &self.subject, &self.finding, &mut crew.oracles))
    }

    /// Records that the slide is damaged, and that nothing more is tried on it.
    pub fn record_damage(&self, why: &str, results: &mut Results) {
        let record = &self.subject.record;
        if results.fixture(&record.name).is_none() {
            results.fixtures.push(FixtureRecord { oracle: "none".to_owned(), ..record.clone() });
        }
        Check::skipped(why).save(GateKind::Oracle, &record.name, None, results);
    }

    pub fn work(&mut self, crew: &mut Crew<'_>, task: &Task, results: &mut Results) -> Result<()> {
        let Crew { experiment, incidents, oracles, examiner, runners, studio, track, most_threads, .. } =
            crew;
        let (subject, fixture) = (&self.subject, &self.subject.record.name);
        if let Task::Gates = task {
            let players = Runner::players(runners, subject);
            let earlier = results.gates.len();
            examiner.examine(subject, &self.finding, oracles, players, self.tiles.is_some(), results);
            if subject.record.origin == Origin::User && self.finding.witness.is_none() {
                for gate in
                    results.gates[earlier..].iter_mut().filter(|gate| gate.status == GateStatus::Failed)
                {
                    gate.status = GateStatus::Skipped;
                    gate.detail =
                        format!("it failed, but no oracle shows that the slide is sound: {}", gate.detail);
                }
            }
            return Ok(());
        }
        let stage = match &mut self.stage {
            Some(stage) => stage,
            none => {
                let stage = Stage::set(
                    subject,
                    &self.finding,
                    &results.environment.machine,
                    self.tiles.unwrap_or(0),
                    experiment,
                    incidents.clone(),
                )?;
                let records = results.fixtures.iter_mut().filter(|record| record.name == *fixture);
                records.for_each(|record| record.timed = Some(stage.timed.clone()));
                none.insert(stage)
            }
        };
        if let Task::Time(point) = task {
            let point = &Point { fixture: fixture.clone(), ..point.clone() };
            let machine = &results.environment.machine.clone();
            let mut heat =
                Heat { experiment, subject, stage, oracles, point, machine, most_threads: *most_threads };
            let cells = match point.workload {
                Workload::Infer | Workload::Train => studio.run(&mut heat, runners, results),
                Workload::Tiles => track.run(&mut heat),
                _ => heat.run(runners),
            };
            for (mut cell, repeat) in cells {
                self.gate_cell(&mut cell, results);
                (if repeat { &mut results.noise } else { &mut results.cells }).push(cell);
            }
        } else {
            let pass = resources::Pass {
                experiment,
                fixture,
                threads: *most_threads,
                slide: &stage.path,
                ground: &stage.ground,
            };
            Runner::players(runners, subject).into_iter().for_each(|player| pass.run(player, results));
        }
        Ok(())
    }

    /// A timed read of ours that goes wrong fails the run, as it would have in a gate.
    fn gate_cell(&self, cell: &mut Cell, results: &mut Results) {
        let excused = self.finding.not_openslide.is_some()
            && [RouteName::OpenSlide.as_str(), DATALOADER].contains(&cell.contender.route.as_str());
        // A baseline that failed might have been the fastest, and so holds up a verdict. This one could not be.
        if excused && cell.status == Status::Failed {
            cell.status = Status::Unavailable;
        }
        if cell.contender.role == Role::Peer || excused {
            return;
        }
        let off = cell.fidelity.as_ref().is_some_and(|fidelity| !fidelity.holds());
        let wrong = cell.reason.clone().filter(|_| off || cell.status == Status::Failed);
        let memory = cell.memory.map(|peak| resources::memory_check(peak, results.trial.budget));
        let over = memory.filter(|check| check.status == GateStatus::Failed).map(|check| check.detail);
        for (kind, fault) in [(GateKind::Pixels, wrong), (GateKind::Memory, over)] {
            let check = fault.map(|fault| {
                Check::judged(false, format!("{}: {fault}", Task::Time(cell.point.clone()).name("timed")))
            });
            check
                .into_iter()
                .for_each(|check| check.save(kind, &cell.point.fixture, Some(&cell.contender), results));
        }
    }
}
