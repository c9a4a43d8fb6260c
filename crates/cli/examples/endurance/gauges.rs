//! What the process uses, as the kernel, the allocator and NVIDIA's driver count it. Memory is in MiB.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::Run;

pub const MIB: f64 = (1 << 20) as f64;

pub fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

fn status(field: &str) -> Result<f64> {
    let text = fs::read_to_string("/proc/self/status")?;
    let kilobytes = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kilobytes.with_context(|| format!("the kernel does not report {field}"))?.parse::<f64>()? / 1024.0)
}

pub fn resident() -> Result<f64> {
    status("VmRSS:")
}

/// Starts the program again without glibc's cache for each thread, unless `GLIBC_TUNABLES` already sizes it.
///
/// [`heap`] counts the freed blocks in those caches as in use. They are bounded, but fill over thousands of
/// slides, which looks like a leak that grows with the number of cores.
pub fn without_thread_caches() -> Result<()> {
    const COUNT: &str = "glibc.malloc.tcache_count";
    let others = env::var("GLIBC_TUNABLES").ok();
    if others.as_ref().is_some_and(|tunables| tunables.contains(COUNT)) {
        return Ok(());
    }
    let tunables = others.map_or(format!("{COUNT}=0"), |others| format!("{others}:{COUNT}=0"));
    let mut again = Command::new(env::current_exe()?);
    Err(again.args(env::args_os().skip(1)).env("GLIBC_TUNABLES", tunables).exec())
        .context("cannot start again")
}

/// Allocated and not yet freed, by Rust or by C. Unlike resident memory, it shows a leak of a few bytes.
pub fn heap() -> f64 {
    // SAFETY: the call has no preconditions.
    let counts = unsafe { libc::mallinfo2() };
    (counts.uordblks + counts.hblkhd) as f64 / MIB
}

/// The system's allocator, counting the bytes that it has lent.
struct Counting(AtomicUsize);

#[global_allocator]
static ALLOCATOR: Counting = Counting(AtomicUsize::new(0));

// SAFETY: every call goes on to the system's allocator unchanged. A failure is counted too, and ends the run.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.0.fetch_add(size.wrapping_sub(layout.size()), Ordering::Relaxed);
        // SAFETY: the caller's contract.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The part of the heap that Rust holds, which leaves out the driver and the C libraries.
pub fn rust_heap() -> f64 {
    ALLOCATOR.0.load(Ordering::Relaxed) as f64 / MIB
}

/// Hands freed memory back to the kernel, so that reusing it shows as growth.
pub fn trim() {
    // SAFETY: the call has no preconditions.
    unsafe { libc::malloc_trim(0) };
}

pub fn threads() -> Result<f64> {
    Ok(fs::read_dir("/proc/self/task")?.count() as f64)
}

pub fn open_files() -> Result<f64> {
    Ok(fs::read_dir("/proc/self/fd")?.count() as f64)
}

/// This process's, as the driver counts it, so that it includes what NVIDIA's libraries hold. The simulated
/// driver's is in the heap.
pub fn device(run: &Run) -> Result<Option<f64>> {
    if run.gpu.is_none() || run.simulated {
        return Ok(None);
    }
    let output = Command::new("nvidia-smi")
        .args(["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"])
        .output()
        .context("cannot run nvidia-smi, which measures device memory")?;
    let (text, own) = (String::from_utf8_lossy(&output.stdout), format!("{},", std::process::id()));
    ensure!(output.status.success(), "nvidia-smi failed: {text}");
    let used = text.lines().find_map(|line| line.strip_prefix(&own)?.trim().parse().ok());
    used.map(Some).context("nvidia-smi does not list this process, as happens in some containers")
}
