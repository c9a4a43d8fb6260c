//! The numbers in JPEG 2000's boxes and marker segments.

use slidegate_core::{Error, Result};

pub(crate) fn truncated() -> Error {
    Error::malformed("the JPEG 2000 stream is truncated")
}

/// The big-endian number of `len` bytes at `at`.
pub(crate) fn number(bytes: &[u8], at: usize, len: usize) -> Result<u64> {
    let field = bytes.get(at..at + len).ok_or_else(truncated)?;
    Ok(field.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}
