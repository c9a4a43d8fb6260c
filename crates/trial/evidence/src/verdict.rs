//! The shape of a verdict.

use serde::{Deserialize, Serialize};
use slidegate_core::Codec;
use strum::{Display, VariantArray};

use crate::{Speedup, Workload};

/// What a trial decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Ruling {
    /// All five criteria held.
    Accept,
    /// A criterion failed.
    KeepCpu,
    /// None failed, and some were not measured.
    Undecided,
}

/// How a criterion stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Standing {
    /// The criterion was measured, and held.
    Held,
    /// The criterion was measured, and did not hold.
    Failed,
    /// The criterion was not measured, or not well enough to decide. This never passes.
    NotMeasured,
}

/// A standing, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// How the criterion stands.
    pub standing: Standing,
    /// Why, in a sentence or two.
    pub evidence: String,
}

impl Finding {
    pub(crate) fn new(standing: Standing, evidence: impl AsRef<str>) -> Self {
        let evidence = evidence.as_ref().trim_end();
        let stop = if evidence.ends_with(['.', '?', '!']) { "" } else { "." };
        Self { standing, evidence: format!("{evidence}{stop}") }
    }
}

/// The five things that must hold for a candidate to be accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criteria {
    /// Fallback works with no CUDA library or GPU.
    pub cpu_only: Finding,
    /// Pixels are within tolerance, and geometry is kept.
    pub fidelity: Finding,
    /// A model is faster end to end, beyond noise and within the memory budget.
    pub worth_it: Finding,
    /// Batch one and the CPU viewer are reported, and no pixels cross the bus unseen.
    pub nothing_hidden: Finding,
    /// Versions, sizes, driver needs and the behaviour on unsupported hardware are recorded.
    pub deployable: Finding,
}

impl Criteria {
    /// Each criterion's title and finding, in order.
    pub fn all(&self) -> [(&'static str, &Finding); 5] {
        [
            ("CPU-only", &self.cpu_only),
            ("Fidelity", &self.fidelity),
            ("Worth it", &self.worth_it),
            ("Nothing hidden", &self.nothing_hidden),
            ("Deployable", &self.deployable),
        ]
    }
}

/// Whether a candidate is worth it for one model and core count, on the slide where it did worst.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelResult {
    /// `infer` or `train`.
    pub workload: Workload,
    /// The model.
    pub model: String,
    /// Host cores.
    pub threads: usize,
    /// How the criterion stands.
    #[serde(flatten)]
    pub finding: Finding,
    /// The measured ratio, if there is one.
    pub speedup: Option<Speedup>,
}

/// The decision on one format, codec, route and decoder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The format.
    pub format: String,
    /// The codec.
    pub codec: Codec,
    /// The candidate's route.
    pub route: String,
    /// The candidate's decoder.
    pub decoder: Option<String>,
    /// The decision.
    pub verdict: Ruling,
    /// Why the decision is what it is.
    pub reason: String,
    /// Whether the evidence includes no public slide.
    pub provisional: bool,
    /// The batch size from which decoding is faster than on the CPU, beyond noise, on every timed slide.
    pub break_even_batch: Option<usize>,
    /// The decode speed-up at the largest batch and core count, on the slide where it was least.
    pub decode: Option<Speedup>,
    /// The five criteria.
    pub criteria: Criteria,
    /// The result for each model and core count.
    pub models: Vec<ModelResult>,
    /// The slides in the evidence.
    pub fixtures: Vec<String>,
}

impl Verdict {
    /// The route and decoder, such as `tiff-cuda/nvimgcodec`.
    pub fn candidate(&self) -> String {
        match &self.decoder {
            Some(decoder) => format!("{}/{decoder}", self.route),
            None => self.route.clone(),
        }
    }
}
