//! Conversion from a slide's colour space to sRGB, on `moxcms`.

use std::sync::Arc;

use moxcms::{ColorProfile, Layout, Transform8BitExecutor, TransformOptions};
use slidegate_core::{Error, Result};

/// Converts pixels in host memory from an ICC profile to sRGB, with the perceptual intent.
pub struct ToSrgb(Arc<Transform8BitExecutor>);

impl ToSrgb {
    /// Prepares the conversion from `profile`, as [`crate::Slide::icc_profile`] gives it.
    pub fn new(profile: &[u8]) -> Result<Self> {
        let unusable = |cause| Error::malformed(format!("the ICC profile cannot be used: {cause}"));
        let source = ColorProfile::new_from_slice(profile).map_err(unusable)?;
        let transform = source.create_transform_8bit(
            Layout::Rgb,
            &ColorProfile::new_srgb(),
            Layout::Rgb,
            TransformOptions::default(),
        );
        transform.map(Self).map_err(unusable)
    }

    /// Converts packed RGB8 in place.
    pub fn apply(&self, pixels: &mut [u8]) -> Result<()> {
        let mut source = [0; 3 * 4096];
        pixels.chunks_mut(source.len()).try_for_each(|run| {
            source[..run.len()].copy_from_slice(run);
            self.0
                .transform(&source[..run.len()], run)
                .map_err(|cause| Error::request(format!("converting to sRGB: {cause}")))
        })
    }
}
