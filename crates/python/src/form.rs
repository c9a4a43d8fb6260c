//! Converts the arguments that describe patches.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use slidegate::{Corner, GridOptions, Interpolation, Mpp, PatchSpec, Scale, Size, Transform};

use crate::errors::bad_argument;

/// Reads an `int64` array of shape (N, 2).
pub fn corners(bytes: &[u8]) -> Vec<Corner> {
    bytes.chunks_exact(size_of::<Corner>()).map(bytemuck::pod_read_unaligned).collect()
}

/// The bytes of an `int64` array of shape (N, 2).
pub fn corner_bytes<'py>(py: Python<'py>, corners: &[Corner]) -> Bound<'py, PyByteArray> {
    PyByteArray::new(py, bytemuck::cast_slice(corners))
}

pub fn mpp(pair: Option<[f64; 2]>) -> Option<Mpp> {
    pair.map(|[x, y]| Mpp { x, y })
}

pub fn grid_options(min_tissue: f64, max_enlargement: f64) -> GridOptions {
    let mut options = GridOptions::default();
    (options.min_tissue, options.max_enlargement) = (min_tissue, max_enlargement);
    options
}

/// The package's `Transform`.
#[derive(FromPyObject)]
struct TransformArguments {
    size: u32,
    colour: [[f32; 3]; 3],
    mean: [f32; 3],
    std: [f32; 3],
}

/// What all the patches of a read have in common.
#[pyclass(frozen, module = "slidegate._native")]
pub struct Form {
    pub spec: PatchSpec,
    /// Overrides the slide's own MPP.
    pub slide_mpp: Option<Mpp>,
}

#[pymethods]
impl Form {
    #[new]
    fn new(
        size: [u32; 2],
        level: u32,
        target_mpp: Option<[f64; 2]>,
        slide_mpp: Option<[f64; 2]>,
        transform: Option<TransformArguments>,
        nearest: bool,
    ) -> PyResult<Self> {
        let mut spec = PatchSpec::new(Size::new(size[0], size[1]));
        spec.scale = mpp(target_mpp).map_or(Scale::Level(level), Scale::Mpp);
        spec.interpolation = if nearest { Interpolation::Nearest } else { Interpolation::Bilinear };
        spec.transform = transform.map(|TransformArguments { size, colour, mean, std }| {
            let mut transform = Transform::imagenet(size);
            (transform.colour, transform.mean, transform.std) = (colour, mean, std);
            transform
        });
        spec.bytes(1).map_err(bad_argument)?;
        Ok(Self { spec, slide_mpp: mpp(slide_mpp) })
    }
}

impl Form {
    /// The length of `count` patches, if one read may be that long.
    pub fn bytes(&self, count: usize) -> slidegate::Result<usize> {
        self.spec.bytes(count).map_err(slidegate::Error::request)
    }
}
