//! Correctness checks and what they found.

use serde::{Deserialize, Serialize};
use slidegate_core::{DecoderName, Ledger};
use strum::{Display, VariantArray};

use crate::{Contender, Fidelity, Role};

/// What a gate checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GateKind {
    /// The oracles agree with each other, and with a generated slide's source pixels.
    Oracle,
    /// Levels, MPP, orientation and associated images are kept.
    Geometry,
    /// Pixels are within tolerance at every position of every batch.
    Pixels,
    /// A model that the contender feeds gives the outputs that it gives for the oracle's pixels.
    Outputs,
    /// A slide that must be refused is refused, as bad data.
    Refusal,
    /// With the GPU hidden, automatic selection still reads the right pixels.
    CpuOnly,
    /// CUPTI saw no more bytes cross the bus than a GPU decode needs.
    Traffic,
    /// After warm-up, reads made no device or pinned allocation of ours.
    Allocation,
    /// The whole process stayed within the experiment's memory budget.
    Memory,
}

/// How a gate came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GateStatus {
    /// The check was made, and held.
    Passed,
    /// The check was made, and did not hold.
    Failed,
    /// The check was not made. This never counts as a pass.
    Skipped,
    /// The oracles disagree, and nothing settles it.
    Disputed,
}

/// Bytes that crossed the bus in an untimed pass, by our ledger and by CUPTI.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BusTraffic {
    /// Tiles decoded in the pass.
    pub tiles: u64,
    /// Our own account.
    pub ledger: Ledger,
    /// Bytes that CUPTI saw go up.
    pub host_to_device: u64,
    /// Bytes that CUPTI saw come down.
    pub device_to_host: u64,
}

impl BusTraffic {
    /// The most that a GPU decode may upload: 1.1 times the compressed bytes, plus 8 KB a tile.
    pub fn upload_limit(&self) -> u64 {
        self.ledger.compressed * 11 / 10 + 8192 * self.tiles
    }

    /// The most that a GPU decode may download: 64 bytes a tile.
    pub fn download_limit(&self) -> u64 {
        64 * self.tiles
    }

    /// Whether the one excess is in uploads that our ledger does not hold, of tiles that the GPU decoded.
    fn only_the_decoder_exceeds(&self) -> bool {
        self.ledger.host == 0
            && self.ledger.host_to_device <= self.upload_limit()
            && self.host_to_device > self.upload_limit()
            && self.device_to_host <= self.download_limit()
    }
}

/// One check of one slide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// What the gate checks.
    pub kind: GateKind,
    /// The slide.
    pub fixture: String,
    /// The reader that is checked; `None` for the `oracle`, `refusal` and `cpu-only` gates, which are about the slide.
    pub contender: Option<Contender>,
    /// The [`crate::Environment::machine`] that made the check.
    pub machine: String,
    /// How the gate came out.
    pub status: GateStatus,
    /// What was found, or why nothing was checked.
    pub detail: String,
    /// The errors that a `pixels` gate found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    /// The bytes that a `traffic` gate counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<BusTraffic>,
}

impl Gate {
    /// Whether the check was made, and either held or failed.
    pub fn was_checked(&self) -> bool {
        matches!(self.status, GateStatus::Passed | GateStatus::Failed)
    }

    /// Whether the outcome is someone else's doing, and so cannot fail the run: the gate checks a peer, or
    /// nvImageCodec uploaded more than it was given.
    pub fn is_of_a_peer(&self) -> bool {
        let Some(contender) = &self.contender else { return false };
        let uses_library = contender.decoder.as_deref() == Some(DecoderName::NvImageCodec.as_str());
        let uploads_more = self.status == GateStatus::Failed
            && self.traffic.is_some_and(|traffic| traffic.only_the_decoder_exceeds());
        contender.role == Role::Peer || (uses_library && uploads_more)
    }
}
