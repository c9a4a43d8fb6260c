//! Takes a trial through its units of work, and saves after each.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use slidegate::{Options, Reader};
use slidegate_evidence::{Results, Trial};

use crate::bench::{Bench, Crew};
use crate::cast::Cast;
use crate::models::Coverage;
use crate::subject::Source;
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
/// What is in such a folder and cannot be opened goes to `skip`, with the reason.
fn find_slides(path: &Path, skip: &mut impl FnMut(&str)) -> Result<Vec<PathBuf>> {
    let Err(refusal) = Reader::new(Options::default()).open(path) else { return Ok(vec![path.to_owned()]) };
    let mut inside: Vec<_> =
        path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    inside.retain(|entry| !entry.is_symlink() || entry.is_file());
    inside.sort();
    let mut slides = Vec::new();
    for entry in inside {
        match find_slides(&entry, skip) {
            Ok(found) => slides.extend(found),
            Err(why) => skip(&why.to_string()),
        }
    }
    ensure!(!slides.is_empty(), refusal);
    Ok(slides)
}

impl Run {
    fn agendas(&self, threads: &[usize], skip: &mut impl FnMut(&str)) -> Result<Vec<Agenda>> {
        let Experiment { matrix, models, .. } = &self.experiment;
        let timed = |source, tiles: Option<u64>, brief, coverage| {
            // Models come last: cuCIM keeps a slide's pages mapped, and cold reads need them evicted.
            let mut tasks = units::timed_tasks(matrix, threads, brief);
            tasks.extend(models.points(coverage, threads).into_iter().map(Task::Time));
            Agenda { source, tiles: tiles.or(Some(matrix.tiles)), tasks }
        };
        let mut agendas: Vec<Agenda> = Vec::new();
        for path in
            self.slides.iter().map(|path| find_slides(path, skip)).collect::<Result<Vec<_>>>()?.concat()
        {
            let path = path.canonicalize()?;
            let stem = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let names = std::iter::once(stem.clone()).chain((2..).map(|copy| format!("{stem} ({copy})")));
            let name = { names }
                .find(|name| agendas.iter().all(|agenda| agenda.source.name() != name))
                .unwrap_or(stem);
            let coverage = if agendas.is_empty() { Coverage::All } else { Coverage::First };
            agendas.push(timed(Source::User { name, path }, None, false, coverage));
        }
        for choice in &self.experiment.fixtures {
            let stand_in = choice.stand_in.as_ref().map(|name| name.get_ref().clone());
            let source = Source::Fixture { name: choice.name.get_ref().clone(), stand_in };
            agendas.push(timed(source, choice.tiles, choice.brief, choice.models));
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

/// Runs what is left of a trial, and judges and saves the results.
///
/// `skip` hears why a file in one of the user's folders is left out, and `progress` is called before each unit.
pub fn run(
    mut run: Run,
    mut skip: impl FnMut(&str),
    mut progress: impl FnMut(Progress<'_>),
) -> Result<Results> {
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

    let mut agendas = run.agendas(&threads, &mut skip)?;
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

    let mut crew = Crew::new(&Cast { experiment: &run.experiment, build: &run.build }, threads[0]);
    let out_of_time = || run.time_budget.is_some_and(|budget| started.elapsed() >= budget);
    let mut done = 0;
    for Agenda { source, tiles, tasks } in &agendas {
        let mut bench = None;
        for task in tasks.iter().take_while(|_| !out_of_time()) {
            let unit = task.name(source.name());
            progress(Progress { done, total: wanted.len(), unit: &unit });
            let bench = match &mut bench {
                Some(bench) => bench,
                none => none.insert(Bench::prepare(&mut crew, source, *tiles, &mut results)?),
            };
            bench.iter_mut().try_for_each(|bench| bench.work(&mut crew, task, &mut results))?;
            results.pending.retain(|name| *name != unit);
            results.finished.push(unit);
            run.save(&results)?;
            done += 1;
        }
    }
    results.verdicts = slidegate_evidence::judge(&results);
    run.save(&results).map(|()| results)
}
