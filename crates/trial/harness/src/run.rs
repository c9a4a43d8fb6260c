//! Takes a trial through its units of work, and saves after each.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use slidegate::{Options, Reader};
use slidegate_evidence::{Results, Trial, set_aside};

use crate::bench::{Bench, Crew};
use crate::cast::Cast;
use crate::incidents::Incidents;
use crate::models::Coverage;
use crate::resume::{self, Mark};
use crate::stamp::Stamp;
use crate::subject::{self, Source};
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
    /// Results on the user's slides keep readers' error messages, and crops of disputed tissue.
    pub disclose: bool,
    /// Once this is set, the unit in hand is dropped and no other starts.
    pub stop: Arc<AtomicBool>,
}

/// What a run came to.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// All that has been found, in this invocation and those that it resumed.
    pub results: Results,
    /// The units that are still pending because of something that was no contender's fault.
    pub spoilt: usize,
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

impl Agenda {
    /// Whether it is a slide of the user's, and no longer the one that `old` knows by its name.
    fn has_changed(&self, old: &Results) -> bool {
        let Source::User { name, path } = &self.source else { return false };
        let now = || Stamp::of(path, subject::container(path).as_ref()).ok();
        let then = old.fixture(name).and_then(|record| record.stamp.as_ref());
        then.is_some_and(|then| now().is_some_and(|now| now.digest() != *then))
    }

    /// Carries out one unit. The first gets the slide, and leaves it in `bench` for the others.
    fn work(
        &self,
        task: &Task,
        bench: &mut Option<Option<Bench>>,
        crew: &mut Crew<'_>,
        results: &mut Results,
    ) -> Result<()> {
        let bench = match bench {
            Some(bench) => bench,
            none => none.insert(Bench::prepare(crew, &self.source, self.tiles, results)?),
        };
        let Some(bench) = bench else { return Ok(()) };
        bench.check_unchanged()?;
        let worked = bench.work(crew, task, results);
        bench.check_unchanged().and(worked)
    }
}

