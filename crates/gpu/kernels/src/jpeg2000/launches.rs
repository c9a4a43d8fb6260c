//! Joins the plans of a pass's tiles into the tables of its launches.

use super::schedule::{Mapping, Schedule};
use super::tables::{Block, MAKES_BAND, MAKES_COLOURS, Step};
use super::tile::Plan;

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
