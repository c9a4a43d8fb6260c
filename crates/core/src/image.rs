//! What a container knows about one stored picture: its grid, its encoding, and where each tile's bytes are.

use std::sync::Arc;

use crate::{Error, Result, Size, Source, SourceId, TileKey, limits, memory};

/// How the container says that tiles are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Plain samples.
    None,
    /// JPEG, whole or abbreviated.
    Jpeg,
    /// JPEG 2000 or HTJ2K, raw or JP2-boxed. Only the stream tells which.
    Jpeg2000,
    /// TIFF's LZW.
    Lzw,
    /// A zlib stream.
    Deflate,
    /// TIFF's PackBits.
    PackBits,
    /// DICOM's RLE Lossless: a header, then one PackBits segment for each sample.
    DicomRle,
}

/// What the container claims that the colour components are. The stream can overrule it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColourTag {
    /// Red, green and blue.
    Rgb,
    /// Full-range BT.601: TIFF's YCbCr, Aperio's 33003, DICOM's `YBR_FULL` and `YBR_FULL_422`.
    YCbCr,
    /// DICOM's `YBR_ICT`.
    Ict,
    /// DICOM's `YBR_RCT`.
    Rct,
    /// One component, with 0 black.
    Grey,
    /// One component, with 0 white.
    InvertedGrey,
}

/// The sample after the colour components, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alpha {
    /// There is none.
    None,
    /// Opacity; the colours are not multiplied by it.
    Straight,
    /// Opacity; the colours are already multiplied by it.
    Premultiplied,
}

/// How the tiles of one image are stored. Samples are always unsigned and 8 bits wide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// The compression.
    pub compression: Compression,
    /// The container's claim about colour.
    pub colour: ColourTag,
    /// The extra sample.
    pub alpha: Alpha,
    /// Each sample is a stream of its own, with its own slot in the [`TileIndex`].
    pub planar: bool,
    /// TIFF's horizontal differencing was applied before compression.
    pub predictor: bool,
    /// TIFF's `JPEGTables`, from its start marker to its end marker; empty when there are none.
    pub jpeg_tables: Vec<u8>,
}

impl Encoding {
    /// Interleaved samples with no alpha, predictor or shared tables.
    pub fn new(compression: Compression, colour: ColourTag) -> Self {
        Self {
            compression,
            colour,
            alpha: Alpha::None,
            planar: false,
            predictor: false,
            jpeg_tables: Vec::new(),
        }
    }

    /// Samples in a pixel, alpha included.
    pub fn samples(&self) -> usize {
        let grey = matches!(self.colour, ColourTag::Grey | ColourTag::InvertedGrey);
        (if grey { 1 } else { 3 }) + usize::from(self.alpha != Alpha::None)
    }

    /// Streams in a tile.
    pub fn streams(&self) -> usize {
        if self.planar { self.samples() } else { 1 }
    }
}

/// A run of bytes in one of an image's sources. A length of zero means that the tile is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The position of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u32,
    /// An index into [`TiledImage::sources`].
    pub source: u32,
}

/// Finds a stream's bytes by slot, where `slot = tile * streams + stream` and tiles count along rows.
#[derive(Clone, Debug)]
pub enum TileIndex {
    /// An extent for every slot.
    Dense(Vec<Extent>),
    /// Only the slots that are present, in ascending order.
    Sparse(Vec<(u64, Extent)>),
}

impl TileIndex {
    fn get(&self, slot: u64) -> Option<Extent> {
        let extent = match self {
            Self::Dense(extents) => *extents.get(slot as usize)?,
            Self::Sparse(pairs) => pairs[pairs.binary_search_by_key(&slot, |pair| pair.0).ok()?].1,
        };
        (extent.len > 0).then_some(extent)
    }
}

/// Removes a container's framing from an extent's bytes, in place, and returns the length of what is left.
pub type Unframe = fn(&mut [u8]) -> Result<usize>;

/// One level or associated image. Strips are tiles as wide as the image, and the last may be stored short.
#[derive(Clone, Debug)]
pub struct TiledImage {
    /// The size that callers see. Tiles are clipped to it.
    pub size: Size,
    /// The size of a tile.
    pub tile: Size,
    /// Columns and rows of stored tiles. Padding can make the grid cover more than `size`, or less.
    pub grid: Size,
    /// How tiles are stored.
    pub encoding: Encoding,
    /// The files that hold the tiles; at least one.
    pub sources: Vec<Arc<Source>>,
    /// Where each tile is.
    pub index: TileIndex,
    /// Set when extents include framing, as DICOM's do with their item headers.
    pub unframe: Option<Unframe>,
    /// Tells this image from the others whose first source is the same: its level and its plane.
    pub id: (u32, u32),
    /// The next finer level, when absent tiles are to be rebuilt from it, as on Aperio's coarser levels.
    pub rebuild_from: Option<Arc<TiledImage>>,
}

