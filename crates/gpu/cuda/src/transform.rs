//! Resamples and turns a batch of RGB8 patches on the device, to RGB8 or to a model's input, in one launch.

use slidegate_codec::{Interpolation, Transform, Turn, View};
use slidegate_core::{DeviceSpan, Error, Result};

use crate::{Device, DeviceBuffer};

/// Mirrors `Warp` in `kernels/transform.cu`.
#[repr(C)]
struct Warp {
    source: u64,
    out: u64,
    source_size: [u32; 2],
    size: [u32; 2],
    /// The bits of a `Turn`, and those of [`filter_bits`].
    turn: u32,
    tensor: u32,
    origin: [f32; 2],
    scale: [f32; 2],
    /// These three are those of an `OpenSlideBlend`.
    edge: [u32; 2],
    tile_height: u32,
    first_row: u32,
    affine: [[f32; 4]; 3],
    /// Whether `stain` and `colour`, the steps of a `Recolour`, are taken.
    recolours: [u32; 2],
    stain: [[f32; 4]; 3],
    colour: [[f32; 4]; 3],
}

const _: () =
    assert!(size_of::<Warp>() == 2 * 8 + 52 * 4, "the table is uploaded as bytes, so it has no padding");

/// The kernel's code for the view's filter and rounding.
fn filter_bits(view: &View) -> u32 {
    let filter = match view.interpolation {
        Interpolation::Nearest => 8,
        Interpolation::Bicubic => 16,
        Interpolation::Lanczos => 24,
        _ => 0,
    };
    filter | u32::from(view.openslide.is_some()) << 5
}

impl Device {
    /// Queues each view of the patches that are packed in `source` into `out`: as fp16 NCHW with a transform,
    /// and as packed RGB8 without. Returns the bytes uploaded for it.
    pub fn transform(
        &self,
        source: &DeviceBuffer,
        views: &[(View, Turn)],
        transform: Option<&Transform>,
        out: DeviceSpan,
    ) -> Result<u64> {
        let each = transform.map(Transform::patch_bytes).transpose()?;
        let affine = transform.map(Transform::affine).unwrap_or_default();
        let (mut read, mut written) = (0, 0);
        let warp = |(view, turn): &(View, Turn)| {
            let view = transform.map_or(*view, |to| to.view(view));
            let blend = view.openslide.unwrap_or_default();
            let warp = Warp {
                source: source.address() + read as u64,
                out: out.address() + written as u64,
                source_size: [view.source.width, view.source.height],
                size: [view.output.width, view.output.height],
                turn: u32::from(turn.bits()) | filter_bits(&view),
                tensor: transform.is_some().into(),
                origin: view.origin,
                scale: view.scale,
                edge: blend.edge,
                tile_height: blend.tile_height,
                first_row: blend.first_row,
                affine,
                recolours: [view.recolour.stain, view.recolour.colour].map(|step| step.is_some().into()),
                stain: view.recolour.stain.unwrap_or_default(),
                colour: view.recolour.colour.unwrap_or_default(),
            };
            read += view.source.rgb_bytes();
            written += each.unwrap_or(view.output.rgb_bytes());
            warp
        };
        let warps: Vec<_> = views.iter().map(warp).collect();
        let stream = self.stream_of(&out, written)?;
        if read > source.size()
            || views.iter().any(|(view, _)| view.source.pixels() == 0)
            || (transform.is_some() && !out.address().is_multiple_of(2))
        {
            return Err(Error::request(
                "a transform needs all its patches in the source, and an even output address",
            ));
        }
        let rows = warps.iter().map(|warp| warp.size[1]).max().unwrap_or(0);
        source.lease().lend_to(&stream)?;
        // SAFETY: both ranges were checked, and the source is kept until the stream is past the launch.
        let launched = unsafe { self.launch(&self.transform, &warps, rows, &stream) };
        source.lease().used_on(&stream).and(launched)
    }
}
