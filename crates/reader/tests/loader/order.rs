//! Which patches an epoch gives, in which order, and with which pixels.

use std::collections::BTreeSet;

use slidegate::{ErrorKind, Interrupt, Loader, LoaderSlide, Rank, Region};

use crate::{at, first_epoch, fixture, options, patches, reader};

const NAMES: [&str; 5] = ["svs-gt450", "dicom-pyramid", "tiff-lzw", "svs-33003-444", "philips-padded"];
const COUNTS: [i64; 5] = [23, 0, 40, 1, 17];

fn cohort() -> Vec<LoaderSlide> {
    let slide = |(name, count)| at(fixture(name), (0..count).map(|n| [n * 37 % 280 - 2, n * 53 % 200]));
    NAMES.into_iter().zip(COUNTS).map(slide).collect()
}

#[test]
fn a_mixed_batch_has_the_pixels_of_each_slide_read_alone() {
    let mut shuffled = options(16, 32);
    shuffled.shuffle = true;
    let slides = NAMES.map(|name| reader().open(fixture(name)).unwrap());
    let seen = first_epoch(cohort(), shuffled).unwrap();
    assert_eq!(seen.len(), 81);
    assert!(seen[..32].iter().map(|patch| patch.slide).collect::<BTreeSet<_>>().len() >= 3);
    for patch in seen {
        let region = Region::new(0, patch.corner[0], patch.corner[1], 16, 16);
        assert_eq!(patch.pixels, slides[patch.slide].read(&[region]).unwrap().pixels);
    }
}

#[test]
fn the_order_follows_from_the_seed_and_the_epoch_and_not_from_the_depth() {
    let epoch = |seed, number, prefetch| {
        let mut shuffled = options(4, 8);
        (shuffled.shuffle, shuffled.shuffle_slides, shuffled.seed, shuffled.prefetch) =
            (true, 2, seed, prefetch);
        patches(Loader::new(&reader(), cohort(), shuffled).unwrap().epoch(number).unwrap()).unwrap()
    };
    let first = epoch(5, 0, None);
    assert!(first == epoch(5, 0, Some(1)) && first == epoch(5, 0, Some(9)));
    assert!(first != epoch(5, 1, None) && first != epoch(6, 0, None));
}

#[test]
fn ranks_cover_every_patch_once_in_as_many_batches() {
    let mut every = first_epoch(cohort(), options(4, 8)).unwrap();
    every.sort();
    for (ranks, batch_size, shuffle) in [(2, 8, false), (3, 5, true), (7, 2, true), (16, 5, false)] {
        let (mut found, mut lengths) = (Vec::new(), BTreeSet::new());
        for rank in 0..ranks {
            // Ranks that disagree on the seed and the epoch must not lose or repeat a patch.
            let mut own = options(4, batch_size);
            (own.shuffle, own.seed) = (shuffle, rank as u64);
            let loader =
                Loader::new(&reader(), cohort(), own).unwrap().for_rank(Rank::new(rank, ranks).unwrap());
            let batches: Vec<_> = loader.epoch(rank as u64).unwrap().collect();
            lengths.extend([batches.len(), loader.batches()]);
            found.extend(patches(batches.into_iter()).unwrap());
        }
        found.sort();
        assert!(found == every && lengths.len() == 1, "{ranks} ranks: {lengths:?}");
    }
}

#[test]
fn an_interrupt_ends_the_making_of_grids() {
    let interrupt = Interrupt::default();
    interrupt.raise();
    let slides = [LoaderSlide::new(fixture("svs-gt450"))];
    let error = Loader::interruptible(&reader(), slides, options(64, 8), &interrupt).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
}
