//! The stock of a team's own slides, which a trial on cohorts takes before it times a sample of them.

use serde::{Deserialize, Serialize};
use slidegate_core::Codec;

/// Every slide under the folders and addresses that were given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    /// The scale at which patches are counted and whole slides are read.
    pub mpp: f64,
    /// The slides that open, by format and codec, from the most bytes to the fewest.
    pub kinds: Vec<KindStock>,
    /// The files that do not open, and the slides that turned out to be damaged.
    pub unreadable: Vec<UnreadableFile>,
}

/// The slides of one format and codec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KindStock {
    /// The name by which cells refer to the kind's sample.
    pub name: String,
    /// The format, as `slidegate info` names it.
    pub format: String,
    /// The codec of level 0; `None` when only OpenSlide opens the slides.
    pub codec: Option<Codec>,
    /// How many slides there are.
    pub slides: usize,
    /// The size of their files.
    pub bytes: u64,
    /// How many slides have each scale, from the finest.
    pub scales: Vec<ScaleCount>,
    /// The slides on which tissue was found, for the two estimates below.
    pub surveyed: usize,
    /// An estimate of the patches of tissue on all the slides.
    pub patches: u64,
    /// An estimate of the CPU seconds that opening all the slides and finding their tissue takes.
    pub tissue_cpu_s: f64,
}

/// The slides of a kind that share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaleCount {
    /// Microns per pixel, to two decimals. `None` if they state no scale, or one far too coarse for [`Archive::mpp`].
    pub mpp: Option<f64>,
    /// How many slides have the scale.
    pub slides: usize,
}

/// A file or a series that takes no part in the trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreadableFile {
    /// A neutral name, unless names were disclosed.
    pub name: String,
    /// Why the file cannot be read.
    pub reason: String,
}

impl Archive {
    /// The stock of one format and codec.
    pub fn kind(&self, format: &str, codec: Option<Codec>) -> Option<&KindStock> {
        self.kinds.iter().find(|kind| kind.format == format && kind.codec == codec)
    }

    /// Whether the slide of this name has been found unreadable.
    pub fn is_unreadable(&self, name: &str) -> bool {
        self.unreadable.iter().any(|file| file.name == name)
    }
}
