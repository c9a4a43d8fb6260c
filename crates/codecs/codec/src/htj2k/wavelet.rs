//! One level of the inverse wavelet (T.800, annex F), on the part of it that a window needs.
//!
//! The part's edges are mirrored as the tile's own are. That spoils only margins which nobody wants, so a sample's
//! sums do not depend on the window. The 5/3 wavelet is exact in `f32`, since 8-bit pictures keep far below 2^24.

use multiversion::multiversion;
use slidegate_codestream::{Area, Level, Span};

/// Where a rectangle of coefficients lies in the work area.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub area: Area,
    pub first: usize,
    pub stride: usize,
    /// What each is multiplied by as it is stored.
    pub scale: f32,
}

impl Place {
    /// The position of the coefficient at (x, y).
    pub fn at(&self, x: u32, y: u32) -> usize {
        self.first + (y - self.area.y.start) as usize * self.stride + (x - self.area.x.start) as usize
    }

    /// A level's rows lie in order from `first`, and each has its low-pass coefficients before its high-pass ones.
    pub fn of_band(level: &Level, first: usize, orientation: u8, reversible: bool) -> Self {
        let (read, pitch) = (level.read, level.read.x.len() as usize);
        let row = (read.y.start ^ u32::from(orientation >> 1)) as usize & 1;
        let column = read.x.half(false).len() as usize * usize::from(orientation & 1);
        let scale = if reversible { 1.0 } else { level.gain(orientation) };
        Self { area: read.band(orientation), first: first + row * pitch + column, stride: 2 * pitch, scale }
    }
}

/// Something that can take a lifting step: its even samples, or its odd ones, change by the sum of their neighbours.
trait Lifted {
    fn lift(&mut self, odd: bool, change: impl Fn(f32) -> f32);
}

#[inline(always)]
fn add(samples: &mut [f32], before: &[f32], after: &[f32], change: &impl Fn(f32) -> f32) {
    for ((sample, before), after) in samples.iter_mut().zip(before).zip(after) {
        *sample += change(before + after);
    }
}

/// A row of at least two samples.
struct Row<'a>(&'a mut [f32], Span);

impl Lifted for Row<'_> {
    #[inline(always)]
    fn lift(&mut self, odd: bool, change: impl Fn(f32) -> f32) {
        let (low, high) = self.0.split_at_mut(self.1.half(false).len() as usize);
        let (mut own, others) = if odd { (high, &*low) } else { (low, &*high) };
        if (self.1.start % 2 == 1) == odd {
            add(own.split_off_mut(..1).unwrap_or_default(), others, others, &change);
        }
        let last = others.len() - 1;
        let (inner, end) = own.split_at_mut(last);
        add(inner, others, &others[1..], &change);
        add(end, &others[last..], &others[last..], &change);
    }
}

/// At least two rows.
struct Rows<'a>(&'a mut [f32], Area);

impl Lifted for Rows<'_> {
    #[inline(always)]
    fn lift(&mut self, odd: bool, change: impl Fn(f32) -> f32) {
        let (pitch, first) = (self.1.x.len() as usize, usize::from((self.1.y.start % 2 == 1) != odd));
        for y in (first..self.1.y.len() as usize).step_by(2) {
            let (above, rest) = self.0.split_at_mut(y * pitch);
            let (row, below) = rest.split_at_mut(pitch);
            let above = &above[above.len().saturating_sub(pitch)..];
            let [before, after] = [[above, below], [below, above]].map(|[own, mirror]| match own {
                [] => mirror,
                _ => own,
            });
            add(row, before, after, &change);
        }
    }
}

#[inline(always)]
fn filter(mut samples: impl Lifted, reversible: bool) {
    if reversible {
        samples.lift(false, |sum| -((sum + 2.0) * 0.25).floor());
        samples.lift(true, |sum| (sum * 0.5).floor());
    } else {
        for (odd, weight) in
            [(false, -0.443_506_87), (true, -0.882_911_1), (false, 0.052_980_117), (true, 1.586_134_3)]
        {
            samples.lift(odd, |sum| weight * sum);
        }
    }
}

/// Filters the level whose coefficients start at `first`, and stores its wanted samples in `to`, which lies before.
#[multiversion(targets("x86_64+avx+avx2"))]
pub(super) fn undo(work: &mut [f32], level: &Level, first: usize, reversible: bool, to: &Place) {
    let (Level { wanted, read, .. }, (out, own)) = (*level, work.split_at_mut(first));
    let (own, pitch) = (&mut own[..read.samples() as usize], read.x.len() as usize);
    // A lone sample is a low-pass one, since the tile starts at the origin, and is not filtered.
    for row in own.chunks_exact_mut(pitch).filter(|_| pitch > 1) {
        filter(Row(row, read.x), reversible);
    }
    if read.y.len() > 1 {
        filter(Rows(own, read), reversible);
    }

    let column = |x: u32| match x % 2 {
        0 => (x / 2 - read.x.half(false).start) as usize,
        _ => (read.x.half(false).len() + x / 2 - read.x.half(true).start) as usize,
    };
    for y in wanted.y.start..wanted.y.end {
        let row = &own[(y - read.y.start) as usize * pitch..][..pitch];
        let (pairs, rest) = out[to.at(wanted.x.start, y)..][..wanted.x.len() as usize].as_chunks_mut::<2>();
        let [lefts, rights] = [0, 1].map(|half| &row[column(wanted.x.start + half).min(pitch)..]);
        for ((pair, left), right) in pairs.iter_mut().zip(lefts).zip(rights) {
            *pair = [left * to.scale, right * to.scale];
        }
        if let [last] = rest {
            *last = lefts[pairs.len()] * to.scale;
        }
    }
}
