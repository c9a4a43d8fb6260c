//! What the stream of a byte-oriented codec must hold. Such a stream has no header, so the container says.

use slidegate_core::{Alpha, Codec, Depth, Error, Result, Size, TiledImage};

use crate::error::corrupt;

/// The rows of one stream, before compression. The CPU's decoders and the GPU's judge its length here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// The samples of a pixel.
    pub samples: usize,
    /// What the last of them means.
    pub alpha: Alpha,
    /// The width of a sample.
    pub depth: Depth,
    /// Each sample is stored as its difference from the one on its left.
    pub predictor: bool,
    /// The bytes of a row.
    pub row: usize,
    /// The bytes of the rows that lie inside the image.
    pub visible: usize,
    /// The bytes of all its rows. A tile has rows below the image's edge, and the last strip has none.
    pub whole: usize,
    /// The bytes of a tile's or a strip's full height.
    pub padded: usize,
}

impl Rows {
    pub(crate) fn of(image: &TiledImage, size: Size, samples: usize) -> Self {
        let encoding = &image.encoding;
        let row = size.width as usize * samples * encoding.depth.bytes();
        let (visible, padded) = (row * size.height as usize, row * image.tile.height as usize);
        let is_strip = image.tile.width == image.size.width;
        Self {
            samples,
            alpha: encoding.alpha,
            depth: encoding.depth,
            predictor: encoding.predictor,
            row,
            visible,
            whole: if is_strip { visible } else { padded },
            padded,
        }
    }

    pub(crate) fn check_length(&self, len: usize) -> Result<()> {
        // Some writers leave out the rows below the image's edge.
        if len < self.whole && len != self.visible {
            let place = len / self.row;
            return Err(Error::malformed(format!(
                "the data is corrupt or truncated: it ends in row {place}"
            )));
        }
        Ok(())
    }

    fn ends_in_spare_row(&self, len: usize) -> bool {
        len > self.whole && !len.is_multiple_of(self.row)
    }

    /// Judges LZW that gave `len` bytes. Without an end code, its last codes may be padding.
    pub fn check_lzw(&self, len: usize, has_end: bool) -> Result<()> {
        if has_end && self.ends_in_spare_row(len) {
            return Err(corrupt(Codec::Lzw, "it holds more than its rows"));
        }
        self.check_length(len)
    }

    /// Judges Deflate that gave `len` bytes. If it was cut or never finished, it has no checksum, and only its
    /// length can vouch for it.
    pub fn check_deflate(&self, len: usize, has_end: bool) -> Result<()> {
        if !has_end && self.ends_in_spare_row(len) {
            return Err(corrupt(Codec::Deflate, "it has no end"));
        }
        self.check_length(len)
    }
}
