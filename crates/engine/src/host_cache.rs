//! Decoded RGB8 tiles in host memory.

use std::sync::Arc;

use parking_lot::Mutex;
use slidegate_core::{TileCache, TileKey};

use crate::arena::{Arena, Piece};

/// What the cache keeps for a tile besides its pixels. With small tiles it is much of the budget.
const ENTRY_BYTES: usize = 256;

#[derive(Debug)]
pub(crate) struct HostCache {
    arena: Arc<Arena>,
    tiles: Mutex<TileCache<Arc<Piece>>>,
}

impl HostCache {
    pub fn new(budget: usize) -> Self {
        Self { arena: Arena::new(budget), tiles: Mutex::new(TileCache::new(budget)) }
    }

    /// A tile's pixels, which stay as they are while they are held, even if the tile is evicted.
    pub fn get(&self, key: &TileKey) -> Option<Arc<Piece>> {
        self.tiles.lock().get(key).cloned()
    }

    /// Keeps the `len` bytes that `write` fills, at the cost of the tiles used longest ago, unless there is no room.
    pub fn keep(&self, key: TileKey, len: usize, write: impl FnOnce(&mut [u8])) -> Option<Arc<Piece>> {
        if !(1..=self.arena.len().saturating_sub(ENTRY_BYTES)).contains(&len) {
            return None;
        }
        let mut piece = loop {
            match self.arena.take(len) {
                Some(piece) => break piece,
                None => drop(self.tiles.lock().evict()?),
            }
        };
        write(&mut piece);
        let piece = Arc::new(piece);
        self.tiles.lock().insert(key, piece.clone(), len + ENTRY_BYTES);
        Some(piece)
    }
}

#[cfg(test)]
mod tests {
    use slidegate_core::Source;

    use super::*;

    #[test]
    fn a_tile_that_is_in_use_keeps_its_room_and_its_pixels_past_its_eviction() {
        let (cache, file) = (HostCache::new(25_000), Source::from_bytes(Vec::new()).id());
        let key = |tile: u8| TileKey { file, level: 0, plane: 0, tile: tile.into() };
        let keep = |tile, len| cache.keep(key(tile), len, |bytes| bytes.fill(tile));
        let held = keep(1, 10_000).unwrap();
        assert!((2..9).all(|tile| keep(tile, 10_000).is_some_and(|piece| piece[..] == [tile; 10_000])));
        assert!(cache.get(&key(1)).is_none() && held[..] == [1; 10_000]);
        assert!(
            keep(9, 25_000).is_none() && cache.get(&key(8)).is_some(),
            "one over the budget evicts nothing"
        );
        assert!(keep(9, 20_000).is_none());
        drop(held);
        assert!(keep(9, 20_000).is_some() && cache.get(&key(9)).is_some());
    }

    #[test]
    fn a_budget_past_the_machines_memory_still_caches() {
        let key = TileKey { file: Source::from_bytes(Vec::new()).id(), level: 0, plane: 0, tile: 0 };
        assert_eq!(HostCache::new(usize::MAX).keep(key, 3, |bytes| bytes.fill(7)).unwrap()[..], [7; 3]);
    }
}
