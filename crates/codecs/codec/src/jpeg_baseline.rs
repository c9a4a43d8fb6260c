//! Sequential JPEG in one scan, which is what scanners write.
//!
//! Damage often shows only at the end of a scan, as blocks that are missing or data that is left over. So every
//! block's codes are read, and only the blocks that the window needs are dequantised and transformed. The faults are
//! those of the GPU's decoder, and include all that libjpeg warns of.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use multiversion::multiversion;
use slidegate_core::{Rect, Result};

use crate::jpeg_huffman::{Bits, Fault, Table};
use crate::jpeg_idct::Blocks;
use crate::jpeg_intervals::{Intervals, ends_early, left_over};
use crate::{JpegScan, Layout, Sampling};

/// As many as one scan can use.
const KEPT_TABLES: usize = 8;
/// A thread keeps no larger buffer than this.
const KEPT_BYTES: usize = 16 << 20;

/// A thread's buffers.
#[derive(Default)]
struct Scratch {
    intervals: Intervals,
    /// The newest is last. The tiles of a slide nearly always have the same.
    tables: Vec<Rc<Table>>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

struct Component {
    dc: Rc<Table>,
    ac: Rc<Table>,
    /// Its blocks in a coding unit.
    across: usize,
    down: usize,
    /// The blocks that are wanted.
    columns: Range<usize>,
    rows: Range<usize>,
    /// The samples along a side of a decoded block.
    side: usize,
    offset: usize,
    stride: usize,
    prediction: i32,
    blocks: Blocks,
}

/// How a scan's coding units are laid out.
#[derive(Clone, Copy)]
struct Units {
    across: usize,
    count: usize,
    /// From one restart to the next; all of them, if there is no restart.
    interval: usize,
}

impl Scratch {
    fn table(&mut self, definition: &[u8], is_dc: bool) -> Rc<Table> {
        if let Some(table) = self.tables.iter().find(|table| table.is(definition, is_dc)) {
            return table.clone();
        }
        if self.tables.len() == KEPT_TABLES {
            self.tables.remove(0);
        }
        let table = Rc::new(Table::new(definition, is_dc));
        self.tables.push(table.clone());
        table
    }

    fn decode(
        &mut self,
        bytes: &[u8],
        scan: &JpegScan,
        sides: [u32; 4],
        window: Rect,
        layout: &Layout,
        out: &mut [u8],
    ) -> Result<()> {
        let luma = &scan.components[0];
        let across = layout.size.width.div_ceil(sides[0] * luma.across) as usize;
        let count = across * layout.size.height.div_ceil(sides[0] * luma.down) as usize;
        let interval = if scan.restart_interval == 0 { count.max(1) } else { scan.restart_interval as usize };
        self.intervals.read(&bytes[scan.start..], count.div_ceil(interval))?;

        let mut components = Vec::with_capacity(scan.components.len());
        for (index, component) in scan.components.iter().enumerate() {
            let sampling = if matches!(index, 1 | 2) { layout.sampling } else { Sampling::FULL };
            let (size, plane, side) = (layout.plane_size(index), layout.planes[index], sides[index]);
            let quantisers = std::array::from_fn(|place| bytes[component.quantisers + place]);
            components.push(Component {
                dc: self.table(&bytes[component.codes[0].clone()], true),
                ac: self.table(&bytes[component.codes[1].clone()], false),
                across: component.across as usize,
                down: component.down as usize,
                columns: wanted_blocks(window.x..window.right(), sampling.x, size.width, side),
                rows: wanted_blocks(window.y..window.bottom(), sampling.y, size.height, side),
                side: side as usize,
                offset: plane.offset,
                stride: plane.stride,
                prediction: 0,
                blocks: Blocks::new(quantisers, side as usize, plane.stride),
            });
        }
        let end = read_units(&self.intervals, Units { across, count, interval }, &mut components, out)?;
        components.iter_mut().for_each(|component| component.blocks.flush(out));
        self.intervals.check_padding(end)
    }
}

/// The blocks along one axis of a plane of `samples`, each of `step` pixels, that `pixels` depend on.
fn wanted_blocks(pixels: Range<u32>, step: u32, samples: u32, side: u32) -> Range<usize> {
    if pixels.is_empty() {
        return 0..0;
    }
    // The chroma filter looks one sample to either side.
    let reach = u32::from(step > 1);
    let (start, end) = ((pixels.start / step).saturating_sub(reach), pixels.end.div_ceil(step) + reach);
    (start / side) as usize..end.min(samples).div_ceil(side) as usize
}

impl Component {
    /// Reads its blocks of the coding unit at a column and row.
    #[inline(always)]
    fn read(
        &mut self,
        bits: &mut Bits<'_>,
        [column, row]: [usize; 2],
        limit: usize,
        out: &mut [u8],
    ) -> Result<(), Fault> {
        for y in row * self.down..(row + 1) * self.down {
            for x in column * self.across..(column + 1) * self.across {
                if bits.at > limit {
                    return Ok(());
                }
                self.prediction = self.prediction.wrapping_add(bits.dc(&self.dc)?);
                if self.rows.contains(&y) && self.columns.contains(&x) {
                    let lane = self.blocks.lane();
                    self.blocks.coefficients[0][lane] = (self.prediction as i16).into();
                    bits.ac(&self.ac, &mut self.blocks.coefficients, lane)?;
                    self.blocks.push(self.offset + self.side * (y * self.stride + x), out);
                } else {
                    bits.skip_ac(&self.ac)?;
                }
            }
        }
        Ok(())
    }
}

/// Reads every coding unit, and gives the bit after the last.
#[multiversion(targets("x86_64+bmi1+bmi2+movbe"))]
fn read_units(
    intervals: &Intervals,
    units: Units,
    components: &mut [Component],
    out: &mut [u8],
) -> Result<usize> {
    let (mut bits, mut place, mut start) = (Bits { data: &intervals.data, at: 0 }, [0, 0], 0);
    for (index, &end) in intervals.ends.iter().enumerate() {
        if bits.at.div_ceil(8) < start {
            return Err(left_over());
        }
        (bits.at, start) = (8 * start, end);
        components.iter_mut().for_each(|component| component.prediction = 0);
        for _ in 0..units.interval.min(units.count - index * units.interval) {
            for component in &mut *components {
                let read = component.read(&mut bits, place, 8 * end, out);
                if bits.at > 8 * end {
                    return Err(ends_early());
                }
                read.map_err(Fault::error)?;
            }
            place = if place[0] + 1 < units.across { [place[0] + 1, place[1]] } else { [0, place[1] + 1] };
        }
    }
    Ok(bits.at)
}

/// Checks the whole scan, and writes the blocks that `window` depends on. An empty window needs no `out`.
/// `sides` are those of each component's decoded blocks.
pub(crate) fn decode(
    bytes: &[u8],
    scan: &JpegScan,
    sides: [u32; 4],
    window: Rect,
    layout: &Layout,
    out: &mut [u8],
) -> Result<()> {
    SCRATCH.with_borrow_mut(|scratch| {
        let decoded = scratch.decode(bytes, scan, sides, window, layout, out);
        if scratch.intervals.data.capacity() > KEPT_BYTES {
            *scratch = Scratch::default();
        }
        decoded
    })
}
