//! Counts every copy between host and device in this process, a library's included, through CUPTI.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use slidegate_core::locate;

use crate::protocol::Copies;

const ACTIVITY_MEMCPY: c_int = 1;
const FLUSH_FORCED: u32 = 1;
/// 8 MB, as words because records must be aligned to eight bytes.
const BUFFER_WORDS: usize = 1 << 20;

/// The start of `CUpti_ActivityMemcpy`, which every version of that record shares.
#[repr(C)]
struct MemcpyRecord {
    kind: c_int,
    direction: u8,
    memory_kinds_and_flags: [u8; 3],
    bytes: u64,
}

type Requested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
type Completed = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

struct Cupti {
    enable: unsafe extern "C" fn(c_int) -> c_int,
    disable: unsafe extern "C" fn(c_int) -> c_int,
    flush: unsafe extern "C" fn(u32) -> c_int,
    next: unsafe extern "C" fn(*mut u8, usize, *mut *const MemcpyRecord) -> c_int,
}

static CUPTI: OnceLock<Result<Cupti, String>> = OnceLock::new();
static UP: AtomicU64 = AtomicU64::new(0);
static DOWN: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" fn requested(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    let words = Box::into_raw(vec![0u64; BUFFER_WORDS].into_boxed_slice());
    // SAFETY: CUPTI passes three valid pointers, and hands the buffer back to `completed`.
    unsafe { (*buffer, *size, *most_records) = (words.cast(), BUFFER_WORDS * 8, 0) };
}

unsafe extern "C" fn completed(_: *mut c_void, _: u32, buffer: *mut u8, _: usize, valid: usize) {
    let Some(Ok(cupti)) = CUPTI.get() else { return };
    let mut record = std::ptr::null();
    // SAFETY: the buffer is one that `requested` made, and CUPTI gives only records that lie inside it.
    unsafe {
        while (cupti.next)(buffer, valid, &mut record) == 0 {
            // Directions 1 and 3 go from the host to device memory or an array; 2 and 4 come back.
            match ((*record).kind, (*record).direction) {
                (ACTIVITY_MEMCPY, 1 | 3) => UP.fetch_add((*record).bytes, Ordering::Relaxed),
                (ACTIVITY_MEMCPY, 2 | 4) => DOWN.fetch_add((*record).bytes, Ordering::Relaxed),
                _ => continue,
            };
        }
        drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(buffer.cast::<u64>(), BUFFER_WORDS)));
    }
}

fn check(status: c_int) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("CUPTI failed with status {status}")) }
}

fn load() -> Result<Cupti, String> {
    let major = slidegate_cuda::driver_version().map_err(|error| error.to_string())? / 1000;
    let (folder, name) = if major < 13 {
        ("nvidia/cuda_cupti/lib", "libcupti.so.12")
    } else {
        ("nvidia/cu13/lib", "libcupti.so.13")
    };
    // SAFETY: these are the signatures in `cupti_activity.h`, and the library is never unloaded.
    unsafe {
        let found = locate::library("cupti", folder, name)
            .iter()
            .find_map(|path| libloading::Library::new(path).ok());
        let library =
            Box::leak(Box::new(found.ok_or("CUPTI was not found: `slidegate setup libraries` installs it")?));
        let lacks = |cause: libloading::Error| format!("CUPTI lacks a function: {cause}");
        let register = library
            .get::<unsafe extern "C" fn(Requested, Completed) -> c_int>("cuptiActivityRegisterCallbacks");
        check(register.map_err(lacks)?(requested, completed))?;
        Ok(Cupti {
            enable: *library.get("cuptiActivityEnable").map_err(lacks)?,
            disable: *library.get("cuptiActivityDisable").map_err(lacks)?,
            flush: *library.get("cuptiActivityFlushAll").map_err(lacks)?,
            next: *library.get("cuptiActivityGetNextRecord").map_err(lacks)?,
        })
    }
}

/// A count that is under way.
pub(crate) struct Trace(&'static Cupti);

impl Trace {
    pub fn start() -> Result<Self, String> {
        let cupti = CUPTI.get_or_init(load).as_ref().map_err(String::clone)?;
        // SAFETY: the callbacks are registered.
        check(unsafe { (cupti.enable)(ACTIVITY_MEMCPY) }).map(|()| Self(cupti))
    }

    /// The copies since the start. The device must have finished them.
    pub fn finish(self) -> Result<Copies, String> {
        // SAFETY: the callbacks are registered.
        unsafe { check((self.0.flush)(FLUSH_FORCED)).and(check((self.0.disable)(ACTIVITY_MEMCPY)))? };
        Ok(Copies {
            host_to_device: UP.swap(0, Ordering::Relaxed),
            device_to_host: DOWN.swap(0, Ordering::Relaxed),
        })
    }
}
