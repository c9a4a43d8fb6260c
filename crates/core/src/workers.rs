//! A pool of threads that help whoever calls it through a numbered list of items.
//!
//! The caller always works on its own list, and threads join it only while the pool has a core to spare. So
//! a caller never waits for a thread that is busy elsewhere, and a thread with nothing to do sleeps.
//!
//! The locks are the standard library's, which keep no table for the whole process that `fork` could catch locked.

use std::any::Any;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::Interrupt;

/// The tiles of one patch. Such a list takes little longer than waking a thread does.
const SHORT_LIST: usize = 9;
/// After a short list, a thread looks for the next one for this long before it sleeps.
const SPIN: Duration = Duration::from_micros(60);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spin_until(done: impl Fn() -> bool) {
    let started = Instant::now();
    while !done() && started.elapsed() < SPIN {
        std::thread::yield_now();
    }
}

/// One caller's list.
struct Job {
    /// Works on items until none is left. It lives on the caller's stack: see [`Posted`].
    drain: &'static (dyn Fn() + Sync),
    next: Arc<AtomicUsize>,
    count: usize,
    /// The threads that are inside `drain`. It changes only under the pool's lock.
    helpers: AtomicUsize,
    helpers_left: Condvar,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job {
    fn items_left(&self) -> usize {
        self.count.saturating_sub(self.next.load(Ordering::Relaxed))
    }
}

#[derive(Default)]
struct State {
    /// Oldest first.
    jobs: Vec<Arc<Job>>,
    started: usize,
    sleeping: usize,
    spinning: usize,
    closed: bool,
}

#[derive(Default)]
struct Pool {
    threads: usize,
    state: Mutex<State>,
    work_posted: Condvar,
    /// Counts the jobs that were ever posted, for threads that spin.
    posts: AtomicUsize,
    /// The callers and helpers that are at work.
    busy: AtomicUsize,
}

impl Pool {
    fn spare_cores(&self) -> usize {
        self.threads.saturating_sub(self.busy.load(Ordering::Relaxed))
    }

    /// Gets up to `wanted` threads to look for a job. If the system refuses a new one, the callers do its share.
    fn wake(self: &Arc<Self>, mut state: MutexGuard<'_, State>, wanted: usize) {
        let wanted = wanted.min(self.spare_cores()).saturating_sub(state.spinning);
        let woken = wanted.min(state.sleeping);
        for _ in 0..(wanted - woken).min(self.threads - 1 - state.started) {
            let pool = self.clone();
            let builder = std::thread::Builder::new().name(format!("slidegate-{}", state.started));
            state.started += usize::from(builder.spawn(move || pool.help()).is_ok());
        }
        let everyone = woken > 1 && woken == state.sleeping;
        drop(state);
        if everyone {
            self.work_posted.notify_all();
        } else {
            (0..woken).for_each(|_| self.work_posted.notify_one());
        }
    }

    /// The life of one thread.
    fn help(&self) {
        let mut state = lock(&self.state);
        let mut may_spin = false;
        while !state.closed {
            let open = state.jobs.iter().find(|job| job.items_left() > 0);
            if let Some(job) = open.filter(|_| self.spare_cores() > 0).cloned() {
                job.helpers.fetch_add(1, Ordering::Relaxed);
                self.busy.fetch_add(1, Ordering::Relaxed);
                drop(state);
                if let Err(panic) = catch_unwind(AssertUnwindSafe(job.drain)) {
                    *lock(&job.panic) = Some(panic);
                }
                state = lock(&self.state);
                self.busy.fetch_sub(1, Ordering::Relaxed);
                if job.helpers.fetch_sub(1, Ordering::Relaxed) == 1 {
                    job.helpers_left.notify_one();
                }
                may_spin = job.count <= SHORT_LIST;
            } else if std::mem::take(&mut may_spin) {
                let seen = self.posts.load(Ordering::Relaxed);
                state.spinning += 1;
                drop(state);
                spin_until(|| self.posts.load(Ordering::Relaxed) != seen);
                state = lock(&self.state);
                state.spinning -= 1;
            } else {
                state.sleeping += 1;
                state = self.work_posted.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.sleeping -= 1;
            }
        }
    }
}

/// A job that helpers can see. Dropping it hides the job, and waits until no helper is inside it.
struct Posted<'a> {
    pool: &'a Arc<Pool>,
    job: &'a Arc<Job>,
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        let Self { pool, job } = *self;
        let is_helped = || job.helpers.load(Ordering::Relaxed) > 0;
        let mut state = lock(&pool.state);
        state.jobs.retain(|other| !Arc::ptr_eq(other, job));
        pool.busy.fetch_sub(1, Ordering::Relaxed);
        // This core is free now, and other callers may have found none when they came.
        let waiting = state.jobs.iter().any(|other| other.items_left() > 1);
        pool.wake(state, usize::from(waiting));
        if job.count <= SHORT_LIST {
            spin_until(|| !is_helped());
        }
        drop(job.helpers_left.wait_while(lock(&pool.state), |_| is_helped()));
    }
}

