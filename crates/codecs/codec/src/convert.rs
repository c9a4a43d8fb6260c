//! Upsampling and colour conversion, with libjpeg-turbo's integer arithmetic.
//!
//! The compose kernel does the same sums on the GPU, and is tested against this file. Rows are worked in
//! whole blocks of samples, past the pixels that are wanted if need be: a patch is made of narrow pieces,
//! and finishing each row sample by sample would take longer than the rest. No sum can overflow; wrapping
//! keeps the loops vectorised where overflow checks are on.

use multiversion::multiversion;
use slidegate_core::{Alpha, Rect};

use crate::{Colour, Layout, PlaneLayout, Planes, Sampling, Upsampling};

const BLOCK: usize = 32;
/// Rows are converted this many pixels at a time, so that the working rows fit on the stack.
const RUN: usize = 512;

type Block = [u8; BLOCK];

/// Room for a run, with some to spare. Vector stores that straddle cache lines are slow, so it starts on one.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Room<T>([T; RUN + 4 * BLOCK]);

/// The working rows of the chroma filter.
struct Filter {
    rows: [Room<u8>; 2],
    sums: Room<u16>,
}

/// At least the first `len` of `samples`, as whole blocks.
#[inline(always)]
fn blocks<'a>(samples: &'a [u8], len: usize, room: &'a mut Room<u8>) -> &'a [Block] {
    let padded = len.next_multiple_of(BLOCK);
    if samples.len() < padded {
        room.0[..len].copy_from_slice(&samples[..len]);
        return room.0[..padded].as_chunks().0;
    }
    samples[..padded].as_chunks().0
}

/// `len` samples of component `index` at full resolution, from column `x` of row `y`.
#[inline(always)]
fn run<'a>(
    planes: &Planes<'a>,
    index: usize,
    (x, y, len): (usize, usize, usize),
    room: &'a mut Room<u8>,
    filter: &mut Filter,
) -> &'a [Block] {
    let layout = planes.layout;
    let PlaneLayout { offset, stride, step } = layout.planes[index];
    let sampling = if matches!(index, 1 | 2) { layout.sampling } else { Sampling::FULL };
    let row = |y: usize| &planes.bytes[offset + y * stride..];
    let near = row(y / sampling.y as usize);
    let skip = match (sampling.x as usize, step) {
        _ if sampling != Sampling::FULL && layout.upsampling == Upsampling::Triangle => {
            let size = layout.plane_size(index);
            let far = match (sampling.y, y % 2) {
                (1, _) => near,
                (_, 0) => row((y / 2).saturating_sub(1)),
                _ => row((y / 2 + 1).min(size.height as usize - 1)),
            };
            triangle([near, far], size.width as usize, sampling, (x, y, len), room, filter)
        }
        (1, 1) => return blocks(&near[x..], len, room),
        (2, 1) => {
            let halves = blocks(&near[x / 2..], (x + len).div_ceil(2) - x / 2, &mut filter.rows[0]);
            for (pairs, &half) in
                room.0.as_chunks_mut::<2>().0.as_chunks_mut::<BLOCK>().0.iter_mut().zip(halves)
            {
                (0..BLOCK).for_each(|at| pairs[at] = [half[at]; 2]);
            }
            x % 2
        }
        (across, _) => {
            room.0[..len].iter_mut().zip(x..).for_each(|(sample, x)| *sample = near[x / across * step]);
            0
        }
    };
    room.0[skip..][..len.next_multiple_of(BLOCK)].as_chunks().0
}

/// Filters a run into `room`, and gives the place in it of column `x`. The rounding constants alternate,
/// as libjpeg-turbo's do, so that the filter has no bias.
#[inline(always)]
fn triangle(
    [near, far]: [&[u8]; 2],
    width: usize,
    sampling: Sampling,
    (x, y, len): (usize, usize, usize),
    room: &mut Room<u8>,
    filter: &mut Filter,
) -> usize {
    let blend = |near: u8, far: u8| u16::from(near).wrapping_mul(3).wrapping_add(far.into());
    let (first, end) = if sampling.x == 1 { (x, x + len) } else { (x / 2, (x + len).div_ceil(2)) };
    let (Filter { rows: [near_room, far_room], sums: Room(sums) }, count) = (filter, end - first);
    // The sums start one block in, which leaves room for the neighbour on their left.
    let rows = blocks(&near[first..], count, near_room).iter().zip(blocks(&far[first..], count, far_room));
    // Blocks are taken by value, which tells the compiler that they do not overlap the sums.
    for (sums, (&near, &far)) in sums[BLOCK..].as_chunks_mut::<BLOCK>().0.iter_mut().zip(rows) {
        (0..BLOCK).for_each(|at| sums[at] = blend(near[at], far[at]));
    }
    if sampling.x == 1 {
        room.0[..len]
            .iter_mut()
            .zip(&sums[BLOCK..])
            .for_each(|(sample, sum)| *sample = ((sum + 1 + (y % 2) as u16) >> 2) as u8);
        return 0;
    }
    let (before, after) = (first.saturating_sub(1), end.min(width - 1));
    (sums[BLOCK - 1], sums[BLOCK + count]) =
        (blend(near[before], far[before]), blend(near[after], far[after]));
    // Without vertical subsampling `far` is `near`, so the sums and both constants are four times as large.
    let (even, odd) = if sampling.y == 1 { (4, 8) } else { (8, 7) };
    let from = |start: usize| sums[start..][..count.next_multiple_of(BLOCK)].as_chunks::<BLOCK>().0;
    let neighbours = from(BLOCK - 1).iter().zip(from(BLOCK)).zip(from(BLOCK + 1));
    for (pairs, ((&left, &centre), &right)) in
        room.0.as_chunks_mut::<2>().0.as_chunks_mut::<BLOCK>().0.iter_mut().zip(neighbours)
    {
        let mix = |centre: u16, side: u16, bias| {
            (centre.wrapping_mul(3).wrapping_add(side).wrapping_add(bias) >> 4) & 0xFF
        };
        (0..BLOCK).for_each(|at| {
            pairs[at] = (mix(centre[at], left[at], even) | mix(centre[at], right[at], odd) << 8).to_le_bytes()
        });
    }
    x % 2
}

