//! Makes `fork` safe at any time, for a program that calls [`before`], [`after_in_parent`] and
//! [`after_in_child`] round it. The Python package does so by itself.
//!
//! A child has only the thread that forked, so a lock that another thread held stays locked for ever. All
//! reading is therefore done inside [`reading`], and a fork waits until no thread is. The gate is made of
//! counters, because a lock would have the same problem itself.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use slidegate_core::{Error, ErrorKind, Result};

/// What a forked child is told when it asks for the GPU.
pub const NO_CUDA: &str = "CUDA cannot be used after fork: spawn the process, or read on the CPU";

static READING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

fn wait_for_none(counter: &AtomicUsize) {
    while counter.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs `work` while no fork can happen. Every read of this crate is inside it already.
///
/// Never call it while holding a lock that the forking thread needs, such as Python's GIL.
pub fn reading<T>(work: impl FnOnce() -> T) -> T {
    struct Inside;
    impl Drop for Inside {
        fn drop(&mut self) {
            IS_INSIDE.set(false);
            READING.fetch_sub(1, SeqCst);
        }
    }
    if IS_INSIDE.get() {
        return work();
    }
    loop {
        READING.fetch_add(1, SeqCst);
        let inside = Inside;
        if FORKING.load(SeqCst) == 0 {
            IS_INSIDE.set(true);
            return work();
        }
        drop(inside);
        wait_for_none(&FORKING);
    }
}

/// Waits for the reads under way, and holds back new ones.
pub fn before() {
    FORKING.fetch_add(1, SeqCst);
    wait_for_none(&READING);
}

/// Lets reads go on.
pub fn after_in_parent() {
    // If another thread registered these hooks during the fork, `before` did not run.
    _ = FORKING.try_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

/// Lets the child read.
pub fn after_in_child() {
    READING.store(0, SeqCst);
    FORKING.store(0, SeqCst);
    IS_CHILD.store(true, SeqCst);
}

/// Whether this process was forked.
pub fn is_child() -> bool {
    IS_CHILD.load(SeqCst)
}

/// A value that only the process that made it drops. In a child, that would touch threads that are gone.
pub struct Local<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Local<T> {
    /// Ties `value` to this process.
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    /// Whether another process made it.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// The value, for work on the GPU.
    pub fn for_cuda(&self) -> Result<&T> {
        if self.is_inherited() { Err(Error::new(ErrorKind::Device, NO_CUDA)) } else { Ok(self) }
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("the value is there until it is dropped")
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}
