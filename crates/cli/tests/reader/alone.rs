//! Runs a test in a process of its own, so that it can set limits and can die.
#![allow(unsafe_code)]

use std::process::Command;

/// Calls `body` in a child that runs only the calling test, and fails with the child's last words if it does.
pub fn alone(body: impl FnOnce()) {
    const CHILD: &str = "SLIDEGATE_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return body();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args([&name, "--exact", "--nocapture"]).env(CHILD, "1").output().unwrap();
    let (said, log) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let lines: Vec<_> = log.lines().collect();
    let last_words = lines[lines.len().saturating_sub(12)..].join("\n");
    assert!(output.status.success() && said.contains(" 1 passed"), "{}\n{last_words}", output.status);
    print!("{said}");
}

/// Sets the soft limit of a resource.
pub fn cap(resource: libc::__rlimit_resource_t, most: u64) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take a pointer to a local.
    unsafe {
        assert_eq!(libc::getrlimit(resource, &mut limit), 0);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, ..limit }), 0);
    }
}

/// Has the process killed after `seconds` more of CPU time, or after ten times that on the clock.
pub fn watchdog(seconds: u32) {
    // SAFETY: `clock_gettime` takes a pointer to a local, and `alarm` takes none.
    let used = unsafe {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time);
        libc::alarm(10 * seconds);
        time.tv_sec as u64
    };
    cap(libc::RLIMIT_CPU, used + 1 + u64::from(seconds));
}
