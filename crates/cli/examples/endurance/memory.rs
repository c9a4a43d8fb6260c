//! Memory and open files under many threads: within the budget, and flat over a long run.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use slidegate::{Reader, Stats};
use slidegate_fixtures::TemporarySlide;

use crate::gauges::{self, MIB};
use crate::{Run, judge, repeated};

const THREADS: usize = 16;
const BATCH: usize = 20;
const ROUNDS: usize = 10;
const PATCHES_A_SLIDE: usize = 1000;
/// Fixtures with small tiles, and how many of every 50 slides each is. JPEG 2000 is by far the slowest.
const MIX: [(&str, usize); 5] = [
    ("svs-gt450", 18),
    ("dicom-odd-tiles", 18),
    ("tiff-planar-uncompressed", 11),
    ("tiff-grey-lzw", 2),
    ("dicom-33003-ybr-ict", 1),
];

/// Spreads the numbers below `count` over the threads, and calls `watch` until they are done.
fn on_threads(
    count: usize,
    work: impl Fn(usize) -> Result<Stats> + Sync,
    mut watch: impl FnMut() -> Result<()>,
) -> Result<Stats> {
    let next = AtomicUsize::new(0);
    let numbers = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&number| number < count)
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|_| scope.spawn(|| numbers().map(&work).sum::<Result<Stats>>())).collect();
        while !threads.iter().all(|thread| thread.is_finished()) {
            thread::sleep(Duration::from_millis(5));
            watch()?;
        }
        threads.into_iter().map(|thread| thread.join().expect("a reading thread panicked")).sum()
    })
}

/// Reads several times a cache's budget through it. Memory may grow by the budget, and a little for each thread.
pub fn budget(run: &Run) -> Result<bool> {
    let (budget, source) = (run.shrunk(128 << 20), repeated("svs-gt450", run.shrunk(20_000))?);
    let batches = run.shrunk(10_000) / BATCH;
    let through = |cache: usize, batches: usize, watch: &mut dyn FnMut() -> Result<()>| -> Result<_> {
        let slide = Reader::new(run.options().tile_cache_bytes(cache)).open(&source.path)?;
        let read = |number| {
            run.read(&slide, &run.patches(&slide, BATCH, &mut ChaCha8Rng::seed_from_u64(number as u64)))
        };
        Ok((on_threads(batches, read, watch)?, slide))
    };
    // This loads the libraries, which is no part of any budget.
    let _warm = through(0, 4 * THREADS, &mut || Ok(()))?;
    gauges::trim();
    let (host, device, mut peak) = (gauges::resident()?, gauges::device(run)?, 0.0f64);
    let (stats, _open) =
        through(budget, batches, &mut || gauges::resident().map(|now| peak = peak.max(now)))?;
    let decoded = stats.cache_misses as usize * source.tile.rgb_bytes();
    ensure!(decoded > 2 * budget && stats.cache_hits > 0, "the cache was not put to work: {stats:?}");

    let budget = (budget as f64 / MIB).ceil();
    println!(
        "{:.0} MiB of tiles through a cache of {budget} MiB, from {THREADS} threads",
        decoded as f64 / MIB
    );
    // A thread holds a batch and its tiles. A GPU's pools hold pairs of each, with headroom.
    let working = (BATCH * (run.patch as usize + 2 * source.tile.width as usize).pow(2) * 3) as f64 / MIB;
    let spare = THREADS as f64 * if run.gpu.is_some() { 4.0 * working } else { working / 4.0 }.ceil();
    let on_host = if device.is_some() { spare } else { budget + spare };
    let on_device = device.zip(gauges::device(run)?).map(|(before, after)| after - before);
    Ok(judge("peak growth of resident memory in MiB", peak.max(gauges::resident()?) - host, on_host)
        & on_device.is_none_or(|growth| judge("growth of device memory in MiB", growth, budget + spare)))
}

