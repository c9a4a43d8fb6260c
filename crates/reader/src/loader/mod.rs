//! Batches of patches from many slides, read ahead on threads of their own.
//!
//! ```no_run
//! use slidegate::{Loader, LoaderOptions, LoaderSlide, Options, PatchSpec, Reader, Size};
//!
//! let reader = Reader::new(Options::default().gpu(0));
//! let slides = ["a.svs", "b.svs"].map(LoaderSlide::new);
//! let mut options = LoaderOptions::new(PatchSpec::new(Size::new(256, 256)), 128);
//! options.shuffle = true;
//! let loader = Loader::new(&reader, slides, options)?;
//! for batch in loader.epoch(0)? {
//!     println!("{:?}", batch?.corners);
//! }
//! # Ok::<(), slidegate::Error>(())
//! ```

mod annotations;
mod background;
mod batch;
mod cohort;
mod depth;
mod epoch;
mod fetch_ahead;
mod jitter;
mod lanes;
mod open_slides;
mod options;
mod positions;
mod random;
mod sampler;
mod schedule;
mod shares;
mod skips;
mod slide;
mod state;
#[cfg(test)]
mod tests;
mod training;
mod windows;

use std::sync::Arc;

use slidegate_core::Result;

pub use annotations::Annotations;
pub use batch::{LoaderBatch, Pixels};
pub use cohort::SlideWarning;
pub use epoch::Epoch;
pub use jitter::Jitter;
pub use options::{LoaderOptions, OnError, Rank};
pub use skips::Skipped;
pub use slide::{LoaderSlide, SlidePatches};
pub use state::LoaderState;
pub use training::{Labels, Rows, TrainingOptions, Weights};

use crate::{Interrupt, Reader};
use cohort::Cohort;
use state::Progress;

/// The patches of many slides, and how to batch them. Each [`Epoch`] covers every patch exactly once over all ranks,
/// unless it is drawn by weights or [`TrainingOptions`].
///
/// Batches go to the reader's GPU if [`crate::Options::gpu`] names one, and otherwise to the host.
#[derive(Clone)]
pub struct Loader {
    reader: Reader,
    cohort: Arc<Cohort>,
    rank: Rank,
}

impl Loader {
    /// Checks that the slides exist, and makes a tissue grid for each one that comes without patches.
    pub fn new(
        reader: &Reader,
        slides: impl IntoIterator<Item = LoaderSlide>,
        options: LoaderOptions,
    ) -> Result<Self> {
        Self::interruptible(reader, slides, options, &Interrupt::default())
    }

    /// As [`Self::new`], which can take minutes, but another thread can stop it.
    pub fn interruptible(
        reader: &Reader,
        slides: impl IntoIterator<Item = LoaderSlide>,
        options: LoaderOptions,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        Self::for_training(reader, slides, options, TrainingOptions::default(), interrupt)
    }

    /// As [`Self::interruptible`], for a training set.
    ///
    /// ```no_run
    /// # use slidegate::*;
    /// # let (reader, mut options) = (Reader::new(Options::default()), LoaderOptions::new(PatchSpec::new(Size::new(256, 256)), 128));
    /// let mut slides = ["normal.svs", "tumour.svs"].map(LoaderSlide::new);
    /// (slides[0].labels, slides[1].labels) = (Labels::Slide(0), Labels::Slide(1));
    /// let mut training = TrainingOptions::default();
    /// training.classes = vec!["normal".into(), "tumour".into()];
    /// (training.balance_classes, training.jitter.stain, options.shuffle) = (true, 0.1, true);
    /// let loader = Loader::for_training(&reader, slides, options, training, &Interrupt::default())?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn for_training(
        reader: &Reader,
        slides: impl IntoIterator<Item = LoaderSlide>,
        options: LoaderOptions,
        training: TrainingOptions,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        options.check().and(training.check())?;
        let cohort =
            Cohort::new(&reader.without_gpu(), slides.into_iter().collect(), options, training, interrupt)?;
        Ok(Self { reader: reader.clone(), cohort: Arc::new(cohort), rank: Rank::default() })
    }

    /// The same loader for one of several processes, which reads only its share.
    #[must_use]
    pub fn for_rank(&self, rank: Rank) -> Self {
        Self { rank, ..self.clone() }
    }

    /// The same loader on another reader, as a forked child needs.
    #[must_use]
    pub fn with_reader(&self, reader: &Reader) -> Self {
        Self { reader: reader.clone(), ..self.clone() }
    }

    /// The slides with their patches, for all ranks together. A new loader takes them without making grids again.
    pub fn slides(&self) -> &[LoaderSlide] {
        &self.cohort.slides
    }

    /// The names of the classes that labels index.
    pub fn classes(&self) -> &[String] {
        &self.cohort.training.classes
    }

    /// The warnings from number `first` on. The list only grows, as slides are opened for the first time.
    pub fn warnings(&self, first: usize) -> Vec<SlideWarning> {
        self.cohort.warnings(first)
    }

    /// This rank's number of batches in an epoch, if none is skipped whole.
    pub fn batches(&self) -> usize {
        schedule::batches(&self.cohort, self.rank)
    }

    /// Starts to read an epoch. Its order follows from the seed and `number`.
    pub fn epoch(&self, number: u64) -> Result<Epoch> {
        Epoch::start(&self.reader, &self.cohort, self.rank, Progress::at_start_of(number))
    }

    /// The state before an epoch has begun. [`Epoch::state`] gives it later.
    pub fn state(&self, epoch: u64) -> LoaderState {
        LoaderState::new(Progress::at_start_of(epoch), self.rank, self.cohort.settings())
    }

    /// Refuses a state that [`Self::resume`] would refuse.
    pub fn check_state(&self, state: &LoaderState) -> Result<()> {
        state.progress(self.rank, self.cohort.settings()).map(drop)
    }

    /// Starts to read the batches that an epoch had left when `state` was taken, on this rank or another. A state of
    /// other slides or settings is refused, and so is one from within an epoch of another number of ranks.
    pub fn resume(&self, state: &LoaderState) -> Result<Epoch> {
        Epoch::start(
            &self.reader,
            &self.cohort,
            self.rank,
            state.progress(self.rank, self.cohort.settings())?,
        )
    }
}
