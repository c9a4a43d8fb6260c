//! The shape of a recommendation.

use serde::{Deserialize, Serialize};
use slidegate_core::Codec;
use strum::{Display, VariantArray};

use crate::{Contender, Point};

/// The one reader to use for a format and codec, and what choosing it is worth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recommendation {
    /// The format. A cohort of several formats has them all, joined by `+`.
    pub format: String,
    /// The codec; `None` when only OpenSlide opens the slides, or when a cohort mixes codecs.
    pub codec: Option<Codec>,
    /// The route; `None` if no reader was shown to give the right pixels.
    pub route: Option<String>,
    /// The decoder of a CUDA route.
    pub decoder: Option<String>,
    /// Why the reader was chosen.
    pub reason: String,
    /// Whether the evidence is enough for a policy that other machines follow: a full run that timed a GPU decoder,
    /// and a model too if a GPU route is recommended.
    pub decisive: bool,
    /// What the reader takes in each case that was timed. The worst case, where it gains least over the baseline, is first.
    pub estimates: Vec<Estimate>,
    /// What was not measured, and might have changed the recommendation or its estimates.
    pub left_out: Vec<String>,
}

impl Recommendation {
    /// The route and decoder, such as `tiff-cuda/native`.
    pub fn reader(&self) -> Option<String> {
        let route = self.route.as_ref()?;
        Some(self.decoder.as_ref().map_or_else(|| route.clone(), |decoder| format!("{route}/{decoder}")))
    }
}

/// What keeps a reader from going faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Limit {
    /// The bytes arrive no faster.
    Storage,
    /// Decoding and resampling, on the CPU or on the GPU.
    Decoding,
    /// The model takes batches no faster.
    Model,
}

/// What a number of patches takes at one point. With a model that is embedding them, and without one reading them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// Where the rate was measured.
    pub point: Point,
    /// The patches of the archive's slides of this kind, or [`NOMINAL_PATCHES`].
    pub patches: u64,
    /// What binds the recommended reader.
    pub limit: Limit,
    /// With the recommended reader.
    pub recommended: Cost,
    /// With the OpenSlide DataLoader; where that did not run, with the `openslide` route or else tiffslide.
    pub baseline: Option<Cost>,
}

/// The patches that estimates are for, when the trial was not of a team's own archive.
pub const NOMINAL_PATCHES: u64 = 10_000_000;

impl Estimate {
    /// How many times sooner the recommended reader is done than the baseline.
    pub fn gain(&self) -> Option<f64> {
        Some(self.baseline.as_ref()?.hours / self.recommended.hours)
    }
}

/// The time and the cores that one reader takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// The reader.
    #[serde(flatten)]
    pub reader: Contender,
    /// Patches over seconds, in all the rounds together.
    pub patches_per_s: f64,
    /// For an archive, this includes finding the tissue.
    pub hours: f64,
    /// The CPU cores that are busy meanwhile.
    pub cores: f64,
}
