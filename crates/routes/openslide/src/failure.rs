//! Tells whether the slide or the system is at fault when OpenSlide fails. Its errors are only text.

use std::io;
use std::path::PathBuf;

use slidegate_core::{Error, ErrorClass, Result};

/// What a failing disk, mount or host answers. No call that OpenSlide expects to fail gives one of these.
const SYSTEM_FAILURES: [i32; 10] = [
    libc::ECONNABORTED,
    libc::ECONNRESET,
    libc::EHOSTDOWN,
    libc::EIO,
    libc::EMFILE,
    libc::ENFILE,
    libc::ENOMEM,
    libc::ENOTCONN,
    libc::ESTALE,
    libc::ETIMEDOUT,
];

#[allow(unsafe_code)]
fn set_errno(errno: i32) {
    // SAFETY: the function gives the address of this thread's `errno`, which lives as long as the thread.
    unsafe { *libc::__errno_location() = errno }
}

/// Runs `call`, which enters OpenSlide on this thread, and fails if a system call in it failed last.
///
/// That holds even if `call` succeeds: OpenSlide passes over a file or a format that it fails to read while it
/// opens a slide. The allocator has other ways to find memory, so `ENOMEM` counts only beside an error.
pub(crate) fn watch_errno<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    set_errno(0);
    let result = call();
    let cause = io::Error::last_os_error();
    match (cause.raw_os_error().filter(|errno| SYSTEM_FAILURES.contains(errno)), result) {
        (Some(_), Err(error)) if error.is_bad_data() => Err(Error::io(error, cause)),
        (Some(errno), Ok(_)) if errno != libc::ENOMEM => {
            Err(Error::io("a system call failed in OpenSlide", cause))
        }
        (_, result) => result,
    }
}

/// Leaves `error` as bad data only if each of the slide's `files` can be opened and read now.
pub(crate) fn classify(error: Error, files: &[PathBuf]) -> Error {
    if !error.is_bad_data() {
        return error;
    }
    let probe = |file: &PathBuf| {
        let source = slidegate_storage::open(file)?;
        source.read_at(0, &mut [0][..source.size().min(1) as usize])
    };
    match files.iter().try_for_each(probe) {
        Ok(()) => error,
        Err(failure) => failure.with_class(ErrorClass::System).context(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_system_call_decides_the_class() {
        let class = |errno, result: Result<()>| {
            let call = || {
                set_errno(errno);
                result
            };
            watch_errno(call).err().map(|error| error.class())
        };
        let refusal = || Err(crate::refused("cannot read the tile"));
        assert_eq!(class(libc::EIO, refusal()), Some(ErrorClass::System));
        assert_eq!(class(libc::ESTALE, Ok(())), Some(ErrorClass::System));
        assert_eq!(class(libc::ENOENT, refusal()), Some(ErrorClass::Data));
        assert_eq!(class(libc::ENOMEM, Ok(())), None);
        set_errno(libc::EIO);
        assert!(watch_errno(refusal).unwrap_err().is_bad_data(), "an earlier failure does not count");
    }
}
