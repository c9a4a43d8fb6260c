//! Times every contender at one point of the matrix, in interleaved rounds, and checks every timed pixel.

use std::collections::HashMap;
use std::time::Instant;

use slidegate::{RouteName, Size, Stats};
use slidegate_evidence::{Access, PageCache, Point, Sample, Tolerance, ViewerTimings, Workload};

use crate::cell_builder::{CellBuilder, TimedCell};
use crate::experiment::Matrix;
use crate::fidelity::Errors;
use crate::inspected_slide::InspectedSlide;
use crate::launcher::{ContenderProcess, Launcher};
use crate::oracle::Oracles;
use crate::protocol::{Answer, Done, Failure, Open, Read, Tensor};
use crate::timed_slide::TimedSlide;
use crate::warm_up::{self, Attempt};
use crate::{Experiment, derive_seed, memory, picture};

const VIEWPORT: Size = Size::new(1280, 720);
pub(crate) const TENSOR_SIDE: u32 = 224;
/// The most pixels of a round that are kept for checking. The round ends there, unless the reader takes unchecked regions.
pub(crate) const ROUND_BYTES: usize = 512 << 20;
/// A round in which a reader's pools grew is run again, at most this often.
const MOST_REPEATS: u32 = 2;
/// A peer with a GPU decoder on each core has thousands of patches in flight. Its longest rounds are this many
/// times the others', so that filling and draining are a small part of them.
const GPU_PEER_ROUND_FACTOR: f64 = 3.0;

/// A kind of read, on so many cores.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ReadKind {
    workload: Workload,
    access: Access,
    threads: usize,
}

/// A read whose pixels have been compared with the oracle's.
struct CheckedRead {
    done: Done,
    errors: Errors,
    /// The share of the slide that was in the page cache before it.
    resident: f64,
}

/// A contender, with what has been learnt of its rates on the current slide.
pub(crate) struct TimedReader {
    pub reader: ContenderProcess,
    /// The contender repeats the baseline, to measure noise.
    pub repeat: bool,
    /// The latest patches a second of each kind of read.
    rate: HashMap<ReadKind, f64>,
    /// The same for each of a peer's settings, so that trying a slow one takes no longer than a round.
    rate_by_setting: HashMap<(ReadKind, Option<String>), f64>,
    /// The setting that was last found best.
    setting: Option<String>,
    /// Whether the worker takes unchecked regions on the current slide.
    takes_unchecked: bool,
}

impl TimedReader {
    /// Every contender, and the baseline a second time. A route's process lasts for the whole run, because
    /// making a CUDA context can take seconds.
    pub fn all(launcher: &Launcher<'_>) -> Vec<Self> {
        let mut all: Vec<_> = launcher.readers().into_iter().map(Self::new).collect();
        if all.iter().any(|timed| timed.reader.route == Some(RouteName::PinnedCpu)) {
            all.push(Self { repeat: true, ..Self::new(launcher.route(RouteName::PinnedCpu, None)) });
        }
        all
    }

    fn new(reader: ContenderProcess) -> Self {
        Self {
            reader,
            repeat: false,
            rate: HashMap::new(),
            rate_by_setting: HashMap::new(),
            setting: None,
            takes_unchecked: false,
        }
    }

    /// The contenders that the gates hold to a slide.
    pub fn readers<'a>(
        timed_readers: &'a mut [Self],
        inspected: &InspectedSlide,
    ) -> Vec<&'a mut ContenderProcess> {
        let readers = timed_readers.iter_mut().filter(|timed| !timed.repeat).map(|timed| &mut timed.reader);
        readers.filter(|reader| reader.is_meant_for(inspected)).collect()
    }

    /// Ends a peer's process. Its next request starts another.
    pub fn end_if_peer(&mut self) {
        if self.reader.route.is_none() {
            self.reader.process.end();
        }
    }

    pub fn forget_rates(&mut self) {
        self.rate.clear();
        self.rate_by_setting.clear();
    }

    /// Our routes run the whole matrix. Noise is measured where ratios are quoted. Peers are timed
    /// there too, on the most cores, and at the largest contiguous batch.
    fn runs_at(&self, point: &Point, matrix: &Matrix, most_threads: usize) -> bool {
        let sweep = matrix.batch.last() == Some(&point.batch)
            && is_headline(&Point { access: Access::Random, ..point.clone() });
        match self.reader.route {
            Some(_) if !self.repeat => true,
            Some(_) => is_headline(point),
            None => point.threads == most_threads && (is_headline(point) || sweep),
        }
    }
}

