//! Bytes that tiles are read from. Reads go by position, so threads and forked children can share a source.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use crate::{Error, Result, Watch};

/// Tells files apart, and a file from what it was before it changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId([u64; 4]);

impl SourceId {
    /// The identity of this file followed by another.
    pub(crate) fn and(self, next: Self) -> Self {
        Self(std::array::from_fn(|at| {
            self.0[at].wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(next.0[at])
        }))
    }
}

#[derive(Debug)]
enum Backing {
    File(File, Box<Watch>),
    Memory(Vec<u8>),
}

/// An open file, or bytes that a container unpacked from its metadata.
#[derive(Debug)]
pub struct Source {
    backing: Backing,
    size: u64,
    id: SourceId,
}

impl Source {
    /// Opens a regular file.
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io("cannot open the file", cause);
        // Asked before opening, because opening a named pipe would block. `O_NONBLOCK` is no way round that: it
        // would fail files that are leased, or on their way back from tape.
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(failed(io::Error::other("it is not a regular file")));
        }
        let file = File::open(path).map_err(failed)?;
        let facts = file.metadata().map_err(failed)?;
        let changed =
            (facts.ctime() as u64).wrapping_mul(1_000_000_000).wrapping_add(facts.ctime_nsec() as u64);
        let id = SourceId([facts.dev(), facts.ino(), facts.len(), changed]);
        Ok(Self { size: facts.len(), id, backing: Backing::File(file, Box::new(Watch::of(path, facts))) })
    }

    /// Wraps bytes that are already in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        let mut hasher = DefaultHasher::new();
        bytes.hash(&mut hasher);
        let size = bytes.len() as u64;
        Self { backing: Backing::Memory(bytes), size, id: SourceId([u64::MAX, hasher.finish(), size, 0]) }
    }

    pub(crate) fn file(&self) -> Option<&File> {
        if let Backing::File(file, _) = &self.backing { Some(file) } else { None }
    }

    /// The length in bytes when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Its identity, for cache keys.
    pub fn id(&self) -> SourceId {
        self.id
    }

    /// Refuses a file that is no longer what was opened. Call it after reading, so that it covers what was read.
    /// It costs one system call.
    pub fn check_unchanged(&self) -> Result<()> {
        match &self.backing {
            Backing::File(file, watch) if !file.metadata().is_ok_and(|now| watch.is_untouched(&now)) => {
                watch.check()
            }
            _ => Ok(()),
        }
    }

    /// Refuses a range that is not inside the source. Call it before allocating a length that a header claims.
    pub fn check_range(&self, offset: u64, len: u64) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.size => Ok(()),
            _ => Err(Error::malformed(format!(
                "the file is truncated: {len} bytes at offset {offset} lie past the end of file at {}",
                self.size
            ))),
        }
    }

    /// Fills `buffer` from `offset`.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let len = buffer.len();
        self.check_range(offset, len as u64)?;
        match &self.backing {
            Backing::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[offset as usize..][..len]);
                Ok(())
            }
            Backing::File(file, watch) => {
                file.read_exact_at(buffer, offset).map_err(|cause| match cause.kind() {
                    io::ErrorKind::UnexpectedEof => watch.changed("truncated"),
                    _ => Error::io(format!("reading {len} bytes at offset {offset}"), cause),
                })
            }
        }
    }
}
