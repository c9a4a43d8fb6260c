//! Metadata rules, tile locations and bad files, on TIFFs that the tests write themselves.

mod aperio;
mod damage;
mod everyday;
mod generic;
mod leica;
mod ome;
mod philips;
mod pictures;
mod vendors;
mod writer;

use slidegate_core::{Container, ErrorKind, Result};
use slidegate_tiff::Detected;

use writer::{Image, Layout};

fn open_bytes(bytes: &[u8]) -> Result<Detected> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    slidegate_tiff::open(file.path())
}

fn slide_of(bytes: &[u8]) -> Container {
    match open_bytes(bytes).unwrap() {
        Detected::Slide(slide) => *slide,
        other => panic!("not a slide: {other:?}"),
    }
}

fn write(images: &[Image]) -> Vec<u8> {
    Layout::default().write(images)
}

fn slide(images: &[Image]) -> Container {
    slide_of(&write(images))
}

fn sizes(slide: &Container) -> Vec<(u32, u32)> {
    slide.info.levels.iter().map(|level| (level.width, level.height)).collect()
}

fn mpp(slide: &Container) -> Option<(f64, f64)> {
    slide.info.mpp.map(|mpp| (mpp.x, mpp.y))
}

#[track_caller]
fn assert_warns(slide: &Container, words: &str) {
    let warnings = &slide.info.warnings;
    assert!(warnings.iter().any(|warning| warning.contains(words)), "{words:?} is not in {warnings:?}");
}

#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, words: &str) {
    let error = open_bytes(bytes).expect_err(words);
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    assert_eq!(error.kind(), kind, "{error}");
}

/// One test for each `format_part_defect: images => kind, words of the message`.
macro_rules! refusals {
    ($($name:ident: $images:expr => $kind:ident, $words:literal;)*) => {$(
        #[test]
        fn $name() {
            crate::assert_refused(&crate::write(&$images), slidegate_core::ErrorKind::$kind, $words);
        }
    )*};
}
use refusals;
