//! A loader's slides, their patches, and what there is to say about them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slidegate_core::{Error, ErrorClass, ErrorKind, Mpp, Result, Size, Workers};
use slidegate_storage::Opening;

use super::options::{LoaderOptions, OnError};
use super::sampler::Sampler;
use super::slide::{LoaderSlide, SlidePatches};
use super::state::{self, Settings};
use super::training::{Rows, TrainingOptions};
use crate::grid::GridMaker;
use crate::patches::Cutter;
use crate::{Interrupt, MaskSource, Reader, fork};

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

pub(super) struct Cohort {
    pub slides: Vec<LoaderSlide>,
    pub options: LoaderOptions,
    pub training: TrainingOptions,
    /// `None` if an epoch is every patch once.
    pub sampler: Option<Arc<Sampler>>,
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
            warnings: Mutex::default(),
            settings: OnceLock::new(),
        };
        // A wrong path is found before any time goes into grids.
        cohort.settle(interrupt, |cohort, index| cohort.check_slide(reader, index).map(|()| None))?;
        cohort.settle(interrupt, |cohort, index| cohort.make_grid(reader, index, interrupt))?;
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

    /// Runs `step` on several slides at a time, and gives each the patches that it returns, if any. Of several
    /// failures the first in the order of the slides is reported, whichever thread met one first.
    fn settle(
        &mut self,
        interrupt: &Interrupt,
        step: impl Fn(&Self, usize) -> Result<Option<SlidePatches>> + Sync,
    ) -> Result<()> {
        let settled: Vec<_> = self.slides.iter().map(|_| OnceLock::new()).collect();
        _ = Workers::new(GRIDS_AT_ONCE).try_run(settled.len(), |(), index| {
            let patches = match interrupt.check().and_then(|()| interrupt.watch(|| step(self, index))) {
                Err(error) if self.options.skips(&error) => {
                    Ok(Some(SlidePatches::LeftOut(error.to_string())))
                }
                patches => patches,
            };
            settled[index].get_or_init(|| patches).as_ref().map(drop).map_err(drop)
        });
        for (slide, patches) in self.slides.iter_mut().zip(settled) {
            if let Some(patches) = patches.into_inner().transpose()?.flatten() {
                slide.patches = patches;
            }
        }
        Ok(())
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

    /// Gives the patches of a slide that came without any.
    fn make_grid(
        &self,
        reader: &Reader,
        index: usize,
        interrupt: &Interrupt,
    ) -> Result<Option<SlidePatches>> {
        if self.slides[index].patches != SlidePatches::Grid {
            return Ok(None);
        }
        let cutter = &self.open(reader, index)?;
        let past_damage = self.options.on_error == OnError::Skip;
        let (options, mask) = (self.options.grid, &self.slides[index].mask);
        let grid = GridMaker { cutter, options, mask, interrupt, past_damage }.make();
        let grid = grid.map_err(|error| match error.class() {
            ErrorClass::Caller => error.context(self.slides[index].name().display()),
            _ => error,
        })?;
        if let Some(damage) = grid.damage {
            self.warn(
                index,
                format!("where a tile is bad, tissue was looked for on a finer level: {damage}"),
            );
        }
        if !options.edges && cutter.patches_in_slide().iter().any(|&count| count + 1e-9 < 1.0) {
            self.warn(index, "it gives no patch, since it is smaller than one");
        } else if grid.corners.is_empty() && *mask != MaskSource::Tissue {
            self.warn(index, "it gives no patch, since its mask covers too little of any");
        } else if grid.corners.is_empty() {
            self.warn(index, "it gives no patch, since no tissue was found on it");
        }
        Ok(Some(SlidePatches::At(grid.corners)))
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
        self.settings.get_or_init(|| state::settings(&self.slides, &self.options, &self.training))
    }
}
