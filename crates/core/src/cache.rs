//! The policy of both tile caches: a byte budget, with the least recently used tile dropped first.

use lru::LruCache;

use crate::SourceId;

/// Names one decoded tile among all open slides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TileKey {
    /// The image's files, as they were when they were opened.
    pub file: SourceId,
    /// The level.
    pub level: u32,
    /// The focal plane and optical path.
    pub plane: u32,
    /// The tile's number.
    pub tile: u64,
}

/// Decoded tiles, or handles to them, within a byte budget.
#[derive(Debug)]
pub struct TileCache<V> {
    entries: LruCache<TileKey, (V, usize)>,
    budget: usize,
    used: usize,
}

impl<V> TileCache<V> {
    /// An empty cache that may hold `budget` bytes.
    pub fn new(budget: usize) -> Self {
        Self { entries: LruCache::unbounded(), budget, used: 0 }
    }

    /// Finds a tile, and marks it as just used.
    pub fn get(&mut self, key: &TileKey) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.0)
    }

    /// Keeps a tile that weighs `bytes`, dropping older ones as needed. One larger than the budget is not kept.
    pub fn insert(&mut self, key: TileKey, value: V, bytes: usize) {
        if bytes > self.budget {
            return;
        }
        self.remove(&key);
        while self.used + bytes > self.budget && self.evict().is_some() {}
        self.used += bytes;
        self.entries.put(key, (value, bytes));
    }

    /// Takes one tile out.
    pub fn remove(&mut self, key: &TileKey) -> Option<V> {
        let (value, bytes) = self.entries.pop(key)?;
        self.used -= bytes;
        Some(value)
    }

    /// Takes out the tile that was used longest ago.
    pub fn evict(&mut self) -> Option<V> {
        let oldest = *self.entries.peek_lru()?.0;
        self.remove(&oldest)
    }

    /// The bytes held.
    pub fn used(&self) -> usize {
        self.used
    }
}
