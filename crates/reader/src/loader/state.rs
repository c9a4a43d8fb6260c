//! A place in an epoch, to save with a checkpoint and to go on from.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use slidegate_core::{Error, Result};

use super::options::{LoaderOptions, Rank};
use super::positions::Placement;
use super::slide::LoaderSlide;
use super::training::TrainingOptions;

/// Rises when the same settings come to give other batches.
const VERSION: u32 = 1;

/// All that decides the batches of an epoch, by name. What only decides how fast they come is left out.
pub(super) type Settings = BTreeMap<String, String>;

/// The names of the settings that are kept as digests.
const DIGESTED: [&str; 7] = ["slides", "coordinates", "rows", "labels", "weights", "classes", "masks"];

/// Where a loader stands. Save it with serde, and give it to [`crate::Loader::resume`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoaderState {
    version: u32,
    /// The epoch that is under way, or else the next.
    pub epoch: u64,
    /// The batches of it that have been given.
    pub batches: usize,
    /// The batches that were passed over, since all of their patches were bad.
    pub(super) bad_batches: usize,
    rank: usize,
    world_size: usize,
    settings: Settings,
}

/// A count of batches that an epoch has left behind.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub epoch: u64,
    pub batches: usize,
    pub bad_batches: usize,
}

impl Progress {
    pub fn at_start_of(epoch: u64) -> Self {
        Self { epoch, ..Self::default() }
    }

    pub fn passed(self) -> usize {
        self.batches.saturating_add(self.bad_batches)
    }
}

impl LoaderState {
    pub(super) fn new(progress: Progress, rank: Rank, settings: &Settings) -> Self {
        let (Progress { epoch, batches, bad_batches }, settings) = (progress, settings.clone());
        Self {
            version: VERSION,
            epoch,
            batches,
            bad_batches,
            rank: rank.index,
            world_size: rank.world_size,
            settings,
        }
    }

    /// Where a loader with these settings goes on, if the state is one of its own or of another of its ranks.
    pub(super) fn progress(&self, rank: Rank, settings: &Settings) -> Result<Progress> {
        if self.version != VERSION {
            return Err(Error::request(
                "the state was saved by a version of slidegate that gives other batches",
            ));
        }
        let mut differences = Vec::new();
        for (name, value) in settings {
            match self.settings.get(name) {
                Some(saved) if saved == value => {}
                Some(saved) if !DIGESTED.contains(&name.as_str()) => {
                    differences.push(format!("{name} was {saved} and is {value}"));
                }
                _ => differences.push(format!("the {name} differ")),
            }
        }
        if self.batches > 0 && self.world_size != rank.world_size {
            differences.push(format!("world_size was {} and is {}", self.world_size, rank.world_size));
        }
        if !differences.is_empty() {
            return Err(Error::request(format!(
                "the state is that of a loader with other settings: {}",
                differences.join("; ")
            )));
        }
        // Ranks give their batches in step, but each meets bad ones of its own.
        let is_own = (self.rank, self.world_size) == (rank.index, rank.world_size);
        Ok(Progress {
            epoch: self.epoch,
            batches: self.batches,
            bad_batches: if is_own { self.bad_batches } else { 0 },
        })
    }
}

/// A digest of some bytes for each slide.
fn digest(slides: &[LoaderSlide], write: impl Fn(&LoaderSlide, &mut Vec<u8>)) -> String {
    let (mut hash, mut bytes) = (Sha256::new(), Vec::new());
    for slide in slides {
        bytes.clear();
        write(slide, &mut bytes);
        hash.update((bytes.len() as u64).to_le_bytes());
        hash.update(&bytes);
    }
    format!("{:x}", hash.finalize())
}

fn digest_patches<const N: usize>(
    slides: &[LoaderSlide],
    value: impl Fn(&LoaderSlide, usize) -> [u8; N],
) -> String {
    digest(slides, |slide, bytes| {
        (0..slide.corners().len()).for_each(|patch| bytes.extend(value(slide, patch)))
    })
}

fn optional(value: Option<impl Debug>) -> String {
    value.map_or_else(|| "not set".to_owned(), |value| format!("{value:?}"))
}

pub(super) fn settings(
    slides: &[LoaderSlide],
    options: &LoaderOptions,
    training: &TrainingOptions,
    placements: &[Option<Placement>],
    matches_openslide: bool,
) -> Settings {
    let tissue = placements.iter().flatten().flat_map(|placement| placement.tissue_in_slide().to_le_bytes());
    let patches = &options.patches;
    // A slide is known by the last part of its path, so that a cohort can be moved.
    let name_and_scale = |slide: &LoaderSlide, bytes: &mut Vec<u8>| {
        bytes.extend(slide.name().file_name().unwrap_or_default().as_encoded_bytes());
        bytes.extend(slide.mpp.into_iter().flat_map(|mpp| [mpp.x, mpp.y]).flat_map(f64::to_le_bytes));
    };
    let corners = |slide: &LoaderSlide, bytes: &mut Vec<u8>| {
        slide.corners().as_flattened().iter().for_each(|at| bytes.extend(at.to_le_bytes()));
    };
    let named = [
        ("slides", digest(slides, name_and_scale)),
        ("coordinates", digest(slides, corners)),
        ("rows", digest_patches(slides, |slide, patch| (slide.row(patch) as u64).to_le_bytes())),
        ("labels", digest_patches(slides, |slide, patch| slide.labels.of(patch).to_le_bytes())),
        ("weights", digest_patches(slides, |slide, patch| slide.weights.of(patch).to_le_bytes())),
        ("classes", format!("{:x}", Sha256::digest(training.classes.join("\0")))),
        ("masks", format!("{:x}", Sha256::digest(tissue.collect::<Vec<_>>()))),
        ("size", patches.size.to_string()),
        ("scale", format!("{:?}", patches.scale)),
        ("tolerance", optional(patches.tolerance)),
        ("match_openslide", matches_openslide.to_string()),
        ("transform", optional(patches.transform)),
        ("interpolation", format!("{:?}", patches.interpolation)),
        ("batch_size", options.batch_size.to_string()),
        ("shuffle", options.shuffle.to_string()),
        ("shuffle_slides", optional(options.shuffle.then_some(options.shuffle_slides))),
        ("augment", options.augment.to_string()),
        ("seed", options.seed.to_string()),
        ("drop_last", options.drop_last.to_string()),
        ("balance by class", training.has_class_shares().to_string()),
        ("balance by slide", training.balance_slides.to_string()),
        ("class_shares", optional(training.class_shares.as_ref())),
        ("max_per_slide", optional(training.max_per_slide)),
        ("random_positions", training.random_positions.to_string()),
        ("min_tissue", optional(training.random_positions.then_some(options.grid.min_tissue))),
        ("min_annotated", training.min_annotated.to_string()),
        ("epoch_size", optional(training.epoch_size)),
    ];
    let jitter =
        training.jitter.amounts().map(|(name, amount)| (format!("jitter.{name}"), amount.to_string()));
    named.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(jitter).collect()
}
