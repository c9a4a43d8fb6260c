//! How far pixels were from the oracle's, and how far they may be.

use serde::{Deserialize, Serialize};
pub use slidegate_core::Tolerance;

/// How far pixels were from the oracle's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fidelity {
    /// How far the pixels may be off.
    pub tolerance: Tolerance,
    /// Each error that occurred, ascending, with the number of samples that had it.
    pub histogram: Vec<(u8, u64)>,
    /// Patches compared.
    pub patches: u64,
    /// Patches that are not the picture asked for at all, such as zeros: their mean error is over 16.
    pub lost_patches: u64,
}

impl Fidelity {
    /// The largest error.
    pub fn largest(&self) -> u8 {
        self.histogram.last().map_or(0, |bin| bin.0)
    }

    /// The share of samples whose error is over `error`.
    pub fn share_over(&self, error: u8) -> f64 {
        let count = |least: u16| {
            self.histogram.iter().filter(|bin| u16::from(bin.0) >= least).map(|bin| bin.1).sum::<u64>()
        };
        count(u16::from(error) + 1) as f64 / count(0).max(1) as f64
    }

    /// Whether something was compared, and all of it was within tolerance.
    pub fn holds(&self) -> bool {
        self.patches > 0
            && self.lost_patches == 0
            && self.largest() <= self.tolerance.largest
            && self.share_over(self.tolerance.nearly_all) <= 1e-4
    }
}
