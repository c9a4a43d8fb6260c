//! Decodes one JPEG-LS scan of 8-bit samples (ITU-T T.87, annexes A and B). `None` means that it is corrupt.

use crate::samples::Picture;

const LARGEST: i32 = 255;
/// The longest code, in bits.
const LIMIT: u32 = 32;
/// The order of a run's length for each run index: the standard's table J.
const RUN_ORDER: [u32; 32] =
    [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// Coding parameters that a stream may state. Zero stands for the default.
#[derive(Clone, Copy, Default)]
pub(crate) struct Presets {
    pub thresholds: [i32; 3],
    pub reset: i32,
}

struct Bits<'a> {
    bytes: &'a [u8],
    /// The unread bits are the lowest `count`.
    held: u64,
    count: u32,
    after_ff: bool,
}

impl Bits<'_> {
    fn take(&mut self, len: u32) -> Option<i32> {
        while self.count < len {
            let byte = *self.bytes.split_off_first()?;
            // The byte after FF starts with a stuffed zero.
            let width = 8 - u32::from(self.after_ff);
            (self.held, self.count) = (self.held << width | u64::from(byte), self.count + width);
            self.after_ff = byte == 0xFF;
        }
        self.count -= len;
        Some((self.held >> self.count & ((1 << len) - 1)) as i32)
    }
}

/// The standard's A, B, C and N. A run interruption's context keeps its count of negative errors in `bias`.
#[derive(Clone, Copy)]
struct Context {
    magnitude: i32,
    bias: i32,
    correction: i32,
    count: i32,
}

/// The samples of one pixel that are coded together: one, or all if the scan interleaves samples.
type Pixel = [i32; 4];

pub(crate) struct Scan<'a> {
    bits: Bits<'a>,
    near: i32,
    range: i32,
    thresholds: [i32; 3],
    reset: i32,
    regular: [Context; 365],
    interruption: [Context; 2],
}

impl<'a> Scan<'a> {
    pub fn new(bytes: &'a [u8], near: i32, presets: Presets) -> Self {
        let range = (LARGEST + 2 * near) / (2 * near + 1) + 1;
        let (mut thresholds, mut least) = (presets.thresholds, near + 1);
        for (threshold, usual) in thresholds.iter_mut().zip([3 + 3 * near, 7 + 5 * near, 21 + 7 * near]) {
            if *threshold == 0 {
                *threshold = if (least..=LARGEST).contains(&usual) { usual } else { least };
            }
            least = *threshold;
        }
        let fresh = Context { magnitude: ((range + 32) / 64).max(2), bias: 0, correction: 0, count: 1 };
        Self {
            bits: Bits { bytes, held: 0, count: 0, after_ff: false },
            near,
            range,
            thresholds,
            reset: if presets.reset == 0 { 64 } else { presets.reset.clamp(3, LARGEST) },
            regular: [fresh; 365],
            interruption: [fresh; 2],
        }
    }

    /// Writes the samples of `components` into `picture`.
    pub fn decode(mut self, components: &[usize], by_sample: bool, picture: &mut Picture) -> Option<()> {
        let groups: Vec<_> = components.chunks(if by_sample { components.len() } else { 1 }).collect();
        let width = picture.size.width as usize;
        // Each group has its row above, its own row and its run index. Rows have a border pixel at each end.
        let mut states = vec![(vec![[0; 4]; width + 2], vec![[0; 4]; width + 2], 0); groups.len()];
        for out in picture.samples.chunks_mut(width * picture.components) {
            for (group, (above, row, run_index)) in groups.iter().zip(&mut states) {
                std::mem::swap(above, row);
                (above[width + 1], row[0]) = (above[width], above[1]);
                self.row(above, row, group.len(), run_index)?;
                for (out, pixel) in out.chunks_mut(picture.components).zip(&row[1..]) {
                    group.iter().zip(pixel).for_each(|(&component, &sample)| out[component] = sample as u8);
                }
            }
        }
        self.bits.bytes.iter().all(|&byte| byte == 0).then_some(())
    }

    fn row(
        &mut self,
        above: &[Pixel],
        row: &mut [Pixel],
        samples: usize,
        run_index: &mut usize,
    ) -> Option<()> {
        let (mut x, end) = (1, row.len() - 1);
        while x < end {
            let (a, b, c, d) = (row[x - 1], above[x], above[x - 1], above[x + 1]);
            let mut contexts = [0; 4];
            for i in 0..samples {
                contexts[i] =
                    81 * self.region(d[i] - b[i]) + 9 * self.region(b[i] - c[i]) + self.region(c[i] - a[i]);
            }
            if contexts != [0; 4] {
                for i in 0..samples {
                    let predicted = (a[i] + b[i] - c[i]).clamp(a[i].min(b[i]), a[i].max(b[i]));
                    row[x][i] = self.regular(contexts[i], predicted)?;
                }
                x += 1;
                continue;
            }
            let len = self.run(end - x, run_index)?;
            row[x..x + len].fill(a);
            x += len;
            if x < end {
                for i in 0..samples {
                    row[x][i] = self.interruption(a[i], above[x][i], samples == 1, *run_index)?;
                }
                *run_index = run_index.saturating_sub(1);
                x += 1;
            }
        }
        Some(())
    }

