//! Expected pixels: what an oracle has decoded of a slide, kept within a bound.
//!
//! Where the distinct pixels of a slide fit in memory, the oracle decodes blocks, and patches are cut from them
//! by code that shares nothing with the routes' planner. On a larger slide it decodes the patches themselves.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use slidegate::{Region, Size};
use slidegate_fixtures::Scaled;

use crate::process::Process;
use crate::protocol::{Answer, Read};

/// The size of a block on level 0 of a slide that is not scaled.
const BLOCK: Size = Size::new(512, 512);
/// Above level 0, OpenSlide is exact only from the origin, so each such level has one block, of at most this side.
pub(crate) const COARSE_SIDE: u32 = 3072;
/// The most that the oracle is asked for at once. It bounds the oracle's memory, and the time of one answer.
const REQUEST_BYTES: usize = 64 << 20;

/// Blocks in row order, of which many have the same pixels.
struct Repeats {
    columns: u32,
    /// For each block, the first that is like it.
    first_use: Vec<u32>,
}

enum Layout {
    /// Blocks are never dropped: the caller knows that all which it will ask for fit in memory.
    Blocks { size: Size, repeats: Option<Repeats> },
    /// Past `most_bytes`, patches are dropped unless they are `lasting` or belong to the latest request.
    Patches { lasting: HashSet<Region>, most_bytes: usize },
}

pub(crate) struct Reference {
    levels: Vec<Size>,
    layout: Layout,
    /// Packed RGB8 of each block or patch.
    decoded: HashMap<Region, Vec<u8>>,
}

impl Reference {
    fn new(levels: Vec<Size>, layout: Layout) -> Self {
        Self { levels, layout, decoded: HashMap::new() }
    }

    /// For a small slide, or a few windows of a large one.
    pub fn of_blocks(levels: Vec<Size>) -> Self {
        Self::new(levels, Layout::Blocks { size: BLOCK, repeats: None })
    }

    /// For a scaled slide, whose distinct tiles are each decoded once.
    pub fn of_scaled(scaled: &Scaled) -> Self {
        let mut firsts = HashMap::new();
        let first_use = scaled
            .palette
            .iter()
            .zip(0..)
            .map(|(kind, place)| *firsts.entry(kind).or_insert(place))
            .collect();
        let repeats = Some(Repeats { columns: scaled.grid.width, first_use });
        Self::new(vec![scaled.size()], Layout::Blocks { size: scaled.tile, repeats })
    }

    /// For level 0 of a slide of any size. It holds `most_bytes`, or `lasting` and one request if they are more.
    pub fn of_patches(level: Size, lasting: HashSet<Region>, most_bytes: usize) -> Self {
        Self::new(vec![level], Layout::Patches { lasting, most_bytes })
    }

    /// The block that holds a pixel of the level, and the pixel's place in it.
    fn locate(&self, level: u32, x: u32, y: u32) -> (Region, u32, u32) {
        let (block, repeats) = match &self.layout {
            Layout::Blocks { size, repeats } if level == 0 => (*size, repeats.as_ref()),
            _ => (Size::new(COARSE_SIDE, COARSE_SIDE), None),
        };
        let (mut column, mut row) = (x / block.width, y / block.height);
        if let Some(Repeats { columns, first_use }) = repeats {
            let place = first_use[(row * columns + column) as usize];
            (column, row) = (place % columns, place / columns);
        }
        let (size, left, top) = (self.levels[level as usize], column * block.width, row * block.height);
        let (width, height) = (block.width.min(size.width - left), block.height.min(size.height - top));
        (Region::new(level, left.into(), top.into(), width, height), x % block.width, y % block.height)
    }

    /// The columns and rows of the level that a region covers.
    fn inside(&self, region: &Region) -> [Range<u32>; 2] {
        let size = self.levels[region.level as usize];
        let clip = |start: i64, len: u32, side: u32| {
            [start, start + i64::from(len)].map(|at| at.clamp(0, side.into()) as u32)
        };
        [clip(region.x, region.width, size.width), clip(region.y, region.height, size.height)]
            .map(|[from, to]| from..to)
    }

