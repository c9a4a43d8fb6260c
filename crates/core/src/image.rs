//! What a container knows about one stored picture: its grid, its encoding, and where each tile's bytes are.

use std::sync::Arc;

use crate::{
    Area, Error, Extent, Rect, Region, Restarts, Result, Size, Source, SourceId, TileKey, limits, memory,
};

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
    /// Zstandard frames.
    Zstd,
    /// A WebP picture.
    WebP,
    /// A PNG picture.
    Png,
    /// JPEG-LS, lossless or nearly so.
    JpegLs,
    /// JPEG XL, bare or boxed.
    JpegXl,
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

/// The width of the stored samples, which are unsigned. Decoding scales them to 8 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// One byte.
    Eight,
    /// Two bytes, the low one first.
    SixteenLittle,
    /// Two bytes, the high one first.
    SixteenBig,
}

impl Depth {
    /// The bytes of one sample.
    pub fn bytes(self) -> usize {
        if self == Self::Eight { 1 } else { 2 }
    }
}

/// How the tiles of one image are stored.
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
    /// TIFF's `JPEGTables`, from its start marker to its end marker; empty when there are none. For tiles that are
    /// restart intervals, it is their whole header.
    pub jpeg_tables: Vec<u8>,
    /// The width of a sample.
    pub depth: Depth,
    /// The tags are those that libvips writes when it stores YCbCr under an RGB tag. The stream settles it.
    pub may_be_libvips: bool,
    /// The tiles are compressed strips, far larger than a patch, so each is kept for a while once it is decoded.
    pub wide_strips: bool,
    /// JPEG is decoded at its size divided by this, which is 1, 2, 4 or 8. The image's sizes are the reduced ones.
    pub reduction: u32,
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
            depth: Depth::Eight,
            may_be_libvips: false,
            wide_strips: false,
            reduction: 1,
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

/// Finds a stream's bytes by slot, where `slot = tile * streams + stream` and tiles count along rows.
#[derive(Clone, Debug)]
pub enum TileIndex {
    /// An extent for every slot.
    Dense(Vec<Extent>),
    /// Only the slots that are present, in ascending order.
    Sparse(Vec<(u64, Extent)>),
    /// The restart intervals of one JPEG, none of which is absent.
    Restarts(Arc<Restarts>),
}

