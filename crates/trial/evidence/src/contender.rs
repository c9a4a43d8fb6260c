//! The readers that take part in a trial.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// The peer that stands for batches that are already on the device: the most that a model can take.
pub const CEILING: &str = "ceiling";

/// The peer that feeds a model from OpenSlide, through PyTorch's `DataLoader`.
pub const DATALOADER: &str = "openslide-dataloader";
/// The peer that stands for the `fetch` workload.
pub const FETCH: &str = "fetch";
/// The peer that a trial on storage reads through fsspec.
pub const TIFFSLIDE: &str = "tiffslide";

/// What a contender is to a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    /// A CPU route of ours, which a candidate has to beat.
    Baseline,
    /// A CUDA route of ours, which is on trial.
    Candidate,
    /// Someone else's reader. A peer is shown beside our routes, and a gate that it fails does not fail the run.
    Peer,
}

/// A reader that takes part in a trial.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Contender {
    /// The route's name, or the peer's.
    pub route: String,
    /// The decoder of a CUDA route.
    pub decoder: Option<String>,
    /// Baseline, candidate or peer.
    pub role: Role,
}

impl Contender {
    /// Whether the contender stands for a model's ceiling or a storage's limit, and is no reader.
    pub fn is_limit(&self) -> bool {
        [CEILING, FETCH].contains(&self.route.as_str())
    }
}

impl std::fmt::Display for Contender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.decoder {
            Some(decoder) => f.pad(&format!("{}/{decoder}", self.route)),
            None => f.pad(&self.route),
        }
    }
}
