//! The slides of a loader and their patches, where threads without the GIL can see them.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::form::{self, Corner};

pub struct Entry {
    pub path: PathBuf,
    /// Overrides the slide's own MPP.
    pub mpp: Option<[f64; 2]>,
    pub corners: Vec<Corner>,
}

#[pyclass(frozen, module = "slidegate._native")]
pub struct Work(pub Arc<[Entry]>);

#[pymethods]
impl Work {
    /// Takes a path, an MPP and corners for each slide.
    #[new]
    fn new(slides: Bound<'_, PyAny>) -> PyResult<Self> {
        let entry = |slide: PyResult<Bound<'_, PyAny>>| {
            let (path, mpp, corners): (_, _, Bound<'_, PyBytes>) = slide?.extract()?;
            Ok(Entry { path, mpp, corners: form::corners(corners.as_bytes()) })
        };
        slides.try_iter()?.map(entry).collect::<PyResult<_>>().map(Self)
    }

    fn corners<'py>(&self, py: Python<'py>, slide: usize) -> Bound<'py, PyBytes> {
        let numbers = self.0[slide].corners.as_flattened();
        PyBytes::new(py, &numbers.iter().flat_map(|at| at.to_ne_bytes()).collect::<Vec<_>>())
    }

    pub fn counts(&self) -> Vec<usize> {
        self.0.iter().map(|slide| slide.corners.len()).collect()
    }
}
