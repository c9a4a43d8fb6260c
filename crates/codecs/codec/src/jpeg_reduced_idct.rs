//! Inverse DCTs that give a block at a half, a quarter or an eighth of its size.
//!
//! Each output is the mean of the samples that the full transform would give in its place. The constants, and where
//! it rounds, make it equal libjpeg-turbo's, with which OpenSlide makes the levels that an NDPI does not store.

use std::num::Wrapping;

use multiversion::multiversion;

use crate::jpeg_lanes::{LANES, ZIGZAG};

/// Transforms eight values into `SIDE`, and gives zeros for the rest. They are rounded to lose `drop` bits.
#[inline(always)]
fn transform<const SIDE: usize>(values: [i32; 8], drop: usize) -> [i32; 4] {
    let w = Wrapping;
    let [v0, v1, v2, v3, _, v5, v6, v7] = values.map(w);
    // A sum of two, four or eight samples has so many bits more than their mean.
    let extra = 3 - SIDE.ilog2() as usize;
    let level = (v0 << (13 + extra)) + w(1 << (drop + extra - 1));
    let sums = match SIDE {
        4 => {
            let even = v2 * w(15137) - v6 * w(6270);
            let outer = v1 * w(20995) + v3 * w(7373) - v5 * w(4926) - v7 * w(4176);
            let inner = v1 * w(8697) - v3 * w(17799) + v5 * w(11893) - v7 * w(1730);
            [level + even + outer, level - even + inner, level - even - inner, level + even - outer]
        }
        2 => {
            let odd = v1 * w(29692) - v3 * w(10426) + v5 * w(6967) - v7 * w(5906);
            [level + odd, level - odd, w(0), w(0)]
        }
        _ => [level, w(0), w(0), w(0)],
    };
    sums.map(|sum| sum.0 >> (drop + extra))
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "a loop over lanes is what becomes vectors")]
fn of_side<const SIDE: usize>(coefficients: &[[i32; LANES]; 64], quantisers: &[u8; 64]) -> [[u32; LANES]; 4] {
    let (mut half_done, mut rows) = ([[[0; LANES]; 4]; 8], [[0; LANES]; 4]);
    for column in 0..if SIDE == 1 { 1 } else { 8 } {
        let mut scaled = [[0; LANES]; 8];
        for row in 0..8 {
            let place = ZIGZAG[row][column] % 64;
            for lane in 0..LANES {
                scaled[row][lane] = coefficients[place][lane].wrapping_mul(quantisers[place].into());
            }
        }
        let [s0, s1, s2, s3, s4, s5, s6, s7] = &scaled;
        let [h0, h1, h2, h3] = &mut half_done[column];
        for i in 0..LANES {
            [h0[i], h1[i], h2[i], h3[i]] =
                transform::<SIDE>([s0[i], s1[i], s2[i], s3[i], s4[i], s5[i], s6[i], s7[i]], 11);
        }
    }
    for row in 0..SIDE {
        for lane in 0..LANES {
            let at = |column: usize| half_done[column][row][lane];
            let [a, b, c, d] =
                transform::<SIDE>([at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)], 18);
            let sample = |value: i32| value.wrapping_add(128).clamp(0, 255) as u32;
            rows[row][lane] = sample(a) | sample(b) << 8 | sample(c) << 16 | sample(d) << 24;
        }
    }
    rows
}

/// Gives each row of samples of each lane, from the low byte of a word on. `side` is 4, 2 or 1.
#[multiversion(targets("x86_64+avx+avx2"))]
pub(crate) fn samples(
    side: usize,
    coefficients: &[[i32; LANES]; 64],
    quantisers: &[u8; 64],
) -> [[u32; LANES]; 4] {
    match side {
        4 => of_side::<4>(coefficients, quantisers),
        2 => of_side::<2>(coefficients, quantisers),
        _ => of_side::<1>(coefficients, quantisers),
    }
}
