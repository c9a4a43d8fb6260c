//! Says which bytes of its files a tile needs, and where they must lie in memory for the decoders.
//!
//! This is all that fetching knows of a tile. It reads each part into a buffer of the tile's room, and hands
//! that to [`crate::decode_fetched`] or [`crate::prepare_stream`].

use std::ops::Range;

use slidegate_core::{Rect, Result, TiledImage};

use crate::stream;

/// A run of a file's bytes, and its place in the tile's room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredPart {
    /// An index into the image's sources.
    pub source: u32,
    /// The position of the first byte in that source.
    pub offset: u64,
    at: u32,
    /// The number of bytes.
    pub len: u32,
}

impl StoredPart {
    /// Its place in the room.
    pub fn place(&self) -> Range<usize> {
        self.at as usize..self.at as usize + self.len as usize
    }
}

/// The bytes to fetch for one window of one tile. The default has none, as a tile has that is rebuilt,
/// or a wide strip, which may be decoded already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoredTile {
    parts: [StoredPart; 4],
    count: usize,
    room: usize,
}

impl StoredTile {
    /// Finds a part for each of the tile's streams. Of plain samples, only the window's rows are needed.
    pub fn locate(image: &TiledImage, tile: u64, window: Rect) -> Result<Self> {
        if image.encoding.wide_strips || (image.rebuild_from.is_some() && !image.is_stored(tile)) {
            return Ok(Self::default());
        }
        Self::in_file(image, tile, window)
    }

    pub(crate) fn in_file(image: &TiledImage, tile: u64, window: Rect) -> Result<Self> {
        let mut stored = Self::default();
        let plain = stream::is_plain(image).then(|| stream::plain_layout(image, tile)).transpose()?;
        for index in 0..image.encoding.streams() {
            let extent = image.checked_extent(tile, index)?;
            let (source, len, lead) = (extent.source, extent.len as usize, stream::tables_lead(image));
            let (offset, place, room) = match &plain {
                Some(layout) => {
                    let rows = layout.rows(window);
                    (extent.offset + rows.start as u64, rows, layout.len)
                }
                None => (extent.offset, lead..lead + len, lead + len + stream::trail(image)),
            };
            // A stream is limited to 256 MiB, so four of them stay inside 32 bits.
            let (at, len) = ((stored.room + place.start) as u32, place.len() as u32);
            stored.parts[index] = StoredPart { source, offset, at, len };
            stored.count += 1;
            stored.room += room;
        }
        Ok(stored)
    }

    /// For a tile that has failed: whether its place was only a hint, and the file shows it to be elsewhere.
    pub fn was_misplaced(&self, image: &TiledImage, tile: u64) -> Result<bool> {
        if !image.is_in_intervals() {
            return Ok(false);
        }
        image.verify_place(tile)?;
        let fetched = (self.parts[0].offset, self.parts[0].len);
        Ok(image.extent(tile, 0).is_some_and(|found| (found.offset, found.len) != fetched))
    }

    /// What to read.
    pub fn parts(&self) -> &[StoredPart] {
        &self.parts[..self.count]
    }

    /// The length of the buffer that the parts lie in.
    pub fn room(&self) -> usize {
        self.room
    }

    /// The bytes that are read from storage.
    pub fn bytes(&self) -> u64 {
        self.parts().iter().map(|part| u64::from(part.len)).sum()
    }

    /// Reads the parts into `room`, one at a time, on the calling thread.
    pub fn read(&self, image: &TiledImage, room: &mut [u8]) -> Result<()> {
        for part in self.parts() {
            image.sources[part.source as usize].read_at(part.offset, &mut room[part.place()])?;
        }
        Ok(())
    }
}