/// A pool of threads that start as they are needed, and start again in a forked child.
pub struct Workers {
    threads: usize,
    /// With the process that it belongs to.
    pool: Mutex<Option<(u32, Arc<Pool>)>>,
}

impl std::fmt::Debug for Workers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Workers").field(&self.threads).finish()
    }
}

impl Workers {
    /// A pool that works on `threads` threads at a time, the callers' included. 0 means one for each core.
    pub fn new(threads: usize) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Self { threads: if threads == 0 { cores() } else { threads }, pool: Mutex::new(None) }
    }

    /// The number of threads.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The threads that are at work now. Callers count, so it can be above [`Self::threads`].
    pub fn busy(&self) -> usize {
        self.pool().busy.load(Ordering::Relaxed)
    }

    fn pool(&self) -> Arc<Pool> {
        let process = std::process::id();
        match &mut *lock(&self.pool) {
            Some((owner, pool)) if *owner == process => pool.clone(),
            slot => {
                // A parent's threads do not exist after `fork`, and one of them may have held its pool's lock.
                let pool = Arc::new(Pool { threads: self.threads, ..Pool::default() });
                std::mem::forget(slot.replace((process, pool.clone())));
                pool
            }
        }
    }

    /// Calls `work` once for each number below `count`, starting them in order, and returns the tally of
    /// each thread that took part.
    pub fn run<T: Default + Send>(&self, count: usize, work: impl Fn(&mut T, usize) + Sync) -> Vec<T> {
        let Ok(tallies) = self.try_run::<T, Infallible>(count, |tally, item| {
            work(tally, item);
            Ok(())
        });
        tallies
    }

    /// As [`Self::run`], but no item is started after one has failed.
    #[allow(unsafe_code)]
    pub fn try_run<T: Default + Send, E: Send>(
        &self,
        count: usize,
        work: impl Fn(&mut T, usize) -> Result<(), E> + Sync,
    ) -> Result<Vec<T>, E> {
        let next = Arc::new(AtomicUsize::new(0));
        let tallies = Mutex::new(Vec::new());
        let drain = || {
            let mut tally = T::default();
            let result = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&item| item < count)
                .try_for_each(|item| work(&mut tally, item));
            next.fetch_max(count, Ordering::Relaxed);
            lock(&tallies).push(result.map(|()| tally));
        };
        if count <= 1 {
            drain();
        } else {
            let interrupt = Interrupt::watched();
            let drain = || interrupt.as_ref().map_or_else(drain, |interrupt| interrupt.watch(drain));
            // SAFETY: only the lifetime changes. A helper enters `drain` only after it has counted itself in,
            // under the pool's lock and while the job is listed. `posted` is dropped before `drain` is, even in
            // a panic, and takes the job off the list and waits under that lock until the count is 0.
            let erased =
                unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(&drain) };
            let (helpers, helpers_left, panic) = Default::default();
            let job =
                Arc::new(Job { drain: erased, next: next.clone(), count, helpers, helpers_left, panic });
            let pool = self.pool();
            let posted = Posted { pool: &pool, job: &job };
            pool.busy.fetch_add(1, Ordering::Relaxed);
            let mut state = lock(&pool.state);
            state.jobs.push(job.clone());
            pool.posts.fetch_add(1, Ordering::Relaxed);
            pool.wake(state, count - 1);
            drain();
            drop(posted);
            if let Some(panic) = lock(&job.panic).take() {
                resume_unwind(panic);
            }
        }
        tallies.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().collect()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if let Some((_, pool)) = lock(&self.pool).take().filter(|pool| pool.0 == std::process::id()) {
            lock(&pool.state).closed = true;
            pool.work_posted.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_item_of_every_caller_is_done_once() {
        let workers = Workers::new(4);
        std::thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    for count in 0..200 {
                        let mut items =
                            workers.run(count, |done: &mut Vec<_>, item| done.push(item)).concat();
                        items.sort_unstable();
                        assert!(items.into_iter().eq(0..count));
                    }
                });
            }
        });
        assert_eq!(workers.busy(), 0);
    }

    #[test]
    fn all_threads_take_part_and_a_helpers_panic_reaches_the_caller() {
        let (workers, together, caller) = (Workers::new(3), Barrier::new(3), std::thread::current().id());
        for _ in 0..3 {
            let run = || {
                workers.run(3, |(), _| {
                    together.wait();
                    assert_eq!(std::thread::current().id(), caller);
                })
            };
            assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
        }
    }

    #[test]
    fn no_item_starts_after_a_failure() {
        let started = AtomicUsize::new(0);
        let result = Workers::new(1).try_run(100, |(), item| {
            started.fetch_add(1, Ordering::Relaxed);
            if item == 4 { Err(item) } else { Ok(()) }
        });
        assert_eq!((result, started.into_inner()), (Err(4), 5));
    }
}
