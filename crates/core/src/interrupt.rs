//! Lets one thread stop the long work of another.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, ErrorKind, Result};

thread_local! {
    static WATCHED: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// A flag that grids and thumbnails look at between their reads, and that ends a wait for a server. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Makes the work that watches this end soon, with an [`ErrorKind::Interrupted`] error.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Fails once it has been raised.
    pub fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Interrupted, "the work was interrupted")),
            false => Ok(()),
        }
    }

    /// Runs `work` so that raising this ends its waits for servers, also on the threads that help with it.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Interrupt>);
        impl Drop for Restore {
            fn drop(&mut self) {
                WATCHED.set(self.0.take());
            }
        }
        let _outer = Restore(WATCHED.replace(Some(self.clone())));
        work()
    }

    /// The one that this thread is inside [`Self::watch`] of.
    pub fn watched() -> Option<Self> {
        WATCHED.with_borrow(Clone::clone)
    }

    /// Fails if this thread watches one that has been raised.
    pub fn check_watched() -> Result<()> {
        WATCHED.with_borrow(|watched| watched.as_ref().map_or(Ok(()), Self::check))
    }
}
