//! A sample's slides, open where they lie, and the check of patches that were read from them.
//!
//! The oracles take only paths, and OpenSlide is exact on a coarser level only from its origin. So the right pixels of
//! a timed read are those of a plain read of that one patch on the CPU, which the gates hold to the oracles.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rayon::prelude::*;
use slidegate::{
    Mpp, Options, Outcome, PatchSpec, PatchStatus, Reader, RouteName, Scale, Size, Slide, Transform, Turn,
};
use slidegate_core::Target;
use slidegate_evidence::{FixtureRecord, Origin, TimedSlideRecord, Tolerance, UnreadableFile};
use slidegate_storage::is_address;

use super::sample::SampledSlide;
use crate::Experiment;
use crate::cohort::loader_timing::{ExpectedPixels, LoaderTiming};

use crate::decoding::Decoding;
use crate::fidelity::Errors;
use crate::inspected_slide::InspectedSlide;
use crate::oracle::beyond_openslide;
use crate::page_cache::CachedFiles;
use crate::privacy::without_names;
use crate::protocol::cohort::{BatchSource, LoaderWorkload, SampledPatch, Survey};

/// OpenSlide interpolates a coarser level's corners, and a DataLoader rounds a patch's side. Their patches at a target
/// scale are only held to being the picture that was asked for.
const SAME_PICTURE: Tolerance = Tolerance { largest: u8::MAX, nearly_all: u8::MAX };
/// The patches of a grid under which the size of tiles is looked up.
const LOOKED_UP: usize = 256;

struct OpenedSlide<'a> {
    sampled: &'a SampledSlide,
    inspected: InspectedSlide,
    on_cpu: Slide,
}

pub(super) struct SampleSlides<'a> {
    slides: Vec<OpenedSlide<'a>>,
    /// The slides' files that are in the file system.
    pub files: CachedFiles,
}

impl OpenedSlide<'_> {
    fn read(&self, patch: &SampledPatch, workload: &LoaderWorkload) -> slidegate::Result<(Vec<u8>, Outcome)> {
        let mut spec = PatchSpec::new(Size::new(workload.patch, workload.patch));
        spec.scale = workload.mpp.map_or(spec.scale, |mpp| Scale::Mpp(Mpp { x: mpp, y: mpp }));
        spec.transform = workload.tensor.map(Transform::imagenet);
        let (corner, mut pixels) = ([patch.x, patch.y], vec![0; workload.patch_bytes()]);
        let outcome =
            self.on_cpu.read_patches(&spec, &[(corner, Turn::default())], Target::Host(&mut pixels))?;
        outcome.check().map(|()| (pixels, outcome))
    }

    /// The stored bytes that a patch of its grid needs, where adjoining patches share their tiles.
    fn bytes_of_a_patch(&self, patch: u32, mpp: f64) -> Option<f64> {
        let (container, survey) = (self.inspected.container.as_ref()?, &self.sampled.survey);
        let step = survey.mpp.map(|own| mpp / own);
        let levels = &container.info.levels;
        let index =
            levels.iter().rposition(|level| level.downsample <= 1.01 * step[0].min(step[1])).unwrap_or(0);
        let (image, downsample) = (&container.levels[index], levels[index].downsample);
        let tile_under = |corner: &[i64; 2]| {
            let [x, y] = corner.map(|at| (at as f64 / downsample) as u32);
            image.tile_at(x / image.tile.width, y / image.tile.height)
        };
        let corners = survey.grid.iter().step_by(survey.grid.len().div_ceil(LOOKED_UP));
        let lengths: Vec<_> =
            corners.filter_map(|corner| Some(image.extent(tile_under(corner)?, 0)?.len)).collect();
        let mean = lengths.iter().map(|&len| f64::from(len)).sum::<f64>() / lengths.len() as f64;
        let pixels = (f64::from(patch) / downsample).powi(2) * step[0] * step[1];
        Some(mean * pixels / image.tile.pixels() as f64).filter(|bytes| bytes.is_normal())
    }
}

