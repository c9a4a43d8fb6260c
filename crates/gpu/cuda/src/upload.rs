//! Takes patches that the CPU decoded to the device, each as soon as it is complete.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use slidegate_core::{DeviceSpan, Error, Outcome, Patch, Result};

use crate::Device;
use crate::driver::Stream;

/// Queues the uploads of one read. Any thread may use it.
#[derive(Debug)]
pub struct Uploader<'a> {
    stream: &'a Stream,
    span: DeviceSpan<'a>,
    patches: &'a [Patch],
    staging: u64,
    bytes: AtomicU64,
    failure: Mutex<Option<Error>>,
}

impl Uploader<'_> {
    /// Queues the upload of one patch from its place in the staging buffer, which is not written afterwards.
    pub fn send(&self, patch: usize, pixels: &[u8]) {
        let range = self.patches[patch].bytes();
        assert_eq!((pixels.as_ptr() as u64, pixels.len()), (self.staging + range.start as u64, range.len()));
        // SAFETY: both buffers were checked to hold every patch. The staging buffer is kept until the
        // stream is past this copy, and the span's maker promised the same for the target.
        let sent = unsafe { self.stream.upload(pixels, self.span.address() + range.start as u64) };
        match sent {
            Ok(()) => _ = self.bytes.fetch_add(range.len() as u64, Ordering::Relaxed),
            Err(error) => *self.failure.lock() = Some(error),
        }
    }
}

impl Device {
    /// Lends `decode` a pinned buffer laid out like `span`, and an uploader to call on each finished patch.
    pub fn upload(
        &self,
        patches: &[Patch],
        span: DeviceSpan,
        decode: impl FnOnce(&mut [u8], &Uploader<'_>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let stream = self.stream_of(&span, Patch::end(patches))?;
        let waiting = std::time::Instant::now();
        let mut staging = self.staging.take(Patch::end(patches))?;
        let waited = waiting.elapsed().as_secs_f64();
        let (bytes, failure) = Default::default();
        let uploader =
            Uploader { stream: &stream, span, patches, staging: staging.address(), bytes, failure };
        let outcome = decode(staging.bytes(), &uploader);
        staging.used_on(&stream)?;
        let mut outcome = uploader.failure.into_inner().map_or(outcome, Err)?;
        outcome.stats.bytes.host_to_device += uploader.bytes.into_inner();
        outcome.stats.stages.transfer += waited;
        Ok(outcome)
    }
}
