//! Finds how many batches to read at once.
//!
//! While a batch waits for the GPU or for storage its cores are idle, and another batch could use them. So the
//! depth rises when the consumer has to wait while cores are idle. It falls when the batches compete for cores,
//! and it stays where it is while the consumer finds its batches ready.

/// Enough for fetching, decoding and the consumer to overlap.
const USUAL: usize = 3;
const MOST: usize = 32;

pub(super) struct DepthTuner {
    depth: usize,
    budget: usize,
    /// The most memory that any batch has taken.
    batch_bytes: usize,
}

impl DepthTuner {
    /// `output_bytes` is the least that a batch takes.
    pub fn new(budget: usize, output_bytes: usize) -> Self {
        Self { depth: USUAL, budget, batch_bytes: output_bytes.max(1) }
    }

    pub fn depth(&self) -> usize {
        self.depth.min(self.budget / self.batch_bytes).max(1)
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
