//! Decoded RGB8 tiles in one device allocation, which is made once and then shared out by range.

use std::ops::Range;

use range_alloc::RangeAllocator;
use slidegate_codec::Layout;
use slidegate_core::{Result, Size, TileCache, TileKey};

use crate::Device;
use crate::compose::Resident;
use crate::driver::{Allocation, Event, Place};

/// The tile cache of the CUDA routes.
#[derive(Debug)]
pub struct DeviceCache {
    arena: Allocation,
    free: RangeAllocator<usize>,
    tiles: TileCache<(Range<usize>, Size)>,
    /// Recorded after every launch that reads or writes the arena, and awaited before the next.
    pub last_use: Event,
}

impl DeviceCache {
    /// Allocates all of `budget` bytes.
    pub fn new(device: &Device, budget: usize) -> Result<Self> {
        let arena = device
            .context()
            .allocate(Place::Device, budget)
            .map_err(|error| error.context("the tile cache"))?;
        let last_use = device.context().event()?;
        Ok(Self { arena, free: RangeAllocator::new(0..budget), tiles: TileCache::new(budget), last_use })
    }

    /// Finds a tile, and marks it as just used.
    pub fn get(&mut self, key: &TileKey) -> Option<Resident> {
        let (range, size) = self.tiles.get(key)?;
        Some(Resident { address: self.arena.address + range.start as u64, layout: Layout::rgb(*size) })
    }

    /// Sets room aside for a tile, at the cost of the tiles used longest ago. One over the budget gets none.
    pub fn reserve(&mut self, key: TileKey, size: Size) {
        self.forget(&key);
        while size.rgb_bytes() <= self.arena.size {
            if let Ok(range) = self.free.allocate_range(size.rgb_bytes()) {
                return self.tiles.insert(key, (range, size), size.rgb_bytes());
            }
            let Some((range, _)) = self.tiles.evict() else { return };
            self.free.free_range(range);
        }
    }

    /// Gives up a tile's room.
    pub fn forget(&mut self, key: &TileKey) {
        if let Some((range, _)) = self.tiles.remove(key) {
            self.free.free_range(range);
        }
    }
}
