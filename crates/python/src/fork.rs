//! Runs the reader without the GIL, and tells it of forks.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
pub use slidegate::fork::Local;
use slidegate::{Interrupt, Result, fork};

use crate::errors::raise;

/// How long a waiting thread goes without looking for Ctrl-C.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Runs `work` without the GIL and while no fork can happen, and raises its error.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| fork::reading(work)).map_err(raise)
}

/// Runs long `work` on a thread of its own, and interrupts it when a signal's handler raises.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&Interrupt) -> Result<T> + Send,
) -> PyResult<T> {
    let (interrupt, (outbox, inbox)) = (&Interrupt::default(), channel());
    let inbox = Mutex::new(inbox);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, move || _ = outbox.send(interrupt.watch(|| work(interrupt))))?;
        let result = loop {
            match py.detach(|| inbox.lock().recv_timeout(PATIENCE)) {
                Err(RecvTimeoutError::Timeout) => match py.check_signals() {
                    Ok(()) => {}
                    Err(signal) => break Some(Err(signal)),
                },
                result => break result.ok().map(|result| result.map_err(raise)),
            }
        };
        interrupt.raise();
        if let Err(panic) = py.detach(|| thread.join()) {
            std::panic::resume_unwind(panic);
        }
        result.expect("a thread that does not panic sends its result")
    })
}

/// A read of a file object that is under way needs the GIL to end.
#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    py.detach(fork::before);
}

#[pyfunction]
pub fn after_fork_in_parent() {
    fork::after_in_parent();
}

#[pyfunction]
pub fn after_fork_in_child() {
    fork::after_in_child();
}
