//! Threads that are kept for the next task, so that work which allocates much stays on the same few.
//!
//! glibc has up to eight heaps for each core, hands them to new threads in turn, and leaves in each the memory
//! that was freed there. Decoding on ever new threads would thus grow the process by megabytes for every heap.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::workers::lock;

type Job = Box<dyn FnOnce() + Send>;
/// The threads at rest, with the one that worked most recently last. Each ends when its sender is dropped.
type Resting = Mutex<Vec<Sender<Job>>>;

/// Runs each task on a thread of its own, and starts one only if none is at rest. The threads end with it.
pub struct KeptThreads {
    name: &'static str,
    /// With the process that the threads belong to.
    resting: Mutex<(u32, Arc<Resting>)>,
}

/// Work that [`KeptThreads::spawn`] has begun.
pub struct Task<T> {
    result: Receiver<thread::Result<T>>,
    is_finished: Arc<AtomicBool>,
}

impl<T> Task<T> {
    /// Whether the work has ended, and has dropped all that it held.
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
    }

    /// Waits for the result. The error is the work's panic.
    pub fn join(self) -> thread::Result<T> {
        self.result.recv().expect("a task always sends its result")
    }
}

impl KeptThreads {
    /// It starts no thread yet. Those that it starts are called `name`.
    pub fn new(name: &'static str) -> Self {
        Self { name, resting: Mutex::new((std::process::id(), Arc::default())) }
    }

    fn resting(&self) -> Arc<Resting> {
        let (process, own) = (std::process::id(), &mut *lock(&self.resting));
        if own.0 != process {
            // A parent's threads do not exist after `fork`, and one of them may have held the list's lock.
            std::mem::forget(std::mem::replace(own, (process, Arc::default())));
        }
        own.1.clone()
    }

    fn start_thread(&self) -> io::Result<Sender<Job>> {
        let (jobs, inbox) = channel::<Job>();
        let serve = move || inbox.into_iter().for_each(|job| job());
        thread::Builder::new().name(self.name.to_owned()).spawn(serve).map(|_| jobs)
    }

    /// Begins `work` at once. It fails if that needs a new thread, and the system gives none.
    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Task<T>> {
        let resting = self.resting();
        let latest = lock(&resting).pop();
        let thread = latest.map_or_else(|| self.start_thread(), Ok)?;
        let ((outbox, result), is_finished) = (channel(), Arc::new(AtomicBool::new(false)));
        let task = Task { result, is_finished: is_finished.clone() };
        let (resting, itself) = (Arc::downgrade(&resting), thread.clone());
        let job = move || {
            let result = catch_unwind(AssertUnwindSafe(work));
            if let Some(resting) = resting.upgrade() {
                lock(&resting).push(itself);
            }
            is_finished.store(true, Ordering::Release);
            _ = outbox.send(result);
        };
        thread.send(Box::new(job)).expect("a thread lasts as long as its sender");
        Ok(task)
    }
}

impl Drop for KeptThreads {
    fn drop(&mut self) {
        // In a forked child, this lets go of the parent's list without touching it.
        self.resting();
    }
}

#[test]
fn a_thread_at_rest_takes_the_next_task_even_after_a_panic_and_a_busy_one_does_not() {
    let threads = KeptThreads::new("kept");
    let next_id = || threads.spawn(|| thread::current().id()).unwrap().join().unwrap();
    let first = next_id();
    assert!(threads.spawn(|| panic!("planted")).unwrap().join().is_err());
    assert_eq!(next_id(), first);

    let (release, released) = channel::<()>();
    let waiting = threads.spawn(move || released.recv().is_ok()).unwrap();
    assert!(next_id() != first && !waiting.is_finished());
    release.send(()).unwrap();
    assert!(waiting.join().unwrap());
    assert_eq!(next_id(), first);
}
