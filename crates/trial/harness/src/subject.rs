//! A slide that is on trial, and what our containers can tell of it.
//!
//! That knowledge picks tolerances, oracles and places to look. It never supplies an expected pixel.

use std::path::{Path, PathBuf};

use anyhow::Result;
use slidegate::{DecoderName, Options, Plane, Reader, SlideInfo};
use slidegate_codec::Stream;
use slidegate_core::Container;
use slidegate_evidence::{FixtureRecord, Origin, Tolerance};
use slidegate_fixtures::{Fixture, Store, Truth};
use slidegate_tiff::Detected;

use crate::Experiment;

/// How a slide is come by.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Fixture { name: String, stand_in: Option<String> },
    User { name: String, path: PathBuf },
}

impl Source {
    pub fn name(&self) -> &str {
        let (Self::Fixture { name, .. } | Self::User { name, .. }) = self;
        name
    }
}

pub(crate) struct Subject {
    pub record: FixtureRecord,
    pub path: PathBuf,
    pub truth: Option<Truth>,
    /// Words that its refusal must hold, if it is to be refused.
    pub refusal: Option<String>,
    /// `None` if nothing opens it.
    pub info: Option<SlideInfo>,
    /// `None` if only OpenSlide opens it.
    pub container: Option<Container>,
    /// The kind of stream on each level.
    pub streams: Vec<Stream>,
}

pub(crate) fn container(path: &Path) -> Option<Container> {
    if slidegate_dicom::detect(path) {
        return slidegate_dicom::open(path, Plane::default()).ok();
    }
    match slidegate_tiff::open(path) {
        Ok(Detected::Slide(container)) => Some(*container),
        _ => None,
    }
}

impl Subject {
    pub fn obtain(source: &Source, store: &Store, seed: u64) -> Result<Self> {
        match source {
            Source::User { name, path } => {
                // It opened when the trial began, so a refusal now is no finding about a route.
                Reader::new(Options::default()).open(path)?;
                Ok(Self::inspect(name, Origin::User, "given with --slide".to_owned(), path.clone()))
            }
            Source::Fixture { name, stand_in } => match (store.obtain(name, seed), stand_in) {
                (Err(why), Some(stand_in)) => {
                    let mut subject = Self::of_fixture(store.obtain(stand_in, seed)?);
                    subject.record.description +=
                        &format!(". It stands in for {name}, which could not be had: {}", why.root_cause());
                    Ok(subject)
                }
                (fixture, _) => fixture.map(Self::of_fixture),
            },
        }
    }

    fn of_fixture(Fixture { entry, path, sha256, truth }: Fixture) -> Self {
        let origin = if entry.public { Origin::Public } else { Origin::Generated };
        let mut subject = Self::inspect(&entry.name, origin, entry.description, path);
        subject.record.credit =
            entry.credit.zip(entry.licence).map(|(credit, licence)| format!("{credit}; {licence}"));
        subject.record.sha256 = Some(sha256);
        Self { truth, refusal: entry.refusal, ..subject }
    }

    fn inspect(name: &str, origin: Origin, description: String, path: PathBuf) -> Self {
        let info = Reader::new(Options::default()).open(&path).ok().map(|slide| slide.info().clone());
        let container = container(&path);
        let levels = container.iter().flat_map(|container| &container.levels);
        let streams: Vec<_> = levels.filter_map(|image| slidegate_codec::survey(image).ok()?).collect();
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
        };
        Self { record, path, truth: None, refusal: None, info, container, streams }
    }

    /// The tolerance over its first `levels` levels. An experiment can tighten it, and never loosen it.
    pub fn tolerance(
        &self,
        levels: usize,
        decoder: Option<DecoderName>,
        experiment: &Experiment,
    ) -> Tolerance {
        let of = |stream: &Stream| {
            let (largest, nearly_all) = stream.tolerance(decoder);
            let asked = experiment.tolerances.get(&stream.codec);
            asked.map_or((largest, nearly_all), |asked| {
                (largest.min(asked.largest), nearly_all.min(asked.nearly_all))
            })
        };
        // The vendors that only OpenSlide reads store JPEG.
        let unknown = if decoder.is_some() { (5, 3) } else { (0, 0) };
        let (largest, nearly_all) = self.streams.iter().take(levels).map(of).max().unwrap_or(unknown);
        Tolerance { largest, nearly_all }
    }
}
