//! Shuffled epochs over a mixed cohort, half of which lies on a failing web server: complete, exact and flat.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use slidegate::{
    Codec, Loader, LoaderBatch, LoaderOptions, LoaderSlide, Options, PatchSpec, Pixels, Reader, Region, Size,
    Slide, SlidePatches,
};
use slidegate_fixtures::{Store, TemporarySlide};

use crate::memory::copy;
use crate::server::Server;
use crate::{Run, gauges, judge};

const KINDS: [&str; 7] = [
    "svs-gt450",
    "svs-jpeg-rgb",
    "dicom-odd-tiles",
    "ndpi-jpeg",
    "leica-jpeg",
    "tiff-grey-lzw",
    "dicom-33003-ybr-ict",
];
/// Each kind is written with this many seeds. The total is odd, so each source lies on the disk and on the server.
const SEEDS: u64 = 3;
const EPOCHS: u64 = 10;
const PATCHES_A_SLIDE: usize = 100;
const BATCH: usize = 128;
const CHECK_EVERY: usize = 20;
/// The tolerance that `docs/pixels.md` gives for the one JPEG 2000 kind, whose YCbCr is converted after decoding. A
/// GPU's inverse wavelet rounds a sample differently by up to 1, and the conversion multiplies that.
const JPEG_2000_ROUNDING: f64 = 3.0;
/// It also bounds the idle connections, whose number comes and goes with the faults.
const OPEN_FILES: usize = 128;

/// What is sampled after each epoch, and how much higher it may be in the later epochs than in the earlier ones.
///
/// Buffers, connections and threads are pooled, and a pool grows to the most that was ever needed at once. The margins
/// are for that: one descriptor or thread lost for each slide, or for each failed reply, would add thousands.
const GAUGES: [(&str, f64); 5] = [
    ("resident MiB", 32.0),
    ("heap MiB", 16.0),
    ("open files", OPEN_FILES as f64),
    ("threads", 32.0),
    ("device MiB", 32.0),
];

fn sample(run: &Run) -> Result<[Option<f64>; GAUGES.len()]> {
    gauges::trim();
    let (resident, heap) = (gauges::resident()?, gauges::heap());
    Ok([
        Some(resident),
        Some(heap),
        Some(gauges::open_files()?),
        Some(gauges::threads()?),
        gauges::device(run)?,
    ])
}

/// Copies the sources in turn into `folder`. Every second copy is named by its address on the server.
fn write_cohort(run: &Run, sources: &[Source], folder: &Path, server: &Server) -> Result<Vec<LoaderSlide>> {
    let (mut slides, mut random) = (Vec::new(), ChaCha8Rng::seed_from_u64(1));
    for (number, source) in sources.iter().cycle().take(run.slides as usize).enumerate() {
        let own_folder = folder.join(number.to_string());
        fs::create_dir(&own_folder)?;
        let path = copy(&source.file.path, &own_folder)?;
        let mut slide = match number % 2 {
            0 => LoaderSlide::new(path),
            _ => LoaderSlide::new(server.address(path.strip_prefix(folder)?, path.is_dir())),
        };
        let patches = run.patches(&source.slide, run.shrunk(PATCHES_A_SLIDE), &mut random);
        slide.patches = SlidePatches::At(patches.iter().map(|patch| [patch.x, patch.y]).collect());
        slides.push(slide);
    }
    Ok(slides)
}

/// A slide that the cohort holds copies of, opened on the CPU for the right pixels.
struct Source {
    slide: Slide,
    file: TemporarySlide,
}

fn sources() -> Result<Vec<Source>> {
    let (store, reader, mut sources) = (Store::from_env(), Reader::new(Options::default()), Vec::new());
    for seed in 0..SEEDS {
        for kind in KINDS {
            let file = TemporarySlide::new(&store, kind, 36, seed)?;
            sources.push(Source { slide: reader.open(&file.path)?, file });
        }
    }
    Ok(sources)
}

/// Raises each codec's entry in `largest` to the largest difference between the batch's samples and those of its
/// patches read alone.
fn compare(
    run: &Run,
    batch: &LoaderBatch,
    sources: &[Source],
    largest: &mut BTreeMap<Codec, u8>,
) -> Result<()> {
    let pixels = match &batch.pixels {
        Pixels::Host(pixels) => pixels.clone(),
        Pixels::Device(buffer) => buffer.to_vec()?,
    };
    let patches = pixels.chunks_exact(Size::new(run.patch, run.patch).rgb_bytes());
    ensure!(patches.len() >= batch.slides.len(), "a batch is shorter than its patches");
    for ((slide, &[x, y]), ours) in batch.slides.iter().zip(&batch.corners).zip(patches) {
        let slide = &sources[slide % sources.len()].slide;
        let alone = slide.read(&[Region::new(0, x, y, run.patch, run.patch)])?;
        alone.outcome.check()?;
        let so_far = largest.entry(slide.selection(0)?.codec.context("a source has no codec")?).or_default();
        *so_far =
            ours.iter().zip(alone.pixels).map(|(ours, right)| ours.abs_diff(right)).fold(*so_far, u8::max);
    }
    Ok(())
}

/// Runs an epoch to warm up, and then `EPOCHS` more.
pub fn flat(run: &Run) -> Result<bool> {
    slidegate::set_max_open_files(OPEN_FILES);
    let (sources, folder) = (sources()?, tempfile::tempdir()?);
    let server = Server::start(folder.path())?;
    let slides = write_cohort(run, &sources, folder.path(), &server)?;
    let expected: usize = slides.iter().map(|slide| slide.corners().len()).sum();
    let mut options = LoaderOptions::new(PatchSpec::new(Size::new(run.patch, run.patch)), BATCH);
    options.shuffle = true;
    let loader = Loader::new(&Reader::new(run.options()), slides, options)?;

    println!("\n   patches{}", GAUGES.map(|(name, _)| format!("{name:>14}")).concat());
    let (mut samples, mut checked, mut largest) = (Vec::new(), 0, BTreeMap::new());
    for epoch in 0..=EPOCHS {
        let mut rows = Vec::new();
        for (number, batch) in loader.epoch(epoch)?.enumerate() {
            let batch = batch?;
            if number.is_multiple_of(CHECK_EVERY) {
                compare(run, &batch, &sources, &mut largest)?;
                checked += batch.rows.len();
            }
            rows.extend(batch.rows);
        }
        rows.sort_unstable();
        ensure!(rows.into_iter().eq(0..expected), "epoch {epoch} lost or repeated a patch");
        let sample = sample(run)?;
        let columns =
            sample.map(|value| format!("{:>14}", value.map_or("-".into(), |value| format!("{value:.1}"))));
        println!("{:10}{}", epoch as usize * expected, columns.concat());
        samples.push(sample);
    }

    println!("{checked} patches were checked");
    let mut passed = true;
    for (codec, error) in largest {
        let most = if codec == Codec::Jpeg2000 && run.gpu.is_some() { JPEG_2000_ROUNDING } else { 0.0 };
        passed &= judge(&format!("largest error in {codec}"), error.into(), most);
    }
    let (earlier, later) = samples.split_at(samples.len() / 2);
    for (index, (name, most)) in GAUGES.into_iter().enumerate() {
        let highest = |samples: &[[Option<f64>; GAUGES.len()]]| {
            samples.iter().filter_map(|sample| sample[index]).reduce(f64::max)
        };
        if let Some((earlier, later)) = highest(earlier).zip(highest(later)) {
            passed &= judge(&format!("growth of {name} in the later epochs"), later - earlier, most);
        }
    }
    Ok(passed)
}
