//! One allocation that is shared out by range. Tiles that were allocated singly, by whichever thread decoded them,
//! would leave freed memory in every thread's heap, and the process well over its budget.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use slidegate_core::memory;

#[derive(Debug)]
pub(crate) struct Arena {
    bytes: NonNull<[u8]>,
    free: Mutex<RangeAllocator<usize>>,
}

// SAFETY: the bytes are reached only through pieces, which never overlap and follow the rules of references.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    /// Holds `len` bytes, or fewer if the system refuses so many. A page costs nothing until it is written.
    pub fn new(len: usize) -> Arc<Self> {
        let halves = std::iter::successors(Some(len), |len| (*len > 1).then_some(len / 2));
        let bytes = { halves }.find_map(|len| memory::zeroed(len).ok()).unwrap_or_default();
        let free = Mutex::new(RangeAllocator::new(0..bytes.len()));
        Arc::new(Self { bytes: Box::leak(bytes.into_boxed_slice()).into(), free })
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Lends `len` bytes, which must be more than none, if so many are free in one run.
    pub fn take(self: &Arc<Self>, len: usize) -> Option<Piece> {
        let range = self.free.lock().allocate_range(len).ok()?;
        Some(Piece { arena: self.clone(), range })
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: this is the box that `new` leaked, and no piece is left, since each holds the arena.
        drop(unsafe { Box::from_raw(self.bytes.as_ptr()) });
    }
}

/// Bytes of an arena that no other piece has. They go back when it is dropped.
#[derive(Debug)]
pub(crate) struct Piece {
    arena: Arc<Arena>,
    range: Range<usize>,
}

impl Piece {
    fn bytes(&self) -> *mut [u8] {
        let first = self.arena.bytes.as_ptr().cast::<u8>().wrapping_add(self.range.start);
        std::ptr::slice_from_raw_parts_mut(first, self.range.len())
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is initialised, inside the arena, and this piece's alone.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Piece {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the piece is borrowed exclusively.
        unsafe { &mut *self.bytes() }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.arena.free.lock().free_range(self.range.clone());
    }
}
