//! The route against generated slides. CI runs it with OpenSlide loaded, and again with the system's linked.

mod handles;
mod vendors;

use std::sync::Arc;

use slidegate_core::{ErrorKind, PatchStatus, Region, Result, RgbImage, Stats};
use slidegate_fixtures::{Store, Truth};
use slidegate_route_openslide::{LINKED, OpenSlide, version};

fn open_path(path: &std::path::Path) -> Result<Arc<OpenSlide>> {
    open_with_cache(path, Some(0))
}

fn open_with_cache(path: &std::path::Path, cache_bytes: Option<usize>) -> Result<Arc<OpenSlide>> {
    if !LINKED {
        slidegate_libraries::ensure(slidegate_libraries::Group::OpenSlide, None).unwrap();
    }
    OpenSlide::open(path, [255, 0, 255], cache_bytes)
}

fn open(name: &str) -> (Arc<OpenSlide>, Truth) {
    let fixture = Store::from_env().obtain(name, 1).unwrap();
    (open_path(&fixture.path).unwrap(), fixture.truth.unwrap())
}

fn read(slide: &Arc<OpenSlide>, region: Region) -> (Vec<u8>, PatchStatus) {
    let mut pixels = vec![0; region.size().rgb_bytes()];
    let status = slide.level(region.level).read(&region, &mut pixels, &mut Stats::default());
    (pixels, status.unwrap_or_else(PatchStatus::Failed))
}

fn mean_error(found: &[u8], right: &RgbImage) -> f64 {
    found.iter().zip(&right.pixels).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>()
        / right.pixels.len() as f64
}

#[test]
fn levels_metadata_and_associated_images_match_the_source() {
    let (slide, truth) = open("svs-lzw-label");
    assert!(version().unwrap().starts_with(if LINKED { &['3', '4'][..] } else { &['4'][..] }));
    assert_eq!((&slide.info().format, slide.info().mpp), (&truth.format, truth.mpp));
    for (right, level) in truth.levels.iter().zip(0..) {
        let (pixels, status) = read(&slide, Region::new(level, 0, 0, right.size.width, right.size.height));
        assert!(status == PatchStatus::Complete && mean_error(&pixels, right) <= truth.loss, "level {level}");
    }
    assert_eq!(slide.associated("label").unwrap(), truth.associated["label"]);
}

#[test]
fn coordinates_are_the_levels_own_and_the_outside_takes_the_fill_colour() {
    let (slide, _) = open("svs-gt450");
    let (row, _) = read(&slide, Region::new(1, 0, 40, 150, 1));
    assert_eq!(read(&slide, Region::new(1, 70, 40, 10, 1)), (row[210..240].to_vec(), PatchStatus::Complete));
    assert_eq!(
        read(&slide, Region::new(1, -1, 40, 3, 1)),
        ([&[255, 0, 255], &row[..6]].concat(), PatchStatus::Filled)
    );
}

#[test]
fn a_file_that_is_no_slide_is_refused() {
    let refusal = open_path(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml").as_ref());
    assert_eq!(refusal.err().unwrap().kind(), ErrorKind::Unsupported);
}