    /// The blocks or patches that `regions` are made from.
    fn pieces(&self, regions: &[Region]) -> HashSet<Region> {
        if let Layout::Patches { .. } = self.layout {
            return regions.iter().copied().collect();
        }
        let mut blocks = HashSet::new();
        for region in regions {
            let [columns, rows] = self.inside(region);
            let mut y = rows.start;
            while y < rows.end && !columns.is_empty() {
                let (mut x, mut below) = (columns.start, y);
                while x < columns.end {
                    let (block, block_x, block_y) = self.locate(region.level, x, y);
                    blocks.insert(block);
                    x += block.width - block_x;
                    below = y + block.height - block_y;
                }
                y = below;
            }
        }
        blocks
    }

    /// Makes room for `regions`, and gives the pieces of them that are not known yet, in row order.
    fn make_room(&mut self, regions: &[Region]) -> Vec<Region> {
        let needed = self.pieces(regions);
        let mut missing: Vec<_> =
            needed.iter().filter(|piece| !self.decoded.contains_key(piece)).copied().collect();
        missing.sort_unstable_by_key(|piece| (piece.level, piece.y, piece.x));
        if let Layout::Patches { lasting, most_bytes } = &self.layout {
            let bytes: usize =
                self.decoded.keys().chain(&missing).map(|piece| piece.size().rgb_bytes()).sum();
            if !missing.is_empty() && bytes > *most_bytes {
                self.decoded.retain(|patch, _| lasting.contains(patch) || needed.contains(patch));
            }
        }
        missing
    }

    /// Has `oracle` decode what is not known yet of `regions`. They stay known until others are prepared.
    pub fn prepare(&mut self, oracle: &mut Process, regions: &[Region]) -> Answer<()> {
        let missing = self.make_room(regions);
        let largest = missing.iter().map(|piece| piece.size().rgb_bytes()).max().unwrap_or(1);
        for pieces in missing.chunks((REQUEST_BYTES / largest).max(1)) {
            let read = Read::plain(pieces.to_vec(), 64);
            let (_, pixels) = oracle.read(&read)?;
            for (piece, range) in pieces.iter().zip(read.ranges()) {
                self.decoded.insert(*piece, pixels[range].to_vec());
            }
        }
        Ok(())
    }

    /// The right pixels of a region that was prepared. Outside the level they are white.
    pub fn expected(&self, region: &Region) -> Vec<u8> {
        if let Layout::Patches { .. } = self.layout {
            return self.decoded[region].clone();
        }
        let mut pixels = vec![255; region.size().rgb_bytes()];
        let [columns, rows] = self.inside(region);
        for y in rows {
            let mut x = columns.start;
            while x < columns.end {
                let (block, block_x, block_y) = self.locate(region.level, x, y);
                let run = (block.width - block_x).min(columns.end - x);
                let from = (block_y as usize * block.width as usize + block_x as usize) * 3;
                let to = ((i64::from(y) - region.y) * i64::from(region.width) + i64::from(x) - region.x)
                    as usize
                    * 3;
                let len = run as usize * 3;
                pixels[to..][..len].copy_from_slice(&self.decoded[&block][from..][..len]);
                x += run;
            }
        }
        pixels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten-pixel patches, of 300 bytes each.
    fn patches(numbers: Range<i64>) -> Vec<Region> {
        numbers.map(|number| Region::new(0, 10 * number, 0, 10, 10)).collect()
    }

    /// Prepares with an oracle that is not there, and counts what it would have decoded.
    fn prepare(reference: &mut Reference, regions: &[Region]) -> usize {
        let missing = reference.make_room(regions);
        reference.decoded.extend(missing.iter().map(|piece| (*piece, vec![piece.x as u8; 300])));
        missing.len()
    }

    #[test]
    fn the_bound_drops_neither_the_latest_request_nor_what_is_to_last() {
        let lasting = patches(0..4).into_iter().collect();
        let mut reference = Reference::of_patches(Size::new(1000, 10), lasting, 10 * 300);
        assert_eq!(prepare(&mut reference, &patches(0..9)), 9);
        assert_eq!(prepare(&mut reference, &patches(7..12)), 3);
        assert_eq!(reference.decoded.len(), 4 + 5);

        let larger_than_the_bound = patches(10..25);
        assert_eq!(prepare(&mut reference, &larger_than_the_bound), 13);
        assert_eq!(prepare(&mut reference, &patches(0..4)), 0);
        for patch in larger_than_the_bound {
            assert_eq!(reference.expected(&patch), [patch.x as u8; 300]);
        }
    }
}
