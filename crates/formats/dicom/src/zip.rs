//! The files of a zip archive, as sources. Stored files are read in place, and deflated ones are held in memory.

use std::io::{self, Read};
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ReaderAt, ZipLocator};
use slidegate_core::{Backend, Error, Result, Source, SourceId, limits, memory};

use crate::identity::MARK_OFFSET;

pub(crate) fn detect(source: &Source) -> Result<bool> {
    let mut start = [0; 4];
    if source.size() >= 4 {
        source.read_at(0, &mut start)?;
    }
    Ok(&start == b"PK\x03\x04")
}

struct Archive<'a>(&'a Source);

impl ReaderAt for Archive<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.0.size().saturating_sub(offset).min(buffer.len() as u64) as usize;
        if len > 0 {
            self.0.read_at(offset, &mut buffer[..len]).map_err(io::Error::other)?;
        }
        Ok(len)
    }
}

/// A failure of storage keeps its class.
fn from_io(cause: io::Error) -> Error {
    cause
        .downcast()
        .unwrap_or_else(|cause| Error::malformed(format!("the zip is corrupt or truncated: {cause}")))
}

fn from_zip(error: rawzip::Error) -> Error {
    let message = error.to_string();
    match error.into_kind() {
        rawzip::ErrorKind::IO(cause) => from_io(cause),
        _ => from_io(io::Error::other(message)),
    }
}

#[derive(Debug)]
struct File {
    archive: Arc<Source>,
    start: u64,
    inflated: Option<Vec<u8>>,
}

impl Backend for File {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        match &self.inflated {
            Some(bytes) => Backend::read(bytes, offset, parts),
            None => self.archive.read_scattered(self.start + offset, parts),
        }
    }

    fn check_unchanged(&self) -> Result<()> {
        self.archive.check_unchanged()
    }

    fn is_slow(&self) -> bool {
        self.inflated.is_none() && self.archive.is_slow()
    }

    fn request_cost(&self) -> Option<u64> {
        self.archive.request_cost().filter(|_| self.inflated.is_none())
    }
}

/// All `size` bytes of a DICOM file, or the start of any other. `total` adds up what is held.
fn inflate(mut stream: impl Read, size: u64, total: &mut u64) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    stream.by_ref().take(MARK_OFFSET + 4).read_to_end(&mut start).map_err(from_io)?;
    if !start.ends_with(b"DICM") || size < start.len() as u64 {
        return Ok(start);
    }
    *total = total.saturating_add(size);
    limits::INFLATED_BYTES
        .check(*total)
        .map_err(|error| error.context("unzip it, or zip it with no compression"))?;
    let mut bytes = memory::zeroed(size as usize)?;
    bytes[..start.len()].copy_from_slice(&start);
    stream.read_exact(&mut bytes[start.len()..]).map_err(from_io)?;
    // The checksum is compared at the end of the stream.
    io::copy(&mut stream.take(1), &mut io::sink()).map_err(from_io)?;
    Ok(bytes)
}

/// Each file's name in the archive, and its bytes.
pub(crate) fn files(source: &Arc<Source>) -> Result<Vec<(String, Arc<Source>)>> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipLocator::new()
        .locate_in_reader(Archive(source), &mut buffer, source.size())
        .map_err(|(_, error)| from_zip(error))?;
    let (mut entries, mut files, mut total) = (archive.entries(&mut buffer), Vec::new(), 0);
    while let Some(record) = entries.next_entry().map_err(from_zip)? {
        if record.is_dir() {
            continue;
        }
        limits::SEARCHED_FILES.check(files.len() as u64 + 1)?;
        let name = String::from_utf8_lossy(record.file_path().as_ref()).into_owned();
        if record.flags().is_encrypted() {
            return Err(Error::unsupported("an encrypted zip"));
        }
        let entry = archive.get_entry(record.wayfinder()).map_err(from_zip)?;
        let (start, end) = entry.compressed_data_range();
        let len = end.saturating_sub(start);
        source.check_range(start, len)?;
        let inflated = match record.compression_method() {
            CompressionMethod::STORE => None,
            CompressionMethod::DEFLATE => {
                let stream = entry.verifying_reader(DeflateDecoder::new(entry.reader()));
                // No stream grows more than this, whatever its header claims.
                let size = record.uncompressed_size_hint().min(len.saturating_mul(1032));
                Some(inflate(stream, size, &mut total).map_err(|error| error.context(&name))?)
            }
            other => {
                return Err(Error::unsupported(format!("a zip with the compression {other:?}: unzip it")));
            }
        };
        let size = inflated.as_ref().map_or(len, |bytes| bytes.len() as u64);
        let file = File { archive: Arc::clone(source), start, inflated };
        files.push((name, Arc::new(Source::new(Box::new(file), size, SourceId::of(&(source.id(), start))))));
    }
    Ok(files)
}
