//! Hamamatsu NDPI and Leica SCN, against OpenSlide's levels, properties and pixels.

use std::path::Path;

use slidegate::{Options, PatchStatus, Plane, Reader, Region, RouteName, Slide};
use slidegate_fixtures::Store;
use slidegate_libraries::Group;

use crate::common::{self, fixture, ndpi, open};
use crate::whole;

/// Our reading of a slide and OpenSlide's, once their levels and properties are seen to agree.
fn both(path: &Path) -> [Slide; 2] {
    common::need(Group::OpenSlide);
    let [ours, theirs] =
        [RouteName::PinnedCpu, RouteName::OpenSlide].map(|route| open(path, Options::default().route(route)));
    let (own, right) = (ours.info(), theirs.info());
    let sizes = |slide: &Slide| slide.info().levels.iter().map(|level| level.size()).collect::<Vec<_>>();
    assert_eq!(
        (&own.format, sizes(&ours), &own.associated),
        (&right.format, sizes(&theirs), &right.associated)
    );
    assert_eq!(own.mpp, right.mpp, "{path:?}");
    for (number, level) in own.levels.iter().enumerate() {
        let stated: f64 = right.properties[&format!("openslide.level[{number}].downsample")].parse().unwrap();
        assert!((level.downsample - stated).abs() < 1e-9, "{path:?}, level {number}");
    }
    let prefixes =
        ["hamamatsu.", "leica.", "tiff.", "openslide.bounds", "openslide.region", "openslide.objective"];
    for (name, value) in &right.properties {
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            assert_eq!(own.properties.get(name), Some(value), "{name} of {path:?}");
        }
    }
    [ours, theirs]
}

fn assert_equals_openslide(path: &Path) {
    let [ours, theirs] = both(path);
    for level in 0..ours.info().levels.len() {
        assert!(whole(&ours, level) == whole(&theirs, level), "{path:?}, level {level}");
    }
    for name in &ours.info().associated {
        assert!(ours.associated(name).unwrap() == theirs.associated(name).unwrap(), "{path:?}, {name}");
    }
}

#[test]
fn every_level_has_openslides_size_and_pixels() {
    let entries: Vec<_> =
        common::readable().filter(|entry| ["ndpi", "leica"].contains(&&*entry.group)).collect();
    assert!(entries.len() >= 9);
    // OpenSlide fails on every interval of a 4:2:0 NDPI, so the gates hold that one to its source pixels.
    for entry in entries.iter().filter(|entry| entry.name != "ndpi-420") {
        assert_equals_openslide(&fixture(&entry.name).path);
    }
}

#[test]
#[ignore = "needs the public slides in SLIDEGATE_FIXTURES"]
fn a_scanners_ndpi_has_openslides_sizes_and_pixels() {
    assert_equals_openslide(&Store::from_env().obtain("hamamatsu", 1).unwrap().path);
}

#[test]
fn an_ndpi_past_4_gb_and_65535_pixels_has_openslides_sizes_and_pixels() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("large.ndpi");
    slidegate_fixtures::write_large_ndpi(&path, 1).unwrap();
    assert!(path.metadata().unwrap().len() > 1 << 32);
    let [ours, theirs] = both(&path);
    assert_eq!((ours.info().levels.len(), &ours.info().warnings[..]), (5, &[][..]));
    for (number, level) in (0..).zip(&ours.info().levels) {
        let (right, bottom) = (i64::from(level.width), i64::from(level.height));
        let mut regions = vec![Region::new(number, 0, 0, 120, 40)];
        if level.downsample <= 8.0 {
            regions
                .extend([right / 2 - 60, right - 120].map(|x| Region::new(number, x, bottom - 40, 120, 40)));
        }
        let [own, right] = [&ours, &theirs].map(|slide| slide.read(&regions).unwrap());
        right.outcome.check().unwrap();
        for (index, region) in regions.iter().enumerate() {
            let pairs = own.patch(index).iter().zip(right.patch(index));
            let first_wrong = pairs.enumerate().find(|(_, (own, right))| own != right);
            assert_eq!(first_wrong, None, "{region:?}");
        }
        assert!(own.outcome.statuses.iter().all(|status| *status == PatchStatus::Complete));
    }
    assert!(ours.associated("macro").unwrap() == theirs.associated("macro").unwrap());
}

