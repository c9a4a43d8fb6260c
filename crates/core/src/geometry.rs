//! Sizes, rectangles, and the regions that callers ask for.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, limits};

/// A width and a height in pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
}

impl Size {
    /// A size of `width` by `height`.
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }

    /// The area.
    pub const fn pixels(self) -> u64 {
        self.width as u64 * self.height as u64
    }

    /// The length of a packed RGB8 picture of this size.
    pub const fn rgb_bytes(self) -> usize {
        self.pixels() as usize * 3
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {}", self.width, self.height)
    }
}

/// A rectangle inside a tile or a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    /// Left column.
    pub x: u32,
    /// Top row.
    pub y: u32,
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
}

impl Rect {
    /// All of a picture of `size`.
    pub const fn whole(size: Size) -> Self {
        Self { x: 0, y: 0, width: size.width, height: size.height }
    }

    /// The first column past the rectangle.
    pub const fn right(self) -> u32 {
        self.x + self.width
    }

    /// The first row past the rectangle.
    pub const fn bottom(self) -> u32 {
        self.y + self.height
    }

    /// The smallest rectangle that holds both.
    pub fn union(self, other: Self) -> Self {
        let (x, y) = (self.x.min(other.x), self.y.min(other.y));
        Self {
            x,
            y,
            width: self.right().max(other.right()) - x,
            height: self.bottom().max(other.bottom()) - y,
        }
    }

    /// The pixels that are in both, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let (x, y) = (self.x.max(other.x), self.y.max(other.y));
        let (right, bottom) = (self.right().min(other.right()), self.bottom().min(other.bottom()));
        (x < right && y < bottom).then(|| Self { x, y, width: right - x, height: bottom - y })
    }

    /// Each row's byte range in a packed RGB8 picture that is `picture_width` pixels wide.
    pub fn rows(self, picture_width: u32) -> impl Iterator<Item = Range<usize>> {
        (self.y..self.bottom()).map(move |y| {
            let start = (y as usize * picture_width as usize + self.x as usize) * 3;
            start..start + self.width as usize * 3
        })
    }
}

/// A rectangle of one level, in that level's own pixels. It may reach outside the slide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Region {
    /// The pyramid level; 0 is the finest.
    pub level: u32,
    /// Left column.
    pub x: i64,
    /// Top row.
    pub y: i64,
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
}

impl Region {
    /// A region of `level` whose top-left pixel is (`x`, `y`).
    pub const fn new(level: u32, x: i64, y: i64, width: u32, height: u32) -> Self {
        Self { level, x, y, width, height }
    }

    /// The width and height.
    pub const fn size(&self) -> Size {
        Size::new(self.width, self.height)
    }
}

/// A checked region, and the place of its pixels in a batch's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch {
    region: Region,
    offset: usize,
}

impl Patch {
    /// Checks `regions` against the limits and lays them out one after another, with no padding.
    pub fn pack(regions: &[Region]) -> Result<Vec<Self>> {
        limits::BATCH_REGIONS.check(regions.len() as u64)?;
        let mut end = 0;
        let place = |(index, region): (usize, &Region)| {
            Self::check(region).map_err(|error| error.context(format!("region {index}")))?;
            let patch = Self { region: *region, offset: end };
            end = patch.bytes().end;
            limits::BATCH_BYTES.check(end as u64).map(|()| patch)
        };
        regions.iter().enumerate().map(place).collect()
    }

    fn check(region: &Region) -> Result<()> {
        if region.size().pixels() == 0 {
            return Err(Error::request(format!("a size of {} holds no pixel", region.size())));
        }
        limits::REGION_PIXELS.check(region.size().pixels())?;
        limits::COORDINATE.check(region.x.unsigned_abs().max(region.y.unsigned_abs()))
    }

    /// What to read.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Where its packed RGB8 pixels go.
    pub fn bytes(&self) -> Range<usize> {
        self.offset..self.offset + self.region.size().rgb_bytes()
    }

    /// The length of output that `patches` need.
    pub fn end(patches: &[Self]) -> usize {
        patches.iter().map(|patch| patch.bytes().end).max().unwrap_or(0)
    }

    /// Cuts `output` into the slices of `patches`, which must be in the order that [`Self::pack`] gave.
    pub fn split<'a>(patches: &[Self], mut output: &'a mut [u8]) -> Result<Vec<&'a mut [u8]>> {
        let mut at = 0;
        let cut = |patch: &Self| {
            let bytes = patch.bytes();
            let skipped = output.split_off_mut(..bytes.start.checked_sub(at)?);
            at = bytes.end;
            skipped.and(output.split_off_mut(..bytes.len()))
        };
        let slices: Option<_> = patches.iter().map(cut).collect();
        slices.ok_or_else(|| Error::request("the patches overlap, or do not fit in the output buffer"))
    }
}

/// A packed RGB8 picture in host memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RgbImage {
    /// Its width and height.
    pub size: Size,
    /// Rows from the top, three bytes a pixel.
    pub pixels: Vec<u8>,
}
