//! Takes a trial through its units of work, and saves after each.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use slidegate_evidence::{Results, Trial, set_aside};

use crate::cohort::archive::SampledArchive;
use crate::experiment::models::Coverage;
use crate::incidents::Incidents;
use crate::inspected_slide::SlideSource;
use crate::launcher::Launcher;
use crate::progress::{Forecast, Progress};
use crate::resume::{self, Checkpoint};
use crate::slide_trial::WorkerPool;
use crate::units::{self, Shard, Task};
use crate::user_slides::{self, UserSlide};
use crate::work_list::{Input, PreparedInput, WorkList};
use crate::{Build, Experiment, derive_seed, environment};

/// One invocation of an experiment.
#[derive(Clone, Debug)]
pub struct Run {
    /// What to try.
    pub experiment: Experiment,
    /// The binary that runs the experiment.
    pub build: Build,
    /// The command line, for the report. The filters are added to it, since they may name a slide.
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
    /// Results on the user's slides keep file names, readers' error messages, and crops of disputed tissue.
    pub disclose: bool,
    /// Once this is set, the current unit is dropped and no other starts.
    pub stop: Arc<AtomicBool>,
}

/// What a run came to.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// All that has been found, in this invocation and those that it resumed.
    pub results: Results,
    /// The units that are still pending because of something that was no contender's fault.
    pub undone: usize,
}

impl Run {
    /// For each kind, the gates of its sampled slides, and then its timings.
    fn archive_work_lists(&self, threads: &[usize], archive: &SampledArchive) -> Vec<WorkList> {
        let mut work_lists = Vec::new();
        for sample in &archive.samples {
            for slide in sample.gated() {
                let input = Input::Slide { source: SlideSource::User(slide), tiles: None };
                work_lists.push(WorkList { input, tasks: vec![Task::Gates] });
            }
            let points = sample.points(&self.experiment, threads);
            let tasks = points.into_iter().map(|point| Task::Cohort(vec![point])).collect();
            work_lists.push(WorkList { input: Input::Sample(sample.clone()), tasks });
        }
        work_lists
    }

    fn work_lists(&self, threads: &[usize], slides: &[UserSlide]) -> Result<Vec<WorkList>> {
        let Experiment { matrix, models, .. } = &self.experiment;
        let timed = |source, tiles: Option<u64>, brief, coverage| {
            // Models come last: cuCIM keeps a slide's pages mapped, and cold reads need them evicted.
            let mut tasks = units::timed_tasks(matrix, threads, brief);
            tasks.extend(models.points(coverage, threads).into_iter().map(Task::Time));
            WorkList { input: Input::Slide { source, tiles: tiles.or(Some(matrix.tiles)) }, tasks }
        };
        let mut work_lists = Vec::new();
        for slide in slides {
            let coverage = if work_lists.is_empty() { Coverage::All } else { Coverage::First };
            work_lists.push(timed(SlideSource::User(slide.clone()), None, false, coverage));
        }
        for choice in &self.experiment.fixtures {
            let stand_in = choice.stand_in.as_ref().map(|name| name.get_ref().clone());
            let source = SlideSource::Fixture { name: choice.name.get_ref().clone(), stand_in };
            let mut list = timed(source, choice.tiles, choice.brief, choice.models);
            if choice.models_on_most_cores {
                list.tasks.retain(|task| match task {
                    Task::Time(point) => point.model.is_none() || point.threads == threads[0],
                    _ => true,
                });
            }
            work_lists.push(list);
        }
        let checked = self
            .experiment
            .checked()
            .map(|entry| SlideSource::Fixture { name: entry.name.clone(), stand_in: None });
        let only_gates =
            |source| WorkList { input: Input::Slide { source, tiles: None }, tasks: vec![Task::Gates] };
        work_lists.extend(checked.map(only_gates));
        // A GPU decoder is worth most where cores are few, so cohorts get few as well, unless the user chose.
        let mut threads = threads.to_vec();
        if self.threads.is_empty() && (1..threads[0]).contains(&models.least_threads) {
            threads.push(models.least_threads);
        }
        for plan in &self.experiment.cohorts {
            let Experiment { loader, storage, .. } = &self.experiment;
            let units = match storage {
                Some(storage) if self.threads.is_empty() => {
                    storage.units(plan, loader, &storage.cores(threads[0]))
                }
                Some(storage) => storage.units(plan, loader, &threads),
                None => plan.units(loader, models, &threads),
            };
            let tasks = units.into_iter().map(Task::Cohort).collect();
            work_lists.push(WorkList { input: Input::Cohort(plan.clone()), tasks });
        }
        work_lists.retain(|list| !list.tasks.is_empty());
        ensure!(
            !work_lists.is_empty(),
            "there is no slide: the experiment lists none, and --slide was not given"
        );
        Ok(work_lists)
    }

