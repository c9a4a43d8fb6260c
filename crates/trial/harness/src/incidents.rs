//! What all of a run's processes share: the request to stop, failures of the system, and the names to keep private.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use slidegate::Region;

use crate::privacy::{PrivateNames, without_path};

/// Each failed read is tried again to see whether the slide is damaged, so a unit keeps only its first few.
const MOST_FAILED_READS: usize = 8;

pub(crate) struct Incidents {
    stop: Arc<AtomicBool>,
    /// The slides are the user's, and what readers say of them stays out of the results.
    pub private: bool,
    private_names: Mutex<PrivateNames>,
    log: Mutex<Log>,
}

/// A read in which a worker of ours met bad data.
#[derive(PartialEq)]
pub(crate) struct FailedRead {
    pub slide: PathBuf,
    pub regions: Vec<Region>,
}

#[derive(Default)]
pub(crate) struct Log {
    /// The first thing that went wrong and was no contender's fault.
    pub system_failure: Option<String>,
    /// Messages that are for the terminal alone.
    pub withheld: BTreeSet<String>,
    pub failed_reads: Vec<FailedRead>,
}

impl Incidents {
    pub fn new(stop: Arc<AtomicBool>, private: bool) -> Self {
        Self { stop, private, private_names: Mutex::default(), log: Mutex::default() }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Marks the current unit as undone, since its results would say nothing of its contenders.
    pub fn record_system_failure(&self, why: &str) {
        self.log().system_failure.get_or_insert_with(|| why.to_owned());
    }

    pub fn record_failed_read(&self, read: FailedRead) {
        let reads = &mut self.log().failed_reads;
        if reads.len() < MOST_FAILED_READS && !reads.contains(&read) {
            reads.push(read);
        }
    }

    fn private_names(&self) -> MutexGuard<'_, PrivateNames> {
        self.private_names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the paths of the slide that the next units work on.
    pub fn set_private_paths(&self, paths: &[PathBuf]) {
        *self.private_names() = PrivateNames::of(paths);
    }

    /// What results may hold of the reason why a reader or a route does not take `slide`.
    pub fn redact_reason(&self, reason: &str, slide: &Path) -> String {
        self.redact_names(without_path(reason, slide))
    }

    /// `reason`, unless it holds a word of a private path.
    pub fn redact_names(&self, reason: String) -> String {
        let names_a_file = self.private_names().appear_in(&reason);
        if names_a_file { self.redact(reason) } else { reason }
    }

    /// What results may hold of a reader's own words, which can quote any of a slide's metadata.
    pub fn redact(&self, words: String) -> String {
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
