//! How a loader is set up.

use slidegate_core::{Error, Result};

use crate::{GridOptions, PatchSpec};

/// What a loader does about bad data. A failure of the system, or a caller's mistake, is always an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// The epoch ends with the error, in the turn of the batch that met it.
    #[default]
    Raise,
    /// Bad patches and slides are left out, and listed. An epoch of which nothing is left is still an error.
    Skip,
}

/// One of several processes that share an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub(super) index: usize,
    pub(super) world_size: usize,
}

impl Rank {
    /// Process number `index` of `world_size`.
    pub fn new(index: usize, world_size: usize) -> Result<Self> {
        if index >= world_size {
            return Err(Error::request(format!("there is no rank {index} among {world_size}")));
        }
        Ok(Self { index, world_size })
    }

    /// This rank's part of `total` patches that are laid end to end.
    pub(super) fn share(self, total: usize) -> std::ops::Range<usize> {
        let start = |index: usize| (total as u128 * index as u128 / self.world_size as u128) as usize;
        start(self.index)..start(self.index + 1)
    }

    /// This rank's run of `count` patches, after `earlier` others have been shared out in the same way. The run is as
    /// long as if every patch were dealt in turn, so the ranks' totals never differ by more than one.
    pub(super) fn dealt(self, earlier: usize, count: usize) -> std::ops::Range<usize> {
        let to_ranks_before = |index: usize, patches: usize| {
            patches / self.world_size * index + index.min(patches % self.world_size)
        };
        let start = |index: usize| to_ranks_before(index, earlier + count) - to_ranks_before(index, earlier);
        start(self.index)..start(self.index + 1)
    }
}

impl Default for Rank {
    /// The only process.
    fn default() -> Self {
        Self { index: 0, world_size: 1 }
    }
}

/// The settings of a [`crate::Loader`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LoaderOptions {
    /// The size, scale and transform of every patch.
    pub patches: PatchSpec,
    /// The patches in a batch.
    pub batch_size: usize,
    /// How grids are laid. Its limit on enlargement holds for given patches too.
    pub grid: GridOptions,
    /// Whether slides are taken in a random order, and their patches mixed.
    pub shuffle: bool,
    /// How many slides' patches are mixed at a time.
    pub shuffle_slides: usize,
    /// Whether each patch gets one of the eight turns at random.
    pub augment: bool,
    /// With the epoch's number, it decides the order and the turns.
    pub seed: u64,
    /// Whether to leave out the patches that do not fill a batch on every rank.
    pub drop_last: bool,
    /// What to do about bad data.
    pub on_error: OnError,
    /// The batches that are read at once. With `None` the loader finds the number, within `prefetch_bytes`.
    pub prefetch: Option<usize>,
    /// The memory, on the host and the GPU together, that the batches which are read or fetched ahead may take.
    pub prefetch_bytes: usize,
}

impl LoaderOptions {
    /// Batches of `batch_size` patches, in the order of their slides.
    pub fn new(patches: PatchSpec, batch_size: usize) -> Self {
        Self {
            patches,
            batch_size,
            grid: GridOptions::default(),
            shuffle: false,
            shuffle_slides: 128,
            augment: false,
            seed: 0,
            drop_last: false,
            on_error: OnError::Raise,
            prefetch: None,
            prefetch_bytes: 2 << 30,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("batch_size", self.batch_size),
            ("shuffle_slides", self.shuffle_slides),
            ("prefetch", self.prefetch.unwrap_or(1)),
        ];
        if let Some((name, _)) = counts.iter().find(|(_, count)| *count == 0) {
            return Err(Error::request(format!("{name} must be at least 1")));
        }
        let PatchSpec { size, transform, .. } = self.patches;
        if self.augment && transform.is_none() && size.width != size.height {
            return Err(Error::request(
                "augment rotates patches, so they must be square, or have a transform",
            ));
        }
        self.patches.bytes(1).and(self.grid.check(self.patches.size))
    }

    /// Whether `error` is one to leave its patches out for.
    pub(super) fn skips(&self, error: &Error) -> bool {
        self.on_error == OnError::Skip && error.is_bad_data()
    }
}
