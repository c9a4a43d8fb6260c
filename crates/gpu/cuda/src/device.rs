//! An open GPU: its context, kernels and pools, shared by every slide that a reader opens.

use std::sync::Arc;

use slidegate_core::{DeviceSpan, Error, Result};

use crate::DeviceBuffer;
use crate::driver::{self, Context, DeviceInfo, Grid, Kernel, Place, Stream};
use crate::pool::{Lease, Pool};

/// A GPU that is ready to read into.
#[derive(Debug)]
pub struct Device {
    // One pool for each job, so that a small buffer never takes a large one's place.
    pub(crate) staging: Arc<Pool>,
    pub(crate) tiles: Arc<Pool>,
    pub(crate) patches: Arc<Pool>,
    outputs: Arc<Pool>,
    host_tables: Arc<Pool>,
    device_tables: Arc<Pool>,
    pub(crate) gathered: Arc<Pool>,
    pub(crate) pass_hosts: Arc<Pool>,
    pub(crate) passes: Arc<Pool>,
    pub(crate) compose: Kernel,
    pub(crate) transform: Kernel,
    context: Context,
    info: DeviceInfo,
}

impl Device {
    /// Opens GPU `index`. With `poison`, released buffers are overwritten, so that a stale read shows.
    pub fn open(index: u32, poison: bool) -> Result<Arc<Self>> {
        let info = driver::describe(index)?;
        let context = Context::open(&info)?;
        let pool = |place| Pool::new(&context, place, poison);
        let [compose] = context.kernels(include_str!("../kernels/compose.ptx"), ["compose"])?;
        let [transform] = context.kernels(include_str!("../kernels/transform.ptx"), ["transform"])?;
        Ok(Arc::new(Self {
            staging: pool(Place::Pinned),
            tiles: pool(Place::Device),
            patches: pool(Place::Device),
            outputs: pool(Place::Device),
            host_tables: pool(Place::Pinned),
            device_tables: pool(Place::Device),
            gathered: pool(Place::Pinned),
            pass_hosts: pool(Place::Pinned),
            passes: pool(Place::Device),
            compose,
            transform,
            context,
            info,
        }))
    }

    /// The GPU and its driver.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Its context.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// A pooled buffer to hand to a caller.
    pub fn output(&self, size: usize) -> Result<DeviceBuffer> {
        Ok(DeviceBuffer::new(self.outputs.take(size)?, &self.context))
    }

    /// A pooled buffer for pixels on their way to a transform or to the host.
    pub fn scratch(&self, size: usize) -> Result<DeviceBuffer> {
        Ok(DeviceBuffer::new(self.patches.take(size)?, &self.context))
    }

    /// Pinned memory for tiles on their way to the device.
    pub fn staging(&self, size: usize) -> Result<Lease> {
        self.staging.take(size)
    }

    /// Device memory for decoded tiles.
    pub fn tile_slots(&self, size: usize) -> Result<Lease> {
        self.tiles.take(size)
    }

    /// The device and pinned allocations that the pools have made so far.
    pub fn allocations(&self) -> u64 {
        let pools = [
            &self.staging,
            &self.tiles,
            &self.patches,
            &self.outputs,
            &self.host_tables,
            &self.device_tables,
            &self.gathered,
            &self.pass_hosts,
            &self.passes,
        ];
        pools.iter().map(|pool| pool.allocations()).sum()
    }

    /// The stream of `span`, once the span is known to hold `len` bytes.
    pub fn stream_of(&self, span: &DeviceSpan, len: usize) -> Result<Stream> {
        if span.size() < len {
            return Err(Error::request(format!(
                "the device buffer has {} bytes, and {len} are needed",
                span.size()
            )));
        }
        // SAFETY: whoever made the span promised that its stream outlives the work queued with it.
        Ok(unsafe { self.context.borrow_stream(span.stream()) })
    }

    /// Uploads `table` and queues `kernel` over it, for entries of at most `rows` rows. Returns the bytes uploaded.
    ///
    /// # Safety
    /// `T` must be the kernel's entry type, with no padding, and all that the entries point to must stay
    /// allocated until `stream` has run the kernel.
    pub(crate) unsafe fn launch<T>(
        &self,
        kernel: &Kernel,
        table: &[T],
        rows: u32,
        stream: &Stream,
    ) -> Result<u64> {
        if table.is_empty() {
            return Ok(0);
        }
        let len = size_of_val(table);
        let (mut host, device) = (self.host_tables.take(len)?, self.device_tables.take(len)?);
        // SAFETY: `T` has no padding, so every byte is initialised. The leases are kept from their next
        // borrowers until `stream` is past the kernel; the rest is the caller's contract.
        let queued = unsafe {
            host.bytes().copy_from_slice(std::slice::from_raw_parts(table.as_ptr().cast(), len));
            let uploaded = stream.upload(host.bytes(), device.address());
            uploaded.and_then(|()| {
                let blocks = (table.len() as u32, rows.div_ceil(32).clamp(1, 256));
                stream.launch(kernel, Grid { blocks, threads: (32, 8), shared: 0 }, device.address())
            })
        };
        host.used_on(stream).and(device.used_on(stream)).and(queued).map(|()| len as u64)
    }
}
