//! Files whose structure is broken: cut short, nested without end, or claiming more than they hold.

use std::os::unix::fs::FileExt;

use dicom_core::Tag;
use dicom_dictionary_std::{tags, uids};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate_core::Plane;

use crate::writer::*;
use crate::{assert_warns, base, folder, numbers, open, refusals, slide};

const PRIVATE: Tag = Tag(0x0029, 0x1000);

fn sparse() -> DataSet {
    base()
        .items(tags::OPTICAL_PATH_SEQUENCE, [path("0").bytes(tags::ICC_PROFILE, b"OB", b"icc!")])
        .sparse(&[position(33, 17, 0.0, "0"), position(1, 1, 0.0, "0")])
}

fn with_element(tag: Tag, parts: &[Vec<u8>]) -> [Vec<u8>; 1] {
    [base().raw(tag, parts.concat()).file()]
}

fn nested(tag: Tag) -> [Vec<u8>; 1] {
    with_element(tag, &[[head(tag, Some(b"SQ"), u32::MAX), marker(0xE000, u32::MAX)].concat().repeat(50_000)])
}

/// A small file that claims 40,000 focal planes of one tile.
fn many_planes(uid: &str) -> Vec<u8> {
    let level = DataSet::level(uid, 32, 16).long(tags::TOTAL_PIXEL_MATRIX_FOCAL_PLANES, 40_000);
    level.text(tags::NUMBER_OF_FRAMES, b"IS", 40_000).file()
}

#[test]
fn a_cut_file_with_no_table_keeps_its_frames_in_their_places() {
    let unmarked = [&[0; 4], &frame(1)[4..]].concat();
    let ended = [frame(0), vec![0xFF, 0xD9]].concat();
    let level = |second: Vec<u8>| {
        let file = base().frames(&[ended.clone(), second, frame(2), frame(3)], 100, Table::Empty).file();
        slide(&[file[..file.len() - 10].to_vec()]).levels.remove(0)
    };
    let with_empty = level(Vec::new());
    assert!(!with_empty.is_stored(1) && with_empty.read(2, 0).unwrap() == frame(2));
    let with_unmarked = level(unmarked);
    assert_eq!(with_unmarked.read(0, 0).unwrap(), ended);
    assert!((1..4).all(|tile| with_unmarked.read(tile, 0).is_err()));
}

#[test]
fn a_private_sequence_of_unknown_vr_is_stepped_over() {
    let item = path("x").item(Style { implicit: true, lengths: false });
    let files = with_element(PRIVATE, &[head(PRIVATE, Some(b"UN"), u32::MAX), item, marker(0xE0DD, 0)]);
    assert_eq!(numbers(&slide(&files).levels[0]), [0, 1, 2, 3]);
}

#[test]
fn dicom_file_cut_anywhere() {
    let file = sparse().file();
    // Losing only the closing delimiter loses no frame.
    for len in 0..file.len() - 8 {
        match open(&[file[..len].to_vec()], 0, 0) {
            Ok(slide) => assert_warns(&slide, "truncated"),
            Err(error) => assert!(error.to_string().contains("truncated"), "cut at {len}: {error}"),
        }
    }
}

