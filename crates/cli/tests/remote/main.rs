//! Slides on web servers and in buckets, read from real servers on loopback.

mod buckets;
mod cohort;
#[path = "../common/mod.rs"]
mod common;
mod failures;
mod pixels;
mod proxy;
mod servers;
mod traffic;
mod trial;

use std::path::{Path, PathBuf};
use std::process::Command;

use slidegate::{
    Corner, Loader, LoaderOptions, LoaderSlide, Options, PatchSpec, Pixels, Reader, Region, Result, Size,
    Slide, SlidePatches, StorageOptions,
};

fn path(fixture: &str) -> PathBuf {
    common::fixture(fixture).path
}

fn reader(storage: StorageOptions) -> Reader {
    Reader::new(Options::default().threads(2).storage(storage))
}

fn open(path: impl AsRef<Path>) -> Result<Slide> {
    reader(StorageOptions::default()).open(path)
}

fn one_patch(slide: &Slide) -> Result<Vec<u8>> {
    slide.read(&[Region::new(0, 100, 100, 200, 200)]).map(|batch| batch.pixels)
}

/// Holds a slide's metadata, pixels and associated images against those of the same slide on disk.
fn assert_same(remote: &Slide, local: &Path) {
    let local = open(local).unwrap();
    let json = |slide: &Slide| serde_json::json!(slide.info());
    assert_eq!(json(remote), json(&local), "{remote:?}");
    let regions = common::scatter(&local, 12, 1);
    let (ours, theirs) = (remote.read(&regions).unwrap(), local.read(&regions).unwrap());
    assert!(ours.pixels == theirs.pixels, "{remote:?}");
    assert_eq!(ours.outcome.check().is_ok(), theirs.outcome.check().is_ok(), "{remote:?}");
    for name in &local.info().associated {
        let pixels = |slide: &Slide| slide.associated(name).ok().map(|image| image.pixels);
        assert!(pixels(remote) == pixels(&local), "{remote:?}: {name}");
    }
}

/// A JPEG pyramid with tiles of 240 pixels, in a folder of its own.
fn pyramid(width: u32, height: u32) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("pyramid.svs");
    slidegate_fixtures::write_pyramid(&path("svs-jpeg-rgb"), Size::new(width, height), 1, &out).unwrap();
    (folder, out)
}

fn grid(columns: i64, rows: i64, step: i64) -> Vec<Corner> {
    (0..rows).flat_map(|row| (0..columns).map(move |column| [column * step, row * step])).collect()
}

/// A loader of patches of 256 pixels.
fn loader(
    reader: &Reader,
    paths: &[impl AsRef<Path>],
    corners: &[Corner],
    batch: usize,
    shuffle: bool,
) -> Loader {
    let mut options = LoaderOptions::new(PatchSpec::new(Size::new(256, 256)), batch);
    options.shuffle = shuffle;
    // A failure of storage must not pass for a bad tile, which this would hide.
    options.on_error = slidegate::OnError::Skip;
    let slides = paths.iter().map(|path| {
        let mut slide = LoaderSlide::new(path.as_ref());
        slide.patches = SlidePatches::At(corners.to_vec());
        slide
    });
    Loader::new(reader, slides, options).unwrap()
}

/// The slide, corner and digest of each patch of an epoch.
fn epoch(loader: &Loader, number: u64) -> Result<Vec<(usize, Corner, u64)>> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let mut patches = Vec::new();
    for batch in loader.epoch(number)? {
        let batch = batch?;
        let Pixels::Host(pixels) = &batch.pixels else { panic!("the reader has no GPU") };
        for (index, pixels) in pixels.chunks(256 * 256 * 3).enumerate() {
            let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(pixels);
            patches.push((batch.slides[index], batch.corners[index], digest));
        }
    }
    Ok(patches)
}

/// The command, with none of this user's credentials or settings.
fn command(home: &Path) -> Command {
    let mut command = common::slidegate();
    command.env_clear().env("SLIDEGATE_OFFLINE", "1").env("HOME", home);
    command
}
