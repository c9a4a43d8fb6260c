//! Makes a small picture of a whole slide, at a cost that stays small when the slide has no small level.
//!
//! The level is read in blocks, which are its tiles where they can be, and each block is averaged down at once. Of a
//! very large level only a lattice of blocks is read at first, and each stands in for those around it. Then the
//! blocks are read on both sides of every border between bare and covered ones, until the borders are all known.

use std::sync::OnceLock;

use slidegate_codec::{Turn, View};
use slidegate_core::{Error, Level, PatchStatus, Rect, Region, Result, Size, Target, memory};

use super::glass::{CELL, Picture, brightness};
use super::raster::Raster;
use crate::cutout::Cutout;
use crate::{Interrupt, Slide};

/// A level may be this many times coarser than the picture that is asked for.
const SLACK: f64 = 1.5;
/// The picture is made coarser until it has no more pixels than this.
const MOST_PIXELS: u64 = 1 << 24;
/// A level with more pixels than this is sampled.
const MOST_READ_WHOLE: u64 = 1 << 27;
/// The lattice takes every fourth block each way, and more where that would skip over 64 pixels of the picture.
const MOST_STRIDE: usize = 4;
const MOST_SPACING: usize = 64;
/// The sides of a block, in the level's pixels.
const BLOCK_SIDES: [u32; 2] = [64, 4096];
/// The level's pixels that are read at a time.
const BATCH_PIXELS: u64 = 1 << 23;
/// A cell is bare if its brightness spans at most this many levels, and two bare blocks are alike if theirs does.
const BARE_RANGE: f32 = 8.0;
/// A tile that takes this many times the bytes of the bare one that stands in for it holds something.
const FULLER: f64 = 1.25;

/// A picture of a whole slide.
pub(crate) struct Survey {
    pub picture: Picture,
    /// The parts of the picture that no level could give. They are white.
    pub unreadable: Vec<Rect>,
    /// The first bad tile that was met.
    pub damage: Option<Error>,
}

/// What a block holds.
#[derive(Clone, Copy)]
enum Content {
    /// Nothing but glass, ink or margin, of this brightness.
    Bare(f32),
    Covered,
    Mixed,
}

impl Content {
    /// Whether a border may run through either of two neighbours.
    fn borders(self, other: Self) -> bool {
        match (self, other) {
            (Self::Bare(one), Self::Bare(other)) => (one - other).abs() > BARE_RANGE,
            (Self::Covered, Self::Covered) => false,
            _ => true,
        }
    }
}

fn level_for(slide: &Slide, step: f64) -> usize {
    slide.info().levels.iter().rposition(|level| level.downsample <= step * SLACK).unwrap_or(0)
}

/// Whether a picture with `step` level-0 pixels to a pixel would be sampled.
pub(crate) fn is_sampled(slide: &Slide, step: f64) -> bool {
    slide.info().levels[level_for(slide, step)].size().pixels() > MOST_READ_WHOLE
}

struct Surveyor<'a> {
    slide: &'a Slide,
    level: u32,
    /// The level's pixels along each side of one of the picture's.
    factor: u32,
    /// In the picture's pixels.
    block: Size,
    past_damage: bool,
    interrupt: &'a Interrupt,
    survey: Survey,
}

impl Survey {
    /// Reads a picture with about `step` level-0 pixels to a pixel. With `past_damage`, finer levels stand in for
    /// bad tiles.
    pub fn read(slide: &Slide, step: f64, past_damage: bool, interrupt: &Interrupt) -> Result<Self> {
        let mut surveyor = Surveyor::new(slide, step, past_damage, interrupt)?;
        let (picture, block) = (&surveyor.survey.picture, surveyor.block);
        let columns = picture.width.div_ceil(block.width as usize);
        let blocks = Raster::from_fn(columns, picture.height.div_ceil(block.height as usize), |_| ());
        if is_sampled(slide, step) {
            surveyor.sample(&blocks)?;
        } else {
            surveyor.read_blocks(&blocks.places().collect::<Vec<_>>())?;
        }
        Ok(surveyor.survey)
    }
}

/// The whole number of the level's pixels that make one of the picture's. One that divides the tile is preferred.
fn factor_for(level: &Level, step: f64) -> u32 {
    let least = (level.size().pixels() as f64 / MOST_PIXELS as f64).sqrt().ceil() as u32;
    let wanted = ((step / level.downsample).round() as u32).max(least).clamp(1, BLOCK_SIDES[1]);
    let divides =
        |factor: &u32| level.tile.is_none_or(|tile| tile.width % factor == 0 && tile.height % factor == 0);
    let near = (least.max(wanted - wanted / 3)..=wanted + wanted / 3).filter(divides);
    near.min_by_key(|factor| factor.abs_diff(wanted)).unwrap_or(wanted)
}

