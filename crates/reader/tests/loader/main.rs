//! The loader and its grids, on the host.

mod damage;
mod faults;
mod many;
mod mistakes;
mod order;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use slidegate::{
    Corner, Loader, LoaderOptions, LoaderSlide, Options, PatchSpec, Pixels, Reader, Result, Size,
    SlidePatches,
};
use slidegate_fixtures::Store;

fn fixture(name: &str) -> PathBuf {
    Store::from_env().obtain(name, 1).unwrap().path
}

/// Copies a fixture, which may be a folder, to `to`.
fn copy(name: &str, to: PathBuf) -> PathBuf {
    let from = fixture(name);
    if from.is_file() {
        fs::copy(from, &to).unwrap();
        return to;
    }
    fs::create_dir(&to).unwrap();
    for file in from.read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
    to
}

/// Zeroes the start of some tiles of a TIFF's level.
fn spoil(path: &Path, level: usize, tiles: impl IntoIterator<Item = u64>) {
    let slidegate_tiff::Detected::Slide(container) = slidegate_tiff::open(path).unwrap() else {
        panic!("{path:?} is ours")
    };
    let file = fs::File::options().write(true).open(path).unwrap();
    for extent in tiles.into_iter().filter_map(|tile| container.levels[level].extent(tile, 0)) {
        file.write_all_at(&[0; 16], extent.offset).unwrap();
    }
}

fn reader() -> Reader {
    Reader::new(Options::default().threads(2))
}

fn options(side: u32, batch_size: usize) -> LoaderOptions {
    LoaderOptions::new(PatchSpec::new(Size::new(side, side)), batch_size)
}

fn at(path: impl Into<PathBuf>, corners: impl IntoIterator<Item = Corner>) -> LoaderSlide {
    let mut slide = LoaderSlide::new(path);
    slide.patches = SlidePatches::At(corners.into_iter().collect());
    slide
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Seen {
    slide: usize,
    corner: Corner,
    pixels: Vec<u8>,
}

/// Every patch of one epoch, in order.
fn patches(epoch: impl Iterator<Item = Result<slidegate::LoaderBatch>>) -> Result<Vec<Seen>> {
    let mut all = Vec::new();
    for batch in epoch {
        let batch = batch?;
        let Pixels::Host(pixels) = &batch.pixels else { panic!("the reader has no GPU") };
        for (index, pixels) in pixels.chunks(pixels.len() / batch.slides.len()).enumerate() {
            all.push(Seen {
                slide: batch.slides[index],
                corner: batch.corners[index],
                pixels: pixels.to_vec(),
            });
        }
    }
    Ok(all)
}

fn first_epoch(slides: impl IntoIterator<Item = LoaderSlide>, options: LoaderOptions) -> Result<Vec<Seen>> {
    patches(Loader::new(&reader(), slides, options)?.epoch(0)?)
}
