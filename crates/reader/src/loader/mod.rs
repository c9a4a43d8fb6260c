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

mod batch;
mod cohort;
mod depth;
mod epoch;
mod open_slides;
mod options;
mod schedule;
mod skips;

use std::sync::Arc;

use slidegate_core::Result;

pub use batch::{LoaderBatch, Pixels};
pub use cohort::{LoaderSlide, SlidePatches, SlideWarning};
pub use epoch::Epoch;
pub use options::{LoaderOptions, OnError, Rank};
pub use skips::Skipped;

use crate::{Interrupt, Reader};
use cohort::Cohort;

/// The patches of many slides, and how to batch them. Each [`Epoch`] covers every patch exactly once over all ranks.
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
        options.check()?;
        let cohort = Cohort::new(&reader.without_gpu(), slides.into_iter().collect(), options, interrupt)?;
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

    /// The warnings from number `first` on. The list only grows, as slides are opened for the first time.
    pub fn warnings(&self, first: usize) -> Vec<SlideWarning> {
        self.cohort.warnings(first)
    }

    /// This rank's number of batches in an epoch, if none is skipped whole.
    pub fn batches(&self) -> usize {
        schedule::batches(self.cohort.patch_count(), &self.cohort.options, self.rank)
    }

    /// Starts to read an epoch. Its order follows from the seed and `number`.
    pub fn epoch(&self, number: u64) -> Result<Epoch> {
        Epoch::start(&self.reader, &self.cohort, self.rank, number)
    }
}
