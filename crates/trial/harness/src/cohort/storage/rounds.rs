//! The interleaved rounds of one unit of the storage trial.

use slidegate_evidence::{
    Access, Contender, FETCH, PageCache, Point, Results, Role, Sample, Storage, StorageTraffic, TIFFSLIDE,
    Workload,
};

use super::limit::best_depth;
use super::source::Source;
use crate::cohort::contenders::{self, CohortContender};
use crate::cohort::rounds::{CHECKED, save_gate};
use crate::cohort::slides::{CohortSlides, patch_bytes};
use crate::experiment::cohort::CohortPlan;
use crate::fidelity::ErrorsByTolerance;
use crate::launcher::Launcher;
use crate::process::Process;
use crate::protocol::cohort::{BatchSource, Begin, Begun, Load, LoaderWorkload};
use crate::protocol::storage::{Fetch, Fetched, LoadFrom, LoadedFrom, Location, Served};
use crate::protocol::{Answer, Failure, Request};
use crate::seed::derive_seed;
use crate::tally::Tally;
use crate::timing::{TENSOR_SIDE, in_turn};
use crate::units::Task;

/// An epoch is long enough for all the rounds at this many patches a second.
const FASTEST: f64 = 300_000.0;

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Loader,
    Tiffslide,
    /// The `fetch` workload, with its best depth once that is known.
    Limit(Option<usize>),
}

/// One contender on one source.
struct Entry {
    id: usize,
    reader: Reader,
    /// An index into the unit's points.
    source: usize,
    workload: LoaderWorkload,
    tally: Tally,
    errors: ErrorsByTolerance,
}

/// What a round of any reader comes to.
struct Round {
    patches_by_slide: Vec<f64>,
    wall_s: f64,
    cpu_s: f64,
    served: Option<Served>,
    setting: Option<String>,
}

pub(super) struct StorageUnit<'a> {
    points: &'a [Point],
    launcher: &'a Launcher<'a>,
    plan: &'a CohortPlan,
    slides: &'a mut CohortSlides,
    loader: &'a mut Process,
    tiffslide: Process,
    fetcher: Process,
    name: String,
    /// The stored bytes that a patch of each slide needs, on average.
    tile_bytes: Vec<f64>,
}

fn peer(name: &str) -> Contender {
    Contender { route: name.to_owned(), decoder: None, role: Role::Peer }
}

impl<'a> StorageUnit<'a> {
    pub fn new(
        points: &'a [Point],
        launcher: &'a Launcher<'a>,
        plan: &'a CohortPlan,
        slides: &'a mut CohortSlides,
        loader: &'a mut Process,
    ) -> Self {
        let experiment = launcher.experiment;
        let mpp = (points[0].access == Access::Whole).then_some(experiment.loader.mpp);
        Self {
            name: Task::Cohort(points.to_vec()).name(&plan.name),
            tile_bytes: slides.tile_bytes_of_a_patch(experiment.matrix.patch, mpp),
            tiffslide: launcher.tiffslide_on_cohorts(),
            fetcher: launcher.ours(None, None, true),
            points,
            launcher,
            plan,
            slides,
            loader,
        }
    }

    /// All the slides go to one loader, so a pass over them is far longer than a round.
    fn workload(&self, device: &str) -> LoaderWorkload {
        let (experiment, point) = (self.launcher.experiment, &self.points[0]);
        let (loader, is_whole) = (&experiment.loader, point.access == Access::Whole);
        let batches = FASTEST * loader.round_seconds * f64::from(loader.rounds + 2) / point.batch as f64;
        LoaderWorkload {
            paths: self.slides.paths(),
            groups: vec![(0..point.slides).collect()],
            turns: 1,
            shuffled: !is_whole,
            patch: experiment.matrix.patch,
            mpp: is_whole.then_some(loader.mpp),
            tensor: is_whole.then_some(TENSOR_SIDE),
            min_tissue: self.slides.min_tissue,
            batch: point.batch,
            threads: point.threads,
            device: device.to_owned(),
            route: None,
            decoder: None,
            seconds: loader.round_seconds,
            epoch_batches: (batches as usize).min(1 << 16),
            checked: CHECKED,
            seed: derive_seed(experiment.seed, &self.name),
        }
    }

