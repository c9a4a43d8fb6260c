//! The host threads that routes spread tiles over.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The tiles of one patch.
const SMALL_READ: usize = 9;

/// A pool of threads that starts on first use, and starts again in a forked child.
#[derive(Debug)]
pub struct Workers {
    threads: usize,
    pool: Mutex<Option<(u32, Arc<ThreadPool>)>>,
    /// Has a clone for each caller that is inside `run`.
    callers: Arc<()>,
}

impl Workers {
    /// A pool that works on `threads` threads at a time, the caller's included. 0 means one for each core.
    pub fn new(threads: usize) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads: if threads == 0 { cores() } else { threads },
            pool: Mutex::new(None),
            callers: Arc::default(),
        }
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// `None` when the system refuses to start threads; the caller then does all the work.
    fn pool(&self) -> Option<Arc<ThreadPool>> {
        let mut slot = self.pool.lock();
        let process = std::process::id();
        if slot.as_ref().is_none_or(|(owner, _)| *owner != process) {
            // A parent's threads do not exist after `fork`, and dropping their pool could wait on their locks.
            std::mem::forget(slot.take());
            let builder =
                ThreadPoolBuilder::new().num_threads(self.threads).thread_name(|n| format!("slidegate-{n}"));
            *slot = builder.build().ok().map(|pool| (process, Arc::new(pool)));
        }
        slot.as_ref().map(|(_, pool)| pool.clone())
    }

    /// Calls `work` once for each number below `count`, starting them in order, and returns the tally of
    /// each thread that took part.
    pub fn run<T: Default + Send>(&self, count: usize, work: impl Fn(&mut T, usize) + Sync) -> Vec<T> {
        let next = AtomicUsize::new(0);
        let tallies = Mutex::new(Vec::new());
        let drain = || {
            let mut tally = T::default();
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&item| item < count)
                .for_each(|item| work(&mut tally, item));
            tallies.lock().push(tally);
        };
        // When the callers of small reads already fill the cores, handing work over only costs time.
        let caller = self.callers.clone();
        let others = if count <= SMALL_READ { Arc::strong_count(&caller) - 2 } else { 0 };
        let helpers = self.threads.saturating_sub(others).min(count).saturating_sub(1);
        match (helpers > 0).then(|| self.pool()).flatten() {
            Some(pool) => pool.in_place_scope(|scope| {
                (0..helpers).for_each(|_| scope.spawn(|_| drain()));
                drain();
            }),
            None => drain(),
        }
        tallies.into_inner()
    }
}
