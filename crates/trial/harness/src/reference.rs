//! Expected pixels: an oracle decodes each block of a slide once, and patches are cut from the blocks.
//!
//! The cutting is done here, row by row, and shares nothing with the routes' planner.

use std::collections::{BTreeSet, HashMap};

use slidegate::{Region, RgbImage, Size};
use slidegate_fixtures::Scaled;

use crate::process::Process;
use crate::protocol::{Answer, Read};

/// The side of a block on level 0 of a slide that is not scaled.
const BLOCK: u32 = 512;
/// Above level 0, OpenSlide is exact only from the origin, so each such level has one block, of at most this side.
pub(crate) const COARSE_SIDE: u32 = 3072;
/// Past this many bytes, the blocks are dropped and decoded again as needed.
const MOST_KEPT: usize = 2 << 30;

/// A level, and a block's column and row.
type Key = (u32, u32, u32);

pub(crate) struct Reference {
    levels: Vec<Size>,
    block: Size,
    /// For a scaled slide, the first place at which each tile's bytes occur, in row order.
    first_use: Option<(u32, Vec<u32>)>,
    blocks: HashMap<Key, RgbImage>,
}

impl Reference {
    pub fn new(levels: Vec<Size>) -> Self {
        Self { levels, block: Size::new(BLOCK, BLOCK), first_use: None, blocks: HashMap::new() }
    }

    pub fn of_scaled(scaled: &Scaled) -> Self {
        let mut firsts = HashMap::new();
        let first_use = scaled
            .palette
            .iter()
            .zip(0..)
            .map(|(kind, place)| *firsts.entry(kind).or_insert(place))
            .collect();
        Self {
            block: scaled.tile,
            first_use: Some((scaled.grid.width, first_use)),
            ..Self::new(vec![scaled.size()])
        }
    }

    fn block_size(&self, level: u32) -> Size {
        if level == 0 { self.block } else { Size::new(COARSE_SIDE, COARSE_SIDE) }
    }

    /// The block that holds a pixel of the level, and the pixel's place in it.
    fn locate(&self, level: u32, x: u32, y: u32) -> (Key, u32, u32) {
        let block = self.block_size(level);
        let (column, row) = (x / block.width, y / block.height);
        let (column, row) = self.first_use.as_ref().map_or((column, row), |(columns, first_use)| {
            let place = first_use[(row * columns + column) as usize];
            (place % columns, place / columns)
        });
        ((level, column, row), x % block.width, y % block.height)
    }

    /// The columns and rows of the level that a region covers.
    fn inside(&self, region: &Region) -> [std::ops::Range<u32>; 2] {
        let size = self.levels[region.level as usize];
        let clip = |start: i64, len: u32, side: u32| {
            [start, start + i64::from(len)].map(|at| at.clamp(0, side.into()) as u32)
        };
        [clip(region.x, region.width, size.width), clip(region.y, region.height, size.height)]
            .map(|[from, to]| from..to)
    }

    /// Has `oracle` decode the blocks that `regions` touch and that are not known yet.
    pub fn prepare(&mut self, oracle: &mut Process, regions: &[Region]) -> Answer<()> {
        if self.blocks.values().map(|block| block.pixels.len()).sum::<usize>() > MOST_KEPT {
            self.blocks.clear();
        }
        let mut wanted = BTreeSet::new();
        for region in regions {
            let ([columns, rows], block) = (self.inside(region), self.block_size(region.level));
            let stops = |range: &std::ops::Range<u32>, step: u32| {
                range.clone().step_by(step as usize).chain(range.clone().last())
            };
            for y in stops(&rows, block.height) {
                wanted.extend(stops(&columns, block.width).map(|x| self.locate(region.level, x, y).0));
            }
        }
        wanted.retain(|key| !self.blocks.contains_key(key));
        if wanted.is_empty() {
            return Ok(());
        }
        let area = |&(level, column, row): &Key| {
            let (block, size) = (self.block_size(level), self.levels[level as usize]);
            let (x, y) = (column * block.width, row * block.height);
            Region::new(
                level,
                x.into(),
                y.into(),
                block.width.min(size.width - x),
                block.height.min(size.height - y),
            )
        };
        let read = Read::plain(wanted.iter().map(area).collect(), 64);
        let (_, pixels) = oracle.read(&read)?;
        for ((key, region), range) in wanted.into_iter().zip(&read.regions).zip(read.ranges()) {
            self.blocks.insert(key, RgbImage { size: region.size(), pixels: pixels[range].to_vec() });
        }
        Ok(())
    }

    /// The right pixels of a region that was prepared. Outside the level they are white.
    pub fn expected(&self, region: &Region) -> Vec<u8> {
        let mut pixels = vec![255; region.size().rgb_bytes()];
        let [columns, rows] = self.inside(region);
        for y in rows {
            let mut x = columns.start;
            while x < columns.end {
                let (key, block_x, block_y) = self.locate(region.level, x, y);
                let block = &self.blocks[&key];
                let run = (block.size.width - block_x).min(columns.end - x);
                let from = (block_y as usize * block.size.width as usize + block_x as usize) * 3;
                let to = ((i64::from(y) - region.y) * i64::from(region.width) + i64::from(x) - region.x)
                    as usize
                    * 3;
                pixels[to..][..run as usize * 3].copy_from_slice(&block.pixels[from..][..run as usize * 3]);
                x += run;
            }
        }
        pixels
    }
}
