//! What decodes in the `tiles` workload, which only our own worker runs.

use std::fmt;

use serde::{Deserialize, Serialize};
use slidegate::DecoderName;

/// What decodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TileDecoder {
    Ours(DecoderName),
    /// nvJPEG's two back ends.
    Hardware,
    Hybrid,
    /// nvJPEG2000, on so many streams.
    Streams(usize),
}

/// A decoder, and the threads that each keep one batch in flight on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub decoder: TileDecoder,
    pub callers: usize,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.decoder {
            TileDecoder::Ours(_) => Ok(()),
            TileDecoder::Hardware => write!(f, "hardware, "),
            TileDecoder::Hybrid => write!(f, "GPU hybrid, "),
            TileDecoder::Streams(streams) => write!(f, "{streams} streams, "),
        }?;
        write!(f, "{} batches in flight", self.callers)
    }
}

/// Asks for the same tiles to be decoded over and over.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct TileRound {
    pub setting: Setting,
    pub seconds: f64,
}
