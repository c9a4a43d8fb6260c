//! Makes `fork` safe at any time.
//!
//! A child has only the thread that forked, so a lock that another thread held stays locked for ever. All
//! reading is therefore done inside [`reading`], and a fork waits until no thread is. The gate is made of
//! counters, because a lock would have the same trouble itself.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;
use slidegate::{Error, ErrorKind, Result};

use crate::errors::raise;

pub const NO_CUDA: &str = "CUDA cannot be used after fork: spawn the process, or read on the CPU";

static READING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

fn wait_for_none(counter: &AtomicUsize) {
    while counter.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs `work` while no fork can happen. Never call it with the GIL, or from inside itself.
pub fn reading<T>(work: impl FnOnce() -> T) -> T {
    struct Inside;
    impl Drop for Inside {
        fn drop(&mut self) {
            READING.fetch_sub(1, SeqCst);
        }
    }
    loop {
        READING.fetch_add(1, SeqCst);
        let inside = Inside;
        if FORKING.load(SeqCst) == 0 {
            return work();
        }
        drop(inside);
        wait_for_none(&FORKING);
    }
}

/// Runs `work` without the GIL and inside the gate, and raises its error.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| reading(work)).map_err(raise)
}

#[pyfunction]
pub fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    wait_for_none(&READING);
}

#[pyfunction]
pub fn after_fork_in_parent() {
    // If another thread imported the package during the fork, `before_fork` did not run.
    _ = FORKING.try_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
}

#[pyfunction]
pub fn after_fork_in_child() {
    READING.store(0, SeqCst);
    FORKING.store(0, SeqCst);
    IS_CHILD.store(true, SeqCst);
}

pub fn is_child() -> bool {
    IS_CHILD.load(SeqCst)
}

/// A value that only the process that made it drops. In a child, that would touch threads that are gone.
pub struct Local<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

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
