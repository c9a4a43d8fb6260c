//! Bad tiles and bad slides, with and without skipping.

use std::collections::BTreeSet;

use slidegate::{ErrorClass, GridOptions, Interrupt, Loader, LoaderOptions, LoaderSlide, OnError};

use crate::{at, copy, first_epoch, fixture, options, patches, reader, spoil};

fn skipping(side: u32, batch_size: usize) -> LoaderOptions {
    let mut skipping = options(side, batch_size);
    skipping.on_error = OnError::Skip;
    skipping
}

#[test]
fn a_bad_coarse_tile_is_an_error_and_when_skipping_never_passes_glass_for_tissue() {
    let folder = tempfile::tempdir().unwrap();
    let path = copy("svs-gt450", folder.path().join("slide"));
    let grid = || {
        reader().open(&path)?.tissue_grid(
            &options(32, 1).patches,
            GridOptions::default(),
            &Interrupt::default(),
        )
    };
    let clean = grid().unwrap();
    assert!((100..18 * 13 - 3).contains(&clean.len()), "the slide has both tissue and glass");
    spoil(&path, 1, [0]);
    for error in [grid().unwrap_err(), first_epoch([LoaderSlide::new(&path)], options(32, 8)).unwrap_err()] {
        assert!(
            error.is_bad_data() && error.to_string().contains("level 1: tile at column 0, row 0"),
            "{error}"
        );
    }

    let loader = Loader::new(&reader(), [LoaderSlide::new(&path)], skipping(32, 8)).unwrap();
    // The patches' own pixels are finer than the coarse level's, so one on the tissue's edge may be judged otherwise.
    let [clean, judged] = [&clean[..], loader.slides()[0].corners()].map(BTreeSet::from_iter);
    assert!(clean.symmetric_difference(&judged).count() <= 1 && !judged.contains(&[0, 384]));
    assert!(loader.warnings(0).iter().any(|warning| warning.message.contains("on a finer level")));
}

#[test]
fn the_list_of_skips_has_one_entry_for_a_slide_that_is_bad_throughout() {
    let folder = tempfile::tempdir().unwrap();
    let [zeroed, dented] = ["zeroed", "dented"].map(|name| copy("svs-gt450", folder.path().join(name)));
    spoil(&zeroed, 0, 0..20);
    spoil(&dented, 0, [0]);
    let cut = folder.path().join("cut");
    std::fs::write(&cut, &std::fs::read(&dented).unwrap()[..100]).unwrap();
    let corners = || (0..1000).map(|n| [n % 40 * 14, n / 40 * 16]);
    let slides = [at(&zeroed, corners()), at(&cut, corners()), at(&dented, [[0, 0], [300, 300], [9, 9]])];
    let loader = Loader::new(&reader(), slides, skipping(4, 64)).unwrap();
    let mut epoch = loader.epoch(0).unwrap();
    assert_eq!(
        patches(&mut epoch).unwrap().iter().map(|patch| patch.corner).collect::<Vec<_>>(),
        [[300, 300]]
    );
    let listed: Vec<_> = epoch.skipped().iter().map(|one| (one.slide, one.corner, one.count)).collect();
    assert_eq!(listed, [(0, None, 1000), (1, None, 1000), (2, Some([0, 0]), 1), (2, Some([9, 9]), 1)]);
    assert!(epoch.skipped_corners(0).into_iter().eq(corners()));
}

#[test]
fn an_epoch_of_which_everything_is_skipped_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = copy("svs-gt450", folder.path().join("slide"));
    spoil(&path, 0, [0]);
    let absent = folder.path().join("absent");
    for slide in [at(&path, [[0, 0]]), at(&absent, [[0, 0]]), LoaderSlide::new(&absent)] {
        let error = first_epoch([slide], skipping(8, 4)).unwrap_err();
        assert!(error.to_string().contains("every patch of the epoch was skipped"), "{error}");
    }
}

#[test]
fn a_file_that_vanishes_during_a_job_is_not_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let path = copy("svs-gt450", folder.path().join("slide"));
    let loader =
        Loader::new(&reader(), [at(fixture("svs-gt450"), [[0, 0]]), at(&path, [[0, 0]])], skipping(8, 1));
    std::fs::remove_file(path).unwrap();
    assert_eq!(patches(loader.unwrap().epoch(0).unwrap()).unwrap_err().class(), ErrorClass::System);
}

#[test]
fn each_odd_or_empty_slide_is_warned_of_once() {
    let names = ["svs-gt450", "tiff-jpeg-tagged-rgb", "svs-33003-444"];
    let mut slides = names.map(|name| LoaderSlide::new(fixture(name))).to_vec();
    slides[1] = at(fixture(names[1]), [[0, 0]]);
    slides.push(at(fixture("dicom-jpeg-tagged-rgb"), [[0, 0]]));
    let loader = Loader::new(&reader(), slides, options(256, 4)).unwrap();
    (0..2).for_each(|number| assert!(!patches(loader.epoch(number).unwrap()).unwrap().is_empty()));
    let mut warnings = loader.warnings(0);
    warnings.sort_by_key(|warning| warning.slide);
    assert_eq!(warnings.iter().map(|warning| warning.slide).collect::<Vec<_>>(), [1, 2, 3], "{warnings:?}");
    for (warning, words) in warnings.iter().zip(["tagged RGB", "smaller than one", "tagged RGB"]) {
        let path = loader.slides()[warning.slide].path.to_str().unwrap();
        assert!(warning.message.contains(words) && warning.message.contains(path), "{warning:?}");
    }
}

#[test]
fn a_file_may_be_repaired_between_epochs_but_not_swapped_for_another_slide() {
    let folder = tempfile::tempdir().unwrap();
    let path = copy("svs-gt450", folder.path().join("slide"));
    spoil(&path, 0, [0]);
    let loader = Loader::new(&reader(), [at(&path, [[0, 0], [200, 200]])], skipping(8, 2)).unwrap();
    let count = || patches(loader.epoch(0).unwrap()).map(|seen| seen.len()).map_err(|error| error.kind());
    assert_eq!(count(), Ok(1));
    copy("svs-gt450", path.clone());
    assert_eq!(count(), Ok(2));
    copy("svs-33003-444", path);
    assert_eq!(count(), Err(slidegate::ErrorKind::Changed));
}
