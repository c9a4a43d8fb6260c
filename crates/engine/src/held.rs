//! The stored bytes that have come from servers, or are on their way.
//!
//! One fetch puts all its bytes in one block, which lives while anyone holds a part of it. Where a grid of patches
//! is not aligned with the tiles, each row of patches needs the last row of tiles of the one above. So the latest
//! blocks of such sweeps are open to other fetches. No others are, or chance hits would keep every block alive.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slidegate_core::Result;
use slidegate_core::memory::{self, Pages};

use crate::runs::{Key, Part, Runs};

/// The bytes of the latest sweeps that other fetches can find: a few rows of tiles of the widest slides.
const RECENT_BYTES: usize = 128 << 20;
/// So many bytes of buffers wait for the next block, or as many as are in use. New pages cost more than the copy
/// into them does.
const SPARE_BYTES: usize = 64 << 20;
/// A buffer is freed once so many others have come back since it did, so one burst does not cost its memory for ever.
const LONGEST_REST: u64 = 256;
/// Each buffer is a mapping, and a process may have only so many of those.
const SMALLEST_BUFFER: usize = 64 << 10;

#[derive(Default)]
struct Buffers {
    /// Oldest first, each with the value that `returned` had when it came back.
    spare: VecDeque<(u64, Pages)>,
    returned: u64,
    spare_bytes: usize,
    bytes_in_use: usize,
}

#[derive(Default)]
struct BufferPool(Mutex<Buffers>);

impl BufferPool {
    /// A buffer of at least `len` bytes.
    fn take(&self, len: usize) -> Result<Pages> {
        let len = if len < SPARE_BYTES { len.next_power_of_two().max(SMALLEST_BUFFER) } else { len };
        let pool = &mut *self.0.lock();
        let found = pool.spare.iter().rposition(|(_, buffer)| buffer.len() == len);
        let found = found.and_then(|at| Some(pool.spare.remove(at)?.1)).inspect(|_| pool.spare_bytes -= len);
        found.map_or_else(|| memory::pages(len), Ok).inspect(|_| pool.bytes_in_use += len)
    }

    fn put_back(&self, buffer: Pages) {
        let pool = &mut *self.0.lock();
        pool.bytes_in_use -= buffer.len();
        pool.spare_bytes += buffer.len();
        pool.returned += 1;
        pool.spare.push_back((pool.returned, buffer));
        while let Some((_, oldest)) = pool.spare.pop_front_if(|(since, _)| {
            pool.spare_bytes > SPARE_BYTES.max(pool.bytes_in_use) || pool.returned - *since >= LONGEST_REST
        }) {
            pool.spare_bytes -= oldest.len();
        }
    }
}

/// The bytes of one fetch.
struct Block {
    /// `None` once the fetch has failed.
    bytes: OnceLock<Option<Pages>>,
    pool: Arc<BufferPool>,
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(Some(buffer)) = self.bytes.take() {
            self.pool.put_back(buffer);
        }
    }
}

/// One part of a tile, which stays in memory while this is kept.
#[derive(Clone)]
pub(crate) struct HeldPart {
    block: Arc<Block>,
    at: usize,
    len: usize,
}

impl HeldPart {
    /// Waits for the fetch, and gives `None` if that failed.
    pub fn wait(&self) -> Option<&[u8]> {
        self.block.bytes.wait().as_ref().map(|bytes| &bytes[self.at..][..self.len])
    }

    fn has_failed(&self) -> bool {
        matches!(self.block.bytes.get(), Some(None))
    }
}

/// The duty to fill a block. If it is dropped unfulfilled, those who wait learn that the fetch failed.
pub(crate) struct Delivery(Arc<Block>);

