//! The table that the compose kernel works through: one entry for each rectangle.

use slidegate_codec::{Colour, Layout, Upsampling};
use slidegate_core::{Alpha, Rect, Result};

use crate::Device;
use crate::driver::Stream;

/// A decoded tile on the device.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    /// Its first byte.
    pub address: u64,
    /// Its shape and meaning.
    pub layout: Layout,
}

/// A rectangle of a packed RGB8 picture on the device.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    /// The picture's first byte.
    pub picture: u64,
    /// The picture's width.
    pub width: u32,
    /// The rectangle.
    pub rect: Rect,
}

/// One rectangle for the compose kernel to write. It mirrors `Blit` in `kernels/compose.cu`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Blit {
    plane: [u64; 4],
    out: u64,
    out_stride: u32,
    stride: [u32; 4],
    step: u32,
    x: u32,
    y: u32,
    width: u32,
    height: u32,
    chroma_width: u32,
    chroma_height: u32,
    across: u8,
    down: u8,
    triangle: u8,
    colour: u8,
    alpha: u8,
    fill: [u8; 3],
}

const _: () =
    assert!(size_of::<Blit>() == 5 * 8 + 12 * 4 + 8, "the table is uploaded as bytes, so it has no padding");

impl Blit {
    /// Paints a rectangle in one colour.
    pub fn fill(to: Destination, fill: [u8; 3]) -> Self {
        let Rect { x, y, width, height } = to.rect;
        let out = to.picture + (u64::from(y) * u64::from(to.width) + u64::from(x)) * 3;
        Self { out, out_stride: to.width * 3, width, height, fill, ..Self::default() }
    }

    /// Converts a rectangle of a tile. Transparent pixels are laid over `fill`.
    pub fn copy(tile: &Resident, from: Rect, to: Destination, fill: [u8; 3]) -> Self {
        let layout = &tile.layout;
        let from = Rect { x: from.x - layout.left, ..from };
        debug_assert!(from.right() <= layout.size.width && from.bottom() <= layout.size.height);
        let chroma = layout.plane_size(1);
        Self {
            plane: layout.planes.map(|plane| tile.address + plane.offset as u64),
            stride: layout.planes.map(|plane| plane.stride as u32),
            step: layout.planes[0].step as u32,
            x: from.x,
            y: from.y,
            chroma_width: chroma.width,
            chroma_height: chroma.height,
            across: layout.sampling.x as u8,
            down: layout.sampling.y as u8,
            triangle: u8::from(layout.upsampling == Upsampling::Triangle),
            colour: match layout.colour {
                Colour::Rgb => 1,
                Colour::YCbCr => 2,
                Colour::Grey => 3,
                Colour::InvertedGrey => 4,
            },
            alpha: match layout.alpha {
                Alpha::None => 0,
                Alpha::Straight => 1,
                Alpha::Premultiplied => 2,
            },
            ..Self::fill(to, fill)
        }
    }
}

impl Device {
    /// Queues all of `blits` as one launch, and returns the bytes uploaded for it.
    ///
    /// # Safety
    /// Every tile and picture that they name must stay allocated until `stream` has run the launch.
    pub unsafe fn compose(&self, blits: &[Blit], stream: &Stream) -> Result<u64> {
        let rows = blits.iter().map(|blit| blit.height).max().unwrap_or(0);
        // SAFETY: `Blit` is the kernel's entry type; the rest is the caller's contract.
        unsafe { self.launch(&self.compose, blits, rows, stream) }
    }
}
