//! Tries a request again, with ever longer pauses and ever more patience, until the timeout.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slidegate_core::{Interrupt, Result};

use super::failure::Failure;
use super::socket::{GLANCE, PATIENCE};

/// A first try is given up after this many usual latencies: a stalled request holds up its whole batch.
const LATENCIES_OF_PATIENCE: u32 = 10;
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// The patience with a server whose latency is not known yet.
const FIRST_PATIENCE: Duration = Duration::from_secs(4);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

#[derive(Debug, Default)]
struct History {
    /// A running mean of the time to a reply's first byte.
    latency: Option<Duration>,
    answered: Option<Instant>,
    /// When a request used up its timeout while no other was answered.
    went_silent: Option<Instant>,
}

/// What is known of one server or bucket, and how long the caller will wait for it.
#[derive(Clone, Debug)]
pub(super) struct Retries {
    history: Arc<Mutex<History>>,
    timeout: Duration,
}

fn sleep(pause: Duration) -> Result<()> {
    let end = Instant::now() + pause;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        Interrupt::check_watched()?;
        std::thread::sleep(left.min(GLANCE));
    }
    Ok(())
}

/// Between half and all of `pause`, so that requests that failed together do not come back together.
fn jittered(pause: Duration) -> Duration {
    pause / 2 + pause / 512 * u32::from(RandomState::new().hash_one(()) as u8)
}

impl Retries {
    pub fn new(server: &str, timeout: Duration) -> Self {
        static SERVERS: Mutex<BTreeMap<String, Arc<Mutex<History>>>> = Mutex::new(BTreeMap::new());
        Self { history: SERVERS.lock().entry(server.to_owned()).or_default().clone(), timeout }
    }

    pub fn latency(&self) -> Option<Duration> {
        self.history.lock().latency
    }

    /// Notes that a reply's first byte came after `latency`.
    pub fn note_answer(&self, latency: Duration) {
        let mut history = self.history.lock();
        let mean = history.latency.map_or(latency, |mean| (mean * 15 + latency) / 16);
        *history = History { latency: Some(mean), answered: Some(Instant::now()), went_silent: None };
    }

    /// Runs `request` until it succeeds, fails for good, or has been waited for as long as the timeout.
    pub fn run<T>(&self, mut request: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        let (latency, went_silent) = {
            let history = self.history.lock();
            (history.latency, history.went_silent)
        };
        let mut patience =
            latency.map_or(FIRST_PATIENCE, |latency| (latency * LATENCIES_OF_PATIENCE).max(LEAST_PATIENCE));
        // Requests that were queued behind one that timed out get one try, or their timeouts would add up.
        let is_down = went_silent.is_some_and(|since| since.elapsed() < self.timeout);
        let mut left = if is_down { patience.min(self.timeout) / 2 } else { self.timeout };
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        for tries in 1.. {
            Interrupt::check_watched()?;
            PATIENCE.set(patience.min(left));
            let begun = Instant::now();
            let failure = match request() {
                Err(failure) if failure.may_pass() => failure,
                done => return done,
            };
            // The time that a long reply spent arriving was no wait.
            let waited = begun.elapsed().min(patience);
            patience = patience.max(waited * 2);
            let this_pause = jittered(pause);
            left = left.saturating_sub(waited + this_pause);
            if left.is_zero() || is_down {
                let mut history = self.history.lock();
                if !is_down && history.answered.is_none_or(|answered| answered.elapsed() > self.timeout / 2) {
                    history.went_silent = Some(Instant::now());
                }
                let (seconds, tries) = (started.elapsed().as_secs_f32(), plural(tries));
                return Err(Failure::system(format!("{failure}; gave up after {tries} in {seconds:.1} s")));
            }
            sleep(this_pause)?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        unreachable!("the pauses use up the timeout")
    }
}

fn plural(tries: u64) -> String {
    if tries == 1 { "1 try".to_owned() } else { format!("{tries} tries") }
}
