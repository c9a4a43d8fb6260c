//! A slide that is on trial, and what our containers can tell of it.
//!
//! That knowledge picks tolerances, oracles and places to look. It never supplies an expected pixel.

use std::path::PathBuf;

use anyhow::Result;
use slidegate::{Options, Reader, SlideInfo};
use slidegate_codec::TileHeader;
use slidegate_core::Container;
use slidegate_evidence::{FixtureRecord, Origin, Tolerance};
use slidegate_fixtures::{Fixture, Store, Truth};
use slidegate_storage::{Opening, StorageOptions};

use crate::Experiment;
use crate::container::{self, unless_refused};
use crate::decoding::Decoding;
use crate::user_slides::UserSlide;

/// Where a slide comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SlideSource {
    Fixture { name: String, stand_in: Option<String> },
    User(UserSlide),
}

impl SlideSource {
    pub fn name(&self) -> &str {
        let (Self::Fixture { name, .. } | Self::User(UserSlide { name, .. })) = self;
        name
    }
}

pub(crate) struct InspectedSlide {
    pub record: FixtureRecord,
    pub path: PathBuf,
    pub truth: Option<Truth>,
    /// The slide is a fixture that readers must report as bad data.
    pub must_be_refused: bool,
    /// `None` if nothing opens the slide.
    pub info: Option<SlideInfo>,
    /// `None` if only OpenSlide opens the slide.
    pub container: Option<Container>,
    /// The header of a tile of each level.
    pub tile_headers: Vec<TileHeader>,
}

impl InspectedSlide {
    pub fn obtain(source: &SlideSource, store: &Store, seed: u64) -> Result<Self> {
        match source {
            SlideSource::User(UserSlide { name, path, digest, .. }) => {
                // The slide opened when the trial began, so a refusal now is no finding about a route.
                Reader::new(Options::default()).open(path)?;
                let mut inspected =
                    Self::inspect(name, Origin::User, "given with --slide".to_owned(), path.clone())?;
                inspected.record.sha256 = Some(digest.clone());
                Ok(inspected)
            }
            SlideSource::Fixture { name, stand_in } => match (store.obtain(name, seed), stand_in) {
                (Err(why), Some(stand_in)) => {
                    let mut inspected = Self::of_fixture(store.obtain(stand_in, seed)?)?;
                    inspected.record.description +=
                        &format!(". It stands in for {name}, which could not be had: {}", why.root_cause());
                    Ok(inspected)
                }
                (fixture, _) => Self::of_fixture(fixture?),
            },
        }
    }

    fn of_fixture(Fixture { entry, path, sha256, truth }: Fixture) -> Result<Self> {
        let origin = if entry.public { Origin::Public } else { Origin::Generated };
        let mut inspected = Self::inspect(&entry.name, origin, entry.description, path)?;
        inspected.record.credit =
            entry.credit.zip(entry.licence).map(|(credit, licence)| format!("{credit}; {licence}"));
        inspected.record.sha256 = Some(sha256);
        Ok(Self { truth, must_be_refused: entry.refusal.is_some(), ..inspected })
    }

    pub fn inspect(name: &str, origin: Origin, description: String, path: PathBuf) -> Result<Self> {
        let slide = unless_refused(Reader::new(Options::default()).open(&path))?;
        let info = slide.map(|slide| slide.info().clone());
        let opening = Opening::new(&path, &StorageOptions::default());
        let container = container::open(opening.name())?;
        let mut tile_headers = Vec::new();
        for image in container.iter().flat_map(|container| &container.levels) {
            tile_headers.extend(unless_refused(slidegate_codec::survey(image))?.flatten());
        }
        let record = FixtureRecord {
            name: name.to_owned(),
            origin,
            description,
            credit: None,
            sha256: None,
            stamp: None,
            format: info.as_ref().map(|info| info.format.clone()).unwrap_or_default(),
            codec: tile_headers.first().map(|header| header.codec),
            oracle: "none".to_owned(),
            timed: None,
            slides: None,
        };
        Ok(Self { record, path, truth: None, must_be_refused: false, info, container, tile_headers })
    }

    /// The tolerance over the slide's first `levels` levels. An experiment can tighten the tolerance, and never loosen it.
    pub fn tolerance(&self, levels: usize, decoding: Decoding, experiment: &Experiment) -> Tolerance {
        let of = |header: &TileHeader| {
            let own = decoding.tolerance(header);
            let asked = experiment.tolerances.get(&header.codec).unwrap_or(&own);
            Tolerance {
                largest: own.largest.min(asked.largest),
                nearly_all: own.nearly_all.min(asked.nearly_all),
            }
        };
        let widest =
            self.tile_headers.iter().take(levels).map(of).max_by_key(|one| (one.largest, one.nearly_all));
        // The vendors that only OpenSlide reads store JPEG.
        widest.unwrap_or_else(|| decoding.jpeg_tolerance())
    }
}
