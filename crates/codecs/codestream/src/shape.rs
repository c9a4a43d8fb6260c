//! All that follows from a tile's headers: its bands, its precincts, and the order of its packets.

use std::ops::Range;

use slidegate_core::Result;

use crate::bits::TagTree;
use crate::markers::{Coding, Grid, Settings};
use crate::{Area, MAX_PLANES, Span, corrupt, unsupported};

/// The options of the block coder, as the bits of T.800's table A.19.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockStyle(pub u8);

impl BlockStyle {
    const BYPASS: u8 = 0x01;
    const TERMINATE_ALL: u8 = 0x04;
    const HIGH_THROUGHPUT: u8 = 0x40;
    const MIXED: u8 = 0x80;

    /// Whether the blocks are those of HTJ2K.
    pub fn is_high_throughput(self) -> bool {
        self.0 & Self::HIGH_THROUGHPUT != 0
    }

    /// The passes of the codeword segment that `pass` is in.
    pub(crate) fn segment(self, pass: u32) -> Range<u32> {
        match pass {
            0 if self.is_high_throughput() => 0..1,
            _ if self.is_high_throughput() => 1..u32::MAX,
            _ if self.0 & Self::TERMINATE_ALL != 0 => pass..pass + 1,
            _ if self.0 & Self::BYPASS == 0 => 0..u32::MAX,
            0..10 => 0..10,
            // From then on, two raw passes take turns with one cleanup pass.
            _ if pass.is_multiple_of(3) => pass..pass + 1,
            _ => pass / 3 * 3 + 1..pass / 3 * 3 + 3,
        }
    }
}

/// One subband of one component.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Band {
    /// Its coefficients.
    pub area: Area,
    /// As for [`Area::band`].
    pub orientation: u8,
    /// How its blocks are coded.
    pub style: BlockStyle,
    /// The most columns that one of its blocks has.
    pub widest_block: u32,
    /// The number of magnitude bits, at most [`MAX_PLANES`].
    pub planes: u8,
    /// The quantiser's step. It means nothing under the reversible wavelet.
    pub step: f32,
}

/// One component of a tile.
#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    /// The whole image's samples of this component.
    pub image: Area,
    /// The tile's share of them.
    pub area: Area,
    /// The distance between its samples on the reference grid, across and down.
    pub steps: [u8; 2],
    /// Whether the wavelet is 5/3 and not 9/7.
    pub reversible: bool,
    /// Its part of [`Shape::bands`]: LL, then HL, LH and HH of each level from the coarsest.
    pub bands: Range<usize>,
}

/// The blocks that a precinct holds of one band.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Blocks {
    pub band: u16,
    /// Their columns and rows, on the band's grid of blocks.
    pub cells: Area,
    pub log_size: [u8; 2],
    pub first_slot: usize,
    pub first_node: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Precinct {
    pub bands: [Blocks; 3],
    component: u32,
    resolution: u32,
    /// Where the progressions by position meet it on the reference grid.
    x: u32,
    y: u32,
}

/// What a tile's headers say. Streams with equal headers share one.
#[derive(Debug)]
pub struct Shape {
    /// Whether the first three components went through the colour transform. They then have one size and wavelet.
    pub colour_transform: bool,
    /// Its components.
    pub components: Vec<Component>,
    /// The bands of all components.
    pub bands: Vec<Band>,
    pub(crate) layers: u16,
    pub(crate) start_markers: bool,
    pub(crate) end_markers: bool,
    /// In the order of their first packets.
    pub(crate) precincts: Vec<Precinct>,
    progression: u8,
    /// The number of blocks, with or without passes.
    pub(crate) slots: usize,
    /// The nodes of one tag tree for each entry of each precinct.
    pub(crate) nodes: usize,
}

/// Every packet takes at least a byte, but other decoders take those that are left out for empty ones.
pub(crate) fn check_packets(precincts: u64, layers: u16, len: usize) -> Result<()> {
    match precincts.saturating_mul(layers.into()) {
        packets if packets > len as u64 => Err(unsupported("its last packets left out")),
        _ => Ok(()),
    }
}

/// The exponent and mantissa of a component's band number `index`.
fn quantiser(segment: &[u8], index: usize, reversible: bool) -> Result<(i32, u16)> {
    let short = || corrupt("a band has no quantisation step");
    let (style, values) = segment.split_first().ok_or_else(short)?;
    let pair = |index: usize| {
        let value = u16::from_be_bytes(*values.as_chunks().0.get(index).ok_or_else(short)?);
        Ok((i32::from(value >> 11), value & 0x7FF))
    };
    match (style & 0x1F, reversible) {
        (0, true) => Ok((i32::from(values.get(index).ok_or_else(short)? >> 3), 0)),
        (1, false) => {
            pair(0).map(|(exponent, mantissa)| (exponent - (index as i32 - 1).max(0) / 3, mantissa))
        }
        (2, false) => pair(index),
        (0..=2, _) => Err(unsupported("a quantisation style that is not its wavelet's")),
        (other, _) => Err(corrupt(format_args!("there is no quantisation style {other}"))),
    }
}

