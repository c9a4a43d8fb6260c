//! A cohort's slides on disk, and the check of patches that were read from them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use slidegate::{Region, Size, Transform, Turn};
use slidegate_codec::View;
use slidegate_evidence::{FixtureRecord, Origin, TimedSlideRecord, Tolerance};
use slidegate_fixtures::{Scaled, write_cohort};

use super::loader_timing::{ExpectedPixels, LoaderTiming};
use crate::decoding::Decoding;
use crate::experiment::cohort::CohortPlan;
use crate::fidelity::Errors;
use crate::inspected_slide::InspectedSlide;
use crate::oracle::{OracleName, Oracles};
use crate::page_cache::CachedFiles;
use crate::protocol::cohort::{LoaderWorkload, SampledPatch};
use crate::reference::Reference;
use crate::scratch::Scratch;
use crate::{Experiment, derive_seed};

/// One slide, and what its oracle says of it.
struct CohortSlide {
    inspected: InspectedSlide,
    size: Size,
    mpp: [f64; 2],
    reference: Reference,
    tile: Size,
    mean_tile_bytes: f64,
}

pub(super) struct CohortSlides {
    pub record: FixtureRecord,
    pub files: CachedFiles,
    slides: Vec<CohortSlide>,
    _scratch: Scratch,
}

impl CohortSlide {
    /// Has the oracle decode each of the slide's distinct tiles, which gives all of its pixels.
    fn of_generated(scaled: &Scaled, oracles: &mut Oracles) -> Result<Self> {
        let inspected = InspectedSlide::inspect("", Origin::Generated, String::new(), scaled.path.clone())?;
        let (oracle, opened) =
            oracles.open(OracleName::OpenSlide, &scaled.path).map_err(|why| anyhow!(why))?;
        let (size, mut reference) = (scaled.size(), Reference::of_scaled(scaled));
        let everything = Region::new(0, 0, 0, size.width, size.height);
        reference.prepare(oracle, &[everything]).map_err(|failure| anyhow!(failure.error))?;
        let (x, y) = opened.mpp.context("it finds no scale")?;
        Ok(Self {
            inspected,
            size,
            mpp: [x, y],
            reference,
            tile: scaled.tile,
            mean_tile_bytes: scaled.mean_tile_bytes,
        })
    }

    /// The stored pixels that a patch is made from, and where it lies in them.
    fn source(&self, patch: &SampledPatch, workload: &LoaderWorkload) -> (Region, View) {
        let output = Size::new(workload.patch, workload.patch);
        let Some(mpp) = workload.mpp else {
            return (
                Region::new(0, patch.x, patch.y, output.width, output.height),
                View::whole(output, output),
            );
        };
        let step = self.mpp.map(|own| mpp / own);
        // The filter reaches one output pixel past the patch, but not past the slide.
        let span = |start: i64, step: f64, side: u32| {
            let (margin, end) = (step.max(1.0), start as f64 + step * f64::from(workload.patch));
            let first = (start as f64 - margin).max(0.0).floor();
            (first as i64, ((end + margin).min(side.into()).ceil() - first).max(1.0) as u32)
        };
        let (x, width) = span(patch.x, step[0], self.size.width);
        let (y, height) = span(patch.y, step[1], self.size.height);
        let view = View {
            origin: [(patch.x - x) as f32, (patch.y - y) as f32],
            scale: step.map(|step| step as f32),
            ..View::whole(Size::new(width, height), output)
        };
        (Region::new(0, x, y, width, height), view)
    }

    fn compare(&self, patch: &SampledPatch, workload: &LoaderWorkload, found: &[u8]) -> Errors {
        let (region, view) = self.source(patch, workload);
        let pixels = self.reference.expected(&region);
        let Some(side) = workload.tensor else { return Errors::between(found, &pixels) };
        let (transform, mut expected) = (Transform::imagenet(side), vec![0; found.len()]);
        transform.apply_to(&view, &pixels, Turn::default(), &mut expected);
        Errors::between_tensors(found, &expected, &transform)
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.inspected.container.iter().flat_map(|container| container.files.clone())
    }

    /// Such as `aperio jpeg in tiles of 240 × 240`.
    fn kind(&self) -> String {
        let FixtureRecord { format, codec, .. } = &self.inspected.record;
        let tile = self.inspected.info.as_ref().and_then(|info| info.levels[0].tile).unwrap_or_default();
        format!("{format} {} in tiles of {tile}", codec.map_or("", |codec| codec.as_str()))
    }
}

