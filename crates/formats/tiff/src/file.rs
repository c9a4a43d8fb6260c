//! Directories and tag values, read through the `tiff` crate with every claimed size checked first.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;

use slidegate_core::{Error, Result, Size, Source, limits, memory};
use tiff::TiffError;
use tiff::decoder::Decoder;
use tiff::tags::{IfdPointer, Tag, Type};

use crate::wide::{self, width_of};

/// Every directory of a Hamamatsu NDPI has it.
pub(crate) const NDPI_FORMAT_FLAG: Tag = Tag::Unknown(65420);
/// More values than any tag but a table has in an image that can be read.
const FEW: u64 = 8;

trait ReadSeek: Read + Seek {}
impl<T: Read + Seek> ReadSeek for T {}

/// A [`Source`] with a position.
struct Positioned {
    source: Arc<Source>,
    at: u64,
}

impl Read for Positioned {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.source.size().saturating_sub(self.at).min(buffer.len() as u64) as usize;
        if len > 0 {
            self.source.read_at(self.at, &mut buffer[..len]).map_err(io::Error::other)?;
        }
        self.at += len as u64;
        Ok(len)
    }
}

impl Seek for Positioned {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::Current(step) => self.at.saturating_add_signed(step),
            SeekFrom::End(step) => self.source.size().saturating_add_signed(step),
        };
        Ok(self.at)
    }
}

/// The byte order and offset width that the header declares.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    big_endian: bool,
    big_tiff: bool,
}

impl Layout {
    /// `None` unless the source starts with a TIFF or BigTIFF signature.
    pub fn of(source: &Source) -> Result<Option<Self>> {
        let mut signature = [0; 4];
        if source.size() >= 4 {
            source.read_at(0, &mut signature)?;
        }
        let layout = Self { big_endian: signature[0] == b'M', big_tiff: signature.contains(&b'+') };
        Ok(matches!(&signature, b"II*\0" | b"II+\0" | b"MM\0*" | b"MM\0+").then_some(layout))
    }

    /// Bytes in a directory's entry count, and in an offset.
    fn widths(self) -> (usize, usize) {
        if self.big_tiff { (8, 8) } else { (2, 4) }
    }

    fn unsigned(self, bytes: &[u8]) -> u64 {
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    fn encode(self, value: u64, width: usize) -> Vec<u8> {
        if self.big_endian {
            value.to_be_bytes()[8 - width..].to_vec()
        } else {
            value.to_le_bytes()[..width].to_vec()
        }
    }

    /// A one-pixel TIFF of this layout.
    ///
    /// `Decoder::new` insists on a first image that it could decode, so it refuses slides with no
    /// PhotometricInterpretation or with empty JPEGTables, and sizes its tables by unchecked counts. It is
    /// opened on this stand-in, then given the real file, of which it reads only what it is asked for.
    fn stand_in(self) -> Vec<u8> {
        let (count, offset) = self.widths();
        let mut fields =
            if self.big_tiff { vec![(43, 2), (8, 2), (0, 2), (16, 8)] } else { vec![(42, 2), (8, 4)] };
        let tags = [
            Tag::ImageWidth,
            Tag::ImageLength,
            Tag::PhotometricInterpretation,
            Tag::StripOffsets,
            Tag::StripByteCounts,
        ];
        fields.push((tags.len() as u64, count));
        for tag in tags {
            let head = [(tag.to_u16().into(), 2), (Type::LONG.to_u16().into(), 2)];
            fields.extend(head.into_iter().chain([(1, offset), (1, 4), (0, offset - 4)]));
        }
        fields.push((0, offset));
        let mut bytes = if self.big_endian { b"MM".to_vec() } else { b"II".to_vec() };
        bytes.extend(fields.into_iter().flat_map(|(value, width)| self.encode(value, width)));
        bytes
    }
}

/// An open TIFF.
pub(crate) struct TiffFile {
    pub source: Arc<Source>,
    layout: Layout,
    /// It is an NDPI past 4 GB, whose directories are read as if it were a BigTIFF.
    is_wide: bool,
    decoder: RefCell<Decoder<Box<dyn ReadSeek>>>,
    /// Metadata bytes that may still be read. Directories can share one large value, which would
    /// otherwise let a small file cost any amount of time and memory.
    allowance: Cell<u64>,
    /// Directory entries read so far.
    tags: Cell<u64>,
}

impl TiffFile {
    /// `None` unless the source starts with a TIFF or BigTIFF signature.
    pub fn new(source: Arc<Source>) -> Result<Option<Self>> {
        let Some(layout) = Layout::of(&source)? else { return Ok(None) };
        if !layout.big_tiff && !layout.big_endian && source.size() > u32::MAX.into() {
            let file = Self::with_layout(Arc::clone(&source), Layout { big_tiff: true, ..layout }, true)?;
            if unless_damaged(file.first())?.is_some_and(|first| first.has(NDPI_FORMAT_FLAG)) {
                return Ok(Some(file));
            }
        }
        Self::with_layout(source, layout, false).map(Some)
    }

