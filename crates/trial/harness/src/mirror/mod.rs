//! Stands in for distant storage: serves local files on loopback, and waits before it answers each read.
//!
//! A mirror is a process of its own, so its CPU time is not the reader's. Its port and its mount end with it,
//! however it ends, and so there is nothing to clean up.
#![allow(unsafe_code)]

mod fuse;
pub(crate) mod http;
mod mount;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use memmap2::Mmap;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::protocol::storage::{MirrorSetup, Mirrored, Served};
use crate::protocol::{Answer, Failure};

/// Each read in flight has a thread, which needs little.
const STACK_BYTES: usize = 128 << 10;

struct MirroredFile {
    name: String,
    file: File,
    content: Mmap,
}

struct Mirror {
    files: Vec<MirroredFile>,
    latency: Duration,
    bytes: AtomicU64,
    reads: AtomicU64,
}

impl MirroredFile {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        // SAFETY: the trial wrote the file into a folder of its own, and nothing changes it afterwards.
        let content = unsafe { Mmap::map(&file) }?;
        Ok(Self { name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), file, content })
    }
}

impl Mirror {
    fn find(&self, name: &[u8]) -> Option<usize> {
        self.files.iter().position(|file| file.name.as_bytes() == name)
    }

    /// Lets the latency pass, and counts a read of `bytes`. Call it before the reply is sent.
    fn delay(&self, bytes: u64) {
        thread::sleep(self.latency);
        self.bytes.fetch_add(bytes, Relaxed);
        self.reads.fetch_add(1, Relaxed);
    }

    fn served(&self) -> Served {
        Served { bytes: self.bytes.load(Relaxed), reads: self.reads.load(Relaxed) }
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(work).map(drop)
}

/// Moves this thread, and those that it starts, off the first `count` cores, unless there are no others.
fn avoid_first_cores(count: usize) -> io::Result<()> {
    let (allowed, mut others) = (sched_getaffinity(None)?, CpuSet::new());
    for core in (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).skip(count) {
        others.set(core);
    }
    if others.count() > 0 {
        sched_setaffinity(None, &others)?;
    }
    Ok(())
}

fn prepare(setup: &MirrorSetup) -> io::Result<Arc<Mirror>> {
    avoid_first_cores(setup.reader_cores)?;
    // Every connection takes a descriptor.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    Ok(Arc::new(Mirror {
        files: setup.files.iter().map(|path| MirroredFile::open(path)).collect::<io::Result<_>>()?,
        latency: Duration::from_millis(setup.latency_ms.into()),
        bytes: AtomicU64::new(0),
        reads: AtomicU64::new(0),
    }))
}

/// Serves the files from now until the process ends. A mount needs the process to have only one thread so far.
pub(crate) fn start(setup: &MirrorSetup) -> Answer<Mirrored> {
    let failed = |cause| Failure::system(format!("cannot mirror the slides: {cause}"));
    let mirror = prepare(setup).map_err(failed)?;
    let mut mounted = None;
    if let Some(folder) = &setup.mount_point {
        let mount = mount::privately(folder)
            .map_err(|why| Failure::unavailable(format!("FUSE is not available: {why:#}")))?;
        fuse::serve(&mirror, mount.device).map_err(failed)?;
        mounted = Some(mount.folder);
    }
    Ok(Mirrored { port: http::serve(mirror).map_err(failed)?, mounted })
}
