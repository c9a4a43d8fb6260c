//! Retries, changes and the pool of descriptors, on real files.

use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use slidegate_core::{Cause, ErrorClass, ErrorKind, Result, Source};
use slidegate_storage::faults::{Errno, Fault, inject};
use slidegate_storage::{open, set_max_open_files};
use tempfile::TempDir;

/// The pool belongs to the process, so tests that depend on its size take turns.
static POOL: Mutex<()> = Mutex::new(());

fn write(folder: &TempDir, number: u32) -> PathBuf {
    let path = folder.path().join(number.to_string());
    fs::write(&path, number.to_le_bytes()).unwrap();
    writable(&path).set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1)).unwrap();
    path
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn number(source: &Source) -> Result<u32> {
    let (mut low, mut high) = ([0; 1], [0; 3]);
    source.read_scattered(0, &mut [&mut [], &mut low, &mut high])?;
    source.check_unchanged()?;
    Ok(u32::from_le_bytes([low[0], high[0], high[1], high[2]]))
}

#[test]
fn a_passing_failure_is_retried_and_a_lasting_one_is_the_systems() {
    let folder = TempDir::new().unwrap();
    let path = write(&folder, 70_000);
    for errno in [Errno::IO, Errno::STALE, Errno::NOMEM, Errno::MFILE, Errno::TIMEDOUT] {
        let passing = inject(folder.path(), move |_| Some(Fault::Once(errno)));
        assert_eq!(open(&path).and_then(|source| number(&source)), Ok(70_000));
        let operations = passing.operations();
        drop(passing);
        assert_eq!(operations, 4);
        for failing in 0..operations {
            let _lasting = inject(folder.path(), move |at| (at == failing).then_some(Fault::Always(errno)));
            let error = open(&path).and_then(|source| number(&source)).unwrap_err();
            assert_eq!(error.class(), ErrorClass::System, "{error}");
            assert_eq!(error.known_cause(), Some(Cause::Os(errno.raw_os_error())));
        }
    }
}

#[test]
fn a_path_that_leads_to_no_file_is_the_callers_mistake() {
    let folder = TempDir::new().unwrap();
    for path in [folder.path().join("absent"), write(&folder, 1).join("below"), folder.path().to_owned()] {
        assert_eq!(open(&path).unwrap_err().class(), ErrorClass::Caller);
    }
}

#[test]
fn what_backups_do_is_no_change_even_when_the_file_must_be_opened_again() {
    let _turn = POOL.lock();
    let folder = TempDir::new().unwrap();
    let (path, link) = (write(&folder, 7), folder.path().join("link"));
    let source = open(&path).unwrap();
    for open_files in [0, 1] {
        set_max_open_files(open_files);
        let before = path.metadata().unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o400)).unwrap();
        fs::set_permissions(&path, before.permissions()).unwrap();
        fs::hard_link(&path, &link).and_then(|()| fs::remove_file(&link)).unwrap();
        let times = FileTimes::new().set_accessed(SystemTime::now()).set_modified(before.modified().unwrap());
        writable(&path).set_times(times).unwrap();
        let _other = open(&write(&folder, 8)).unwrap();
        assert_eq!(number(&source), Ok(7));
    }
    set_max_open_files(0);
}

#[test]
fn a_thousand_files_share_a_few_descriptors_and_a_changed_one_is_still_noticed() {
    let _turn = POOL.lock();
    let folder = TempDir::new().unwrap();
    let held = || {
        let targets =
            fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| entry.unwrap().path().read_link());
        targets.filter(|target| target.starts_with(folder.path())).count()
    };
    set_max_open_files(16);
    let sources: Vec<_> = (0..1000).map(|number| open(&write(&folder, number)).unwrap()).collect();
    for step in 0..3000 {
        let index = step * 37 % 1000;
        assert_eq!(number(&sources[index]), Ok(index as u32));
        assert!(step % 50 != 0 || held() <= 16);
    }
    writable(&folder.path().join("0")).write_all_at(b"x", 0).unwrap();
    fs::remove_file(folder.path().join("37")).unwrap();
    for source in [&sources[0], &sources[37]] {
        assert_eq!(number(source).unwrap_err().kind(), ErrorKind::Changed);
    }
    drop(sources);
    assert_eq!(held(), 0);
    set_max_open_files(0);
}
