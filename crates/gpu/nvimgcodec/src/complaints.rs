//! Turns the library's statuses and log into errors.
//!
//! A tile's status is the same whether the library cannot read the tile or the GPU had no room for it. Only the log
//! tells them apart, on the thread that met the failure. Tiles are checked for damage before the library sees them,
//! so one that it cannot read is left to another decoder, and is never called corrupt on its word.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};

use slidegate_core::{Error, ErrorKind, Result};

use crate::sys;

/// The first messages give the cause, and the later ones what came of it.
const MOST_MESSAGES: usize = 3;
/// What release 0.9 logs when the fault is not the tile's, most telling first.
const NOT_THE_TILE: [(&str, ErrorKind); 5] = [
    ("allocator failure", ErrorKind::OutOfDeviceMemory),
    ("CUDA error #2 ", ErrorKind::OutOfDeviceMemory),
    ("CUDA error", ErrorKind::Device),
    ("Could not create nvjpeg decoder", ErrorKind::Device),
    ("Could not create nvjpeg2k decoder", ErrorKind::Device),
];

thread_local! {
    static MESSAGES: RefCell<Vec<String>> = RefCell::default();
}

pub(crate) unsafe extern "C" fn keep_message(
    _: c_int,
    _: c_int,
    data: *const sys::DebugMessage,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the library passes null, or a message that is valid for the length of this call.
    if let Some(text) = unsafe {
        data.as_ref().filter(|data| !data.message.is_null()).map(|data| CStr::from_ptr(data.message))
    } {
        let text = text.to_string_lossy().trim().replace('\n', " ");
        let _ = MESSAGES.try_with(|messages| {
            let mut messages = messages.borrow_mut();
            if messages.len() < MOST_MESSAGES && !messages.contains(&text) {
                messages.push(text);
            }
        });
    }
    0
}

/// Takes what the library has logged on this thread, ready to append to a message.
fn complaint() -> String {
    let messages = MESSAGES.take();
    if messages.is_empty() { String::new() } else { format!(" ({})", messages.join("; ")) }
}

fn failure(kind: ErrorKind, step: &str, status: &str, complaint: &str) -> Error {
    let what = if kind == ErrorKind::OutOfDeviceMemory { "ran out of device memory" } else { "failed" };
    Error::new(kind, format!("nvImageCodec {what} while {step}, with status {status}{complaint}"))
}

pub(crate) fn check(step: &str, status: sys::Status) -> Result<()> {
    if status == sys::SUCCESS {
        return Ok(());
    }
    let short = sys::ALLOCATOR_FAILURES.contains(&status);
    let kind = if short { ErrorKind::OutOfDeviceMemory } else { ErrorKind::Device };
    Err(failure(kind, step, &status.to_string(), &complaint()))
}

fn refusal(status: impl std::fmt::LowerHex, complaint: &str) -> Error {
    let message = format!("nvImageCodec could not decode it: status {status:#x}{complaint}");
    Error::new(ErrorKind::CodecUnsupported, message)
}

/// The outcome of making a decoder, which is `CodecUnsupported` if the GPU lacks the back end.
pub(crate) fn judge_backend(status: sys::Status) -> Result<()> {
    match status {
        sys::ARCH_MISMATCH => {
            let message = format!("nvImageCodec has no decoder of that kind for this GPU{}", complaint());
            Err(Error::new(ErrorKind::CodecUnsupported, message))
        }
        _ => check("making a decoder", status),
    }
}

/// A tile's outcome of parsing, or an error for the call if the tile is not the cause.
pub(crate) fn judge_header(status: sys::Status) -> Result<Result<()>> {
    if sys::REFUSED_STREAMS.contains(&status) {
        return Ok(Err(refusal(status, &complaint())));
    }
    check("parsing the tile", status).map(Ok)
}

/// Each tile's outcome, or one error for the call if the GPU is at fault.
pub(crate) fn judge(statuses: &[u32]) -> Result<Vec<Result<()>>> {
    let complaint = complaint();
    let fault = NOT_THE_TILE.iter().find(|(words, _)| complaint.contains(words));
    let outcome = |&status: &u32| match (status, fault) {
        (sys::PROCESSED, _) => Ok(Ok(())),
        (_, Some(&(_, kind))) => Err(failure(kind, "decoding", &format!("{status:#x}"), &complaint)),
        (_, None) => Ok(Err(refusal(status, &complaint))),
    };
    statuses.iter().map(outcome).collect()
}
