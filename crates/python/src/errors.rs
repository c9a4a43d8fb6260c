//! Turns the reader's errors into exceptions.

use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::{PyErr, create_exception};
use slidegate::{Cause, Error, ErrorClass, ErrorKind, fork};

create_exception!(slidegate, SlideError, PyOSError, "A slide, or a part of one, cannot be read.");
create_exception!(
    slidegate,
    StorageError,
    SlideError,
    "Storage failed, or a file changed while it was open. It says nothing against the slide."
);
create_exception!(slidegate, DeviceError, PyRuntimeError, "The GPU cannot be used.");

/// What the driver answers in a child whose parent started CUDA through another library.
const CUDA_ERROR_NOT_INITIALIZED: u32 = 3;

/// The error's message, with the remedy that a user of the package has.
pub fn explain(error: &Error) -> String {
    match error.known_cause() {
        Some(Cause::NoOpenSlide) => format!("{error}; in Python, install the package's extra `openslide`"),
        Some(Cause::NoNvImageCodec) => {
            format!("{error}; in Python, install the package's extra `cu13` or `cu12`")
        }
        Some(Cause::Cuda(CUDA_ERROR_NOT_INITIALIZED)) if fork::is_child() => {
            format!("{error}: {}", fork::NO_CUDA)
        }
        _ => error.to_string(),
    }
}

pub fn raise(error: Error) -> PyErr {
    use ErrorKind::{Changed, Device, DriverTooOld, Io, NoDevice, NoDriver, OutOfDeviceMemory};
    let message = explain(&error);
    match (error.kind(), error.class(), error.known_cause()) {
        (ErrorKind::Request, ..) => PyValueError::new_err(message),
        (ErrorKind::OutOfMemory, ..) => PyMemoryError::new_err(message),
        (Device | DriverTooOld | NoDevice | NoDriver | OutOfDeviceMemory, ..) => {
            DeviceError::new_err(message)
        }
        // Python picks the subclass, such as `FileNotFoundError`, by the number.
        (Io, ErrorClass::Caller, Some(Cause::Os(errno))) => PyOSError::new_err((errno, message)),
        (Io, ErrorClass::System, Some(Cause::Os(errno))) => StorageError::new_err((errno, message)),
        (Io | Changed, ErrorClass::System, _) => StorageError::new_err(message),
        _ => SlideError::new_err(message),
    }
}

/// For an argument that is wrong whatever the kind of its error.
pub fn bad_argument(error: Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}
