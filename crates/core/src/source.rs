//! Bytes that tiles and headers are read from, on any kind of storage.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{Error, Result};

/// Tells files apart, and a file from what it was before it changed. It means nothing to another program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId([u64; 2]);

impl SourceId {
    /// The identity of whatever has this location and version.
    pub fn of(location_and_version: &impl Hash) -> Self {
        Self([0_u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (half, location_and_version).hash(&mut hasher);
            hasher.finish()
        }))
    }
}

/// One kind of storage. Any number of threads may call it at once.
pub trait Backend: Debug + Send + Sync {
    /// Fills `parts`, one after another, with the bytes from `offset` on. They lie inside the source.
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()>;

    /// Refuses a source whose content is no longer what was opened.
    fn check_unchanged(&self) -> Result<()>;

    /// Whether a read is likely to wait for a disk or a network, as opposed to copying from memory.
    fn is_slow(&self) -> bool;
}

impl Backend for Vec<u8> {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        let mut at = offset as usize;
        for part in parts {
            part.copy_from_slice(&self[at..][..part.len()]);
            at += part.len();
        }
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    fn is_slow(&self) -> bool {
        false
    }
}

/// An open file, or bytes that a container unpacked from its metadata.
#[derive(Debug)]
pub struct Source {
    backend: Box<dyn Backend>,
    size: u64,
    id: SourceId,
}

impl Source {
    /// A source of `size` bytes.
    pub fn new(backend: Box<dyn Backend>, size: u64, id: SourceId) -> Self {
        Self { backend, size, id }
    }

    /// Wraps bytes that are already in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        let (size, id) = (bytes.len() as u64, SourceId::of(&bytes));
        Self::new(Box::new(bytes), size, id)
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
    pub fn check_unchanged(&self) -> Result<()> {
        self.backend.check_unchanged()
    }

    /// Whether a read is likely to wait for a disk or a network, as opposed to copying from memory.
    pub fn is_slow(&self) -> bool {
        self.backend.is_slow()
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
        self.read_scattered(offset, &mut [buffer])
    }

    /// Fills `parts`, one after another, from `offset`, with one request to the storage.
    pub fn read_scattered(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        self.check_range(offset, parts.iter().map(|part| part.len() as u64).sum())?;
        self.backend.read(offset, parts)
    }
}
