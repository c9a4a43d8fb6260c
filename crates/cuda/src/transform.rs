//! Turns a batch of RGB8 patches on the device into a model's input, in one launch.

use slidegate_codec::{Transform, Turn};
use slidegate_core::{DeviceSpan, Error, Patch, Result};

use crate::{Device, DeviceBuffer};

/// Mirrors `Warp` in `kernels/transform.cu`.
#[repr(C)]
struct Warp {
    source: u64,
    out: u64,
    source_width: u32,
    source_height: u32,
    size: u32,
    turn: u32,
    affine: [[f32; 4]; 3],
}

const _: () =
    assert!(size_of::<Warp>() == 2 * 8 + 16 * 4, "the table is uploaded as bytes, so it has no padding");

impl Device {
    /// Queues the transform of each patch of `source` into `out`, and returns the bytes uploaded for it.
    pub fn transform(
        &self,
        source: &DeviceBuffer,
        patches: &[(Patch, Turn)],
        transform: &Transform,
        out: DeviceSpan,
    ) -> Result<u64> {
        let (each, affine) = (transform.patch_bytes()?, transform.affine());
        let stream = self.stream_of(&out, each * patches.len())?;
        if !out.address().is_multiple_of(2)
            || patches.iter().any(|(patch, _)| patch.bytes().end > source.size())
        {
            return Err(Error::request(
                "a transform needs all its patches in the source, and an even output address",
            ));
        }
        let warp = |(index, (patch, turn)): (usize, &(Patch, Turn))| Warp {
            source: source.address() + patch.bytes().start as u64,
            out: out.address() + (index * each) as u64,
            source_width: patch.region().width,
            source_height: patch.region().height,
            size: transform.size,
            turn: turn.bits().into(),
            affine,
        };
        let warps: Vec<_> = patches.iter().enumerate().map(warp).collect();
        source.lease().lend_to(&stream)?;
        // SAFETY: both ranges were checked, and the source is kept until the stream is past the launch.
        let launched = unsafe { self.launch(&self.transform, &warps, transform.size, &stream) };
        source.lease().used_on(&stream).and(launched)
    }
}
