//! Takes a trial through its units of work, and saves after each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use slidegate::{Options, Reader, RouteName};
use slidegate_evidence::{GateKind, GateStatus, Point, Results, Role, Status, Trial};
use slidegate_fixtures::Store;

use crate::cast::Cast;
use crate::gates::{Check, Examiner, resources};
use crate::oracle::{Finding, Oracles};
use crate::protocol::Open;
use crate::stage::Stage;
use crate::subject::{Source, Subject};
use crate::timing::{Heat, Runner};
use crate::units::{self, Shard, Task};
use crate::{Build, Experiment, derive_seed, environment};

/// One invocation of an experiment.
#[derive(Clone, Debug)]
pub struct Run {
    /// What to try.
    pub experiment: Experiment,
    /// The binary that runs it.
    pub build: Build,
    /// The command line, for the report.
    pub command: String,
    /// Slides to use instead of the experiment's.
    pub slides: Vec<PathBuf>,
    /// The core counts to time; all the machine's if empty.
    pub threads: Vec<usize>,
    /// Small slides and few points.
    pub quick: bool,
    /// Only the units whose names hold a word of each of these comma-separated lists.
    pub filters: Vec<String>,
    /// Only this part of the units.
    pub shard: Option<Shard>,
    /// No unit starts after this long.
    pub time_budget: Option<Duration>,
    /// The `results.json` to save to, and to resume from if it is unfinished.
    pub results: Option<PathBuf>,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// Units done in this invocation.
    pub done: usize,
    /// Units that it means to do.
    pub total: usize,
    /// The unit that is starting.
    pub unit: &'a str,
}

/// A slide, and the work on it.
struct Agenda {
    source: Source,
    /// The tiles to scale it to, if it is timed.
    tiles: Option<u64>,
    tasks: Vec<Task>,
}

/// The slides that `path` stands for: itself, or those in a folder that is not one DICOM series.
fn find_slides(path: &Path) -> Result<Vec<PathBuf>> {
    let reader = Reader::new(Options::default());
    let Err(refusal) = reader.open(path) else { return Ok(vec![path.to_owned()]) };
    let mut inside: Vec<_> =
        path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    inside.sort();
    let slides: Vec<_> = inside
        .iter()
        .filter(|entry| !entry.is_symlink() || entry.is_file())
        .flat_map(|entry| find_slides(entry).unwrap_or_default())
        .collect();
    ensure!(!slides.is_empty(), refusal);
    Ok(slides)
}

impl Run {
    fn agendas(&self, threads: &[usize]) -> Result<Vec<Agenda>> {
        let matrix = &self.experiment.matrix;
        let timed = |source, tiles: Option<u64>| Agenda {
            source,
            tiles: tiles.or(Some(matrix.tiles)),
            tasks: units::timed_tasks(matrix, threads),
        };
        let mut agendas: Vec<Agenda> = Vec::new();
        for path in self.slides.iter().map(|path| find_slides(path)).collect::<Result<Vec<_>>>()?.concat() {
            let path = path.canonicalize()?;
            let stem = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let names = std::iter::once(stem.clone()).chain((2..).map(|copy| format!("{stem} ({copy})")));
            let name = { names }
                .find(|name| agendas.iter().all(|agenda| agenda.source.name() != name))
                .unwrap_or(stem);
            agendas.push(timed(Source::User { name, path }, None));
        }
        for choice in &self.experiment.fixtures {
            let stand_in = choice.stand_in.as_ref().map(|name| name.get_ref().clone());
            agendas
                .push(timed(Source::Fixture { name: choice.name.get_ref().clone(), stand_in }, choice.tiles));
        }
        let checked = self
            .experiment
            .checked()
            .map(|entry| Source::Fixture { name: entry.name.clone(), stand_in: None });
        agendas.extend(checked.map(|source| Agenda { source, tiles: None, tasks: vec![Task::Gates] }));
        ensure!(
            !agendas.is_empty(),
            "there is no slide: the experiment lists none, and --slide was not given"
        );
        Ok(agendas)
    }

    /// Fresh results, or the unfinished ones of the same trial by the same code on the same machine.
    fn begin(&self, environment: slidegate_evidence::Environment, names: Vec<String>) -> Result<Results> {
        let experiment = &self.experiment;
        let identity = serde_json::to_string(&(
            experiment,
            self.quick,
            self.slides.iter().map(|path| path.file_name()).collect::<Vec<_>>(),
        ))?;
        let trial = Trial {
            name: experiment.name.clone(),
            title: experiment.title.clone(),
            commands: vec![self.command.clone()],
            fingerprint: format!("{:016x}", derive_seed(0, identity)),
            seed: experiment.seed,
            quick: self.quick,
            patch: experiment.matrix.patch,
            budget: experiment.budget.memory(),
            tile_cache_bytes: experiment.budget.tile_cache_bytes(),
        };
        if let Some(path) = self.results.as_ref().filter(|path| path.exists()) {
            let same = |old: &Results| {
                let there = &old.environment;
                old.trial.fingerprint == trial.fingerprint
                    && (&there.machine, &there.code, there.optimised)
                        == (&environment.machine, &environment.code, environment.optimised)
            };
            if let Some(mut old) = Results::load(path).ok().filter(|old| same(old) && !old.pending.is_empty())
            {
                old.pending = names.into_iter().filter(|name| !old.finished.contains(name)).collect();
                old.trial
                    .commands
                    .extend((!old.trial.commands.contains(&self.command)).then(|| self.command.clone()));
                return Ok(old);
            }
            std::fs::rename(path, path.with_extension("previous.json"))
                .with_context(|| format!("setting {} aside", path.display()))?;
        }
        Ok(Results { pending: names, ..Results::new(trial, environment) })
    }