fn is_headline(point: &Point) -> bool {
    point.workload == Workload::Decode && point.is_plain()
}

/// The order of one round. Each starts with the next contender, so none always follows the same one.
pub(crate) fn in_round_order<T>(timings: &mut [T], round: u32) -> impl Iterator<Item = &mut T> {
    let (early, late) = timings.split_at_mut(round as usize % timings.len().max(1));
    late.iter_mut().chain(early)
}

struct ReadTiming<'a> {
    timed: &'a mut TimedReader,
    builder: CellBuilder,
    stats: Option<Stats>,
}

pub(crate) struct Measurement<'a> {
    pub experiment: &'a Experiment,
    pub inspected: &'a InspectedSlide,
    pub timed_slide: &'a mut TimedSlide,
    pub oracles: &'a mut Oracles,
    pub point: &'a Point,
    pub machine: &'a str,
    pub most_threads: usize,
}

impl Measurement<'_> {
    fn kind(&self) -> ReadKind {
        let Point { workload, access, threads, .. } = *self.point;
        ReadKind { workload, access, threads }
    }

    fn patch(&self) -> Size {
        let side = self.experiment.matrix.patch;
        if self.point.workload == Workload::Viewer { VIEWPORT } else { Size::new(side, side) }
    }

    fn tile_cache_bytes(&self) -> u64 {
        if self.point.tile_cache { self.experiment.budget.tile_cache_bytes() } else { 0 }
    }

    /// The first `count` regions of one round. Every contender reads from the same list.
    fn request(&self, round: &str, count: usize, setting: Option<String>) -> Read {
        let Point { workload, access, batch, .. } = *self.point;
        let seed = derive_seed(
            self.experiment.seed,
            format!("{}/{round}", crate::units::Task::Time(self.point.clone()).name(&self.point.fixture)),
        );
        let mut regions =
            self.timed_slide.regions(access, self.patch(), count, self.tile_cache_bytes(), seed);
        let tensor = (workload == Workload::Tensor).then(|| Tensor {
            size: TENSOR_SIDE,
            turns: regions.iter().map(|r| ((r.x ^ r.y) & 7) as u8).collect(),
        });
        // Small batches get more reads in flight, enough for every core, as a peer's process pool has.
        let prefetch = self.experiment.matrix.prefetch.max(self.point.threads.div_ceil(batch));
        let unchecked = regions.split_off(count.min(self.most_checked()));
        Read { workload, prefetch, setting, tensor, unchecked, ..Read::plain(regions, batch) }
    }

    /// The whole batches that come nearest to `patches`.
    fn whole_batches(&self, patches: usize) -> usize {
        let batch = self.point.batch;
        // However slow a contender is, a round gives each of its cores two patches, or the viewer four views.
        let least = if self.point.workload == Workload::Viewer { 4 } else { 2 * self.point.threads };
        ((patches + batch / 2) / batch).max(least.div_ceil(batch)) * batch
    }

    fn most_checked(&self) -> usize {
        self.whole_batches(ROUND_BYTES / self.patch().rgb_bytes())
    }

    /// The patches that fill `seconds` at the contender's latest rate. A fast contender reads more of the list.
    fn count(&self, timed: &TimedReader, seconds: f64) -> usize {
        let count = self.whole_batches((timed.rate.get(&self.kind()).unwrap_or(&0.0) * seconds) as usize);
        // A longer cold round would find much of the slide in the page cache.
        let may_go_on = timed.takes_unchecked
            && self.point.cache == PageCache::Warm
            && self.point.workload != Workload::Viewer;
        if may_go_on { count } else { count.min(self.most_checked()) }
    }

    /// Rounds are longest where the headline ratios are quoted.
    fn round_seconds(&self, timed: &TimedReader) -> f64 {
        let matrix = &self.experiment.matrix;
        if !is_headline(self.point) || matrix.batch.last() != Some(&self.point.batch) {
            return matrix.round_seconds;
        }
        let is_gpu_peer = timed.reader.route.is_none() && timed.takes_unchecked;
        2.0 * matrix.round_seconds * if is_gpu_peer { GPU_PEER_ROUND_FACTOR } else { 1.0 }
    }

    fn is_slow(&self, timed: &TimedReader) -> bool {
        let rate = timed.rate.get(&self.kind());
        rate.is_some_and(|rate| self.point.batch as f64 / rate > self.experiment.matrix.slow_seconds)
    }

    /// Reads, and checks the pixels after the clock has stopped.
    fn read(
        &mut self,
        timed: &mut TimedReader,
        read: &Read,
        viewer: Option<&mut ViewerTimings>,
    ) -> Answer<CheckedRead> {
        self.timed_slide.reference(self.oracles, &read.regions)?;
        let resident = self.timed_slide.set_page_cache(self.point.cache)?;
        let (done, output) = timed.reader.process.read(read)?;
        timed.rate.insert(self.kind(), read.count() as f64 / done.wall_s);
        if let Some(viewer) = viewer {
            let size = read.regions[0].size();
            let milliseconds = |encode: fn(&[u8], Size) -> anyhow::Result<Vec<u8>>| {
                let started = Instant::now();
                encode(&output[..size.rgb_bytes()], size)
                    .map(|_| started.elapsed().as_secs_f64() * 1e3)
                    .map_err(Failure::failed)
            };
            viewer.viewport = size;
            viewer.read_ms.extend(done.read_s.iter().map(|seconds| seconds * 1e3));
            viewer.png_ms.push(milliseconds(picture::encode_png)?);
            viewer.jpeg_ms.push(milliseconds(picture::encode_jpeg)?);
        }
        let errors = Errors::of_read(read, output, |region| self.timed_slide.expected(region));
        Ok(CheckedRead { done, errors, resident })
    }

    /// Opens the slide, finds a peer's best setting, and runs until a round's length is known.
    fn warm_up(&mut self, timing: &mut ReadTiming<'_>) -> Answer<()> {
        let (timed, point) = (&mut *timing.timed, self.point);
        let open = Open {
            tile_cache_bytes: self.tile_cache_bytes(),
            ..Open::plain(&self.timed_slide.path, point.threads)
        };
        let opened = timed.reader.process.open(&open)?;
        timed.takes_unchecked = opened.takes_unchecked;
        let has_gpu = opened.selection.as_ref().is_some_and(|selection| selection.host_only.is_none());
        let output = match point.workload {
            Workload::Viewer => "host",
            Workload::Tensor if has_gpu => "device",
            _ => &opened.output,
        };
        timing.builder.cell.output = Some(output.to_owned());
        timing.builder.tolerance =
            self.inspected.tolerance(1, timed.reader.decoding(&opened), self.experiment);
        if let Some(id) = timed.reader.process.id() {
            memory::reset_peak(id);
        }

        // A batch that takes long hides the cost of any first use, so it needs no warm-up, and keeps
        // the setting that was best for the smaller batch before it.
        if self.is_slow(timed) {
            timing.builder.cell.setting = timed.setting.clone();
            return Ok(());
        }
        let settings: Vec<_> = if opened.settings.is_empty() {
            vec![None]
        } else {
            opened.settings.into_iter().map(Some).collect()
        };
        let mut tried = Vec::new();
        for (index, setting) in settings.into_iter().enumerate() {
            tried.push(self.try_setting(timed, index, setting, timing.builder.tolerance));
        }
        let Attempt { setting, rate, .. } = warm_up::best(tried)?;
        timed.rate.insert(self.kind(), rate);
        (timed.setting, timing.builder.cell.setting) = (setting.clone(), setting);
        Ok(())
    }

    /// Reads at one setting: once if the rate there is known and has held, and otherwise twice.
    fn try_setting(
        &mut self,
        timed: &mut TimedReader,
        index: usize,
        setting: Option<String>,
        tolerance: Tolerance,
    ) -> Answer<Attempt<Option<String>>> {
        let kind = self.kind();
        let known = match &setting {
            Some(_) => timed.rate_by_setting.get(&(kind, setting.clone())).copied(),
            None => timed.rate.get(&kind).copied(),
        };
        timed.rate.remove(&kind);
        timed.rate.extend(known.map(|rate| (kind, rate)));
        let mut attempt = Attempt { setting, is_right: false, rate: 0.0 };
        let seconds = self.experiment.matrix.round_seconds;
        for turn in 0..2 {
            let count = self.count(timed, seconds);
            let read = self.request(&format!("warm-up-{index}-{turn}"), count, attempt.setting.clone());
            let CheckedRead { done, errors, .. } = self.read(timed, &read, None)?;
            attempt.is_right = errors.against(tolerance).holds();
            attempt.rate = count as f64 / done.wall_s;
            let is_long_enough = done.wall_s > seconds / 3.0 || count >= self.count(timed, seconds);
            if is_long_enough && known.is_some() {
                break;
            }
        }
        timed.rate_by_setting.insert((kind, attempt.setting.clone()), attempt.rate);
        Ok(attempt)
    }

    fn round(&mut self, timing: &mut ReadTiming<'_>, round: u32) -> Answer<()> {
        let count = self.count(timing.timed, self.round_seconds(timing.timed));
        let read = self.request(&round.to_string(), count, timing.builder.cell.setting.clone());
        let cell = &mut timing.builder.cell;
        let viewer = (self.point.workload == Workload::Viewer).then(|| cell.viewer.get_or_insert_default());
        let mut checked = self.read(timing.timed, &read, viewer)?;
        // Pools grow once in a long job, so a round that paid for that understates the reader. The repeat has other
        // regions, which no tile cache has seen. Wrong pixels are never set aside.
        for repeat in 0..MOST_REPEATS {
            if !checked.done.pools_grew || !checked.errors.against(timing.builder.tolerance).holds() {
                break;
            }
            let again = self.request(&format!("{round}-again-{repeat}"), count, read.setting.clone());
            checked = self.read(timing.timed, &again, None)?;
        }
        let CheckedRead { done, errors, resident } = checked;
        let sample = Sample { round, patches: count as u64, wall_s: done.wall_s, cpu_s: done.cpu_s };
        timing.builder.add(sample, resident, errors);
        if let Some(stats) = done.stats {
            *timing.stats.get_or_insert_default() += stats;
        }
        Ok(())
    }

    /// Gives each contender's cell.
    pub fn run(&mut self, timed_readers: &mut [TimedReader]) -> Vec<TimedCell> {
        let point = self.point;
        let mut timings: Vec<_> = timed_readers
            .iter_mut()
            .filter(|timed| timed.runs_at(point, &self.experiment.matrix, self.most_threads))
            .filter(|timed| !timed.reader.sits_out(self.inspected))
            .map(|timed| {
                let mut builder = CellBuilder::new(point, timed.reader.contender.clone(), self.machine);
                builder.is_repeat = timed.repeat;
                ReadTiming { timed, builder, stats: None }
            })
            .collect();
        if let Some(cells) = self.timed_slide.without_oracle(timings.iter().map(|timing| &timing.builder)) {
            return cells;
        }
        for timing in &mut timings {
            timing.builder.failure = self.warm_up(timing).err();
        }
        let matrix = &self.experiment.matrix;
        for round in 0..if is_headline(point) { matrix.rounds } else { matrix.fewer_rounds } {
            for timing in
                in_round_order(&mut timings, round).filter(|timing| timing.builder.failure.is_none())
            {
                let route = timing.timed.reader.route;
                let in_every_round =
                    route.is_some_and(|route| route != RouteName::OpenSlide) && !self.is_slow(timing.timed);
                if round < matrix.fewer_rounds || in_every_round {
                    timing.builder.failure = self.round(timing, round).err();
                }
            }
        }
        timings.into_iter().map(ReadTiming::finish).collect()
    }
}

impl ReadTiming<'_> {
    fn finish(self) -> TimedCell {
        let (timed, mut cell, stats) = (self.timed, self.builder.finish(), self.stats);
        if cell.fidelity.is_some() {
            // OpenSlide tells nothing of the tiles that it reads, decodes or caches.
            let told = stats.filter(|_| timed.reader.route != Some(RouteName::OpenSlide));
            cell.bytes = stats.map(|stats| stats.bytes);
            cell.stages = told.map(|stats| stats.stages);
            cell.tiles = told.map(|stats| stats.tiles);
            cell.cache_hits_misses =
                told.filter(|_| cell.point.tile_cache).map(|stats| (stats.cache_hits, stats.cache_misses));
            cell.memory = timed.reader.process.id().map(memory::sample);
        }
        TimedCell { cell, is_repeat: timed.repeat }
    }
}