/// The mean of each square of `factor` pixels a side, in packed RGB8 of `size`.
fn average(pixels: &[u8], size: Size, factor: usize) -> Vec<[u8; 3]> {
    let line = size.width as usize * 3;
    let (mut means, mut columns) = (Vec::new(), vec![0u32; line]);
    for band in pixels.chunks(line * factor) {
        columns.fill(0);
        for row in band.chunks(line) {
            columns.iter_mut().zip(row).for_each(|(sum, &sample)| *sum = sum.wrapping_add(sample.into()));
        }
        for square in columns.as_chunks::<3>().0.chunks(factor) {
            let count = (square.len() * band.len() / line) as u32;
            let sum = square.iter().fold([count / 2; 3], |a, b| [a[0] + b[0], a[1] + b[1], a[2] + b[2]]);
            means.push([(sum[0] / count) as u8, (sum[1] / count) as u8, (sum[2] / count) as u8]);
        }
    }
    means
}

impl<'a> Surveyor<'a> {
    fn new(slide: &'a Slide, step: f64, past_damage: bool, interrupt: &'a Interrupt) -> Result<Self> {
        let (levels, index) = (&slide.info().levels, level_for(slide, step));
        let (whole, level) = (levels[0], levels[index]);
        let factor = factor_for(&level, step);
        // A level may be padded, or rounded down.
        let count = |whole: u32, own: u32| {
            let pixels = f64::from(whole) / level.downsample / f64::from(factor);
            (pixels.round() as u32).clamp(1, own.div_ceil(factor)) as usize
        };
        let (width, height) = (count(whole.width, level.width), count(whole.height, level.height));
        let picture =
            Raster { width, height, values: memory::collect((0..width * height).map(|_| [255; 3]))? };
        let tile = level.tile.unwrap_or(Size::new(512, 512));
        let side = |tile: u32| BLOCK_SIDES[0].next_multiple_of(tile).min(BLOCK_SIDES[1]).div_ceil(factor);
        let block = Size::new(side(tile.width), side(tile.height));
        let survey = Survey { picture, unreadable: Vec::new(), damage: None };
        Ok(Self { slide, level: index as u32, factor, block, past_damage, interrupt, survey })
    }

    fn level(&self) -> &Level {
        &self.slide.info().levels[self.level as usize]
    }

    /// A block's place in the picture.
    fn rect(&self, block: usize) -> Rect {
        let (width, height) = (self.survey.picture.width as u32, self.survey.picture.height as u32);
        let columns = width.div_ceil(self.block.width);
        let (x, y) = (block as u32 % columns * self.block.width, block as u32 / columns * self.block.height);
        Rect { x, y, width: self.block.width.min(width - x), height: self.block.height.min(height - y) }
    }

    /// The stored pixels under a rectangle of the picture.
    fn region(&self, rect: Rect) -> Region {
        let (x, y) = (rect.x * self.factor, rect.y * self.factor);
        let width = (rect.width * self.factor).min(self.level().width - x);
        let height = (rect.height * self.factor).min(self.level().height - y);
        Region::new(self.level, x.into(), y.into(), width, height)
    }

    /// Absent tiles are white in the picture, whatever the reader's fill.
    fn paint(&mut self, rect: Rect, pixels: &[[u8; 3]], status: &PatchStatus) {
        let fill = (*status == PatchStatus::Filled).then_some(self.slide.resources().options.fill);
        for (place, &pixel) in self.places(rect).zip(pixels) {
            self.survey.picture[place] = if Some(pixel) == fill { [255; 3] } else { pixel };
        }
    }

    fn places(&self, rect: Rect) -> impl Iterator<Item = usize> + use<> {
        self.survey
            .picture
            .within(rect.x as usize..rect.right() as usize, rect.y as usize..rect.bottom() as usize)
    }

    fn read_blocks(&mut self, blocks: &[usize]) -> Result<()> {
        let at_once = BATCH_PIXELS / (self.block.pixels() * u64::from(self.factor).pow(2));
        for blocks in blocks.chunks(at_once.max(1) as usize) {
            self.interrupt.check()?;
            let regions: Vec<_> = blocks.iter().map(|&block| self.region(self.rect(block))).collect();
            let (batch, factor) = (self.slide.read(&regions)?, self.factor as usize);
            let means = vec![OnceLock::new(); blocks.len()];
            crate::fork::reading(|| {
                self.slide.resources().engine.workers().run(blocks.len(), |(), index| {
                    means[index].get_or_init(|| average(batch.patch(index), regions[index].size(), factor));
                })
            });
            for ((&block, means), status) in blocks.iter().zip(means).zip(&batch.outcome.statuses) {
                match status {
                    PatchStatus::Failed(error) if self.past_damage => {
                        self.survey.damage.get_or_insert_with(|| error.clone());
                        self.read_finer(self.rect(block), self.level)?;
                    }
                    PatchStatus::Failed(error) => return Err(error.clone()),
                    _ => self.paint(self.rect(block), &means.into_inner().unwrap_or_default(), status),
                }
            }
        }
        Ok(())
    }

