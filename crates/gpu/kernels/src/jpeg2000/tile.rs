//! Plans one tile: the blocks that its window depends on, where their coefficients go, and its wavelet steps.

use std::ops::Range;

use slidegate_codestream::{Area, Band, Component, Level, Picture, Span, Tile};
use slidegate_core::{Error, Rect, Result};
use slidegate_cuda::Job;

use super::schedule::Class;
use super::tables::{Axis, Block, MAKES_BAND, MAKES_BYTES, MAKES_COLOURS, MAKES_NOTHING, Source, Step};
use crate::unsupported;

/// Mirrors `kernels/jpeg2000_ht.h`.
const WIDEST_HT_BLOCK: u32 = 128;
/// Keeps the side of a band in 16 bits, and a tile's work area well inside 32.
const LONGEST_SIDE: u32 = 8192;

/// A run of the stream's bytes, and its place among the tile's gathered segments.
struct Run {
    from: Range<u32>,
    to: u32,
}

/// All offsets count from the tile's own first word, of the gathered segments or of the work area.
pub(super) struct Plan<'a> {
    stream: &'a [u8],
    pub blocks: Vec<Block>,
    /// One for each block.
    pub classes: Vec<Class>,
    /// Each with its level, where 0 is the finest.
    pub steps: Vec<(u8, Step)>,
    runs: Vec<Run>,
    /// The length of each codeword segment.
    segments: Vec<u32>,
    pub data_words: u32,
    /// A multiple of 4.
    pub work_words: u64,
}

/// What the window needs of one band.
#[derive(Clone, Copy, Default)]
struct Need {
    wanted: Area,
    /// The wanted coefficients and the whole of each block among them; `None` if all are zero.
    stored: Option<Area>,
    source: Source,
}

fn segment_words(len: u32) -> u32 {
    1 + (len + 2).div_ceil(4)
}

/// Mirrors `first_plane` in `kernels/jpeg2000_blocks.h`, and adds the planes.
fn cell_words(block: &Block, planes: u32) -> u64 {
    let (pitch, stripes) =
        ((u32::from(block.width).div_ceil(8) + 1).max(3), u32::from(block.height).div_ceil(4));
    (4 * ((stripes + 2) * pitch + 2) + planes * stripes * pitch).into()
}

fn hull(a: Area, b: Area) -> Area {
    let span = |a: Span, b: Span| Span { start: a.start.min(b.start), end: a.end.max(b.end) };
    Area { x: span(a.x, b.x), y: span(a.y, b.y) }
}

impl<'a> Plan<'a> {
    pub fn new(job: &Job<'a>, picture: &Picture) -> Result<Self> {
        if job.layout.size.width.max(job.layout.size.height) > LONGEST_SIDE {
            return Err(unsupported(format_args!("JPEG 2000 tiles with a side over {LONGEST_SIDE} pixels")));
        }
        let count = picture.blocks.len();
        let mut plan = Self {
            stream: job.bytes,
            blocks: Vec::with_capacity(count),
            classes: Vec::with_capacity(count),
            steps: Vec::with_capacity(15),
            runs: Vec::with_capacity(count),
            segments: Vec::with_capacity(count),
            data_words: 0,
            work_words: 0,
        };
        picture.tiles.iter().try_for_each(|tile| plan.add_tile(job, picture, tile))?;
        if plan.words() >= 1 << 30 {
            return Err(unsupported("a JPEG 2000 tile that takes 4 GiB to decode"));
        }
        Ok(plan)
    }

    /// The device memory that it takes, in words.
    pub fn words(&self) -> u64 {
        self.work_words + u64::from(self.data_words) + (self.blocks.len() * size_of::<Block>() / 4) as u64
    }

    fn reserve(&mut self, words: u64) -> u32 {
        let first = self.work_words;
        self.work_words += words.next_multiple_of(4);
        first as u32
    }

    fn store(&mut self, area: Area) -> Source {
        let (first, stride) = (self.reserve(area.samples()), area.x.len());
        let origin = first.wrapping_sub(area.y.start.wrapping_mul(stride)).wrapping_sub(area.x.start);
        Source { origin, stride, scale: 1.0 }
    }

