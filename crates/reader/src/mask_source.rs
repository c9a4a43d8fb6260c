//! Makes a slide's mask from its tissue, a picture of the user's, or annotations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use slidegate_core::{Error, Result, Size};

use crate::mask::picture;
use crate::{Annotation, Interrupt, Mask, Slide, read_geojson, tissue};

/// Where a slide's mask comes from.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum MaskSource {
    /// The tissue that is found on the slide.
    #[default]
    Tissue,
    /// GeoJSON if its name ends in `.geojson` or `.json`, and otherwise a picture of the whole slide in which black
    /// and transparent pixels are left out.
    File(PathBuf),
    /// Everything that these cover.
    Annotations(Arc<[Annotation]>),
    /// A picture of the whole slide.
    Pixels {
        /// Its width and height.
        size: Size,
        /// One byte for each pixel, row by row. 0 is left out.
        pixels: Arc<[u8]>,
    },
}

fn is_geojson(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("geojson") || extension.eq_ignore_ascii_case("json")
}

fn of_annotations(slide: Size, annotations: &[Annotation]) -> Result<Mask> {
    let mask = Mask::from_polygons(slide, annotations.iter().flat_map(|annotation| &annotation.polygons));
    if mask.is_empty() && !annotations.is_empty() {
        return Err(Error::request(format!(
            "the annotations cover nothing of the slide, which is {slide}; coordinates are (x, y), in level-0 pixels"
        )));
    }
    Ok(mask)
}

impl Slide {
    /// Finds the slide's tissue, or lays a mask of your own over it.
    pub fn mask(&self, source: &MaskSource, interrupt: &Interrupt) -> Result<Mask> {
        let whole = self.info().levels[0].size();
        match source {
            MaskSource::Tissue => tissue::find(self, false, interrupt).map(|(mask, _)| mask),
            MaskSource::Annotations(annotations) => of_annotations(whole, annotations),
            MaskSource::Pixels { size, pixels } => Mask::from_pixels(whole, *size, pixels),
            MaskSource::File(path) => {
                let opening = slidegate_storage::Opening::new(path, &self.resources().options.storage);
                let mask = if is_geojson(opening.name()) {
                    of_annotations(whole, &read_geojson(opening.name())?)
                } else {
                    let (size, pixels) = picture::read(path, &self.resources().options)?;
                    Mask::from_pixels(whole, size, &pixels)
                };
                mask.map_err(|error| error.context(opening.name().display()))
            }
        }
    }
}