    fn save(&self, results: &Results) -> Result<()> {
        self.results.as_ref().map_or(Ok(()), |path| results.save(path))
    }
}

/// The work on one slide. Its parts are made when a unit first needs them.
struct Bench<'a> {
    cast: &'a Cast<'a>,
    store: &'a Store,
    subject: Subject,
    finding: Finding,
    tiles: Option<u64>,
    stage: Option<Stage>,
    runners: BTreeMap<usize, Vec<Runner>>,
}

impl Bench<'_> {
    /// The timed slide, and the contenders on `threads` cores. They open it together, as starting takes long.
    fn ready(
        &mut self,
        threads: usize,
        results: &mut Results,
    ) -> Result<(&mut Stage, &mut Vec<Runner>, &Subject)> {
        let (cast, experiment) = (self.cast, self.cast.experiment);
        let stage = match &mut self.stage {
            Some(stage) => stage,
            none => none.insert(Stage::set(
                &self.subject,
                &self.finding,
                self.store,
                self.tiles.unwrap_or(0),
                experiment.seed,
            )?),
        };
        let record = results.fixtures.iter_mut().find(|record| record.name == self.subject.record.name);
        record.into_iter().for_each(|record| record.timed = Some(stage.timed.clone()));
        let runners = self.runners.entry(threads).or_insert_with(|| {
            let mut runners: Vec<_> =
                cast.players(threads).into_iter().map(|player| Runner::new(player, false)).collect();
            if runners.iter().any(|runner| runner.player.route == Some(RouteName::PinnedCpu)) {
                runners.push(Runner::new(cast.route(RouteName::PinnedCpu, None, threads), true));
            }
            let open = &Open { slide: stage.path.clone(), threads, tile_cache_bytes: 0, poison: false };
            std::thread::scope(|scope| {
                runners
                    .iter_mut()
                    .for_each(|runner| _ = scope.spawn(|| runner.player.process.open(open).is_ok()))
            });
            runners
        });
        Ok((stage, runners, &self.subject))
    }

    fn time(&mut self, point: &Point, oracles: &mut Oracles, results: &mut Results) -> Result<()> {
        let (experiment, excused) = (self.cast.experiment, self.finding.not_openslide.is_some());
        let (stage, runners, subject) = self.ready(point.threads, results)?;
        let point = &Point { fixture: subject.record.name.clone(), ..point.clone() };
        for (cell, repeat) in
            (Heat { experiment, subject, stage, oracles, point, machine: &results.environment.machine })
                .run(runners)
        {
            // A timed read of ours that goes wrong fails the run, as it would have in a gate.
            let place = Task::Time(point.clone()).name("timed");
            let ours = cell.contender.role != Role::Peer
                && !(excused && cell.contender.route == RouteName::OpenSlide.as_str());
            if ours && matches!(cell.status, Status::WrongPixels | Status::Failed) {
                let detail = format!("{place}: {}", cell.reason.as_deref().unwrap_or_default());
                Check::judged(false, detail).save(
                    GateKind::Pixels,
                    &point.fixture,
                    Some(&cell.contender),
                    results,
                );
            }
            let memory = cell.memory.map(|peak| resources::memory_check(peak, results.trial.budget));
            if let Some(over) = memory.filter(|check| ours && check.status == GateStatus::Failed) {
                Check::judged(false, format!("{place}: {}", over.detail)).save(
                    GateKind::Memory,
                    &point.fixture,
                    Some(&cell.contender),
                    results,
                );
            }
            (if repeat { &mut results.noise } else { &mut results.cells }).push(cell);
        }
        Ok(())
    }

    fn resources(&mut self, threads: usize, results: &mut Results) -> Result<()> {
        let experiment = self.cast.experiment;
        let (stage, runners, subject) = self.ready(threads, results)?;
        let pass = resources::Pass {
            experiment,
            fixture: &subject.record.name,
            slide: &stage.path,
            ground: &stage.ground,
        };
        runners
            .iter_mut()
            .filter(|runner| !runner.repeat && runner.player.is_meant_for(subject))
            .for_each(|runner| pass.run(&mut runner.player, results));
        Ok(())
    }
}

