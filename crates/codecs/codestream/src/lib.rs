//! Parses a JPEG 2000 or HTJ2K codestream (ITU-T T.800, annexes A and B; T.814) into a flat list of code blocks.
//!
//! Use it in front of a block decoder: it decodes no sample itself. [`Parser::parse`] is the one entry point.
//! Its time and memory are bounded by a constant plus a multiple of the stream's length.

mod area;
mod bits;
mod markers;
mod packets;
mod shape;
#[cfg(test)]
mod tests;
mod window;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use slidegate_core::{Error, ErrorKind, Result};

pub use area::{Area, Span};
pub use shape::{Band, BlockStyle, Component, Shape};
pub use window::Level;

use markers::{Grid, Part, Settings};
use packets::Packets;

/// The most magnitude bits in a coefficient. Samples of 8 bits need far fewer.
pub const MAX_PLANES: u8 = 26;

/// A code block that has at least one coding pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its coefficients, in its band's coordinates. Never empty.
    pub area: Area,
    /// Its place in [`Shape::bands`].
    pub band: u16,
    /// The bit plane of its first pass; 0 is the least significant. No pass goes below 0.
    pub plane: u8,
    /// The number of coding passes.
    pub passes: u8,
    /// The length of all its pieces.
    pub len: u32,
    first_piece: u32,
}

/// A run of a block's bytes. Each quality layer adds its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Where it lies in the stream.
    pub bytes: Range<usize>,
    /// Whether it starts a codeword segment, or continues the last piece's.
    pub starts_segment: bool,
    /// 0 for none, since the first piece of all follows no other.
    next: u32,
}

/// One of the codestream's own tiles. A slide's tile nearly always has just one.
#[derive(Clone, Debug)]
pub struct Tile {
    /// What its headers say.
    pub shape: Arc<Shape>,
    /// Its part of [`Picture::blocks`].
    pub blocks: Range<usize>,
}

/// A parsed codestream of one to four components of unsigned 8-bit samples.
#[derive(Clone, Debug, Default)]
pub struct Picture {
    /// Its tiles, in row order.
    pub tiles: Vec<Tile>,
    /// The blocks of all tiles. Coefficients that none covers are zero.
    pub blocks: Vec<Block>,
    pieces: Vec<Piece>,
}

impl Picture {
    /// A block's pieces, in order.
    pub fn pieces(&self, block: &Block) -> impl Iterator<Item = &Piece> {
        let next = |piece: &&Piece| self.pieces.get(piece.next as usize).filter(|_| piece.next != 0);
        std::iter::successors(self.pieces.get(block.first_piece as usize), next)
    }
}

/// Parses one stream after another. Keep one for each thread: it reuses its buffers, and what it derived from
/// the last stream's headers.
#[derive(Debug, Default)]
pub struct Parser {
    picture: Picture,
    parts: Vec<Part>,
    packets: Packets,
    key: Vec<u8>,
    /// For each tile, the header bytes that its shape came from.
    shapes: Vec<(Vec<u8>, Arc<Shape>)>,
}

impl Parser {
    /// Parses a codestream without JP2 boxes. Damage is [`ErrorKind::Malformed`], and a valid option that is not
    /// supported is [`ErrorKind::CodecUnsupported`].
    pub fn parse(&mut self, bytes: &[u8]) -> Result<&Picture> {
        if bytes.len() >= 1 << 26 {
            return Err(unsupported("64 MiB or more in one stream"));
        }
        let (grid, main) = markers::split(bytes, &mut self.parts)?;
        self.picture.tiles.clear();
        self.picture.blocks.clear();
        self.picture.pieces.clear();
        self.shapes.truncate(grid.tile_count());
        // An empty block can cost the stream less than a bit, so its length alone does not bound the work.
        let mut budget = Budget { blocks: (1 << 14) + bytes.len(), visits: (1 << 18) + 64 * bytes.len() };
        let mut first = 0;
        for index in 0..grid.tile_count() {
            let count = self.parts[first..].iter().take_while(|part| usize::from(part.tile) == index).count();
            let parts = first..first + count;
            first = parts.end;
            let settings = main.for_tile(bytes, &grid, index, &self.parts[parts.clone()])?;
            let len = self.parts[parts.clone()].iter().map(|part| part.body.len()).sum();
            let shape = self.shape(&grid, index, &settings, len)?;
            budget.spend(&shape)?;
            let start = self.picture.blocks.len();
            self.packets.read(bytes, &self.parts[parts], &shape, &mut self.picture)?;
            for block in &self.picture.blocks[start..] {
                if shape.bands[usize::from(block.band)].style.is_high_throughput() {
                    check_stuffing(&bytes[self.picture.pieces[block.first_piece as usize].bytes.clone()])?;
                }
            }
            self.picture.tiles.push(Tile { shape, blocks: start..self.picture.blocks.len() });
        }
        Ok(&self.picture)
    }

    fn shape(
        &mut self,
        grid: &Grid<'_>,
        index: usize,
        settings: &Settings<'_>,
        len: usize,
    ) -> Result<Arc<Shape>> {
        self.key.clear();
        for field in [grid.bytes].into_iter().chain(settings.fields()) {
            self.key.push(field.len() as u8);
            self.key.extend_from_slice(field);
        }
        if let Some((_, shape)) = self.shapes.get(index).filter(|(key, _)| *key == self.key) {
            return shape::check_packets(shape.precincts.len() as u64, shape.layers, len)
                .map(|()| shape.clone());
        }
        let shape = Arc::new(Shape::new(grid, index, settings, len)?);
        self.shapes.truncate(index);
        self.shapes.push((self.key.clone(), shape.clone()));
        Ok(shape)
    }
}

/// Refuses an HT cleanup segment in which a stuffing bit is set (T.814, clause 7.1). Decoders differ on what such
/// bytes mean. The suffix is read from both ends, and there only what would be a marker is forbidden.
fn check_stuffing(segment: &[u8]) -> Result<()> {
    let len = segment.last_chunk().map_or(0, |&[low, high]| usize::from(high) << 4 | usize::from(low & 15));
    let suffix = segment.len().saturating_sub(len);
    for at in memchr::memchr_iter(0xFF, segment) {
        let most = if at + 1 < suffix { 0x7F } else { 0x8F };
        if segment.get(at + 1).is_some_and(|&next| next > most) {
            return Err(corrupt("an HT block has a stuffing bit that is set"));
        }
    }
    Ok(())
}

/// The blocks that a stream may still declare, and the times that its packets may ask about one.
struct Budget {
    blocks: usize,
    visits: usize,
}

impl Budget {
    fn spend(&mut self, shape: &Shape) -> Result<()> {
        let visits = shape.slots.saturating_mul(shape.layers.into());
        let left = self.blocks.checked_sub(shape.slots).zip(self.visits.checked_sub(visits));
        (self.blocks, self.visits) = left.ok_or_else(|| unsupported("far more code blocks than bytes"))?;
        Ok(())
    }
}

#[cold]
fn unsupported(option: impl Display) -> Error {
    Error::new(
        ErrorKind::CodecUnsupported,
        format!("the native decoder does not read JPEG 2000 with {option}"),
    )
}

#[cold]
fn corrupt(cause: impl Display) -> Error {
    Error::malformed(format!("the JPEG 2000 data is corrupt: {cause}"))
}
