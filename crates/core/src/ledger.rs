//! The account that every read gives of itself: bytes moved, time spent, tiles decoded.

use std::iter::Sum;

use derive_more::AddAssign;
use serde::{Deserialize, Serialize};

/// Bytes that a read moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, AddAssign, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// Encoded tile bytes read from storage.
    pub compressed: u64,
    /// Decoded pixel bytes written to host memory, as tiles or as patches.
    pub host: u64,
    /// Bytes copied to the device, or read by it from mapped host memory.
    pub host_to_device: u64,
    /// Bytes copied from the device.
    pub device_to_host: u64,
}

/// Seconds that host threads spent in each stage, summed over the threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, AddAssign, Serialize, Deserialize)]
#[serde(default)]
pub struct Stages {
    /// Turning regions into tiles.
    pub plan: f64,
    /// Waiting for storage.
    pub read: f64,
    /// Decoding, or inside a GPU decoder's calls.
    pub decode: f64,
    /// Copying tiles into patches, or queueing the kernel that does.
    pub compose: f64,
    /// Queueing and awaiting copies between host and device.
    pub transfer: f64,
}

/// Tiles decoded, by what really decoded them.
#[derive(Clone, Copy, Debug, Default, PartialEq, AddAssign, Serialize, Deserialize)]
#[serde(default)]
pub struct DecodedBy {
    /// Wholly on the GPU. Uncompressed tiles that are composed there count too.
    pub gpu: u64,
    /// By a library that splits the work between CPU and GPU.
    pub hybrid: u64,
    /// On the CPU, whether or not the pixels were then uploaded.
    pub cpu: u64,
}

impl DecodedBy {
    /// All tiles decoded.
    pub fn total(&self) -> u64 {
        self.gpu + self.hybrid + self.cpu
    }

    /// `gpu`, `hybrid` or `cpu`; several joined by `+`; or `none`.
    pub fn label(&self) -> String {
        let kinds = [(self.gpu, "gpu"), (self.hybrid, "hybrid"), (self.cpu, "cpu")];
        let used: Vec<_> = kinds.iter().filter(|kind| kind.0 > 0).map(|kind| kind.1).collect();
        if used.is_empty() { "none".to_owned() } else { used.join("+") }
    }
}

/// What one read, or many added up, cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, AddAssign, Serialize, Deserialize)]
#[serde(default)]
pub struct Stats {
    /// Bytes moved.
    pub bytes: Ledger,
    /// Time by stage.
    pub stages: Stages,
    /// Tiles decoded.
    pub tiles: DecodedBy,
    /// Tiles found in the tile cache.
    pub cache_hits: u64,
    /// Tiles looked for in the tile cache and not found.
    pub cache_misses: u64,
}

impl Sum for Stats {
    fn sum<I: Iterator<Item = Self>>(reads: I) -> Self {
        let mut total = Self::default();
        for read in reads {
            total += read;
        }
        total
    }
}
