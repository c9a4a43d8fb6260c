//! The work on one slide: getting it, asking its oracles, and carrying out its units.

use std::sync::Arc;

use anyhow::Result;
use slidegate::RouteName;
use slidegate_evidence::{
    Cell, DATALOADER, FixtureRecord, GateKind, GateStatus, Origin, Point, Results, Role, Status,
    UnreadableFile, Workload,
};
use slidegate_fixtures::{Store, catalogue};

use crate::Experiment;
use crate::cell_builder::TimedCell;
use crate::cohort::CohortTrial;
use crate::cohort::archive::{KindSample, list_as_damaged};
use crate::decoding::Decoding;
use crate::experiment::cohort::CohortPlan;
use crate::gates::{Check, GateRunner, resources};
use crate::incidents::{FailedRead, Incidents};
use crate::inspected_slide::{InspectedSlide, SlideSource};
use crate::launcher::Launcher;
use crate::models::ModelTimer;
use crate::oracle::{OracleCheck, Oracles};
use crate::process::Process;
use crate::remote_slide::{LocalCopy, RemoteSlide};
use crate::stamp::Stamp;
use crate::tiles::TileTimer;
use crate::timed_slide::TimedSlide;
use crate::timing::{Measurement, TimedReader};
use crate::units::Task;
use crate::user_slides::UserSlide;

/// The processes of a run, which go from slide to slide.
pub(crate) struct WorkerPool<'a> {
    experiment: &'a Experiment,
    incidents: Arc<Incidents>,
    store: Store,
    oracles: Oracles,
    gate_runner: GateRunner<'a>,
    timed_readers: Vec<TimedReader>,
    model_timer: ModelTimer,
    tile_timer: TileTimer,
    cohort: Process,
    launcher: &'a Launcher<'a>,
    most_threads: usize,
}

impl<'a> WorkerPool<'a> {
    pub fn new(launcher: &'a Launcher<'a>, most_threads: usize) -> Self {
        let (oracles, gate_runner, timed_readers) =
            (Oracles::new(launcher, most_threads), GateRunner::new(launcher), TimedReader::all(launcher));
        Self {
            experiment: launcher.experiment,
            incidents: launcher.incidents.clone(),
            store: Store::from_env(),
            oracles,
            gate_runner,
            timed_readers,
            model_timer: ModelTimer::new(launcher),
            tile_timer: TileTimer::new(launcher),
            cohort: launcher.cohort(),
            launcher,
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
        let Self { experiment, cohort: worker, oracles, launcher, .. } = self;
        let trial = match trial {
            Some(trial) => trial,
            none => none.insert(CohortTrial::prepare(plan, experiment, worker, oracles, results)?),
        };
        if experiment.storage.is_some() {
            trial.time_storage(points, launcher, worker, results);
        } else {
            trial.time(points, experiment, worker, results);
        }
        Ok(())
    }

    /// Times one unit of an archive's sample.
    pub fn time_sample(&mut self, sample: &KindSample, point: &Point, results: &mut Results) -> Result<()> {
        sample.time(point, self.launcher, &mut self.cohort, results)
    }
}

pub(crate) struct SlideTrial {
    inspected: InspectedSlide,
    stamp: Stamp,
    oracle_check: OracleCheck,
    /// The tiles to scale the slide to, if it is timed.
    tiles: Option<u64>,
    timed_slide: Option<TimedSlide>,
    _copy: Option<LocalCopy>,
}

impl SlideTrial {
    /// Gets a slide and asks its oracles. `None` if there is nothing more to do: it is absent, or refused.
    pub fn prepare(
        workers: &mut WorkerPool<'_>,
        source: &SlideSource,
        tiles: Option<u64>,
        results: &mut Results,
    ) -> Result<Option<Self>> {
        let (mut source, mut copy) = (source.clone(), None);
        if let SlideSource::User(UserSlide { path, .. }) = &mut source
            && slidegate_storage::is_address(path)
        {
            let made = RemoteSlide::open(path)?.copy(&results.environment.machine, &workers.incidents)?;
            path.clone_from(&copy.insert(made).path);
        }
        let public = catalogue().iter().any(|entry| entry.public && entry.name == source.name());
        let mut inspected = match InspectedSlide::obtain(&source, &workers.store, workers.experiment.seed) {
            Err(why) if public && tiles.is_none() => {
                Check::skipped(format!("{why:#}")).save(GateKind::Oracle, source.name(), None, results);
                return Ok(None);
            }
            inspected => inspected?,
        };
        let stamp = Stamp::of(&inspected.path, inspected.container.as_ref())?;
        inspected.record.stamp = (inspected.record.origin == Origin::User).then(|| stamp.digest());
        if let Some(copy) = &copy {
            inspected.record.stamp = Some(copy.stamp.clone());
            inspected.record.description += if tiles.is_some() {
                ", and timed on a local copy of it"
            } else {
                ", and checked on a local copy of it"
            };
        }
        let (readable, tolerance) = (
            !inspected.must_be_refused && inspected.info.is_some(),
            inspected.tolerance(usize::MAX, Decoding::Cpu, workers.experiment),
        );
        let oracle_check = readable.then(|| workers.oracles.check(&inspected, tolerance));
        if let Some(oracle_check) = &oracle_check {
            let otherwise = if inspected.truth.is_some() { "its source pixels" } else { "none" };
            let who = oracle_check.reading.as_ref().map_or(otherwise, |reading| reading.who.name());
            inspected.record.oracle = oracle_check
                .not_openslide
                .as_ref()
                .map_or(who.to_owned(), |why| format!("{who}, since {why}"));
        }
        if results.fixtures.iter().all(|record| record.name != inspected.record.name) {
            results.fixtures.push(inspected.record.clone());
        }
        let Some(oracle_check) = oracle_check else {
            workers.gate_runner.refusal(&inspected, results);
            return Ok(None);
        };
        workers.timed_readers.iter_mut().for_each(TimedReader::forget_rates);
        Ok(Some(Self { inspected, stamp, oracle_check, tiles, timed_slide: None, _copy: copy }))
    }

