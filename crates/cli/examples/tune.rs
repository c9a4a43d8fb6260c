//! Sweeps the settings with which `tiff-cuda` drives nvImageCodec. It needs a GPU.
//!
//! ```text
//! cargo run --release --example tune -- svs-jpeg-420 lanes=1 lanes=8,depth=3 hardware=0
//! ```
//!
//! Each word after the fixture is one variant. A variant's first batch is compared with the CPU's pixels.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rand::{Rng, SeedableRng};
use slidegate::{Options, Reader, Region, Stats, Target, prefetch};
use slidegate_core::{Patch, Route, Workers};
use slidegate_cuda::{Device, Pipeline, Shared};
use slidegate_fixtures::{Scaled, Store};
use slidegate_nvimgcodec::{NvImageCodec, Tuning};
use slidegate_tiff::Detected;

struct Variant {
    tuning: Tuning,
    depth: usize,
    batches: Vec<usize>,
    cores: usize,
}

fn variant(text: &str) -> Result<Variant> {
    let mut variant = Variant { tuning: Tuning::default(), depth: 3, batches: vec![1, 8, 32, 128], cores: 0 };
    for (name, value) in text.split(',').filter_map(|pair| pair.split_once('=')) {
        match name {
            "lanes" => {
                (variant.tuning.jpeg_lanes, variant.tuning.jpeg2000_lanes) = (value.parse()?, value.parse()?)
            }
            "share" => variant.tuning.jpeg_share = value.parse()?,
            "hardware" => variant.tuning.hardware = value != "0",
            "threads" => variant.tuning.threads = value.parse()?,
            "option" => variant.tuning.options += &format!(" :{value}"),
            "depth" => variant.depth = value.parse()?,
            "batch" => variant.batches = vec![value.parse()?],
            "cores" => variant.cores = value.parse()?,
            _ => bail!("there is no setting `{name}`"),
        }
    }
    Ok(variant)
}

fn measure(device: &Arc<Device>, slide: &Scaled, variant: Variant) -> Result<String> {
    let Detected::Slide(container) = slidegate_tiff::open(&slide.path)? else {
        bail!("the fixture is not a TIFF of ours")
    };
    let starting = Instant::now();
    let shared = Shared::new(device.clone(), Arc::new(Workers::new(variant.cores)), [255; 3], 0)?;
    let decoder = Arc::new(NvImageCodec::new(device, variant.tuning)?);
    let pipeline = Arc::new(Pipeline::open(shared, container.levels[0].clone(), Some(decoder))?);
    let mut line = format!("start {:.2} s", starting.elapsed().as_secs_f64());
    let (size, mut random) = (slide.size(), rand_chacha::ChaCha8Rng::seed_from_u64(1));
    for batch in variant.batches {
        let mut place = || {
            Region::new(
                0,
                random.random_range(..size.width - 256).into(),
                random.random_range(..size.height - 256).into(),
                256,
                256,
            )
        };
        let mut regions = move || (0..batch).map(|_| place()).collect::<Vec<_>>();
        let (pipeline, device) = (pipeline.clone(), device.clone());
        let read = move |regions: Vec<Region>| -> Result<_> {
            let patches = Patch::pack(&regions)?;
            let pixels = device.output(Patch::end(&patches))?;
            let outcome = pipeline.read(&patches, &mut Target::Device(pixels.span()))?;
            outcome.check().and(pixels.wait())?;
            Ok((pixels, outcome.stats))
        };
        let first = regions();
        let right = Reader::new(Options::default()).open(&slide.path)?.read(&first)?.pixels;
        let error = read(first)?.0.to_vec()?.iter().zip(right).map(|(a, b)| a.abs_diff(b)).max().unwrap_or(0);

        let (mut stats, mut count, mut clock) = (Stats::default(), 0, Instant::now());
        let mut warm_at = None;
        for (turn, result) in prefetch(std::iter::repeat_with(regions), variant.depth, read).enumerate() {
            stats += result?.1;
            count += batch;
            let due = turn >= warm_at.unwrap_or(0) + variant.depth && clock.elapsed().as_secs_f64() > 0.25;
            if due && warm_at.is_none() {
                (stats, count, clock, warm_at) = (Stats::default(), 0, Instant::now(), Some(turn));
            } else if due {
                let rate = count as f64 / clock.elapsed().as_secs_f64();
                let [read, decode, compose] = [stats.stages.read, stats.stages.decode, stats.stages.compose]
                    .map(|time| time * 1e6 / count as f64);
                let by = stats.tiles.label();
                line += &format!(
                    " | b{batch} {rate:.0}/s error {error} {by} (us a patch: read {read:.0} decode {decode:.0} compose {compose:.0})"
                );
                break;
            }
        }
    }
    Ok(line)
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let (store, fixture) = (Store::from_env(), words.next().context("name a fixture, then the variants")?);
    let slide =
        store.scale(&store.obtain(&fixture, 1)?.path, 6400, 1)?.context("the fixture cannot be scaled")?;
    let device = Device::open(0, false)?;
    for text in words {
        println!(
            "{fixture} {text}: {}",
            variant(&text)
                .and_then(|variant| measure(&device, &slide, variant))
                .unwrap_or_else(|error| format!("{error:#}"))
        );
    }
    slide.remove()
}
