//! Converts the arguments that describe a grid and its mask.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use slidegate::{GridOptions, MaskSource, Size};

use crate::errors::bad_argument;

/// The package's `_grid.Grid`.
#[derive(FromPyObject)]
pub struct GridArguments {
    min_tissue: f64,
    max_enlargement: f64,
    overlap: u32,
    edges: bool,
}

impl GridArguments {
    pub fn options(&self) -> GridOptions {
        let mut options = GridOptions::default();
        options.min_tissue = self.min_tissue;
        options.max_enlargement = self.max_enlargement;
        options.overlap = self.overlap;
        options.edges = self.edges;
        options
    }
}

/// What the package's `_grid.mask` gives for a mask of the user's.
#[derive(FromPyObject)]
pub enum MaskArgument<'py> {
    GeoJson(Bound<'py, PyBytes>),
    Pixels(u32, u32, Bound<'py, PyBytes>),
    File(PathBuf),
}

pub fn mask_source(mask: Option<MaskArgument<'_>>) -> PyResult<MaskSource> {
    Ok(match mask {
        None => MaskSource::Tissue,
        Some(MaskArgument::File(path)) => MaskSource::File(path),
        Some(MaskArgument::GeoJson(text)) => {
            let annotations = slidegate::parse_geojson(text.as_bytes());
            MaskSource::Annotations(annotations.map_err(|error| bad_argument(error.context("mask")))?.into())
        }
        Some(MaskArgument::Pixels(width, height, pixels)) => {
            MaskSource::Pixels { size: Size::new(width, height), pixels: pixels.as_bytes().into() }
        }
    })
}