    /// Fails if the slide, or its scaled copy, is no longer what the oracles saw.
    pub fn check_unchanged(&self) -> Result<()> {
        self.stamp.check()?;
        self.timed_slide.iter().try_for_each(|timed_slide| timed_slide.stamp.check())
    }

    /// The readers that share one of these failures, if a slide of the user's turns out to be damaged.
    pub fn damage(&self, workers: &mut WorkerPool<'_>, failed: &[FailedRead]) -> Option<&'static str> {
        if self.inspected.record.origin != Origin::User {
            return None;
        }
        failed.iter().find_map(|read| {
            crate::damage::shared_by(read, &self.inspected, &self.oracle_check, &mut workers.oracles)
        })
    }

    /// Records that the slide is damaged, and that nothing more is tried on it.
    pub fn record_damage(&self, why: &str, results: &mut Results) {
        let record = &self.inspected.record;
        if results.fixture(&record.name).is_none() {
            results.fixtures.push(FixtureRecord { oracle: "none".to_owned(), ..record.clone() });
        }
        Check::skipped(why).save(GateKind::Oracle, &record.name, None, results);
        list_as_damaged(UnreadableFile { name: record.name.clone(), reason: why.to_owned() }, results);
    }

    pub fn work(&mut self, workers: &mut WorkerPool<'_>, task: &Task, results: &mut Results) -> Result<()> {
        match task {
            Task::Gates => self.run_gates(workers, results),
            Task::Time(point) => self.time(workers, point, results)?,
            Task::Resources => self.check_resources(workers, results)?,
            Task::Cohort(_) => unreachable!("a slide has no task of a cohort"),
        }
        Ok(())
    }

    fn run_gates(&self, workers: &mut WorkerPool<'_>, results: &mut Results) {
        let WorkerPool { oracles, gate_runner, timed_readers, .. } = workers;
        let (inspected, with_peers) = (&self.inspected, self.tiles.is_some());
        let readers = TimedReader::readers(timed_readers, inspected);
        let earlier = results.gates.len();
        gate_runner.run_gates(inspected, &self.oracle_check, oracles, readers, with_peers, results);
        if inspected.record.origin == Origin::User && self.oracle_check.reading.is_none() {
            for gate in results.gates[earlier..].iter_mut().filter(|gate| gate.status == GateStatus::Failed) {
                gate.status = GateStatus::Skipped;
                gate.detail =
                    format!("it failed, but no oracle shows that the slide is sound: {}", gate.detail);
            }
        }
    }

    /// The slide, the oracles' check of it, and its timed copy, which the first unit that needs it makes.
    fn with_timed_slide(
        &mut self,
        workers: &WorkerPool<'_>,
        results: &mut Results,
    ) -> Result<(&InspectedSlide, &OracleCheck, &mut TimedSlide)> {
        let inspected = &self.inspected;
        let timed_slide = match &mut self.timed_slide {
            Some(timed_slide) => timed_slide,
            none => {
                let timed_slide = TimedSlide::new(
                    inspected,
                    &self.oracle_check,
                    &results.environment.machine,
                    self.tiles.unwrap_or(0),
                    workers.experiment,
                    workers.incidents.clone(),
                )?;
                for record in
                    results.fixtures.iter_mut().filter(|record| record.name == inspected.record.name)
                {
                    record.timed = Some(timed_slide.timed.clone());
                }
                none.insert(timed_slide)
            }
        };
        Ok((inspected, &self.oracle_check, timed_slide))
    }

    fn time(&mut self, workers: &mut WorkerPool<'_>, point: &Point, results: &mut Results) -> Result<()> {
        let (inspected, _, timed_slide) = self.with_timed_slide(workers, results)?;
        let point = &Point { fixture: inspected.record.name.clone(), ..point.clone() };
        let machine = &results.environment.machine.clone();
        if matches!(point.workload, Workload::Tiles | Workload::Infer | Workload::Train) {
            // These run in a process of their own, and come last. Each CUDA context holds hundreds of megabytes
            // of page-locked memory, and a host may refuse one more while the peers hold theirs.
            workers.timed_readers.iter_mut().for_each(TimedReader::end_if_peer);
        }
        let mut measurement = Measurement {
            experiment: workers.experiment,
            inspected,
            timed_slide,
            oracles: &mut workers.oracles,
            point,
            machine,
            most_threads: workers.most_threads,
        };
        let cells = match point.workload {
            Workload::Infer | Workload::Train => {
                workers.model_timer.run(&mut measurement, &workers.timed_readers, results)
            }
            Workload::Tiles => workers.tile_timer.run(&mut measurement),
            _ => measurement.run(&mut workers.timed_readers),
        };
        for TimedCell { mut cell, is_repeat } in cells {
            self.gate_cell(&mut cell, results);
            if is_repeat {
                results.noise.push(cell);
            } else {
                results.cells.push(cell);
            }
        }
        Ok(())
    }

    fn check_resources(&mut self, workers: &mut WorkerPool<'_>, results: &mut Results) -> Result<()> {
        let (inspected, oracle_check, timed_slide) = self.with_timed_slide(workers, results)?;
        let pass = resources::ResourcePass {
            experiment: workers.experiment,
            fixture: &inspected.record.name,
            threads: workers.most_threads,
            slide: &timed_slide.path,
            tissue: &timed_slide.tissue,
        };
        for reader in TimedReader::readers(&mut workers.timed_readers, inspected) {
            match oracle_check.excuse(reader.route) {
                Some(why) => {
                    Check::skipped(why).save(GateKind::Memory, pass.fixture, Some(&reader.contender), results)
                }
                None => pass.run(reader, results),
            }
        }
        Ok(())
    }

    /// A timed read of ours that goes wrong fails the run, as it would have in a gate.
    fn gate_cell(&self, cell: &mut Cell, results: &mut Results) {
        let excused = self.oracle_check.not_openslide.is_some()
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
            if let Some(fault) = fault {
                let detail = format!("{}: {fault}", Task::Time(cell.point.clone()).name("timed"));
                Check::judged(false, detail).save(kind, &cell.point.fixture, Some(&cell.contender), results);
            }
        }
    }
}
