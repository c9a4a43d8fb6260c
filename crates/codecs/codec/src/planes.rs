//! Decoded components: where their samples lie, and what they mean.

use slidegate_core::{Alpha, Codec, Rect, Size};

use crate::{Colour, Sampling, TileHeader};

/// Where one component lies in a buffer: sample (x, y) is at `offset + y * stride + x * step`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlaneLayout {
    /// The first sample.
    pub offset: usize,
    /// From one row to the next.
    pub stride: usize,
    /// From one column to the next.
    pub step: usize,
}

/// How subsampled chroma is brought to full size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upsampling {
    /// Each sample is repeated.
    Repeat,
    /// Three parts of the nearest sample and one of the next, along each subsampled axis.
    Triangle,
}

/// The shape and meaning of one decoded tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The size of the first component.
    pub size: Size,
    /// The tile's column at which the planes start. It is 0, unless a decoder on the GPU crops the tile.
    pub left: u32,
    /// The colour components, then alpha. Unused entries are zero.
    pub planes: [PlaneLayout; 4],
    /// The subsampling of the second and third components.
    pub sampling: Sampling,
    /// How to undo that subsampling.
    pub upsampling: Upsampling,
    /// What the colour components mean.
    pub colour: Colour,
    /// What the component after them means.
    pub alpha: Alpha,
    /// The length of the buffer.
    pub len: usize,
}

impl Layout {
    /// One plane after another, each with sides rounded up to a multiple of `align`.
    pub fn planar(header: &TileHeader, alpha: Alpha, align: u32) -> Self {
        let TileHeader { size, sampling, colour, .. } = *header;
        // libjpeg-turbo filters only these samplings, and neither a plane of one or two columns nor an eighth-size one.
        let filtered = match sampling {
            Sampling { x: 2, y: 1 | 2 } => sampling.chroma(size).width > 2,
            other => other == Sampling { x: 1, y: 2 },
        };
        let filtered = filtered && header.codec == Codec::Jpeg && header.block_sides[0] > 1;
        let upsampling = if filtered { Upsampling::Triangle } else { Upsampling::Repeat };
        let mut layout =
            Self { size, left: 0, planes: Default::default(), sampling, upsampling, colour, alpha, len: 0 };
        for index in 0..header.components {
            let Size { width, height } = layout.plane_size(index);
            let stride = width.next_multiple_of(align) as usize;
            layout.planes[index] = PlaneLayout { offset: layout.len, stride, step: 1 };
            layout.len += stride * height.next_multiple_of(align) as usize;
        }
        layout
    }

    /// Whole pixels of `components` samples, with no padding.
    pub fn interleaved(size: Size, components: usize, colour: Colour, alpha: Alpha) -> Self {
        let stride = size.width as usize * components;
        let plane = |offset| match offset < components {
            true => PlaneLayout { offset, stride, step: components },
            false => PlaneLayout::default(),
        };
        let (sampling, upsampling, len) = (Sampling::FULL, Upsampling::Repeat, stride * size.height as usize);
        Self { size, left: 0, planes: [0, 1, 2, 3].map(plane), sampling, upsampling, colour, alpha, len }
    }

    /// Packed RGB8.
    pub fn rgb(size: Size) -> Self {
        Self::interleaved(size, 3, Colour::Rgb, Alpha::None)
    }

    /// The size of one component.
    pub fn plane_size(&self, index: usize) -> Size {
        if matches!(index, 1 | 2) { self.sampling.chroma(self.size) } else { self.size }
    }

    /// The bytes of an interleaved tile that hold the rows of `window`.
    pub fn rows(&self, window: Rect) -> std::ops::Range<usize> {
        let stride = self.planes[0].stride;
        window.y as usize * stride..window.bottom() as usize * stride
    }

    /// The number of components before alpha.
    pub fn colour_planes(&self) -> usize {
        if matches!(self.colour, Colour::Rgb | Colour::YCbCr) { 3 } else { 1 }
    }
}

/// A decoded tile in host memory.
#[derive(Clone, Copy, Debug)]
pub struct Planes<'a> {
    /// Its shape and meaning.
    pub layout: &'a Layout,
    /// Its samples.
    pub bytes: &'a [u8],
}
