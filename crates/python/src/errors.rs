//! Turns the reader's errors into exceptions.

use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, create_exception};
use slidegate::{Error, ErrorKind};

use crate::fork;

create_exception!(slidegate, SlideError, PyOSError, "A slide, or a part of one, cannot be read.");
create_exception!(slidegate, DeviceError, PyRuntimeError, "The GPU cannot be used.");

/// Whether the GPU is at fault, so that no other slide would fare better.
pub fn is_of_device(error: &Error) -> bool {
    use ErrorKind::{Device, DriverTooOld, NoDevice, NoDriver, OutOfDeviceMemory};
    matches!(error.kind(), Device | DriverTooOld | NoDevice | NoDriver | OutOfDeviceMemory)
}

/// Whether memory ran out, which says nothing against the patch that met it.
pub fn is_of_memory(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::OutOfDeviceMemory)
}

/// The error's message, with the remedy that a user of the package has.
pub fn explain(error: &Error) -> String {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::LibraryMissing => {
            let remedy = match message.contains("nvImageCodec was") {
                true => "the package's extra `cu13` or `cu12`",
                false => "the package's extra `openslide`",
            };
            message.replace("`slidegate setup libraries`", remedy)
        }
        // What the driver says in a child whose parent started CUDA through another library.
        ErrorKind::Device if fork::is_child() && message.contains("CUDA_ERROR_NOT_INITIALIZED") => {
            format!("{message}: {}", fork::NO_CUDA)
        }
        _ => message,
    }
}

pub fn raise(error: Error) -> PyErr {
    let message = explain(&error);
    match error.kind() {
        ErrorKind::Request => PyValueError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        _ if is_of_device(&error) => DeviceError::new_err(message),
        _ => SlideError::new_err(message),
    }
}
