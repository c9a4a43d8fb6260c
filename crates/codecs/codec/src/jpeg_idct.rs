//! JPEG's inverse DCT, on several blocks at once: each is a lane, so the compiler needs no shuffles to use vectors.
//!
//! It is that of Loeffler, Ligtenberg and Moschytz (1989), with 13-bit constants and two extra bits between its
//! passes. Those choices, and where it rounds, make it equal libjpeg's accurate one.

use std::num::Wrapping;

use multiversion::multiversion;

use crate::jpeg_lanes::{LANES, ZIGZAG};
use crate::jpeg_reduced_idct;

/// Blocks of one component that wait to be transformed.
pub(crate) struct Blocks {
    /// In zigzag order. Those of lanes that are not in use are zero.
    pub coefficients: [[i32; LANES]; 64],
    quantisers: [u8; 64],
    /// The samples along a side of a decoded block: 8, or fewer where the picture is reduced.
    side: usize,
    stride: usize,
    /// Where each block's first sample goes.
    targets: [usize; LANES],
    count: usize,
}

/// Transforms eight values. `bias` is added to each result before it loses `drop` bits.
#[inline(always)]
fn transform(values: [i32; 8], bias: i32, drop: usize) -> [i32; 8] {
    let w = Wrapping;
    let [v0, v1, v2, v3, v4, v5, v6, v7] = values;
    let (v0, v2, v4, v6) = (w(v0), w(v2), w(v4), w(v6));
    let turned = (v2 + v6) * w(4433);
    let (outer, inner) = (turned + v2 * w(6270), turned - v6 * w(15137));
    let (sum, difference) = (((v0 + v4) << 13) + w(bias), ((v0 - v4) << 13) + w(bias));
    let [e0, e1, e2, e3] = [sum + outer, difference + inner, difference - inner, sum - outer];

    let (a, b, c, d) = (w(v1), w(v3), w(v5), w(v7));
    let all = (a + b + c + d) * w(9633);
    let (ac, bd) = (all - (a + c) * w(3196), all - (b + d) * w(16069));
    let (ad, bc) = ((a + d) * w(-7373), (b + c) * w(-20995));
    let (o0, o1) = (a * w(12299) + ac + ad, b * w(25172) + bd + bc);
    let (o2, o3) = (c * w(16819) + ac + bc, d * w(2446) + bd + ad);
    let out = |value: Wrapping<i32>| value.0 >> drop;
    [
        out(e0 + o0),
        out(e1 + o1),
        out(e2 + o2),
        out(e3 + o3),
        out(e3 - o3),
        out(e2 - o2),
        out(e1 - o1),
        out(e0 - o0),
    ]
}

#[inline(always)]
fn pack(a: i32, b: i32, c: i32, d: i32) -> u32 {
    (a.clamp(0, 255) | b.clamp(0, 255) << 8 | c.clamp(0, 255) << 16 | d.clamp(0, 255) << 24) as u32
}

/// Gives each row of samples of each lane, as two words of four.
#[multiversion(targets("x86_64+avx+avx2"))]
#[allow(clippy::needless_range_loop, reason = "a loop over lanes is what becomes vectors")]
fn samples(coefficients: &[[i32; LANES]; 64], quantisers: &[u8; 64]) -> [[[u32; 2]; LANES]; 8] {
    let (mut half_done, mut rows) = ([[[0; LANES]; 8]; 8], [[[0; 2]; LANES]; 8]);
    for column in 0..8 {
        let mut scaled = [[0; LANES]; 8];
        for row in 0..8 {
            let place = ZIGZAG[row][column] % 64;
            for lane in 0..LANES {
                scaled[row][lane] = coefficients[place][lane].wrapping_mul(quantisers[place].into());
            }
        }
        let [s0, s1, s2, s3, s4, s5, s6, s7] = &scaled;
        let [h0, h1, h2, h3, h4, h5, h6, h7] = &mut half_done[column];
        for i in 0..LANES {
            [h0[i], h1[i], h2[i], h3[i], h4[i], h5[i], h6[i], h7[i]] =
                transform([s0[i], s1[i], s2[i], s3[i], s4[i], s5[i], s6[i], s7[i]], 1 << 10, 11);
        }
    }
    for row in 0..8 {
        for lane in 0..LANES {
            let at = |column: usize| half_done[column][row][lane];
            let [a, b, c, d, e, f, g, h] = transform(
                [at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)],
                (1 << 17) + (128 << 18),
                18,
            );
            rows[row][lane] = [pack(a, b, c, d).to_le(), pack(e, f, g, h).to_le()];
        }
    }
    rows
}

impl Blocks {
    /// `quantisers` are in zigzag order, and `stride` is that of the component's plane.
    pub fn new(quantisers: [u8; 64], side: usize, stride: usize) -> Self {
        Self { coefficients: [[0; LANES]; 64], quantisers, side, stride, targets: [0; LANES], count: 0 }
    }

    /// The lane for the next block's coefficients.
    #[inline(always)]
    pub fn lane(&self) -> usize {
        self.count % LANES
    }

    /// Takes the block that was written to [`Self::lane`], whose samples start at `out[target]`.
    #[inline(always)]
    pub fn push(&mut self, target: usize, out: &mut [u8]) {
        self.targets[self.lane()] = target;
        self.count += 1;
        if self.count == LANES {
            self.flush(out);
        }
    }

    /// Writes the samples of the blocks that wait.
    pub fn flush(&mut self, out: &mut [u8]) {
        if self.count == 0 {
            return;
        }
        match self.side {
            8 => self.write_whole(out),
            4 => self.write_reduced::<4>(out),
            2 => self.write_reduced::<2>(out),
            _ => self.write_reduced::<1>(out),
        }
        (self.coefficients, self.count) = ([[0; LANES]; 64], 0);
    }

    fn write_whole(&self, out: &mut [u8]) {
        for (y, row) in samples(&self.coefficients, &self.quantisers).iter().enumerate() {
            let out = &mut out[y * self.stride..];
            for (words, &target) in row.iter().zip(&self.targets[..self.count]) {
                out[target..target + 8].copy_from_slice(bytemuck::bytes_of(words));
            }
        }
    }

    fn write_reduced<const SIDE: usize>(&self, out: &mut [u8]) {
        let rows = jpeg_reduced_idct::samples(SIDE, &self.coefficients, &self.quantisers);
        for (y, row) in rows[..SIDE].iter().enumerate() {
            let out = &mut out[y * self.stride..];
            for (word, &target) in row.iter().zip(&self.targets[..self.count]) {
                out[target..target + SIDE].copy_from_slice(&word.to_le_bytes()[..SIDE]);
            }
        }
    }
}
