//! A file on a local disk or a mount. Reads go by position, so threads and forked children can share it.

use std::fs::{File, Metadata};
use std::io::{self, IoSliceMut};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use slidegate_core::{Backend, Error, ErrorClass, Result, Source, SourceId};

use crate::descriptors::{self, Slot};
use crate::latency::Latency;
use crate::retry::retry;
use crate::watch::{Watch, metadata};

#[derive(Debug)]
pub(crate) struct LocalFile {
    watch: Watch,
    slot: Arc<Slot>,
    latency: &'static Latency,
}

fn open_with_metadata(path: &Path) -> io::Result<(Arc<File>, Metadata)> {
    let file = descriptors::with_room(|| File::open(path))?;
    let facts = file.metadata()?;
    Ok((Arc::new(file), facts))
}

/// Fills `parts` from `offset` on. One call of `preadv` may fill only some of them.
fn read_scattered(file: &File, mut offset: u64, parts: &mut [&mut [u8]]) -> io::Result<()> {
    let mut slices: Vec<_> = parts.iter_mut().map(|part| IoSliceMut::new(part)).collect();
    let mut left = &mut slices[..];
    IoSliceMut::advance_slices(&mut left, 0);
    while !left.is_empty() {
        let read = rustix::io::preadv(file, left, offset)?;
        if read == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        IoSliceMut::advance_slices(&mut left, read);
        offset += read as u64;
    }
    Ok(())
}

impl LocalFile {
    pub fn open(path: &Path) -> Result<Source> {
        let failed = |cause| Error::io("cannot open the file", cause);
        // Asked before opening, because opening a named pipe would block. `O_NONBLOCK` is no way round that: it
        // would fail files that are leased, or on their way back from tape.
        if !metadata(path)?.is_file() {
            return Err(failed(io::Error::other("it is not a regular file")).with_class(ErrorClass::Caller));
        }
        let (file, facts) = retry(path, || open_with_metadata(path)).map_err(failed)?;
        let opened = Self {
            watch: Watch::of(path, &facts),
            slot: Arc::default(),
            latency: Latency::of_device(facts.dev()),
        };
        opened.slot.put(file);
        let id = SourceId::of(&(facts.dev(), facts.ino(), opened.watch.version));
        Ok(Source::new(Box::new(opened), facts.len(), id))
    }

    /// The open file, which is opened again if the pool has closed it. The inner error is final.
    fn file(&self) -> io::Result<Result<Arc<File>>> {
        if let Some(file) = self.slot.get() {
            return Ok(Ok(file));
        }
        let (file, facts) = match open_with_metadata(&self.watch.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Ok(Err(self.watch.unreachable(cause)));
            }
            opened => opened?,
        };
        Ok(self.watch.compare(&facts).map(|()| {
            self.slot.put(file.clone());
            file
        }))
    }

    /// Runs `call` on the open file. After a failure the file is opened again, which is what cures a stale handle.
    fn with_file<T>(&self, mut call: impl FnMut(&File) -> io::Result<T>) -> io::Result<Result<T>> {
        retry(&self.watch.path, || match self.file()? {
            Ok(file) => call(&file).map(Ok).inspect_err(|_| self.slot.close()),
            Err(changed) => Ok(Err(changed)),
        })
    }
}

impl Backend for LocalFile {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        // Only the system call is observed: a thread that sleeps on one of our own locks has not waited for storage.
        let read = self.with_file(|file| {
            self.latency.observe(|| match parts {
                [whole] => file.read_exact_at(whole, offset),
                _ => read_scattered(file, offset, parts),
            })
        });
        read.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.watch.changed("truncated"),
            _ => {
                let len: usize = parts.iter().map(|part| part.len()).sum();
                Error::io(format!("reading {len} bytes at offset {offset}"), cause)
                    .with_class(ErrorClass::System)
            }
        })?
    }

    fn is_slow(&self) -> bool {
        self.latency.is_slow()
    }

    fn check_unchanged(&self) -> Result<()> {
        if self.slot.get().is_none() {
            return self.watch.check();
        }
        let now = self.with_file(File::metadata).map_err(|cause| self.watch.unreachable(cause))??;
        self.watch.compare(&now)?;
        // A file with no name left was removed, which changes no content, or else another took its place.
        if now.nlink() == 0 && self.watch.path.exists() { self.watch.check() } else { Ok(()) }
    }
}
