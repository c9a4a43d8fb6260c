//! Calls of decoding libraries that report a refused allocation as they do damage.

use errno::{Errno, errno, set_errno};
use slidegate_core::{Codec, Error, ErrorKind, Result};

/// Runs `decode`. If it fails and the allocator has refused memory meanwhile, the tile is not blamed.
pub(crate) fn call<T>(codec: Codec, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    set_errno(Errno(0));
    decode().map_err(|error| match std::io::Error::from(errno()).kind() {
        std::io::ErrorKind::OutOfMemory => Error::new(
            ErrorKind::OutOfMemory,
            format!("out of memory: the system refused the {codec} decoder"),
        ),
        _ => error,
    })
}
