//! Seeds that follow from an experiment's own.

/// A seed for one purpose, derived from the experiment's seed. It is the same on every machine.
pub(crate) fn derive_seed(seed: u64, purpose: impl std::fmt::Display) -> u64 {
    let digest = <sha2::Sha256 as sha2::Digest>::digest(format!("{seed}/{purpose}"));
    digest[..8].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
