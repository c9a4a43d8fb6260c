//! Labels patches by the annotations that cover them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use slidegate_core::{Error, Result, Size};
use slidegate_storage::{Opening, StorageOptions};

use super::training::{Labels, TrainingOptions};
use crate::{Annotation, Corner, Mask, Polygon, read_geojson};

/// The class of an annotation that has none, as QuPath shows it.
const UNCLASSIFIED: &str = "Unclassified";
/// Allows for the rounding of sums of areas.
const ROUNDING: f64 = 1e-9;

/// The annotations of one slide.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Annotations {
    /// The path or address of a GeoJSON file.
    File(PathBuf),
    /// These. There may be none.
    Features(Arc<[Annotation]>),
}

impl Annotations {
    pub(super) fn read(&self, storage: &StorageOptions) -> Result<Arc<[Annotation]>> {
        match self {
            Self::File(path) => read_geojson(Opening::new(path, storage).name()).map(Arc::from),
            Self::Features(features) => Ok(features.clone()),
        }
    }
}

fn class_of(annotation: &Annotation) -> &str {
    annotation.class.as_deref().unwrap_or(UNCLASSIFIED)
}

/// Settles the loader's classes: those that the caller named, or else all that there are, sorted.
pub(super) fn name_classes<'a>(
    annotations: impl Iterator<Item = &'a Annotation>,
    options: &mut TrainingOptions,
) -> Result<()> {
    let found: BTreeSet<_> = annotations.map(|annotation| class_of(annotation).to_owned()).collect();
    if options.classes.is_empty() {
        options.classes = found.union(&options.unannotated.iter().cloned().collect()).cloned().collect();
    } else if let Some(class) = options.unannotated.as_ref().filter(|class| !options.classes.contains(class))
    {
        return Err(Error::request(format!("unannotated is {class:?}, which is not among the classes")));
    } else if !found.is_empty() && !options.classes.iter().any(|class| found.contains(class)) {
        return Err(Error::request(format!("the annotations have none of the classes, but only {found:?}")));
    }
    Ok(())
}

/// The areas of one slide's classes. Where classes overlap, the one with the smaller area lies on top.
pub(super) struct ClassAreas {
    /// From the top down: a class, and what it and those above it cover.
    layers: Vec<(u32, Mask)>,
    min_annotated: f64,
    unannotated: u32,
}

impl ClassAreas {
    pub fn new(slide: Size, annotations: &[Annotation], options: &TrainingOptions) -> Self {
        let mut by_class = BTreeMap::<&str, Vec<&Polygon>>::new();
        for annotation in annotations {
            by_class.entry(class_of(annotation)).or_default().extend(&annotation.polygons);
        }
        let whole = [slide.width, slide.height].map(f64::from);
        let area =
            |polygons: &[&Polygon]| Mask::from_polygons(slide, polygons.iter().copied()).share([0, 0], whole);
        let mut classes: Vec<_> =
            by_class.into_iter().map(|(name, polygons)| (area(&polygons), name, polygons)).collect();
        classes.sort_by(|a, b| a.0.total_cmp(&b.0));

        let index = |name: &str| {
            options
                .classes
                .iter()
                .position(|class| class == name)
                .map_or(Labels::UNLABELLED, |index| index as u32)
        };
        let (mut layers, mut above) = (Vec::new(), Vec::new());
        for (_, name, polygons) in classes {
            above.extend(polygons);
            layers.push((index(name), Mask::from_polygons(slide, above.iter().copied())));
        }
        let unannotated = options.unannotated.as_deref().map_or(Labels::UNLABELLED, index);
        Self { layers, min_annotated: options.min_annotated, unannotated }
    }

    /// Whether there are annotations, and none of them lies on the slide.
    pub fn miss_the_slide(&self) -> bool {
        self.layers.last().is_some_and(|(_, all)| all.is_empty())
    }

    /// The class that covers the most of a patch, if that is enough.
    pub fn label(&self, corner: Corner, extent: [f64; 2]) -> u32 {
        let (mut covered, mut largest, mut label) = (0.0, 0.0, Labels::UNLABELLED);
        for (class, mask) in &self.layers {
            let with_those_above = mask.share(corner, extent);
            if with_those_above - covered > largest + ROUNDING {
                (largest, label) = (with_those_above - covered, *class);
            }
            covered = with_those_above;
        }
        if covered <= ROUNDING {
            self.unannotated
        } else if largest + ROUNDING >= self.min_annotated {
            label
        } else {
            Labels::UNLABELLED
        }
    }
}