    /// A hash of the experiment and its options. After a hyphen, one of the user's slides follows, if there are any.
    fn fingerprint(&self, slides: &[UserSlide], archive: Option<&SampledArchive>) -> Result<String> {
        // A title changes no result, so rewording it does not start a long run again.
        let mut untitled = self.experiment.clone();
        untitled.title.clear();
        // What was disclosed must not be resumed or merged into results that are taken to be clean.
        let privacy = if self.disclose { "disclosed" } else { "neutral" };
        let mut given = Vec::from_iter((!slides.is_empty()).then(|| privacy.to_owned()));
        // Every estimate rests on the whole of an archive, so one that has changed starts again.
        given.extend(archive.map(SampledArchive::identity));
        let experiment = derive_seed(0, serde_json::to_string(&(&untitled, self.quick, given))?);
        if slides.is_empty() {
            return Ok(format!("{experiment:016x}"));
        }
        let cohort: Vec<_> = slides.iter().map(|slide| (&slide.name, &slide.digest)).collect();
        Ok(format!("{experiment:016x}-{:016x}", derive_seed(0, serde_json::to_string(&cohort)?)))
    }

    /// Fresh results, or the unfinished ones of the same trial by the same code on the same machine.
    fn begin(
        &self,
        environment: slidegate_evidence::Environment,
        slides: &[UserSlide],
        archive: Option<&SampledArchive>,
        names: Vec<String>,
        tell: &mut impl FnMut(&str),
    ) -> Result<Results> {
        let experiment = &self.experiment;
        let trial = Trial {
            name: experiment.name.clone(),
            title: experiment.title.clone(),
            commands: vec![self.command.clone()],
            fingerprint: self.fingerprint(slides, archive)?,
            seed: experiment.seed,
            quick: self.quick,
            patch: experiment.matrix.patch,
            budget: experiment.budget.memory(),
            tile_cache_bytes: experiment.budget.tile_cache_bytes(),
        };
        if let Some(path) = self.results.as_ref().filter(|path| path.exists()) {
            let same = |old: &Results| {
                let there = &old.environment;
                // Slides are compared one by one, so that a changed one does not start the others again.
                old.trial.fingerprint.split('-').next() == trial.fingerprint.split('-').next()
                    && (&there.machine, &there.code, there.optimised)
                        == (&environment.machine, &environment.code, environment.optimised)
                    && !resume::has_other_versions(there, &environment)
            };
            if let Some(mut old) = Results::load(path).ok().filter(|old| same(old) && !old.pending.is_empty())
            {
                let outdated = resume::outdated(&old, slides)?;
                if !outdated.is_empty() {
                    let kept = set_aside(path)?;
                    for name in &outdated {
                        let what = "has changed and starts again, or is no longer given";
                        tell(&format!("{name} {what}; its old results are in {}", kept.display()));
                        resume::forget(&mut old, name);
                    }
                }
                (old.trial.title, old.trial.fingerprint) = (trial.title, trial.fingerprint);
                let finished: HashSet<_> = old.finished.iter().collect();
                old.pending = names.into_iter().filter(|name| !finished.contains(name)).collect();
                if !old.trial.commands.contains(&self.command) {
                    old.trial.commands.push(self.command.clone());
                }
                return Ok(old);
            }
            tell(&format!("starting afresh; the earlier results are in {}", set_aside(path)?.display()));
        }
        let archive = archive.map(|archive| archive.stock.clone());
        Ok(Results { pending: names, archive, ..Results::new(trial, environment) })
    }

