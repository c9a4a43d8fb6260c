//! Converts the arguments that describe patches.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use slidegate::{Corner, Interpolation, Mpp, PatchSpec, Scale, Size, Transform};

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

fn interpolation(name: &str) -> PyResult<Interpolation> {
    match name {
        "bilinear" => Ok(Interpolation::Bilinear),
        "bicubic" => Ok(Interpolation::Bicubic),
        "lanczos" => Ok(Interpolation::Lanczos),
        "nearest" => Ok(Interpolation::Nearest),
        _ => Err(PyValueError::new_err(format!(
            "interpolation must be 'bilinear', 'bicubic', 'lanczos' or 'nearest', not '{name}'"
        ))),
    }
}

/// The package's `_form._Scale`.
#[derive(FromPyObject)]
struct ScaleArguments {
    level: u32,
    mpp: Option<[f64; 2]>,
    magnification: Option<f64>,
    tolerance: Option<f64>,
}

/// The package's `Transform`.
#[derive(FromPyObject)]
struct TransformArguments {
    size: u32,
    colour: [[f32; 3]; 3],
    mean: [f32; 3],
    std: [f32; 3],
    resize: Option<u32>,
    interpolation: Option<String>,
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
        scale: ScaleArguments,
        slide_mpp: Option<[f64; 2]>,
        transform: Option<TransformArguments>,
        filter: &str,
    ) -> PyResult<Self> {
        let mut spec = PatchSpec::new(Size::new(size[0], size[1]));
        spec.scale = match (mpp(scale.mpp), scale.magnification) {
            (Some(mpp), _) => Scale::Mpp(mpp),
            (None, Some(power)) => Scale::Magnification(power),
            (None, None) => Scale::Level(scale.level),
        };
        spec.tolerance = scale.tolerance;
        spec.interpolation = interpolation(filter)?;
        if let Some(given) = transform {
            let transform = spec.transform.insert(Transform::imagenet(given.size));
            (transform.colour, transform.mean, transform.std) = (given.colour, given.mean, given.std);
            transform.resize = given.resize;
            transform.interpolation = given.interpolation.as_deref().map(interpolation).transpose()?;
        }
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
