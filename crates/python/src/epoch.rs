//! One epoch of a loader, read ahead on threads that never touch Python.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use slidegate::{Corner, LoaderBatch, Pixels};

use crate::errors::raise;
use crate::fork::{Local, PATIENCE};
use crate::form;
use crate::memory::{DeviceMemory, HostMemory};
use crate::training::{int64_bytes, state_text};

/// A batch, with its arrays as bytes.
#[pyclass(frozen, get_all, module = "slidegate._native")]
pub struct RawBatch {
    memory: Py<PyAny>,
    slides: Py<PyByteArray>,
    rows: Py<PyByteArray>,
    labels: Option<Py<PyByteArray>>,
    corners: Py<PyByteArray>,
    turns: Py<PyByteArray>,
    decoded_by: String,
}

impl RawBatch {
    fn new(py: Python<'_>, batch: LoaderBatch) -> PyResult<Self> {
        let turns: Vec<_> = batch.turns.iter().map(|turn| turn.bits()).collect();
        let indexes = |indexes: &[usize]| int64_bytes(py, indexes.iter().map(|&index| index as i64)).unbind();
        Ok(Self {
            memory: match batch.pixels {
                Pixels::Host(host) => HostMemory::new(host).into_py_any(py)?,
                Pixels::Device(buffer) => DeviceMemory::new(buffer).into_py_any(py)?,
            },
            slides: indexes(&batch.slides),
            rows: indexes(&batch.rows),
            labels: batch.labels.map(|labels| int64_bytes(py, labels.into_iter().map(i64::from)).unbind()),
            corners: form::corner_bytes(py, &batch.corners).unbind(),
            turns: PyByteArray::new(py, &turns).unbind(),
            decoded_by: batch.stats.tiles.label(),
        })
    }
}

/// The fields of the package's `Skipped`.
#[derive(IntoPyObject)]
struct SkippedFields {
    slide: usize,
    coordinates: Option<(i64, i64)>,
    reason: String,
    count: usize,
}

/// The consumer's end of an epoch. The package keeps it until it is finished, so dropping it never waits.
#[pyclass(frozen, module = "slidegate._native")]
pub struct Epoch {
    epoch: Local<Mutex<slidegate::Epoch>>,
    is_stopped: AtomicBool,
}

impl Epoch {
    pub fn new(epoch: slidegate::Epoch) -> Self {
        Self { epoch: Local::new(Mutex::new(epoch)), is_stopped: AtomicBool::new(false) }
    }

    /// The epoch, once no other thread waits on it. In a forked child it is `None` if a thread of the parent did.
    fn lock(&self, py: Python<'_>) -> Option<MutexGuard<'_, slidegate::Epoch>> {
        loop {
            match self.epoch.try_lock() {
                None if !self.epoch.is_inherited() => {
                    py.detach(|| std::thread::sleep(Duration::from_micros(200)))
                }
                guard => return guard,
            }
        }
    }
}

#[pymethods]
impl Epoch {
    fn next(&self, py: Python<'_>) -> PyResult<Option<RawBatch>> {
        if self.epoch.is_inherited() {
            return Err(PyRuntimeError::new_err(
                "this epoch began before fork: iterate over the loader again",
            ));
        }
        // A batch that is ready is taken without giving up the GIL, which can take milliseconds to get back.
        // Holding it also keeps any other thread from forking.
        loop {
            let polled = self.epoch.try_lock().map_or(Poll::Pending, |mut epoch| epoch.poll(Duration::ZERO));
            if self.is_stopped.load(Ordering::Relaxed) {
                return Err(PyRuntimeError::new_err("the loader was closed during this epoch"));
            }
            if let Poll::Ready(next) = polled {
                return next.transpose().map_err(raise)?.map(|batch| RawBatch::new(py, batch)).transpose();
            }
            py.detach(|| self.epoch.lock().wait(PATIENCE));
            py.check_signals()?;
        }
    }

    /// Lets no more reads begin.
    fn stop(&self, py: Python<'_>) {
        self.is_stopped.store(true, Ordering::Relaxed);
        if let Some(mut epoch) = self.lock(py).filter(|_| !self.epoch.is_inherited()) {
            epoch.stop();
        }
    }

    /// Whether every thread has ended, and every slide is closed.
    fn is_finished(&self) -> bool {
        self.epoch.is_inherited() || self.epoch.try_lock().is_some_and(|epoch| epoch.is_finished())
    }

    fn state(&self, py: Python<'_>) -> Option<String> {
        self.lock(py).map(|epoch| state_text(&epoch.state()))
    }

    fn depth(&self, py: Python<'_>) -> usize {
        self.lock(py).map_or(0, |epoch| epoch.depth())
    }

    fn read_ahead(&self, py: Python<'_>) -> (usize, usize) {
        let ahead = self.lock(py).map(|epoch| epoch.read_ahead()).unwrap_or_default();
        (ahead.reading, ahead.ready)
    }

    fn skipped(&self, py: Python<'_>) -> Vec<SkippedFields> {
        let fields = |skipped: slidegate::Skipped| SkippedFields {
            slide: skipped.slide,
            coordinates: skipped.corner.map(|[x, y]: Corner| (x, y)),
            reason: skipped.reason,
            count: skipped.count,
        };
        self.lock(py).map(|epoch| epoch.skipped()).unwrap_or_default().into_iter().map(fields).collect()
    }

    fn skipped_corners<'py>(&self, py: Python<'py>, slide: usize) -> Bound<'py, PyByteArray> {
        let corners = self.lock(py).map(|epoch| epoch.skipped_corners(slide)).unwrap_or_default();
        form::corner_bytes(py, &corners)
    }
}
