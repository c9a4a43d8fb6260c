//! The size of OpenSlide's tile cache when the caller sets none.
//!
//! A program that runs OpenSlide in many processes has a cache in each. Our threads get as much between them, so a
//! process that reads one patch at a time, such as a `DataLoader`'s worker, holds no more than OpenSlide would.

use parking_lot::Mutex;

/// OpenSlide's own default.
pub(crate) const USUAL_CACHE_BYTES: usize = 32 << 20;
/// The cache grows no more past this many threads.
const MOST_THREADS: usize = 32;

/// The threads of one process that are inside OpenSlide.
struct Threads {
    process: u32,
    now: usize,
    most: usize,
}

static THREADS: Mutex<Threads> = Mutex::new(Threads { process: 0, now: 0, most: 0 });

/// Counts its thread as reading while it lives.
pub(crate) struct Reading {
    pub cache_bytes: usize,
}

impl Reading {
    pub fn start() -> Self {
        let (mut threads, process) = (THREADS.lock(), std::process::id());
        if threads.process != process {
            *threads = Threads { process, now: 0, most: 0 };
        }
        threads.now += 1;
        threads.most = threads.most.max(threads.now).min(MOST_THREADS);
        // A cache cannot be resized, only replaced, so it doubles.
        Self { cache_bytes: USUAL_CACHE_BYTES << threads.most.ilog2() }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        THREADS.lock().now -= 1;
    }
}

#[test]
fn the_cache_follows_the_most_threads_that_have_read_at_once() {
    let mebibytes = |threads: usize| {
        let readings: Vec<_> = (0..threads).map(|_| Reading::start()).collect();
        readings[threads - 1].cache_bytes >> 20
    };
    assert_eq!([1, 1, 3, 1, 16, 200].map(mebibytes), [32, 32, 64, 64, 512, 1024]);
}
