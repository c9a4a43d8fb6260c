//! One timed measurement: a contender, on a slide, at one point of the matrix.

use serde::{Deserialize, Serialize};
use slidegate_core::{DecodedBy, Ledger, Stages};
use strum::{Display, VariantArray};

use crate::{Contender, Fidelity, Memory, Role};

/// What is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Workload {
    /// From the file to RGB8 patches in the contender's own output memory.
    Decode,
    /// From the file to resized, augmented, normalised fp16 NCHW batches; on the device if there is one.
    Tensor,
    /// One viewport at a time, to host memory. The viewer takes no part in a verdict.
    Viewer,
    /// Decoding alone: whole tiles, from pinned memory to planes on the device. Its patches and its batch are
    /// tiles, and its rates take no part in a verdict.
    Tiles,
    /// A model's inference, end to end.
    Infer,
    /// A model's training steps, end to end.
    Train,
    /// The same byte ranges with nothing decoded, which is the storage's limit.
    Fetch,
}

impl Workload {
    /// Whether a model runs. Only such workloads can show that a candidate is worth it.
    pub fn is_model(self) -> bool {
        matches!(self, Self::Infer | Self::Train)
    }
}

/// The state of the operating system's page cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum PageCache {
    /// The slide was resident before each round.
    Warm,
    /// The slide was evicted before each round.
    Cold,
}

/// The order of the patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Access {
    /// Anywhere on tissue, not aligned to tiles.
    Random,
    /// Side by side, in rows.
    Contiguous,
    /// Random patches from the loader, mixed over [`Point::slides`] slides of a cohort.
    Shuffled,
    /// Each slide's tissue grid from the loader, in order and at a target MPP.
    Whole,
}

impl Access {
    /// Whether the loader reads a cohort in this order. Such cells take no part in a verdict.
    pub fn is_of_cohort(self) -> bool {
        matches!(self, Self::Shuffled | Self::Whole)
    }
}

/// Where the slides are read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Storage {
    /// The machine's own disk.
    #[default]
    Local,
    /// A mounted file system that waits before each read, as a network mount does.
    Mounted,
    /// A web server.
    Http,
    /// A bucket.
    S3,
}

impl Storage {
    /// Whether slides on this storage have addresses, and not paths.
    pub fn is_server(self) -> bool {
        matches!(self, Self::Http | Self::S3)
    }
}

/// What a storage served while the clock ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StorageTraffic {
    /// The bytes that the storage sent.
    pub fetched_bytes: u64,
    /// The requests that the storage answered.
    pub reads: u64,
    /// The stored bytes of the tiles that the patches need. On whole slides, each tile counts once.
    pub tile_bytes: u64,
}

/// A point of the matrix. Cells that share a point and a machine were measured in the same interleaved rounds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Point {
    /// The slide, or the cohort.
    pub fixture: String,
    /// What is timed.
    pub workload: Workload,
    /// The model of an `infer` or `train` workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The page cache.
    pub cache: PageCache,
    /// Whether the contender's tile cache is on.
    pub tile_cache: bool,
    /// The order of the patches.
    pub access: Access,
    /// How many slides are mixed.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub slides: usize,
    /// Where the slides are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Storage,
    /// How long the storage waits before it answers a read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latency_ms: u32,
    /// Patches in one read.
    pub batch: usize,
    /// Host cores that the contender may run on.
    pub threads: usize,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn one() -> usize {
    1
}

fn is_one(count: &usize) -> bool {
    *count == 1
}

impl Point {
    /// The headline case of a workload: random patches of one local slide, a warm page cache and no tile cache.
    pub fn new(fixture: impl Into<String>, workload: Workload, batch: usize, threads: usize) -> Self {
        Self {
            fixture: fixture.into(),
            workload,
            model: None,
            cache: PageCache::Warm,
            tile_cache: false,
            access: Access::Random,
            slides: 1,
            storage: Storage::Local,
            latency_ms: 0,
            batch,
            threads,
        }
    }