impl Shape {
    /// The shape of tile `index`, whose packets take `len` bytes.
    pub(crate) fn new(grid: &Grid<'_>, index: usize, settings: &Settings<'_>, len: usize) -> Result<Self> {
        let &[flags, progression, high, low, transform] = settings.general else {
            return Err(corrupt("it has no coding style"));
        };
        let layers = u16::from_be_bytes([high, low]);
        if flags > 7 || progression > 4 || layers == 0 || transform > 1 {
            return Err(corrupt("its coding style has a value that does not exist"));
        }
        let mut shape = Self {
            colour_transform: transform == 1 && grid.components.len() >= 3,
            components: Vec::new(),
            bands: Vec::new(),
            layers,
            start_markers: flags & 2 != 0,
            end_markers: flags & 4 != 0,
            precincts: Vec::new(),
            progression,
            slots: 0,
            nodes: 0,
        };
        for (component, &[_, across, down]) in grid.components.iter().enumerate() {
            let (coding, quantisation) = (settings.coding[component], settings.quantisation[component]);
            shape.add_component(grid.image, grid.tile(index), [across, down], coding, quantisation, len)?;
        }
        let kind = |index: usize| (shape.components[index].steps, shape.components[index].reversible);
        if shape.colour_transform && (kind(0) != kind(1) || kind(0) != kind(2)) {
            return Err(corrupt("its colour transform joins components of different sizes or wavelets"));
        }
        shape.precincts.sort_by_key(|&Precinct { component, resolution, x, y, .. }| match progression {
            0 | 1 => [resolution, component, y, x],
            2 => [resolution, y, x, component],
            3 => [y, x, component, resolution],
            _ => [component, y, x, resolution],
        });
        Ok(shape)
    }

    /// Runs of precincts. Each has all its layers, one after another, before the next run starts.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &[Precinct]> {
        self.precincts
            .chunk_by(|a, b| self.progression == 0 || self.progression == 1 && a.resolution == b.resolution)
    }

    fn add_component(
        &mut self,
        image: Area,
        tile: Area,
        steps: [u8; 2],
        coding: Coding<'_>,
        quantisation: &[u8],
        len: usize,
    ) -> Result<()> {
        let wrong = || corrupt("its coding style has a value that does not exist");
        let &[levels @ 0..=32, width @ 0..=8, height @ 0..=8, style, wavelet @ 0..=1, ref sizes @ ..] =
            coding.fields
        else {
            return Err(wrong());
        };
        let listed = coding.flags.first().is_some_and(|flags| flags & 1 != 0);
        if width + height > 8 || sizes.len() != if listed { usize::from(levels) + 1 } else { 0 } {
            return Err(wrong());
        }
        if style & BlockStyle::MIXED != 0 {
            return Err(unsupported("a mix of HT and MQ blocks in one band"));
        }
        let sampled =
            |area: Area| Area { x: area.x.every(steps[0].into()), y: area.y.every(steps[1].into()) };
        let (area, reversible, first_band) = (sampled(tile), wavelet == 1, self.bands.len());
        for resolution in 0..=levels {
            let reduced = (resolution..levels).fold(area, |area, _| area.band(0));
            let bands = self.bands.len();
            for orientation in if resolution == 0 { 0..1u8 } else { 1..4 } {
                let (exponent, mantissa) =
                    quantiser(quantisation, self.bands.len() - first_band, reversible)?;
                let planes = (i32::from(quantisation[0] >> 5) + exponent - 1).max(0) as u8;
                if planes > MAX_PLANES {
                    return Err(unsupported(format_args!("coefficients of {planes} bits")));
                }
                let range = 8 + orientation.count_ones() as i32;
                let step = 2f32.powi(range - exponent) * (1.0 + f32::from(mantissa) / 2048.0);
                let area = if resolution == 0 { reduced } else { reduced.band(orientation) };
                let (style, widest_block) = (BlockStyle(style), area.x.len().min(4 << width));
                self.bands.push(Band { area, orientation, style, widest_block, planes, step });
            }

            let log = sizes.get(usize::from(resolution)).map_or([15, 15], |both| [both & 15, both >> 4]);
            let halved = u8::from(resolution > 0);
            if log[0].min(log[1]) < halved {
                return Err(wrong());
            }
            let cells = Area { x: reduced.x.cells(log[0]), y: reduced.y.cells(log[1]) };
            check_packets(self.precincts.len() as u64 + cells.samples(), self.layers, len)?;
            let place = |cell: u32, axis: usize, tile: Span| {
                let corner = (u64::from(cell) << (log[axis] + levels - resolution)) * u64::from(steps[axis]);
                (corner as u32).max(tile.start)
            };
            let in_band = log.map(|log| log - halved);
            let log_size = [in_band[0].min(width + 2), in_band[1].min(height + 2)];
            for row in (cells.y.start..cells.y.end).take_while(|_| !cells.x.is_empty()) {
                for column in cells.x.start..cells.x.end {
                    let bands = self.add_blocks(bands, [column, row], in_band, log_size);
                    let (component, resolution) = (self.components.len() as u32, resolution.into());
                    let (x, y) = (place(column, 0, tile.x), place(row, 1, tile.y));
                    self.precincts.push(Precinct { bands, component, resolution, x, y });
                }
            }
        }
        let bands = first_band..self.bands.len();
        self.components.push(Component { image: sampled(image), area, steps, reversible, bands });
        Ok(())
    }

    /// Numbers the blocks of one precinct, in the bands from `first` on.
    fn add_blocks(&mut self, first: usize, cell: [u32; 2], log: [u8; 2], log_size: [u8; 2]) -> [Blocks; 3] {
        let mut all = [Blocks::default(); 3];
        for (blocks, band) in all.iter_mut().zip(first..self.bands.len()) {
            let Area { x, y } = self.bands[band].area;
            let cells = Area {
                x: x.cell(cell[0], log[0]).cells(log_size[0]),
                y: y.cell(cell[1], log[1]).cells(log_size[1]),
            };
            if cells.samples() > 0 {
                *blocks = Blocks {
                    band: band as u16,
                    cells,
                    log_size,
                    first_slot: self.slots,
                    first_node: self.nodes,
                };
                self.slots = self.slots.saturating_add(cells.samples() as usize);
                self.nodes = self.nodes.saturating_add(TagTree::over(cells).nodes());
            }
        }
        all
    }
}
