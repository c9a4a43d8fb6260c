//! The process's CPU clock.

use rustix::time::{ClockId, clock_gettime};

/// The CPU seconds that all threads of this process have used so far.
pub(crate) fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
