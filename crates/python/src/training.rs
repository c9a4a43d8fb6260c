//! Converts the arguments that describe a training set, and a loader's state.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use slidegate::{Annotations, Labels, LoaderSlide, LoaderState, Rows, TrainingOptions, Weights};

use crate::errors::bad_argument;

/// One value for a whole slide, or the bytes of an array with one for each patch.
#[derive(FromPyObject)]
enum Column<'py, T> {
    Patches(Bound<'py, PyBytes>),
    Slide(T),
}

fn array<T: bytemuck::Pod>(bytes: &Bound<'_, PyBytes>) -> Vec<T> {
    bytes.as_bytes().chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

pub fn int64_bytes(py: Python<'_>, values: impl Iterator<Item = i64>) -> Bound<'_, PyByteArray> {
    PyByteArray::new(py, bytemuck::cast_slice(&values.collect::<Vec<_>>()))
}

#[derive(FromPyObject)]
enum AnnotationArgument<'py> {
    GeoJson(Bound<'py, PyBytes>),
    File(PathBuf),
}

/// The package's `SlideColumns`.
#[derive(FromPyObject)]
pub struct ColumnArguments<'py> {
    rows: Option<Column<'py, usize>>,
    labels: Option<Column<'py, u32>>,
    weights: Option<Column<'py, f64>>,
    annotations: Option<AnnotationArgument<'py>>,
}

impl ColumnArguments<'_> {
    pub fn give_to(self, slide: &mut LoaderSlide) -> PyResult<()> {
        slide.rows = match self.rows {
            Some(Column::Patches(rows)) => Rows::Patches(array(&rows)),
            Some(Column::Slide(first)) => Rows::From(first),
            None => Rows::Next,
        };
        slide.labels = match self.labels {
            Some(Column::Patches(labels)) => Labels::Patches(array(&labels)),
            Some(Column::Slide(class)) => Labels::Slide(class),
            None => Labels::None,
        };
        slide.weights = match self.weights {
            Some(Column::Patches(weights)) => Weights::Patches(array(&weights)),
            Some(Column::Slide(weight)) => Weights::Slide(weight),
            None => Weights::None,
        };
        slide.annotations = match self.annotations {
            Some(AnnotationArgument::GeoJson(text)) => {
                let named = |error: slidegate::Error| {
                    error.context(format!("the annotations of {}", slide.name().display()))
                };
                let features =
                    slidegate::parse_geojson(text.as_bytes()).map_err(named).map_err(bad_argument)?;
                Some(Annotations::Features(features.into()))
            }
            Some(AnnotationArgument::File(path)) => Some(Annotations::File(path)),
            None => None,
        };
        Ok(())
    }
}

/// The package's `Jitter`.
#[derive(FromPyObject)]
struct JitterArguments {
    stain: f32,
    stain_shift: f32,
    hue: f32,
    saturation: f32,
    contrast: f32,
    brightness: f32,
}

/// The package's `TrainingOptions`.
#[derive(FromPyObject)]
pub struct TrainingArguments {
    classes: Vec<String>,
    min_annotated: f64,
    unannotated: Option<String>,
    balance_classes: bool,
    class_shares: Option<BTreeMap<String, f64>>,
    balance_slides: bool,
    max_per_slide: Option<usize>,
    epoch_size: Option<usize>,
    random_positions: bool,
    jitter: JitterArguments,
}

impl From<TrainingArguments> for TrainingOptions {
    fn from(arguments: TrainingArguments) -> Self {
        let mut options = Self::default();
        options.classes = arguments.classes;
        options.min_annotated = arguments.min_annotated;
        options.unannotated = arguments.unannotated;
        options.balance_classes = arguments.balance_classes;
        options.class_shares = arguments.class_shares;
        options.balance_slides = arguments.balance_slides;
        options.max_per_slide = arguments.max_per_slide;
        options.epoch_size = arguments.epoch_size;
        options.random_positions = arguments.random_positions;
        options.jitter.stain = arguments.jitter.stain;
        options.jitter.stain_shift = arguments.jitter.stain_shift;
        options.jitter.hue = arguments.jitter.hue;
        options.jitter.saturation = arguments.jitter.saturation;
        options.jitter.contrast = arguments.jitter.contrast;
        options.jitter.brightness = arguments.jitter.brightness;
        options
    }
}

/// A state crosses to the package as JSON.
pub fn state_text(state: &LoaderState) -> String {
    serde_json::to_string(state).expect("it holds only numbers and text")
}

pub fn parse_state(text: &str) -> PyResult<LoaderState> {
    serde_json::from_str(text)
        .map_err(|error| PyValueError::new_err(format!("this is not a loader's state_dict: {error}")))
}