impl<'a> SampleSlides<'a> {
    pub fn open(sample: &[&'a SampledSlide]) -> Result<Self> {
        let (reader, mut slides, mut files) = (Reader::new(Options::default()), Vec::new(), Vec::new());
        for &sampled in sample {
            let (path, [x, y]) = (&sampled.slide.path, sampled.survey.mpp);
            let on_cpu = reader.open(path)?.with_mpp(Some(Mpp { x, y }));
            let inspected =
                InspectedSlide::inspect(&sampled.slide.name, Origin::User, String::new(), path.clone())?;
            match &inspected.container {
                _ if is_address(path) => {}
                Some(container) => files.extend(container.files.clone()),
                None => files.extend(slidegate_route_openslide::files(path)?),
            }
            slides.push(OpenedSlide { sampled, inspected, on_cpu });
        }
        Ok(Self { slides, files: CachedFiles::new(files) })
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.slides.iter().map(|slide| slide.sampled.slide.path.clone()).collect()
    }

    pub fn surveys(&self) -> Vec<Survey> {
        self.slides.iter().map(|slide| slide.sampled.survey.clone()).collect()
    }

    /// One of the slides, which stands for all in what depends on the format and codec.
    pub fn inspected(&self) -> &InspectedSlide {
        &self.slides[0].inspected
    }

    /// Why OpenSlide cannot be timed on these slides, if it cannot.
    pub fn beyond_openslide(&self) -> Option<String> {
        if self.paths().iter().any(|path| is_address(path)) {
            return Some(
                "OpenSlide reads only from the file system, so the slides would have to be copied".to_owned(),
            );
        }
        let lacking = self.slides.iter().find_map(|slide| beyond_openslide(&slide.inspected))?;
        Some(format!("OpenSlide cannot be trusted with {lacking}"))
    }

    /// The mean stored bytes of a patch at `mpp`. `None` if the slides have no tile index.
    pub fn bytes_of_a_patch(&self, patch: u32, mpp: f64) -> Option<f64> {
        let (mut bytes, mut weights) = (0.0, 0.0);
        for slide in &self.slides {
            bytes += slide.sampled.survey.weight * slide.bytes_of_a_patch(patch, mpp)?;
            weights += slide.sampled.survey.weight;
        }
        Some(bytes / weights)
    }

    /// The slide that is at fault, if the CPU reader too finds bad data in one of the patches that a loader skipped.
    pub fn damage(
        &self,
        skipped: &[SampledPatch],
        workload: &LoaderWorkload,
        disclose: bool,
    ) -> Option<UnreadableFile> {
        skipped.iter().find_map(|patch| {
            let slide = self.slides.get(patch.slide)?;
            let error = slide.read(patch, workload).err().filter(slidegate::Error::is_bad_data)?;
            let reason = without_names(&error.to_string(), &slide.sampled.slide.path, disclose);
            Some(UnreadableFile { name: slide.sampled.slide.name.clone(), reason })
        })
    }

    pub fn record(&self, name: &str, experiment: &Experiment) -> FixtureRecord {
        let sampled = || self.slides.iter().map(|slide| slide.sampled);
        let names: Vec<_> = sampled().map(|slide| slide.slide.name.as_str()).collect();
        let sizes = sampled().map(|slide| Size::new(slide.survey.size[0], slide.survey.size[1]));
        let patches: usize = sampled().map(|slide| slide.survey.grid.len()).sum();
        FixtureRecord {
            name: name.to_owned(),
            description: format!("A sample of the archive, timed where it lies: {}", names.join(", ")),
            oracle: "slidegate on the CPU, one patch at a time".to_owned(),
            timed: Some(TimedSlideRecord {
                scaled: false,
                // With fewer, a batch holds some patches twice.
                large_enough: patches >= experiment.loader.batch,
                size: sizes.max_by_key(|size| size.pixels()).unwrap_or_default(),
                tile: None,
                file_bytes: sampled().map(|slide| slide.bytes).sum(),
            }),
            slides: Some(self.slides.len()),
            ..self.inspected().record.clone()
        }
    }
}

impl ExpectedPixels for SampleSlides<'_> {
    fn compare(
        &self,
        sample: &[SampledPatch],
        pixels: &[u8],
        timing: &LoaderTiming,
        experiment: &Experiment,
    ) -> Result<Vec<(Tolerance, Errors)>> {
        let workload = &timing.workload;
        let is_openslide = timing.source == BatchSource::DataLoader
            || workload.route.as_deref() == Some(RouteName::OpenSlide.as_str());
        let compare = |(patch, found): (&SampledPatch, &[u8])| {
            let slide = self.slides.get(patch.slide).context("a patch is from no slide")?;
            let read = slide.read(patch, workload);
            let (expected, outcome) = read.ok().context("it gave a patch that the CPU reader cannot read")?;
            // Where a slide stores no tile, a DataLoader's patch is black and ours is white.
            if timing.source == BatchSource::DataLoader
                && !matches!(outcome.statuses[0], PatchStatus::Complete)
            {
                return Ok(None);
            }
            let tolerance = match is_openslide && workload.mpp.is_some() {
                true => SAME_PICTURE,
                false => {
                    slide.inspected.tolerance(usize::MAX, Decoding::of_route(workload.decoder), experiment)
                }
            };
            let errors = match workload.tensor {
                Some(side) => Errors::between_tensors(found, &expected, &Transform::imagenet(side)),
                None => Errors::between(found, &expected),
            };
            Ok(Some((tolerance, errors)))
        };
        let patches = sample.par_iter().zip(pixels.par_chunks_exact(workload.patch_bytes()));
        patches.map(compare).filter_map(Result::transpose).collect()
    }
}
