//! The messages to the process that times the Python loader. `workers/slidegate_workers/cohort.py` answers them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use slidegate::{Corner, DecoderName, Size};
use slidegate_evidence::Library;

/// Begins a unit: the last one's readers are closed, and the model, if there is one, is made ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Begin {
    pub threads: usize,
    /// Where batches go, as the loader names it.
    pub device: String,
    pub model: Option<ModelSetup>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ModelSetup {
    pub name: String,
    pub train: bool,
    pub seed: u64,
    pub batch: usize,
    pub size: u32,
}

#[derive(Deserialize)]
pub(crate) struct Begun {
    pub libraries: Vec<Library>,
}

/// What delivers the batches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BatchSource {
    Loader,
    DataLoader,
    Ceiling,
}

/// What one contender reads at one point, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LoaderWorkload {
    /// Every slide of the cohort.
    pub paths: Vec<PathBuf>,
    /// Each group of slides gets a loader of its own. These are indexes into `paths`.
    pub groups: Vec<Vec<usize>>,
    /// A round has so many turns, which go round the groups.
    pub turns: usize,
    /// Random patches, mixed over a group. Otherwise, each slide's tissue grid in order.
    pub shuffled: bool,
    pub patch: u32,
    pub mpp: Option<f64>,
    /// The side of the tensor that a patch becomes. Without it, patches are RGB8.
    pub tensor: Option<u32>,
    /// One for each of `paths`, if they are an archive's. Generated slides have none, and are all tissue.
    pub surveys: Vec<Survey>,
    pub batch: usize,
    pub threads: usize,
    pub device: String,
    pub route: Option<String>,
    pub decoder: Option<DecoderName>,
    /// The length that a round aims at.
    pub seconds: f64,
    /// The batches in each loader's epoch. If they run out, another begins off the clock.
    pub epoch_batches: usize,
    /// The patches of each turn that are handed over for checking.
    pub checked: usize,
    pub seed: u64,
}

impl LoaderWorkload {
    /// The length of one patch as the loader gives it.
    pub fn patch_bytes(&self) -> usize {
        let rgb = Size::new(self.patch, self.patch).rgb_bytes();
        self.tensor.map_or(rgb, |side| 2 * Size::new(side, side).rgb_bytes())
    }
}

/// What is known of one slide of an archive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// The slide's patches of tissue at the target scale, of which there is at least one.
    pub grid: Vec<Corner>,
    /// The width and height of level 0.
    pub size: [u32; 2],
    /// The scale that the slide is taken to have, along x and y.
    pub mpp: [f64; 2],
    /// The slide stands for a share of its kind's patches that is in proportion to this.
    pub weight: f64,
}

/// Asks for one timed round, after a warm-up if it is the contender's first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Load {
    /// Stands for the contender and its point until the unit ends.
    pub id: usize,
    pub reader: BatchSource,
    pub workload: LoaderWorkload,
    /// Chooses the patches to check.
    pub seed: u64,
    pub pixels: PathBuf,
}

/// A patch of a cohort, by its corner in level-0 pixels.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct SampledPatch {
    pub slide: usize,
    pub x: i64,
    pub y: i64,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Loaded {
    pub patches: u64,
    pub wall_s: f64,
    pub cpu_s: f64,
    /// What the loader chose for itself.
    pub setting: Option<String>,
    /// The patches that are in the pixel file, in order.
    pub sample: Vec<SampledPatch>,
    /// Patches of an archive's slides in which the loader met bad data. If there are any, the round is void.
    #[serde(default)]
    pub skipped: Vec<SampledPatch>,
}

impl AsRef<Self> for Loaded {
    fn as_ref(&self) -> &Self {
        self
    }
}
