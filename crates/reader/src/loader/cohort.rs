//! A loader's slides, their patches, and what there is to say about them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slidegate_core::{Error, ErrorClass, ErrorKind, Mpp, Result, Size, Workers};
use slidegate_storage::Opening;

use super::annotations::{self, ClassAreas};
use super::options::{LoaderOptions, OnError};
use super::positions::{Footprint, Placement};
use super::sampler::Sampler;
use super::slide::{LoaderSlide, SlidePatches};
use super::state::{self, Settings};
use super::training::{Labels, Rows, TrainingOptions};
use crate::grid::{Grid, GridMaker};
use crate::patches::Cutter;
use crate::{Annotation, Corner, Interrupt, MaskSource, Reader, fork};

/// The slides whose grids are made at once. Each read of a grid uses every thread of the reader.
const GRIDS_AT_ONCE: usize = 8;

/// Something about one slide that its user should know, and that does not stop the loader.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SlideWarning {
    /// An index into the loader's slides.
    pub slide: usize,
    /// What is odd. It names the file.
    pub message: String,
}

#[derive(Default)]
struct Warnings {
    in_order: Vec<SlideWarning>,
    known: HashSet<SlideWarning>,
}

/// What decides which place a corner points to.
#[derive(PartialEq)]
struct Geometry {
    levels: Vec<Size>,
    mpp: Option<Mpp>,
}

/// What is learnt by opening a slide when the loader is made.
#[derive(Default)]
struct Survey {
    grid: Option<Vec<Corner>>,
    labels: Option<Labels>,
    placement: Option<Placement>,
}

pub(super) struct Cohort {
    pub slides: Vec<LoaderSlide>,
    pub options: LoaderOptions,
    pub training: TrainingOptions,
    /// `None` if an epoch is every patch once.
    pub sampler: Option<Arc<Sampler>>,
    /// For each slide, where its patches may be moved to, if they are moved.
    pub placements: Vec<Option<Placement>>,
    matches_openslide: bool,
    warnings: Mutex<Warnings>,
    /// For each slide, what its coordinates were first used with.
    first_seen: Vec<OnceLock<Geometry>>,
    /// For each slide, once it has been looked for, its first patch that lies wholly off it.
    stray_patches: Vec<OnceLock<Option<usize>>>,
    settings: OnceLock<Settings>,
}