/// Full-range BT.601 in 16-bit fixed point: R = Y + 1.402 Cr, G = Y - 0.344 Cb - 0.714 Cr, B = Y + 1.772 Cb.
/// Whole multiples are taken out of each factor, so that most of the work fits 16-bit lanes.
#[inline(always)]
fn ycbcr_to_rgb([luma, blue, red]: [&Block; 3]) -> [Block; 3] {
    let times = |value: i16, factor: i32| i32::from(value).wrapping_mul(factor);
    let part = |chroma: i16, factor| ((times(chroma << 1, factor) >> 16) as i16).wrapping_add(1) >> 1;
    let mut rgb = [[0; BLOCK]; 3];
    for at in 0..BLOCK {
        let (cb, cr) = (i16::from(blue[at]).wrapping_sub(128), i16::from(red[at]).wrapping_sub(128));
        let plus = |chroma: i16| i16::from(luma[at]).wrapping_add(chroma).clamp(0, 255) as u8;
        let green = times(cb, -22554).wrapping_add(times(cr, 18734)).wrapping_add(32768) >> 16;
        rgb[0][at] = plus(part(cr, 26345).wrapping_add(cr));
        rgb[1][at] = plus((green as i16).wrapping_sub(cr));
        rgb[2][at] = plus(part(cb, -14942).wrapping_add(cb << 1));
    }
    rgb
}

fn over(sample: u8, opacity: u8, fill: u8, alpha: Alpha) -> u8 {
    let weight = if alpha == Alpha::Straight { u32::from(opacity) } else { 255 };
    ((u32::from(sample) * weight + u32::from(fill) * u32::from(255 - opacity) + 127) / 255).min(255) as u8
}

#[allow(unsafe_code, reason = "the macro's dispatcher calls the AVX2 copy only after detecting AVX2")]
#[multiversion(targets("x86_64+avx+avx2"))]
pub(crate) fn convert(planes: &Planes, from: Rect, picture: &mut [u8], width: u32, to: Rect, fill: [u8; 3]) {
    let layout = planes.layout;
    let [first, second, third] = &mut [Room([0; _]); 3];
    let (filter, channels) =
        (&mut Filter { rows: [Room([0; _]); 2], sums: Room([0; _]) }, &mut [Room([0; _]); 3]);
    let packed = &mut Room([[0; 3]; _]);
    for (y, row) in (from.y as usize..).zip(to.rows(width)) {
        for (x, pixels) in
            (from.x as usize..).step_by(RUN).zip(picture[row].as_chunks_mut::<3>().0.chunks_mut(RUN))
        {
            let (place, padded) = ((x, y, pixels.len()), pixels.len().next_multiple_of(BLOCK));
            let a = run(planes, 0, place, first, filter);
            let [mut r, mut g, mut b] = [a.as_flattened(); 3];
            if layout.colour_planes() == 3 {
                let (blue, red) =
                    (run(planes, 1, place, second, filter), run(planes, 2, place, third, filter));
                (g, b) = (blue.as_flattened(), red.as_flattened());
                if layout.colour == Colour::YCbCr {
                    let [reds, greens, blues] =
                        channels.each_mut().map(|room| room.0.as_chunks_mut::<BLOCK>().0);
                    for (at, ((luma, blue), red)) in a.iter().zip(blue).zip(red).enumerate() {
                        [reds[at], greens[at], blues[at]] = ycbcr_to_rgb([luma, blue, red]);
                    }
                    [r, g, b] = channels.each_ref().map(|room| &room.0[..padded]);
                }
            }
            for (pixel, ((&red, &green), &blue)) in packed.0.iter_mut().zip(r.iter().zip(g).zip(b)) {
                *pixel = [red, green, blue];
            }
            pixels.copy_from_slice(&packed.0[..place.2]);
            if layout.colour == Colour::InvertedGrey {
                pixels.as_flattened_mut().iter_mut().for_each(|sample| *sample = !*sample);
            }
            if layout.alpha != Alpha::None {
                for (pixel, &opacity) in pixels
                    .iter_mut()
                    .zip(run(planes, layout.colour_planes(), place, first, filter).as_flattened())
                {
                    *pixel =
                        [0, 1, 2].map(|channel| over(pixel[channel], opacity, fill[channel], layout.alpha));
                }
            }
        }
    }
}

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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrow_colour_sums_equal_the_plain_ones_for_every_chroma() {
        for (y, chroma) in
            [0u8, 77, 128, 255].into_iter().flat_map(|y| (0..=u16::MAX).map(move |chroma| (y, chroma)))
        {
            let [blue, red] = chroma.to_le_bytes();
            let (cb, cr) = (i32::from(blue) - 128, i32::from(red) - 128);
            let plain = [91881 * cr, -22554 * cb - 46802 * cr, 116130 * cb];
            let right = plain.map(|sum| [(i32::from(y) + ((sum + 32768) >> 16)).clamp(0, 255) as u8; BLOCK]);
            assert_eq!(ycbcr_to_rgb([&[y; BLOCK], &[blue; BLOCK], &[red; BLOCK]]), right);
        }
    }
}
