//! Which files make the slide, and what their headers say about it.

use std::fs;

use dicom_dictionary_std::{tags, uids};
use slidegate_core::{ErrorKind, Mpp, Plane};

use crate::writer::*;
use crate::{assert_error, assert_warns, base, folder, numbers, refusals, sizes, slide};

fn detect(path: &std::path::Path) -> bool {
    slidegate_dicom::detect(&slidegate_storage::open(path).unwrap()).unwrap()
}

fn small() -> DataSet {
    DataSet::level("1.2", 32, 16)
}

fn label() -> DataSet {
    DataSet::level("1.3", 20, 10).role("LABEL").without(tags::DIMENSION_ORGANIZATION_TYPE)
}

fn cut(mut file: Vec<u8>, len: usize) -> Vec<u8> {
    file.truncate(len);
    file
}

/// Part `number` of a concatenation, holding the frames from `start` to `end`.
fn part(number: u16, total: Option<u16>, start: u32, end: u32) -> DataSet {
    let part = DataSet::level(&format!("1.1.{number}"), 64, 32)
        .text(tags::CONCATENATION_UID, b"UI", "1.9")
        .short(tags::IN_CONCATENATION_NUMBER, number)
        .long(tags::CONCATENATION_FRAME_OFFSET_NUMBER, start)
        .numbered(start..end);
    total.into_iter().fold(part, |part, total| part.short(tags::IN_CONCATENATION_TOTAL_NUMBER, total))
}

#[test]
fn a_folder_or_any_file_opens_the_series() {
    let other_class = DataSet::level("1.7", 128, 64).text(tags::SOP_CLASS_UID, b"UI", uids::CT_IMAGE_STORAGE);
    let [overview, thumbnail] =
        [("1.4", "OVERVIEW"), ("1.5", "THUMBNAIL")].map(|(uid, role)| DataSet::level(uid, 9, 9).role(role));
    let folder =
        folder(&[small(), label(), base(), small(), overview, thumbnail, other_class].map(|set| set.file()));
    fs::write(folder.path().join("notes.txt"), "not DICOM").unwrap();
    fs::create_dir(folder.path().join("nested")).unwrap();
    for path in ["", "0.dcm", "1.dcm", "3.dcm"].map(|name| folder.path().join(name)) {
        assert!(path.is_dir() || detect(&path));
        let slide = slidegate_dicom::open(&path, Plane::default()).unwrap();
        assert_eq!(sizes(&slide), [(64, 32), (32, 16)]);
        assert_eq!(slide.info.levels[1].downsample, 2.0);
        assert_eq!(slide.info.mpp, Mpp::new(1.0, 2.0));
        assert_eq!(slide.info.associated, ["label", "macro", "thumbnail"]);
        assert_eq!(numbers(slide.associated["label"].as_ref().unwrap()), [0]);
        assert_eq!((slide.files.len(), &slide.files[0]), (5, &folder.path().join("2.dcm")));
        assert_eq!(slide.info.warnings, [""; 0]);
    }
    for name in ["6.dcm", "notes.txt"] {
        assert!(!detect(&folder.path().join(name)), "{name}");
    }
}

#[test]
fn a_file_picks_its_series_from_a_mixed_folder() {
    let folder = folder(&[base().file(), small().text(tags::SERIES_INSTANCE_UID, b"UI", "2.25.2").file()]);
    let open = |name| slidegate_dicom::open(&folder.path().join(name), Plane::default());
    assert_eq!(sizes(&open("1.dcm").unwrap()), [(32, 16)]);
    assert_error(open("").unwrap_err(), ErrorKind::Request, "2.25.1 (0.dcm), 2.25.2 (1.dcm)");
}

#[test]
fn errors_name_a_sibling_but_not_the_file_that_was_asked_for() {
    let folder = folder(&[base().file(), small().without(tags::ROWS).file()]);
    let message =
        |name| slidegate_dicom::open(&folder.path().join(name), Plane::default()).unwrap_err().to_string();
    assert_eq!(message("0.dcm"), "1.dcm: Rows (0028,0010) is missing");
    assert_eq!(message("1.dcm"), "Rows (0028,0010) is missing");
}

