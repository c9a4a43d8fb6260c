//! The part of `cuda.h` that we call, loaded at run time.
//!
//! The driver's name is `libcuda.so.1`. A bare `libcuda.so` is for the linker, and the toolkit's is a stub.
#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;
use slidegate_core::{Error, ErrorKind, Result};

/// A context, stream, event, module or function.
pub type Handle = *mut c_void;
/// A `CUresult`.
pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const STUB_LIBRARY: Status = 34;
pub const NO_DEVICE: Status = 100;
pub const INVALID_DEVICE: Status = 101;
pub const UNSUPPORTED_PTX_VERSION: Status = 222;
pub const NOT_READY: Status = 600;

pub const MULTIPROCESSOR_COUNT: c_int = 16;
pub const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const EVENT_BLOCKING_SYNC: c_uint = 1;
pub const EVENT_DISABLE_TIMING: c_uint = 2;

type RecordContext = unsafe extern "C" fn(context: Handle, event: Handle) -> Status;

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// Loads the driver, which then stays. A failure is not remembered. Call it before any other function here.
pub fn load() -> Result<()> {
    if DRIVER.get().is_some() {
        return Ok(());
    }
    // SAFETY: the driver's initialisers have no preconditions.
    let library = unsafe { Library::new("libcuda.so.1") }
        .map_err(|_| Error::new(ErrorKind::NoDriver, "no NVIDIA driver: libcuda.so.1 was not found"))?;
    let driver = Driver::bind(library).map_err(|name| {
        Error::new(ErrorKind::DriverTooOld, format!("the NVIDIA driver is too old: it lacks {name}"))
    })?;
    DRIVER.get_or_init(|| driver);
    Ok(())
}

fn driver() -> &'static Driver {
    DRIVER.get().expect("the driver is loaded before it is called")
}

/// `cuCtxRecordEvent`, which came with CUDA 12.5.
pub fn record_context() -> Option<RecordContext> {
    driver().record_context
}

/// Declares the table of the driver's functions, and a plain function that calls each.
macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        struct Driver {
            $($name: unsafe extern "C" fn($($kind),*) -> Status,)*
            record_context: Option<RecordContext>,
            _library: Library,
        }

        impl Driver {
            /// Fails with the name of a function that is missing.
            fn bind(library: Library) -> Result<Self, &'static str> {
                // SAFETY: the signatures are those of the header, and the table keeps the library loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)*
                        record_context: library.get("cuCtxRecordEvent").ok().map(|function| *function),
                        _library: library,
                    })
                }
            }
        }

        $(
            /// # Safety
            /// As the driver's manual says.
            #[allow(clippy::too_many_arguments)]
            pub unsafe fn $name($($argument: $kind),*) -> Status {
                // SAFETY: the caller's contract.
                unsafe { (driver().$name)($($argument),*) }
            }
        )*
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(status: Status, name: *mut *const c_char);
    cuDeviceGet(device: *mut c_int, index: c_int);
    cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuCtxSynchronize();
    cuStreamCreateWithPriority(stream: *mut Handle, flags: c_uint, priority: c_int);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    cuStreamQuery(stream: Handle);
    cuStreamDestroy_v2(stream: Handle);
    cuEventCreate(event: *mut Handle, flags: c_uint);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventSynchronize(event: Handle);
    cuEventElapsedTime(milliseconds: *mut f32, from: Handle, to: Handle);
    cuEventDestroy_v2(event: Handle);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFree_v2(address: u64);
    cuMemFreeHost(address: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle);
    cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: Handle);
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuModuleUnload(module: Handle);
    cuLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}
