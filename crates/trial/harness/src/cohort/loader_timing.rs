//! One contender at one point of a cohort: what it is asked to read, its rounds, and the check of their pixels.

use anyhow::Result;
use serde::de::DeserializeOwned;
use slidegate_evidence::{
    Access, Environment, GateKind, Point, Results, Role, Sample, Status, Tolerance, Workload,
};

use super::contenders::ContenderSetup;

use crate::cell_builder::CellBuilder;
use crate::fidelity::{self, Errors, ErrorsByTolerance};
use crate::gates::Check;
use crate::process::Process;
use crate::protocol::cohort::{
    BatchSource, Begin, Begun, Load, Loaded, LoaderWorkload, ModelSetup, SampledPatch,
};
use crate::protocol::models::Device;
use crate::protocol::{Answer, Failure, Request};
use crate::timing::TENSOR_SIDE;
use crate::{Experiment, derive_seed};

/// The patches of each turn that are checked.
const CHECKED: usize = 32;
/// An epoch is long enough for all the rounds at this many patches a second, which is more than the bus carries.
const FASTEST: f64 = 600_000.0;

/// Slides whose right pixels are known.
pub(super) trait ExpectedPixels {
    /// How far each patch of `sample` in `pixels` is from what `timing` should give, and the tolerance of its slide.
    fn compare(
        &self,
        sample: &[SampledPatch],
        pixels: &[u8],
        timing: &LoaderTiming,
        experiment: &Experiment,
    ) -> Result<Vec<(Tolerance, Errors)>>;
}

/// Where the batches of a point go.
fn device(point: &Point, experiment: &Experiment, environment: &Environment) -> String {
    let on_gpu = match point.workload.is_model() {
        true => experiment.models.device == Device::Cuda,
        false => environment.no_gpu.is_none(),
    };
    if on_gpu { "cuda:0" } else { "cpu" }.to_owned()
}

pub(super) fn rounds(point: &Point, experiment: &Experiment) -> u32 {
    if point.workload.is_model() { experiment.models.rounds } else { experiment.loader.rounds }
}

/// What every contender reads at `point`, with all of `paths` in one loader. `unit` gives it a seed of its own.
pub(super) fn workload(
    point: &Point,
    paths: Vec<std::path::PathBuf>,
    unit: &str,
    experiment: &Experiment,
    environment: &Environment,
) -> LoaderWorkload {
    let Experiment { loader, models, matrix, seed, .. } = experiment;
    let seconds = if point.workload.is_model() { models.round_seconds } else { loader.round_seconds };
    let batches = FASTEST * seconds * f64::from(rounds(point, experiment) + 1) / point.batch as f64;
    LoaderWorkload {
        groups: vec![(0..point.slides).collect()],
        paths,
        turns: 1,
        shuffled: point.access == Access::Shuffled,
        patch: matrix.patch,
        mpp: (point.access == Access::Whole).then_some(loader.mpp),
        tensor: (point.workload != Workload::Decode).then_some(TENSOR_SIDE),
        surveys: Vec::new(),
        batch: point.batch,
        threads: point.threads,
        device: device(point, experiment, environment),
        route: None,
        decoder: None,
        seconds,
        epoch_batches: (batches as usize).min(1 << 16),
        checked: CHECKED,
        seed: derive_seed(*seed, format!("{unit}/{}", point.slides)),
    }
}

/// Confines the worker to a unit's cores, and readies its model. What goes wrong is no contender's fault.
pub(super) fn begin(
    worker: &mut Process,
    point: &Point,
    experiment: &Experiment,
    environment: &Environment,
) -> Answer<Begun> {
    let device = device(point, experiment, environment);
    if let Some(why) = environment.no_gpu.as_ref().filter(|_| device != "cpu") {
        return Err(Failure::unavailable(format!("the models need a GPU: {why}")));
    }
    let model = experiment.models.at(point).map(|model| ModelSetup {
        name: model.0.clone(),
        train: point.workload == Workload::Train,
        seed: experiment.seed,
        batch: point.batch,
        size: TENSOR_SIDE,
    });
    worker.ask(&Request::Begin(Begin { threads: point.threads, device, model })).map_err(|failure| {
        if !failure.unavailable && (!point.workload.is_model() || worker.id().is_none()) {
            worker.record_system_failure(&format!(
                "the loader's process could not be made ready: {}",
                failure.error
            ));
        }
        Failure::unavailable(failure.error)
    })
}