impl TiledImage {
    /// Checks a stored size and a tile size against the limits, and gives the grid that covers it.
    pub fn grid_for(size: Size, tile: Size) -> Result<Size> {
        if size.pixels() == 0 || tile.pixels() == 0 {
            return Err(Error::malformed(format!("an image of {size} pixels with tiles of {tile} is empty")));
        }
        limits::IMAGE_SIDE.check(size.width.max(size.height).into())?;
        limits::TILE_PIXELS.check(tile.pixels())?;
        let grid = Size::new(size.width.div_ceil(tile.width), size.height.div_ceil(tile.height));
        limits::TILE_COUNT.check(grid.pixels()).map(|()| grid)
    }

    /// The number of the tile at `column` and `row`, if the grid reaches there.
    pub fn tile_at(&self, column: u32, row: u32) -> Option<u64> {
        let inside = column < self.grid.width && row < self.grid.height;
        inside.then(|| u64::from(row) * u64::from(self.grid.width) + u64::from(column))
    }

    /// The column and row of a tile.
    pub fn position(&self, tile: u64) -> (u32, u32) {
        let columns = u64::from(self.grid.width);
        ((tile % columns) as u32, (tile / columns) as u32)
    }

    /// The part of a tile that lies inside the image.
    pub fn visible(&self, tile: u64) -> Size {
        let (column, row) = self.position(tile);
        let left =
            |side: u32, step: u32, count: u32| side.saturating_sub(count.saturating_mul(step)).min(step);
        Size::new(
            left(self.size.width, self.tile.width, column),
            left(self.size.height, self.tile.height, row),
        )
    }

    /// Where one stream of a tile is stored, or `None` if it is absent.
    pub fn extent(&self, tile: u64, stream: usize) -> Option<Extent> {
        self.index.get(tile * self.encoding.streams() as u64 + stream as u64)
    }

    /// Whether the file holds bytes for this tile.
    pub fn is_stored(&self, tile: u64) -> bool {
        (0..self.encoding.streams()).any(|stream| self.extent(tile, stream).is_some())
    }

    /// The stored tiles, in order.
    pub fn stored_tiles(&self) -> impl Iterator<Item = u64> + '_ {
        // A sparse grid can be far larger than its file, so the index is walked and not the grid.
        let (dense, sparse) = match &self.index {
            TileIndex::Dense(_) => (0..self.grid.pixels(), &[][..]),
            TileIndex::Sparse(pairs) => (0..0, &pairs[..]),
        };
        let tile = |pair: &(u64, Extent)| pair.0 / self.encoding.streams() as u64;
        let listed = sparse.chunk_by(move |a, b| tile(a) == tile(b)).map(move |slots| tile(&slots[0]));
        dense.chain(listed).filter(|&tile| self.is_stored(tile))
    }

    /// The room that [`Self::read_into`] needs for a stream, checked against the file and the limits.
    pub fn stored_len(&self, tile: u64, stream: usize) -> Result<usize> {
        self.locate(tile, stream).map(|(_, extent)| extent.len as usize)
    }

    fn locate(&self, tile: u64, stream: usize) -> Result<(&Source, Extent)> {
        let extent = self.extent(tile, stream).ok_or_else(|| Error::malformed("a colour plane is absent"))?;
        let source = &self.sources[extent.source as usize];
        source.check_range(extent.offset, extent.len.into())?;
        limits::TILE_BYTES.check(extent.len.into()).map(|()| (&**source, extent))
    }

    /// Reads one stream into the front of `buffer`, which has room for [`Self::stored_len`], and gives its length.
    pub fn read_into(&self, tile: u64, stream: usize, buffer: &mut [u8]) -> Result<usize> {
        let (source, extent) = self.locate(tile, stream)?;
        let bytes = &mut buffer[..extent.len as usize];
        source.read_at(extent.offset, bytes)?;
        self.unframe.map_or(Ok(bytes.len()), |unframe| unframe(bytes))
    }

    /// Fills `buffer` from `start` bytes into a stream that has no framing.
    pub fn read_part(&self, tile: u64, stream: usize, start: usize, buffer: &mut [u8]) -> Result<()> {
        let (source, extent) = self.locate(tile, stream)?;
        let (len, needed) = (extent.len as usize, start + buffer.len());
        if len < needed {
            return Err(Error::malformed(format!(
                "the data is truncated: it has {len} bytes, and {needed} are needed"
            )));
        }
        source.read_at(extent.offset + start as u64, buffer)
    }

    /// Reads one stream into a new vector.
    pub fn read(&self, tile: u64, stream: usize) -> Result<Vec<u8>> {
        let mut bytes = memory::zeroed(self.stored_len(tile, stream)?)?;
        let len = self.read_into(tile, stream, &mut bytes)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// The key of a tile in any cache.
    pub fn key(&self, tile: u64) -> TileKey {
        // Any part of a concatenation can be replaced by itself.
        let file =
            self.sources[1..].iter().fold(self.sources[0].id(), |id, part| SourceId::of(&(id, part.id())));
        TileKey { file, level: self.id.0, plane: self.id.1, tile }
    }

    /// Puts the tile's place in front of an error that it caused.
    pub fn blame(&self, tile: u64, error: Error) -> Error {
        let (column, row) = self.position(tile);
        let at = self.extent(tile, 0).map(|extent| format!(", byte {}", extent.offset)).unwrap_or_default();
        error.context(format!("tile at column {column}, row {row}{at}"))
    }
}