/// A file that is missing from a folder which is there is one bad slide, as after a failed download. A missing
/// folder is a wrong path or a missing mount, and that is the caller's to correct.
fn check_exists(reader: &Reader, path: &Path, options: &LoaderOptions) -> Result<()> {
    let opening = Opening::new(path, &reader.0.options.storage);
    let path = opening.name();
    let Err(error) = slidegate_storage::metadata(path) else { return Ok(()) };
    let error = error.context(path.display());
    if options.on_error == OnError::Raise || error.class() != ErrorClass::Caller {
        return Err(error);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    match slidegate_storage::metadata(folder) {
        Ok(folder) if folder.is_dir() => Err(error.with_class(ErrorClass::Data)),
        // A server that lists no folders cannot tell the two apart.
        Err(unreachable) if opening.is_local() => Err(unreachable.context(path.display())),
        _ => Err(error),
    }
}

impl Cohort {
    pub fn new(
        reader: &Reader,
        slides: Vec<LoaderSlide>,
        options: LoaderOptions,
        training: TrainingOptions,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        for slide in &slides {
            slide.check(training.classes.len()).map_err(|error| error.context(slide.name().display()))?;
        }
        if training.has_class_shares() && !slides.iter().any(LoaderSlide::is_labelled) {
            return Err(Error::request("classes cannot be balanced without labels or annotations"));
        }
        let given: Vec<_> = slides.iter().map(|slide| slide.corners().len()).collect();
        let mut cohort = Self {
            first_seen: slides.iter().map(|_| OnceLock::new()).collect(),
            stray_patches: slides.iter().map(|_| OnceLock::new()).collect(),
            slides,
            options,
            training,
            sampler: None,
            placements: Vec::new(),
            matches_openslide: reader.0.options.match_openslide,
            warnings: Mutex::default(),
            settings: OnceLock::new(),
        };
        // A wrong path or a bad file of annotations is found before any time goes into grids.
        cohort.settle(interrupt, |cohort, index| cohort.check_slide(reader, index))?;
        let annotations = cohort.read_annotations(reader, interrupt)?;
        let surveys = cohort.settle(interrupt, |cohort, index| {
            cohort.survey(reader, index, annotations[index].as_ref(), interrupt)
        })?;
        for (slide, Survey { grid, labels, placement }) in cohort.slides.iter_mut().zip(surveys) {
            if let Some(corners) = grid {
                slide.patches = SlidePatches::At(corners);
            }
            if let Some(labels) = labels {
                slide.labels = labels;
            }
            cohort.placements.push(placement);
        }
        for (index, slide) in cohort.slides.iter().enumerate() {
            if let SlidePatches::LeftOut(reason) = &slide.patches {
                cohort.warn_of_skipped(index, reason);
            }
        }
        cohort.warnings.get_mut().in_order.sort_by_key(|warning| warning.slide);
        cohort.number_rows(&given);
        cohort.sampler = Sampler::new(&cohort.slides, &options, &cohort.training)?.map(Arc::new);
        Ok(cohort)
    }

    /// `given` has the number of patches that each slide came with. Those of a slide that is left out keep their rows.
    fn number_rows(&mut self, given: &[usize]) {
        let mut next = 0;
        for (slide, &given) in self.slides.iter_mut().zip(given) {
            if slide.rows == Rows::Next {
                slide.rows = Rows::From(next);
            }
            next += given.max(slide.corners().len());
        }
    }

    /// Runs `step` on several slides at a time. A slide whose failure is one to skip is left out, and has the default
    /// for a result. Of other failures the first in the order of the slides is reported, whichever thread met one first.
    fn settle<T: Default + Send + Sync>(
        &mut self,
        interrupt: &Interrupt,
        step: impl Fn(&Self, usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let settled: Vec<_> = self.slides.iter().map(|_| OnceLock::new()).collect();
        _ = Workers::new(GRIDS_AT_ONCE).try_run(settled.len(), |(), index| {
            let result = interrupt.check().and_then(|()| interrupt.watch(|| step(self, index)));
            match settled[index].get_or_init(|| result) {
                Err(error) if !self.options.skips(error) => Err(()),
                _ => Ok(()),
            }
        });
        let mut results = Vec::new();
        for (slide, result) in self.slides.iter_mut().zip(settled) {
            results.push(match result.into_inner().transpose() {
                Err(error) if self.options.skips(&error) => {
                    slide.patches = SlidePatches::LeftOut(error.to_string());
                    T::default()
                }
                result => result?.unwrap_or_default(),
            });
        }
        Ok(results)
    }

    fn check_slide(&self, reader: &Reader, index: usize) -> Result<()> {
        let slide = &self.slides[index];
        match &slide.patches {
            SlidePatches::LeftOut(_) => return Ok(()),
            SlidePatches::At(corners) if corners.is_empty() => {
                self.warn(index, "it gives no patch, since it was given no coordinates");
            }
            _ => {}
        }
        fork::reading(|| check_exists(reader, &slide.path, &self.options))
    }

    /// Reads each slide's annotations, and names the classes by them.
    fn read_annotations(
        &mut self,
        reader: &Reader,
        interrupt: &Interrupt,
    ) -> Result<Vec<Option<Arc<[Annotation]>>>> {
        let storage = &reader.0.options.storage;
        let all = self.settle(interrupt, |cohort, index| {
            let annotations = cohort.slides[index].annotations.as_ref();
            annotations.map(|annotations| fork::reading(|| annotations.read(storage))).transpose()
        })?;
        if all.iter().any(Option::is_some) {
            annotations::name_classes(all.iter().flatten().flat_map(|each| each.iter()), &mut self.training)?;
        }
        Ok(all)
    }

    /// Opens a slide if it needs a grid, labels from its annotations, or a mask for random positions.
    fn survey(
        &self,
        reader: &Reader,
        index: usize,
        annotations: Option<&Arc<[Annotation]>>,
        interrupt: &Interrupt,
    ) -> Result<Survey> {
        let (slide, mut survey) = (&self.slides[index], Survey::default());
        let (needs_grid, moves) = (slide.patches == SlidePatches::Grid, self.training.random_positions);
        if !needs_grid && (slide.corners().is_empty() || !moves && annotations.is_none()) {
            return Ok(survey);
        }
        let cutter = &self.open(reader, index)?;
        let footprint = Footprint { slide: cutter.slide.info().levels[0].size(), extent: cutter.extent() };
        if needs_grid || moves {
            let Grid { corners, mask: tissue, .. } = self.make_grid(cutter, index, interrupt)?;
            let (min_tissue, annotations) = (self.options.grid.min_tissue, annotations.cloned());
            survey.placement = moves.then_some(Placement { footprint, tissue, min_tissue, annotations });
            survey.grid = needs_grid.then_some(corners);
        }
        if let Some(annotations) = annotations {
            let corners = survey.grid.as_deref().unwrap_or(slide.corners());
            survey.labels = Some(self.label(index, footprint, corners, annotations)?);
        }
        Ok(survey)
    }

    fn label(
        &self,
        index: usize,
        footprint: Footprint,
        corners: &[Corner],
        annotations: &[Annotation],
    ) -> Result<Labels> {
        let areas = ClassAreas::new(footprint.slide, annotations, &self.training);
        if areas.miss_the_slide() {
            let error = Error::request(format!(
                "its annotations cover nothing of it, and it is {}; coordinates are (x, y), in level-0 pixels",
                footprint.slide
            ));
            return Err(error.context(self.slides[index].name().display()));
        }
        let labels: Vec<_> = corners.iter().map(|&corner| footprint.label(&areas, corner)).collect();
        if !labels.is_empty() && labels.iter().all(|&label| label == Labels::UNLABELLED) {
            self.warn(index, "it gives no patch, since its annotations label none");
        }
        Ok(Labels::Patches(labels))
    }

    fn make_grid(&self, cutter: &Cutter, index: usize, interrupt: &Interrupt) -> Result<Grid> {
        let past_damage = self.options.on_error == OnError::Skip;
        let (options, mask) = (self.options.grid, &self.slides[index].mask);
        let grid = GridMaker { cutter, options, mask, interrupt, past_damage }.make();
        let grid = grid.map_err(|error| match error.class() {
            ErrorClass::Caller => error.context(self.slides[index].name().display()),
            _ => error,
        })?;
        if let Some(damage) = &grid.damage {
            self.warn(
                index,
                format!("where a tile is bad, tissue was looked for on a finer level: {damage}"),
            );
        }
        // Only the mask is wanted of a slide that has its patches.
        if self.slides[index].patches != SlidePatches::Grid {
            return Ok(grid);
        }
        if !options.edges && cutter.patches_in_slide().iter().any(|&count| count + 1e-9 < 1.0) {
            self.warn(index, "it gives no patch, since it is smaller than one");
        } else if grid.corners.is_empty() && *mask != MaskSource::Tissue {
            self.warn(index, "it gives no patch, since its mask covers too little of any");
        } else if grid.corners.is_empty() {
            self.warn(index, "it gives no patch, since no tissue was found on it");
        }
        Ok(grid)
    }

    /// Opens a slide, notes its warnings, and checks that its patches are ones that it can give.
    pub fn open(&self, reader: &Reader, index: usize) -> Result<Cutter> {
        let entry = &self.slides[index];
        // The path was there when the loader was made.
        let gone = |error: Error| match (error.kind(), error.class()) {
            (ErrorKind::Io, ErrorClass::Caller) if !entry.path.exists() => {
                error.with_class(ErrorClass::System)
            }
            _ => error,
        };
        let slide = reader.open(&entry.path).map_err(gone)?.with_mpp(entry.mpp);
        let geometry = || Geometry {
            levels: slide.info().levels.iter().map(|level| level.size()).collect(),
            mpp: slide.info().mpp,
        };
        if *self.first_seen[index].get_or_init(geometry) != geometry() {
            let changed = "another slide has taken its place since the loader first opened it";
            return Err(Error::new(ErrorKind::Changed, changed).context(entry.name().display()));
        }
        if !slide.info().warnings.is_empty() {
            self.warn(index, slide.info().warnings.join("; "));
        }
        let checked = Cutter::new(&slide, &self.options.patches).and_then(|cutter| {
            cutter.check_enlargement(self.options.grid.max_enlargement)?;
            // The geometry is the same at every opening, and a grid that is made later lies on the slide.
            let find_stray = || entry.corners().iter().position(|&corner| !cutter.touches_slide(corner));
            let Some(patch) = *self.stray_patches[index].get_or_init(find_stray) else { return Ok(cutter) };
            let ([x, y], size) = (entry.corners()[patch], slide.info().levels[0].size());
            Err(Error::request(format!(
                "the patch at ({x}, {y}), in {}, lies wholly off the slide, which is {size}; coordinates are \
                 (x, y), in level-0 pixels",
                entry.describe_row(patch)
            )))
        });
        checked.map_err(|error| error.context(entry.name().display()))
    }

    fn warn(&self, slide: usize, what: impl std::fmt::Display) {
        self.note(SlideWarning {
            slide,
            message: format!("{}: {what}", self.slides[slide].name().display()),
        });
    }

    /// `reason` names the file already.
    pub fn warn_of_skipped(&self, slide: usize, reason: &str) {
        self.note(SlideWarning { slide, message: format!("a slide is skipped: {reason}") });
    }

    fn note(&self, warning: SlideWarning) {
        let mut warnings = self.warnings.lock();
        if warnings.known.insert(warning.clone()) {
            warnings.in_order.push(warning);
        }
    }

    pub fn warnings(&self, first: usize) -> Vec<SlideWarning> {
        self.warnings.lock().in_order.get(first..).unwrap_or_default().to_vec()
    }

    /// The patches in an epoch, over all ranks.
    pub fn epoch_size(&self) -> usize {
        match &self.sampler {
            Some(sampler) => sampler.epoch_size,
            None => self.slides.iter().map(|slide| slide.corners().len()).sum(),
        }
    }

    pub fn settings(&self) -> &Settings {
        self.settings.get_or_init(|| {
            state::settings(
                &self.slides,
                &self.options,
                &self.training,
                &self.placements,
                self.matches_openslide,
            )
        })
    }
}