impl Delivery {
    /// Has `fill` write the block's `len` bytes.
    pub fn deliver(self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut buffer = self.0.pool.take(len)?;
        if let Err(error) = fill(&mut buffer[..len]) {
            self.0.pool.put_back(buffer);
            return Err(error);
        }
        _ = self.0.bytes.set(Some(buffer));
        Ok(())
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        _ = self.0.bytes.set(None);
    }
}

/// Where some parts are or will be. Their claimant must deliver before it waits for any of them.
pub(crate) struct Claim<'a> {
    /// One for each part, in order.
    pub parts: Vec<HeldPart>,
    /// The requests for the parts that nobody held.
    pub runs: Runs<'a>,
    pub delivery: Delivery,
}

/// A block that other fetches can find.
struct Sweep {
    block: Arc<Block>,
    keys: Vec<Key>,
    bytes: usize,
}

#[derive(Default)]
struct Recent {
    parts: HashMap<Key, HeldPart>,
    /// Oldest first.
    sweeps: VecDeque<Sweep>,
    bytes: usize,
}

impl Recent {
    fn add(&mut self, block: &Arc<Block>, bytes: usize, parts: Vec<(Key, HeldPart)>) {
        let keys = parts.iter().map(|(key, _)| *key).collect();
        self.parts.extend(parts);
        self.sweeps.push_back(Sweep { block: block.clone(), keys, bytes });
        self.bytes += bytes;
        while self.bytes > RECENT_BYTES
            && let Some(oldest) = self.sweeps.pop_front()
        {
            self.bytes -= oldest.bytes;
            for key in &oldest.keys {
                // After a failed fetch, a later block has the same parts.
                if self.parts.get(key).is_some_and(|part| Arc::ptr_eq(&part.block, &oldest.block)) {
                    self.parts.remove(key);
                }
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct HeldBytes {
    recent: Mutex<Recent>,
    pool: Arc<BufferPool>,
}

impl HeldBytes {
    /// Lays out a new block, in the order of the files, for the parts that are neither `known` nor recent.
    pub(crate) fn claim<'a>(&self, parts: &[Part<'a>], known: &[Option<HeldPart>]) -> Claim<'a> {
        let mut held: Vec<_> = known.iter().map(|part| part.clone().filter(|it| !it.has_failed())).collect();
        held.resize(parts.len(), None);
        let mut missing: Vec<_> = (0..parts.len()).filter(|&position| held[position].is_none()).collect();
        missing.sort_by_key(|&at| (std::ptr::from_ref(parts[at].source()), parts[at].stored.offset));
        let block = Arc::new(Block { bytes: OnceLock::new(), pool: self.pool.clone() });
        let (mut runs, mut own) = (Runs::default(), Vec::<(Key, HeldPart)>::new());

        let mut recent = self.recent.lock();
        for position in missing {
            let key = parts[position].key();
            held[position] =
                recent.parts.get(&key).filter(|part| !part.has_failed()).cloned().or_else(|| {
                    if own.last().is_none_or(|(last, _)| *last != key) {
                        let at = runs.add(parts[position]);
                        own.push((key, HeldPart { block: block.clone(), at, len: key.len as usize }));
                    }
                    own.last().map(|(_, part)| part.clone())
                });
        }
        if runs.are_a_sweep() {
            recent.add(&block, runs.bytes(), own);
        }
        drop(recent);
        Claim { parts: held.into_iter().flatten().collect(), runs, delivery: Delivery(block) }
    }
}

#[test]
fn the_buffers_of_a_burst_are_freed_once_the_work_has_done_without_them() {
    let pool = BufferPool::default();
    let burst: Vec<_> = (0..8).map(|_| pool.take(1 << 20).unwrap()).collect();
    burst.into_iter().for_each(|buffer| pool.put_back(buffer));
    assert_eq!(pool.0.lock().spare_bytes, 8 << 20);
    (0..LONGEST_REST).for_each(|_| pool.put_back(pool.take(1 << 20).unwrap()));
    assert_eq!(pool.0.lock().spare_bytes, 1 << 20);
}
