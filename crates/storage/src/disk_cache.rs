//! Keeps fetched bytes in a folder that any number of processes share, within a limit.
//!
//! An object is cut into segments, each a sparse file whose name is a digest of the object's location and version.
//! The file begins with a checksum for each block. A block counts as present only if it matches its checksum,
//! so reading takes no lock, and nothing that a crash or another process leaves behind passes for a slide's bytes.
//! Writers lock one file, which counts the bytes held.

use std::fs::{DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use slidegate_core::{Backend, Error, Result, Source, memory, scatter};

const BLOCK: u64 = 4096;
const SEGMENT: u64 = 4 << 20;
/// The bytes of a segment's checksums.
const TABLE: u64 = SEGMENT / BLOCK * 4;
const USAGE: &str = "usage.slidegate";
const EXTENSION: &str = "slidegate-segment";

/// It is never 0, which is what a hole in the table holds.
fn checksums(blocks: &[u8]) -> Vec<u8> {
    blocks.chunks(BLOCK as usize).flat_map(|block| crc32fast::hash(block).max(1).to_le_bytes()).collect()
}

/// Slides can identify a patient, so only the user may read the cache.
fn open_for_writing(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn bytes_on_disk(facts: &std::fs::Metadata) -> u64 {
    facts.blocks() * 512
}

/// Cuts a range at the segments' borders, and gives each piece with its place among the range's bytes.
fn pieces(range: &Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    (range.start / SEGMENT..range.end.div_ceil(SEGMENT)).map(|segment| {
        let (start, end) = (range.start.max(segment * SEGMENT), range.end.min((segment + 1) * SEGMENT));
        (start, (start - range.start) as usize..(end - range.start) as usize)
    })
}

/// One object, read through the cache.
#[derive(Debug)]
pub(crate) struct DiskCache {
    source: Source,
    folder: PathBuf,
    limit: u64,
    digest: String,
}

impl DiskCache {
    pub fn around(source: Source, location_and_version: &str, folder: &Path, limit: u64) -> Result<Source> {
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            open_for_writing(&folder.join(USAGE))?;
            std::path::absolute(folder)
        };
        let folder = prepare().map_err(|cause| {
            Error::request(format!("cannot use {} as the disk cache: {cause}", folder.display()))
        })?;
        let digest = format!("{:x}", Sha256::digest(location_and_version));
        let (size, id) = (source.size(), source.id());
        Ok(Source::new(Box::new(Self { source, folder, limit, digest }), size, id))
    }

    fn segment_at(&self, offset: u64) -> PathBuf {
        self.folder.join(format!("{}-{}.{EXTENSION}", self.digest, offset / SEGMENT))
    }

    /// Fills `blocks`, which lie in one segment, and tells whether they all are present.
    fn load(&self, offset: u64, blocks: &mut [u8]) -> io::Result<bool> {
        let file = File::open(self.segment_at(offset))?;
        let mut stored = vec![0; blocks.len().div_ceil(BLOCK as usize) * 4];
        file.read_exact_at(&mut stored, offset % SEGMENT / BLOCK * 4)?;
        file.read_exact_at(blocks, TABLE + offset % SEGMENT)?;
        _ = file.set_modified(SystemTime::now());
        Ok(stored == checksums(blocks))
    }

    /// Removes the segments that were used longest ago, until `target` bytes are left. Gives the bytes left.
    fn evict(&self, target: u64) -> io::Result<u64> {
        let mut segments = Vec::new();
        for entry in self.folder.read_dir()? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION) {
                let facts = path.metadata()?;
                segments.push((facts.modified()?, bytes_on_disk(&facts), path));
            }
        }
        segments.sort_unstable();
        let mut used = segments.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in segments {
            if used <= target {
                break;
            }
            std::fs::remove_file(path)?;
            used -= bytes;
        }
        Ok(used)
    }

    /// Keeps `blocks`, which lie in one segment.
    fn store(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        let Some(room) = self.limit.checked_sub(blocks.len() as u64 + TABLE + BLOCK) else { return Ok(()) };
        let (sums, usage) = (checksums(blocks), open_for_writing(&self.folder.join(USAGE))?);
        usage.lock()?;
        let mut count = [0; 8];
        let used = match usage.read_exact_at(&mut count, 0).map(|()| u64::from_le_bytes(count)) {
            Ok(used) if used <= room => used,
            _ => self.evict(room - room / 10)?,
        };
        // Counted first, so that a process that dies here leaves the count too high, which the next eviction corrects.
        usage.write_all_at(&(used + self.limit - room).to_le_bytes(), 0)?;
        let file = open_for_writing(&self.segment_at(offset))?;
        let before = bytes_on_disk(&file.metadata()?);
        file.write_all_at(blocks, TABLE + offset % SEGMENT)?;
        file.write_all_at(&sums, offset % SEGMENT / BLOCK * 4)?;
        let grown = bytes_on_disk(&file.metadata()?).saturating_sub(before);
        // Some file systems count a file's blocks only once they are flushed.
        usage.write_all_at(&(used + grown.max(blocks.len() as u64)).to_le_bytes(), 0)
    }
}

impl Backend for DiskCache {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        let end = offset + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        let range = offset / BLOCK * BLOCK..end.next_multiple_of(BLOCK).min(self.source.size());
        let mut blocks = memory::zeroed((range.end - range.start) as usize)?;
        if !pieces(&range).all(|(start, place)| self.load(start, &mut blocks[place]).unwrap_or(false)) {
            self.source.read_at(range.start, &mut blocks)?;
            // A cache that is full or gone makes the next read slower, and is no reason to fail this one.
            _ = pieces(&range).try_for_each(|(start, place)| self.store(start, &blocks[place]));
        }
        scatter(&blocks[(offset - range.start) as usize..], parts);
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        self.source.check_unchanged()
    }

    fn is_slow(&self) -> bool {
        true
    }

    /// A gap that no earlier epoch read would turn a hit into a request.
    fn request_cost(&self) -> Option<u64> {
        Some(0)
    }
}