    /// The core counts to time, from the most.
    fn thread_counts(&self, cores: usize) -> Result<Vec<usize>> {
        let mut threads = if self.threads.is_empty() { vec![cores] } else { self.threads.clone() };
        threads.sort_unstable_by(|a, b| b.cmp(a));
        threads.dedup();
        ensure!(
            threads.iter().all(|count| (1..=cores).contains(count)),
            "--threads must be from 1 to {cores}, the cores that this process may use"
        );
        Ok(threads)
    }

    /// The units among `names` that pass the filters and fall in the shard.
    fn wanted_units(&self, names: &[String]) -> Result<Vec<String>> {
        let passing: Vec<_> = names.iter().filter(|name| units::passes(name, &self.filters)).collect();
        let count = passing.len();
        ensure!(
            count > 0,
            "no unit of work passes the filters; units have names such as {}",
            names[1.min(names.len() - 1)]
        );
        let mut wanted = Vec::new();
        for (position, name) in passing.into_iter().enumerate() {
            if self.shard.is_none_or(|shard| shard.holds(position, count)) {
                wanted.push(name.clone());
            }
        }
        ensure!(
            !wanted.is_empty(),
            "this shard is empty, since there are fewer units of work than shards: {count}"
        );
        Ok(wanted)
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
        run.experiment.make_quick();
    }
    let is_on_archive = !run.slides.is_empty() && run.experiment.has_cohorts();
    if is_on_archive {
        run.experiment.for_archive();
    }
    if !run.slides.is_empty() {
        run.experiment.without_fixtures();
    }
    let threads = run.thread_counts(environment.cores)?;

    let (archive, slides, mut work_lists);
    if is_on_archive {
        let Run { slides: roots, experiment, disclose, stop, .. } = &run;
        let sampled = SampledArchive::take(roots, experiment, *disclose, stop, &mut tell, &mut progress)?;
        slides = sampled.samples.iter().flat_map(|sample| sample.gated()).collect();
        work_lists = run.archive_work_lists(&threads, &sampled);
        archive = Some(sampled);
    } else {
        slides = user_slides::find(&run.slides, run.disclose, &run.stop, &mut tell)?;
        work_lists = run.work_lists(&threads, &slides)?;
        archive = None;
    }
    let names: Vec<_> =
        work_lists.iter().flat_map(|list| list.tasks.iter().map(|task| task.name(list.name()))).collect();
    run.filters = units::normalise_filters(&run.filters, &names, &slides, &mut tell);
    for filter in &run.filters {
        let words: Vec<_> = filter.split(',').map(shlex::try_quote).collect::<Result<_, _>>()?;
        run.command += &format!(" --only {}", words.join(","));
    }
    let wanted = run.wanted_units(&names)?;
    let results = run.begin(environment, &slides, archive.as_ref(), names, &mut tell)?;
    let pending: HashSet<_> = results.pending.iter().collect();
    let wanted: HashSet<_> = wanted.into_iter().filter(|name| pending.contains(name)).collect();
    for list in &mut work_lists {
        let input = list.name().to_owned();
        list.tasks.retain(|task| wanted.contains(&task.name(&input)));
    }
    run.save(&results)?;

    let incidents = Arc::new(Incidents::new(run.stop.clone(), !run.slides.is_empty() && !run.disclose));
    let launcher = Launcher { experiment: &run.experiment, build: &run.build, incidents: incidents.clone() };
    let mut runner = UnitRunner {
        run: &run,
        launcher: &launcher,
        workers: WorkerPool::new(&launcher, threads[0]),
        most_threads: threads[0],
        started,
        forecast: Forecast::new(work_lists.iter().flat_map(|list| &list.tasks)),
        results,
        total: wanted.len(),
        done: 0,
        undone: 0,
    };
    for list in &work_lists {
        runner.run_list(list, &mut tell, &mut progress)?;
    }
    let UnitRunner { mut results, done, undone, .. } = runner;
    slidegate_evidence::conclude(&mut results);
    run.save(&results)?;
    ensure!(
        done + undone > 0 || wanted.is_empty() || incidents.is_stopped(),
        "nothing was measured, because the time budget ran out before the first unit of work"
    );
    Ok(Outcome { results, undone })
}

