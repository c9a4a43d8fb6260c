//! Allocations whose size a file or a caller decides. They give an error where `vec!` would end the process.

use std::alloc::{Layout, alloc_zeroed};

use crate::{Error, ErrorKind, Result};

/// Asking first costs two system calls, which only large work hides.
const WORTH_ASKING: u64 = 16 << 20;

fn refused(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("out of memory: the system refused {bytes} bytes"))
}

/// `len` zeros. As with `vec!`, the pages of a large buffer cost nothing until they are written.
#[allow(unsafe_code)]
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    if len == 0 {
        return Ok(Vec::new());
    }
    let layout = Layout::array::<u8>(len).map_err(|_| refused(len))?;
    // SAFETY: the layout is not empty.
    let start = std::ptr::NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(|| refused(len))?;
    // SAFETY: the global allocator gave `len` initialised bytes, with the layout of a vector of that capacity.
    Ok(unsafe { Vec::from_raw_parts(start.as_ptr(), len, len) })
}

/// Bytes that go back to the system when they are dropped.
pub type Pages = memmap2::MmapMut;

/// `len` zeros, for a large buffer that one of many threads fills for a while.
///
/// glibc has up to eight heaps for each core, and each keeps what was freed in it. With [`zeroed`], the process
/// would grow until every heap had held its most.
pub fn pages(len: usize) -> Result<Pages> {
    Pages::map_anon(len).map_err(|_| refused(len))
}

/// Makes room for `more` items.
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items.try_reserve_exact(more).map_err(|_| refused(more.saturating_mul(size_of::<T>())))
}

/// Collects `items`.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    reserve(&mut all, items.len())?;
    all.extend(items);
    Ok(all)
}

/// Asks whether `bytes` can be had now, before calling code that allocates them and cannot fail.
pub fn ask(bytes: u64) -> Result<()> {
    if bytes < WORTH_ASKING {
        return Ok(());
    }
    let mut trial = Vec::<u8>::new();
    reserve(&mut trial, bytes as usize).map(|()| drop(std::hint::black_box(trial)))
}