impl CohortSlides {
    /// Writes the slides, which last as long as the result does.
    pub fn generate(
        plan: &CohortPlan,
        experiment: &Experiment,
        machine: &str,
        oracles: &mut Oracles,
    ) -> Result<Self> {
        let (scratch, seed) = (Scratch::new(machine)?, derive_seed(experiment.seed, &plan.name));
        let mut slides = Vec::new();
        let mut members = plan.members(&experiment.loader);
        if experiment.storage.is_some() {
            // A round must be too short to bring much of the cohort into a mount's page cache.
            members.iter_mut().for_each(|member| member.tiles = experiment.loader.tiles);
        }
        for scaled in write_cohort(scratch.path(), &members, seed)? {
            let slide = CohortSlide::of_generated(&scaled, oracles);
            slides.push(slide.context("OpenSlide, which is the oracle, cannot read a slide")?);
        }
        let files: Vec<_> = slides.iter().flat_map(CohortSlide::files).collect();
        let record = record(plan, &slides, &files);
        Ok(Self { record, files: CachedFiles::new(files), slides, _scratch: scratch })
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.slides.iter().map(|slide| slide.inspected.path.clone()).collect()
    }

    /// The side, in the first slide's stored pixels, of a patch at `mpp`.
    pub fn stored_side(&self, patch: u32, mpp: Option<f64>) -> u32 {
        (f64::from(patch) * mpp.map_or(1.0, |mpp| mpp / self.slides[0].mpp[0])).round() as u32
    }

    /// For each slide, the mean stored bytes of the tiles that a random patch touches. With `mpp`, patches lie side
    /// by side at that scale, and share the tiles' bytes between them.
    pub fn tile_bytes_of_a_patch(&self, patch: u32, mpp: Option<f64>) -> Vec<f64> {
        let tiles = |own_mpp: f64, tile: u32| match mpp {
            Some(mpp) => f64::from(patch) * mpp / own_mpp / f64::from(tile),
            None => 1.0 + f64::from(patch - 1) / f64::from(tile),
        };
        let bytes = |slide: &CohortSlide| {
            tiles(slide.mpp[0], slide.tile.width)
                * tiles(slide.mpp[1], slide.tile.height)
                * slide.mean_tile_bytes
        };
        self.slides.iter().map(bytes).collect()
    }
}

impl ExpectedPixels for CohortSlides {
    fn compare(
        &self,
        sample: &[SampledPatch],
        pixels: &[u8],
        timing: &LoaderTiming,
        experiment: &Experiment,
    ) -> Result<Vec<(Tolerance, Errors)>> {
        let workload = &timing.workload;
        ensure!(sample.iter().all(|patch| patch.slide < self.slides.len()), "a patch is from no slide");
        let compare = |(patch, found): (&SampledPatch, &[u8])| {
            let slide = &self.slides[patch.slide];
            (
                slide.inspected.tolerance(1, Decoding::of_route(workload.decoder), experiment),
                slide.compare(patch, workload, found),
            )
        };
        Ok(sample.par_iter().zip(pixels.par_chunks_exact(workload.patch_bytes())).map(compare).collect())
    }
}

fn record(plan: &CohortPlan, slides: &[CohortSlide], files: &[PathBuf]) -> FixtureRecord {
    let records = || slides.iter().map(|slide| &slide.inspected.record);
    let formats: BTreeSet<_> = records().map(|record| record.format.as_str()).collect();
    let codec = slides[0].inspected.record.codec;
    let kinds: Vec<_> = slides.iter().take(plan.kinds.len()).map(CohortSlide::kind).collect();
    FixtureRecord {
        name: plan.name.clone(),
        origin: Origin::Generated,
        description: format!("{} slides, in equal numbers of: {}", slides.len(), kinds.join("; ")),
        credit: None,
        sha256: None,
        stamp: None,
        format: Vec::from_iter(formats).join("+"),
        codec: codec.filter(|_| records().all(|record| record.codec == codec)),
        oracle: OracleName::OpenSlide.name().to_owned(),
        timed: Some(TimedSlideRecord {
            scaled: true,
            large_enough: true,
            size: slides.iter().map(|slide| slide.size).max_by_key(|size| size.pixels()).unwrap_or_default(),
            tile: None,
            file_bytes: files.iter().filter_map(|file| file.metadata().ok()).map(|facts| facts.len()).sum(),
        }),
        slides: Some(slides.len()),
    }
}
