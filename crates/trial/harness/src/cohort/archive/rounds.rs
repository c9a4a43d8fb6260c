//! The interleaved rounds of one unit of an archive's sample.

use slidegate::RouteName;
use slidegate_evidence::{Access, Environment, FETCH, Point, Results, Sample, UnreadableFile, Workload};

use super::slides::SampleSlides;
use crate::cohort::contenders::{self, ContenderSetup};
use crate::cohort::loader_timing::{self, LoaderTiming};
use crate::cohort::storage::best_depth;
use crate::launcher::Launcher;
use crate::process::Process;
use crate::protocol::cohort::{BatchSource, Loaded, LoaderWorkload};
use crate::protocol::storage::{Fetch, Fetched, Location};
use crate::protocol::{Answer, Failure, Request};
use crate::timing::in_round_order;
use crate::units::Task;

pub(super) struct SampleUnit<'a> {
    point: &'a Point,
    launcher: &'a Launcher<'a>,
    slides: SampleSlides<'a>,
    worker: &'a mut Process,
    fetcher: Process,
    /// The reads in flight at which the storage delivers most, once that is known.
    depth: Option<usize>,
    /// The stored bytes of a patch, if the storage's limit is timed.
    patch_bytes: Option<f64>,
    /// A slide that a round has shown to be damaged, which ends the unit.
    damaged: Option<UnreadableFile>,
}

impl<'a> SampleUnit<'a> {
    pub fn new(
        point: &'a Point,
        launcher: &'a Launcher<'a>,
        slides: SampleSlides<'a>,
        worker: &'a mut Process,
    ) -> Self {
        let (experiment, mut fetcher) = (launcher.experiment, launcher.without_gpu());
        // A storage that refuses so many reads at once has no known limit, and the readers are still timed.
        fetcher.is_peer = true;
        let has_limit = point.access == Access::Whole && !point.workload.is_model();
        let patch_bytes =
            slides.bytes_of_a_patch(experiment.matrix.patch, experiment.loader.mpp).filter(|_| has_limit);
        Self { point, launcher, slides, worker, fetcher, depth: None, patch_bytes, damaged: None }
    }

    fn timings(&self, name: &str, environment: &Environment) -> Vec<LoaderTiming> {
        let (point, experiment) = (self.point, self.launcher.experiment);
        let common = loader_timing::workload(point, self.slides.paths(), name, experiment, environment);
        let common = LoaderWorkload { surveys: self.slides.surveys(), ..common };
        let mut timings = Vec::new();
        for who in contenders::of_sample(point, experiment, self.slides.inspected()) {
            let is_openslide =
                who.source == BatchSource::DataLoader || who.route == Some(RouteName::OpenSlide);
            let mut timing = LoaderTiming::new(timings.len(), point, who, &common, environment);
            if is_openslide {
                timing.builder.failure = self.slides.beyond_openslide().map(Failure::unavailable);
            }
            timings.push(timing);
        }
        if self.patch_bytes.is_some() {
            let point = &Point { workload: Workload::Fetch, ..point.clone() };
            let on_host = &LoaderWorkload { device: "cpu".to_owned(), ..common };
            let who = ContenderSetup::peer(FETCH, BatchSource::Loader);
            timings.push(LoaderTiming::new(timings.len(), point, who, on_host, environment));
        }
        timings
    }

    fn fetch(&mut self, timing: &mut LoaderTiming, round: u32, patch_bytes: f64) -> Answer<()> {
        let mut fetch = Fetch {
            paths: timing.workload.paths.clone(),
            location: Location::in_place(self.point.storage),
            patch: None,
            depth: 0,
            threads: self.point.threads,
            seconds: timing.workload.seconds,
            seed: timing.seed_of_round(round),
        };
        fetch.depth = self.depth.map_or_else(|| best_depth(&mut self.fetcher, &fetch), Ok)?;
        self.depth = Some(fetch.depth);
        timing.builder.cell.setting = Some(format!("{} reads in flight", fetch.depth));
        let resident = self.slides.files.evict(&self.launcher.incidents)?;
        let Fetched { bytes, wall_s, cpu_s } = self.fetcher.ask(&Request::Fetch(fetch))?;
        let patches = ((bytes.iter().sum::<u64>() as f64 / patch_bytes).round() as u64).max(1);
        timing.builder.add_round(Sample { round, patches, wall_s, cpu_s }, resident);
        Ok(())
    }

    fn load(&mut self, timing: &mut LoaderTiming, round: u32, environment: &Environment) -> Answer<()> {
        let (experiment, incidents) = (self.launcher.experiment, &self.launcher.incidents);
        if self.worker.id().is_none() {
            loader_timing::begin(self.worker, self.point, experiment, environment)?;
        }
        let resident = self.slides.files.evict(incidents)?;
        let loaded: Loaded = timing.load(self.worker, round, Request::Load, &self.slides, experiment)?;
        if !loaded.skipped.is_empty() {
            self.damaged = self.slides.damage(&loaded.skipped, &timing.workload, !incidents.private);
            let why = "it reports bad data in patches that the CPU reader reads";
            // OpenSlide refuses some tiles that are sound.
            let is_openslide = timing.workload.route.as_deref() == Some(RouteName::OpenSlide.as_str());
            return Err(if is_openslide { Failure::unavailable(why) } else { Failure::failed(why) });
        }
        timing.add_round(round, loaded, resident);
        Ok(())
    }

    /// What stops one contender goes to its timing. The error is what stops them all.
    fn run_rounds(&mut self, timings: &mut [LoaderTiming], environment: &mut Environment) -> Answer<()> {
        let experiment = self.launcher.experiment;
        let begun = loader_timing::begin(self.worker, self.point, experiment, environment)?;
        environment.record_libraries(begun.libraries);
        for round in 0..loader_timing::rounds(self.point, experiment) {
            for timing in in_round_order(timings, round).filter(|timing| timing.is_running()) {
                let outcome = match self
                    .patch_bytes
                    .filter(|_| timing.builder.cell.point.workload == Workload::Fetch)
                {
                    Some(patch_bytes) => self.fetch(timing, round, patch_bytes),
                    None => self.load(timing, round, environment),
                };
                timing.builder.failure = outcome.err();
                if self.damaged.is_some() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Saves the unit's cells, unless one of its slides is damaged. Then it saves nothing, and gives that slide.
    pub fn run(mut self, results: &mut Results) -> Option<UnreadableFile> {
        let name = Task::Cohort(vec![self.point.clone()]).name(&self.point.fixture);
        let mut timings = self.timings(&name, &results.environment);
        let of_all = self.run_rounds(&mut timings, &mut results.environment).err();
        if self.damaged.is_none() {
            for mut timing in timings {
                let cell = &mut timing.builder.cell;
                cell.resident = cell.resident.filter(|_| !cell.point.storage.is_server());
                timing.save(of_all.as_ref(), &name, results);
            }
        }
        self.damaged
    }
}
