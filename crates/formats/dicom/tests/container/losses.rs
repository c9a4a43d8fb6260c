//! Series that have lost a file, and whole ones with junk beside them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use dicom_dictionary_std::tags;
use slidegate_core::Plane;
use tempfile::TempDir;

use crate::sizes;
use crate::writer::DataSet;

const WIDTHS: [u32; 4] = [256, 128, 64, 32];

/// Each way in which a failed download or a moved archive leaves a file.
const SPOILERS: [fn(&Path); 7] = [
    |path| fs::write(path, []).unwrap(),
    |path| fs::write(path, [0; 5000]).unwrap(),
    |path| fs::write(path, &fs::read(path).unwrap()[..100]).unwrap(),
    |path| fs::write(path, &fs::read(path).unwrap()[..140]).unwrap(),
    |path| fs::write(path, &fs::read(path).unwrap()[..230]).unwrap(),
    |path| fs::remove_file(path).and_then(|()| symlink("gone", path)).unwrap(),
    |path| fs::remove_file(path).and_then(|()| symlink(path, path)).unwrap(),
];

/// Four levels, named by `name`. Only an `honest` converter marks the reduced ones.
fn pyramid(name: fn(usize) -> String, honest: bool) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (level, width) in WIDTHS.into_iter().enumerate() {
        let mut set = DataSet::level(&format!("1.{level}"), width, width / 2);
        if honest && level > 0 {
            set = set.text(tags::IMAGE_TYPE, b"CS", r"DERIVED\PRIMARY\VOLUME\RESAMPLED");
        }
        fs::write(folder.path().join(name(level)), set.file()).unwrap();
    }
    folder
}

const NAMES: [fn(usize) -> String; 4] = [
    |level| format!("{level}.dcm"),
    |level| format!("IM{level:04}"),
    |level| format!("1.2.826.{level}"),
    |level| format!("{level}.ima"),
];

#[test]
fn no_level_takes_the_place_of_one_that_cannot_be_read() {
    for name in NAMES {
        for (honest, lost) in [(true, 0), (false, 0), (true, 1), (false, 2)] {
            for spoil in SPOILERS {
                let folder = pyramid(name, honest);
                spoil(&folder.path().join(name(lost)));
                for path in [folder.path(), &folder.path().join(name(3))] {
                    let error = slidegate_dicom::open(path, Plane::default()).unwrap_err();
                    assert!(error.is_bad_data() && error.to_string().starts_with(&name(lost)), "{error}");
                }
            }
        }
    }
}

#[test]
fn a_lost_level_0_is_noticed_when_only_its_name_has_no_extension() {
    let folder = pyramid(NAMES[0], true);
    fs::remove_file(folder.path().join("0.dcm"))
        .and_then(|()| fs::write(folder.path().join("0"), []))
        .unwrap();
    assert!(slidegate_dicom::open(folder.path(), Plane::default()).unwrap_err().is_bad_data());
}

#[test]
fn junk_beside_a_whole_series_does_not_stop_it() {
    for name in NAMES {
        for honest in [true, false] {
            let folder = pyramid(name, honest);
            let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
            for empty in ["notes.txt", ".done", "_SUCCESS"] {
                write(empty, b"");
            }
            write("LICENSE", b"CC0");
            symlink("gone", folder.path().join("latest.log")).unwrap();
            if honest {
                write("another slide.dcm", b"");
                write("done", b"");
            }
            let slide = slidegate_dicom::open(folder.path(), Plane::default()).unwrap();
            assert_eq!(sizes(&slide), WIDTHS.map(|width| (width, width / 2)));
        }
    }
}