    /// Quantises a gradient to -4..=4.
    fn region(&self, gradient: i32) -> i32 {
        let (size, [t1, t2, t3]) = (gradient.abs(), self.thresholds);
        let region = i32::from(size > self.near)
            + i32::from(size >= t1)
            + i32::from(size >= t2)
            + i32::from(size >= t3);
        region * gradient.signum()
    }

    /// A Golomb code of at most `limit` bits, whose order follows from a context's sums.
    fn code(&mut self, magnitude: i32, count: i32, limit: u32) -> Option<(i32, u32)> {
        let order = (0..16).find(|order| count << order >= magnitude)?;
        let escape_bits = (self.range as u32).next_power_of_two().ilog2();
        let mut zeros = 0;
        while self.bits.take(1)? == 0 {
            zeros += 1;
            if zeros + escape_bits >= limit {
                return None;
            }
        }
        let value = match zeros + escape_bits + 1 < limit {
            true => (zeros << order) as i32 + self.bits.take(order)?,
            false => self.bits.take(escape_bits)? + 1,
        };
        (value <= 2 * self.range).then_some((value, order))
    }

    fn reconstruct(&self, predicted: i32, error: i32) -> i32 {
        let step = 2 * self.near + 1;
        let value = predicted + error * step;
        let wraps = i32::from(value < -self.near) - i32::from(value > LARGEST + self.near);
        (value + wraps * self.range * step).clamp(0, LARGEST)
    }

    fn regular(&mut self, context: i32, predicted: i32) -> Option<i32> {
        let (sign, index) = (if context < 0 { -1 } else { 1 }, context.unsigned_abs() as usize);
        let Context { mut magnitude, mut bias, mut correction, mut count } = self.regular[index];
        let predicted = (predicted + sign * correction).clamp(0, LARGEST);
        let (code, order) = self.code(magnitude, count, LIMIT)?;
        let is_inverted = self.near == 0 && order == 0 && 2 * bias <= -count;
        let error = if (code % 2 == 1) != is_inverted { -(code / 2) - 1 } else { code / 2 };

        (magnitude, bias) = (magnitude + error.abs(), bias + error * (2 * self.near + 1));
        if count == self.reset {
            (magnitude, bias, count) = (magnitude >> 1, bias >> 1, count >> 1);
        }
        count += 1;
        if bias <= -count {
            (bias, correction) = ((bias + count).max(1 - count), (correction - 1).max(-128));
        } else if bias > 0 {
            (bias, correction) = ((bias - count).min(0), (correction + 1).min(127));
        }
        self.regular[index] = Context { magnitude, bias, correction, count };
        Some(self.reconstruct(predicted, sign * error))
    }

    /// The length of a run in a row that has `left` more pixels.
    fn run(&mut self, left: usize, index: &mut usize) -> Option<usize> {
        let mut len = 0;
        while self.bits.take(1)? == 1 {
            len += 1 << RUN_ORDER[*index];
            if len <= left {
                *index = (*index + 1).min(RUN_ORDER.len() - 1);
            }
            if len >= left {
                return Some(left);
            }
        }
        Some(len + self.bits.take(RUN_ORDER[*index])? as usize).filter(|&len| len < left)
    }

    /// The sample that ends a run, from its neighbours on the left and above.
    fn interruption(&mut self, left: i32, above: i32, is_alone: bool, run_index: usize) -> Option<i32> {
        let is_flat = is_alone && (left - above).abs() <= self.near;
        let flat = i32::from(is_flat);
        let Context { mut magnitude, bias: mut negatives, mut count, .. } = self.interruption[flat as usize];
        let (code, order) =
            self.code(magnitude + flat * (count >> 1), count, LIMIT - RUN_ORDER[run_index] - 1)?;
        let (size, is_odd) = ((code + flat + 1) / 2, (code + flat) % 2 == 1);
        let error = if is_odd == (order != 0 || 2 * negatives >= count) { -size } else { size };

        (magnitude, negatives) = (magnitude + ((code + 1 - flat) >> 1), negatives + i32::from(error < 0));
        if count == self.reset {
            (magnitude, negatives, count) = (magnitude >> 1, negatives >> 1, count >> 1);
        }
        self.interruption[flat as usize] =
            Context { magnitude, bias: negatives, correction: 0, count: count + 1 };
        Some(match is_flat {
            true => self.reconstruct(left, error),
            false => self.reconstruct(above, if left > above { -error } else { error }),
        })
    }
}
