//! Joins the byte ranges that are wanted of servers into requests.

use slidegate_codec::StoredPart;
use slidegate_core::{Result, Source, SourceId, TiledImage};

use crate::Level;

/// Writers pad tiles to a boundary, or frame them. A gap up to this size is read and thrown away.
pub(crate) const PADDING: u64 = 64;
/// A wider gap is read too if that is cheaper than a request, while tiles are this many times the gaps' bytes.
const TILE_BYTES_FOR_A_GAP_BYTE: usize = 5;
/// A run of so many parts belongs to a sweep over the slide, and not to one patch.
const SWEEP: usize = 5;
/// A request takes no more parts once it is this long.
const LONGEST_REQUEST: usize = 1 << 20;

/// One range of a tile's bytes.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub level: &'a Level,
    pub image: &'a TiledImage,
    pub tile: u64,
    pub stored: StoredPart,
}

/// Tells a range of bytes from all others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    source: SourceId,
    offset: u64,
    pub len: u32,
}

impl<'a> Part<'a> {
    pub fn key(&self) -> Key {
        Key { source: self.source().id(), offset: self.stored.offset, len: self.stored.len }
    }

    pub fn source(&self) -> &'a Source {
        &self.image.sources[self.stored.source as usize]
    }
}

/// Parts that are fetched with one request.
pub(crate) struct Run<'a> {
    first: Part<'a>,
    /// From the start of the first part to the end of the last.
    pub len: usize,
    parts: usize,
    gap_bytes: usize,
    request_cost: u64,
}

impl Run<'_> {
    /// The gap before `next`, if it is worth adding to this request.
    fn gap_to(&self, next: &Part<'_>) -> Option<usize> {
        if !std::ptr::eq(self.first.source(), next.source()) || self.len >= LONGEST_REQUEST {
            return None;
        }
        let gap = next.stored.offset.checked_sub(self.first.stored.offset + self.len as u64)?;
        let wanted = self.len - self.gap_bytes + next.stored.len as usize;
        let is_cheap =
            gap <= self.request_cost && self.gap_bytes + gap as usize <= wanted / TILE_BYTES_FOR_A_GAP_BYTE;
        (gap <= PADDING || is_cheap).then_some(gap as usize)
    }

    /// The range was checked against its file, so any failure here is the system's.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let Part { level, image, tile, stored } = self.first;
        self.first
            .source()
            .read_at(stored.offset, bytes)
            .map_err(|error| level.blame(image.blame(tile, error)))
    }
}

/// Requests whose bytes lie one after another in memory.
#[derive(Default)]
pub(crate) struct Runs<'a> {
    pub list: Vec<Run<'a>>,
    bytes: usize,
}

impl<'a> Runs<'a> {
    /// Adds a part to the last request or to a new one, and gives its place in memory.
    pub fn add(&mut self, part: Part<'a>) -> usize {
        let len = part.stored.len as usize;
        if let Some(last) = self.list.last_mut()
            && let Some(gap) = last.gap_to(&part)
        {
            last.len += gap + len;
            last.parts += 1;
            last.gap_bytes += gap;
            self.bytes += gap;
        } else {
            let request_cost = part.source().request_cost().unwrap_or(0);
            self.list.push(Run { first: part, len, parts: 1, gap_bytes: 0, request_cost });
        }
        self.bytes += len;
        self.bytes - len
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the next rows of patches are likely to want some of these bytes again.
    pub fn are_a_sweep(&self) -> bool {
        self.list.iter().any(|run| run.parts >= SWEEP)
    }
}
