//! Brings a round's pixels back from the device, to be checked.

use std::sync::Arc;

use slidegate::DeviceBuffer;
use slidegate_cuda::{Device, Pinned};

use crate::protocol::Answer;

const MOST_THREADS: usize = 8;
/// With a pool's headroom, this takes 2 MiB of pinned memory for each thread.
const PIECE: usize = 3 << 19;

/// A plain copy into ordinary memory runs on one thread, and takes longer than a fast route's round. This goes
/// through pinned memory on several. Its pools are its own, so a reader is not charged with its allocations.
pub(super) struct Downloader(Arc<Device>);

impl Downloader {
    pub fn new() -> Answer<Self> {
        Ok(Self(Device::open(0, false)?))
    }

    /// Copies all of `pixels`, which must be complete, into `host`.
    pub fn fetch(&self, pixels: &DeviceBuffer, host: &mut [u8]) -> Answer<()> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let share = host.len().div_ceil(threads).max(PIECE);
        let carry = |(first, part): (usize, &mut [u8])| -> Answer<()> {
            let mut pinned = Pinned::new(&self.0, PIECE)?;
            for (at, piece) in (first..).step_by(PIECE).zip(part.chunks_mut(PIECE)) {
                let pinned = &mut pinned.bytes()[..piece.len()];
                pixels.download(at, pinned)?;
                piece.copy_from_slice(pinned);
            }
            Ok(())
        };
        super::threads::at_once((0..).step_by(share).zip(host.chunks_mut(share)), carry).map(drop)
    }
}
