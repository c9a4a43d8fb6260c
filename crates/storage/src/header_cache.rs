//! Serves the many small reads of a container's headers from a few large ones, while a slide is being opened.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use slidegate_core::memory::{self, Pages};
use slidegate_core::{Backend, Result, Source, scatter};

/// What is read past a header's wanted bytes. Half as much is read before them, where many writers put a
/// directory's values.
pub(crate) const READ_AHEAD: u64 = 64 << 10;
/// A scan through the file reads ever further ahead, up to this.
const FURTHEST_AHEAD: u64 = 8 << 20;
/// The most that is kept for one file.
const BUDGET: usize = 32 << 20;

struct Block {
    offset: u64,
    bytes: Pages,
}

impl Block {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    fn get(&self, range: &Range<u64>) -> Option<&[u8]> {
        let start = range.start.checked_sub(self.offset)? as usize;
        self.bytes.get(start..start + (range.end - range.start) as usize)
    }
}

struct Blocks {
    /// Oldest first.
    held: VecDeque<Block>,
    /// How many reads in a row began near the end of the one before.
    scanned: u32,
}

impl Blocks {
    /// What to fetch for a range that is not held.
    fn around(&mut self, wanted: &Range<u64>, size: u64) -> Range<u64> {
        let goes_on = |last: &Block| (last.offset..last.end() + 4 * READ_AHEAD).contains(&wanted.start);
        self.scanned = if self.held.back().is_some_and(goes_on) { self.scanned + 1 } else { 0 };
        // A TIFF's directory and its two tile tables follow each other too, and are no scan.
        let ahead = (READ_AHEAD << self.scanned.saturating_sub(2).min(16)).min(FURTHEST_AHEAD);
        let before = if self.scanned == 0 { READ_AHEAD / 2 } else { 0 };
        wanted.start.saturating_sub(before)..(wanted.end + ahead).min(size)
    }

    fn keep(&mut self, block: Block) {
        self.held.push_back(block);
        while self.held.iter().map(|block| block.bytes.len()).sum::<usize>() > BUDGET {
            self.held.pop_front();
        }
    }
}

/// A source whose reads go through a cache until [`HeaderCache::release`]. Clones share both.
#[derive(Clone)]
pub(crate) struct HeaderCache {
    source: Arc<Source>,
    blocks: Arc<Mutex<Option<Blocks>>>,
}

impl fmt::Debug for HeaderCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl HeaderCache {
    pub fn new(source: Source) -> Self {
        let blocks = Blocks { held: VecDeque::new(), scanned: 0 };
        Self { source: Arc::new(source), blocks: Arc::new(Mutex::new(Some(blocks))) }
    }

    /// `first_bytes` are those from the start of the source that have been read already.
    pub fn with_first_bytes(source: Source, first_bytes: &[u8]) -> Result<Self> {
        let (cache, mut bytes) = (Self::new(source), memory::pages(first_bytes.len())?);
        bytes.copy_from_slice(first_bytes);
        cache.keep(Block { offset: 0, bytes });
        Ok(cache)
    }

    fn keep(&self, block: Block) {
        if let Some(blocks) = &mut *self.blocks.lock() {
            blocks.keep(block);
        }
    }

    pub fn source(&self) -> Source {
        Source::new(Box::new(self.clone()), self.source.size(), self.source.id())
    }

    /// Frees the cache. From here on each read asks the storage for exactly its own bytes.
    pub fn release(&self) {
        *self.blocks.lock() = None;
    }
}

impl Backend for HeaderCache {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        let wanted = offset..offset + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        let to_fetch = match &mut *self.blocks.lock() {
            Some(blocks) => match blocks.held.iter().rev().find_map(|block| block.get(&wanted)) {
                Some(bytes) => {
                    scatter(bytes, parts);
                    return Ok(());
                }
                None => Some(blocks.around(&wanted, self.source.size())),
            },
            None => None,
        };
        let Some(range) = to_fetch else { return self.source.read_scattered(offset, parts) };
        let mut bytes = memory::pages((range.end - range.start) as usize)?;
        self.source.read_at(range.start, &mut bytes)?;
        scatter(&bytes[(offset - range.start) as usize..], parts);
        self.keep(Block { offset: range.start, bytes });
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        self.source.check_unchanged()
    }

    fn is_slow(&self) -> bool {
        self.source.is_slow()
    }

    fn request_cost(&self) -> Option<u64> {
        self.source.request_cost()
    }
}
