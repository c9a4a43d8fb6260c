//! What decodes in the `tiles` workload, which only our own worker runs.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What decodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Engine {
    Native,
    /// nvJPEG's two back ends.
    Hardware,
    Hybrid,
    /// nvJPEG2000, on so many streams.
    Streams(usize),
}

/// An engine, and the threads that each keep one batch in flight on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub engine: Engine,
    pub callers: usize,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.engine {
            Engine::Native => Ok(()),
            Engine::Hardware => write!(f, "hardware, "),
            Engine::Hybrid => write!(f, "GPU hybrid, "),
            Engine::Streams(streams) => write!(f, "{streams} streams, "),
        }?;
        write!(f, "{} batches in flight", self.callers)
    }
}
