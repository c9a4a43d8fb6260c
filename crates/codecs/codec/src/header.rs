//! What a tile's own bytes say of it: its codec, size, sampling and colour.

use std::ops::Range;

use slidegate_core::{Codec, Size, Tolerance};

use crate::Rows;
use crate::colour::{Colour, Evidence};

/// How many luma samples share one chroma sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// Along a row.
    pub x: u32,
    /// Down a column.
    pub y: u32,
}

impl Sampling {
    /// No subsampling: 4:4:4.
    pub const FULL: Self = Self { x: 1, y: 1 };

    /// The size of a chroma plane whose luma plane is `size`.
    pub fn chroma(self, size: Size) -> Size {
        Size::new(size.width.div_ceil(self.x), size.height.div_ceil(self.y))
    }
}

/// What a codec's header holds.
pub(crate) struct Header {
    pub codec: Codec,
    pub size: Size,
    pub components: usize,
    pub sampling: Sampling,
    pub evidence: Evidence,
    pub lossless: bool,
    /// The stream without any boxes round it or padding after it.
    pub bytes: Range<usize>,
}

/// What one tile's stream really is, whatever its container claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TileHeader {
    /// The codec.
    pub codec: Codec,
    /// The decoded size, which covers the visible part of the tile.
    pub size: Size,
    /// The number of components, alpha included.
    pub components: usize,
    /// The subsampling of the second and third components.
    pub sampling: Sampling,
    /// The samples along a side of a decoded JPEG block, for each component: 8, or fewer where the tile is reduced.
    pub block_sides: [u32; 4],
    /// What the decoded components mean.
    pub colour: Colour,
    /// Whether every correct decoder gives the same components.
    pub lossless: bool,
    /// What the container says that it holds, for the codecs that compress plain bytes.
    pub rows: Rows,
    /// Set when the stream overruled the container's colour tag.
    pub warning: Option<String>,
    /// Where the stream lies in the buffer that it was loaded into.
    pub bytes: Range<usize>,
}

impl TileHeader {
    /// The header of this JPEG as libjpeg-turbo decodes it at its size divided by `reduction`. Chroma that is
    /// subsampled both ways is reduced less, in place of being upsampled afterwards.
    pub(crate) fn reduced(mut self, reduction: u32) -> Self {
        self.size = Size::new(self.size.width.div_ceil(reduction), self.size.height.div_ceil(reduction));
        let (luma, mut chroma) = (8 / reduction, 8 / reduction);
        while chroma < 8 && self.sampling.x.is_multiple_of(2) && self.sampling.y.is_multiple_of(2) {
            (chroma, self.sampling) =
                (2 * chroma, Sampling { x: self.sampling.x / 2, y: self.sampling.y / 2 });
        }
        Self { block_sides: [luma, chroma, chroma, luma], ..self }
    }

    /// Whether it is decoded at less than its stored size.
    pub fn is_reduced(&self) -> bool {
        self.block_sides[0] < 8
    }

    /// The samples of all its components.
    pub(crate) fn samples(&self) -> u64 {
        let chroma = if self.components < 3 { 0 } else { 2 };
        (self.components as u64 - chroma) * self.size.pixels()
            + chroma * self.sampling.chroma(self.size).pixels()
    }

    /// The error that a right decode on the CPU may show against another library's.
    pub fn tolerance(&self) -> Tolerance {
        match (self.codec, self.colour) {
            (Codec::Jpeg, _) => Tolerance::EXACT,
            (Codec::Jpeg2000 | Codec::Htj2k, Colour::YCbCr) => Tolerance::within(3),
            _ if self.lossless => Tolerance::EXACT,
            _ => Tolerance::within(1),
        }
    }
}