/// Runs what is left of a trial, calling `progress` before each unit. The results are judged and saved.
pub fn run(mut run: Run, mut progress: impl FnMut(Progress<'_>)) -> Result<Results> {
    let (started, environment) = (Instant::now(), environment(&run.build));
    if run.quick {
        run.experiment.quicken();
    }
    if !run.slides.is_empty() {
        run.experiment.without_fixtures();
    }
    let mut threads = if run.threads.is_empty() { vec![environment.cores] } else { run.threads.clone() };
    threads.sort_unstable_by(|a, b| b.cmp(a));
    threads.dedup();
    let cores = environment.cores;
    ensure!(
        threads.iter().all(|count| (1..=cores).contains(count)),
        "--threads must be from 1 to {cores}, the cores that this process may use"
    );

    let mut agendas = run.agendas(&threads)?;
    let names: Vec<_> = agendas
        .iter()
        .flat_map(|agenda| agenda.tasks.iter().map(|task| task.name(agenda.source.name())))
        .collect();
    let mut wanted: Vec<_> = names.iter().filter(|name| units::passes(name, &run.filters)).cloned().collect();
    ensure!(
        !wanted.is_empty(),
        "no unit of work passes the filters; units have names such as {}",
        names[1.min(names.len() - 1)]
    );
    let (count, mut positions) = (wanted.len(), 0..);
    wanted.retain(|_| {
        positions.next().zip(run.shard).is_none_or(|(position, shard)| shard.holds(position, count))
    });
    let mut results = run.begin(environment, names)?;
    wanted.retain(|name| results.pending.contains(name));
    agendas
        .iter_mut()
        .for_each(|agenda| agenda.tasks.retain(|task| wanted.contains(&task.name(agenda.source.name()))));
    run.save(&results)?;

    let (cast, store) = (Cast { experiment: &run.experiment, binary: &run.build.binary }, Store::from_env());
    let (mut oracles, mut examiner) = (Oracles::new(&cast, cores), Examiner::new(&cast, threads[0]));
    let out_of_time = || run.time_budget.is_some_and(|budget| started.elapsed() >= budget);
    let mut done = 0;
    for Agenda { source, tiles, tasks } in agendas.iter().filter(|agenda| !agenda.tasks.is_empty()) {
        let mut bench = None;
        for task in tasks.iter().take_while(|_| !out_of_time()) {
            let unit = task.name(source.name());
            progress(Progress { done, total: wanted.len(), unit: &unit });
            let bench = match &mut bench {
                Some(bench) => bench,
                none => none.insert(prepare(
                    &cast,
                    &store,
                    source,
                    *tiles,
                    (&mut oracles, &mut examiner),
                    &mut results,
                )?),
            };
            match (bench, task) {
                (None, _) => {}
                (Some(bench), Task::Gates) => examiner.examine(
                    &bench.subject,
                    &bench.finding,
                    &mut oracles,
                    tiles.is_some(),
                    &mut results,
                ),
                (Some(bench), Task::Time(point)) => bench.time(point, &mut oracles, &mut results)?,
                (Some(bench), Task::Resources) => bench.resources(threads[0], &mut results)?,
            }
            results.pending.retain(|name| *name != unit);
            results.finished.push(unit);
            run.save(&results)?;
            done += 1;
        }
    }
    results.verdicts = slidegate_evidence::judge(&results);
    run.save(&results).map(|()| results)
}

/// Gets a slide and asks its oracles. `None` if there is nothing more to do: it is absent, or refused.
fn prepare<'a>(
    cast: &'a Cast<'a>,
    store: &'a Store,
    source: &Source,
    tiles: Option<u64>,
    (oracles, examiner): (&mut Oracles, &mut Examiner<'_>),
    results: &mut Results,
) -> Result<Option<Bench<'a>>> {
    let public =
        slidegate_fixtures::catalogue().iter().any(|entry| entry.public && entry.name == source.name());
    let mut subject = match Subject::obtain(source, store, cast.experiment.seed) {
        Err(why) if public && tiles.is_none() => {
            Check::skipped(format!("{why:#}")).save(GateKind::Oracle, source.name(), None, results);
            return Ok(None);
        }
        subject => subject?,
    };
    let finding = (subject.refusal.is_none() && subject.info.is_some())
        .then(|| oracles.consult(&subject, subject.tolerance(usize::MAX, None, cast.experiment)));
    if let Some(finding) = &finding {
        let who = finding
            .witness
            .as_ref()
            .map_or(if subject.truth.is_some() { "its source pixels" } else { "none" }, |witness| {
                witness.who.name()
            });
        subject.record.oracle =
            finding.not_openslide.as_ref().map_or(who.to_owned(), |why| format!("{who}, since {why}"));
    }
    if results.fixtures.iter().all(|record| record.name != subject.record.name) {
        results.fixtures.push(subject.record.clone());
    }
    let Some(finding) = finding else {
        examiner.refusal(&subject, results);
        return Ok(None);
    };
    Ok(Some(Bench { cast, store, subject, finding, tiles, stage: None, runners: BTreeMap::new() }))
}
