//! The messages of the storage trial: to the mirror, to the process that only fetches, and to the Python readers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use slidegate_evidence::Storage;

use super::cohort::{Load, Loaded};

/// Makes a worker of ours serve `files` until it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MirrorSetup {
    pub files: Vec<PathBuf>,
    pub latency_ms: u32,
    /// An empty folder on which to mount the files too.
    pub mount_point: Option<PathBuf>,
    /// The mirror keeps off so many of the first cores, unless there are no others.
    pub reader_cores: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Mirrored {
    /// The mirror's HTTP port on loopback.
    pub port: u16,
    /// The folder through which other processes reach the mount.
    pub mounted: Option<PathBuf>,
}

/// What a mirror has served since it began.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Served {
    pub bytes: u64,
    pub reads: u64,
}

/// Where a cohort's slides are read from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Location {
    pub storage: Storage,
    pub latency_ms: u32,
    /// The path or address of each slide, unless they are read [in place](Self::in_place).
    pub addresses: Vec<String>,
    /// The mirror's port, at which `/served` gives a [`Served`]. Local slides have no mirror.
    pub port: Option<u16>,
}

impl Location {
    /// The slides' own place, which is reached as the reader reaches it.
    pub fn in_place(storage: Storage) -> Self {
        Self { storage, latency_ms: 0, addresses: Vec::new(), port: None }
    }
}

/// Asks for the tiles of a workload to be fetched and thrown away.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fetch {
    /// The slides, whose indexes say where the tiles are.
    pub paths: Vec<PathBuf>,
    pub location: Location,
    /// The side of random patches. Without it, every tile is fetched once, in file order.
    pub patch: Option<u32>,
    /// The reads in flight.
    pub depth: usize,
    pub threads: usize,
    pub seconds: f64,
    pub seed: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fetched {
    /// The bytes that arrived from each slide.
    pub bytes: Vec<u64>,
    pub wall_s: f64,
    pub cpu_s: f64,
}

/// Asks for one timed round of the loader, or of tiffslide, on slides that are not read from their own paths.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LoadFrom {
    #[serde(flatten)]
    pub load: Load,
    pub location: Location,
}

#[derive(Debug, Deserialize)]
pub(crate) struct LoadedFrom {
    #[serde(flatten)]
    pub loaded: Loaded,
    /// The patches that were read from each slide.
    pub patches_by_slide: Vec<f64>,
    pub served: Option<Served>,
}

impl AsRef<Loaded> for LoadedFrom {
    fn as_ref(&self) -> &Loaded {
        &self.loaded
    }
}
