//! The thin layer over the CUDA driver: each call enters our context, and each failure names its cause.
//!
//! Handles own what they wrap. A call that queues work on memory is
//! `unsafe`, because only its caller knows that the memory outlives that work.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use slidegate_core::{Cause, Error, ErrorKind, Result};

use crate::{OLDEST_COMPUTE, OLDEST_DRIVER};

mod kernel;
mod sys;

pub use kernel::{Grid, Kernel};

fn status_name(status: sys::Status) -> String {
    let mut name = ptr::null();
    // SAFETY: the pointer is to a local, which the driver points at a static string or leaves null.
    unsafe {
        sys::cuGetErrorName(status, &mut name);
        if name.is_null() {
            format!("status {status}")
        } else {
            CStr::from_ptr(name).to_string_lossy().into()
        }
    }
}

fn check(step: &str, status: sys::Status) -> Result<()> {
    let kind = match status {
        sys::SUCCESS => return Ok(()),
        sys::OUT_OF_MEMORY => ErrorKind::OutOfDeviceMemory,
        sys::NO_DEVICE | sys::INVALID_DEVICE => ErrorKind::NoDevice,
        sys::STUB_LIBRARY => ErrorKind::NoDriver,
        sys::UNSUPPORTED_PTX_VERSION => ErrorKind::DriverTooOld,
        _ => ErrorKind::Device,
    };
    let message = match kind {
        ErrorKind::OutOfDeviceMemory => format!("out of device memory while {step}"),
        _ => format!("CUDA failed while {step}: {}", status_name(status)),
    };
    Err(Error::new(kind, message).with_cause(Cause::Cuda(status)))
}

/// The newest CUDA version that the driver supports, as 1000 times the major plus 10 times the minor.
pub fn driver_version() -> Result<u32> {
    sys::load()?;
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    check("asking for the driver's version", unsafe { sys::cuDriverGetVersion(&mut version) })?;
    Ok(version as u32)
}

/// A GPU and its driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its number among the visible GPUs.
    pub index: u32,
    /// Its name.
    pub name: String,
    /// Its memory in bytes.
    pub memory: u64,
    /// Its multiprocessors.
    pub processors: u32,
    /// Its compute capability.
    pub compute: (u32, u32),
    /// The CUDA version that the driver supports, major then minor.
    pub cuda: (u32, u32),
}

/// The process that started CUDA. The driver's state does not survive `fork`, and calls in a child can hang.
static OWNER: OnceLock<u32> = OnceLock::new();

fn check_process() -> Result<()> {
    if *OWNER.get_or_init(std::process::id) == std::process::id() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Device,
        "CUDA cannot be used after fork: spawn the process, or read on the CPU",
    ))
}

