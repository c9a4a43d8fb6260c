//! Full and sparse tiling, focal planes and optical paths.

use dicom_dictionary_std::{tags, uids};
use slidegate_core::ErrorKind;

use crate::writer::*;
use crate::{assert_error, assert_warns, base, numbers, open, refusals, sizes, slide};

fn at(column: i32, row: i32, z: f64) -> DataSet {
    position(column, row, z, "0")
}

fn with_paths(set: DataSet, names: &[&str]) -> DataSet {
    let items =
        names.iter().map(|name| path(name).bytes(tags::ICC_PROFILE, b"OB", name.repeat(2).as_bytes()));
    set.items(tags::OPTICAL_PATH_SEQUENCE, items)
}

/// An instance of one plane and one path, whose frames count from `first`.
fn single(width: u32, z: f64, name: &str, first: u32) -> Vec<u8> {
    let origin = DataSet::default().text(tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, b"DS", z);
    with_paths(DataSet::level(&format!("1.{first}"), width, 16 * width / 64), &[name])
        .items(tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE, [origin])
        .numbered(first..first + width / 32)
        .file()
}

#[test]
fn full_tiling_runs_over_planes_then_paths() {
    let files = [with_paths(base(), &["b", "a"])
        .long(tags::TOTAL_PIXEL_MATRIX_FOCAL_PLANES, 3)
        .numbered(0..24)
        .file()];
    let folder = crate::folder(&files);
    let mut keys = std::collections::HashSet::new();
    for (focal, optical_path, first, profile) in [(0, 0, 0, b"bb"), (2, 0, 8, b"bb"), (1, 1, 16, b"aa")] {
        let slide =
            slidegate_dicom::open(folder.path(), slidegate_core::Plane { focal, optical_path }).unwrap();
        assert_eq!(numbers(&slide.levels[0]), [0, 1, 2, 3].map(|tile| first + tile));
        assert_eq!((slide.info.focal_planes, slide.info.optical_paths), (3, 2));
        assert_eq!(slide.icc_profile.unwrap(), profile);
        assert!(keys.insert(slide.levels[0].key(0)));
    }
    assert_error(open(&files, 3, 0).unwrap_err(), ErrorKind::Request, "focal plane 3 does not exist");
    assert_error(open(&files, 0, 2).unwrap_err(), ErrorKind::Request, "optical path 2 does not exist");
}

#[test]
fn an_unstated_number_of_planes_comes_from_the_frames() {
    let slide = slide(&[base().without(tags::TOTAL_PIXEL_MATRIX_FOCAL_PLANES).numbered(0..8).file()]);
    assert_eq!(slide.info.focal_planes, 2);
    assert_warns(&slide, "the frames make 2");
}

#[test]
fn sparse_frames_come_in_any_order() {
    let set = base().sparse(&[at(33, 17, 0.0), at(1, 1, 0.0), at(33, 1, 0.0)]);
    for set in [set.clone(), set.without(tags::DIMENSION_ORGANIZATION_TYPE)] {
        for lengths in [false, true] {
            let slide = slide(&[set.file_in(uids::JPEG_BASELINE8_BIT, lengths)]);
            assert_eq!(numbers(&slide.levels[0]), [1, 2, -1, 0]);
            assert_eq!(slide.info.warnings, [""; 0]);
        }
    }
}

#[test]
fn sparse_planar_frames_in_implicit_vr() {
    let pixels: Vec<u8> = (0..6).flat_map(|plane| [plane; 512]).collect();
    let set = base().sparse(&[at(1, 17, 0.0), at(33, 1, 0.0)]).short(tags::PLANAR_CONFIGURATION, 1);
    let slide =
        slide(&[set.bytes(tags::PIXEL_DATA, b"OB", &pixels).file_in(uids::IMPLICIT_VR_LITTLE_ENDIAN, true)]);
    assert_eq!(slide.levels[0].stored_tiles().collect::<Vec<_>>(), [1, 2]);
    assert_eq!(slide.levels[0].read(1, 2).unwrap(), [5; 512]);
}

#[test]
fn sparse_planes_count_from_the_glass_upwards() {
    let frames = [
        position(1, 1, 0.0, "a"),
        position(1, 1, 1.5, "b"),
        position(1, 1, -0.0, "b"),
        position(33, 1, 0.0, "b"),
    ];
    let files = [with_paths(base(), &["b", "a"]).sparse(&frames).file()];
    let tiles = |focal, path| numbers(&open(&files, focal, path).unwrap().levels[0]);
    assert_eq!([tiles(0, 0), tiles(1, 0), tiles(0, 1)], [[2, 3, -1, -1], [1, -1, -1, -1], [0, -1, -1, -1]]);
}

#[test]
fn a_focus_map_is_one_plane() {
    let slide =
        slide(&[base().sparse(&[at(1, 1, 0.1), at(33, 1, 0.2), at(1, 17, 0.3), at(65, 1, 0.0)]).file()]);
    assert_eq!((slide.info.focal_planes, numbers(&slide.levels[0])), (1, vec![0, 1, 2, -1]));
    assert_warns(&slide, "1 frame(s) lie outside");
}

#[test]
fn a_single_tile_needs_no_position() {
    let set = DataSet::level("1.1", 30, 10).without(tags::DIMENSION_ORGANIZATION_TYPE);
    assert_eq!(numbers(&slide(&[set.file()]).levels[0]), [0]);
}

#[test]
fn planes_and_paths_may_be_separate_instances() {
    let files = [
        single(64, 2.0, "a", 10),
        single(64, 1.0, "a", 20),
        single(64, 1.0, "b", 30),
        single(32, 2.0, "a", 40),
        single(32, 1.0, "b", 50),
    ];
    let firsts = |focal, path| -> Vec<_> {
        open(&files, focal, path).unwrap().levels.iter().map(|level| numbers(level)[0]).collect()
    };
    assert_eq!([firsts(1, 0), firsts(0, 1), firsts(0, 0)], [vec![10, 40], vec![30, 50], vec![20]]);
    assert_warns(&slide(&files), "the level of 32 x 8 is left out");
}

#[test]
fn one_plane_may_be_described_differently_on_each_level() {
    assert_eq!(sizes(&slide(&[single(64, 0.0, "0", 1), single(32, 5.0, "1", 9)])), [(64, 16), (32, 8)]);
}

refusals! {
    dicom_full_frames_too_few: [base().numbered(0..3).file()] => Malformed, "has 3 frames";
    dicom_full_frames_too_many: [base().numbered(0..8).file()] => Malformed, "needs 4";
    dicom_sparse_off_grid: [base().sparse(&[at(1, 1, 0.0), at(30, 1, 0.0)]).file()] => Unsupported, "off-grid sparse frames: frame 2";
    dicom_sparse_position_repeated: [base().sparse(&[at(1, 1, 0.0), at(1, 1, 0.0)]).file()] => Malformed, "frames 1 and 2";
    dicom_sparse_position_missing:
        [base().sparse(&[at(1, 1, 0.0), DataSet::default()]).file()] => Malformed, "frame 2 has no position";
    dicom_sparse_positions_none: [base().without(tags::DIMENSION_ORGANIZATION_TYPE).file()] => Malformed, "no positions";
    dicom_sparse_items_too_few: [base().sparse(&[at(1, 1, 0.0)]).numbered(0..2).file()] => Malformed, "has 1 items";
    dicom_sparse_heights_vary:
        [base().sparse(&[at(1, 1, 0.0), at(1, 1, 1.0), at(33, 1, 0.1), at(33, 1, 1.1)]).file()] => Unsupported, "Z offset varies";
}
