//! The proportions of whole epochs over large cohorts. Only the schedule runs, so no slide is read.

use std::collections::{BTreeMap, BTreeSet};

use super::cohort::Cohort;
use super::schedule::{self, Pick, Schedule};
use super::{Labels, LoaderOptions, LoaderSlide, Rank, SlidePatches, TrainingOptions, Weights};
use crate::{Interrupt, Options, PatchSpec, Reader, Size};

fn slide(patches: usize) -> LoaderSlide {
    LoaderSlide { patches: SlidePatches::At(vec![[0, 0]; patches]), ..LoaderSlide::new(".") }
}

/// A thousand slides of 5 to 200 patches, sorted by class: 900 of class 0, 97 of class 1 and 3 of class 2.
fn lopsided() -> Vec<LoaderSlide> {
    let class = |index: usize| u32::from(index >= 900) + u32::from(index >= 997);
    (0..1000)
        .map(|index| LoaderSlide { labels: Labels::Slide(class(index)), ..slide(5 + index * 37 % 196) })
        .collect()
}

fn cohort(slides: Vec<LoaderSlide>, shuffle_slides: usize, set: impl FnOnce(&mut TrainingOptions)) -> Cohort {
    let mut options = LoaderOptions::new(PatchSpec::new(Size::new(1, 1)), 60);
    (options.shuffle, options.shuffle_slides) = (true, shuffle_slides);
    let mut training =
        TrainingOptions { classes: ["a", "b", "c"].map(String::from).into(), ..Default::default() };
    set(&mut training);
    Cohort::new(&Reader::new(Options::default()), slides, options, training, &Interrupt::default()).unwrap()
}

fn epoch(cohort: &Cohort, number: u64) -> Vec<Pick> {
    Schedule::new(cohort, Rank::default(), number).flatten().collect()
}

fn count<K: Ord>(picks: &[Pick], key: impl Fn(&Pick) -> K) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    picks.iter().for_each(|pick| *counts.entry(key(pick)).or_default() += 1);
    counts
}

fn class(cohort: &Cohort, pick: &Pick) -> u32 {
    cohort.slides[pick.slide].labels.of(pick.draw.patch as usize)
}

fn patch(pick: &Pick) -> (usize, u32) {
    (pick.slide, pick.draw.patch)
}

#[track_caller]
fn assert_shares(picks: &[Pick], key: impl Fn(&Pick) -> u32, shares: &[f64], within: f64) {
    let (counts, total) = (count(picks, key), shares.iter().sum::<f64>());
    for (key, share) in (0..).zip(shares) {
        let (found, right) = (counts.get(&key).copied().unwrap_or(0), share / total * picks.len() as f64);
        assert!((found as f64 - right).abs() <= within, "{key} has {found}, not {right}");
    }
}

#[test]
fn every_batch_of_every_rank_has_the_classes_shares_though_few_slides_are_open() {
    for (shuffle_slides, ranks) in [(128, 1), (8, 1), (1, 1), (16, 2), (128, 7)] {
        let cohort = cohort(lopsided(), shuffle_slides, |training| {
            training.class_shares = Some([("a".into(), 1.0), ("b".into(), 2.0), ("c".into(), 3.0)].into());
        });
        let (mut all, mut lengths) = (Vec::new(), BTreeSet::new());
        for rank in (0..ranks).map(|index| Rank::new(index, ranks).unwrap()) {
            let (mut schedule, mut batches) = (Schedule::new(&cohort, rank, 3), 0);
            while let Some(batch) = schedule.next() {
                assert_shares(&batch, |pick| class(&cohort, pick), &[1.0, 2.0, 3.0], 2.5);
                assert!(schedule.slides_needed().len() <= 2 * shuffle_slides.max(5));
                all.extend(batch);
                batches += 1;
            }
            lengths.extend([batches, schedule::batches(&cohort, rank)]);
        }
        assert_eq!(
            (all.len(), lengths.len()),
            (cohort.slides.iter().map(|slide| slide.corners().len()).sum(), 1)
        );
        assert_shares(&all, |pick| class(&cohort, pick), &[1.0, 2.0, 3.0], 1.0);
        // The common class is thinned, so none of its patches comes twice, on one rank or on two.
        assert!(count(&all, patch).iter().all(|(&(slide, _), &times)| slide >= 900 || times == 1));
    }
}

#[test]
fn weights_alone_hold_in_every_batch() {
    let mut slides = lopsided();
    let kinds: Vec<_> = slides.iter().map(|slide| slide.labels.of(0)).collect();
    let mut shares = [0.0; 3];
    for (slide, &kind) in slides.iter_mut().zip(&kinds) {
        let weight = [1.0, 7.5, 400.0][kind as usize];
        shares[kind as usize] += weight * slide.corners().len() as f64;
        (slide.labels, slide.weights) = (Labels::None, Weights::Slide(weight));
    }
    for batch in Schedule::new(&cohort(slides, 4, |_| {}), Rank::default(), 0) {
        assert_shares(&batch, |pick| kinds[pick.slide], &shares, 2.5);
    }
}

