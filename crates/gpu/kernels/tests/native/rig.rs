//! Runs tiles through `native` and through the CPU.
//!
//! The device is the simulated one, which checks every access, unless `SLIDEGATE_REQUIRE_GPU=1` asks for a real
//! one. `SLIDEGATE_TEST_SCALE` multiplies the number of seeded cases.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate_core::{
    Codec, Compression, Encoding, Extent, Patch, PatchStatus, Rect, Region, Result, Size, Source, Stats,
    Target, TileIndex, TiledImage,
};
use slidegate_cuda::{Device, Probes};
use slidegate_engine::{Engine, Level, Settings};
use slidegate_fixtures::{Store, catalogue};
use slidegate_kernels::{Native, Tuning};

pub fn on_real_gpu() -> bool {
    std::env::var("SLIDEGATE_REQUIRE_GPU").is_ok_and(|value| value == "1")
}

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    if !on_real_gpu() {
        slidegate_simulator::load_checking_driver();
    }
    Engine::new(Settings { threads: 2, gpu: Some(0), poison: true, ..Settings::default() })
});

pub fn device() -> Arc<Device> {
    ENGINE.device().unwrap().clone()
}

/// How many seeded cases to run, where `quick` is enough for CI.
pub fn cases(quick: usize) -> usize {
    quick * std::env::var("SLIDEGATE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// The batches of a test on corrupted tiles, and the tiles in each. A scale of 25 gives 50 batches of 225: a
/// checker's time goes by launches more than by tiles.
pub fn corrupted_batches() -> (usize, usize) {
    let root = cases(1).isqrt();
    (cases(10).div_ceil(root), 45 * root)
}

pub fn seeded(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// A row of tiles of one size.
pub fn row_of(tiles: &[Vec<u8>], tile: Size, encoding: Encoding) -> Arc<TiledImage> {
    let mut image = slidegate_codec::single_tile(Vec::new(), tile, encoding);
    let mut end = 0;
    let extent = |bytes: &Vec<u8>| {
        end += bytes.len() as u64;
        Extent { offset: end - bytes.len() as u64, len: bytes.len() as u32, source: 0 }
    };
    image.index = TileIndex::Dense(tiles.iter().map(extent).collect());
    image.sources = vec![Arc::new(Source::from_bytes(tiles.concat()))];
    (image.grid.width, image.size.width) = (tiles.len() as u32, tiles.len() as u32 * tile.width);
    Arc::new(image)
}

/// All of each of `tiles`.
pub fn whole(image: &TiledImage, tiles: impl IntoIterator<Item = u64>) -> Vec<(u64, Rect)> {
    tiles.into_iter().map(|tile| (tile, Rect::whole(image.visible(tile)))).collect()
}

/// A seeded part of each of `tiles`.
pub fn parts(
    image: &TiledImage,
    tiles: impl IntoIterator<Item = u64>,
    random: &mut impl Rng,
) -> Vec<(u64, Rect)> {
    let part = |tile| {
        let size = image.visible(tile);
        let (x, y) = (random.random_range(..size.width), random.random_range(..size.height));
        let (width, height) =
            (random.random_range(1..=size.width - x), random.random_range(1..=size.height - y));
        (tile, Rect { x, y, width, height })
    };
    tiles.into_iter().map(part).collect()
}

/// Decoders are kept, since a checker takes long to instrument each module that is loaded.
fn native(tuning: &[(&str, u32)]) -> Arc<Native> {
    static MADE: Mutex<BTreeMap<BTreeMap<String, u32>, Arc<Native>>> = Mutex::new(BTreeMap::new());
    let values = tuning.iter().map(|&(name, value)| (name.to_owned(), value)).collect();
    let make = |values: &BTreeMap<_, _>| {
        Arc::new(Native::new(Tuning(values.clone()), Probes { exact: true, times: None }))
    };
    MADE.lock().unwrap().entry(values).or_insert_with_key(make).clone()
}

/// Decodes parts of tiles in one batch, with no help from the CPU.
pub fn on_gpu(
    image: &Arc<TiledImage>,
    wanted: &[(u64, Rect)],
    tuning: &[(&str, u32)],
) -> (Vec<Result<Vec<u8>>>, Stats) {
    let region = |&(tile, part): &(u64, Rect)| {
        let (x, y) = (image.place(tile).x + part.x, image.place(tile).y + part.y);
        Region::new(0, x.into(), y.into(), part.width, part.height)
    };
    let patches = Patch::pack(&wanted.iter().map(region).collect::<Vec<_>>()).unwrap();
    let buffer = device().output(Patch::end(&patches)).unwrap();
    let level = Level::unproven(image.clone(), Some(native(tuning)));
    let outcome = ENGINE.read_level(&level, &patches, Target::Device(buffer.span())).unwrap();
    let pixels = buffer.to_vec().unwrap();
    let result = |(patch, status): (&Patch, PatchStatus)| match status {
        PatchStatus::Failed(error) => Err(error),
        _ => Ok(pixels[patch.bytes()].to_vec()),
    };
    (patches.iter().zip(outcome.statuses).map(result).collect(), outcome.stats)
}

/// By a library that shares no code with `native`.
pub fn on_cpu(image: &TiledImage, (tile, part): (u64, Rect)) -> Result<Vec<u8>> {
    let picture = match image.encoding.compression {
        Compression::Jpeg2000 => slidegate_codec::decode_with_openjpeg(image, tile),
        _ => slidegate_codec::decode_tile(image, tile),
    }?;
    Ok(part.rows(picture.size.width).flat_map(|row| &picture.pixels[row]).copied().collect())
}

pub fn largest_error(a: &[u8], b: &[u8]) -> u8 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a.abs_diff(*b)).max().unwrap()
}

/// Holds every part to the CPU's pixels, and gives what the read cost.
pub fn assert_agrees(
    name: &str,
    image: &Arc<TiledImage>,
    wanted: &[(u64, Rect)],
    tuning: &[(&str, u32)],
    tolerance: u8,
) -> Stats {
    let (found, stats) = on_gpu(image, wanted, tuning);
    for (found, &part) in found.into_iter().zip(wanted) {
        let found = found.unwrap_or_else(|error| panic!("{name}, {part:?}: {error}"));
        let error = largest_error(&found, &on_cpu(image, part).unwrap());
        assert!(error <= tolerance, "{name}, {part:?}: off by {error}");
    }
    stats
}

/// The levels of a slide in one of our containers.
pub fn levels(path: &Path) -> Vec<Arc<TiledImage>> {
    match slidegate_tiff::open(path) {
        Ok(slidegate_tiff::Detected::Slide(container)) => container.levels,
        _ => slidegate_dicom::open(path, Default::default()).map_or(Vec::new(), |container| container.levels),
    }
}

/// Each level in one of `codecs`, of the generated fixtures and of the slides in `SLIDEGATE_FIXTURES`.
pub fn levels_in(codecs: &[Codec]) -> Vec<(String, Arc<TiledImage>)> {
    let generated = catalogue().iter().filter(|entry| !entry.public && entry.refusal.is_none());
    let mut paths: Vec<_> =
        generated.map(|entry| Store::from_env().obtain(&entry.name, 1).unwrap().path).collect();
    let root = std::env::var_os("SLIDEGATE_FIXTURES").map(PathBuf::from);
    for folder in root.iter().flat_map(|root| [root.join("slides"), root.clone()]) {
        let Ok(bytes) = std::fs::read(folder.join("cases.json")) else { continue };
        let cases: Vec<serde_json::Value> = serde_json::from_slice(&bytes).unwrap();
        let readable = cases.iter().filter(|case| case.get("refuse").is_none());
        paths.extend(readable.map(|case| folder.join(case["path"].as_str().unwrap())));
    }
    let named = |path: &PathBuf| {
        let name = path.display().to_string();
        levels(path)
            .into_iter()
            .enumerate()
            .map(move |(level, image)| (format!("{name}, level {level}"), image))
    };
    let wanted = |(_, image): &(String, Arc<TiledImage>)| {
        slidegate_codec::survey(image).ok().flatten().is_some_and(|stream| codecs.contains(&stream.codec))
    };
    paths.iter().flat_map(named).filter(wanted).collect()
}

/// Up to `count` stored tiles, spread over a level, and its last. On a real GPU, all of them.
pub fn some_tiles(image: &TiledImage, count: usize) -> Vec<u64> {
    let all: Vec<_> = image.stored_tiles().filter(|&tile| image.is_in_full_view(tile)).collect();
    let step = if on_real_gpu() { 1 } else { all.len().div_ceil(cases(count)) };
    all.into_iter().rev().step_by(step.max(1)).collect()
}
