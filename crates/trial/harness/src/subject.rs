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

/// How a slide is come by.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Fixture { name: String, stand_in: Option<String> },
    User(UserSlide),
}

impl Source {
    pub fn name(&self) -> &str {
        let (Self::Fixture { name, .. } | Self::User(UserSlide { name, .. })) = self;
        name
    }
}

pub(crate) struct Subject {
    pub record: FixtureRecord,
    pub path: PathBuf,
    pub truth: Option<Truth>,
    /// It is a fixture that readers must report as bad data.
    pub must_be_refused: bool,
    /// `None` if nothing opens it.
    pub info: Option<SlideInfo>,
    /// `None` if only OpenSlide opens it.
    pub container: Option<Container>,
    /// The kind of stream on each level.
    pub streams: Vec<TileHeader>,
}

impl Subject {
    pub fn obtain(source: &Source, store: &Store, seed: u64) -> Result<Self> {
        match source {
            Source::User(UserSlide { name, path, digest, .. }) => {
                // It opened when the trial began, so a refusal now is no finding about a route.
                Reader::new(Options::default()).open(path)?;
                let mut subject =
                    Self::inspect(name, Origin::User, "given with --slide".to_owned(), path.clone())?;
                subject.record.sha256 = Some(digest.clone());
                Ok(subject)
            }
            Source::Fixture { name, stand_in } => match (store.obtain(name, seed), stand_in) {
                (Err(why), Some(stand_in)) => {
                    let mut subject = Self::of_fixture(store.obtain(stand_in, seed)?)?;
                    subject.record.description +=
                        &format!(". It stands in for {name}, which could not be had: {}", why.root_cause());
                    Ok(subject)
                }
                (fixture, _) => Self::of_fixture(fixture?),
            },
        }
    }

    fn of_fixture(Fixture { entry, path, sha256, truth }: Fixture) -> Result<Self> {
        let origin = if entry.public { Origin::Public } else { Origin::Generated };
        let mut subject = Self::inspect(&entry.name, origin, entry.description, path)?;
        subject.record.credit =
            entry.credit.zip(entry.licence).map(|(credit, licence)| format!("{credit}; {licence}"));
        subject.record.sha256 = Some(sha256);
        Ok(Self { truth, must_be_refused: entry.refusal.is_some(), ..subject })
    }

    pub fn inspect(name: &str, origin: Origin, description: String, path: PathBuf) -> Result<Self> {
        let slide = unless_refused(Reader::new(Options::default()).open(&path))?;
        let info = slide.map(|slide| slide.info().clone());
        let opening = Opening::new(&path, &StorageOptions::default());
        let container = container::open(opening.name())?;
        let mut streams = Vec::new();
        for image in container.iter().flat_map(|container| &container.levels) {
            streams.extend(unless_refused(slidegate_codec::survey(image))?.flatten());
        }
        let record = FixtureRecord {
            name: name.to_owned(),
            origin,
            description,
            credit: None,
            sha256: None,
            stamp: None,
            format: info.as_ref().map(|info| info.format.clone()).unwrap_or_default(),
            codec: streams.first().map(|stream| stream.codec),
            oracle: "none".to_owned(),
            timed: None,
            slides: None,
        };
        Ok(Self { record, path, truth: None, must_be_refused: false, info, container, streams })
    }

    /// The tolerance over its first `levels` levels. An experiment can tighten it, and never loosen it.
    pub fn tolerance(&self, levels: usize, decoding: Decoding, experiment: &Experiment) -> Tolerance {
        let of = |stream: &TileHeader| {
            let own = decoding.tolerance(stream);
            let asked = experiment.tolerances.get(&stream.codec).unwrap_or(&own);
            Tolerance {
                largest: own.largest.min(asked.largest),
                nearly_all: own.nearly_all.min(asked.nearly_all),
            }
        };
        let widest = self.streams.iter().take(levels).map(of).max_by_key(|one| (one.largest, one.nearly_all));
        // The vendors that only OpenSlide reads store JPEG.
        widest.unwrap_or_else(|| decoding.jpeg_tolerance())
    }
}
