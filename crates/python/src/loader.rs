//! A loader's slides and settings, where threads without the GIL can see them.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use slidegate::{LoaderOptions, LoaderSlide, OnError, Rank, Rows, SlidePatches};

use crate::epoch::Epoch;
use crate::errors::raise;
use crate::fork::{Local, detached, interruptible};
use crate::form::{self, Form};
use crate::grid::{GridArguments, MaskArgument, mask_source};
use crate::slide::Reader;
use crate::training::{self, ColumnArguments, TrainingArguments};

/// The package's `_Entry`.
#[derive(FromPyObject)]
struct SlideArguments<'py> {
    path: PathBuf,
    mpp: Option<[f64; 2]>,
    corners: Option<Bound<'py, PyBytes>>,
    left_out: Option<String>,
    columns: ColumnArguments<'py>,
    mask: Option<MaskArgument<'py>>,
}

/// The package's `_Options`.
#[derive(FromPyObject)]
struct OptionArguments {
    batch_size: usize,
    grid: GridArguments,
    shuffle: bool,
    shuffle_slides: usize,
    augment: bool,
    seed: u64,
    drop_last: bool,
    skip: bool,
    prefetch: Option<usize>,
    prefetch_bytes: usize,
}

impl SlideArguments<'_> {
    fn into_slide(self) -> PyResult<LoaderSlide> {
        let mut slide = LoaderSlide::new(self.path);
        slide.mpp = form::mpp(self.mpp);
        slide.patches = match (self.left_out, self.corners) {
            (Some(reason), _) => SlidePatches::LeftOut(reason),
            (None, Some(corners)) => SlidePatches::At(form::corners(corners.as_bytes())),
            (None, None) => SlidePatches::Grid,
        };
        self.columns.give_to(&mut slide)?;
        slide.mask = mask_source(self.mask)?;
        Ok(slide)
    }
}

impl OptionArguments {
    fn for_patches(&self, form: &Form) -> LoaderOptions {
        let mut options = LoaderOptions::new(form.spec, self.batch_size);
        options.grid = self.grid.options();
        options.shuffle = self.shuffle;
        options.shuffle_slides = self.shuffle_slides;
        options.augment = self.augment;
        options.seed = self.seed;
        options.drop_last = self.drop_last;
        options.on_error = if self.skip { OnError::Skip } else { OnError::Raise };
        options.prefetch = self.prefetch;
        options.prefetch_bytes = self.prefetch_bytes;
        options
    }
}

#[pyclass(frozen, module = "slidegate._native")]
pub struct Loader(Local<slidegate::Loader>);

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        reader: &Reader,
        slides: Bound<'_, PyAny>,
        form: &Form,
        options: OptionArguments,
        training: TrainingArguments,
    ) -> PyResult<Self> {
        let mut entries = Vec::new();
        for slide in slides.try_iter()? {
            entries.push(slide?.extract::<SlideArguments<'_>>()?.into_slide()?);
        }
        let (options, training) = (options.for_patches(form), training.into());
        let loader = interruptible(py, |interrupt| {
            slidegate::Loader::for_training(&reader.reader, entries, options, training, interrupt)
        })?;
        Ok(Self(Local::new(loader)))
    }

    fn corners<'py>(&self, py: Python<'py>, slide: usize) -> Bound<'py, PyByteArray> {
        form::corner_bytes(py, self.0.slides()[slide].corners())
    }

    fn first_row(&self, slide: usize) -> Option<usize> {
        if let Rows::From(first) = self.0.slides()[slide].rows { Some(first) } else { None }
    }

    /// Each patch's class as `int64`, or -1 for none.
    fn labels<'py>(&self, py: Python<'py>, slide: usize) -> Bound<'py, PyByteArray> {
        let slide = &self.0.slides()[slide];
        let labels = (0..slide.corners().len()).map(|patch| slide.labels.of(patch).cast_signed().into());
        training::int64_bytes(py, labels)
    }

    fn classes(&self) -> Vec<String> {
        self.0.classes().to_vec()
    }

    /// Why a slide was left out when the loader was made, if it was.
    fn left_out(&self, slide: usize) -> Option<&str> {
        match &self.0.slides()[slide].patches {
            SlidePatches::LeftOut(reason) => Some(reason),
            _ => None,
        }
    }

    /// The slide and the message of each warning from number `first` on.
    fn warnings(&self, first: usize) -> Vec<(usize, String)> {
        self.0.warnings(first).into_iter().map(|warning| (warning.slide, warning.message)).collect()
    }

    fn batches(&self, rank: (usize, usize)) -> PyResult<usize> {
        Ok(self.for_rank(rank)?.batches())
    }

    fn epoch(&self, reader: &Reader, number: u64, rank: (usize, usize)) -> PyResult<Epoch> {
        self.for_rank(rank)?.with_reader(&reader.reader).epoch(number).map(Epoch::new).map_err(raise)
    }

    /// The state at the start of an epoch.
    fn state(&self, py: Python<'_>, number: u64, rank: (usize, usize)) -> PyResult<String> {
        let loader = self.for_rank(rank)?;
        detached(py, || Ok(training::state_text(&loader.state(number))))
    }

    /// The epoch of a state, if this loader can resume from it.
    fn check_state(&self, py: Python<'_>, state: &str, rank: (usize, usize)) -> PyResult<u64> {
        let (loader, state) = (self.for_rank(rank)?, training::parse_state(state)?);
        detached(py, || loader.check_state(&state).map(|()| state.epoch))
    }

    fn resume(&self, py: Python<'_>, reader: &Reader, state: &str, rank: (usize, usize)) -> PyResult<Epoch> {
        let (loader, state) =
            (self.for_rank(rank)?.with_reader(&reader.reader), training::parse_state(state)?);
        detached(py, || loader.resume(&state)).map(Epoch::new)
    }
}

impl Loader {
    fn for_rank(&self, (index, world_size): (usize, usize)) -> PyResult<slidegate::Loader> {
        Ok(self.0.for_rank(Rank::new(index, world_size).map_err(raise)?))
    }
}