/// Checks that a GPU can run our kernels, without making a context on it.
pub fn describe(index: u32) -> Result<DeviceInfo> {
    let version = driver_version()?;
    let cuda = (version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        let message = format!(
            "the NVIDIA driver is too old: it supports CUDA {}.{}, and 12.0 is needed",
            cuda.0, cuda.1
        );
        return Err(Error::new(ErrorKind::DriverTooOld, message));
    }
    check_process()?;
    let (mut device, mut name, mut memory, mut major, mut minor) = (0, [0u8; 256], 0, 0, 0);
    let (mut processors, step) = (0, format!("looking for GPU {index}"));
    // SAFETY: every pointer is to a local of the size that the call expects.
    unsafe {
        check(&step, sys::cuInit(0))?;
        check(&step, sys::cuDeviceGet(&mut device, index as i32))?;
        check(&step, sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        check(&step, sys::cuDeviceTotalMem_v2(&mut memory, device))?;
        check(&step, sys::cuDeviceGetAttribute(&mut major, sys::COMPUTE_CAPABILITY_MAJOR, device))?;
        check(&step, sys::cuDeviceGetAttribute(&mut minor, sys::COMPUTE_CAPABILITY_MINOR, device))?;
        check(&step, sys::cuDeviceGetAttribute(&mut processors, sys::MULTIPROCESSOR_COUNT, device))?;
    }
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    let compute = (major as u32, minor as u32);
    if compute < OLDEST_COMPUTE {
        let message =
            format!("the {name} is too old: it has compute capability {major}.{minor}, and 7.5 is needed");
        return Err(Error::new(ErrorKind::NoDevice, message));
    }
    Ok(DeviceInfo { index, name, memory: memory as u64, processors: processors as u32, compute, cuda })
}

/// A GPU's primary context, which PyTorch and NVIDIA's libraries use too.
///
/// Making one can take seconds, so it is never released: it lasts as long as the process.
#[derive(Clone, Copy, Debug)]
pub struct Context(usize);

impl Context {
    pub(crate) fn open(info: &DeviceInfo) -> Result<Self> {
        let (mut device, mut handle) = (0, ptr::null_mut());
        // SAFETY: `info` shows that the driver is initialised, and the pointers are to locals.
        unsafe {
            check("opening the GPU", sys::cuDeviceGet(&mut device, info.index as i32))?;
            check("opening the GPU", sys::cuDevicePrimaryCtxRetain(&mut handle, device))?;
        }
        Ok(Self(handle as usize))
    }

    /// Runs `work` with this context current, then gives the thread back the context that it had.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        check_process()?;
        // SAFETY: the context is never released.
        check("entering the context", unsafe { sys::cuCtxPushCurrent_v2(self.0 as sys::Handle) })?;
        let value = work();
        // SAFETY: this pops what was pushed above, into a local.
        check("leaving the context", unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) }).map(|()| value)
    }

    fn call(&self, step: &str, call: impl FnOnce() -> sys::Status) -> Result<()> {
        check(step, self.enter(call)?)
    }

    /// A stream that does not synchronise with the default stream. Its kernels are short and a model is
    /// waiting for them, so they go before the model's own.
    pub fn stream(&self) -> Result<Stream> {
        let (mut handle, flags) = (ptr::null_mut(), sys::STREAM_NON_BLOCKING);
        // SAFETY: the pointer is to a local.
        self.call("making a stream", || unsafe { sys::cuStreamCreateWithPriority(&mut handle, flags, -1) })?;
        Ok(Stream { context: *self, handle: handle as usize, owned: true })
    }

    /// Blocks the thread until every stream is idle. It is only for memory whose consumer named no stream.
    pub(crate) fn wait_for_all(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        self.call("waiting for the GPU", || unsafe { sys::cuCtxSynchronize() })
    }

    /// Moves `event` behind all the work that is queued on the GPU, without naming any stream. A driver older than
    /// CUDA 12.5 cannot, so there the thread waits for that work. Either ends a graph's capture with an error.
    pub(crate) fn record_all(&self, event: &Event) -> Result<()> {
        let Some(record) = sys::record_context() else { return self.wait_for_all() };
        // SAFETY: both handles are alive.
        self.call("recording an event", || unsafe {
            record(self.0 as sys::Handle, event.handle as sys::Handle)
        })
    }

    /// Someone else's stream.
    ///
    /// # Safety
    /// `handle` must be a `CUstream` of this context that outlives the result.
    pub unsafe fn borrow_stream(&self, handle: usize) -> Stream {
        Stream { context: *self, handle, owned: false }
    }

    /// An event that counts as reached until it is first recorded.
    pub fn event(&self) -> Result<Event> {
        self.event_with(sys::EVENT_DISABLE_TIMING)
    }

    /// An event whose waiter sleeps. That leaves the core to others, and wakes later than spinning does.
    fn sleeping_event(&self) -> Result<Event> {
        self.event_with(sys::EVENT_DISABLE_TIMING | sys::EVENT_BLOCKING_SYNC)
    }

    /// An event that notes when it is reached.
    pub(crate) fn timed_event(&self) -> Result<Event> {
        self.event_with(0)
    }

    fn event_with(&self, flags: u32) -> Result<Event> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        self.call("making an event", || unsafe { sys::cuEventCreate(&mut handle, flags) })?;
        Ok(Event { context: *self, handle: handle as usize })
    }

    pub(crate) fn allocate(&self, place: Place, size: usize) -> Result<Allocation> {
        let (mut device, mut host) = (0, ptr::null_mut());
        // SAFETY: the pointers are to locals. No flag is set, because write-combined memory is slow to read.
        let status = self.enter(|| unsafe {
            match place {
                Place::Device => sys::cuMemAlloc_v2(&mut device, size),
                Place::Pinned => sys::cuMemHostAlloc(&mut host, size, 0),
            }
        })?;
        if (place, status) == (Place::Pinned, sys::OUT_OF_MEMORY) {
            let message = format!("out of memory: the system refused {size} page-locked bytes");
            return Err(Error::new(ErrorKind::OutOfMemory, message).with_cause(Cause::Cuda(status)));
        }
        check(&format!("allocating {size} {place:?} bytes").to_lowercase(), status)?;
        if place == Place::Pinned {
            // SAFETY: the allocation has `size` bytes. They are lent out as a slice, so they must be initialised.
            unsafe { host.cast::<u8>().write_bytes(0, size) };
        }
        Ok(Allocation { context: *self, place, address: device | host as u64, size })
    }
}

/// A queue of device work.
#[derive(Debug)]
pub struct Stream {
    context: Context,
    handle: usize,
    owned: bool,
}

impl Stream {
    /// The `CUstream`.
    pub fn handle(&self) -> usize {
        self.handle
    }

    fn call(&self, step: &str, call: impl FnOnce(sys::Handle) -> sys::Status) -> Result<()> {
        self.context.call(step, || call(self.handle as sys::Handle))
    }

