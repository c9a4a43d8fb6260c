//! A slide in a Python file object.
//!
//! The reader's threads never take the GIL. They queue their reads here, and the Python thread that called the
//! reader carries them out while it waits. A fork can catch the queue locked, so a child opens the slide anew.

use std::collections::VecDeque;
use std::fmt;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use slidegate::{Backend, Error, ErrorKind, Interrupt, Result, Source, SourceId};

use crate::errors::raise;
use crate::fork::PATIENCE;

struct Wanted {
    offset: u64,
    len: usize,
    reply: Sender<Vec<u8>>,
}

#[derive(Default)]
struct Queue {
    wanted: Mutex<VecDeque<Wanted>>,
    changed: Condvar,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Wanted>> {
        self.wanted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next read, unless none comes soon or `is_done` first.
    fn next(&self, is_done: impl Fn() -> bool) -> Option<Wanted> {
        let waited =
            self.changed.wait_timeout_while(self.lock(), PATIENCE, |wanted| wanted.is_empty() && !is_done());
        waited.unwrap_or_else(PoisonError::into_inner).0.pop_front()
    }
}

struct Queued(Arc<Queue>);

impl fmt::Debug for Queued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a file object")
    }
}

impl Backend for Queued {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        Interrupt::check_watched()?;
        let (len, (reply, inbox)) = (parts.iter().map(|part| part.len()).sum(), channel());
        self.0.lock().push_back(Wanted { offset, len, reply });
        self.0.changed.notify_all();
        let bytes = inbox.recv().map_err(|_| Error::new(ErrorKind::Io, "the file object failed"))?;
        if bytes.len() != len {
            let message = format!("the file object gave {} of {len} bytes at offset {offset}", bytes.len());
            return Err(Error::new(ErrorKind::Io, message));
        }
        slidegate_core::scatter(&bytes, parts);
        Ok(())
    }

    /// A file object has no version.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    fn is_slow(&self) -> bool {
        true
    }

    /// Its reads are made one at a time, so any gap that the fetch stage can afford is worth saving one.
    fn request_cost(&self) -> Option<u64> {
        Some(u64::MAX)
    }
}

pub struct FileObject {
    /// The package's `FileObject.read`.
    read: Py<PyAny>,
    queue: Arc<Queue>,
}

impl FileObject {
    /// Also gives the source, which can be read only during [`Self::serve`].
    pub fn new(read: Py<PyAny>, size: u64) -> (Self, Source) {
        let queue = Arc::<Queue>::default();
        let id = SourceId::of(&(Arc::as_ptr(&queue), std::time::Instant::now()));
        (Self { read, queue: queue.clone() }, Source::new(Box::new(Queued(queue)), size, id))
    }

    fn carry_out(&self, py: Python<'_>, wanted: &Wanted) -> PyResult<()> {
        let bytes: PyBackedBytes = self.read.bind(py).call1((wanted.offset, wanted.len))?.extract()?;
        _ = wanted.reply.send(bytes.to_vec());
        Ok(())
    }

    /// Runs `work` on a thread of its own, and makes its reads on this one. An exception of the file object, or
    /// of a signal's handler, ends the work and is raised as it is.
    pub fn serve<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Interrupt) -> Result<T> + Send,
    ) -> PyResult<T> {
        let (interrupt, done, queue) = (&Interrupt::default(), &Interrupt::default(), &*self.queue);
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || {
                let result = interrupt.watch(|| work(interrupt));
                let _unseen = queue.lock();
                done.raise();
                queue.changed.notify_all();
                result
            })?;
            let (is_done, mut raised) = (|| done.check().is_err() || thread.is_finished(), Ok(()));
            while !is_done() {
                let wanted = py.detach(|| queue.next(is_done));
                // After an exception the reads are still taken, and dropped, so that no thread is left waiting.
                raised = raised.and_then(|()| py.check_signals());
                if let (Some(wanted), true) = (wanted, raised.is_ok()) {
                    raised = self.carry_out(py, &wanted);
                }
                if raised.is_err() {
                    interrupt.raise();
                }
            }
            let result = py.detach(|| thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            raised.and_then(|()| result.map_err(raise))
        })
    }
}