pub(super) struct LoaderTiming {
    /// The number by which the worker knows this timing, until the unit ends.
    id: usize,
    pub source: BatchSource,
    pub workload: LoaderWorkload,
    pub builder: CellBuilder,
    errors: ErrorsByTolerance,
}

impl LoaderTiming {
    /// `common` is what all the contenders read, and `id` differs from that of each of the unit's other timings.
    pub fn new(
        id: usize,
        point: &Point,
        who: ContenderSetup,
        common: &LoaderWorkload,
        environment: &Environment,
    ) -> Self {
        let route = who.route.map(|route| route.to_string());
        let workload = LoaderWorkload { route, decoder: who.decoder, ..common.clone() };
        let mut builder = CellBuilder::new(point, who.contender, &environment.machine);
        let ends_on_host = workload.device == "cpu" || who.source == BatchSource::DataLoader;
        builder.cell.output = Some(if ends_on_host { "host" } else { "device" }.to_owned());
        builder.failure =
            environment.no_gpu.as_ref().filter(|_| who.decoder.is_some()).map(Failure::unavailable);
        Self { id, source: who.source, workload, builder, errors: ErrorsByTolerance::default() }
    }

    pub fn is_running(&self) -> bool {
        self.builder.failure.is_none()
    }

    pub fn seed_of_round(&self, round: u32) -> u64 {
        derive_seed(self.workload.seed, round)
    }

    /// Has `worker` read one round, and checks the sample of its pixels. `request` wraps the message.
    pub fn load<T: DeserializeOwned + AsRef<Loaded>>(
        &mut self,
        worker: &mut Process,
        round: u32,
        request: impl FnOnce(Load) -> Request,
        slides: &impl ExpectedPixels,
        experiment: &Experiment,
    ) -> Answer<T> {
        let workload = self.workload.clone();
        let room = workload.turns * workload.checked * workload.patch_bytes();
        let (seed, pixels) = (self.seed_of_round(round), worker.pixel_path(room)?);
        // Contenders read the same patches, and one that writes none must not pass on another's.
        worker.pixels(room)?.fill(0);
        let load = Load { id: self.id, reader: self.source, workload, seed, pixels };
        let answer: T = worker.ask(&request(load)).inspect_err(|failure| {
            // After a fault in CUDA, only a new process can go on.
            if !failure.unavailable {
                worker.end();
            }
        })?;
        let compared = slides.compare(&answer.as_ref().sample, worker.pixels(room)?, self, experiment);
        for (tolerance, errors) in compared.map_err(Failure::failed)? {
            self.errors.add(tolerance, errors);
        }
        Ok(answer)
    }

    /// Adds a round, with the share of the slides that was in the page cache before it.
    pub fn add_round(&mut self, round: u32, loaded: Loaded, resident: f64) {
        let Loaded { patches, wall_s, cpu_s, setting, .. } = loaded;
        self.builder.add_round(Sample { round, patches, wall_s, cpu_s }, resident);
        self.builder.cell.setting = setting;
    }

    /// Saves the cell, under the failure `of_all` if that ended the unit. A route of ours that gives wrong pixels, or
    /// fails, also fails a gate, which names the `case`.
    pub fn save(mut self, of_all: Option<&Failure>, case: &str, results: &mut Results) {
        self.builder.failure = self.builder.failure.or(of_all.cloned());
        let has_pixels = !self.builder.cell.contender.is_limit();
        let cell = self.builder.finish_with(has_pixels.then(|| self.errors.fidelity()));
        if cell.contender.role != Role::Peer && cell.status != Status::Unavailable {
            let found = cell.reason.clone().or(cell.fidelity.as_ref().map(fidelity::describe));
            let check = Check::judged(
                cell.status == Status::Measured,
                format!("{case}: {}", found.unwrap_or_default()),
            );
            check.save(GateKind::Pixels, &cell.point.fixture, Some(&cell.contender), results);
        }
        results.cells.push(cell);
    }
}