    fn with_layout(source: Arc<Source>, layout: Layout, is_wide: bool) -> Result<Self> {
        let stand_in: Box<dyn ReadSeek> = Box::new(Cursor::new(layout.stand_in()));
        let mut decoder = Decoder::new(stand_in).map_err(translate)?;
        let reader = Positioned { source: Arc::clone(&source), at: 0 };
        *decoder.inner() = Box::new(BufReader::with_capacity(512, reader));
        let allowance = Cell::new(source.size().saturating_mul(8).saturating_add(1 << 20));
        Ok(Self { source, layout, is_wide, decoder: RefCell::new(decoder), allowance, tags: Cell::new(0) })
    }

    fn unsigned_at(&self, offset: u64, width: usize) -> Result<u64> {
        let bytes = &mut [0; 8][..width];
        self.source.read_at(offset, bytes)?;
        Ok(self.layout.unsigned(bytes))
    }

    fn spend(&self, bytes: u64) -> Result<()> {
        let left = self.allowance.get().checked_sub(bytes);
        left.map(|left| self.allowance.set(left)).ok_or_else(|| {
            Error::malformed(
                "directories and tag values overlap: together they are many times the file's size",
            )
        })
    }

    /// The first directory.
    pub fn first(&self) -> Result<Directory<'_>> {
        let (_, width) = self.layout.widths();
        let in_header = |error: Error| error.context("TIFF header");
        let offset =
            self.unsigned_at(if self.is_wide { 4 } else { width as u64 }, width).map_err(in_header)?;
        if self.layout.big_tiff && !self.is_wide && self.unsigned_at(4, 2)? != 8 {
            return Err(in_header(Error::malformed("BigTIFF offsets are not 8 bytes wide")));
        }
        if offset == 0 {
            return Err(in_header(Error::malformed("it names no directory; the file may be truncated")));
        }
        self.directory(offset)
    }

    fn directory(&self, offset: u64) -> Result<Directory<'_>> {
        let entries =
            self.entries(offset).map_err(|error| error.context(format!("directory at byte {offset}")))?;
        Ok(Directory { file: self, offset, entries })
    }

    /// A directory's entries, and then its link to the next.
    fn stored_entries(&self, offset: u64) -> Result<Vec<u8>> {
        let (count_width, offset_width) = self.layout.widths();
        let (count_width, entry_width) =
            if self.is_wide { (2, wide::STORED_ENTRY_BYTES) } else { (count_width, 4 + 2 * offset_width) };
        let count = self.unsigned_at(offset, count_width)?;
        if count > u16::MAX.into() {
            return Err(Error::malformed(format!("it claims {count} entries, more than there are tags")));
        }
        let len = (count_width + count as usize * entry_width + offset_width) as u64;
        self.source.check_range(offset, len)?;
        self.spend(len)?;
        self.tags.set(self.tags.get() + count);
        limits::TIFF_TAGS.check(self.tags.get())?;
        let mut stored = memory::zeroed(len as usize - count_width)?;
        self.source.read_at(offset + count_width as u64, &mut stored)?;
        if self.is_wide { wide::as_big_tiff(&stored, &self.source) } else { Ok(stored) }
    }

    fn entries(&self, offset: u64) -> Result<tiff::Directory> {
        let (count_width, offset_width) = self.layout.widths();
        let stored = self.stored_entries(offset)?;
        let (stored, link) = stored.split_at(stored.len() - offset_width);
        // A reader must skip a field whose type it does not know. In a BigTIFF the crate would lose its place after
        // one, so it is given a copy without them.
        let is_known = |entry: &&[u8]| Type::from_u16(self.layout.unsigned(&entry[2..4]) as u16).is_some();
        let known: Vec<_> = stored.chunks(4 + 2 * offset_width).filter(is_known).collect();
        let copy = [&self.layout.encode(known.len() as u64, count_width), &known.concat(), link].concat();
        let mut decoder = self.decoder.borrow_mut();
        let file = std::mem::replace(decoder.inner(), Box::new(Cursor::new(copy)));
        let entries = decoder.read_directory(IfdPointer(0));
        *decoder.inner() = file;
        entries.map_err(translate)
    }

    pub fn is_big_endian(&self) -> bool {
        self.layout.big_endian
    }

    /// The main chain of directories; there is at least one.
    pub fn chain(&self) -> Result<Vec<Directory<'_>>> {
        let mut chain = vec![self.first()?];
        let mut seen = HashSet::from([chain[0].offset]);
        while let Some(next) = chain.last().and_then(Directory::next) {
            chain.push(self.visit(next, &mut seen)?);
        }
        Ok(chain)
    }

    fn visit(&self, offset: u64, seen: &mut HashSet<u64>) -> Result<Directory<'_>> {
        if !seen.insert(offset) {
            return Err(Error::malformed(format!("the directories form a cycle at byte {offset}")));
        }
        limits::DIRECTORIES.check(seen.len() as u64)?;
        self.directory(offset)
    }
}

