//! Orders a pass's blocks by shape and cost, and deals them out to warps.
//!
//! A block is decoded by one lane. The more lanes a warp uses, the fewer instructions a batch takes, but the
//! longer each block takes, since it waits for the others in every cell.

use std::ops::Range;

use super::tables::Block;

/// Cost classes in each doubling of the cost.
const GRADES: u32 = 8;
const COSTS: usize = 128;
/// For each coder, four classes of width by four of height.
const SHAPES: usize = 16;
/// How much longer a block takes in a warp of 1, 2, 4, 8, 16 or 32. For MQ, this comes from counting the turns of
/// each loop on the blocks of tissue tiles. HT lanes differ only in their empty quads and refills; it is a guess.
const SLOWDOWNS: [[f32; 6]; 2] = [[1.0, 1.45, 2.05, 2.8, 3.7, 4.7], [1.0, 1.3, 1.6, 1.9, 2.2, 2.5]];

/// Blocks of one class are alike in coder, shape and cost. Lower classes go first.
#[derive(Clone, Copy)]
pub(super) struct Class(u16);

impl Class {
    /// `len` is the block's coded bytes. For MQ, the cost is about the number of decisions.
    pub fn of(block: &Block, high_throughput: bool, len: u32) -> Self {
        let samples = u32::from(block.width) * u32::from(block.height);
        let cost = match high_throughput {
            true => samples / 4 * u32::from(block.passes) + len.min(1 << 16),
            false => samples / 16 * u32::from(block.passes) + 9 * len.min(1 << 16),
        };
        let cost = (cost + 16).min((16 << (COSTS as u32 / GRADES)) - 1);
        let grade = (cost.ilog2() - 4) * GRADES + (cost >> (cost.ilog2() - GRADES.ilog2())) % GRADES;
        let side = |len: u16| 6 - u32::from(len).next_power_of_two().ilog2().clamp(3, 6) as usize;
        let shape = usize::from(high_throughput) * SHAPES + 4 * side(block.width) + side(block.height);
        Self((shape * COSTS + COSTS - 1 - grade as usize) as u16)
    }
}

/// How the blocks of one coder are dealt out.
#[derive(Clone, Copy)]
pub(super) enum Mapping {
    /// Every warp takes this many, from 1 to 32.
    Fixed(u32),
    /// Costly blocks get fewer neighbours, so that all warps end at about the same time. The device is taken to
    /// run this many warps at full speed.
    Graded(u32),
}

/// The blocks of one class.
struct Run {
    class: usize,
    blocks: Range<u32>,
    /// Of each block.
    cost: f32,
}

impl Run {
    /// The logarithm of the most blocks that a warp can take and still end by `deadline`.
    fn sharing(&self, slowdown: &[f32; 6], deadline: f32) -> usize {
        slowdown.iter().rposition(|factor| self.cost * factor <= deadline).unwrap_or(0)
    }
}

/// The earliest deadline for a warp that leaves no more work than `warps` warps can do by then, or by the end
/// of the costliest block.
fn deadline(runs: &[Run], slowdown: &[f32; 6], warps: u32) -> f32 {
    let longest = runs.iter().map(|run| run.cost).fold(0.0, f32::max);
    let work = |deadline: f32| {
        let of = |run: &Run| {
            let sharing = run.sharing(slowdown, deadline);
            run.blocks.len() as f32 * run.cost * slowdown[sharing] / (1 << sharing) as f32
        };
        runs.iter().map(of).sum::<f32>()
    };
    let mut deadline = longest / 4.0;
    while work(deadline) > deadline.max(longest) * warps.max(1) as f32 {
        deadline *= 1.1;
    }
    deadline
}

/// For each class, the place of its next block; then the number of blocks.
pub(super) struct Schedule(Vec<u32>);

impl Schedule {
    pub fn new(classes: impl Iterator<Item = Class>) -> Self {
        let mut places = vec![0; 2 * SHAPES * COSTS + 1];
        classes.for_each(|class| places[usize::from(class.0) + 1] += 1);
        (1..places.len()).for_each(|class| places[class] += places[class - 1]);
        Self(places)
    }

    /// The number of MQ blocks, which come first. Ask before placing any.
    pub fn mq_blocks(&self) -> u32 {
        self.0[SHAPES * COSTS]
    }

    /// One coder's entries of [`super::tables::Tables::warps`]. Ask before placing any block.
    pub fn warps(&self, high_throughput: bool, mapping: Mapping) -> Vec<u32> {
        let (coder, mut warps) = (usize::from(high_throughput), Vec::new());
        let run = |class: usize| {
            let grade = (COSTS - 1 - class % COSTS) as u32;
            let cost = (((GRADES + grade % GRADES) * 2) << (grade / GRADES)) as f32;
            Run { class, blocks: self.0[class]..self.0[class + 1], cost }
        };
        let classes = coder * SHAPES * COSTS..(coder + 1) * SHAPES * COSTS;
        let runs: Vec<_> = classes.map(run).filter(|run| !run.blocks.is_empty()).collect();
        let slowdown = &SLOWDOWNS[coder];
        let lanes: &dyn Fn(&Run) -> u32 = match mapping {
            Mapping::Fixed(lanes) => &move |_| lanes,
            Mapping::Graded(warps) => {
                let deadline = deadline(&runs, slowdown, warps);
                &move |run| 1 << run.sharing(slowdown, deadline)
            }
        };
        let mut first = self.0[coder * SHAPES * COSTS];
        for run in &runs {
            // A warp fills up from cheaper classes, but never from another shape.
            let (lanes, end) = (lanes(run), self.0[(run.class / COSTS + 1) * COSTS]);
            while first < run.blocks.end {
                let count = lanes.min(end - first);
                warps.push(32 * first + count - 1);
                first += count;
            }
        }
        warps
    }

    /// The place of a class's next block.
    pub fn place(&mut self, class: Class) -> usize {
        let next = &mut self.0[usize::from(class.0)];
        *next += 1;
        *next as usize - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costly_blocks_share_a_warp_with_fewer_others_and_only_on_a_full_device() {
        let block = Block { width: 64, height: 64, passes: 4, ..Block::default() };
        let schedule = Schedule::new((0..2000).map(|len| Class::of(&block, false, len)));
        let lanes =
            |mapping| schedule.warps(false, mapping).iter().map(|warp| warp % 32 + 1).collect::<Vec<_>>();
        let full = lanes(Mapping::Graded(150));
        assert!(full[..full.len() - 1].is_sorted() && full[0] < 8 && full.contains(&32), "{full:?}");
        assert_eq!(full.iter().sum::<u32>(), 2000);
        assert!(lanes(Mapping::Graded(2000))[..1500].iter().all(|&lanes| lanes == 1));
        assert_eq!(lanes(Mapping::Fixed(16)), [16; 125]);
        assert!(schedule.warps(true, Mapping::Graded(150)).is_empty());
    }
}
