//! A ratio of two rates, and what it shows.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::words::count;
use crate::{Contender, Interval, LEAST_ROUNDS, Point};

/// What a ratio shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Pace {
    /// The whole interval is above 1, and the median is beyond the noise.
    Faster,
    /// Neither faster nor slower.
    WithinNoise,
    /// The whole interval is below 1, and the median is beyond the noise.
    Slower,
    /// There are too few rounds to say, or noise was not measured.
    Unknown,
}

/// A cell's rate over that of the best correct CPU contender in the same rounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speedup {
    /// Where the rates were measured.
    pub point: Point,
    /// The CPU contender.
    pub against: Contender,
    /// The paired ratio.
    pub ratio: Interval,
    /// The rounds that were paired.
    pub rounds: usize,
    /// The ratio that noise alone could give, such as 1.08; `None` if it was not measured.
    pub noise: Option<f64>,
    /// What the ratio shows.
    pub pace: Pace,
}

impl fmt::Display for Speedup {
    /// Writes, for example, `1.82× (1.71–1.93)`. Too few rounds give no interval worth reading.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if self.rounds >= LEAST_ROUNDS {
            self.ratio.times()
        } else {
            format!("{:.2}× ({})", self.ratio.median, count(self.rounds, "round"))
        })
    }
}

impl Interval {
    /// As a ratio, such as `1.82× (1.71–1.93)`.
    pub fn times(&self) -> String {
        let places = if self.median < 0.1 { 3 } else { 1 + usize::from(self.median < 10.0) };
        format!("{:.places$}× ({:.places$}–{:.places$})", self.median, self.low, self.high)
    }
}
