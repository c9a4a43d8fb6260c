//! The `infer` and `train` workloads: every contender feeds the same model, in interleaved rounds.

mod process;

use std::collections::HashMap;
use std::path::PathBuf;

use rayon::prelude::*;
use slidegate::{Region, RouteName, Size};
use slidegate_evidence::{
    Access, CEILING, Contender, DATALOADER, GateKind, Library, Point, Results, Role, Sample, Status,
};
use slidegate_libraries::PythonWorker;

use self::process::ModelProcess;
use crate::cell_builder::{CellBuilder, TimedCell};
use crate::decoding::Decoding;
use crate::fidelity::Errors;
use crate::gates::Check;
use crate::launcher::Launcher;
use crate::protocol::models::{Device, Feed, Prepare};
use crate::protocol::{Answer, Failure, Open};
use crate::timing::{Measurement, TENSOR_SIDE, TimedReader};
use crate::units::Task;
use crate::{derive_seed, memory};

/// How far a patch's output may drift, as a share of the usual distance between two patches' outputs.
/// The wrong patch gives about 1.
const MOST_DRIFT: f64 = 0.25;
/// Starting the process again takes as long as a whole point, so a peer may end it only this often in a run.
const MOST_CRASHES: u32 = 2;
/// A CPU reader's noise falls with its cores times its seconds. So on fewer cores than this, a round has several
/// turns, between which the other contenders have theirs.
const STEADY_CORES: usize = 32;
const MOST_TURNS: usize = 4;

/// The models' process, which goes from slide to slide.
pub(crate) struct ModelTimer {
    process: ModelProcess,
    /// The slide whose oracle's pixels the process holds.
    loaded: Option<PathBuf>,
    crashes: HashMap<Contender, u32>,
}

struct ModelTiming {
    builder: CellBuilder,
    rounds: u32,
    /// The turns of one round, and the length that each aims at.
    turns: usize,
    turn_seconds: f64,
    /// The contender's worst drift, or why there is no such figure.
    drift: Option<Result<f64, String>>,
}

/// A timing for each contender that feeds the model.
fn timings(measurement: &Measurement<'_>, timed_readers: &[TimedReader]) -> Vec<ModelTiming> {
    let peer = |name: &str, decoding| {
        ModelTiming::new(
            measurement,
            Contender { route: name.to_owned(), decoder: None, role: Role::Peer },
            decoding,
        )
    };
    let mut timings = Vec::new();
    for TimedReader { reader, repeat, .. } in timed_readers {
        if reader.route.is_some() && !reader.sits_out(measurement.inspected) {
            let mut timing =
                ModelTiming::new(measurement, reader.contender.clone(), Decoding::of_route(reader.decoder));
            timing.builder.is_repeat = *repeat;
            timings.push(timing);
        }
    }
    timings.push(peer(DATALOADER, Decoding::Cpu));
    for (name, worker) in measurement.experiment.peers() {
        match worker {
            PythonWorker::CucimCpu => timings.push(peer(name, Decoding::Cpu)),
            PythonWorker::CucimGpu => timings.push(peer(name, Decoding::PeerOnGpu)),
            _ => {}
        }
    }
    timings.push(peer(CEILING, Decoding::Cpu));
    timings
}

impl ModelTimer {
    pub fn new(launcher: &Launcher<'_>) -> Self {
        Self { process: ModelProcess::new(launcher.models()), loaded: None, crashes: HashMap::new() }
    }

    /// Hands over the oracle's pixels of `regions`, once for each slide.
    fn load(&mut self, measurement: &mut Measurement<'_>, regions: &[Region]) -> Answer<()> {
        if self.loaded.as_ref() == Some(&measurement.timed_slide.path) {
            return Ok(());
        }
        self.loaded = None;
        let each = regions[0].size().rgb_bytes();
        let pixels = self.process.pixels(each * regions.len())?;
        // A few at a time, so that expected pixels stay within their bound.
        for (regions, pixels) in regions.chunks(256).zip(pixels.chunks_mut(256 * each)) {
            let reference = measurement.timed_slide.reference(measurement.oracles, regions)?;
            let patches = pixels.par_chunks_mut(each).zip(regions);
            patches.for_each(|(patch, region)| patch.copy_from_slice(&reference.expected(region)));
        }
        self.loaded = Some(measurement.timed_slide.path.clone());
        Ok(())
    }

