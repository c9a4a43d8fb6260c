//! Intervals and rectangles on the grids of a codestream.

/// The coordinates from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first.
    pub start: u32,
    /// The one after the last.
    pub end: u32,
}

impl Span {
    /// The number of coordinates.
    pub fn len(self) -> u32 {
        self.end.saturating_sub(self.start)
    }

    /// Whether it has none.
    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    /// What it shares with `other`.
    pub fn meet(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// Its multiples of `step`, each divided by `step`.
    pub fn every(self, step: u32) -> Self {
        Self { start: self.start.div_ceil(step), end: self.end.div_ceil(step) }
    }

    /// The low-pass coefficients at its even coordinates, or the high-pass ones at its odd coordinates.
    pub fn half(self, high: bool) -> Self {
        if high { Self { start: self.start / 2, end: self.end / 2 } } else { self.every(2) }
    }

    /// The cells that it touches, on a grid of cells that are `1 << log` long.
    pub fn cells(self, log: u8) -> Self {
        if self.is_empty() {
            Self::default()
        } else {
            Self { start: self.start >> log, end: self.end.div_ceil(1 << log) }
        }
    }

    /// The part of it that lies in `cells` of such a grid.
    pub fn within(self, cells: Self, log: u8) -> Self {
        self.meet(Self { start: cells.start << log, end: cells.end << log })
    }

    pub(crate) fn cell(self, index: u32, log: u8) -> Self {
        self.within(Self { start: index, end: index + 1 }, log)
    }
}

/// A rectangle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Area {
    /// Its columns.
    pub x: Span,
    /// Its rows.
    pub y: Span,
}

impl Area {
    /// The number of samples.
    pub fn samples(self) -> u64 {
        u64::from(self.x.len()) * u64::from(self.y.len())
    }

    /// What it shares with `other`.
    pub fn meet(self, other: Self) -> Self {
        Self { x: self.x.meet(other.x), y: self.y.meet(other.y) }
    }

    /// Its share of one of the four bands that a decomposition gives: 0 for LL, 1 for HL, 2 for LH, 3 for HH.
    pub fn band(self, orientation: u8) -> Self {
        Self { x: self.x.half(orientation & 1 != 0), y: self.y.half(orientation & 2 != 0) }
    }
}
