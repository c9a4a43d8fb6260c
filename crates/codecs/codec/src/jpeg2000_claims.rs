//! Holds what a JPEG 2000 stream's headers declare to what the stream can hold.
//!
//! OpenJPEG builds every declared tile, precinct and code block before it reads their data, and takes tiles and
//! packets that are not there for empty ones.

use slidegate_core::{Error, Result, Size, limits};

use crate::jpeg2000_fields::{number, truncated};

/// A tile-part's marker segment.
const LEAST_TILE_BYTES: u64 = 12;
/// A packet takes a byte at least, but an encoder may leave out the last ones if they are empty.
const SPARE_PACKETS: u64 = 4096;
const HIGH_THROUGHPUT_BLOCKS: u8 = 0x40;

pub(crate) struct Claims {
    /// Whether the colour transform is on, once a coding style has said.
    pub transform: Option<bool>,
    /// Whether any coding style has HTJ2K's block coder.
    pub high_throughput: bool,
    /// Whether every coding style has the reversible wavelet.
    pub reversible: bool,
    tile: Size,
    components: u64,
    /// The stream's length without its comments, which a GPU decoder is not given.
    len: u64,
    /// For each tile, the parts that were found and the parts that were announced.
    parts: Vec<(u16, u16)>,
    /// The most of each that any coding style gives one component of one tile.
    layers: u64,
    precincts: u64,
    blocks: u64,
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::malformed(format!("the JPEG 2000 header is corrupt: {cause}"))
}

impl Claims {
    /// For a code stream of `len` bytes that cuts an image of `size` into tiles of its own.
    pub fn new(size: Size, tile: Size, components: usize, len: usize) -> Result<Self> {
        if size.pixels() == 0 || tile.pixels() == 0 {
            return Err(corrupt(format!("an image of {size} in tiles of {tile} is empty")));
        }
        limits::TILE_PIXELS.check(size.pixels())?;
        let tiles = Size::new(size.width.div_ceil(tile.width), size.height.div_ceil(tile.height)).pixels();
        if tiles > (len as u64 / LEAST_TILE_BYTES).min(u16::MAX.into()) {
            return Err(corrupt(format!("{len} bytes cannot hold {tiles} tiles")));
        }
        Ok(Self {
            transform: None,
            high_throughput: false,
            reversible: true,
            tile: Size::new(tile.width.min(size.width), tile.height.min(size.height)),
            components: components as u64,
            len: len as u64,
            parts: vec![(0, 0); tiles as usize],
            layers: 0,
            precincts: 0,
            blocks: 0,
        })
    }

    /// Notes the body of a COD segment.
    pub fn coding_style(&mut self, body: &[u8]) -> Result<()> {
        let transform = number(body, 4, 1)? != 0;
        // Colour is decided once for the whole stream.
        if self.transform.replace(transform) == Some(!transform) {
            return Err(Error::unsupported("JPEG 2000 whose colour transform differs from tile to tile"));
        }
        self.layers = self.layers.max(number(body, 2, 2)?);
        self.style(body[0], &body[5..])
    }

    /// Notes the body of a COC segment.
    pub fn component_style(&mut self, body: &[u8]) -> Result<()> {
        self.style(number(body, 1, 1)? as u8, &body[2..])
    }

    fn style(&mut self, flags: u8, fields: &[u8]) -> Result<()> {
        let short = || corrupt("a coding style is too short");
        let (&[levels, block_width, block_height, coder, wavelet], sizes) =
            fields.split_first_chunk().ok_or_else(short)?;
        if levels > 32 {
            return Err(corrupt(format!("it has {levels} wavelet levels")));
        }
        self.high_throughput |= coder & HIGH_THROUGHPUT_BLOCKS != 0;
        self.reversible &= wavelet == 1;
        let (mut precincts, mut blocks) = (0, 0);
        for resolution in 0..=levels {
            // The logarithms of a precinct's width and height, in one byte.
            let logs =
                if flags & 1 == 0 { 0xFF } else { *sizes.get(usize::from(resolution)).ok_or_else(short)? };
            let cells = |log_width: u8, log_height: u8| {
                let along = |side: u32, log: u8| u64::from(side).div_ceil(1 << (levels - resolution + log));
                along(self.tile.width, log_width) * along(self.tile.height, log_height)
            };
            let (log_width, log_height) = (logs & 15, logs >> 4);
            precincts += cells(log_width, log_height);
            // Above the lowest resolution there are three bands, each half as wide and half as high.
            let (bands, halved) = if resolution == 0 { (1, 0) } else { (3, 1) };
            let block = |code: u8, precinct: u8| ((code & 15) + 2 + halved).min(precinct);
            blocks += bands * cells(block(block_width, log_width), block(block_height, log_height));
        }
        (self.precincts, self.blocks) = (self.precincts.max(precincts), self.blocks.max(blocks));
        Ok(())
    }

    /// Notes a comment of `len` bytes, which can hold no packet.
    pub fn comment(&mut self, len: usize) {
        self.len -= len as u64;
    }

    /// Notes a part of `tile`, which says that the tile has `announced` parts, or 0 if it does not know.
    pub fn tile_part(&mut self, tile: usize, announced: u16) -> Result<()> {
        let parts = self.parts.get_mut(tile).ok_or_else(|| corrupt(format!("there is no tile {tile}")))?;
        *parts = (parts.0.saturating_add(1), parts.1.max(announced));
        Ok(())
    }

    /// Refuses a stream that lacks parts, or that declares more than it can hold.
    pub fn check(&self) -> Result<()> {
        if self.parts.iter().any(|&(found, announced)| found < announced.max(1)) {
            return Err(truncated());
        }
        let tiles = self.parts.len() as u64;
        // Only the first component is counted, since the others may be subsampled.
        let packets = (tiles * self.precincts).saturating_mul(self.layers);
        if packets > self.len + SPARE_PACKETS {
            return Err(corrupt(format!("{} bytes cannot hold {packets} packets", self.len)));
        }
        limits::CODE_BLOCKS.check((tiles * self.components).saturating_mul(self.blocks + self.precincts))
    }
}
