//! The messages to the process that runs the models. `workers/slidegate_workers/model_worker.py` answers them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use slidegate::Region;
use slidegate_evidence::{Library, Workload};

/// Asks for a model to be made ready, and for its outputs on the oracle's pixels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Prepare {
    pub workload: Workload,
    pub model: String,
    pub device: Device,
    pub seed: u64,
    pub batch: usize,
    pub size: u32,
    /// The experiment's peers, some of which must be imported before PyTorch is.
    pub peers: Vec<String>,
    pub regions: Vec<Region>,
    /// Holds the oracle's RGB8 pixels of `regions`.
    pub pixels: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Prepared {
    pub libraries: Vec<Library>,
}

/// Asks for one timed round, after a warm-up if the contender has had none on this model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Feed {
    pub route: String,
    pub decoder: Option<String>,
    /// The contender is the baseline's second instance.
    pub repeat: bool,
    /// Orders the regions, in the same way for every contender.
    pub seed: u64,
    pub seconds: f64,
    pub prefetch: usize,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Fed {
    pub patches: u64,
    pub wall_s: f64,
    pub cpu_s: f64,
    pub setting: Option<String>,
    /// How many of the model's input samples were 0, 1, 2... levels from the oracle's.
    pub errors: Vec<u64>,
    pub lost_patches: u64,
    /// The furthest that a patch's output was from the model's output for the oracle's pixels, as a share of
    /// the usual distance between two patches' outputs; or why there is no such figure.
    pub drift: Option<Result<f64, String>>,
    /// The child processes that read for the contender.
    pub helpers: Vec<u32>,
}

/// Where the models run.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Device {
    Cuda,
    Cpu,
}
