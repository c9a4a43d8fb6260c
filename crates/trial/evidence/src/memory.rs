//! Memory that was held, or that may be.

use serde::{Deserialize, Serialize};

/// Bytes of each kind of memory. `None` means not measured, or in a budget, not limited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// Resident host memory, pinned memory included.
    pub host: Option<u64>,
    /// Page-locked host memory.
    pub pinned: Option<u64>,
    /// Device memory, the context's own included.
    pub device: Option<u64>,
}

impl Memory {
    /// Each kind's name and bytes.
    pub fn kinds(&self) -> [(&'static str, Option<u64>); 3] {
        [("host", self.host), ("pinned", self.pinned), ("device", self.device)]
    }
}
