//! `slidegate trial` and `slidegate gate`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use slidegate_evidence::{GateKind, GateStatus, Results, Role, write_atomically};
use slidegate_harness::{Experiment, Outcome, Run, Shard};

use crate::terminal::{one_line, say, tell};
use crate::{build, folder, setup};

/// A log gets a line of progress about this often.
const LOG_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Trial {
    /// svs, tiff, philips, ndpi, leica, dicom, fallback, cohort, storage, storage-cpu, or an experiment's TOML file
    experiment: String,
    /// Use this slide, or the slides in this folder, instead of the experiment's: a path or an address; may be
    /// repeated. `cohort` takes stock of them all, and times a sample of each kind where it lies
    #[arg(long = "slide", value_name = "PATH")]
    slides: Vec<PathBuf>,
    /// Host cores. With a list such as 16,4, the most get the whole matrix and the others warm random reads
    #[arg(long, value_name = "N", value_delimiter = ',')]
    threads: Vec<usize>,
    /// Run this model instead of the experiment's: a timm name, FILE.py:NAME or MODULE:NAME. With `train=` in
    /// front it is trained; may be repeated
    #[arg(long = "model", value_name = "MODEL")]
    models: Vec<String>,
    /// Small slides and few rounds: shows that everything runs, and decides nothing
    #[arg(long)]
    quick: bool,
    /// Where to write the report [default: slidegate-out/NAME]. An unfinished run there is resumed
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Only units with one of these words in their name, such as `--only warm --only batch-1,batch-128`
    #[arg(long, value_name = "WORDS")]
    only: Vec<String>,
    /// Run one part of the units, counted from 1; `slidegate report` merges the parts
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Start no unit after this many seconds; the same command then goes on from there
    #[arg(long, value_name = "SECONDS")]
    time_budget: Option<u64>,
    /// Keep file names, readers' error messages and crops of disputed tissue in a report on your slides. They
    /// may identify a patient
    #[arg(long, requires = "slides")]
    disclose: bool,
}

#[derive(Args)]
pub struct Gate {
    /// svs, tiff, philips, ndpi, leica, dicom or fallback
    format: String,
    /// Write the gates to this JUnit file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail if the CUDA routes cannot be checked
    #[arg(long)]
    require_gpu: bool,
}

fn plain_run(experiment: Experiment, command: String) -> Result<Run> {
    let (slides, threads, quick, filters, shard, time_budget, results, disclose, stop) = Default::default();
    Ok(Run {
        experiment,
        build: build()?,
        command,
        slides,
        threads,
        quick,
        filters,
        shard,
        time_budget,
        results,
        disclose,
        stop,
    })
}

/// Makes Ctrl-C and SIGTERM set `stop`, and gives the place where the signal's number will be.
fn listen(stop: &Arc<AtomicBool>) -> Result<Arc<AtomicUsize>> {
    // A second Ctrl-C does not wait for the tidying up. Schedulers repeat SIGTERM without meaning that.
    flag::register_conditional_default(SIGINT, stop.clone())?;
    let received = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        flag::register_usize(signal, Arc::clone(&received), signal as usize)?;
        flag::register(signal, stop.clone())?;
    }
    Ok(received)
}

