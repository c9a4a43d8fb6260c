//! The messages between the harness and a contender. `docs/contenders.md` describes them for other languages.

pub(crate) mod cohort;
pub(crate) mod models;
pub(crate) mod storage;
pub(crate) mod tiles;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use slidegate::{Region, Selection, Stats};
use slidegate_core::ErrorClass;
use slidegate_evidence::Workload;

use self::models::{Feed, Prepare};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub(crate) enum Request {
    Open(Open),
    Read(Read),
    Associated { name: String, pixels: PathBuf },
    Prepare(Prepare),
    Feed(Feed),
    Begin(cohort::Begin),
    Load(cohort::Load),
    LoadFrom(storage::LoadFrom),
    Mirror(storage::MirrorSetup),
    Fetch(storage::Fetch),
}

impl Request {
    /// The number of cores that the process is confined to from this request on.
    pub fn cores(&self) -> Option<usize> {
        match self {
            Self::Open(open) => Some(open.threads),
            Self::Begin(begin) => Some(begin.threads),
            Self::Fetch(fetch) => Some(fetch.threads),
            _ => None,
        }
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Open(open) => write!(f, "open {}", open.slide.display()),
            Self::Read(read) => {
                write!(f, "{} {} regions in batches of {}", read.workload, read.count(), read.batch)
            }
            Self::Associated { name, .. } => write!(f, "read the {name}"),
            Self::Prepare(prepare) => write!(f, "prepare {} to {}", prepare.model, prepare.workload),
            Self::Begin(begin) => write!(f, "begin on {} cores", begin.threads),
            Self::Load(cohort::Load { id, reader, workload, .. }) => {
                write!(f, "round of {reader:?} {id} on {} slides", workload.groups[0].len())
            }
            Self::LoadFrom(from) => write!(f, "round of {} from {}", from.load.id, from.location.storage),
            Self::Mirror(setup) => write!(f, "mirror {} files", setup.files.len()),
            Self::Fetch(fetch) => write!(f, "fetch from {} at depth {}", fetch.location.storage, fetch.depth),
            Self::Feed(feed) => {
                write!(f, "feed by {} {}", feed.route, feed.decoder.as_deref().unwrap_or_default())
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub slide: PathBuf,
    pub threads: usize,
    pub tile_cache_bytes: u64,
    /// Set in gates: released buffers are to be overwritten.
    #[serde(default)]
    pub poison: bool,
}

impl Open {
    /// With no tile cache, and no overwriting of released buffers.
    pub fn plain(slide: impl Into<PathBuf>, threads: usize) -> Self {
        Self { slide: slide.into(), threads, tile_cache_bytes: 0, poison: false }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Opened {
    pub levels: Vec<(u32, u32)>,
    pub mpp: Option<(f64, f64)>,
    pub associated: Vec<String>,
    pub orientation: Option<[f64; 6]>,
    pub output: String,
    #[serde(default)]
    pub settings: Vec<String>,
    /// The worker's reads may have [`Read::unchecked`] regions.
    #[serde(default)]
    pub takes_unchecked: bool,
    pub selection: Option<Selection>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Read {
    pub workload: Workload,
    pub regions: Vec<Region>,
    /// Read after `regions`, on the clock, and not handed over. They fill a round whose pixels could not all be kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<Region>,
    pub batch: usize,
    pub prefetch: usize,
    pub setting: Option<String>,
    pub tensor: Option<Tensor>,
    /// For the `tiles` workload, which only our own worker runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tiles: Option<tiles::TileRound>,
    /// Count every copy between host and device. The read is not timed.
    #[serde(default)]
    pub trace: bool,
    pub pixels: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tensor {
    pub size: u32,
    pub turns: Vec<u8>,
}

impl Read {
    /// An untimed read of plain patches.
    pub fn plain(regions: Vec<Region>, batch: usize) -> Self {
        Self {
            workload: Workload::Decode,
            regions,
            unchecked: Vec::new(),
            batch,
            prefetch: 2,
            setting: None,
            tensor: None,
            tiles: None,
            trace: false,
            pixels: PathBuf::new(),
        }
    }

    /// All the regions that are on the clock.
    pub fn count(&self) -> usize {
        self.regions.len() + self.unchecked.len()
    }

    /// The length of one region's output.
    pub fn size_of(&self, region: &Region) -> usize {
        self.tensor.as_ref().map_or(region.size().rgb_bytes(), |tensor| 6 * (tensor.size as usize).pow(2))
    }

    /// Where each region's output lies in the pixel file.
    pub fn ranges(&self) -> Vec<std::ops::Range<usize>> {
        let mut end = 0;
        let place = |region| {
            let start = end;
            end += self.size_of(region);
            start..end
        };
        self.regions.iter().map(place).collect()
    }

    pub fn output_size(&self) -> usize {
        self.regions.iter().map(|region| self.size_of(region)).sum()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Done {
    pub wall_s: f64,
    pub cpu_s: f64,
    #[serde(default)]
    pub read_s: Vec<f64>,
    pub stats: Option<Stats>,
    /// Device and pinned allocations since the reader was made.
    pub allocations: Option<u64>,
    /// Some of those allocations were made while the clock ran.
    #[serde(default)]
    pub pools_grew: bool,
    /// What a trace counted, or why nothing could be.
    pub copies: Option<Result<Copies, String>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Copies {
    pub host_to_device: u64,
    pub device_to_host: u64,
}

/// Any request's answer when it could not be carried out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub error: String,
    /// The reader cannot do this at all, as against having tried and failed.
    #[serde(default)]
    pub unavailable: bool,
    /// Whose fault it is, where the worker knows. A crash, a hang or a wrong answer has no class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<ErrorClass>,
}

impl Failure {
    pub fn failed(error: impl std::fmt::Display) -> Self {
        Self { error: format!("{error:#}"), unavailable: false, class: None }
    }

    /// A failure of the machine, which says nothing of the reader.
    pub fn system(error: impl std::fmt::Display) -> Self {
        Self { class: Some(ErrorClass::System), ..Self::failed(error) }
    }

    pub fn unavailable(error: impl std::fmt::Display) -> Self {
        Self { unavailable: true, ..Self::failed(error) }
    }
}

pub(crate) type Answer<T> = Result<T, Failure>;
