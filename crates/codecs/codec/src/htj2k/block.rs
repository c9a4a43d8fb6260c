//! The cleanup pass of an HT code block (T.814, clause 7.3). A quad is 2 x 2 samples, numbered down each column.

use std::sync::LazyLock;

use multiversion::multiversion;
use slidegate_codestream::{Band, Block};
use slidegate_core::{Error, Result};

use super::bits::{Bits, Runs};

/// By row kind, context and the next seven bits: the codeword's length in bits 0 to 2, whether an exponent offset
/// follows in bit 3, and then four bits each for the samples that are significant, that have a top bit of one,
/// and whose top bit is known.
static QUADS: LazyLock<[[u16; 1024]; 2]> = LazyLock::new(|| {
    let words = include_str!("codes.h").split([' ', ',']);
    let codes = words.filter_map(|word| u32::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (mut quads, mut kind, mut last_context) = ([[0; 1024]; 2], 0, 0);
    for code in codes {
        let (context, len) = (code as usize >> 28, code & 7);
        (kind, last_context) = (kind + usize::from(context < last_context), context);
        let entry = len | (code >> 20 & 1) << 3 | (code >> 24 & 15) << 4 | (code >> 12 & 255) << 8;
        for bits in (code as usize >> 4 & 127..128).step_by(1 << len) {
            quads[kind][context << 7 | bits] = entry as u16;
        }
    }
    quads
});

/// A thread's buffers.
#[derive(Default)]
pub(super) struct BlockDecoder {
    magnitudes: Bits,
    codes: Bits,
    /// For each quad of the last row, the exponents of its two bottom samples.
    exponents: Vec<[u8; 2]>,
    /// Twice each coefficient, in units of the block's bit plane, and in the middle of its interval.
    samples: Vec<i32>,
}

/// What the packets say of one block.
#[derive(Clone, Copy)]
pub(super) struct Part {
    width: usize,
    height: usize,
    /// The largest exponent that its band allows.
    bound: u32,
}

impl Part {
    pub fn of(block: &Block, band: &Band) -> Self {
        let (width, height) = (block.area.x.len() as usize, block.area.y.len() as usize);
        Self { width, height, bound: u32::from(band.planes - block.plane + 1) }
    }
}

/// The bits that a pair of quads has not used yet. It takes at most 30.
struct Codes {
    bits: u32,
    used: u32,
}

impl Codes {
    #[inline(always)]
    fn take(&mut self, count: u32) -> u32 {
        let value = self.bits & ((1 << count) - 1);
        (self.bits, self.used) = (self.bits >> count, self.used + count);
        value
    }

    #[inline(always)]
    fn entry(&mut self, table: &[u16; 1024], context: u32, runs: &mut Runs<'_>) -> u32 {
        let entry = table[(context << 7 | self.bits & 127) as usize & 1023].into();
        let entry = if context == 0 && !runs.symbol() { 0 } else { entry };
        self.take(entry & 7);
        entry
    }

    /// The prefixes 1, 01, 001 and 000 stand for 1, 2, 3 and 5.
    #[inline(always)]
    fn prefix(&mut self, entry: u32) -> u32 {
        let prefix = (0x1213_1215 >> (4 * (self.bits & 7)) & 7) * (entry >> 3 & 1);
        self.take(prefix.min(3));
        prefix
    }

    /// An offset that needs an extension is above 32, which the bound on exponents refuses anyway.
    #[inline(always)]
    fn offset(&mut self, prefix: u32) -> u32 {
        prefix + self.take(0x50_1000 >> (4 * prefix) & 7)
    }

    /// The exponent offsets of a pair. In the first row, a pair with two says whether both are above 2.
    #[inline(always)]
    fn offsets(&mut self, [first, second]: [u32; 2], top: bool, runs: &mut Runs<'_>) -> [u32; 2] {
        let paired = top && first & second & 8 != 0;
        let base = if paired && runs.symbol() { 2 } else { 0 };
        let first = self.prefix(first);
        let second = if paired && base == 0 && first > 2 { 1 + self.take(1) } else { self.prefix(second) };
        [base + self.offset(first), base + self.offset(second)]
    }
}

/// A quad's samples and their exponents, from the magnitude bits at `at`.
#[inline(always)]
fn quad(magnitudes: &Bits, at: &mut usize, entry: u32, bound: u32) -> ([i32; 4], [u8; 2]) {
    let (mut values, mut exponents) = ([0; 4], [0; 2]);
    for sample in 0..4 {
        let present = (entry >> (4 + sample) & 1).wrapping_neg();
        let len = (bound - (entry >> (12 + sample) & 1)) & present;
        // The sign, and above it the magnitude less one.
        let bits = magnitudes.peek(*at) & ((1 << len) - 1) | (entry >> (8 + sample) & 1) << len;
        *at += len as usize;
        let sign = -(bits as i32 & 1);
        values[sample] = ((((bits | 1) + 2) & present) as i32 ^ sign) - sign;
        exponents[sample / 2] = ((32 - (bits | 1).leading_zeros()) & present) as u8;
    }
    (values, exponents)
}

/// Whether every sample was within the bound and inside the block. Without `KEEP`, no sample is written.
#[multiversion(targets("x86_64+bmi1+bmi2+lzcnt"))]
fn cleanup<const KEEP: bool>(decoder: &mut BlockDecoder, part: Part, suffix: &[u8]) -> bool {
    let mut runs = Runs::new(suffix);
    let BlockDecoder { magnitudes, codes, exponents, samples } = decoder;
    let (pitch, mut code_at, mut magnitude_at, mut faults) = (part.width.next_multiple_of(4), 0, 0, 0);
    let larger = |left: [u8; 2], right: [u8; 2]| u32::from(left[1].max(right[0]));
    for (y, rows) in (0..).step_by(2).zip(samples.chunks_exact_mut(2 * pitch)) {
        let (table, (upper, lower)) = (&QUADS[usize::from(y > 0)], rows.split_at_mut(pitch));
        let pairs = upper.as_chunks_mut::<4>().0.iter_mut().zip(lower.as_chunks_mut::<4>().0);
        // `west`, `between` and `east` are the larger exponents above each edge of the pair's quads.
        let (mut west, mut left) = (u32::from(exponents[0][0]), 0);
        for (x, (upper, lower)) in (0..).step_by(4).zip(pairs) {
            let above = &mut exponents[x / 2..][..3];
            let (between, east) = (larger(above[0], above[1]), larger(above[1], above[2]));
            let context = |left: u32, west: u32, east: u32| match y {
                0 => u32::from(left & 0x30 != 0) | left >> 5 & 6,
                _ => u32::from(west != 0) | u32::from(left & 0xC0 != 0) << 1 | u32::from(east != 0) << 2,
            };
            let mut pair = Codes { bits: codes.peek(code_at), used: 0 };
            let first = pair.entry(table, context(left, west, between), &mut runs);
            let is_whole = x + 2 < part.width;
            left = if is_whole { pair.entry(table, context(first, between, east), &mut runs) } else { 0 };
            let offsets = pair.offsets([first, left], y == 0, &mut runs);
            code_at += pair.used as usize;

            for (half, (entry, near)) in
                [(first, west.max(between)), (left, between.max(east))].into_iter().enumerate()
            {
                let (significant, mut values) = (entry >> 4 & 15, [0; 4]);
                above[half] = [0; 2];
                if significant != 0 {
                    let several = significant & (significant - 1) != 0;
                    let bound = offsets[half] + if several { near.max(2) - 1 } else { 1 };
                    let outside = if x + 2 * half + 1 < part.width { 0 } else { 12 }
                        | if y + 1 < part.height { 0 } else { 10 };
                    faults |= u32::from(bound > part.bound) | significant & outside;
                    (values, above[half]) = quad(magnitudes, &mut magnitude_at, entry, bound.min(part.bound));
                }
                if KEEP {
                    [upper[2 * half], lower[2 * half], upper[2 * half + 1], lower[2 * half + 1]] = values;
                }
            }
            west = east;
        }
    }
    faults == 0
}

impl BlockDecoder {
    /// Gives the block's rows, and perhaps one more. Each may be a little longer than the block is wide.
    pub fn decode(&mut self, bytes: &[u8], part: Part) -> Result<impl Iterator<Item = &[i32]>> {
        self.read::<true>(bytes, part)?;
        Ok(self.samples.chunks(part.width.next_multiple_of(4)))
    }

    /// Fails where [`Self::decode`] would. A row's bounds depend on the magnitudes above it, so those are still read.
    pub fn check(&mut self, bytes: &[u8], part: Part) -> Result<()> {
        self.read::<false>(bytes, part)
    }

    fn read<const KEEP: bool>(&mut self, bytes: &[u8], part: Part) -> Result<()> {
        let corrupt = |cause| Error::malformed(format!("the JPEG 2000 data is corrupt: an HT block {cause}"));
        let suffix =
            bytes.last_chunk().map_or(0, |&[low, high]| usize::from(high) << 4 | usize::from(low & 15));
        if !(2..=bytes.len().min(4079)).contains(&suffix) {
            return Err(corrupt("gives a wrong length for its suffix"));
        }
        let (prefix, tail) = bytes.split_at(bytes.len() - suffix);
        self.magnitudes.load_magnitudes(prefix);
        self.codes.load_codes(&tail[..suffix - 2], tail[suffix - 2]);
        let pitch = part.width.next_multiple_of(4);
        self.samples.resize(pitch * part.height.next_multiple_of(2), 0);
        self.exponents.clear();
        self.exponents.resize(pitch / 2 + 1, [0; 2]);
        match cleanup::<KEEP>(self, part, tail) {
            true => Ok(()),
            false => Err(corrupt("has a sample that is too large, or outside the block")),
        }
    }
}