#[test]
fn damaged_files_that_cost_no_known_level_get_warnings() {
    let broken_label = label().without(tags::ROWS).file();
    let odd_role = DataSet::level("1.6", 9, 9).role("LOCALIZER").file();
    let slide = slide(&[
        cut(base().file(), 500),
        base().file(),
        cut(small().file(), 230),
        Vec::new(),
        broken_label,
        odd_role,
        small().text(tags::IMAGE_TYPE, b"CS", r"DERIVED\PRIMARY\VOLUME\RESAMPLED").file(),
    ]);
    assert_eq!(numbers(&slide.levels[0]), [0, 1, 2, 3]);
    assert_warns(&slide, "ignored 0.dcm: it differs from 1.dcm");
    assert_warns(&slide, "part of this slide: 2.dcm");
    assert_warns(&slide, "3.dcm: it has no DICM mark");
    assert_warns(&slide, "cannot be read: label: 4.dcm");
    assert_warns(&slide, "LOCALIZER");
    assert!(slide.associated["label"].is_err());
}

#[test]
fn padded_levels_take_their_downsample_from_the_spacing() {
    let levels =
        [("1.1", 96, 48, 0.001), ("1.2", 64, 32, 0.002), ("1.4", 32, 16, 0.008), ("1.3", 32, 16, 0.004)];
    let slide =
        slide(&levels.map(|(uid, width, height, x)| DataSet::level(uid, width, height).spacing(x).file()));
    assert_eq!(
        slide.info.levels.iter().map(|level| level.downsample).collect::<Vec<_>>(),
        [1.0, 2.0, 4.0, 8.0]
    );
    assert_eq!(slide.info.warnings, [""; 0]);
}

#[test]
fn sizes_stand_in_for_a_spacing_that_is_missing_or_wrong() {
    let copied = slide(&[base().file(), small().spacing(0.001).file()]);
    assert_eq!(copied.info.levels[1].downsample, 2.0);
    assert_warns(&copied, "1.dcm: PixelSpacing");
    let missing = slide(&[base().without(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE).file(), small().file()]);
    assert_eq!((missing.info.mpp, missing.info.levels[1].downsample), (None, 2.0));
    assert_warns(&missing, "scale is unknown");
}

#[test]
fn orientation_and_properties_are_kept() {
    let set = base()
        .text(tags::SPECIFIC_CHARACTER_SET, b"CS", "ISO_IR 192")
        .text(tags::MANUFACTURER, b"LO", "Größe")
        .text(tags::IMAGE_ORIENTATION_SLIDE, b"DS", "0\\-1\\0\\-1\\0\\0");
    let info = slide(&[set.file()]).info;
    assert_eq!(info.orientation, Some([0.0, -1.0, 0.0, -1.0, 0.0, 0.0]));
    for (key, value) in [
        ("Manufacturer", "Größe"),
        ("ImageType[2]", "VOLUME"),
        ("Rows", "16"),
        ("SOPInstanceUID", "1.1"),
        ("TransferSyntaxUID", "1.2.840.10008.1.2.4.50"),
        ("SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing[1]", "0.00100000"),
    ] {
        assert_eq!(info.properties[&format!("dicom.{key}")], value);
    }
}

#[test]
fn the_objective_power_is_that_of_the_first_optical_path() {
    let paths = [path("1").text(tags::OBJECTIVE_LENS_POWER, b"DS", "40.000")];
    let info = slide(&[base().items(tags::OPTICAL_PATH_SEQUENCE, paths).file()]).info;
    assert_eq!(info.properties["openslide.objective-power"], "40");
}

#[test]
fn an_unknown_character_set_does_not_stop_the_slide() {
    let set = base().text(tags::SPECIFIC_CHARACTER_SET, b"CS", "KLINGON").bytes(
        tags::MANUFACTURER,
        b"LO",
        b"\xFF\xFEx",
    );
    assert_eq!(sizes(&slide(&[set.file()])), [(64, 32)]);
}

#[test]
fn a_concatenation_is_one_level() {
    let slide = slide(&[part(2, Some(2), 3, 4).file(), part(1, Some(2), 0, 3).file()]);
    assert_eq!(numbers(&slide.levels[0]), [0, 1, 2, 3]);
    assert!(slide.files[0].ends_with("1.dcm"));
}