    /// Moves `event` to the end of the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        self.call("recording an event", |stream| unsafe {
            sys::cuEventRecord(event.handle as sys::Handle, stream)
        })
    }

    /// Holds back work queued from now on until `event`, as last recorded, is reached.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        self.call("ordering streams", |stream| unsafe {
            sys::cuStreamWaitEvent(stream, event.handle as sys::Handle, 0)
        })
    }

    /// Watches the stream for `watched`, and then sleeps. The driver's own wait would keep a core busy throughout.
    fn wait_watching(&self, watched: Duration) -> Result<()> {
        let started = Instant::now();
        let status = self.context.enter(|| {
            loop {
                // SAFETY: the handle is alive.
                let status = unsafe { sys::cuStreamQuery(self.handle as sys::Handle) };
                let asked = started.elapsed();
                if status != sys::NOT_READY || asked >= watched {
                    return status;
                }
                // Each question takes the driver's lock, which other threads need for their launches.
                while started.elapsed() < asked + Duration::from_micros(10) {
                    std::thread::yield_now();
                }
            }
        })?;
        if status != sys::NOT_READY {
            return check("waiting for a stream", status);
        }
        let done = self.context.sleeping_event()?;
        self.record(&done).and_then(|()| done.wait())
    }

    /// Blocks the thread until the work queued so far is done. It stays awake for as long as a small read takes.
    pub fn wait(&self) -> Result<()> {
        self.wait_watching(Duration::from_micros(400))
    }

    /// As [`Self::wait`], for work that is likely to take long.
    pub(crate) fn sleep_until_idle(&self) -> Result<()> {
        self.wait_watching(Duration::ZERO)
    }

    /// Queues a copy to the device.
    ///
    /// # Safety
    /// `to` must have room, and both sides must stay allocated, and `from` unchanged, until the copy is done.
    pub unsafe fn upload(&self, from: &[u8], to: u64) -> Result<()> {
        // SAFETY: the caller's contract.
        self.call("uploading", |stream| unsafe {
            sys::cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream)
        })
    }

    /// Copies from the device, after the work queued so far, and waits for it.
    ///
    /// # Safety
    /// `from` must be a device allocation with `to.len()` bytes.
    pub unsafe fn download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's contract, and `to` stays borrowed until the wait ends.
        unsafe { self.queue_download(from, to) }?;
        self.wait()
    }

    /// # Safety
    /// As for [`Self::download`], and `to` must stay allocated and untouched until the copy is done.
    pub(crate) unsafe fn queue_download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        let (address, len) = (to.as_mut_ptr().cast(), to.len());
        // SAFETY: the caller's contract.
        self.call("downloading", |stream| unsafe { sys::cuMemcpyDtoHAsync_v2(address, from, len, stream) })
    }

    /// Queues setting every byte of a device allocation, which is freed only after the device is idle.
    pub(crate) fn set(&self, memory: &Allocation, value: u8) -> Result<()> {
        // SAFETY: the range is the allocation's own.
        self.call("poisoning", |stream| unsafe {
            sys::cuMemsetD8Async(memory.address, value, memory.size, stream)
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is ours, and the driver lets its queued work finish.
            let _ = self.call("closing a stream", |stream| unsafe { sys::cuStreamDestroy_v2(stream) });
        }
    }
}

/// A point in a stream.
#[derive(Debug)]
pub struct Event {
    context: Context,
    handle: usize,
}

impl Event {
    /// Blocks the thread until the point is reached.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        self.context
            .call("waiting for an event", || unsafe { sys::cuEventSynchronize(self.handle as sys::Handle) })
    }

    /// The seconds from one timed event to another, once both are reached.
    pub(crate) fn since(&self, earlier: &Self) -> Result<f64> {
        let (mut milliseconds, [from, to]) = (0.0, [earlier, self].map(|event| event.handle as sys::Handle));
        // SAFETY: both handles are alive, and the pointer is to a local.
        self.context.call("timing", || unsafe { sys::cuEventElapsedTime(&mut milliseconds, from, to) })?;
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the driver keeps it for any stream that still waits on it.
        let _ = self
            .context
            .call("closing an event", || unsafe { sys::cuEventDestroy_v2(self.handle as sys::Handle) });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Device,
    Pinned,
}

/// Device or page-locked memory. Freeing either waits for the device's queued work.
#[derive(Debug)]
pub(crate) struct Allocation {
    context: Context,
    pub place: Place,
    pub address: u64,
    pub size: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the allocation is ours, and of the kind that `place` says.
        let _ = self.context.call("freeing memory", || unsafe {
            match self.place {
                Place::Device => sys::cuMemFree_v2(self.address),
                Place::Pinned => sys::cuMemFreeHost(self.address as *mut c_void),
            }
        });
    }
}
