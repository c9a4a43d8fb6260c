//! The interleaved rounds of one unit of a cohort.

use slidegate_evidence::{
    Access, Cell, Environment, GateKind, PageCache, Point, Results, Role, Status, Workload,
};

use super::contenders::{self, CohortContender};
use super::slides::{CohortSlides, patch_bytes};
use crate::experiment::cohort::CohortPlan;
use crate::fidelity::{self, ErrorsByTolerance};
use crate::gates::Check;
use crate::process::Process;
use crate::protocol::cohort::{BatchSource, Begin, Begun, Load, Loaded, LoaderWorkload, ModelSetup};
use crate::protocol::models::Device;
use crate::protocol::{Answer, Failure, Request};
use crate::tally::Tally;
use crate::timing::{TENSOR_SIDE, in_turn};
use crate::units::Task;
use crate::{Experiment, derive_seed};
use slidegate_evidence::Sample;

/// The patches of each turn that are checked.
pub(super) const CHECKED: usize = 32;
/// An epoch is long enough for all the rounds at this many patches a second, which is more than the bus carries.
const FASTEST: f64 = 600_000.0;

/// One contender at one point.
struct Entry {
    id: usize,
    source: BatchSource,
    workload: LoaderWorkload,
    tally: Tally,
    errors: ErrorsByTolerance,
}

pub(super) struct Unit<'a> {
    points: &'a [Point],
    experiment: &'a Experiment,
    plan: &'a CohortPlan,
    slides: &'a mut CohortSlides,
    worker: &'a mut Process,
    /// Why there is no GPU.
    no_gpu: Option<String>,
    name: String,
}

impl<'a> Unit<'a> {
    /// The points differ only in their number of slides.
    pub fn new(
        points: &'a [Point],
        experiment: &'a Experiment,
        plan: &'a CohortPlan,
        slides: &'a mut CohortSlides,
        worker: &'a mut Process,
        environment: &Environment,
    ) -> Self {
        let name = Task::Cohort(points.to_vec()).name(&plan.name);
        Self { points, experiment, plan, slides, worker, no_gpu: environment.no_gpu.clone(), name }
    }

    fn has_model(&self) -> bool {
        self.points[0].workload.is_model()
    }

    fn device(&self) -> String {
        let on_gpu = if self.has_model() {
            self.experiment.models.device == Device::Cuda
        } else {
            self.no_gpu.is_none()
        };
        if on_gpu { "cuda:0" } else { "cpu" }.to_owned()
    }

    fn rounds(&self) -> u32 {
        if self.has_model() { self.experiment.models.rounds } else { self.experiment.loader.rounds }
    }

    fn workload(&self, point: &Point, who: &CohortContender) -> LoaderWorkload {
        let Experiment { loader, models, matrix, seed, .. } = self.experiment;
        let seconds = if self.has_model() { models.round_seconds } else { loader.round_seconds };
        let groups = self.plan.groups(point);
        let batches = FASTEST * seconds * f64::from(self.rounds() + 1) / point.batch as f64;
        LoaderWorkload {
            paths: self.slides.paths(),
            // Each turn starts and stops the reads, so rates that are compared must have as many turns.
            turns: if self.has_model() { groups.len() } else { self.plan.kinds.len() },
            epoch_batches: (batches as usize).min(1 << 16) / groups.len(),
            groups,
            shuffled: point.access == Access::Shuffled,
            patch: matrix.patch,
            mpp: (point.access == Access::Whole).then_some(loader.mpp),
            tensor: (point.workload != Workload::Decode).then_some(TENSOR_SIDE),
            min_tissue: self.slides.min_tissue,
            batch: point.batch,
            threads: point.threads,
            device: self.device(),
            route: who.route.map(|route| route.to_string()),
            decoder: who.decoder,
            seconds,
            checked: CHECKED,
            seed: derive_seed(*seed, format!("{}/{}", self.name, point.slides)),
        }
    }

    fn entries(&self, machine: &str) -> Vec<Entry> {
        let mut entries = Vec::new();
        for point in self.points {
            for who in contenders::at(point, self.experiment, self.plan, self.no_gpu.is_none()) {
                let (workload, mut tally) =
                    (self.workload(point, &who), Tally::new(point, who.contender, machine));
                let ends_on_host = workload.device == "cpu" || who.source == BatchSource::DataLoader;
                tally.cell.output = Some(if ends_on_host { "host" } else { "device" }.to_owned());
                tally.failure =
                    self.no_gpu.as_ref().filter(|_| who.decoder.is_some()).map(Failure::unavailable);
                let errors = ErrorsByTolerance::default();
                entries.push(Entry { id: entries.len(), source: who.source, workload, tally, errors });
            }
        }
        entries
    }

