//! A trial on a team's own slides: the stock of all of them, and a sample of each kind, timed where it lies.
//!
//! `stock` opens every slide, `sample` draws from each kind and finds tissue, `slides` knows a sample's pixels, and
//! `rounds` times one unit. The sample's slides go through the gates one by one, as any slide of the user's does.

mod rounds;
mod sample;
mod slides;
mod stock;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use slidegate_evidence::{Access, Archive, PageCache, Point, Results, UnreadableFile, Workload};
use slidegate_storage::is_address;

use self::rounds::SampleUnit;
pub(crate) use self::sample::KindSample;
use self::sample::Sampler;
use self::slides::SampleSlides;
use self::stock::UnreadableList;
use crate::Experiment;
use crate::launcher::Launcher;
use crate::process::Process;
use crate::progress::Progress;
use crate::user_slides::UserSlide;

/// The stock of an archive, and the sample of each of its kinds.
pub(crate) struct SampledArchive {
    pub stock: Archive,
    pub samples: Vec<KindSample>,
}

impl SampledArchive {
    /// Opens every slide at `roots` and under them. `tell` hears which slide each neutral name stands for.
    pub fn take(
        roots: &[PathBuf],
        experiment: &Experiment,
        disclose: bool,
        stop: &AtomicBool,
        tell: &mut dyn FnMut(&str),
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Self> {
        let mut unreadable = UnreadableList { files: Vec::new(), disclose, tell };
        let kinds = stock::take(roots, experiment, stop, &mut unreadable, progress)?;
        let mut sampler = Sampler { experiment, stop, unreadable, names: HashSet::new() };
        let (mut stocks, mut samples, total) = (Vec::new(), Vec::new(), kinds.len());
        for (done, slides) in kinds.into_iter().enumerate() {
            progress(Progress { done, total, unit: "finding tissue on a sample of each kind", left: None });
            if let Some((stock, sample)) = sampler.sample(slides)? {
                stocks.push(stock);
                samples.push(sample);
            }
        }
        ensure!(!stop.load(Ordering::Relaxed), "stopped while taking stock");
        let unreadable = sampler.unreadable.files;
        ensure!(!samples.is_empty() || !unreadable.is_empty(), "there is no slide in what --slide names");
        ensure!(!samples.is_empty(), "no slide can be read, for the reasons given above");
        Ok(Self { stock: Archive { mpp: experiment.loader.mpp, kinds: stocks, unreadable }, samples })
    }

    /// A text that changes when slides are added or removed, or when a sampled one changes.
    pub fn identity(&self) -> String {
        let kinds = self.stock.kinds.iter().map(|kind| (&kind.name, kind.slides, kind.bytes));
        let sampled = self.samples.iter().flat_map(|sample| &sample.slides).map(|slide| &slide.slide.digest);
        format!("{:?} {:?}", Vec::from_iter(kinds), Vec::from_iter(sampled))
    }
}

impl KindSample {
    /// The slides that are held to the oracles. Those take only paths, so of slides at addresses just the smallest is,
    /// on a copy.
    pub fn gated(&self) -> Vec<UserSlide> {
        let (remote, local): (Vec<_>, Vec<_>) =
            self.slides.iter().partition(|slide| is_address(&slide.slide.path));
        let smallest = remote.into_iter().min_by_key(|slide| slide.bytes);
        local.into_iter().chain(smallest).map(|slide| slide.slide.clone()).collect()
    }

    /// The point of each of the sample's units. An archive is far larger than memory, so its slides are read cold.
    pub fn points(&self, experiment: &Experiment, threads: &[usize]) -> Vec<Point> {
        let Experiment { loader, models, .. } = experiment;
        let mut points = Vec::new();
        for &threads in threads {
            let point = |access| Point {
                cache: PageCache::Cold,
                slides: self.slides.len(),
                storage: self.storage,
                ..loader.point(&self.name, access, threads)
            };
            points.extend(loader.access.iter().copied().map(point));
            for (workload, model) in models.covered(experiment.archive.models) {
                let access = if workload == Workload::Train { Access::Shuffled } else { Access::Whole };
                let model = Some(model.name().to_owned());
                points.push(Point { workload, model, batch: models.batch, ..point(access) });
            }
        }
        points
    }

    /// Times every contender at `point`. A slide that turns out to be damaged is listed, and the unit begins again
    /// without it.
    pub fn time(
        &self,
        point: &Point,
        launcher: &Launcher,
        worker: &mut Process,
        results: &mut Results,
    ) -> Result<()> {
        let private = self.slides.iter().flat_map(|slide| slide.slide.private_paths.clone());
        launcher.incidents.set_private_paths(&Vec::from_iter(private));
        loop {
            let is_sound =
                |name: &str| results.archive.as_ref().is_none_or(|archive| !archive.is_unreadable(name));
            let sound: Vec<_> = self.slides.iter().filter(|slide| is_sound(&slide.slide.name)).collect();
            if sound.is_empty() {
                return Ok(());
            }
            let point = &Point { slides: sound.len(), ..point.clone() };
            let slides = SampleSlides::open(&sound)?;
            let record = slides.record(&self.name, launcher.experiment);
            let Some(damaged) = SampleUnit::new(point, launcher, slides, worker).run(results) else {
                if results.fixture(&self.name).is_none() {
                    results.fixtures.push(record);
                }
                return Ok(());
            };
            list_as_damaged(damaged, results);
        }
    }
}

/// Lists a sampled slide, on which no more is then timed. Nothing is listed unless the trial is on an archive.
pub(crate) fn list_as_damaged(slide: UnreadableFile, results: &mut Results) {
    if let Some(archive) = results.archive.as_mut().filter(|archive| !archive.is_unreadable(&slide.name)) {
        archive.unreadable.push(slide);
    }
}
