//! Keeps the wide strips that were decoded last.
//!
//! A strip spans the image, and may be all of it. Without this, each patch would cost the decoding of hundreds of
//! times its own area. One budget serves the whole process.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use slidegate_core::{Memo, Result, TileKey, TiledImage};

use crate::Layout;

/// It holds the strips under a row of 512-pixel patches across 100,000 pixels.
const BUDGET_BYTES: usize = 256 << 20;

/// A whole decoded strip.
pub(crate) struct Strip {
    pub layout: Layout,
    pub bytes: Vec<u8>,
}

struct Entry {
    strip: Arc<Memo<Strip>>,
    bytes: usize,
    last_use: u64,
}

#[derive(Default)]
struct Kept {
    entries: HashMap<TileKey, Entry>,
    bytes: usize,
    clock: u64,
}

static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);

impl Kept {
    fn place(&mut self, key: TileKey, bytes: usize) -> Arc<Memo<Strip>> {
        if self.bytes + bytes > BUDGET_BYTES && !self.entries.contains_key(&key) {
            // An eighth is freed at once, so that the entries are seldom sorted.
            self.shrink_to((BUDGET_BYTES / 8 * 7).saturating_sub(bytes));
        }
        self.clock += 1;
        let entry = self.entries.entry(key).or_insert_with(|| {
            self.bytes += bytes;
            Entry { strip: Arc::default(), bytes, last_use: 0 }
        });
        entry.last_use = self.clock;
        Arc::clone(&entry.strip)
    }

    fn shrink_to(&mut self, most: usize) {
        let mut oldest: Vec<_> = self.entries.iter().map(|(key, entry)| (entry.last_use, *key)).collect();
        oldest.sort_unstable_by_key(|(last_use, _)| *last_use);
        for (_, key) in oldest {
            if self.bytes <= most {
                break;
            }
            self.bytes -= self.entries.remove(&key).map_or(0, |entry| entry.bytes);
        }
    }
}

/// Lends `consume` a strip. If it is not kept, one thread runs `decode` and any others wait for it.
pub(crate) fn with_strip<T>(
    image: &TiledImage,
    tile: u64,
    decode: impl FnOnce() -> Result<Strip>,
    consume: impl FnOnce(&Strip) -> T,
) -> Result<T> {
    let bytes = image.tile.pixels() as usize * image.encoding.samples() + size_of::<(Entry, Memo<Strip>)>();
    let place = KEPT.lock().unwrap_or_else(PoisonError::into_inner).place(image.key(tile), bytes);
    place.get_or_make(decode).map(consume)
}

#[test]
fn the_strips_used_longest_ago_make_room() {
    let key = |tile| TileKey { file: slidegate_core::SourceId::of(&0), level: 0, plane: 0, tile };
    let mut kept = Kept::default();
    for tile in [0, 1, 2, 3, 0, 4] {
        kept.place(key(tile), BUDGET_BYTES / 4);
    }
    assert_eq!(
        [0, 1, 2, 3, 4].map(|tile| kept.entries.contains_key(&key(tile))),
        [true, false, false, true, true]
    );
    assert_eq!(kept.bytes, BUDGET_BYTES / 4 * 3);
}