/// Runs it, and hands the results to `conclude`. A run that was stopped by a signal then ends by that signal.
fn execute(run: Run, conclude: impl FnOnce(Results) -> Result<bool>) -> Result<bool> {
    setup::for_trial();
    setup::for_python(&run.experiment, run.build.code);
    let (received, saves) = (listen(&run.stop)?, run.results.is_some());
    let style = ProgressStyle::with_template("{elapsed_precise} {bar:24} {pos}/{len} {prefix}{wide_msg}")?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_secs(1));
    let (mut slide, mut logged) = (String::new(), Instant::now());
    let aside = |words: &str| bar.suspend(|| tell(words));
    let Outcome { results, undone } = slidegate_harness::run(run, aside, |progress| {
        bar.set_length(progress.total as u64);
        bar.set_position(progress.done as u64);
        bar.set_message(one_line(progress.unit));
        let left =
            progress.left.map(|left| format!("(about {} left) ", HumanDuration(left))).unwrap_or_default();
        bar.set_prefix(left.clone());
        // A log has no bar, so it gets a line for each slide, and more on one that takes long.
        let current = progress.unit.split('/').next().unwrap_or_default();
        if bar.is_hidden() && (current != slide || logged.elapsed() >= LOG_INTERVAL) {
            logged = Instant::now();
            current.clone_into(&mut slide);
            let seconds = bar.elapsed().as_secs();
            tell(format!(
                "[{seconds:>4} s] {}/{} {left}{}",
                progress.done,
                progress.total,
                one_line(current)
            ));
        }
    })?;
    drop(bar);
    let (finished, units) = (results.finished.len(), results.finished.len() + results.pending.len());
    let next = match saves {
        true => format!("{finished} of {units} units are saved, and the same command goes on from there"),
        false => "run it again".to_owned(),
    };
    let signal = received.load(Ordering::Relaxed) as i32;
    if signal != 0 {
        drop(conclude);
        tell(format!("stopped: {next}"));
        // A shell's loop stops only if the signal itself ends the process.
        signal_hook::low_level::emulate_default_handler(signal)?;
        bail!("signal {signal} did not end the process");
    }
    let held = conclude(results);
    ensure!(undone == 0, "some work was left undone, for the reasons given above: {next}");
    held
}

impl Trial {
    /// The command that reproduces the run. Reports are shared, so it names no folder, and a slide only on request.
    fn command(&self) -> String {
        let leaf = |path: &Path| path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        let mut words = vec!["slidegate".to_owned(), "trial".to_owned(), leaf(Path::new(&self.experiment))];
        let threads =
            self.threads.iter().map(usize::to_string).reduce(|list, count| format!("{list},{count}"));
        let slide = |path: &Path| match (path.is_dir(), self.disclose) {
            (true, _) => "FOLDER".to_owned(),
            (false, false) => "SLIDE".to_owned(),
            (false, true) => leaf(&slidegate_storage::without_secrets(path)),
        };
        words.extend(self.slides.iter().flat_map(|path| ["--slide".to_owned(), slide(path)]));
        words.extend(self.disclose.then(|| "--disclose".to_owned()));
        words.extend(threads.into_iter().flat_map(|list| ["--threads".to_owned(), list]));
        for model in &self.models {
            let (mode, model) =
                model.strip_prefix("train=").map_or(("", &model[..]), |rest| ("train=", rest));
            words.extend(["--model".to_owned(), format!("{mode}{}", leaf(Path::new(model)))]);
        }
        words.extend(self.quick.then(|| "--quick".to_owned()));
        words.extend(
            self.shard
                .into_iter()
                .flat_map(|shard| ["--shard".to_owned(), format!("{}/{}", shard.index, shard.count)]),
        );
        let plain = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "-_.,/".contains(c));
        words
            .iter()
            .map(|word| if plain(word) { word.into() } else { shlex::try_quote(word).unwrap_or_default() })
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn run(self) -> Result<bool> {
        let (mut experiment, command) = (Experiment::load(&self.experiment)?, self.command());
        experiment.choose_models(&self.models).context("--model")?;
        let out = self.out.unwrap_or_else(|| {
            let shard =
                self.shard.map(|shard| format!("-{}-of-{}", shard.index, shard.count)).unwrap_or_default();
            format!("slidegate-out/{}{}{shard}", experiment.name(), if self.quick { "-quick" } else { "" })
                .into()
        });
        let claim = folder::claim(&out)?;
        let run = Run {
            slides: self.slides,
            threads: self.threads,
            quick: self.quick,
            filters: self.only,
            shard: self.shard,
            time_budget: self.time_budget.map(Duration::from_secs),
            results: Some(out.join("results.json")),
            disclose: self.disclose,
            ..plain_run(experiment, command)?
        };
        execute(run, |results| {
            let _claim = claim;
            let held = crate::evidence::present(&results, &out)?;
            ensure!(
                !results.lacks_oracle(),
                "no pixel could be checked, because no slide has an oracle; the report's oracle gates say why"
            );
            Ok(held)
        })
    }
}

