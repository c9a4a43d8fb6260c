//! The account that every read gives of itself: bytes moved, time spent, tiles decoded.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Declares a struct of counters that add field by field.
macro_rules! counters {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                items.fold(Self::default(), |mut total, item| {
                    total += item;
                    total
                })
            }
        }
    };
}

counters! {
    /// Bytes that a read moved.
    Ledger {
        /// Encoded tile bytes read from storage.
        compressed: u64,
        /// Decoded pixel bytes written to host memory, as tiles or as patches.
        host: u64,
        /// Bytes copied to the device, or read by it from mapped host memory.
        host_to_device: u64,
        /// Bytes copied from the device.
        device_to_host: u64,
    }
}

counters! {
    /// Seconds that host threads spent in each stage, summed over the threads.
    Stages {
        /// Turning regions into tiles.
        plan: f64,
        /// Waiting for storage.
        read: f64,
        /// Decoding, or inside a GPU decoder's calls.
        decode: f64,
        /// Copying tiles into patches, or queueing the kernel that does.
        compose: f64,
        /// Queueing and awaiting copies between host and device.
        transfer: f64,
    }
}

counters! {
    /// Tiles decoded, by what really decoded them.
    DecodedBy {
        /// Wholly on the GPU. Uncompressed tiles that are composed there count too.
        gpu: u64,
        /// By a library that splits the work between CPU and GPU.
        hybrid: u64,
        /// On the CPU, whether or not the pixels were then uploaded.
        cpu: u64,
    }
}

impl DecodedBy {
    /// All tiles decoded.
    pub fn total(&self) -> u64 {
        self.gpu + self.hybrid + self.cpu
    }

    /// `gpu`, `hybrid` or `cpu`; several joined by `+`; or `none`.
    pub fn label(&self) -> String {
        let kinds = [(self.gpu, "gpu"), (self.hybrid, "hybrid"), (self.cpu, "cpu")];
        let used: Vec<_> = kinds.iter().filter(|kind| kind.0 > 0).map(|kind| kind.1).collect();
        if used.is_empty() { "none".to_owned() } else { used.join("+") }
    }
}

counters! {
    /// What one read, or many added up, cost.
    Stats {
        /// Bytes moved.
        bytes: Ledger,
        /// Time by stage.
        stages: Stages,
        /// Tiles decoded.
        tiles: DecodedBy,
        /// Tiles found in the tile cache.
        cache_hits: u64,
        /// Tiles looked for in the tile cache and not found.
        cache_misses: u64,
    }
}