#[test]
fn neither_format_needs_openslide() {
    let nowhere = tempfile::tempdir().unwrap();
    for name in ["ndpi-columns", "leica-two-regions"] {
        let mut info = common::slidegate();
        info.env("SLIDEGATE_LIBRARIES", nowhere.path()).args(["info", "--json"]).arg(fixture(name).path);
        let (status, said) = common::finish(&mut info);
        assert!(status == 0 && said.contains("pinned-cpu") && !said.contains("OpenSlide"), "{said}");
    }
}

#[test]
fn wrong_restart_offsets_change_no_pixel() {
    ndpi::wrong_restart_offsets_change_no_pixel(Options::default());
    ndpi::wrong_restart_offsets_change_no_pixel(Options::default().tile_cache_bytes(1 << 20));
}

#[test]
fn a_damaged_interval_fails_alone() {
    ndpi::a_damaged_interval_fails_alone(Options::default());
}

#[test]
fn missing_restart_offsets_are_warned_of() {
    let slide = open(&fixture("ndpi-no-offsets").path, Options::default());
    assert!(slide.info().warnings[0].contains("restart offsets are missing"), "{:?}", slide.info().warnings);
}

#[test]
fn the_plane_in_best_focus_comes_first_and_planes_share_no_cached_tile() {
    let (reader, path) =
        (Reader::new(Options::default().tile_cache_bytes(8 << 20)), fixture("ndpi-planes").path);
    let planes = [0, 1, 2].map(|focal| reader.open_plane(&path, Plane { focal, optical_path: 0 }).unwrap());
    let heights =
        planes.each_ref().map(|slide| &*slide.info().properties["hamamatsu.ZOffsetFromSlideCentre"]);
    assert_eq!(heights, ["0", "-1200", "1200"]);
    assert!(whole(&planes[0], 1) != whole(&planes[1], 1));
    let error = reader.open_plane(&path, Plane { focal: 3, optical_path: 0 }).unwrap_err();
    assert!(error.to_string().contains("focal plane 3 does not exist: the slide has 3"), "{error}");
}

#[test]
fn glass_between_leica_regions_is_filled_and_costs_no_tile() {
    let slide = open(&fixture("leica-two-regions").path, Options::default().fill([1, 2, 3]));
    let regions = [(600, 50), (400, 200), (450, 100)].map(|(x, y)| Region::new(0, x, y, 20, 20));
    let batch = slide.read(&regions).unwrap();
    assert_eq!(batch.outcome.statuses, [PatchStatus::Filled, PatchStatus::Complete, PatchStatus::Filled]);
    assert!(batch.patch(0) == [1, 2, 3].repeat(400));
    assert_eq!(batch.outcome.stats.tiles.total(), 2);
}

#[test]
fn a_tag_that_is_longer_than_its_file_is_bad_data_and_never_reaches_openslide() {
    let mut bytes = std::fs::read(fixture("ndpi-422").path).unwrap();
    // JPEG XR makes it a variant for OpenSlide.
    let compression = ndpi::value_of(&bytes, 259);
    bytes[compression..][..2].copy_from_slice(&22610_u16.to_le_bytes());
    let count_of_strips = ndpi::value_of(&bytes, 273) - 4;
    bytes[count_of_strips + 3] = 0xFF;
    let error = Reader::new(Options::default()).open(ndpi::saved(&bytes)).unwrap_err();
    assert!(error.is_bad_data() && error.to_string().contains("claims 4278190081 values"), "{error}");
}

#[test]
fn a_variant_goes_to_openslide_with_the_reason() {
    common::need(Group::OpenSlide);
    let selection =
        open(&fixture("leica-mixed-tiles").path, Options::default()).selection(0).unwrap().clone();
    assert_eq!(selection.route, RouteName::OpenSlide);
    assert!(selection.rejected[0].reason.to_string().contains("differ in their tile size"), "{selection:?}");

    let mut bytes = std::fs::read(fixture("ndpi-422").path).unwrap();
    let compression = ndpi::value_of(&bytes, 259);
    bytes[compression..][..2].copy_from_slice(&22610_u16.to_le_bytes());
    // OpenSlide ignores the tag, so the level must also stop being a JPEG.
    let strip = ndpi::word(&bytes, ndpi::value_of(&bytes, 273));
    bytes[strip..][..4].copy_from_slice(b"II\xBC\x01");
    let error = Reader::new(Options::default()).open(ndpi::saved(&bytes)).unwrap_err().to_string();
    assert!(error.contains("JPEG XR") && error.contains("OpenSlide"), "{error}");
}
