//! Sweeps a CUDA route's settings, and says where its time goes. It needs a GPU.
//!
//! ```text
//! cargo run --release --example tune -- svs-jpeg-420 cores=2 jpeg-threads=128,depth=6 decoder=nvimgcodec,lanes=4
//! ```
//!
//! Each word after the fixture is one variant. A variant's first batch is compared with the CPU's pixels.
//! `whole=1` reads whole tiles instead of random patches, and `cores` confines all but the driver's threads.
//! Settings that start with `jpeg` go to `native`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rand::{Rng, SeedableRng};
use rustix::thread::{sched_getaffinity, sched_setaffinity};
use slidegate::{DecoderName, Options, Reader, Region, Stats, Target, prefetch};
use slidegate_core::{Patch, TiledImage};
use slidegate_cuda::{Device, DeviceDecoder, Probes};
use slidegate_engine::{Engine, Settings};
use slidegate_fixtures::{Scaled, Store, TemporarySlide};
use slidegate_kernels::Native;
use slidegate_nvimgcodec::NvImageCodec;
use slidegate_tiff::Detected;

const SECONDS: f64 = 0.25;

struct Variant {
    decoder: DecoderName,
    native: slidegate_kernels::Tuning,
    library: slidegate_nvimgcodec::Tuning,
    depth: usize,
    batches: Vec<usize>,
    cores: usize,
    whole: bool,
}

fn variant(text: &str) -> Result<Variant> {
    let (native, library) = Default::default();
    let (decoder, batches) = (DecoderName::Native, vec![1, 8, 32, 128]);
    let mut variant = Variant { decoder, native, library, depth: 3, batches, cores: 0, whole: false };
    for (name, value) in text.split(',').filter_map(|pair| pair.split_once('=')) {
        let library = &mut variant.library;
        match name {
            "decoder" => variant.decoder = value.parse()?,
            "lanes" => (library.jpeg_lanes, library.jpeg2000_lanes) = (value.parse()?, value.parse()?),
            "share" => library.jpeg_share = value.parse()?,
            "hardware" => library.hardware = value != "0",
            "threads" => library.threads = value.parse()?,
            "option" => library.options += &format!(" :{value}"),
            "depth" => variant.depth = value.parse()?,
            "batch" => variant.batches = vec![value.parse()?],
            "cores" => variant.cores = value.parse()?,
            "whole" => variant.whole = value != "0",
            _ if name.starts_with("jpeg") => _ = variant.native.0.insert(name.to_owned(), value.parse()?),
            _ => bail!("there is no setting `{name}`"),
        }
    }
    Ok(variant)
}

/// A read's pixels, its cost, and the seconds that it waited for the compose kernel.
type Read = (slidegate::DeviceBuffer, Stats, f64);

/// One variant on one level.
struct Bench<'a> {
    device: &'a Arc<Device>,
    image: &'a Arc<TiledImage>,
    variant: &'a Variant,
}

