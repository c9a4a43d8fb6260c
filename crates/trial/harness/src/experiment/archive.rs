//! An experiment's `[archive]` table, which applies when a trial on cohorts is given `--slide`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::models::Coverage;

pub(super) const TITLE: &str = "Which reader should read these slides, and what does it save?";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ArchivePlan {
    /// The slides of each kind that are gated and timed.
    pub sample: usize,
    /// The slides of each kind on which tissue is found.
    pub surveyed: usize,
    pub models: Coverage,
    /// The length that a model's round aims at.
    pub round_seconds: f64,
}

impl Default for ArchivePlan {
    fn default() -> Self {
        Self { sample: 4, surveyed: 32, models: Coverage::First, round_seconds: 1.0 }
    }
}

impl ArchivePlan {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&self) -> Result<()> {
        ensure!((1..=128).contains(&self.sample), "`sample` must be from 1 to 128");
        ensure!((1..=4096).contains(&self.surveyed), "`surveyed` must be from 1 to 4096");
        ensure!(
            self.round_seconds > 0.0 && self.round_seconds <= 10.0,
            "`round_seconds` must be above 0 and at most 10"
        );
        Ok(())
    }

    pub fn make_quick(&mut self) {
        self.sample = self.sample.min(2);
        self.surveyed = self.surveyed.min(8);
        self.round_seconds = self.round_seconds.min(0.25);
    }
}