    /// Takes a rectangle of the picture that is bad on level `bad` from the next finer one, a tile's worth at a time.
    fn read_finer(&mut self, rect: Rect, bad: u32) -> Result<()> {
        let Some(index) = bad.checked_sub(1) else {
            self.survey.unreadable.push(rect);
            return Ok(());
        };
        let finer = *self.slide.level(index)?;
        let scale = f64::from(self.factor) * self.level().downsample / finer.downsample;
        let side = ((f64::from(finer.tile.map_or(512, |tile| tile.width)) / scale).round() as u32).max(1);
        for y in (rect.y..rect.bottom()).step_by(side as usize) {
            for x in (rect.x..rect.right()).step_by(side as usize) {
                self.interrupt.check()?;
                let part =
                    Rect { x, y, width: side.min(rect.right() - x), height: side.min(rect.bottom() - y) };
                let [x, y, width, height] =
                    [x, y, part.width, part.height].map(|at| (f64::from(at) * scale).round() as u32);
                let source = Region::new(index, x.into(), y.into(), width, height);
                let view = View::whole(source.size(), Size::new(part.width, part.height));
                let cutout = Cutout { view, ..Cutout::whole(self.slide, source, Turn::default()) };
                let mut pixels = memory::zeroed(view.output.rgb_bytes())?;
                let outcome = self.slide.reader().read_cutouts(&[cutout], None, Target::Host(&mut pixels))?;
                match &outcome.statuses[0] {
                    PatchStatus::Failed(_) => self.read_finer(part, index)?,
                    status => self.paint(part, pixels.as_chunks().0, status),
                }
            }
        }
        Ok(())
    }

    fn content(&self, block: usize) -> Content {
        let (rect, cell) = (self.rect(block), CELL as u32);
        let (mut bare, mut covered, mut level) = (false, false, 0.0);
        for y in (rect.y..rect.bottom()).step_by(CELL) {
            for x in (rect.x..rect.right()).step_by(CELL) {
                let part =
                    Rect { x, y, width: cell.min(rect.right() - x), height: cell.min(rect.bottom() - y) };
                let values =
                    self.places(part).map(|place| brightness(self.survey.picture[place].map(f32::from)));
                let (low, high) =
                    values.fold((255.0, 0.0), |(low, high), value| (value.min(low), value.max(high)));
                if high - low <= BARE_RANGE {
                    (bare, level) = (true, high);
                } else {
                    covered = true;
                }
            }
        }
        match (bare, covered) {
            (true, false) => Content::Bare(level),
            (false, _) => Content::Covered,
            (true, true) => Content::Mixed,
        }
    }

    /// The size in the file of the tile at a block's corner, where the format tells it.
    fn stored_bytes(&self, block: usize) -> Option<f64> {
        let (image, region) = (self.slide.image(self.level)?, self.region(self.rect(block)));
        let tile = image.tile_at(region.x as u32 / image.tile.width, region.y as u32 / image.tile.height)?;
        Some(image.extent(tile, 0).map_or(0.0, |extent| extent.len.into()))
    }

    fn sample(&mut self, blocks: &Raster<()>) -> Result<()> {
        let nearest = |at: usize, side: u32, count: usize| {
            let stride = (MOST_SPACING / side as usize).clamp(1, MOST_STRIDE);
            // The last block is left out of the lattice, since it may be only a sliver.
            (at / stride * stride + stride / 2).min(count.saturating_sub(2)).max(if stride == 1 {
                at
            } else {
                0
            })
        };
        // The block whose pixels each block has: itself, once it has been read.
        let mut source = blocks.like(|block| {
            let (x, y) = blocks.position(block);
            nearest(y, self.block.height, blocks.height) * blocks.width
                + nearest(x, self.block.width, blocks.width)
        });
        let mut content = blocks.like(|_| Content::Mixed);
        let lattice: Vec<_> = blocks.places().filter(|&block| source[block] == block).collect();
        self.read_blocks(&lattice)?;
        lattice.into_iter().for_each(|block| content[block] = self.content(block));

        let mut suspects: Vec<_> = blocks.places().collect();
        while !suspects.is_empty() {
            suspects.retain(|&block| {
                let assumed = content[source[block]];
                let is_fuller = || {
                    let bytes = self.stored_bytes(block).zip(self.stored_bytes(source[block]));
                    matches!(assumed, Content::Bare(_))
                        && bytes.is_some_and(|(own, other)| own > other * FULLER)
                };
                source[block] != block
                    && (blocks.around(block, 1).any(|near| assumed.borders(content[source[near]]))
                        || is_fuller())
            });
            self.read_blocks(&suspects)?;
            for &block in &suspects {
                (source[block], content[block]) = (block, self.content(block));
            }
            suspects = suspects.iter().flat_map(|&block| blocks.around(block, 1)).collect();
            suspects.sort_unstable();
            suspects.dedup();
        }

        for block in blocks.places().filter(|&block| source[block] != block) {
            let (to, from) = (self.rect(block), self.rect(source[block]));
            let from = Rect { width: to.width, height: to.height, ..from };
            for (to, from) in self.places(to).zip(self.places(from)) {
                self.survey.picture[to] = self.survey.picture[from];
            }
        }
        Ok(())
    }
}