impl Bench<'_> {
    fn batches(&self, batch: usize) -> impl Iterator<Item = Vec<Region>> {
        let (size, tile, mut random) =
            (self.image.size, self.image.tile, rand_chacha::ChaCha8Rng::seed_from_u64(1));
        let mut along = move |side: u32, tile: u32| match self.variant.whole {
            true => (random.random_range(..side / tile) * tile, tile),
            false => (random.random_range(..side - 256), 256),
        };
        let mut place = move |_| {
            let ((x, width), (y, height)) = (along(size.width, tile.width), along(size.height, tile.height));
            Region::new(0, x.into(), y.into(), width, height)
        };
        std::iter::repeat_with(move || (0..batch).map(&mut place).collect())
    }

    fn reader(
        &self,
        decoder: Arc<dyn DeviceDecoder>,
    ) -> Result<impl Fn(Vec<Region>) -> Result<Read> + Clone + use<>> {
        let engine = Arc::new(Engine::new(Settings {
            threads: self.variant.cores,
            gpu: Some(0),
            ..Settings::default()
        }));
        let level = engine.bind_to_gpu(self.image.clone(), Some(decoder))?;
        Ok(move |regions: Vec<Region>| {
            let patches = Patch::pack(&regions)?;
            let pixels = engine.device()?.output(Patch::end(&patches))?;
            let outcome = engine.read_level(&level, &patches, Target::Device(pixels.span()))?;
            let queued = Instant::now();
            outcome.check().and(pixels.wait())?;
            Ok((pixels, outcome.stats, queued.elapsed().as_secs_f64()))
        })
    }

    /// The device's microseconds in each step of one batch, with no other batch beside it.
    fn steps(&self, batch: usize) -> Result<String> {
        let probes = Probes { times: Some(Default::default()), ..Probes::default() };
        let native = Arc::new(Native::new(self.variant.native.clone(), probes));
        let (read, times) =
            (self.reader(native.clone())?, native.probes().times.as_ref().context("no times")?);
        let mut batches = self.batches(batch);
        batches.by_ref().take(1).try_for_each(|regions| read(regions).map(drop))?;
        times.lock().clear();
        let (clock, mut count) = (Instant::now(), 0.0);
        for regions in batches.take_while(|_| clock.elapsed().as_secs_f64() < SECONDS / 4.0) {
            let composing = read(regions)?.2;
            *times.lock().entry("compose").or_default() += composing;
            count += 1.0;
        }
        let all = clock.elapsed().as_secs_f64() * 1e6 / count;
        let steps: Vec<_> =
            times.lock().iter().map(|(step, time)| format!("{step} {:.0}", time * 1e6 / count)).collect();
        Ok(format!("; alone, {all:.0} us a batch: {}", steps.join(", ")))
    }

    fn run(&self, slide: &Scaled, label: &str) -> Result<()> {
        let Variant { decoder, depth, .. } = *self.variant;
        let read = self.reader(match decoder {
            DecoderName::Native => Arc::new(Native::new(self.variant.native.clone(), Probes::default())),
            _ => Arc::new(NvImageCodec::new(self.device, self.variant.library.clone())?),
        })?;
        let cpu = Reader::new(Options::default()).open(&slide.path)?;
        for &batch in &self.variant.batches {
            let first = self.batches(batch).next().unwrap_or_default();
            let right = cpu.read(&first)?.pixels;
            let error =
                read(first)?.0.to_vec()?.iter().zip(right).map(|(a, b)| a.abs_diff(b)).max().unwrap_or(0);
            let mut results = prefetch(self.batches(batch), depth, read.clone());
            let mut lap = || -> Result<_> {
                let (mut stats, mut turns, clock) = (Stats::default(), 0, Instant::now());
                // Whole rounds of the reads in flight, so that none is counted without its time.
                while turns % depth != 0 || clock.elapsed().as_secs_f64() < SECONDS {
                    stats += results.next().context("the batches have no end")??.1;
                    turns += 1;
                }
                Ok((stats, turns as f64, clock.elapsed().as_secs_f64()))
            };
            let (stats, turns, seconds) = lap().and_then(|_warm_up| lap())?;
            drop(results);
            let (rate, tiles, by) =
                (turns * batch as f64 / seconds, stats.tiles.total() as f64 / seconds, stats.tiles.label());
            let stages = stats.stages;
            let [plan, read, decode, compose, wait] =
                [stages.plan, stages.read, stages.decode, stages.compose, stages.transfer]
                    .map(|time| time * 1e6 / turns);
            let steps = if decoder == DecoderName::Native { self.steps(batch)? } else { String::new() };
            println!(
                "{label} batch {batch}: {rate:.0} patches/s, {tiles:.0} tiles/s, error {error}, {by}; host us a batch: \
                 plan {plan:.0}, read {read:.0}, decode {decode:.0}, compose {compose:.0}, buffers {wait:.0}{steps}"
            );
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let fixture = words.next().context("name a fixture, then the variants")?;
    let slide = TemporarySlide::new(&Store::from_env(), &fixture, 6400, 1)?;
    let container = match slidegate_tiff::open(&slide.path) {
        Ok(Detected::Slide(container)) => *container,
        _ => slidegate_dicom::open(&slide.path, Default::default())?,
    };
    let (device, image) = (&Device::open(0, false)?, &container.levels[0]);
    let allowed = sched_getaffinity(None)?;
    for text in words {
        let label = format!("{fixture} {text}");
        let run = |variant: Variant| {
            // Threads that start from here on inherit it.
            let cores = if variant.cores == 0 { usize::MAX } else { variant.cores };
            sched_setaffinity(None, &slidegate_harness::first_cores(&allowed, cores))?;
            Bench { device, image, variant: &variant }.run(&slide, &label)
        };
        if let Err(error) = variant(&text).and_then(run) {
            println!("{label}: {error:#}");
        }
    }
    Ok(())
}
