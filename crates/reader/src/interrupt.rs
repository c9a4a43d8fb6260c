//! Lets one thread stop the long work of another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use slidegate_core::{Error, ErrorKind, Result};

/// A flag that grids and thumbnails look at between their reads. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Makes the work that watches this end soon, with an [`ErrorKind::Interrupted`] error.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Interrupted, "the work was interrupted")),
            false => Ok(()),
        }
    }
}