/// Carries out units, and keeps the results of those that no failure of the system touched.
struct UnitRunner<'a> {
    run: &'a Run,
    launcher: &'a Launcher<'a>,
    workers: WorkerPool<'a>,
    most_threads: usize,
    started: Instant,
    forecast: Forecast,
    results: Results,
    total: usize,
    done: usize,
    undone: usize,
}

impl UnitRunner<'_> {
    fn is_over(&self) -> bool {
        let is_out_of_time = self.run.time_budget.is_some_and(|budget| self.started.elapsed() >= budget);
        self.launcher.incidents.is_stopped() || is_out_of_time
    }

    /// Moves `units` from pending to finished, and saves.
    fn finish(&mut self, units: Vec<String>) -> Result<()> {
        self.results.pending.retain(|name| !units.contains(name));
        self.done += units.len();
        self.results.finished.extend(units);
        self.run.save(&self.results)
    }

    fn run_list(
        &mut self,
        list: &WorkList,
        tell: &mut impl FnMut(&str),
        progress: &mut impl FnMut(Progress<'_>),
    ) -> Result<()> {
        let incidents = &self.launcher.incidents;
        let (slide, mut prepared, mut told) = (list.name(), PreparedInput::default(), HashSet::new());
        if let Input::Slide { source: SlideSource::User(slide), .. } = &list.input {
            incidents.set_private_paths(&slide.private_paths);
        }
        for (index, task) in list.tasks.iter().enumerate() {
            if self.is_over() {
                break;
            }
            let (unit, checkpoint) = (task.name(slide), Checkpoint::of(&self.results));
            let (left, began) = (Some(self.forecast.left()), Instant::now());
            progress(Progress { done: self.done + self.undone, total: self.total, unit: &unit, left });
            let worked = list.work(task, &mut prepared, &mut self.workers, &mut self.results);
            self.forecast.record(task, began.elapsed());

            let log = incidents.take();
            let slide_trial = prepared.unchanged_slide();
            let damage = slide_trial.and_then(|trial| trial.damage(&mut self.workers, &log.failed_reads));
            let system_failure = log.system_failure.or(incidents.take().system_failure);
            if (worked.is_ok() || damage.is_some()) && system_failure.is_none() && !incidents.is_stopped() {
                for words in log.withheld {
                    if told.insert(words.clone()) {
                        tell(&format!("{unit}: a reader said: {words}"));
                    }
                }
                if let Some((slide_trial, readers)) = slide_trial.zip(damage) {
                    let why =
                        format!("the slide is damaged: {readers} cannot read it, so no more is tried on it");
                    tell(&format!("{unit}: {why}"));
                    checkpoint.restore(&mut self.results);
                    slide_trial.record_damage(&why, &mut self.results);
                    return self.finish(list.tasks[index..].iter().map(|task| task.name(slide)).collect());
                }
                if incidents.private {
                    self.results.pictures.clear();
                }
                self.finish(vec![unit])?;
                continue;
            }

            checkpoint.restore(&mut self.results);
            // Workers and oracles remember their answers, which the same failure may have caused.
            (self.workers, prepared) =
                (WorkerPool::new(self.launcher, self.most_threads), PreparedInput::default());
            match worked {
                _ if incidents.is_stopped() => {}
                Ok(()) => {
                    tell(&format!("{unit} is left undone: {}", system_failure.unwrap_or_default()));
                    self.undone += 1;
                }
                Err(why) => {
                    tell(&format!("the rest of {slide} is left undone: {why:#}"));
                    self.undone += list.tasks.len() - index;
                    break;
                }
            }
        }
        Ok(())
    }
}
