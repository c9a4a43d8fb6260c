//! The constants, parameters and table entries that the kernels share with the host.

use bytemuck_derive::{Pod, Zeroable};

/// These mirror `kernels/jpeg2000_blocks.h` and `kernels/jpeg2000_wavelet.h`, as do the structs.
pub(super) const BLOCK_THREADS: u32 = 128;
const MARGIN: u32 = 4;
pub(super) const LOADED_WIDTH: u32 = 64;
pub(super) const LOADED_HEIGHT: u32 = 32;
pub(super) const MAKES_BAND: u8 = 0;
pub(super) const MAKES_BYTES: u8 = 1;
pub(super) const MAKES_COLOURS: u8 = 2;
pub(super) const MAKES_NOTHING: u8 = 3;

/// A code block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Block {
    pub data: u32,
    pub out: u32,
    pub cells: u32,
    pub tile: u16,
    pub stride: u16,
    pub width: u16,
    pub height: u16,
    pub passes: u8,
    pub plane: u8,
    pub style: u8,
    pub detail: u8,
}

/// Where a band's coefficients are.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Source {
    pub origin: u32,
    pub stride: u32,
    pub scale: f32,
}

/// A level's samples along one axis, and the wanted ones.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Axis {
    pub start: u32,
    pub end: u32,
    pub from: u32,
    pub to: u32,
}

/// One level of one component's inverse wavelet.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Step {
    pub out: u64,
    pub out_stride: u32,
    pub makes: u8,
    pub reversible: u8,
    pub halves: u8,
    pub low_is_coded: u8,
    pub x: Axis,
    pub y: Axis,
    pub bands: [Source; 4],
}

/// The parameter of `jpeg2000_clear`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Clear {
    pub work: u64,
    pub quads: u64,
}

/// The parameter of the block decoders.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Blocks {
    pub blocks: u64,
    pub warps: u64,
    pub data: u64,
    pub work: u64,
    pub statuses: u64,
    pub warp_count: u64,
}

/// The parameter of `jpeg2000_wavelet`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Level {
    pub steps: u64,
    pub work: u64,
}

impl Step {
    pub fn patches(&self) -> u32 {
        let along = |axis: Axis, loaded: u32| (axis.to - (axis.from & !1)).div_ceil(loaded - 2 * MARGIN);
        along(self.x, LOADED_WIDTH).saturating_mul(along(self.y, LOADED_HEIGHT))
    }
}
