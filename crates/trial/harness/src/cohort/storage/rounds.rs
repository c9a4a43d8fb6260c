//! The interleaved rounds of one unit of the storage trial.

use slidegate_evidence::{
    Access, Environment, FETCH, PageCache, Point, Results, Sample, Storage, StorageTraffic, TIFFSLIDE,
    Workload,
};

use super::limit::best_depth;
use super::source::ServedSlides;
use crate::cohort::contenders::{self, ContenderSetup};
use crate::cohort::loader_timing::{self, LoaderTiming};
use crate::cohort::slides::CohortSlides;
use crate::experiment::cohort::CohortPlan;
use crate::launcher::Launcher;
use crate::process::Process;
use crate::protocol::cohort::{BatchSource, Begin, Begun, LoaderWorkload};
use crate::protocol::storage::{Fetch, Fetched, LoadFrom, LoadedFrom, Location, Served};
use crate::protocol::{Answer, Request};
use crate::timing::in_round_order;
use crate::units::Task;

#[derive(Clone, Copy, PartialEq)]
enum StorageReader {
    Loader,
    Tiffslide,
    /// The `fetch` workload, with its best depth once that is known.
    Limit(Option<usize>),
}

/// One contender on one source.
struct StorageTiming {
    reader: StorageReader,
    /// An index into the unit's points.
    source: usize,
    inner: LoaderTiming,
}

/// What a round of any reader comes to.
struct StorageRound {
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
            fetcher: launcher.without_gpu(),
            points,
            launcher,
            plan,
            slides,
            loader,
        }
    }

    /// All the slides go to one loader, so a pass over them is far longer than a round.
    fn timings(&self, environment: &Environment) -> Vec<StorageTiming> {
        let experiment = self.launcher.experiment;
        let common = loader_timing::workload(
            &self.points[0],
            self.slides.paths(),
            &self.name,
            experiment,
            environment,
        );
        let peer = |name| ContenderSetup::peer(name, BatchSource::Loader);
        let mut timings = Vec::new();
        for (source, point) in self.points.iter().enumerate() {
            let mut add = |reader, point: &Point, who, workload: &LoaderWorkload| {
                let inner = LoaderTiming::new(timings.len(), point, who, workload, environment);
                timings.push(StorageTiming { reader, source, inner });
            };
            for who in contenders::at(point, experiment, self.plan, false) {
                add(StorageReader::Loader, point, who, &common);
            }
            let on_host = LoaderWorkload { device: "cpu".to_owned(), ..common.clone() };
            let fetch = Point { workload: Workload::Fetch, ..point.clone() };
            add(StorageReader::Limit(None), &fetch, peer(FETCH), &on_host);
            if experiment.peers().any(|(name, _)| name == TIFFSLIDE) {
                // tiffslide reads the stored pixels of each patch, and is spared resampling them.
                let patch = self.slides.stored_side(common.patch, common.mpp);
                let workload = LoaderWorkload { patch, mpp: None, tensor: None, ..on_host };
                add(StorageReader::Tiffslide, point, peer(TIFFSLIDE), &workload);
            }
        }
        timings
    }

    fn fetch(&mut self, timing: &mut StorageTiming, location: &Location, seed: u64) -> Answer<StorageRound> {
        let workload = &timing.inner.workload;
        let mut fetch = Fetch {
            paths: workload.paths.clone(),
            location: location.clone(),
            patch: workload.shuffled.then_some(workload.patch),
            depth: 0,
            threads: workload.threads,
            seconds: workload.seconds,
            seed,
        };
        fetch.depth = match timing.reader {
            StorageReader::Limit(Some(depth)) => depth,
            _ => best_depth(&mut self.fetcher, &fetch)?,
        };
        timing.reader = StorageReader::Limit(Some(fetch.depth));
        let setting = Some(format!("{} reads in flight", fetch.depth));
        let Fetched { bytes, wall_s, cpu_s } = self.fetcher.ask(&Request::Fetch(fetch))?;
        let patches_by_slide =
            bytes.iter().zip(&self.tile_bytes).map(|(&all, each)| all as f64 / each).collect();
        Ok(StorageRound { patches_by_slide, wall_s, cpu_s, served: None, setting })
    }

    fn load(&mut self, timing: &mut StorageTiming, location: &Location, number: u32) -> Answer<StorageRound> {
        let worker =
            if timing.reader == StorageReader::Loader { &mut *self.loader } else { &mut self.tiffslide };
        let workload = &timing.inner.workload;
        if worker.id().is_none() {
            begin(worker, workload.threads, &workload.device)?;
        }
        let request = |load| Request::LoadFrom(LoadFrom { load, location: location.clone() });
        let LoadedFrom { loaded, patches_by_slide, served } =
            timing.inner.load(worker, number, request, self.slides, self.launcher.experiment)?;
        Ok(StorageRound {
            patches_by_slide,
            wall_s: loaded.wall_s,
            cpu_s: loaded.cpu_s,
            served,
            setting: loaded.setting,
        })
    }

    fn round(
        &mut self,
        timing: &mut StorageTiming,
        location: &Location,
        number: u32,
        resident: f64,
    ) -> Answer<()> {
        let round = match timing.reader {
            StorageReader::Limit(_) => self.fetch(timing, location, timing.inner.seed_of_round(number))?,
            _ => self.load(timing, location, number)?,
        };
        let patches = (round.patches_by_slide.iter().sum::<f64>().round() as u64).max(1);
        timing
            .inner
            .builder
            .add_round(Sample { round: number, patches, wall_s: round.wall_s, cpu_s: round.cpu_s }, resident);
        let cell = &mut timing.inner.builder.cell;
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

    /// What stops one contender goes to its timing. The error is what stops them all.
    fn run_rounds(&mut self, timings: &mut [StorageTiming], device: &str) -> Answer<()> {
        let (experiment, paths) = (self.launcher.experiment, self.slides.paths());
        begin(self.loader, self.points[0].threads, device).inspect_err(|failure| {
            self.loader.record_system_failure(&format!(
                "the loader's process could not be made ready: {}",
                failure.error
            ));
        })?;
        let serve = |point| ServedSlides::serve(&paths, point, self.launcher.without_gpu());
        let sources: Vec<_> = self.points.iter().map(serve).collect();
        for number in 0..experiment.loader.rounds {
            let resident = self.slides.files.set_page_cache(PageCache::Warm, self.loader.incidents())?;
            for timing in in_round_order(timings, number).filter(|timing| timing.inner.is_running()) {
                if timing.reader == StorageReader::Tiffslide && number >= experiment.matrix.fewer_rounds {
                    continue;
                }
                timing.inner.builder.failure = match &sources[timing.source] {
                    Ok(source) => self.round(timing, &source.location, number, resident).err(),
                    Err(failure) => Some(failure.clone()),
                };
            }
        }
        Ok(())
    }

    pub fn run(mut self, results: &mut Results) {
        let device = if results.environment.no_gpu.is_none() { "cuda:0" } else { "cpu" };
        let mut timings = self.timings(&results.environment);
        let of_all = self.run_rounds(&mut timings, device).err();
        for StorageTiming { inner, .. } in timings {
            let Point { storage, latency_ms, .. } = inner.builder.cell.point;
            inner.save(of_all.as_ref(), &format!("{}/{storage}-{latency_ms}-ms", self.name), results);
        }
    }
}

/// Confines a Python worker to its cores, and closes the readers of its last unit.
fn begin(worker: &mut Process, threads: usize, device: &str) -> Answer<Begun> {
    worker.ask(&Request::Begin(Begin { threads, device: device.to_owned(), model: None }))
}
