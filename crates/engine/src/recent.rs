//! The stored bytes of tiles that were lately fetched from a server, or are being fetched now.
//!
//! Where a grid of patches is not aligned with the tiles, each row of patches needs the last row of tiles of the
//! one above. Those rows are often in different batches, which are read at once. A mount has the page cache for this.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slidegate_codec::StoredPart;
use slidegate_core::SourceId;

/// A few rows of tiles of the widest slides, for each of the batches that are read at once.
const BUDGET: usize = 128 << 20;

/// `None` once the fetch has failed.
type Slot = Arc<OnceLock<Option<Box<[u8]>>>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    source: SourceId,
    offset: u64,
    len: u32,
}

/// Who fetches one tile.
pub(crate) enum Claim {
    /// The caller does, and then delivers it. If this is dropped first, those who wait learn that it failed.
    Own(Delivery),
    /// Another read does, or did.
    Shared(Slot),
}

pub(crate) struct Delivery(Slot);

impl Delivery {
    pub fn deliver(self, bytes: &[u8]) {
        _ = self.0.set(Some(bytes.into()));
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        _ = self.0.set(None);
    }
}

#[derive(Default)]
struct Held {
    slots: HashMap<Key, Slot>,
    /// Oldest first.
    order: VecDeque<Key>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct RecentTiles(Mutex<Held>);

impl RecentTiles {
    /// A caller must deliver or drop all that it owns before it waits for any that is shared.
    pub fn claim(&self, source: SourceId, parts: impl Iterator<Item = StoredPart>) -> Vec<Claim> {
        let (mut claims, held) = (Vec::new(), &mut *self.0.lock());
        for StoredPart { offset, len, .. } in parts {
            let key = Key { source, offset, len };
            if let Some(slot) = held.slots.get(&key).filter(|slot| !matches!(slot.get(), Some(None))) {
                claims.push(Claim::Shared(slot.clone()));
                continue;
            }
            let slot = Slot::default();
            if held.slots.insert(key, slot.clone()).is_none() {
                held.order.push_back(key);
                held.bytes += len as usize;
            }
            claims.push(Claim::Own(Delivery(slot)));
        }
        while held.bytes > BUDGET
            && let Some(oldest) = held.order.pop_front()
        {
            held.slots.remove(&oldest);
            held.bytes -= oldest.len as usize;
        }
        claims
    }
}