#[test]
fn a_sparse_concatenation_of_unknown_length_gets_a_warning() {
    let first = part(1, None, 0, 1).sparse(&[position(33, 17, 0.0, "0")]);
    let second = part(2, None, 1, 2).sparse(&[position(1, 1, 0.0, "0")]).numbered(1..2);
    let slide = slide(&[first.file(), second.file()]);
    assert_eq!(numbers(&slide.levels[0]), [1, -1, -1, 0]);
    assert_warns(&slide, "some may be missing");
}

refusals! {
    dicom_folder_empty: [] => Unsupported, "no DICOM whole-slide image";
    dicom_series_label_only: [label().file()] => Malformed, "VOLUME";
    dicom_series_uid_missing: [base().without(tags::SERIES_INSTANCE_UID).file()] => Malformed, "SeriesInstanceUID";
    dicom_series_level_twice: [base().file(), DataSet::level("1.8", 64, 32).file()] => Unsupported, "several pyramids";
    dicom_series_two_regions:
        [base().file(), DataSet::level("1.8", 20, 60).spacing(0.001).file()] => Unsupported, "several pyramids or regions";
    dicom_sibling_header_cut: [small().file(), cut(base().file(), 400)] => Malformed, "1.dcm: ";
    dicom_concatenation_last_missing: [part(1, Some(2), 0, 3).file()] => Malformed, "concatenation is missing part 2 of 2";
    dicom_concatenation_first_missing: [part(2, Some(2), 3, 4).file()] => Malformed, "concatenation is missing part 1";
    dicom_concatenation_uncounted_missing: [part(1, None, 0, 3).file()] => Malformed, "concatenation has 3 frames";
    dicom_concatenation_offset_wrong:
        [part(1, Some(2), 0, 3).file(), part(2, Some(2), 2, 3).file()] => Malformed, "concatenation puts part 2 after frame 2";
    dicom_concatenation_codecs_differ:
        [part(1, Some(2), 0, 3).file(), part(2, Some(2), 3, 4).file_in(uids::JPEG2000, false)]
        => Unsupported, "differ in encoding";
}

#[test]
fn a_rounded_spacing_does_not_skew_a_whole_downsample() {
    let downsample = |width| {
        let levels = [
            DataSet::level("1.1", 4001, 16).spacing(0.000227),
            DataSet::level("1.2", width, 8).spacing(0.000455),
        ];
        slide(&levels.map(|level| level.file())).info.levels[1].downsample
    };
    assert_eq!(downsample(2000), 2.0);
    for width in [1996, 2016] {
        assert!((downsample(width) - 455.0 / 227.0).abs() < 1e-9, "{width}");
    }
}

#[test]
fn a_region_that_was_scanned_apart_is_never_a_level() {
    use rand::{Rng, SeedableRng};
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(3);
    for _ in 0..30 {
        let (width, height) = (8 * rng.random_range(8..40), 8 * rng.random_range(8..40));
        let (levels, by_uid) = (rng.random_range(1..4), rng.random());
        let far = if by_uid { 0.0 } else { rng.random_range(0.5..30.0) };
        let mut file = |level: u32| {
            let is_apart = level == levels;
            let x = 10.0 + if is_apart { far } else { rng.random_range(0.0..0.002) };
            let origin = DataSet::default()
                .text(tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, b"DS", format!("{x:.5}"))
                .text(tags::Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, b"DS", 40);
            let set = DataSet::level(&format!("1.{level}"), width >> level, height >> level)
                .items(tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE, [origin]);
            if by_uid { set.text(tags::PYRAMID_UID, b"UI", u8::from(is_apart)) } else { set }.file()
        };
        let folder = folder(&(0..=levels).rev().map(&mut file).collect::<Vec<_>>());
        let open = |series| {
            slidegate_dicom::open_part(
                folder.path(),
                slidegate_core::Part { series, plane: Plane::default() },
            )
        };
        let right: Vec<_> = (0..=levels).map(|level| (width >> level, height >> level)).collect();
        assert_eq!(sizes(&open(0).unwrap()), right[..levels as usize]);
        assert_eq!(sizes(&open(1).unwrap()), right[levels as usize..]);
        assert_warns(&open(0).unwrap(), "series 0 of 2");
        assert_error(open(2).unwrap_err(), ErrorKind::Request, "series 2 does not exist");
    }
}
