//! Files that change while they are open, and paths that are no files.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use slidegate::{ErrorClass, ErrorKind, Options, Reader, RouteName};
use slidegate_libraries::Group;
use tempfile::TempDir;

use crate::alone::{alone, cap};
use crate::common::{self, fixture, open, scatter};
use crate::whole;

/// A copy of a fixture: its folder, the path to open, and its largest file.
pub fn copy(original: &Path) -> (TempDir, PathBuf, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let listed = original.read_dir().map(|files| files.map(|file| file.unwrap().path()).collect());
    let one = |file: &PathBuf| {
        let copy = folder.path().join(file.file_name().unwrap());
        (fs::copy(file, &copy).unwrap(), copy)
    };
    let (_, largest) = listed.unwrap_or(vec![original.to_owned()]).iter().map(one).max().unwrap();
    let slide = if original.is_dir() { folder.path().to_owned() } else { largest.clone() };
    (folder, slide, largest)
}

/// Some kernels stamp files by a clock that ticks only every 10 ms.
fn tick() {
    std::thread::sleep(Duration::from_millis(12));
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn overwrite(path: &Path) {
    writable(path).write_all_at(b"other", path.metadata().unwrap().len() / 2).unwrap();
}

fn replace(path: &Path) {
    let new = path.with_extension("new");
    tick();
    fs::copy(path, &new).and_then(|_| fs::rename(&new, path)).unwrap();
}

#[test]
fn a_file_that_changes_while_it_is_open_gives_no_more_pixels() {
    common::need(Group::OpenSlide);
    let changes: [(fn(&Path), _); 3] = [
        (overwrite, "was changed"),
        (|path| writable(path).set_len(900).unwrap(), "was truncated"),
        (replace, "was replaced"),
    ];
    for (name, route) in [
        ("svs-gt450", RouteName::PinnedCpu),
        ("svs-gt450", RouteName::OpenSlide),
        ("dicom-concatenation", RouteName::PinnedCpu),
    ] {
        let original = fixture(name).path;
        for ((change, words), cache) in changes.into_iter().flat_map(|pair| [(pair, 0), (pair, 8 << 20)]) {
            let (_folder, path, file) = copy(&original);
            let slide = open(&path, Options::default().route(route).tile_cache_bytes(cache));
            let regions = scatter(&slide, 6, 1);
            slide.read(&regions).unwrap().outcome.check().unwrap();
            tick();
            change(&file);
            let mut errors = vec![slide.read(&regions).unwrap_err()];
            errors.extend(slide.info().associated.iter().map(|name| slide.associated(name).unwrap_err()));
            for error in errors {
                let named = error.to_string().contains(file.file_name().unwrap().to_str().unwrap());
                assert!(named && error.to_string().contains(words), "{name} by {route}: {error}");
                assert_eq!(error.kind(), ErrorKind::Changed);
            }
        }
    }
}

#[test]
fn new_permissions_and_another_link_are_no_change() {
    let (folder, path, _) = copy(&fixture("svs-gt450").path);
    let slide = open(&path, Options::default());
    let right = whole(&slide, 1);
    tick();
    fs::hard_link(&path, folder.path().join("link")).unwrap();
    assert_eq!(whole(&slide, 1), right);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o400)).unwrap();
    assert_eq!(whole(&slide, 1), right);
}

#[test]
fn a_file_that_is_renamed_or_removed_is_read_until_it_must_be_opened_again() {
    alone(|| {
        let removals: [fn(&Path); 2] = [
            |path| fs::remove_file(path).unwrap(),
            |path| fs::rename(path, path.with_extension("old")).unwrap(),
        ];
        let original = fixture("svs-gt450").path;
        slidegate::set_max_open_files(1);
        for remove in removals {
            let (_folder, path, _) = copy(&original);
            let slide = open(&path, Options::default());
            let right = whole(&slide, 1);
            remove(&path);
            assert_eq!(whole(&slide, 1), right);
            let _takes_its_descriptor = open(&original, Options::default());
            let error = slide.read(&scatter(&slide, 6, 1)).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Changed && error.to_string().contains("removed or renamed"),
                "{error}"
            );
        }
    });
}

#[test]
fn openslide_loses_a_removed_file_at_once() {
    common::need(Group::OpenSlide);
    let (_folder, path, _) = copy(&fixture("leica-mixed-tiles").path);
    let slide = open(&path, Options::default());
    fs::remove_file(&path).unwrap();
    assert_eq!(slide.read(&scatter(&slide, 6, 1)).unwrap_err().kind(), ErrorKind::Changed);
}

#[test]
fn no_part_of_a_concatenation_is_served_from_the_cache_once_it_is_replaced() {
    let (folder, path, _) = copy(&fixture("dicom-concatenation").path);
    let reader = Reader::new(Options::default().tile_cache_bytes(8 << 20));
    let hits = || {
        let slide = reader.open(&path).unwrap();
        let size = slide.info().levels[0].size();
        slide
            .read(&[slidegate::Region::new(0, 0, 0, size.width, size.height)])
            .unwrap()
            .outcome
            .stats
            .cache_hits
    };
    assert!(hits() == 0 && hits() > 0);
    let files: Vec<_> = folder.path().read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    let emptied = files.iter().filter(|file| {
        replace(file);
        hits() == 0
    });
    assert!(emptied.count() > 1, "level 0 has several parts, and each counts");
}

#[test]
fn what_is_not_a_file_is_refused_at_once_and_does_not_stop_its_neighbours() {
    let (folder, path, file) = copy(&fixture("dicom-sparse").path);
    let [pipe, device, looped] = ["pipe.dcm", "device.dcm", "loop.dcm"].map(|name| folder.path().join(name));
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    symlink("/dev/zero", &device).and(symlink(&looped, &looped)).unwrap();
    let reader = Reader::new(Options::default());
    for (path, words) in
        [(pipe, "not a regular file"), (device, "not a regular file"), (looped, "symbolic link")]
    {
        let error = reader.open(path).unwrap_err();
        assert!(error.kind() == ErrorKind::Io && error.to_string().contains(words), "{error}");
    }
    for path in [path, file] {
        let warnings = reader.open(path).unwrap().info().warnings.clone();
        assert!(warnings.len() == 1 && warnings[0].contains("loop.dcm"), "{warnings:?}");
    }
}

#[test]
fn running_out_of_open_files_never_drops_a_level() {
    alone(|| {
        let (reader, (_folder, _, file)) =
            (Reader::new(Options::default()), copy(&fixture("dicom-sparse").path));
        let levels = reader.open(&file).unwrap().info().levels.clone();
        let opened = (3..20).filter(|&most| {
            cap(libc::RLIMIT_NOFILE, most);
            match reader.open(&file) {
                Ok(slide) => assert_eq!(slide.info().levels, levels),
                Err(error) => {
                    assert_eq!(error.class(), ErrorClass::System, "{error}");
                    return false;
                }
            }
            true
        });
        assert!(levels.len() > 1 && (1..17).contains(&opened.count()));
    });
}
