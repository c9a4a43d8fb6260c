//! Storage that fails, at every point of a job in turn.

use std::path::PathBuf;

use slidegate::{ErrorClass, Loader, LoaderSlide, OnError, Options, Rank, Reader, Region, Result, Skipped};
use slidegate_storage::faults::{Errno, Fault, inject};

use crate::{Seen, copy, options, patches, spoil};

/// All that one rank can observe of a job.
#[derive(Debug, PartialEq)]
struct Observed {
    slides: Vec<LoaderSlide>,
    patches: Vec<Seen>,
    skipped: Vec<Skipped>,
    warnings: Vec<String>,
}

/// Opens the slides, makes their grids and reads one epoch.
fn run_rank(paths: &[PathBuf], on_error: OnError, rank: usize) -> Result<Observed> {
    let mut options = options(128, 5);
    (options.shuffle, options.seed, options.on_error, options.prefetch) = (true, 7, on_error, Some(1));
    let loader = Loader::new(
        &Reader::new(Options::default().threads(1)),
        paths.iter().map(LoaderSlide::new),
        options,
    )?;
    let mut epoch = loader.for_rank(Rank::new(rank, 2)?).epoch(3)?;
    let patches = patches(&mut epoch)?;
    let mut warnings: Vec<_> = loader.warnings(0).into_iter().map(|warning| warning.message).collect();
    warnings.sort();
    Ok(Observed { slides: loader.slides().to_vec(), patches, skipped: epoch.skipped(), warnings })
}

fn fail_each_operation_in_turn(on_error: OnError, names: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> = names.iter().map(|name| copy(name, folder.path().join(name))).collect();
    if on_error == OnError::Skip {
        spoil(&paths[0], 0, [6, 7]);
    }
    let errnos = [Errno::IO, Errno::STALE, Errno::NOMEM, Errno::MFILE, Errno::TIMEDOUT];
    let (mut errors, mut skips) = (0, 0);
    for rank in 0..2 {
        let counting = inject(folder.path(), |_| None);
        let clean = run_rank(&paths, on_error, rank).unwrap();
        let operations = counting.operations();
        drop(counting);
        skips += clean.skipped.len();
        assert!(clean.patches.len() > 2 && operations > 30, "{operations} operations");

        let passing = inject(folder.path(), move |at| Some(Fault::Once(errnos[at as usize % errnos.len()])));
        assert_eq!(run_rank(&paths, on_error, rank).as_ref(), Ok(&clean));
        drop(passing);
        for failing in 0..operations {
            let errno = errnos[failing as usize % errnos.len()];
            let _lasting = inject(folder.path(), move |at| (at == failing).then_some(Fault::Always(errno)));
            match run_rank(&paths, on_error, rank) {
                Ok(observed) => {
                    assert!(observed == clean, "{errno} in operation {failing} changed rank {rank}")
                }
                Err(error) => {
                    assert_eq!(error.class(), ErrorClass::System, "{errno} in operation {failing}: {error}");
                    errors += 1;
                }
            }
        }
    }
    assert!(errors > 30 && (skips > 0) == (on_error == OnError::Skip), "{errors} errors, {skips} skips");
}

#[test]
fn each_failed_read_of_a_job_on_two_ranks_gives_the_clean_result_or_an_error() {
    fail_each_operation_in_turn(OnError::Raise, &["svs-coarse-empty-tile", "philips-padded"]);
}

#[test]
fn no_failed_read_is_skipped_on_either_rank() {
    fail_each_operation_in_turn(OnError::Skip, &["svs-gt450", "dicom-pyramid"]);
}

#[test]
fn a_failed_read_is_not_remembered_as_a_bad_tile() {
    let folder = tempfile::tempdir().unwrap();
    let path = copy("svs-gt450", folder.path().join("slide"));
    let slide = Reader::new(Options::default().tile_cache_bytes(8 << 20)).open(path).unwrap();
    let regions = [Region::new(0, 100, 100, 200, 200)];
    let failing = inject(folder.path(), |_| Some(Fault::Always(Errno::IO)));
    assert_eq!(slide.read(&regions).unwrap_err().class(), ErrorClass::System);
    drop(failing);
    assert_eq!(slide.read(&regions).unwrap().outcome.check(), Ok(()));
}
