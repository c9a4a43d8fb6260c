//! The process's pool of open files. When it is full, a file that has not been read lately is closed, and its
//! owner opens it again when it is next needed.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// The default where the system's limit is very high.
const LARGEST_DEFAULT: u64 = 4096;

/// 0 stands for the default.
static MAX_OPEN: AtomicUsize = AtomicUsize::new(0);
static OPEN: AtomicUsize = AtomicUsize::new(0);
/// The slots that were given a file, oldest first. Dropping a slot takes no lock: its entry is removed later.
static QUEUE: Mutex<VecDeque<Weak<Slot>>> = Mutex::new(VecDeque::new());

/// Sets how many slide files this process keeps open. Any number of slides can be open whatever it is.
///
/// 0 restores the default, which is a quarter of the process's limit on descriptors, and 4,096 at most. A file
/// that is being read stays open until that read returns.
pub fn set_max_open_files(files: usize) {
    MAX_OPEN.store(files, Relaxed);
}

/// The number of slide files that this process keeps open.
pub fn max_open_files() -> usize {
    match MAX_OPEN.load(Relaxed) {
        0 => (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(1, LARGEST_DEFAULT) as usize,
        files => files,
    }
}

/// One file's place in the pool.
#[derive(Debug, Default)]
pub(crate) struct Slot {
    /// Every thread that reads one slide comes here for each request, and none must hold up another.
    file: RwLock<Option<Arc<File>>>,
    read_lately: AtomicBool,
}

impl Slot {
    /// The file, unless it has been closed.
    pub fn get(&self) -> Option<Arc<File>> {
        if !self.read_lately.load(Relaxed) {
            self.read_lately.store(true, Relaxed);
        }
        self.file.read().clone()
    }

    /// Keeps `file` open for now.
    pub fn put(self: &Arc<Self>, file: Arc<File>) {
        let most = max_open_files();
        shrink_to(most - 1);
        if self.file.write().replace(file).is_some() {
            return;
        }
        OPEN.fetch_add(1, Relaxed);
        let mut queue = QUEUE.lock();
        if queue.len() > most.saturating_mul(2) {
            queue.retain(|slot| slot.upgrade().is_some_and(|slot| slot.file.read().is_some()));
        }
        queue.push_back(Arc::downgrade(self));
    }

    pub fn close(&self) {
        let file = self.file.write().take();
        if file.is_some() {
            OPEN.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.close();
    }
}

/// Closes files until `files` are open. One that was read since its last turn gets a second chance.
fn shrink_to(files: usize) {
    let mut chances = QUEUE.lock().len();
    while OPEN.load(Relaxed) > files {
        let Some(entry) = QUEUE.lock().pop_front() else { return };
        match entry.upgrade() {
            Some(slot) if chances > 0 && slot.read_lately.swap(false, Relaxed) => {
                chances -= 1;
                QUEUE.lock().push_back(entry);
            }
            Some(slot) => slot.close(),
            None => {}
        }
    }
}

/// Runs a call that takes a descriptor. If the process has none left, half of the pool is closed, so that the
/// next try finds one.
pub(crate) fn with_room<T>(call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    call().inspect_err(|cause| {
        if matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)) {
            shrink_to(OPEN.load(Relaxed) / 2);
        }
    })
}
