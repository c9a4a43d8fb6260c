//! Picks the setting that a reader is timed at.

use crate::protocol::Answer;

/// How a reader did at one of its settings.
#[derive(Clone)]
pub(crate) struct Attempt<S> {
    pub setting: S,
    /// The reader's pixels were within tolerance.
    pub is_right: bool,
    /// Patches or tiles a second.
    pub rate: f64,
}

/// The fastest attempt that was right, or else the fastest. If every one failed, the first failure.
pub(crate) fn best<S: Clone>(mut tried: Vec<Answer<Attempt<S>>>) -> Answer<Attempt<S>> {
    let best =
        tried.iter().flatten().max_by(|a, b| a.is_right.cmp(&b.is_right).then(a.rate.total_cmp(&b.rate)));
    best.cloned().map_or_else(|| tried.swap_remove(0), Ok)
}