#[test]
fn among_weights_that_all_differ_a_heavy_slide_is_there_throughout_and_a_light_patch_gets_its_turn() {
    let weight =
        |slide: usize, patch: usize| (patch * (1 + slide % 7)) as f64 * if slide == 7 { 400.0 } else { 1.0 };
    let weighted = |index| {
        let weights = Weights::Patches((0..100).map(|patch| weight(index, patch)).collect());
        LoaderSlide { weights, ..slide(100) }
    };
    let cohort = cohort((0..301).map(weighted).collect(), 16, |training| training.epoch_size = Some(3000));
    let total: f64 = (0..301).flat_map(|slide| (0..100).map(move |patch| weight(slide, patch))).sum();
    let heavy = 400.0 * 4950.0 / total;
    let mut all = Vec::new();
    for number in 0..40 {
        let picks = epoch(&cohort, number);
        for stretch in picks.chunks(300) {
            assert_shares(stretch, |pick| u32::from(pick.slide == 7), &[1.0 - heavy, heavy], 6.0);
        }
        all.extend(picks);
    }
    // A patch's weight rises with its index, on every slide.
    let by_index: Vec<_> = (0..100).map(f64::from).collect();
    assert_shares(&all, |pick| pick.draw.patch, &by_index, 200.0);
    let by_index = count(&all, |pick| pick.draw.patch);
    assert!(!by_index.contains_key(&0) && (10..45).contains(&by_index[&1]));
}

#[test]
fn balanced_slides_give_as_many_patches_each_and_repeat_none_before_its_turn() {
    let cohort = cohort(lopsided(), 32, |training| {
        (training.balance_slides, training.epoch_size) = (true, Some(50_000))
    });
    let picks = epoch(&cohort, 0);
    assert_eq!(count(&picks, |pick| pick.slide), (0..1000).map(|slide| (slide, 50)).collect());
    for ((slide, _), times) in count(&picks, patch) {
        let patches = cohort.slides[slide].corners().len();
        assert!((50 / patches..=50usize.div_ceil(patches)).contains(&times));
    }
    assert!(count(&picks, |pick| (patch(pick), pick.draw.repeat)).len() == picks.len());
}

#[test]
fn slides_are_balanced_within_classes_that_share_slides() {
    let mixed = |index: usize| {
        let labels = (0..100 + index).map(|patch| u32::from(index.is_multiple_of(4) && patch <= index));
        LoaderSlide { labels: Labels::Patches(labels.collect()), ..slide(100 + index) }
    };
    let cohort = cohort((0..40).map(mixed).collect(), 6, |training| {
        (training.balance_classes, training.balance_slides, training.epoch_size) = (true, true, Some(2400));
    });
    let counts = count(&epoch(&cohort, 0), |pick| (class(&cohort, pick), pick.slide));
    assert!(
        counts.len() == 50 && counts.iter().all(|(&(class, _), &count)| count == [30, 120][class as usize])
    );
}

#[test]
fn a_cap_takes_other_patches_in_each_epoch_and_holds_beside_balance() {
    let capped = cohort(lopsided(), 32, |training| training.max_per_slide = Some(40));
    let [first, second] = [0, 1].map(|number| epoch(&capped, number));
    let right = capped.slides.iter().map(|slide| slide.corners().len().min(40)).enumerate().collect();
    assert_eq!(count(&first, |pick| pick.slide), right);
    assert!(count(&first, patch).len() == first.len() && count(&first, patch) != count(&second, patch));

    let both = cohort(lopsided(), 32, |training| {
        (training.max_per_slide, training.balance_classes) = (Some(40), true)
    });
    let mut slides_met = BTreeSet::new();
    for picks in (0..100).map(|number| epoch(&both, number)) {
        // The three slides of the rarest class set the length.
        assert_eq!(count(&picks, |pick| class(&both, pick)), [(0, 120), (1, 120), (2, 120)].into());
        assert_eq!(count(&picks, |pick| pick.slide).into_values().max(), Some(40));
        slides_met.extend(picks.iter().map(|pick| pick.slide));
    }
    assert!(slides_met.len() > 990);
}

#[test]
fn a_schedule_that_passes_over_batches_gives_the_rest() {
    let key = |batch: Vec<Pick>| batch.iter().map(|pick| (pick.slide, pick.draw)).collect::<Vec<_>>();
    for balance in [false, true] {
        let cohort = cohort(lopsided(), 16, |training| training.balance_classes = balance);
        let rank = Rank::new(1, 2).unwrap();
        let whole: Vec<_> = Schedule::new(&cohort, rank, 5).map(key).collect();
        for passed in [1, 333, whole.len() - 1, whole.len()] {
            let mut schedule = Schedule::new(&cohort, rank, 5);
            schedule.pass_over(passed);
            assert!(schedule.map(key).eq(whole[passed..].iter().cloned()));
        }
    }
}
