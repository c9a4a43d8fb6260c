//! Pixels that Rust owns and Python borrows.
#![allow(unsafe_code)]

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use slidegate::{DeviceBuffer, Result};

use crate::dlpack;
use crate::fork::{Local, detached};

/// A batch on the host. NumPy borrows it by its address.
#[pyclass(frozen, module = "slidegate._native")]
pub struct HostMemory {
    #[pyo3(get)]
    address: usize,
    _bytes: Vec<u8>,
}

impl HostMemory {
    pub fn new(mut bytes: Vec<u8>) -> Self {
        Self { address: bytes.as_mut_ptr() as usize, _bytes: bytes }
    }
}

/// A buffer of a GPU's pool. It goes back when this and every tensor that was made from it are gone.
#[pyclass(frozen, module = "slidegate._native")]
pub struct DeviceMemory {
    #[pyo3(get)]
    address: u64,
    buffer: Arc<Local<Mutex<DeviceBuffer>>>,
}

impl DeviceMemory {
    pub fn new(buffer: DeviceBuffer) -> Self {
        Self { address: buffer.address(), buffer: Arc::new(Local::new(Mutex::new(buffer))) }
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, DeviceBuffer>> {
        self.buffer.for_cuda().map(Mutex::lock)
    }
}

#[pymethods]
impl DeviceMemory {
    fn hand_to(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: the package passes only streams that last as long as the process.
        let hand = |buffer: &mut DeviceBuffer| unsafe { buffer.hand_to(stream) };
        // This never blocks, and getting the GIL back from another thread can take milliseconds.
        match self.buffer.for_cuda().ok().and_then(Mutex::try_lock) {
            Some(mut buffer) => hand(&mut buffer).map_err(crate::errors::raise),
            None => detached(py, || hand(&mut *self.lock()?)),
        }
    }

    fn hand_to_transient(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: the package's user vouches for the stream, for the length of this call.
        detached(py, || unsafe { self.lock()?.hand_to_transient(stream) })
    }

    fn expose(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.lock()?.expose())
    }

    fn download(&self, py: Python<'_>, len: usize) -> PyResult<HostMemory> {
        detached(py, || {
            let mut host = slidegate_core::memory::zeroed(len)?;
            self.lock()?.download(0, &mut host).map(|()| HostMemory::new(host))
        })
    }

    fn capsule<'py>(
        &self,
        py: Python<'py>,
        gpu: i32,
        shape: [i64; 4],
        half: bool,
        versioned: bool,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let array = dlpack::Array { address: self.address, gpu, shape, half };
        dlpack::export(py, array, self.buffer.clone(), versioned)
    }
}
