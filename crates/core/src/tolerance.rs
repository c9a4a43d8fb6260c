//! The error that a right decode may show.

use serde::{Deserialize, Serialize};

/// How far pixels may be from another library's decode, in levels of one channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tolerance {
    /// No sample may be further than this.
    pub largest: u8,
    /// 99.99% of samples must be within this.
    pub nearly_all: u8,
}

impl Tolerance {
    /// No error at all.
    pub const EXACT: Self = Self::within(0);

    /// Any sample may be this far off.
    pub const fn within(levels: u8) -> Self {
        Self { largest: levels, nearly_all: levels }
    }
}
