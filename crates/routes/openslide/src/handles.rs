//! The OpenSlide handles of one slide.
//!
//! One failure disables a handle for good, so a handle that failed is dropped, and the call is repeated on a new
//! one. With the tile cache off each thread has a handle, which avoids OpenSlide's locks. With it on they share
//! one, because OpenSlide finds a cached tile only through the handle that decoded it.

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use slidegate_core::{Error, ErrorKind, Result};

use crate::binding::Handle;
use crate::budget::{Reading, USUAL_CACHE_BYTES};
use crate::failure;

/// Each handle holds its slide's tile index. Once the process has this many, threads share what there is.
const MOST_HANDLES: usize = 256;
/// The pause before each further try, after the system has failed.
const PAUSES: [Duration; 3] = [Duration::from_millis(20), Duration::from_millis(200), Duration::from_secs(1)];

static OPEN: AtomicUsize = AtomicUsize::new(0);

/// A handle, and the process that opened it.
struct Owned {
    handle: ManuallyDrop<Handle>,
    process: u32,
}

impl Drop for Owned {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
        // Closing an NDPI that has no restart offsets joins the thread that looks for them. A forked child has no
        // such thread, and GLib would abort it, so the child leaves what it inherited open.
        if self.process == std::process::id() {
            // SAFETY: the handle is not used again.
            unsafe { ManuallyDrop::drop(&mut self.handle) }
        }
    }
}

pub(crate) struct Handles {
    /// OpenSlide is given the first.
    files: Vec<PathBuf>,
    /// Without a budget, the cache grows with the threads that read.
    cache_bytes: Option<usize>,
    /// One that nobody else holds is idle.
    open: Mutex<Vec<Arc<Owned>>>,
}

impl Handles {
    pub fn new(files: Vec<PathBuf>, cache_bytes: Option<usize>) -> Self {
        Self { files, cache_bytes, open: Mutex::default() }
    }

    /// The least busy handle, unless it is better to open another.
    fn pick(&self) -> Option<Arc<Owned>> {
        let (mut open, process) = (self.open.lock(), std::process::id());
        // An inherited handle shares its file positions and its locks with the parent's threads.
        open.retain(|owned| owned.process == process);
        let least_busy = open.iter().rev().min_by_key(|owned| Arc::strong_count(owned))?;
        (Arc::strong_count(least_busy) == 1 || self.must_share()).then(|| least_busy.clone())
    }

    fn must_share(&self) -> bool {
        // The system's OpenSlide has a cache in each handle.
        self.cache_bytes.map_or(!crate::LINKED, |bytes| bytes > 0) || OPEN.load(Relaxed) > MOST_HANDLES
    }

    /// Runs `call` on a handle that no other thread can have disabled, and keeps the handle if it is needed.
    fn call_on_new<T>(&self, call: &mut impl FnMut(&Handle) -> Result<T>) -> Result<T> {
        let cache_bytes = self.cache_bytes.unwrap_or(USUAL_CACHE_BYTES);
        let handle = failure::watch_errno(|| Handle::open(&self.files[0], cache_bytes))?;
        let value = failure::watch_errno(|| call(&handle))?;
        OPEN.fetch_add(1, Relaxed);
        let owned = Arc::new(Owned { handle: ManuallyDrop::new(handle), process: std::process::id() });
        let mut open = self.open.lock();
        if open.is_empty() || !self.must_share() {
            open.push(owned);
        }
        Ok(value)
    }

    /// As [`Self::call`], for a call that reads a region.
    pub fn read(&self, mut read: impl FnMut(&Handle) -> Result<()>) -> Result<()> {
        let reading = self.cache_bytes.is_none().then(Reading::start);
        self.call(|handle| {
            if let Some(reading) = &reading {
                handle.grow_cache(reading.cache_bytes);
            }
            read(handle)
        })
    }

    /// Runs `call` on a handle. An error is bad data only if it came twice, and the storage works.
    pub fn call<T>(&self, mut call: impl FnMut(&Handle) -> Result<T>) -> Result<T> {
        let first = match self.pick() {
            Some(owned) => failure::watch_errno(|| call(&owned.handle))
                .inspect_err(|_| self.open.lock().retain(|other| !Arc::ptr_eq(other, &owned))),
            None => self.call_on_new(&mut call),
        };
        let mut result = first.or_else(|_| self.call_on_new(&mut call));
        for pause in PAUSES {
            if !result.as_ref().is_err_and(|error: &Error| error.kind() == ErrorKind::Io) {
                break;
            }
            std::thread::sleep(pause);
            result = self.call_on_new(&mut call);
        }
        result.map_err(|error| failure::classify(error, &self.files))
    }
}
