//! Learns whether reads from a file system wait for storage, or only copy from the page cache.
//!
//! A read that copies is cheapest on the thread that wants the bytes, and one that waits belongs on a thread of
//! its own. Only some file systems can be asked which it will be, so the recent reads are taken as the guide.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Longer than copying a few tiles takes.
const SUSPICIOUS: Duration = Duration::from_micros(150);
/// A read that waited adds this much to the score and any other takes 1 away, so the score rises when more than
/// one read in 33 waits.
const WAITED: u32 = 32;
const SLOW_FROM: u32 = 2 * WAITED + 1;
const HIGHEST: u32 = 16 * WAITED;
/// Where reads have long been waiting, each thread observes one in so many.
const SAMPLED: u32 = 8;

thread_local! {
    static READS: Cell<u32> = const { Cell::new(0) };
}

/// How often the calling thread has gone to sleep. Losing its core to another thread does not count.
#[allow(unsafe_code)]
fn sleeps() -> i64 {
    // SAFETY: `rusage` is plain integers, and the pointer is to a local.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw
    }
}

/// The recent reads of one file system.
#[derive(Debug, Default)]
pub(crate) struct Latency {
    score: AtomicU32,
}

impl Latency {
    pub fn of_device(device: u64) -> &'static Self {
        static DEVICES: Mutex<BTreeMap<u64, &'static Latency>> = Mutex::new(BTreeMap::new());
        DEVICES.lock().entry(device).or_insert_with(|| Box::leak(Box::default()))
    }

    pub fn is_slow(&self) -> bool {
        self.score.load(Relaxed) >= SLOW_FROM
    }

    /// Runs one read, and notes whether it waited.
    pub fn observe<T>(&self, read: impl FnOnce() -> T) -> T {
        if self.score.load(Relaxed) > HIGHEST / 2
            && !READS.replace(READS.get().wrapping_add(1)).is_multiple_of(SAMPLED)
        {
            return read();
        }
        // Counting sleeps takes two system calls, so the clock alone raises the first suspicion.
        let sleeps_before = (self.score.load(Relaxed) > 0).then(sleeps);
        let started = Instant::now();
        let result = read();
        let took = started.elapsed();
        let waited = took > SUSPICIOUS / 3 && sleeps_before.is_some_and(|before| sleeps() > before);
        let step = |score: u32| match score {
            _ if waited => Some((score + WAITED).min(HIGHEST)),
            0 => (took > SUSPICIOUS).then_some(WAITED),
            _ => Some(score - 1),
        };
        _ = self.score.try_update(Relaxed, Relaxed, step);
        result
    }
}

#[test]
fn reads_that_sleep_are_slow_and_reads_that_only_take_long_are_not() {
    let latency = Latency::default();
    for _ in 0..20 {
        let started = Instant::now();
        latency.observe(|| while started.elapsed() < 2 * SUSPICIOUS {});
    }
    assert!(!latency.is_slow());
    (0..4).for_each(|_| latency.observe(|| std::thread::sleep(2 * SUSPICIOUS)));
    assert!(latency.is_slow());
    (0..HIGHEST).for_each(|_| latency.observe(|| ()));
    assert!(!latency.is_slow());
}
