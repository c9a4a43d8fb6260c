//! Bytes that tiles and headers are read from, on any kind of storage.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{Error, Result};

/// A run of bytes in one of an image's sources. A length of zero means that the tile is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The position of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u32,
    /// An index into [`crate::TiledImage::sources`].
    pub source: u32,
}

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

    /// For storage that is asked over a network, with no page cache in between: the bytes that would arrive in
    /// the time that one more request takes.
    fn request_cost(&self) -> Option<u64> {
        None
    }
}

/// Fills `parts`, one after another, from the start of `bytes`.
pub fn scatter(mut bytes: &[u8], parts: &mut [&mut [u8]]) {
    for part in parts {
        let (own, rest) = bytes.split_at(part.len());
        part.copy_from_slice(own);
        bytes = rest;
    }
}

impl Backend for Vec<u8> {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        scatter(&self[offset as usize..], parts);
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    fn is_slow(&self) -> bool {
        false
    }
}

/// An open file or object, or bytes that a container unpacked from its metadata.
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

    /// See [`Backend::request_cost`].
    pub fn request_cost(&self) -> Option<u64> {
        self.backend.request_cost()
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