    /// Confines the worker to the unit's cores, and readies its model. What goes wrong is no contender's fault.
    fn begin(&mut self) -> Answer<Begun> {
        let (point, models, device) = (&self.points[0], &self.experiment.models, self.device());
        if let Some(why) = self.no_gpu.as_ref().filter(|_| device != "cpu") {
            return Err(Failure::unavailable(format!("the models need a GPU: {why}")));
        }
        let model = models.at(point).map(|model| ModelSetup {
            name: model.0.clone(),
            train: point.workload == Workload::Train,
            seed: self.experiment.seed,
            batch: point.batch,
            size: TENSOR_SIDE,
        });
        self.worker.ask(&Request::Begin(Begin { threads: point.threads, device, model })).map_err(|failure| {
            if !failure.unavailable && (!self.has_model() || self.worker.id().is_none()) {
                self.worker
                    .spoil(&format!("the loader's process could not be made ready: {}", failure.error));
            }
            Failure::unavailable(failure.error)
        })
    }

    fn round(&mut self, entry: &mut Entry, round: u32, resident: f64) -> Answer<()> {
        if self.worker.id().is_none() {
            self.begin()?;
        }
        let workload = &entry.workload;
        let room = workload.turns * workload.checked * patch_bytes(workload);
        let load = Load {
            id: entry.id,
            reader: entry.source,
            workload: workload.clone(),
            seed: derive_seed(workload.seed, round),
            pixels: self.worker.pixel_path(room)?,
        };
        // Contenders read the same patches, and one that writes none must not pass on another's.
        self.worker.pixels(room)?.fill(0);
        let loaded: Loaded = self.worker.ask(&Request::Load(load)).inspect_err(|failure| {
            // After a fault in CUDA, only a new process can go on.
            if !failure.unavailable {
                self.worker.end();
            }
        })?;
        let compared =
            self.slides.compare(&loaded.sample, self.worker.pixels(room)?, workload, self.experiment);
        for (tolerance, errors) in compared.map_err(Failure::failed)? {
            entry.errors.add(tolerance, errors);
        }
        let Loaded { patches, wall_s, cpu_s, .. } = loaded;
        entry.tally.add_round(Sample { round, patches, wall_s, cpu_s }, resident);
        entry.tally.cell.setting = loaded.setting;
        Ok(())
    }

    /// What stops one contender goes to its entry. The error is what stops them all.
    fn run_rounds(&mut self, entries: &mut [Entry], environment: &mut Environment) -> Answer<()> {
        environment.record_libraries(self.begin()?.libraries);
        for round in 0..self.rounds() {
            let resident = self.slides.files.settle(PageCache::Warm, self.worker.incidents())?;
            for entry in in_turn(entries, round).filter(|entry| entry.tally.failure.is_none()) {
                entry.tally.failure = self.round(entry, round, resident).err();
            }
        }
        Ok(())
    }

    pub fn run(mut self, results: &mut Results) {
        let mut entries = self.entries(&results.environment.machine);
        let of_all = self.run_rounds(&mut entries, &mut results.environment).err();
        for mut entry in entries {
            entry.tally.failure = entry.tally.failure.or(of_all.clone());
            let cell = entry.finish();
            save_gate(&cell, &format!("{}/slides-{}", self.name, cell.point.slides), results);
            results.cells.push(cell);
        }
    }
}

/// A route of ours that gives wrong pixels, or fails, fails the run.
pub(super) fn save_gate(cell: &Cell, case: &str, results: &mut Results) {
    if cell.contender.role == Role::Peer || cell.status == Status::Unavailable {
        return;
    }
    let found = cell.reason.clone().or(cell.fidelity.as_ref().map(fidelity::describe)).unwrap_or_default();
    let detail = format!("{case}: {found}");
    let check = Check::judged(cell.status == Status::Measured, detail);
    check.save(GateKind::Pixels, &cell.point.fixture, Some(&cell.contender), results);
}

impl Entry {
    fn finish(self) -> Cell {
        // The ceiling reads no slide.
        let fidelity = (self.source != BatchSource::Ceiling).then(|| self.errors.fidelity());
        self.tally.finish_with(fidelity)
    }
}
