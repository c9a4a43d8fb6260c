//! The memory through which a contender hands its pixels to the harness.
//!
//! The two processes take turns, as the protocol has one request in flight, and neither shortens the file.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use memmap2::{MmapMut, MmapOptions};
use rustix::fs::{MemfdFlags, memfd_create};

pub(crate) struct PixelFile {
    file: File,
    pub path: PathBuf,
    map: Option<MmapMut>,
}

impl PixelFile {
    /// A file that lives in memory, leaves nothing behind, and is not bound by the size of `/dev/shm`.
    pub fn create() -> io::Result<Self> {
        let file = File::from(memfd_create("slidegate-pixels", MemfdFlags::CLOEXEC)?);
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into();
        Ok(Self { file, path, map: None })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: OpenOptions::new().read(true).write(true).open(path)?,
            path: path.to_owned(),
            map: None,
        })
    }

    /// The first `len` bytes, mapped in already so that no page fault falls inside a timed read.
    pub fn bytes(&mut self, len: usize) -> io::Result<&mut [u8]> {
        let size = self.file.metadata()?.len() as usize;
        if size < len.max(1) {
            self.file.set_len(len.next_multiple_of(16 << 20).max(1) as u64)?;
        }
        let map = match self.map.take().filter(|map| map.len() >= len) {
            Some(map) => map,
            // SAFETY: see the top of this file.
            None => unsafe { MmapOptions::new().populate().map_mut(&self.file) }?,
        };
        Ok(&mut self.map.insert(map)[..len])
    }

    /// As [`Self::bytes`], for threads that need `'static` data.
    ///
    /// # Safety
    /// Every use of the result must end before this file is used again or dropped.
    pub unsafe fn bytes_for_threads(&mut self, len: usize) -> io::Result<&'static mut [u8]> {
        let bytes: *mut [u8] = self.bytes(len)?;
        // SAFETY: the caller's contract stands in for the borrow.
        Ok(unsafe { &mut *bytes })
    }
}
