//! Describes a batch of JPEG tiles to the kernels.

use std::collections::HashMap;

use bytemuck_derive::{Pod, Zeroable};
use slidegate_codec::{JpegScan, Sampling, Upsampling};
use slidegate_core::{Error, ErrorKind, Result};
use slidegate_cuda::Job;

use crate::unsupported;

/// Bit positions and offsets are 32 bits wide on the device, and one block of threads walks a whole scan.
const LONGEST_SCAN: usize = 16 << 20;
/// Mirrors `SPARE_WORDS` in `kernels/jpeg.h`.
const SPARE_WORDS: usize = 2;

/// Mirrors `Code` in `kernels/jpeg.h`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Code {
    pub counts: u32,
    pub is_dc: u32,
}

/// Mirrors `Component` in `kernels/jpeg.h`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Component {
    pub plane: u32,
    pub stride: u32,
    pub quantisers: u32,
    pub first: u32,
    pub across: u32,
    pub down: u32,
    pub left: u32,
    pub top: u32,
    pub columns: u32,
    pub rows: u32,
    pub side: u32,
    pub cropped: u32,
}

/// Mirrors `Tile` in `kernels/jpeg.h`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Tile {
    pub output: u64,
    pub scan: u32,
    pub scan_bytes: u32,
    pub words: u32,
    pub restarts: u32,
    pub blocks: u32,
    pub units: u32,
    pub units_across: u32,
    pub interval: u32,
    pub unit_blocks: u32,
    pub period: u32,
    pub dc: u32,
    pub ac: u32,
    pub component_count: u32,
    pub code_count: u32,
    pub codes: [u32; 6],
    pub components: [Component; 3],
}

/// A header that has been read, and the part of a tile's entry that follows from it alone.
struct Known<'a> {
    header: &'a [u8],
    tile: Tile,
}

/// The tables of one batch.
#[derive(Default)]
pub(super) struct Tables<'a> {
    pub tiles: Vec<Tile>,
    /// Each distinct Huffman table, once.
    pub codes: Vec<Code>,
    /// The bytes of work area that the tiles need.
    pub work: usize,
    /// The most blocks that are wanted of one component.
    pub most_wanted: u32,
    code_indices: HashMap<(&'a [u8], bool), u32>,
    /// The tiles of a slide nearly always have one header, so the last is kept.
    last: Option<Known<'a>>,
}

impl<'a> Tables<'a> {
    fn learn(&mut self, job: &Job<'a>, offset: usize) -> Result<Known<'a>> {
        let scan = JpegScan::parse(job.bytes).map_err(|error| match error.kind() {
            ErrorKind::CodecUnsupported => unsupported(error),
            _ => error,
        })?;
        let (luma, size, side) = (&scan.components[0], job.header.size, job.header.block_sides[0]);
        if scan.components.len() != job.header.components {
            return Err(Error::malformed("the JPEG frame header is malformed"));
        }
        let mut tile = Tile { component_count: scan.components.len() as u32, ..Tile::default() };
        tile.units_across = size.width.div_ceil(side * luma.across);
        tile.units = tile.units_across * size.height.div_ceil(side * luma.down);
        tile.interval = if scan.restart_interval == 0 { tile.units } else { scan.restart_interval };
        let mut cycle = Vec::new();
        for (index, component) in scan.components.iter().enumerate() {
            let [dc, ac] = [0, 1].map(|class| {
                let table = component.codes[class].clone();
                let code =
                    *self.code_indices.entry((&job.bytes[table.clone()], class == 0)).or_insert_with(|| {
                        self.codes.push(Code {
                            counts: (offset + table.start) as u32,
                            is_dc: u32::from(class == 0),
                        });
                        self.codes.len() as u32 - 1
                    });
                let own = tile.codes[..tile.code_count as usize].iter().position(|&own| own == code);
                own.map(|own| own as u32).unwrap_or_else(|| {
                    tile.codes[tile.code_count as usize] = code;
                    tile.code_count += 1;
                    tile.code_count - 1
                })
            });
            let first = cycle.len() as u32;
            let (across, down, quantisers) =
                (component.across, component.down, (offset + component.quantisers) as u32);
            tile.components[index] = Component { quantisers, first, across, down, ..Component::default() };
            cycle.extend((0..across * down).map(|_| (dc, ac)));
        }
        tile.unit_blocks = cycle.len() as u32;
        (tile.dc, tile.ac) =
            cycle.iter().rfold((0, 0), |(dc, ac), block| (dc << 3 | block.0, ac << 3 | block.1));
        // Blocks with the same codes cannot be told apart, so a walk that guessed between them would never
        // fall into step. All of an Aperio RGB tile's blocks are alike.
        let repeats = |&period: &usize| cycle.chunks(period).all(|part| part == &cycle[..period]);
        tile.period = (1..=cycle.len()).find(repeats).unwrap_or(1) as u32;
        Ok(Known { header: &job.bytes[..scan.start], tile })
    }

    /// Adds a tile whose bytes lie `offset` into the batch's streams.
    pub fn add(&mut self, job: &Job<'a>, offset: usize) -> Result<()> {
        if job.bytes.len() > LONGEST_SCAN {
            return Err(unsupported(format_args!("a JPEG tile of more than {LONGEST_SCAN} bytes")));
        }
        let known = match self.last.take() {
            Some(known) if job.bytes.starts_with(known.header) => known,
            _ => self.learn(job, offset)?,
        };
        let (start, mut tile) = (known.header.len(), known.tile);
        self.last = Some(known);
        // The stream ends with its end marker.
        let scan_bytes = job.bytes.len() - 2 - start;
        let mut reserve = |bytes: usize| {
            self.work += bytes.next_multiple_of(32);
            (self.work - bytes.next_multiple_of(32)) as u32
        };
        (tile.output, tile.scan, tile.scan_bytes) = (job.output, (offset + start) as u32, scan_bytes as u32);
        tile.restarts = reserve(4 * tile.units.div_ceil(tile.interval) as usize);
        tile.blocks = reserve(8 * (tile.units * tile.unit_blocks) as usize);
        tile.words = reserve(4 * (scan_bytes / 4 + 1 + SPARE_WORDS));

        let (layout, window) = (&job.layout, job.window);
        for (index, component) in tile.components[..job.header.components].iter_mut().enumerate() {
            let (side, plane) = (job.header.block_sides[index], layout.planes[index]);
            let sampling = if index == 0 { Sampling::FULL } else { layout.sampling };
            let blocks = |start: u32, len: u32, step: u32, samples: u32| {
                // The chroma filter looks one sample to either side.
                let reach = u32::from(step > 1 && layout.upsampling == Upsampling::Triangle);
                let first = (start / step).saturating_sub(reach) / side;
                (first, ((start + len).div_ceil(step) + reach).min(samples).div_ceil(side) - first)
            };
            let size = layout.plane_size(index);
            (component.plane, component.stride) = (plane.offset as u32, plane.stride as u32);
            (component.side, component.cropped) = (side, layout.left / sampling.x / side);
            (component.left, component.columns) =
                blocks(window.x - layout.left, window.width, sampling.x, size.width);
            (component.top, component.rows) = blocks(window.y, window.height, sampling.y, size.height);
            self.most_wanted = self.most_wanted.max(component.columns * component.rows);
        }
        self.tiles.push(tile);
        Ok(())
    }
}
