//! Tries a system call again when its failure may pass.

use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;

/// The pause before each further try.
const PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(20), Duration::from_millis(200), Duration::from_secs(1)];

/// What network mounts, busy hosts and full descriptor tables answer for a moment.
const PASSING: [Errno; 12] = [
    Errno::AGAIN,
    Errno::BUSY,
    Errno::CONNABORTED,
    Errno::CONNRESET,
    Errno::INTR,
    Errno::IO,
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOMEM,
    Errno::NOTCONN,
    Errno::STALE,
    Errno::TIMEDOUT,
];

fn may_pass(cause: &io::Error) -> bool {
    Errno::from_io_error(cause).is_some_and(|errno| PASSING.contains(&errno))
}

/// Runs `call`, which works on `path`, until it succeeds, fails for good, or has been tried five times.
#[cfg_attr(not(feature = "faults"), allow(unused_variables))]
pub(crate) fn retry<T>(path: &Path, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    #[cfg(feature = "faults")]
    let mut injected = crate::faults::next(path);
    let mut pauses = PAUSES.into_iter();
    loop {
        #[cfg(feature = "faults")]
        let result = injected.take_failure().and_then(|()| call());
        #[cfg(not(feature = "faults"))]
        let result = call();
        let pause = match &result {
            Err(cause) if may_pass(cause) => pauses.next(),
            _ => None,
        };
        let Some(pause) = pause else { return result };
        #[cfg(feature = "faults")]
        let pause = injected.shorten(pause);
        std::thread::sleep(pause);
    }
}
