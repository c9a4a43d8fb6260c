//! Decoded components, and their conversion to RGB with libjpeg-turbo's integer arithmetic.
//!
//! The compose kernel does the same sums on the GPU, and is tested against this file.

use multiversion::multiversion;
use slidegate_core::{Alpha, Codec, Rect, Size};

use crate::{Colour, Sampling, Stream};

/// Where one component lies in a buffer: sample (x, y) is at `offset + y * stride + x * step`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlaneLayout {
    /// The first sample.
    pub offset: usize,
    /// From one row to the next.
    pub stride: usize,
    /// From one column to the next.
    pub step: usize,
}

/// How subsampled chroma is brought to full size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upsampling {
    /// Each sample is repeated.
    Repeat,
    /// Three parts of the nearest sample and one of the next, along each subsampled axis.
    Triangle,
}

/// The shape and meaning of one decoded tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The size of the first component.
    pub size: Size,
    /// The colour components, then alpha. Unused entries are zero.
    pub planes: [PlaneLayout; 4],
    /// The subsampling of the second and third components.
    pub sampling: Sampling,
    /// How to undo that subsampling.
    pub upsampling: Upsampling,
    /// What the colour components mean.
    pub colour: Colour,
    /// What the component after them means.
    pub alpha: Alpha,
    /// The length of the buffer.
    pub len: usize,
}

impl Layout {
    /// One plane after another, each with sides rounded up to a multiple of `align`.
    pub fn planar(stream: &Stream, alpha: Alpha, align: u32) -> Self {
        let Stream { size, sampling, colour, .. } = *stream;
        // libjpeg-turbo filters only these samplings, and not a plane of one or two columns.
        let filtered = match sampling {
            Sampling { x: 2, y: 1 | 2 } => sampling.chroma(size).width > 2,
            other => other == Sampling { x: 1, y: 2 },
        };
        let upsampling =
            if filtered && stream.codec == Codec::Jpeg { Upsampling::Triangle } else { Upsampling::Repeat };
        let mut layout =
            Self { size, planes: Default::default(), sampling, upsampling, colour, alpha, len: 0 };
        for index in 0..stream.components {
            let Size { width, height } = layout.plane_size(index);
            let stride = width.next_multiple_of(align) as usize;
            layout.planes[index] = PlaneLayout { offset: layout.len, stride, step: 1 };
            layout.len += stride * height.next_multiple_of(align) as usize;
        }
        layout
    }

    /// Whole pixels of `components` samples, with no padding.
    pub fn interleaved(size: Size, components: usize, colour: Colour, alpha: Alpha) -> Self {
        let stride = size.width as usize * components;
        let plane = |offset| match offset < components {
            true => PlaneLayout { offset, stride, step: components },
            false => PlaneLayout::default(),
        };
        let (sampling, upsampling, len) = (Sampling::FULL, Upsampling::Repeat, stride * size.height as usize);
        Self { size, planes: [0, 1, 2, 3].map(plane), sampling, upsampling, colour, alpha, len }
    }

    /// Packed RGB8.
    pub fn rgb(size: Size) -> Self {
        Self::interleaved(size, 3, Colour::Rgb, Alpha::None)
    }

    /// The size of one component.
    pub fn plane_size(&self, index: usize) -> Size {
        if matches!(index, 1 | 2) { self.sampling.chroma(self.size) } else { self.size }
    }

    /// The number of components before alpha.
    pub fn colour_planes(&self) -> usize {
        if matches!(self.colour, Colour::Rgb | Colour::YCbCr) { 3 } else { 1 }
    }
}

/// A decoded tile in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Planes<'a> {
    /// Its shape and meaning.
    pub layout: &'a Layout,
    /// Its samples.
    pub bytes: &'a [u8],
}

/// Rows are converted this many pixels at a time, so that the working rows fit on the stack.
const RUN: usize = 512;

/// One run of one component at full resolution, with room for a pixel of overhang at each end.
type Run = [u8; RUN + 2];

impl Planes<'_> {
    /// Writes the pixels of `from` into the rectangle `to` of a packed RGB8 picture that is `width` wide.
    /// Transparent pixels are laid over `fill`.
    pub fn write_rgb(&self, from: Rect, picture: &mut [u8], width: u32, to: Rect, fill: [u8; 3]) {
        if *self.layout == Layout::rgb(self.layout.size) {
            for (source, target) in from.rows(self.layout.size.width).zip(to.rows(width)) {
                picture[target].copy_from_slice(&self.bytes[source]);
            }
        } else {
            convert(self, from, picture, width, to, fill);
        }
    }

    /// `len` samples of component `index` at full resolution, from column `x` of row `y`.
    #[inline(always)]
    fn run<'a>(&'a self, index: usize, x: usize, y: usize, len: usize, room: &'a mut Run) -> &'a [u8] {
        let layout = self.layout;
        let PlaneLayout { offset, stride, step } = layout.planes[index];
        let sampling = if matches!(index, 1 | 2) { layout.sampling } else { Sampling::FULL };
        let row = |y: usize| &self.bytes[offset + y * stride..];
        let near = row(y / sampling.y as usize);
        if sampling != Sampling::FULL && layout.upsampling == Upsampling::Triangle {
            let size = layout.plane_size(index);
            let far = match (sampling.y, y % 2) {
                (1, _) => near,
                (_, 0) => row((y / 2).saturating_sub(1)),
                _ => row((y / 2 + 1).min(size.height as usize - 1)),
            };
            let rows = [near, far].map(|row| &row[..size.width as usize]);
            return triangle(rows, sampling, x, y, len, room);
        }
        match (sampling.x as usize, step) {
            (1, 1) => &near[x..x + len],
            (2, 1) => {
                let pairs = room.as_chunks_mut::<2>().0.iter_mut();
                pairs
                    .zip(&near[x / 2..(x + len).div_ceil(2)])
                    .for_each(|(pair, &sample)| *pair = [sample; 2]);
                &room[x % 2..][..len]
            }
            (across, _) => {
                room[..len].iter_mut().zip(x..).for_each(|(sample, x)| *sample = near[x / across * step]);
                &room[..len]
            }
        }
    }
}