impl Gate {
    pub fn run(self) -> Result<bool> {
        let run = plain_run(Experiment::gate(&self.format)?, format!("slidegate gate {}", self.format))?;
        execute(run, |results| self.conclude(results))
    }

    fn conclude(self, mut results: Results) -> Result<bool> {
        if self.require_gpu {
            // Asking by name shows why no CUDA route runs here, apart from what any one slide holds.
            let mut libraries = slidegate_engine::DECODERS.iter().filter_map(|decoder| decoder.library);
            let missing = slidegate_cuda::describe(0)
                .err()
                .or_else(|| libraries.find_map(|library| (library.version)().err()));
            let candidate = |gate: &slidegate_evidence::Gate| {
                gate.contender.as_ref().is_some_and(|contender| contender.role == Role::Candidate)
            };
            for (gate, why) in
                results.gates.iter_mut().filter(|gate| candidate(gate)).zip(missing.iter().cycle())
            {
                (gate.status, gate.detail) = (GateStatus::Failed, format!("a GPU is required: {why}"));
            }
        }
        self.junit
            .map_or(Ok(()), |path| write_atomically(&path, slidegate_report::junit(&results).as_bytes()))?;
        say(summary(&results));
        let pixel_gates = || results.gates.iter().filter(|gate| gate.kind == GateKind::Pixels);
        ensure!(pixel_gates().any(slidegate_evidence::Gate::was_checked), "no pixel could be checked");
        if self.require_gpu {
            let candidates: BTreeSet<_> = pixel_gates().filter_map(|gate| gate.contender.as_ref()).collect();
            for candidate in candidates.into_iter().filter(|contender| contender.role == Role::Candidate) {
                if !pixel_gates().any(|gate| gate.contender.as_ref() == Some(candidate) && gate.was_checked())
                {
                    say(format!(
                        "FAILED {candidate}: a GPU is required, and none of its pixels could be checked"
                    ));
                    return Ok(false);
                }
            }
        }
        Ok(results.failed_gates().is_empty())
    }
}

/// Each failure, each reason for skipping with its count, and the totals.
fn summary(results: &Results) -> String {
    let with = |status| results.gates.iter().filter(move |gate| gate.status == status);
    let who = |gate: &slidegate_evidence::Gate| {
        gate.contender.as_ref().map_or(gate.kind.to_string(), ToString::to_string)
    };
    let mut skips = BTreeMap::<_, usize>::new();
    with(GateStatus::Skipped).for_each(|gate| *skips.entry((who(gate), &gate.detail)).or_default() += 1);
    let mut lines: Vec<_> =
        skips.iter().map(|((who, why), count)| format!("SKIPPED {count} gates of {who}: {why}")).collect();
    for (status, word) in [(GateStatus::Disputed, "DISPUTED"), (GateStatus::Failed, "FAILED")] {
        lines.extend(
            with(status)
                .map(|gate| format!("{word} {} {} {}: {}", gate.fixture, who(gate), gate.kind, gate.detail)),
        );
    }
    let [passed, failed, skipped, disputed] =
        [GateStatus::Passed, GateStatus::Failed, GateStatus::Skipped, GateStatus::Disputed]
            .map(|status| with(status).count());
    lines.push(format!(
        "{}: {passed} passed, {failed} failed, {} skipped",
        results.trial.name,
        skipped + disputed
    ));
    lines.join("\n")
}
