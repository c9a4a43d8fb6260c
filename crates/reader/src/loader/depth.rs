//! Finds how many batches to read at once, and for how many more to fetch the bytes.
//!
//! While a batch waits for the GPU or for storage its cores are idle, and another batch could use them. So the
//! depth rises when the consumer has to wait while cores are idle. It falls when the batches compete for cores,
//! and it stays where it is while the consumer finds its batches ready.
//!
//! Fetching goes further ahead for as long as batches find that their bytes have not arrived. So its depth follows
//! a server's latency, and is none for other storage.

use super::fetch_ahead::Arrival;

/// Enough for fetching, decoding and the consumer to overlap.
const USUAL: usize = 3;
const MOST: usize = 32;
/// Each batch that is fetched ahead has a thread that waits for it.
const MOST_FETCHED: usize = 128;
/// Fetching ahead takes at most one part in so many of the memory budget.
const FETCHING_SHARE: usize = 4;

pub(super) struct DepthTuner {
    depth: usize,
    budget: usize,
    /// The most memory that any batch has taken.
    batch_bytes: usize,
    /// The part of the budget that holds bytes which were fetched ahead.
    pub taken_by_fetching: usize,
}

impl DepthTuner {
    /// `output_bytes` is the least that a batch takes.
    pub fn new(budget: usize, output_bytes: usize) -> Self {
        Self { depth: USUAL, budget, batch_bytes: output_bytes.max(1), taken_by_fetching: 0 }
    }

    pub fn depth(&self) -> usize {
        self.depth.min((self.budget - self.taken_by_fetching) / self.batch_bytes).max(1)
    }

    pub fn note_batch(&mut self, bytes: usize) {
        self.batch_bytes = self.batch_bytes.max(bytes);
    }

    /// Notes that the consumer found no batch ready, at a moment when `busy` threads were at work on `cores`.
    pub fn note_wait(&mut self, busy: usize, cores: usize) {
        if busy < cores {
            self.depth = (self.depth() + 1).clamp(USUAL, MOST);
        } else if busy > cores + 1 {
            self.depth = (self.depth() - 1).max(USUAL);
        }
    }
}

pub(super) struct FetchTuner {
    depth: usize,
    budget: usize,
    reads_in_flight: usize,
    /// The most bytes that any batch has fetched.
    batch_bytes: usize,
}

impl FetchTuner {
    /// `budget` is that of the whole loader.
    pub fn new(budget: usize, reads_in_flight: usize) -> Self {
        Self { depth: 0, budget: budget / FETCHING_SHARE, reads_in_flight, batch_bytes: 1 }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// The most memory that this depth takes.
    pub fn bytes(&self) -> usize {
        self.depth * self.batch_bytes
    }

    pub fn note(&mut self, arrival: Arrival) {
        let Arrival::Fetched { was_late, bytes, requests } = arrival else {
            self.depth = self.depth.saturating_sub(1);
            return;
        };
        self.batch_bytes = self.batch_bytes.max(bytes);
        // Once requests queue for the fetching threads, going further ahead brings them no sooner.
        if was_late && self.depth * requests < 2 * self.reads_in_flight {
            self.depth += 2;
        }
        self.depth = self.depth.min(MOST_FETCHED).min(self.budget / self.batch_bytes);
    }
}

#[test]
fn fetching_goes_further_ahead_only_while_bytes_are_late_and_that_can_help() {
    let mut tuner = FetchTuner::new(4000, 100);
    let mut after = |batches: usize, arrival: Arrival| {
        (0..batches).for_each(|_| tuner.note(arrival));
        tuner.depth()
    };
    let slow = |was_late, bytes, requests| Arrival::Fetched { was_late, bytes, requests };
    assert_eq!(after(50, Arrival::NothingToFetch), 0);
    assert_eq!(after(3, slow(true, 1, 1)), 6);
    assert_eq!(after(50, slow(false, 1, 1)), 6);
    assert_eq!(after(50, slow(true, 1, 10)), 20);
    assert_eq!(after(500, slow(true, 1, 1)), MOST_FETCHED);
    assert_eq!(after(1, slow(true, 100, 1)), 10);
    assert_eq!(after(10, Arrival::NothingToFetch), 0);
}

#[test]
fn the_depth_rises_on_idle_cores_within_the_budget_and_falls_on_crowded_ones() {
    let mut tuner = DepthTuner::new(1000, 10);
    let mut after = |waits: usize, busy: usize, bytes: usize| {
        tuner.note_batch(bytes);
        (0..waits).for_each(|_| tuner.note_wait(busy, 4));
        tuner.depth()
    };
    assert_eq!(after(50, 4, 10), USUAL);
    assert_eq!(after(2, 3, 10), USUAL + 2);
    assert_eq!(after(50, 0, 10), MOST);
    assert_eq!(after(50, 0, 100), 10);
    assert_eq!(after(1, 6, 100), 9);
    assert_eq!(after(50, 6, 100), USUAL);
    assert_eq!(after(50, 0, 5000), 1);
}