    /// Whether the point is the headline case: random patches, a warm page cache and no tile cache.
    pub fn is_plain(&self) -> bool {
        self.cache == PageCache::Warm && self.access == Access::Random && !self.tile_cache
    }
}

/// How a cell came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    /// Timed, with every pixel within tolerance. No other status takes part in a verdict.
    Measured,
    /// Timed, but some pixels were out of tolerance.
    WrongPixels,
    /// The oracles disagree about the slide, and nothing settles it.
    OracleDisputed,
    /// The contender cannot run here.
    Unavailable,
    /// The contender gave an error, crashed or hung.
    Failed,
}

/// One round of one cell. Cells of the same point are paired by `round`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The round, from 0.
    pub round: u32,
    /// Patches read.
    pub patches: u64,
    /// Seconds until the last pixel was in place.
    pub wall_s: f64,
    /// CPU seconds of the contender's whole process in that time.
    pub cpu_s: f64,
}

/// A median, and an interval round it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// The median.
    pub median: f64,
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// The raw timings of the viewer workload, in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ViewerTimings {
    /// The size of a viewport.
    pub viewport: slidegate_core::Size,
    /// Reading each viewport into host memory.
    pub read_ms: Vec<f64>,
    /// Encoding a viewport as PNG, after it was read.
    pub png_ms: Vec<f64>,
    /// Encoding a viewport as JPEG, after it was read.
    pub jpeg_ms: Vec<f64>,
}

/// A contender at a point. Totals are over all samples, and `None` where the contender does not report them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    /// Where in the matrix.
    #[serde(flatten)]
    pub point: Point,
    /// The reader that was timed.
    #[serde(flatten)]
    pub contender: Contender,
    /// The [`crate::Environment::machine`] that measured the cell.
    pub machine: String,
    /// How the cell came out.
    pub status: Status,
    /// Why, when the status is not `measured`.
    pub reason: Option<String>,
    /// The raw samples. A cell with wrong pixels keeps them.
    pub samples: Vec<Sample>,
    /// The rate over the samples.
    pub patches_per_s: Option<Interval>,
    /// The byte ledger.
    pub bytes: Option<Ledger>,
    /// Thread seconds by stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stages: Option<Stages>,
    /// Tiles decoded, by what decoded them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tiles: Option<DecodedBy>,
    /// Hits and misses of the tile cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_hits_misses: Option<(u64, u64)>,
    /// `host` or `device`: where the pixels were when the clock stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The setting that a peer was fastest with, among those that gave right pixels; or what the loader chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setting: Option<String>,
    /// The peak memory of the contender's whole process; with a model, what it added to the model's process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// How far the pixels of the timed reads were from the oracle's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    /// The share of the slide in the page cache before a round: the most if cold, the least if warm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resident: Option<f64>,
    /// What the storage served, unless the slides are local.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<StorageTraffic>,
    /// The viewer workload's timings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub viewer: Option<ViewerTimings>,
}

impl Cell {
    /// Whether the cell is of a correct CPU contender: a measured baseline, or a measured peer with host output.
    pub fn is_correct_cpu(&self) -> bool {
        self.status == Status::Measured
            && match self.contender.role {
                Role::Baseline => true,
                Role::Peer => self.output.as_deref() == Some("host"),
                Role::Candidate => false,
            }
    }

    /// Wall seconds, over all samples.
    pub fn wall_s(&self) -> f64 {
        self.samples.iter().map(|sample| sample.wall_s).sum()
    }

    /// CPU seconds, over all samples.
    pub fn cpu_s(&self) -> f64 {
        self.samples.iter().map(|sample| sample.cpu_s).sum()
    }

    /// The cores that the contender's process kept busy: CPU seconds over wall seconds.
    pub fn busy_cores(&self) -> Option<f64> {
        let wall_s = self.wall_s();
        (wall_s > 0.0).then(|| self.cpu_s() / wall_s)
    }

    /// Patches read, over all samples.
    pub fn patches(&self) -> u64 {
        self.samples.iter().fold(0, |sum, sample| sum.saturating_add(sample.patches))
    }
}