    /// Readies the point's model. What goes wrong here is no contender's fault.
    fn prepare(&mut self, measurement: &mut Measurement<'_>) -> Answer<Vec<Library>> {
        let (experiment, point) = (measurement.experiment, measurement.point);
        self.process.open(&Open::plain(&measurement.timed_slide.path, point.threads))?;
        let (models, side) = (&experiment.models, experiment.matrix.patch);
        let seed = derive_seed(experiment.seed, format!("{}/models", point.fixture));
        let regions =
            measurement.timed_slide.regions(Access::Random, Size::new(side, side), models.patches, 0, seed);
        self.load(measurement, &regions).map_err(|failure| Failure::unavailable(failure.error))?;
        let prepare = Prepare {
            workload: point.workload,
            model: models.at(point).map(|model| model.0.clone()).unwrap_or_default(),
            device: models.device,
            seed: experiment.seed,
            batch: point.batch,
            size: TENSOR_SIDE,
            peers: experiment.peers().map(|(name, _)| name.to_owned()).collect(),
            regions,
            pixels: PathBuf::new(),
        };
        self.process.prepare(prepare)
    }

    fn turn(
        &mut self,
        measurement: &mut Measurement<'_>,
        timing: &mut ModelTiming,
        round: u32,
        turn: usize,
    ) -> Answer<()> {
        let (experiment, point, builder) = (measurement.experiment, measurement.point, &mut timing.builder);
        let who = builder.cell.contender.clone();
        if who.role == Role::Peer && self.crashes.get(&who) >= Some(&MOST_CRASHES) {
            return Err(Failure::failed("it has crashed or hung twice, and was not tried again"));
        }
        if !self.process.is_running() {
            self.prepare(measurement)?;
        }
        let resident = measurement.timed_slide.set_page_cache(point.cache)?;
        let purpose = format!("{}/{round}/{turn}", Task::Time(point.clone()).name(&point.fixture));
        let feed = Feed {
            route: who.route.clone(),
            decoder: who.decoder.clone(),
            repeat: builder.is_repeat,
            seed: derive_seed(experiment.seed, purpose),
            seconds: timing.turn_seconds,
            prefetch: experiment.matrix.prefetch,
        };
        let fed = self.process.feed(&feed, point.threads);
        *self.crashes.entry(who).or_default() += u32::from(!self.process.is_running());
        let (fed, held) = fed?;
        if fed.wall_s / fed.patches as f64 * point.batch as f64 > experiment.matrix.slow_seconds {
            timing.rounds = timing.rounds.min(experiment.models.fewer_rounds);
        }
        let errors = Errors::counted(&fed.errors, fed.patches, fed.lost_patches);
        builder.add(
            Sample { round, patches: fed.patches, wall_s: fed.wall_s, cpu_s: fed.cpu_s },
            resident,
            errors,
        );
        builder.cell.setting = fed.setting;
        builder.cell.memory = Some(builder.cell.memory.map_or(held, |before| memory::larger(before, held)));
        timing.drift = match (timing.drift.take(), fed.drift) {
            (Some(Ok(before)), Some(Ok(now))) => Some(Ok(before.max(now))),
            (_, now) => now,
        };
        Ok(())
    }