impl TileIndex {
    fn get(&self, slot: u64) -> Option<Extent> {
        let extent = match self {
            Self::Dense(extents) => *extents.get(slot as usize)?,
            Self::Sparse(pairs) => pairs[pairs.binary_search_by_key(&slot, |pair| pair.0).ok()?].1,
            Self::Restarts(restarts) => restarts.known(slot as usize)?,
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
    /// If there are any, the image is a canvas on which they lie, and its grid is theirs, one below another.
    pub areas: Vec<Area>,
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

    /// For an image in strips: whether they are compressed, and it is so large that decoding them for each patch
    /// would be slow.
    pub fn has_wide_strips(&self) -> bool {
        self.encoding.compression != Compression::None && self.size.pixels() > 1 << 20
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

    /// The area that holds a row of tiles, and the areas before it. An image that is no canvas is one area.
    fn area_of(&self, row: u32) -> (Area, &[Area]) {
        let count = self.areas.partition_point(|area| area.first_row <= row);
        match self.areas[..count].split_last() {
            Some((area, earlier)) => (*area, earlier),
            None => (Area { place: Rect::whole(self.size), first_row: 0 }, &[]),
        }
    }

    /// The pixels of the image that a tile holds.
    pub fn place(&self, tile: u64) -> Rect {
        let (column, row) = self.position(tile);
        let (Area { place, first_row }, _) = self.area_of(row);
        let x = column.saturating_mul(self.tile.width).min(place.width);
        let y = (row - first_row).saturating_mul(self.tile.height).min(place.height);
        let (width, height) = (self.tile.width.min(place.width - x), self.tile.height.min(place.height - y));
        Rect { x: place.x + x, y: place.y + y, width, height }
    }

    /// The part of a tile that lies inside the image.
    pub fn visible(&self, tile: u64) -> Size {
        let Rect { width, height, .. } = self.place(tile);
        Size::new(width, height)
    }

    /// Whether a tile has pixels in the image, and no earlier area hides any of them.
    pub fn is_in_full_view(&self, tile: u64) -> bool {
        let (place, (_, earlier)) = (self.place(tile), self.area_of(self.position(tile).1));
        let hides = |area: &Area| area.place.intersection(place).is_some();
        place.width > 0 && place.height > 0 && !earlier.iter().any(hides)
    }

    /// Where one stream of a tile is stored. `None` if it is absent, or is a restart interval that is not found yet.
    pub fn extent(&self, tile: u64, stream: usize) -> Option<Extent> {
        self.index.get(tile * self.encoding.streams() as u64 + stream as u64)
    }

    /// Whether the tiles are the restart intervals of one JPEG.
    pub fn is_in_intervals(&self) -> bool {
        matches!(self.index, TileIndex::Restarts(_))
    }

    /// Checks a tile's place against the file, where the index holds only hints, and corrects the index.
    pub fn verify_place(&self, tile: u64) -> Result<()> {
        match &self.index {
            TileIndex::Restarts(restarts) => restarts.verify(tile as usize),
            TileIndex::Dense(_) | TileIndex::Sparse(_) => Ok(()),
        }
    }

    /// Whether the file holds bytes for this tile.
    pub fn is_stored(&self, tile: u64) -> bool {
        self.is_in_intervals()
            || (0..self.encoding.streams()).any(|stream| self.extent(tile, stream).is_some())
    }

    /// The stored tiles, in order.
    pub fn stored_tiles(&self) -> impl Iterator<Item = u64> + '_ {
        // A sparse grid can be far larger than its file, so the index is walked and not the grid.
        let (dense, sparse) = match &self.index {
            TileIndex::Dense(_) | TileIndex::Restarts(_) => (0..self.grid.pixels(), &[][..]),
            TileIndex::Sparse(pairs) => (0..0, &pairs[..]),
        };
        let tile = |pair: &(u64, Extent)| pair.0 / self.encoding.streams() as u64;
        let listed = sparse.chunk_by(move |a, b| tile(a) == tile(b)).map(move |slots| tile(&slots[0]));
        dense.chain(listed).filter(|&tile| self.is_stored(tile))
    }

    /// Where a stream is stored, once that is known to lie inside its file and within the limits. Finding a restart
    /// interval may read the file.
    pub fn checked_extent(&self, tile: u64, stream: usize) -> Result<Extent> {
        let extent = match &self.index {
            TileIndex::Restarts(restarts) => restarts.locate(tile as usize)?,
            _ => self.extent(tile, stream).ok_or_else(|| Error::malformed("a colour plane is absent"))?,
        };
        self.sources[extent.source as usize].check_range(extent.offset, extent.len.into())?;
        limits::TILE_BYTES.check(extent.len.into()).map(|()| extent)
    }

    /// The stored length of a stream, with any framing.
    pub fn stored_len(&self, tile: u64, stream: usize) -> Result<usize> {
        self.checked_extent(tile, stream).map(|extent| extent.len as usize)
    }

    /// Removes any framing from a stream's stored bytes, in place, and gives the length of what is left.
    pub fn unframed_len(&self, stored: &mut [u8]) -> Result<usize> {
        self.unframe.map_or(Ok(stored.len()), |unframe| unframe(stored))
    }

    /// Reads one stream into a new vector.
    pub fn read(&self, tile: u64, stream: usize) -> Result<Vec<u8>> {
        let extent = self.checked_extent(tile, stream)?;
        let mut bytes = memory::zeroed(extent.len as usize)?;
        self.sources[extent.source as usize].read_at(extent.offset, &mut bytes)?;
        let len = self.unframed_len(&mut bytes)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// The corner of `finer`'s pixels at which this image's pixel (`x`, `y`) starts.
    pub fn corner_in(&self, finer: &Self, x: u32, y: u32) -> [u64; 2] {
        let along = |at: u32, coarse: u32, fine: u32| {
            (u64::from(at) * u64::from(fine.max(coarse)) + u64::from(coarse / 2)) / u64::from(coarse)
        };
        [along(x, self.size.width, finer.size.width), along(y, self.size.height, finer.size.height)]
    }

    /// The region of `finer` that a rectangle of one of this image's tiles covers.
    pub fn region_in(&self, finer: &Self, tile: u64, rect: Rect) -> Region {
        let (column, row) = self.position(tile);
        let (x, y) = (column * self.tile.width + rect.x, row * self.tile.height + rect.y);
        let [left, top] = self.corner_in(finer, x, y);
        let [right, bottom] = self.corner_in(finer, x + rect.width, y + rect.height);
        Region::new(0, left as i64, top as i64, (right - left) as u32, (bottom - top) as u32)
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
