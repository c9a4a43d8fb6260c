//! Packets: which blocks each one adds to, and with which bytes.

use slidegate_core::{Error, Result};

use crate::bits::{Bits, Node, TagTree};
use crate::markers::Part;
use crate::shape::{Blocks, Precinct};
use crate::{Area, Band, Block, Picture, Piece, Shape, corrupt, unsupported};

const START_OF_PACKET: [u8; 4] = [0xFF, 0x91, 0, 4];
const END_OF_HEADER: [u8; 2] = [0xFF, 0x92];

/// What earlier packets said of one block.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    block: u32,
    last_piece: u32,
    /// The bits in the length of a one-pass piece; 0 until the block is first included.
    length_bits: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Packets {
    slots: Vec<Slot>,
    inclusion: Vec<Node>,
    missing_planes: Vec<Node>,
}

fn overrun() -> Error {
    corrupt("a packet runs past the end of its tile-part")
}

fn reset<T: Clone + Default>(items: &mut Vec<T>, len: usize) {
    items.clear();
    items.resize(len, T::default());
}

/// T.800's table B.4.
fn pass_count(bits: &mut Bits<'_>) -> u32 {
    let mut count = 1;
    for len in [1, 1, 2, 5, 7] {
        let more = bits.number(len);
        count += more;
        if more != (1 << len) - 1 {
            break;
        }
    }
    count
}

impl Packets {
    /// Adds the blocks of one tile to `picture`.
    pub fn read(&mut self, bytes: &[u8], parts: &[Part], shape: &Shape, picture: &mut Picture) -> Result<()> {
        reset(&mut self.slots, shape.slots);
        reset(&mut self.inclusion, shape.nodes);
        reset(&mut self.missing_planes, shape.nodes);
        let (mut bodies, mut body) = (parts.iter().map(|part| part.body.clone()), 0..0);
        for run in shape.runs() {
            for layer in 0..shape.layers {
                for precinct in run {
                    while body.is_empty() {
                        // Other decoders take the packets that are left out for empty ones.
                        body = bodies.next().ok_or_else(|| unsupported("its last packets left out"))?;
                    }
                    body.start =
                        self.packet(&bytes[..body.end], body.start, shape, (precinct, layer), picture)?;
                }
            }
        }
        Ok(())
    }

    /// Reads the packet at `at`, and gives its end.
    fn packet(
        &mut self,
        bytes: &[u8],
        mut at: usize,
        shape: &Shape,
        (precinct, layer): (&Precinct, u16),
        picture: &mut Picture,
    ) -> Result<usize> {
        if shape.start_markers && bytes[at..].starts_with(&START_OF_PACKET) {
            at += 6;
        }
        let (mut bits, first) = (Bits::new(bytes, at), picture.pieces.len());
        if bits.bit() {
            for blocks in precinct.bands.iter().filter(|blocks| !blocks.cells.x.is_empty()) {
                self.band(blocks, &shape.bands[usize::from(blocks.band)], layer, &mut bits, picture)?;
            }
        }
        at = bits.finish().ok_or_else(overrun)?;
        if shape.end_markers {
            if !bytes[at..].starts_with(&END_OF_HEADER) {
                return Err(corrupt(format_args!(
                    "the packet header that ends at byte {at} has no end marker"
                )));
            }
            at += 2;
        }
        for piece in &mut picture.pieces[first..] {
            let end =
                at.checked_add(piece.bytes.end).filter(|&end| end <= bytes.len()).ok_or_else(overrun)?;
            (piece.bytes, at) = (at..end, end);
        }
        Ok(at)
    }

    fn band(
        &mut self,
        blocks: &Blocks,
        band: &Band,
        layer: u16,
        bits: &mut Bits<'_>,
        picture: &mut Picture,
    ) -> Result<()> {
        let Blocks { cells, log_size, first_slot, first_node, .. } = *blocks;
        let tree = TagTree::over(cells);
        let mut slots = self.slots[first_slot..].iter_mut();
        for y in 0..cells.y.len() {
            for (x, slot) in (0..cells.x.len()).zip(&mut slots) {
                if slot.length_bits == 0 {
                    if tree.read(&mut self.inclusion[first_node..], [x, y], layer + 1, bits).is_none() {
                        continue;
                    }
                    let missing =
                        tree.read(&mut self.missing_planes[first_node..], [x, y], band.planes.into(), bits);
                    let missing =
                        missing.ok_or_else(|| corrupt("a code block lacks all of its bit planes"))?;
                    let area = Area {
                        x: band.area.x.cell(cells.x.start + x, log_size[0]),
                        y: band.area.y.cell(cells.y.start + y, log_size[1]),
                    };
                    let (plane, first_piece) = (band.planes - 1 - missing as u8, picture.pieces.len() as u32);
                    *slot = Slot { block: picture.blocks.len() as u32, last_piece: 0, length_bits: 3 };
                    picture.blocks.push(Block {
                        area,
                        band: blocks.band,
                        plane,
                        passes: 0,
                        len: 0,
                        first_piece,
                    });
                } else if !bits.bit() {
                    continue;
                }
                slot.add_passes(band, bits, picture)?;
                if bits.overran() {
                    return Err(overrun());
                }
            }
        }
        Ok(())
    }
}

impl Slot {
    /// Adds pieces that start at 0, since the header's end is not yet known.
    fn add_passes(&mut self, band: &Band, bits: &mut Bits<'_>, picture: &mut Picture) -> Result<()> {
        let block = &mut picture.blocks[self.block as usize];
        let mut pass = u32::from(block.passes);
        let end = pass + pass_count(bits);
        if band.style.is_high_throughput() && pass > 0 {
            return Err(unsupported("an HT block that is spread over layers"));
        }
        if band.style.is_high_throughput() && end > 3 {
            return Err(unsupported("placeholder passes or several sets of passes in an HT block"));
        }
        if end > 3 * u32::from(block.plane) + 1 {
            return Err(corrupt("a code block has more passes than its bit planes allow"));
        }
        block.passes = end as u8;
        while self.length_bits <= 32 && bits.bit() {
            self.length_bits += 1;
        }
        while pass < end {
            let segment = band.style.segment(pass);
            let passes = segment.end.min(end) - pass;
            let length_bits = self.length_bits + passes.ilog2();
            if length_bits > 32 {
                return Err(corrupt("a code block's length has more than 32 bits"));
            }
            let len = bits.number(length_bits);
            if band.style.is_high_throughput() && pass == 0 && len == 0 {
                return Err(unsupported("placeholder passes or several sets of passes in an HT block"));
            }
            let index = picture.pieces.len() as u32;
            if pass > 0 {
                picture.pieces[self.last_piece as usize].next = index;
            }
            picture.pieces.push(Piece {
                bytes: 0..len as usize,
                starts_segment: pass == segment.start,
                next: 0,
            });
            (self.last_piece, block.len, pass) = (index, block.len.saturating_add(len), pass + passes);
        }
        Ok(())
    }
}
