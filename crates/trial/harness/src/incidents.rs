//! What befalls a run from outside, which every process of the run shares.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) struct Incidents {
    stop: Arc<AtomicBool>,
    /// The slides are the user's, and what readers say of them stays out of the results.
    pub private: bool,
    log: Mutex<Log>,
}

#[derive(Default)]
pub(crate) struct Log {
    /// The first thing that went wrong and was no contender's fault.
    pub mishap: Option<String>,
    /// Messages that are for the terminal alone.
    pub withheld: BTreeSet<String>,
}

impl Incidents {
    pub fn new(stop: Arc<AtomicBool>, private: bool) -> Self {
        Self { stop, private, log: Mutex::default() }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Marks the unit in hand as one that says nothing of its contenders.
    pub fn spoil(&self, why: &str) {
        self.log().mishap.get_or_insert_with(|| why.to_owned());
    }

    /// What results may hold of a reader's own words, which can quote any of a slide's metadata.
    pub fn screen(&self, words: String) -> String {
        if !self.private || words.is_empty() {
            return words;
        }
        self.log().withheld.insert(words);
        "the reader's message is left out, as it may quote the slide (--disclose keeps it)".to_owned()
    }

    /// What has happened since the last call.
    pub fn take(&self) -> Log {
        std::mem::take(&mut self.log())
    }
}
