//! Wording that verdicts share.

/// `1 slide`, `2 slides`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