    fn entries(&self, device: &str, results: &Results) -> Vec<Entry> {
        let (experiment, environment) = (self.launcher.experiment, &results.environment);
        let common = self.workload(device);
        let mut entries = Vec::new();
        for (source, point) in self.points.iter().enumerate() {
            let mut add = |reader, point: &Point, contender, workload: LoaderWorkload| {
                let mut tally = Tally::new(point, contender, &environment.machine);
                tally.cell.output = Some(if workload.device == "cpu" { "host" } else { "device" }.to_owned());
                let no_gpu = environment.no_gpu.as_ref().filter(|_| workload.decoder.is_some());
                tally.failure = no_gpu.map(Failure::unavailable);
                let errors = ErrorsByTolerance::default();
                entries.push(Entry { id: entries.len(), reader, source, workload, tally, errors });
            };
            for CohortContender { contender, route, decoder, .. } in
                contenders::at(point, experiment, self.plan, false)
            {
                let route = route.map(|route| route.to_string());
                add(Reader::Loader, point, contender, LoaderWorkload { route, decoder, ..common.clone() });
            }
            let on_host = LoaderWorkload { device: "cpu".to_owned(), ..common.clone() };
            let fetch = Point { workload: Workload::Fetch, ..point.clone() };
            add(Reader::Limit(None), &fetch, peer(FETCH), on_host.clone());
            if experiment.peers().any(|(name, _)| name == TIFFSLIDE) {
                // It reads the stored pixels of each patch, and is spared resampling them.
                let patch = self.slides.stored_side(common.patch, common.mpp);
                let workload = LoaderWorkload { patch, mpp: None, tensor: None, ..on_host };
                add(Reader::Tiffslide, point, peer(TIFFSLIDE), workload);
            }
        }
        entries
    }

    fn fetch(&mut self, entry: &mut Entry, location: &Location, seed: u64) -> Answer<Round> {
        let workload = &entry.workload;
        let mut fetch = Fetch {
            paths: workload.paths.clone(),
            location: location.clone(),
            patch: workload.shuffled.then_some(workload.patch),
            depth: 0,
            threads: workload.threads,
            seconds: workload.seconds,
            seed,
        };
        fetch.depth = match entry.reader {
            Reader::Limit(Some(depth)) => depth,
            _ => best_depth(&mut self.fetcher, &fetch)?,
        };
        entry.reader = Reader::Limit(Some(fetch.depth));
        let setting = Some(format!("{} reads in flight", fetch.depth));
        let Fetched { bytes, wall_s, cpu_s } = self.fetcher.ask(&Request::Fetch(fetch))?;
        let patches_by_slide =
            bytes.iter().zip(&self.tile_bytes).map(|(&all, each)| all as f64 / each).collect();
        Ok(Round { patches_by_slide, wall_s, cpu_s, served: None, setting })
    }

    fn load(&mut self, entry: &mut Entry, location: &Location, seed: u64) -> Answer<Round> {
        let worker = if entry.reader == Reader::Loader { &mut *self.loader } else { &mut self.tiffslide };
        let workload = &entry.workload;
        if worker.id().is_none() {
            begin(worker, workload.threads, &workload.device)?;
        }
        let room = workload.checked * patch_bytes(workload);
        let pixels = worker.pixel_path(room)?;
        // Contenders read the same patches, and one that writes none must not pass on another's.
        worker.pixels(room)?.fill(0);
        let load =
            Load { id: entry.id, reader: BatchSource::Loader, workload: workload.clone(), seed, pixels };
        let request = Request::LoadFrom(LoadFrom { load, location: location.clone() });
        let LoadedFrom { loaded, patches_by_slide, served } =
            worker.ask(&request).inspect_err(|failure| {
                // After a fault in CUDA, only a new process can go on.
                if !failure.unavailable {
                    worker.end();
                }
            })?;
        let compared =
            self.slides.compare(&loaded.sample, worker.pixels(room)?, workload, self.launcher.experiment);
        for (tolerance, errors) in compared.map_err(Failure::failed)? {
            entry.errors.add(tolerance, errors);
        }
        Ok(Round {
            patches_by_slide,
            wall_s: loaded.wall_s,
            cpu_s: loaded.cpu_s,
            served,
            setting: loaded.setting,
        })
    }

