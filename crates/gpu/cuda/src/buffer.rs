//! Pooled device memory in a caller's hands.

use slidegate_core::{DeviceSpan, Error, Result};

use crate::driver::{Context, Stream};
use crate::pool::Lease;

/// Device memory from a reader's pool. Dropping it gives it back, after the work that uses it has finished.
#[derive(Debug)]
pub struct DeviceBuffer {
    lease: Lease,
    context: Context,
    consumers: Vec<Stream>,
    /// Whether someone may use it on a stream that they did not name.
    exposed: bool,
}

impl DeviceBuffer {
    pub(crate) fn new(lease: Lease, context: &Context) -> Self {
        Self { lease, context: *context, consumers: Vec::new(), exposed: false }
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.lease.address()
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.lease.len
    }

    /// All of the buffer, on its own stream, to read into.
    pub fn span(&self) -> DeviceSpan<'_> {
        // SAFETY: the pool keeps the memory and the stream until the work queued on that stream is done.
        unsafe { DeviceSpan::new(self.address(), self.size(), self.lease.stream().handle()) }
    }

    /// Makes `stream` wait for the contents, and keeps the buffer out of the pool until the work that is
    /// queued there when the buffer is dropped has finished. It does not block the thread.
    ///
    /// # Safety
    /// `stream` must be a `CUstream` of the same GPU's primary context, or 0, and must outlive the buffer.
    pub unsafe fn hand_to(&mut self, stream: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        let consumer = unsafe { self.context.borrow_stream(stream) };
        self.lease.lend_to(&consumer)?;
        if self.consumers.iter().all(|known| known.handle() != stream) {
            self.consumers.push(consumer);
        }
        Ok(())
    }

    /// As [`Self::hand_to`], for a stream that may be destroyed before the buffer is dropped. The stream is not
    /// touched again. The buffer is reused only after a later call of this on another buffer, and behind all the work
    /// that the GPU has then. So do not call it while a graph is being captured. On a driver older than CUDA 12.5,
    /// the thread waits for that work.
    ///
    /// # Safety
    /// `stream` must be a `CUstream` of the same GPU's primary context, or 0, until this call returns.
    pub unsafe fn hand_to_transient(&mut self, stream: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.lease.lend_to(&unsafe { self.context.borrow_stream(stream) })?;
        self.lease.park_after_use()
    }

    /// Blocks the thread until the contents are complete, for a consumer whose stream is not known. Dropping
    /// the buffer then blocks until all the work that is queued on the GPU has finished.
    pub fn expose(&mut self) -> Result<()> {
        self.exposed = true;
        self.wait()
    }

    /// Lets `write` queue new contents, after the consumers' work so far and before their later work.
    pub fn refill<T>(&mut self, write: impl FnOnce(DeviceSpan<'_>) -> Result<T>) -> Result<T> {
        self.recall()?;
        if self.lease.parks() {
            self.lease.used_anywhere()?;
        }
        let written = write(self.span());
        self.consumers.iter().try_for_each(|consumer| self.lease.lend_to(consumer))?;
        if self.exposed || self.lease.parks() {
            self.wait()?;
        }
        written
    }

    /// Puts the buffer's own stream behind all that its consumers have queued.
    fn recall(&self) -> Result<()> {
        if self.exposed {
            self.context.wait_for_all()?;
        }
        self.consumers.iter().map(|consumer| self.lease.used_on(consumer)).fold(Ok(()), Result::and)
    }

    /// Blocks the thread until the contents are complete.
    pub fn wait(&self) -> Result<()> {
        self.lease.stream().wait()
    }

    /// Copies the bytes from `offset` into `host`, once they are complete.
    pub fn download(&self, offset: usize, host: &mut [u8]) -> Result<()> {
        if offset.checked_add(host.len()).is_none_or(|end| end > self.size()) {
            return Err(Error::request(format!(
                "{} bytes at {offset} are not inside a buffer of {}",
                host.len(),
                self.size()
            )));
        }
        // SAFETY: the range was just checked against the allocation.
        unsafe { self.lease.stream().download(self.address() + offset as u64, host) }
    }

    /// Copies all of it to the host.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut host = slidegate_core::memory::zeroed(self.size())?;
        self.download(0, &mut host).map(|()| host)
    }

    /// The context that it lives in.
    #[doc(hidden)]
    pub fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn lease(&self) -> &Lease {
        &self.lease
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // A failure here is the device's, and the next borrower's wait reports it.
        let _ = self.recall();
    }
}