/// The slides that `path` stands for: itself, or those in a folder that is not one DICOM series.
/// What is in such a folder and cannot be opened goes to `skip`, with the reason.
fn find_slides(path: &Path, skip: &mut impl FnMut(&str)) -> Result<Vec<PathBuf>> {
    let Err(refusal) = Reader::new(Options::default()).open(path) else {
        // Workers are given the path in JSON.
        ensure!(
            path.canonicalize()?.to_str().is_some(),
            "{}: its path is not UTF-8; rename it",
            path.display()
        );
        return Ok(vec![path.to_owned()]);
    };
    let mut inside: Vec<_> =
        path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    inside.retain(|entry| !entry.is_symlink() || entry.is_file());
    inside.sort();
    let mut slides = Vec::new();
    for entry in inside {
        match find_slides(&entry, skip) {
            Ok(found) => slides.extend(found),
            Err(why) => skip(&format!("left out: {why}")),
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
        let (mut agendas, mut taken) = (Vec::new(), HashSet::new());
        for path in
            self.slides.iter().map(|path| find_slides(path, skip)).collect::<Result<Vec<_>>>()?.concat()
        {
            // A link keeps its own name, which is how a slide is given a neutral one.
            let (given, path) = (path.file_name(), path.canonicalize()?);
            let stem = given.or(path.file_name()).unwrap_or_default().to_string_lossy().into_owned();
            let names = std::iter::once(stem.clone()).chain((2..).map(|copy| format!("{stem} ({copy})")));
            let name = { names }.find(|name| taken.insert(name.clone())).unwrap_or(stem);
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
    fn begin(
        &self,
        environment: slidegate_evidence::Environment,
        agendas: &[Agenda],
        names: Vec<String>,
        tell: &mut impl FnMut(&str),
    ) -> Result<Results> {
        let experiment = &self.experiment;
        // A title changes no result, so rewording it does not start a long run again.
        let mut untitled = experiment.clone();
        untitled.title.clear();
        let mut identity = serde_json::to_string(&(
            &untitled,
            self.quick,
            self.slides.iter().map(|path| path.file_name()).collect::<Vec<_>>(),
        ))?;
        // What was disclosed must not be resumed or merged into results that are taken to be clean.
        identity.extend((self.disclose && !self.slides.is_empty()).then_some("disclosed"));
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
                let changed: Vec<_> = agendas.iter().filter(|agenda| agenda.has_changed(&old)).collect();
                if !changed.is_empty() {
                    let kept = set_aside(path)?;
                    for name in changed.iter().map(|agenda| agenda.source.name()) {
                        tell(&format!(
                            "{name} has changed, and starts again; its old results are in {}",
                            kept.display()
                        ));
                        resume::forget(&mut old, name);
                    }
                }
                old.trial.title = trial.title;
                let finished: HashSet<_> = old.finished.iter().collect();
                old.pending = names.into_iter().filter(|name| !finished.contains(name)).collect();
                old.trial
                    .commands
                    .extend((!old.trial.commands.contains(&self.command)).then(|| self.command.clone()));
                return Ok(old);
            }
            tell(&format!("starting afresh; the earlier results are in {}", set_aside(path)?.display()));
        }
        Ok(Results { pending: names, ..Results::new(trial, environment) })
    }

    fn save(&self, results: &Results) -> Result<()> {
        let saved = self.results.as_ref().map_or(Ok(()), |path| results.save(path));
        saved.map_err(|why| {
            anyhow!("{why:#}. What was saved before is kept, and the same command goes on from there")
        })
    }
}

/// Runs what is left of a trial, and judges and saves the results.
///
/// `tell` hears what the user should know and the results do not hold, and `progress` is called before each unit.
pub fn run(
    mut run: Run,
    mut tell: impl FnMut(&str),
    mut progress: impl FnMut(Progress<'_>),
) -> Result<Outcome> {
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

    let mut agendas = run.agendas(&threads, &mut tell)?;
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
    let mut results = run.begin(environment, &agendas, names, &mut tell)?;
    let pending: HashSet<_> = results.pending.iter().collect();
    let wanted: HashSet<_> = wanted.into_iter().filter(|name| pending.contains(name)).collect();
    agendas
        .iter_mut()
        .for_each(|agenda| agenda.tasks.retain(|task| wanted.contains(&task.name(agenda.source.name()))));
    run.save(&results)?;

    let incidents = Arc::new(Incidents::new(run.stop.clone(), !run.slides.is_empty() && !run.disclose));
    let cast = Cast { experiment: &run.experiment, build: &run.build, incidents: incidents.clone() };
    let mut crew = Crew::new(&cast, threads[0]);
    let is_over =
        || incidents.is_stopped() || run.time_budget.is_some_and(|budget| started.elapsed() >= budget);
    let (mut done, mut spoilt) = (0, 0);
    for agenda in &agendas {
        let (slide, mut bench, mut told) = (agenda.source.name(), None, HashSet::new());
        for (index, task) in agenda.tasks.iter().enumerate().take_while(|_| !is_over()) {
            let (unit, mark) = (task.name(slide), Mark::of(&results));
            progress(Progress { done: done + spoilt, total: wanted.len(), unit: &unit });
            let worked = agenda.work(task, &mut bench, &mut crew, &mut results);
            let log = incidents.take();
            if worked.is_ok() && log.mishap.is_none() && !incidents.is_stopped() {
                let fresh = log.withheld.into_iter().filter(|words| told.insert(words.clone()));
                fresh.for_each(|words| tell(&format!("{unit}: a reader said: {words}")));
                if incidents.private {
                    results.pictures.clear();
                }
                results.pending.retain(|name| *name != unit);
                results.finished.push(unit);
                run.save(&results)?;
                done += 1;
                continue;
            }
            mark.restore(&mut results);
            // Workers and oracles remember their answers, which may have been spoilt too.
            (crew, bench) = (Crew::new(&cast, threads[0]), None);
            match worked {
                _ if incidents.is_stopped() => {}
                Ok(()) => {
                    tell(&format!("{unit} is left undone: {}", log.mishap.unwrap_or_default()));
                    spoilt += 1;
                }
                Err(why) => {
                    tell(&format!("the rest of {slide} is left undone: {why:#}"));
                    spoilt += agenda.tasks.len() - index;
                    break;
                }
            }
        }
    }
    results.verdicts = slidegate_evidence::judge(&results);
    run.save(&results).map(|()| Outcome { results, spoilt })
}
