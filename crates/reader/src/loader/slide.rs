//! One slide of a loader, with its patches.

use std::path::PathBuf;

use slidegate_core::{Error, Mpp, Result};

use super::annotations::Annotations;
use super::training::{Labels, NO_WEIGHT, Rows, Weights, is_weight};
use crate::{Corner, MaskSource};

/// Which patches a loader takes from a slide.
#[derive(Clone, Debug, PartialEq)]
pub enum SlidePatches {
    /// Its tissue grid, which the loader makes.
    Grid,
    /// One at each of these corners.
    At(Vec<Corner>),
    /// None, since it was found to be bad for this reason. It is listed as skipped in every epoch.
    LeftOut(String),
}

/// One slide of a loader.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct LoaderSlide {
    /// The path or address of its file or folder.
    pub path: PathBuf,
    /// Its true scale, in place of the one that the file states.
    pub mpp: Option<Mpp>,
    /// Its patches.
    pub patches: SlidePatches,
    /// What its grid is laid over, and what random positions keep to.
    pub mask: MaskSource,
    /// The patches' rows, which each batch gives back.
    pub rows: Rows,
    /// Their classes.
    pub labels: Labels,
    /// Their weights.
    pub weights: Weights,
    /// What the loader labels them by, in place of `labels`.
    pub annotations: Option<Annotations>,
}

impl std::fmt::Debug for LoaderSlide {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("LoaderSlide");
        fields
            .field("path", &self.name())
            .field("mpp", &self.mpp)
            .field("patches", &self.patches)
            .finish_non_exhaustive()
    }
}

impl LoaderSlide {
    /// Its path as messages give it, which is without an address's secrets.
    pub fn name(&self) -> PathBuf {
        slidegate_storage::without_secrets(&self.path)
    }

    /// A slide's tissue grid, at the scale that the file states.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (mask, rows, labels, weights) = Default::default();
        Self {
            path: path.into(),
            mpp: None,
            patches: SlidePatches::Grid,
            mask,
            rows,
            labels,
            weights,
            annotations: None,
        }
    }

    /// The corners of its patches. There are none until its grid is made.
    pub fn corners(&self) -> &[Corner] {
        match &self.patches {
            SlidePatches::At(corners) => corners,
            _ => &[],
        }
    }

    /// One patch's row. Rows that follow the slide before count from 0 until a loader has numbered them.
    pub fn row(&self, patch: usize) -> usize {
        match &self.rows {
            Rows::Next => patch,
            Rows::From(first) => first + patch,
            Rows::Patches(rows) => rows[patch],
        }
    }

    /// Names a patch as its caller knows it.
    pub(super) fn describe_row(&self, patch: usize) -> String {
        match &self.rows {
            Rows::Patches(rows) => format!("row {} of the table", rows[patch]),
            _ => format!("row {patch} of its coordinates"),
        }
    }

    pub(super) fn is_labelled(&self) -> bool {
        self.labels != Labels::None || self.annotations.is_some()
    }

    /// Refuses rows, labels and weights that do not suit its patches, or a loader with so many `classes`.
    pub(super) fn check(&self, classes: usize) -> Result<()> {
        let labels = match &self.labels {
            Labels::Slide(class) => std::slice::from_ref(class),
            Labels::Patches(labels) => self.one_each("labels", labels)?,
            _ => &[],
        };
        if let Some(class) =
            labels.iter().find(|&&class| class != Labels::UNLABELLED && class as usize >= classes)
        {
            return Err(Error::request(format!("it has the label {class}, but there are {classes} classes")));
        }
        if let Rows::Patches(rows) = &self.rows {
            self.one_each("rows", rows)?;
        }
        match &self.weights {
            Weights::Slide(weight) if !is_weight(*weight) => {
                Err(Error::request(format!("its weight is {weight}, {NO_WEIGHT}")))
            }
            Weights::Patches(weights) => {
                let weights = self.one_each("weights", weights)?;
                let Some(patch) = weights.iter().position(|&weight| !is_weight(weight)) else {
                    return Ok(());
                };
                let (row, weight) = (self.describe_row(patch), weights[patch]);
                Err(Error::request(format!("the weight in {row} is {weight}, {NO_WEIGHT}")))
            }
            _ => Ok(()),
        }
    }

    /// `values`, if there is one for each patch.
    fn one_each<'a, T>(&self, name: &str, values: &'a [T]) -> Result<&'a [T]> {
        match &self.patches {
            SlidePatches::LeftOut(_) => Ok(&[]),
            SlidePatches::At(corners) if corners.len() == values.len() => Ok(values),
            SlidePatches::At(corners) => {
                Err(Error::request(format!("it has {} patches, but {} {name}", corners.len(), values.len())))
            }
            SlidePatches::Grid => Err(Error::request(format!(
                "it has {name} for each patch, so it needs their coordinates too"
            ))),
        }
    }
}