refusals! {
    dicom_element_length_huge:
        with_element(tags::ICC_PROFILE, &[head(tags::ICC_PROFILE, Some(b"OB"), 0xFFFF_FFF0)]) => Malformed, "ICCProfile (0028,2000) at byte";
    dicom_element_vr_invalid: with_element(PRIVATE, &[head(PRIVATE, Some(b"??"), 0)]) => Malformed, "no valid value representation";
    dicom_element_part_of_a_number: [base().bytes(tags::ROWS, b"US", &[1, 0, 0]).file()] => Malformed, "whole number of US values";
    dicom_sequence_deep: nested(tags::CONTENT_SEQUENCE) => Limit, "nesting depth";
    dicom_private_sequence_deep: nested(PRIVATE) => Limit, "nesting depth";
    dicom_sequence_without_item:
        with_element(PRIVATE, &[head(PRIVATE, Some(b"SQ"), u32::MAX)]) => Malformed, "no item tag";
    dicom_frames_not_a_number: [base().text(tags::NUMBER_OF_FRAMES, b"IS", "many").file()] => Malformed, "NumberOfFrames";
    dicom_frames_huge: [base().text(tags::NUMBER_OF_FRAMES, b"IS", 2_000_000_000).file()] => Limit, "number of tiles";
    dicom_frames_claimed:
        [base()
            .long(tags::TOTAL_PIXEL_MATRIX_COLUMNS, 1 << 18)
            .long(tags::TOTAL_PIXEL_MATRIX_ROWS, 1 << 16)
            .text(tags::NUMBER_OF_FRAMES, b"IS", 1 << 25)
            .file()]
        => Malformed, "cannot hold 33554432 frames";
    dicom_matrix_huge: [base().long(tags::TOTAL_PIXEL_MATRIX_ROWS, 1 << 30).file()] => Limit, "image side";
    dicom_header_huge:
        [base().items(tags::CONTENT_SEQUENCE, vec![path(&"x".repeat(10_000)); 500]).file()] => Limit, "one header's attributes";
    dicom_path_name_long:
        [base().items(tags::OPTICAL_PATH_SEQUENCE, [path(&"x".repeat(600))]).file()] => Limit, "length of a name";
    dicom_uid_long: [DataSet::level(&"1".repeat(600), 64, 32).file()] => Limit, "length of a name";
    dicom_planes_many: ["1.1", "1.2"].map(many_planes) => Limit, "number of images";
    dicom_levels_many:
        (0..65).map(|level| DataSet::level(&format!("1.{level}"), 1 + level, 1).file()).collect::<Vec<_>>()
        => Limit, "number of levels";
    dicom_rest_is_zeros:
        [[&base().file_in(uids::IMPLICIT_VR_LITTLE_ENDIAN, true)[..200], &[0; 4000]].concat()] => Malformed, "only zeros";
    dicom_tile_zero: [base().short(tags::ROWS, 0).file()] => Malformed, "is empty";
    dicom_pixels_missing: [base().without(tags::PIXEL_DATA).file()] => Malformed, "no PixelData";
}

#[test]
fn mutated_files_never_panic() {
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    let frames: Vec<_> = (0..4).map(frame).collect();
    let tiny = DataSet::level("1.1", 4, 2).short(tags::COLUMNS, 4).short(tags::ROWS, 2);
    let (mut opened, mut refused) = (0, 0);
    for original in [
        sparse().file(),
        sparse().file_in(uids::JPEG2000, true),
        base().frames(&frames, 6, Table::Empty).file(),
        base().frames(&frames, 6, Table::Basic).file(),
        base().frames(&frames, 100, Table::Extended).file(),
        tiny.bytes(tags::PIXEL_DATA, b"OB", &[7; 24]).file_in(uids::IMPLICIT_VR_LITTLE_ENDIAN, true),
    ] {
        let folder = folder(&[original.clone(), DataSet::level("1.2", 32, 16).file()]);
        let path = folder.path().join("0.dcm");
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        for _ in 0..1000 {
            let mut bytes = original.clone();
            for _ in 0..rng.random_range(1..4) {
                bytes[rng.random_range(128..original.len())] =
                    [0, 1, 0xFF, rng.random()][rng.random_range(0..4)];
            }
            file.write_all_at(&bytes, 0).unwrap();
            let Ok(slide) = slidegate_dicom::open(&path, Plane::default()) else {
                refused += 1;
                continue;
            };
            opened += 1;
            assert_eq!(slide.levels.len(), slide.info.levels.len());
            for image in &slide.levels {
                for tile in (0..image.grid.pixels().min(64)).filter(|&tile| image.is_stored(tile)) {
                    assert!(image.read(tile, 0).map_or(true, |tile| tile.len() <= bytes.len()));
                }
            }
        }
    }
    assert!(opened > 600 && refused > 600, "{opened} opened and {refused} were refused");
}