/// A copy is another file to the reader, as each slide of an archive is.
pub fn copy(slide: &Path, folder: &Path) -> Result<PathBuf> {
    if slide.is_file() {
        fs::copy(slide, folder.join("slide"))?;
        return Ok(folder.join("slide"));
    }
    for file in slide.read_dir()? {
        let file = file?;
        fs::copy(file.path(), folder.join(file.file_name()))?;
    }
    Ok(folder.to_owned())
}

/// Opens, reads and closes slides in rounds, with and without a cache. After the warm-up nothing may grow.
pub fn flat(run: &Run) -> Result<bool> {
    let sources = MIX.iter().map(|(name, _)| repeated(name, 36)).collect::<Result<Vec<_>>>()?;
    let turns: Vec<_> =
        sources.iter().zip(MIX).flat_map(|(source, (_, share))| vec![source; share]).collect();
    let readers = [0, 16 << 20].map(|cache| Reader::new(run.options().tile_cache_bytes(cache)));
    let (slides, batches) = (run.slides as usize / ROUNDS, run.shrunk(PATCHES_A_SLIDE / BATCH));
    let one_slide = |source: &TemporarySlide, reader: &Reader, number: usize| {
        let (folder, mut random) = (tempfile::tempdir()?, ChaCha8Rng::seed_from_u64(number as u64));
        let slide = reader.open(copy(&source.path, folder.path())?)?;
        let read = |_| run.read(&slide, &run.patches(&slide, BATCH, &mut random));
        (0..batches).map(read).sum()
    };
    // Every 50 slides hold the whole mix, well spread, and each kind meets both readers in 100.
    let mixed = |number: usize| {
        one_slide(turns[number * 17 % turns.len()], &readers[(number + number / turns.len()) % 2], number)
    };

    // A pool grows to the most buffers that were ever out at once. That is when all threads are on one kind of
    // slide, which a mix would come near only by chance, and late.
    for (source, reader) in sources.iter().flat_map(|source| readers.iter().map(move |it| (source, it))) {
        on_threads(THREADS, |number| one_slide(source, reader, number), || Ok(()))?;
    }
    println!(
        "\n  slides   patches  resident MiB  heap MiB  of it Rust  open files  device MiB  allocations  decoded by"
    );
    let mut samples = Vec::new();
    // The first round ends the warm-up.
    for round in 0..=ROUNDS {
        let stats = on_threads(slides, |number| mixed(round * slides + number), || Ok(()))?;
        let sample = [
            Some(gauges::resident()?),
            Some(gauges::heap()),
            Some(gauges::rust_heap()),
            Some(gauges::open_files()?),
            gauges::device(run)?,
        ];
        let [resident, heap, rust, files, device] =
            sample.map(|value| value.map_or("-".into(), |value| format!("{value:.2}")));
        let (done, by) = (round * slides, stats.tiles.label());
        println!(
            "{done:8}{:10}{resident:>14}{heap:>10}{rust:>12}{files:>12}{device:>12}{:13}  {by}",
            done * batches * BATCH,
            readers.iter().map(Reader::allocations).sum::<u64>()
        );
        samples.push(sample);
    }
    // A GPU's pools grow whenever more threads than ever before are at one step, which is rare and bounded.
    let pools = if run.gpu.is_some() { 32.0 } else { 0.0 };
    let in_heap = if run.simulated { pools } else { 0.0 };
    let gauges = [
        ("resident memory in MiB", 8.0 + pools),
        ("the heap in MiB", 0.5 + in_heap),
        ("Rust's part of the heap in MiB", 0.5),
        ("open files", 0.0),
        ("device memory in MiB", pools),
    ];
    let mut passed = true;
    for (index, (name, most)) in gauges.into_iter().enumerate() {
        let values: Vec<_> = samples.iter().filter_map(|sample| sample[index]).collect();
        let Some((warm, later)) = values.split_first() else { continue };
        let highest = later.iter().copied().fold(0.0, f64::max);
        passed &= judge(&format!("growth of {name} after warm-up"), highest - warm, most);
    }
    Ok(passed)
}
