//! The result of a read that made its own buffer.

use std::ops::Range;

use slidegate_core::Outcome;

/// Patches that lie one after another, as packed RGB8, in `pixels`: a `Vec<u8>` or a [`crate::DeviceBuffer`].
#[derive(Debug)]
pub struct Batch<B = Vec<u8>> {
    /// Every patch's pixels.
    pub pixels: B,
    /// Each patch's status, and what the read cost.
    pub outcome: Outcome,
    pub(crate) ranges: Vec<Range<usize>>,
}

impl<B> Batch<B> {
    /// Where each patch lies in `pixels`.
    pub fn ranges(&self) -> &[Range<usize>] {
        &self.ranges
    }
}

impl Batch {
    /// The pixels of one patch.
    ///
    /// # Panics
    /// If the batch has no such patch.
    pub fn patch(&self, index: usize) -> &[u8] {
        &self.pixels[self.ranges[index].clone()]
    }
}