    /// Gives each contender's cell. The `outputs` gates go to `results`.
    pub fn run(
        &mut self,
        measurement: &mut Measurement<'_>,
        timed_readers: &[TimedReader],
        results: &mut Results,
    ) -> Vec<TimedCell> {
        let (models, point) = (&measurement.experiment.models, measurement.point);
        let mut timings = timings(measurement, timed_readers);
        if let Some(cells) =
            measurement.timed_slide.without_oracle(timings.iter().map(|timing| &timing.builder))
        {
            return cells;
        }
        let prepared = match results.environment.no_gpu.as_ref().filter(|_| models.device == Device::Cuda) {
            Some(why) => Err(Failure::unavailable(format!("the models need a GPU: {why}"))),
            None => self.prepare(measurement),
        };
        match prepared {
            Ok(libraries) => results.environment.record_libraries(libraries),
            Err(failure) => {
                timings.iter_mut().for_each(|timing| timing.builder.failure = Some(failure.clone()))
            }
        }
        for round in 0..models.rounds {
            for turn in 0..MOST_TURNS {
                for timing in crate::timing::in_round_order(&mut timings, round) {
                    if timing.is_due(round, turn) {
                        timing.builder.failure = self.turn(measurement, timing, round, turn).err();
                    }
                }
            }
        }
        timings.into_iter().map(|timing| timing.finish(point, results)).collect()
    }
}

impl ModelTiming {
    fn new(measurement: &Measurement<'_>, who: Contender, decoding: Decoding) -> Self {
        let models = &measurement.experiment.models;
        // A verdict rests on pinned-cpu and the CUDA routes. The others are far slower, or as steady as the model.
        let decides = who.role != Role::Peer && who.route != RouteName::OpenSlide.as_str();
        let rounds = if decides || who.route == CEILING { models.rounds } else { models.fewer_rounds };
        let turns = if decides { (STEADY_CORES / measurement.point.threads).clamp(1, MOST_TURNS) } else { 1 };
        let turn_seconds = if decides { models.round_seconds } else { models.round_seconds / 2.0 };
        // A peer that hands over host memory is a CPU contender, which a candidate has to beat.
        let on_host = who.role == Role::Peer && decoding == Decoding::Cpu && who.route != CEILING;
        let mut builder = CellBuilder::new(measurement.point, who, measurement.machine);
        builder.cell.output = Some(if on_host { "host" } else { "device" }.to_owned());
        builder.tolerance = measurement.inspected.tolerance(1, decoding, measurement.experiment);
        Self { builder, rounds, turns, turn_seconds, drift: None }
    }

    /// A contender whose one batch outlasts a turn sits out the turns that it has used up.
    fn is_due(&self, round: u32, turn: usize) -> bool {
        let so_far = self.builder.cell.samples.last().filter(|sample| sample.round == round);
        let has_time = so_far.is_none_or(|sample| sample.wall_s < (turn as f64 + 0.5) * self.turn_seconds);
        self.builder.failure.is_none() && round < self.rounds && turn < self.turns && has_time
    }

    fn finish(self, point: &Point, results: &mut Results) -> TimedCell {
        let (is_repeat, mut cell) = (self.builder.is_repeat, self.builder.finish());
        let case = format!("{} on {} cores", point.model.as_deref().unwrap_or_default(), point.threads);
        let check = self.drift.filter(|_| cell.fidelity.is_some()).map(|drift| match drift {
            Ok(drift) => {
                let detail = format!(
                    "{case}: outputs drift by {drift:.3} of the distance between two patches', \
                     where {MOST_DRIFT} is allowed"
                );
                if drift > MOST_DRIFT && cell.status == Status::Measured {
                    (cell.status, cell.reason) = (Status::WrongPixels, Some(detail.clone()));
                }
                Check::judged(drift <= MOST_DRIFT, detail)
            }
            Err(why) => Check::skipped(format!("{case}: {why}")),
        });
        if let Some(check) = check.filter(|_| !is_repeat && cell.contender.route != CEILING) {
            check.save(GateKind::Outputs, &point.fixture, Some(&cell.contender), results);
        }
        TimedCell { cell, is_repeat }
    }
}
