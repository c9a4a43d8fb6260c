//! The tables that the kernels work through, joined from the plans of a pass's tiles.

use bytemuck_derive::{Pod, Zeroable};

use super::schedule::{Mapping, Schedule};
use super::tile::Plan;

/// These mirror `kernels/jpeg2000_blocks.h` and `kernels/jpeg2000_wavelet.h`, as do the structs.
pub(super) const BLOCK_THREADS: u32 = 128;
const MARGIN: u32 = 4;
pub(super) const LOADED_WIDTH: u32 = 64;
pub(super) const LOADED_HEIGHT: u32 = 32;
pub(super) const MAKES_BAND: u8 = 0;
pub(super) const MAKES_BYTES: u8 = 1;
pub(super) const MAKES_COLOURS: u8 = 2;
pub(super) const MAKES_NOTHING: u8 = 3;

/// A code block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Block {
    pub data: u32,
    pub out: u32,
    pub cells: u32,
    pub tile: u16,
    pub stride: u16,
    pub width: u16,
    pub height: u16,
    pub passes: u8,
    pub plane: u8,
    pub style: u8,
    pub detail: u8,
}

/// Where a band's coefficients are.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Source {
    pub origin: u32,
    pub stride: u32,
    pub scale: f32,
}

/// A level's samples along one axis, and the wanted ones.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Axis {
    pub start: u32,
    pub end: u32,
    pub from: u32,
    pub to: u32,
}

/// One level of one component's inverse wavelet.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Step {
    pub out: u64,
    pub out_stride: u32,
    pub makes: u8,
    pub reversible: u8,
    pub halves: u8,
    pub low_is_coded: u8,
    pub x: Axis,
    pub y: Axis,
    pub bands: [Source; 4],
}

/// The parameter of `jpeg2000_clear`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Clear {
    pub work: u64,
    pub quads: u64,
}

/// The parameter of the block decoders.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Blocks {
    pub blocks: u64,
    pub warps: u64,
    pub data: u64,
    pub work: u64,
    pub statuses: u64,
    pub warp_count: u64,
}

/// The parameter of `jpeg2000_wavelet`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Level {
    pub steps: u64,
    pub work: u64,
}

impl Step {
    fn patches(&self) -> u32 {
        let along = |axis: Axis, loaded: u32| (axis.to - (axis.from & !1)).div_ceil(loaded - 2 * MARGIN);
        along(self.x, LOADED_WIDTH).saturating_mul(along(self.y, LOADED_HEIGHT))
    }
}

/// The steps of one launch of the wavelet kernel.
#[derive(Clone, Copy, Default)]
pub(super) struct Launch {
    pub first: u32,
    pub count: u32,
    /// The most that any of them has.
    pub patches: u32,
    /// The most that any of them makes at once.
    pub components: u32,
}

pub(super) struct Tables {
    /// The MQ blocks, then the HT blocks.
    pub blocks: Vec<Block>,
    pub mq_blocks: u32,
    /// For each warp, 32 times its first block, plus the number of its other blocks.
    pub warps: Vec<u32>,
    pub mq_warps: u32,
    pub steps: Vec<Step>,
    /// From the finest.
    pub levels: Vec<Launch>,
    pub data_words: u32,
    pub work_words: u32,
}

impl Tables {
    /// Lays the tiles' segments, and their parts of the work area, one after another.
    pub fn new(tiles: &[&Plan<'_>], mapping: Mapping) -> Self {
        let mut levels = Vec::<Launch>::new();
        for &(level, ref step) in tiles.iter().flat_map(|plan| &plan.steps) {
            levels.resize(levels.len().max(usize::from(level) + 1), Launch::default());
            let launch = &mut levels[usize::from(level)];
            launch.count += 1;
            launch.patches = launch.patches.max(step.patches());
            launch.components = launch.components.max(if step.makes == MAKES_COLOURS { 3 } else { 1 });
        }
        let mut step_count = 0;
        for launch in &mut levels {
            (launch.first, step_count, launch.count) = (step_count, step_count + launch.count, 0);
        }

        let mut schedule = Schedule::new(tiles.iter().flat_map(|plan| plan.classes.iter().copied()));
        let mut warps = schedule.warps(false, mapping);
        let (mq_warps, mq_blocks) = (warps.len() as u32, schedule.mq_blocks());
        warps.extend(schedule.warps(true, mapping));
        let mut blocks = vec![Block::default(); tiles.iter().map(|plan| plan.blocks.len()).sum()];
        let (mut steps, mut data, mut work) = (vec![Step::default(); step_count as usize], 0, 0);
        for (tile, plan) in tiles.iter().enumerate() {
            for (block, &class) in plan.blocks.iter().zip(&plan.classes) {
                let (data, out, cells) = (data + block.data, work + block.out, work + block.cells);
                blocks[schedule.place(class)] = Block { data, out, cells, tile: tile as u16, ..*block };
            }
            for &(level, mut step) in &plan.steps {
                step.bands.iter_mut().for_each(|band| band.origin = band.origin.wrapping_add(work));
                step.out += if step.makes == MAKES_BAND { u64::from(work) } else { 0 };
                let launch = &mut levels[usize::from(level)];
                steps[(launch.first + launch.count) as usize] = step;
                launch.count += 1;
            }
            (data, work) = (data + plan.data_words, work + plan.work_words as u32);
        }
        Self { blocks, mq_blocks, warps, mq_warps, steps, levels, data_words: data, work_words: work }
    }
}
