//! What all the patches of a read have in common, and the read itself.

use pyo3::prelude::*;
use slidegate::{
    Mpp, Outcome, PatchStatus, Region, Result, ScaledRegion, Size, Slide, Target, Transform, Turn,
};
use slidegate_core::{Patch, limits};

/// A patch's top-left corner in level-0 pixels.
pub type Corner = [i64; 2];

/// Reads an `int64` array of shape (N, 2).
pub fn corners(bytes: &[u8]) -> Vec<Corner> {
    bytes.as_chunks().0.as_chunks().0.iter().map(|pair| pair.map(i64::from_ne_bytes)).collect()
}

/// The patches that failed, by their places in the read.
pub fn failures(outcome: &Outcome) -> impl Iterator<Item = (usize, &slidegate::Error)> {
    outcome.statuses.iter().enumerate().filter_map(|(index, status)| match status {
        PatchStatus::Failed(error) => Some((index, error)),
        _ => None,
    })
}

/// The size, colour matrix, mean and standard deviation.
type Terms = (u32, [[f32; 3]; 3], [f32; 3], [f32; 3]);

#[pyclass(frozen, module = "slidegate._native")]
#[derive(Clone, Copy)]
pub struct Form {
    size: Size,
    level: u32,
    mpp: Option<Mpp>,
    /// Overrides the slide's own MPP.
    stated: Option<Mpp>,
    transform: Option<Transform>,
    patch_bytes: usize,
}

#[pymethods]
impl Form {
    #[new]
    fn new(
        size: [u32; 2],
        level: u32,
        mpp: Option<[f64; 2]>,
        stated: Option<[f64; 2]>,
        transform: Option<Terms>,
    ) -> PyResult<Self> {
        let size = Size::new(size[0], size[1]);
        let mpp = mpp.map(|[x, y]| Mpp { x, y });
        let transform = transform.map(|(size, colour, mean, std)| {
            let mut transform = Transform::imagenet(size);
            (transform.colour, transform.mean, transform.std) = (colour, mean, std);
            transform
        });
        let patch_bytes = Patch::pack(&[Region::new(level, 0, 0, size.width, size.height)])
            .and_then(|_| transform.map_or(Ok(size.rgb_bytes()), |transform| transform.patch_bytes()))
            .map_err(|error| pyo3::exceptions::PyValueError::new_err(error.to_string()))?;
        Ok(Self { size, level, mpp, stated: None, transform, patch_bytes }.stating(stated))
    }
}

impl Form {
    /// The same, for a slide whose true MPP is this.
    pub fn stating(self, stated: Option<[f64; 2]>) -> Self {
        Self { stated: stated.map(|[x, y]| Mpp { x, y }), ..self }
    }

    /// The length of `count` patches, if one read may be that long.
    pub fn bytes(&self, count: usize) -> Result<usize> {
        let bytes = self.patch_bytes.saturating_mul(count);
        limits::BATCH_BYTES.check(bytes as u64).map(|()| bytes).map_err(slidegate::Error::request)
    }

    pub fn read(
        &self,
        slide: &Slide,
        patches: impl Iterator<Item = (Corner, Turn)>,
        target: Target<'_>,
    ) -> Result<Outcome> {
        let Self { size, level, transform, .. } = *self;
        if let Some(mpp) = self.mpp {
            let regions: Vec<_> = patches.map(|([x, y], turn)| (ScaledRegion { x, y, size }, turn)).collect();
            return slide.read_at_mpp_into(&regions, mpp, self.stated, transform.as_ref(), target);
        }
        slide.selection(level)?;
        // The nearest pixel, so that a corner that was scaled up to level 0 comes back to where it was.
        let downsample = slide.info().levels[level as usize].downsample;
        let place = |corner: Corner| {
            let [x, y] = corner.map(|at| (at as f64 / downsample + 0.5).floor() as i64);
            Region::new(level, x, y, size.width, size.height)
        };
        let turned: Vec<_> = patches.map(|(corner, turn)| (place(corner), turn)).collect();
        match transform {
            Some(transform) => slide.read_tensor(&turned, &transform, target),
            None if turned.iter().any(|pair| pair.1 != Turn::default()) => slide.read_turned(&turned, target),
            None => slide.read_into(&turned.iter().map(|pair| pair.0).collect::<Vec<_>>(), target),
        }
    }
}