    fn add_tile(&mut self, job: &Job<'_>, picture: &Picture, tile: &Tile) -> Result<()> {
        let (shape, blocks) = (&*tile.shape, &picture.blocks[tile.blocks.clone()]);
        // The kernels write wherever the stream's own sizes say, so those must be the layout's.
        if !shape.has_sizes((0..job.header.components).map(|index| job.layout.plane_size(index))) {
            return Err(Error::malformed(format!(
                "the {} data does not match its own header",
                job.header.codec
            )));
        }

        let mut needs = vec![Need::default(); shape.bands.len()];
        for component in &shape.components {
            let mut lowest = component.window(job.window);
            for (depth, Level { read, .. }) in component.levels(job.window).enumerate() {
                (1..4).for_each(|band| needs[component.detail_band(depth, band)].wanted = read.band(band));
                lowest = read.band(0);
            }
            needs[component.bands.start].wanted = lowest;
        }
        let is_wanted = |need: &Need, area: Area| need.wanted.meet(area).samples() > 0;
        for block in blocks {
            let need = &mut needs[usize::from(block.band)];
            if is_wanted(need, block.area) {
                need.stored = Some(hull(need.stored.unwrap_or(need.wanted), block.area));
            }
        }
        for (need, band) in needs.iter_mut().zip(&shape.bands) {
            // A block that only some windows need must not decide which decoder reads the tile.
            if band.style.is_high_throughput() && band.widest_block > WIDEST_HT_BLOCK {
                return Err(unsupported(format_args!("HT code blocks over {WIDEST_HT_BLOCK} samples wide")));
            }
            if let Some(area) = need.stored {
                need.source = Source { scale: band.step / 2.0, ..self.store(area) };
            }
        }
        for block in blocks {
            let (need, band) = (&needs[usize::from(block.band)], &shape.bands[usize::from(block.band)]);
            if is_wanted(need, block.area) {
                self.add_block(picture, block, band, need.source);
            } else if band.style.is_high_throughput() {
                // Any bytes make an MQ block, but an HT block can show damage that also reaches a wanted one.
                let mut cleanup = *block;
                cleanup.passes = 1;
                self.add_block(picture, &cleanup, band, Source::default());
            }
        }

        for (index, component) in shape.components.iter().enumerate() {
            let (window, plane) = (component.window(job.window), job.layout.planes[index]);
            if window.samples() > 0 {
                let (x, y) =
                    (window.x.start - component.image.x.start, window.y.start - component.image.y.start);
                let out = job.output + (plane.offset + y as usize * plane.stride + x as usize) as u64;
                let makes = match index {
                    0 if shape.colour_transform => MAKES_COLOURS,
                    1 | 2 if shape.colour_transform => MAKES_NOTHING,
                    _ => MAKES_BYTES,
                };
                let last = Step { out, out_stride: plane.stride as u32, makes, ..Step::default() };
                self.add_steps(component, job.window, &needs, last);
            }
        }
        Ok(())
    }

    fn add_block(
        &mut self,
        picture: &Picture,
        coded: &slidegate_codestream::Block,
        band: &Band,
        source: Source,
    ) {
        let Area { x, y } = coded.area;
        let mut block = Block {
            data: self.data_words,
            out: source.origin.wrapping_add(y.start.wrapping_mul(source.stride)).wrapping_add(x.start),
            stride: source.stride as u16,
            width: x.len() as u16,
            height: y.len() as u16,
            passes: coded.passes,
            plane: coded.plane,
            style: band.style.0,
            detail: band.orientation,
            ..Block::default()
        };
        let mut len = 0;
        for (index, piece) in picture.pieces(coded).enumerate() {
            if piece.starts_segment && index > 0 {
                self.end_segment(std::mem::take(&mut len));
            }
            let from = piece.bytes.start as u32..piece.bytes.end as u32;
            self.runs.push(Run { from, to: 4 * self.data_words + 4 + len });
            len += piece.bytes.len() as u32;
        }
        self.end_segment(len);

        if !band.style.is_high_throughput() {
            block.cells = self.reserve(cell_words(&block, (u32::from(block.passes) + 4) / 3));
        } else {
            block.detail = band.planes - block.plane + 1;
            // Refinement passes with no bytes are no passes.
            if block.passes > 1 && len > 0 {
                block.cells = self.reserve(cell_words(&block, 0));
            } else {
                block.passes = 1;
            }
        }
        self.classes.push(Class::of(&block, band.style.is_high_throughput(), coded.len));
        self.blocks.push(block);
    }

    fn end_segment(&mut self, len: u32) {
        self.segments.push(len);
        self.data_words += segment_words(len);
    }

    /// Adds a component's steps. `step` says where its last one puts the bytes.
    fn add_steps(&mut self, component: &Component, rect: Rect, needs: &[Need], mut step: Step) {
        let axis = |all: Span, wanted: Span| Axis {
            start: all.start,
            end: all.end,
            from: wanted.start,
            to: wanted.end,
        };
        let (depth, lowest) = (component.bands.len() / 3, needs[component.bands.start].source);
        step.reversible = component.reversible.into();
        if depth == 0 {
            let window = component.window(rect);
            let (x, y) = (axis(component.area.x, window.x), axis(component.area.y, window.y));
            self.steps.push((0, Step { x, y, low_is_coded: 1, bands: [lowest; 4], ..step }));
        }
        for (index, level @ Level { area, wanted, read }) in component.levels(rect).enumerate() {
            let (coarsest, low) = (index + 1 == depth, read.band(0));
            let next = Step { out: self.work_words, out_stride: low.x.len(), makes: MAKES_BAND, ..step };
            step.bands = [0, 1, 2, 3].map(|band| match band {
                0 if coarsest => lowest,
                0 if low.samples() == 0 => Source::default(),
                0 => self.store(low),
                _ => needs[component.detail_band(index, band)].source,
            });
            (0..).zip(&mut step.bands).for_each(|(band, source)| source.scale *= level.gain(band));
            let (x, y) = (axis(area.x, wanted.x), axis(area.y, wanted.y));
            self.steps.push((index as u8, Step { x, y, halves: 1, low_is_coded: coarsest.into(), ..step }));
            step = next;
        }
    }

    /// Writes the codeword segments in the form that `Block` in `kernels/jpeg2000_blocks.h` describes.
    pub fn gather(&self, room: &mut [u8]) {
        let (words, mut at) = (room.as_chunks_mut::<4>().0, 0);
        for &len in &self.segments {
            let end = at + segment_words(len) as usize;
            words[end - 2..end].fill([0xFF; 4]);
            (words[at], at) = (len.to_le_bytes(), end);
        }
        for Run { from, to } in &self.runs {
            room[*to as usize..][..from.len()]
                .copy_from_slice(&self.stream[from.start as usize..from.end as usize]);
        }
    }
}
