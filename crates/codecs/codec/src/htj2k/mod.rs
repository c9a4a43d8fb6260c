//! HTJ2K to component planes. Every block is checked, and only what a window depends on is reconstructed.
//!
//! OpenJPEG can decode HTJ2K only by whole tiles, of which a random patch uses a quarter. This reads what encoders
//! write for slides, one codestream tile of blocks with one pass each, and leaves other streams to OpenJPEG.

mod bits;
mod block;
mod wavelet;

use multiversion::multiversion;
use slidegate_codestream::{Band, Block, Parser, Picture, Shape, Tile};
use slidegate_core::{Rect, Result, memory};

use crate::{Layout, TileHeader};
use block::{BlockDecoder, Part};
use wavelet::Place;

/// A thread's buffers.
#[derive(Default)]
pub(crate) struct Decoder {
    parser: Parser,
    blocks: BlockDecoder,
    work: Vec<f32>,
}

impl Decoder {
    /// The size of its largest buffer.
    pub fn held(&self) -> usize {
        size_of_val(&*self.work)
    }

    /// Fails where [`Self::decode`] would. Gives `None` if the stream is not one that this reads.
    pub fn check(&mut self, bytes: &[u8]) -> Option<Result<()>> {
        let picture = self.parser.parse(bytes).ok()?;
        let shape = plain_shape(picture)?;
        let check = |block: &Block| {
            let part = Part::of(block, &shape.bands[usize::from(block.band)]);
            picture.pieces(block).try_for_each(|piece| self.blocks.check(&bytes[piece.bytes.clone()], part))
        };
        Some(picture.blocks.iter().try_for_each(check))
    }

    /// Writes the window's part of each plane. Gives `None` if the stream is not one that this reads, which never
    /// depends on the window.
    pub fn decode(
        &mut self,
        bytes: &[u8],
        header: &TileHeader,
        window: Rect,
        layout: &Layout,
        out: &mut [u8],
    ) -> Option<Result<()>> {
        let picture = self.parser.parse(bytes).ok()?;
        let shape = plain_shape(picture)?;
        let is_plain = shape.has_sizes((0..header.components).map(|index| layout.plane_size(index)));
        let mut job = Job { bytes, picture, window, blocks: &mut self.blocks, work: &mut self.work };
        is_plain.then(|| job.decode(shape).map(|planes| store(job.work, shape, &planes, layout, out)))
    }
}

/// The shape of a picture of one tile, whose blocks are all HT blocks of one pass.
fn plain_shape(picture: &Picture) -> Option<&Shape> {
    let [Tile { shape, .. }] = &picture.tiles[..] else { return None };
    let one_pass = |block: &Block| block.passes == 1 && picture.pieces(block).count() == 1;
    let is_plain =
        shape.bands.iter().all(|band| band.style.is_high_throughput()) && picture.blocks.iter().all(one_pass);
    is_plain.then_some(shape)
}

struct Job<'a> {
    bytes: &'a [u8],
    picture: &'a Picture,
    window: Rect,
    blocks: &'a mut BlockDecoder,
    work: &'a mut Vec<f32>,
}

impl Job<'_> {
    /// Gives the place of each component's samples.
    fn decode(&mut self, shape: &Shape) -> Result<Vec<Place>> {
        // With each band's place goes whether its wavelet is reversible.
        let (mut bands, mut end) = (vec![(Place::default(), false); shape.bands.len()], 0);
        let (mut planes, mut steps) = (Vec::new(), Vec::new());
        for component in &shape.components {
            let (area, reversible) = (component.window(self.window), component.reversible);
            let mut to = Place { area, first: end, stride: area.x.len() as usize, scale: 1.0 };
            planes.push(to);
            end += area.samples() as usize;
            for (depth, level) in component.levels(self.window).enumerate() {
                steps.push((level, end, reversible, to));
                let place = |orientation| Place::of_band(&level, end, orientation, reversible);
                (1..4).for_each(|band| bands[component.detail_band(depth, band)] = (place(band), reversible));
                to = place(0);
                end += level.read.samples() as usize;
            }
            bands[component.bands.start] = (to, reversible);
        }
        self.work.clear();
        memory::reserve(self.work, end)?;
        self.work.resize(end, 0.0);

        for block in &self.picture.blocks {
            let band = usize::from(block.band);
            self.decode_block(block, &shape.bands[band], bands[band])?;
        }
        for (level, first, reversible, to) in steps.iter().rev() {
            wavelet::undo(self.work, level, *first, *reversible, to);
        }
        Ok(planes)
    }

    /// Checks a block, and stores its wanted coefficients.
    fn decode_block(&mut self, block: &Block, band: &Band, (place, reversible): (Place, bool)) -> Result<()> {
        let (all, wanted) = (block.area, block.area.meet(place.area));
        let Some(piece) = self.picture.pieces(block).next() else { return Ok(()) };
        let (bytes, part) = (&self.bytes[piece.bytes.clone()], Part::of(block, band));
        if wanted.samples() == 0 {
            return self.blocks.check(bytes, part);
        }
        let (left, scale) = ((wanted.x.start - all.x.start) as usize, band.step / 2.0 * place.scale);
        let rows = self.blocks.decode(bytes, part)?;
        for (y, row) in (all.y.start..wanted.y.end).zip(rows).filter(|row| row.0 >= wanted.y.start) {
            let pairs = self.work[place.at(wanted.x.start, y)..][..wanted.x.len() as usize].iter_mut();
            let pairs = pairs.zip(row[left..].iter().map(|twice| twice << block.plane));
            match reversible {
                true => pairs.for_each(|(out, twice)| *out = (twice / 2) as f32),
                false => pairs.for_each(|(out, twice)| *out = twice as f32 * scale),
            }
        }
        Ok(())
    }
}

/// Undoes the colour transform and the level shift (T.800, annex G), and rounds to bytes.
#[multiversion(targets("x86_64+avx+avx2"))]
fn store(work: &mut [f32], shape: &Shape, planes: &[Place], layout: &Layout, out: &mut [u8]) {
    if let (true, [luma, blue, red, ..]) = (shape.colour_transform, planes) {
        let (len, (rest, reds)) = (luma.area.samples() as usize, work.split_at_mut(red.first));
        let (lumas, blues) = rest.split_at_mut(blue.first);
        let pixels = lumas[luma.first..][..len].iter_mut().zip(blues).zip(reds);
        if shape.components[0].reversible {
            for ((first, second), third) in pixels {
                let green = *first - ((*second + *third) * 0.25).floor();
                (*first, *second, *third) = (*third + green, green, *second + green);
            }
        } else {
            for ((first, second), third) in pixels {
                let (y, cb, cr) = (*first, *second, *third);
                (*first, *second, *third) = (y + 1.402 * cr, y - 0.34413 * cb - 0.71414 * cr, y + 1.772 * cb);
            }
        }
    }
    for (place @ Place { area, .. }, plane) in planes.iter().zip(layout.planes) {
        for y in area.y.start..area.y.end {
            let at = plane.offset + y as usize * plane.stride + area.x.start as usize;
            let bytes = &mut out[at..][..area.x.len() as usize];
            for (byte, sample) in bytes.iter_mut().zip(&work[place.at(area.x.start, y)..]) {
                // At this size a float's last bit is worth 1, so the sum rounds, and leaves the result in its low byte.
                *byte = (sample.clamp(-128.0, 127.0) + (12_582_912.0 + 128.0)).to_bits() as u8;
            }
        }
    }
}