    fn round(&mut self, entry: &mut Entry, location: &Location, number: u32, resident: f64) -> Answer<()> {
        let seed = derive_seed(entry.workload.seed, number);
        let round = match entry.reader {
            Reader::Limit(_) => self.fetch(entry, location, seed)?,
            _ => self.load(entry, location, seed)?,
        };
        let patches = (round.patches_by_slide.iter().sum::<f64>().round() as u64).max(1);
        entry
            .tally
            .add_round(Sample { round: number, patches, wall_s: round.wall_s, cpu_s: round.cpu_s }, resident);
        let cell = &mut entry.tally.cell;
        cell.setting = round.setting;
        // It is the mirror's copy that is resident, and not the reader's.
        cell.resident = cell.resident.filter(|_| location.storage == Storage::Local);
        if let Some(served) = round.served {
            let needed =
                round.patches_by_slide.iter().zip(&self.tile_bytes).map(|(count, each)| count * each);
            let traffic = cell.traffic.get_or_insert_with(StorageTraffic::default);
            traffic.tile_bytes += needed.sum::<f64>().round() as u64;
            traffic.fetched_bytes += served.bytes;
            traffic.reads += served.reads;
        }
        Ok(())
    }

    /// What stops one contender goes to its entry. The error is what stops them all.
    fn run_rounds(&mut self, entries: &mut [Entry], device: &str) -> Answer<()> {
        let (experiment, paths) = (self.launcher.experiment, self.slides.paths());
        begin(self.loader, self.points[0].threads, device).inspect_err(|failure| {
            self.loader.spoil(&format!("the loader's process could not be made ready: {}", failure.error));
        })?;
        let serve = |point| Source::serve(&paths, point, self.launcher.ours(None, None, true));
        let sources: Vec<_> = self.points.iter().map(serve).collect();
        for number in 0..experiment.loader.rounds {
            let resident = self.slides.files.settle(PageCache::Warm, self.loader.incidents())?;
            for entry in in_turn(entries, number).filter(|entry| entry.tally.failure.is_none()) {
                if entry.reader == Reader::Tiffslide && number >= experiment.matrix.fewer_rounds {
                    continue;
                }
                entry.tally.failure = match &sources[entry.source] {
                    Ok(source) => self.round(entry, &source.location, number, resident).err(),
                    Err(failure) => Some(failure.clone()),
                };
            }
        }
        Ok(())
    }

    pub fn run(mut self, results: &mut Results) {
        let device = if results.environment.no_gpu.is_none() { "cuda:0" } else { "cpu" };
        let mut entries = self.entries(device, results);
        let of_all = self.run_rounds(&mut entries, device).err();
        for Entry { reader, mut tally, errors, .. } in entries {
            tally.failure = tally.failure.or(of_all.clone());
            let has_pixels = !matches!(reader, Reader::Limit(_));
            let cell = tally.finish_with(has_pixels.then(|| errors.fidelity()));
            let case = format!("{}/{}-{}-ms", self.name, cell.point.storage, cell.point.latency_ms);
            save_gate(&cell, &case, results);
            results.cells.push(cell);
        }
    }
}

/// Confines a Python worker to its cores, and closes the readers of its last unit.
fn begin(worker: &mut Process, threads: usize, device: &str) -> Answer<Begun> {
    worker.ask(&Request::Begin(Begin { threads, device: device.to_owned(), model: None }))
}