/// The rounding constants alternate, as libjpeg-turbo's do, so that the filter has no bias.
#[inline(always)]
fn triangle<'a>(
    rows: [&[u8]; 2],
    sampling: Sampling,
    x: usize,
    y: usize,
    len: usize,
    room: &'a mut Run,
) -> &'a [u8] {
    let [near, far] = rows;
    let blend = |(&near, &far): (&u8, &u8)| 3 * u16::from(near) + u16::from(far);
    if sampling.x == 1 {
        let sums = near[x..x + len].iter().zip(&far[x..]).map(blend);
        room.iter_mut().zip(sums).for_each(|(sample, sum)| *sample = ((sum + 1 + (y % 2) as u16) >> 2) as u8);
        return &room[..len];
    }
    let (first, end) = (x / 2, (x + len).div_ceil(2));
    let count = end - first;
    let mut sums = [0; RUN / 2 + 3];
    let edge = |column: usize| blend((&near[column], &far[column]));
    sums[1..]
        .iter_mut()
        .zip(near[first..end].iter().zip(&far[first..end]))
        .for_each(|(sum, pair)| *sum = blend(pair));
    (sums[0], sums[count + 1]) = (edge(first.saturating_sub(1)), edge(end.min(near.len() - 1)));
    // Without vertical subsampling `far` is `near`, so the sums and both constants are four times as large.
    let (even, odd) = if sampling.y == 1 { (4, 8) } else { (8, 7) };
    let neighbours = sums[..count].iter().zip(&sums[1..]).zip(&sums[2..]);
    for (pair, ((left, centre), right)) in room.as_chunks_mut::<2>().0.iter_mut().zip(neighbours) {
        *pair = [((3 * centre + left + even) >> 4) as u8, ((3 * centre + right + odd) >> 4) as u8];
    }
    &room[x % 2..][..len]
}

/// Full-range BT.601 in 16-bit fixed point.
#[inline(always)]
fn ycbcr_to_rgb(y: u8, cb: u8, cr: u8) -> [u8; 3] {
    let (y, cb, cr) = (i32::from(y), i32::from(cb).wrapping_sub(128), i32::from(cr).wrapping_sub(128));
    // Wrapping sums cannot overflow here; they keep the loop vectorised where overflow checks are on.
    let channel = |by_cb: i32, by_cr: i32| {
        let chroma = by_cb.wrapping_mul(cb).wrapping_add(by_cr.wrapping_mul(cr)).wrapping_add(32768) >> 16;
        y.wrapping_add(chroma).clamp(0, 255) as u8
    };
    [channel(0, 91881), channel(-22554, -46802), channel(116130, 0)]
}

fn over(sample: u8, opacity: u8, fill: u8, alpha: Alpha) -> u8 {
    let weight = if alpha == Alpha::Straight { u32::from(opacity) } else { 255 };
    ((u32::from(sample) * weight + u32::from(fill) * u32::from(255 - opacity) + 127) / 255).min(255) as u8
}

#[allow(unsafe_code, reason = "the macro's dispatcher calls the AVX2 copy only after detecting AVX2")]
#[multiversion(targets("x86_64+avx+avx2"))]
fn convert(planes: &Planes, from: Rect, picture: &mut [u8], width: u32, to: Rect, fill: [u8; 3]) {
    let layout = planes.layout;
    let [first, second, third] = &mut [[0; RUN + 2]; 3];
    for (y, row) in (from.y as usize..).zip(to.rows(width)) {
        let (pixels, _) = picture[row].as_chunks_mut::<3>();
        for (x, pixels) in (from.x as usize..).step_by(RUN).zip(pixels.chunks_mut(RUN)) {
            let len = pixels.len();
            let a = planes.run(0, x, y, len, first);
            if layout.colour_planes() == 1 {
                let flip = if layout.colour == Colour::InvertedGrey { 255 } else { 0 };
                pixels.iter_mut().zip(a).for_each(|(pixel, grey)| *pixel = [grey ^ flip; 3]);
            } else {
                let (b, c) = (planes.run(1, x, y, len, second), planes.run(2, x, y, len, third));
                let triples = pixels.iter_mut().zip(a.iter().zip(b).zip(c));
                if layout.colour == Colour::YCbCr {
                    for (pixel, ((&y, &cb), &cr)) in triples {
                        *pixel = ycbcr_to_rgb(y, cb, cr);
                    }
                } else {
                    for (pixel, ((&red, &green), &blue)) in triples {
                        *pixel = [red, green, blue];
                    }
                }
            }
            if layout.alpha != Alpha::None {
                for (pixel, &opacity) in
                    pixels.iter_mut().zip(planes.run(layout.colour_planes(), x, y, len, first))
                {
                    *pixel =
                        [0, 1, 2].map(|channel| over(pixel[channel], opacity, fill[channel], layout.alpha));
                }
            }
        }
    }
}