/// `None` where the data is bad. Any other error is passed on.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_bad_data() => Ok(None),
        other => other.map(Some),
    }
}

fn translate(error: TiffError) -> Error {
    match error {
        TiffError::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            Error::malformed("the file is truncated: the value lies past the end of file")
        }
        TiffError::IoError(cause) => cause.downcast().unwrap_or_else(|cause| Error::io("reading", cause)),
        other => Error::malformed(other),
    }
}

/// One image file directory.
pub(crate) struct Directory<'a> {
    pub file: &'a TiffFile,
    pub offset: u64,
    entries: tiff::Directory,
}

impl fmt::Display for Directory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "directory at byte {}", self.offset)
    }
}

impl<'a> Directory<'a> {
    fn next(&self) -> Option<u64> {
        self.entries.next().map(|pointer| pointer.0)
    }

    pub fn has(&self, tag: Tag) -> bool {
        self.entries.contains(tag)
    }

    pub fn is_tiled(&self) -> bool {
        self.has(Tag::TileWidth)
    }

    /// The number of values that a tag claims.
    pub fn count(&self, tag: Tag) -> u64 {
        self.entries.get(tag).map_or(0, |entry| entry.count())
    }

    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        self.entries.iter().map(|(tag, _)| tag)
    }

    /// Puts this directory and a tag in front of an error.
    pub fn blame(&self, tag: Tag, error: Error) -> Error {
        match tag {
            Tag::Unknown(code) => error.context(format!("{self}, tag {code}")),
            _ => error.context(format!("{self}, tag {tag:?} ({})", tag.to_u16())),
        }
    }

    /// A tag's type, and the stored bytes of at most `most` of its values; no bytes if it is missing.
    fn raw(&self, tag: Tag, most: u64) -> Result<(Type, Vec<u8>)> {
        let Some(entry) = self.entries.get(tag) else { return Ok((Type::LONG, Vec::new())) };
        let read = || {
            let len = entry.count().saturating_mul(width_of(entry.field_type()) as u64);
            let size = self.file.source.size();
            if len > size {
                return Err(Error::malformed(format!(
                    "the file is truncated, or the count is wrong: {len} bytes are claimed in a file of {size}"
                )));
            }
            match tag {
                Tag::TileOffsets | Tag::TileByteCounts => limits::TILE_COUNT.check(entry.count())?,
                Tag::JPEGTables => limits::JPEG_TABLES.check(len)?,
                _ => limits::METADATA_BYTES.check(len)?,
            }
            let len = entry.count().min(most) * width_of(entry.field_type()) as u64;
            self.file.spend(len)?;
            let mut bytes = memory::zeroed(len as usize)?;
            let mut decoder = self.file.decoder.borrow_mut();
            decoder
                .read_directory_tags(&self.entries)
                .find_tag_bytes(tag, &mut bytes, 0)
                .map_err(translate)?;
            Ok((entry.field_type(), bytes))
        };
        read().map_err(|error| self.blame(tag, error))
    }

    /// A tag's stored bytes; none if it is missing.
    pub fn bytes(&self, tag: Tag) -> Result<Vec<u8>> {
        self.raw(tag, u64::MAX).map(|(_, bytes)| bytes)
    }

    /// A tag's text up to the first NUL, as UTF-8 or failing that Latin-1; empty if it is missing.
    pub fn text(&self, tag: Tag) -> Result<String> {
        let mut bytes = self.bytes(tag)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|text| text.as_bytes().iter().map(|&b| char::from(b)).collect()))
    }

    /// The first few of a tag's whole numbers; none if it is missing.
    pub fn integers(&self, tag: Tag) -> Result<Vec<u64>> {
        self.first_integers(tag, FEW)
    }

    /// All of a tag's whole numbers, once the caller has checked their [count](Self::count).
    pub fn table(&self, tag: Tag) -> Result<Vec<u64>> {
        self.first_integers(tag, u64::MAX)
    }

    fn first_integers(&self, tag: Tag, most: u64) -> Result<Vec<u64>> {
        let (kind, bytes) = self.raw(tag, most)?;
        let values = bytes.chunks_exact(width_of(kind)).map(|value| self.file.layout.unsigned(value));
        match kind {
            Type::BYTE | Type::SHORT | Type::LONG | Type::LONG8 | Type::IFD | Type::IFD8 => {
                memory::collect(values)
            }
            Type::SSHORT | Type::SLONG | Type::SLONG8
                if values.clone().all(|value| value >> (8 * width_of(kind) - 1) == 0) =>
            {
                memory::collect(values)
            }
            _ => {
                Err(self
                    .blame(tag, Error::malformed(format!("its {kind:?} values are not unsigned integers"))))
            }
        }
    }

    /// A tag's first whole number.
    pub fn integer(&self, tag: Tag) -> Result<Option<u64>> {
        Ok(self.integers(tag)?.first().copied())
    }

    /// The first few of a tag's numbers of any type. A zero denominator gives one that is not finite.
    pub fn reals(&self, tag: Tag) -> Result<Vec<f64>> {
        let (kind, bytes) = self.raw(tag, FEW)?;
        let unsigned = |bytes: &[u8]| self.file.layout.unsigned(bytes);
        let real = |value: &[u8]| match kind {
            Type::RATIONAL => unsigned(&value[..4]) as f64 / unsigned(&value[4..]) as f64,
            Type::SRATIONAL => {
                f64::from(unsigned(&value[..4]) as i32) / f64::from(unsigned(&value[4..]) as i32)
            }
            Type::FLOAT => f32::from_bits(unsigned(value) as u32).into(),
            Type::DOUBLE => f64::from_bits(unsigned(value)),
            Type::BYTE | Type::SHORT | Type::LONG | Type::LONG8 => unsigned(value) as f64,
            Type::SSHORT => (unsigned(value) as i16).into(),
            Type::SLONG => (unsigned(value) as i32).into(),
            _ => f64::NAN,
        };
        Ok(bytes.chunks_exact(width_of(kind)).map(real).collect())
    }

    /// A length in pixels that must be present.
    pub fn side(&self, tag: Tag) -> Result<u32> {
        let value = self.integer(tag)?.ok_or_else(|| self.blame(tag, Error::malformed("it is missing")))?;
        limits::IMAGE_SIDE.check(value).map_err(|error| self.blame(tag, error))?;
        Ok(value as u32)
    }

    /// The stored width and height.
    pub fn size(&self) -> Result<Size> {
        Ok(Size::new(self.side(Tag::ImageWidth)?, self.side(Tag::ImageLength)?))
    }

    /// NewSubfileType: bit 0 marks a reduced image, bit 2 a mask.
    pub fn subfile_type(&self) -> Result<u64> {
        Ok(self.integer(Tag::NewSubfileType)?.unwrap_or(0))
    }

    /// The SubIFDs under this directory, whether they are listed, chained or nested.
    pub fn descendants(&self) -> Result<Vec<Directory<'a>>> {
        let mut found = Vec::new();
        self.descend(1, &mut HashSet::from([self.offset]), &mut found)?;
        Ok(found)
    }

    fn descend(&self, depth: u64, seen: &mut HashSet<u64>, found: &mut Vec<Directory<'a>>) -> Result<()> {
        limits::NESTING.check(depth)?;
        limits::DIRECTORIES.check(self.count(Tag::SubIfd)).map_err(|error| self.blame(Tag::SubIfd, error))?;
        let listed = self.table(Tag::SubIfd)?;
        // tifffile both lists and chains its SubIFDs, so a link to a listed one is not a cycle.
        let ends: HashSet<u64> = listed.iter().copied().chain(self.next()).collect();
        for start in listed {
            let mut next = Some(start).filter(|&offset| offset != 0);
            while let Some(offset) = next {
                let child = self.file.visit(offset, seen)?;
                child.descend(depth + 1, seen, found)?;
                next = child.next().filter(|offset| !ends.contains(offset));
                found.push(child);
            }
        }
        Ok(())
    }
}
