//! Metadata rules, frame locations and bad files, on instances that the tests write themselves.

mod damage;
mod delivered;
mod frames;
mod losses;
mod planes;
mod series;
mod text;
mod writer;

use slidegate_core::{Container, Error, ErrorKind, Plane, Result, TiledImage};
use tempfile::TempDir;

/// A folder of `0.dcm`, `1.dcm` and so on.
fn folder(files: &[Vec<u8>]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (number, bytes) in files.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{number}.dcm")), bytes).unwrap();
    }
    folder
}

fn open(files: &[Vec<u8>], focal: u32, optical_path: u32) -> Result<Container> {
    slidegate_dicom::open(folder(files).path(), Plane { focal, optical_path })
}

fn slide(files: &[Vec<u8>]) -> Container {
    open(files, 0, 0).unwrap()
}

/// A level of 2 x 2 tiles.
fn base() -> writer::DataSet {
    writer::DataSet::level("1.1", 64, 32)
}

fn sizes(slide: &Container) -> Vec<(u32, u32)> {
    slide.info.levels.iter().map(|level| (level.width, level.height)).collect()
}

/// The number of the frame that each tile holds, or -1 where it is absent.
fn numbers(image: &TiledImage) -> Vec<i32> {
    let number = |tile| {
        let bytes = image.read(tile, 0).unwrap();
        let number = str::from_utf8(&bytes[10..]).unwrap().parse().unwrap();
        assert_eq!(bytes, writer::frame(number));
        number as i32
    };
    (0..image.grid.pixels()).map(|tile| if image.is_stored(tile) { number(tile) } else { -1 }).collect()
}

#[track_caller]
fn assert_warns(slide: &Container, words: &str) {
    let warnings = &slide.info.warnings;
    assert!(warnings.iter().any(|warning| warning.contains(words)), "{words:?} is not in {warnings:?}");
}

#[track_caller]
fn assert_error(error: Error, kind: ErrorKind, words: &str) {
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}

/// One test for each `format_part_defect: files => kind, words of the message`.
macro_rules! refusals {
    ($($name:ident: $files:expr => $kind:ident, $words:literal;)*) => {$(
        #[test]
        fn $name() {
            let error = crate::open(&$files, 0, 0).expect_err($words);
            crate::assert_error(error, slidegate_core::ErrorKind::$kind, $words);
        }
    )*};
}
use refusals;
