//! A slide's metadata, and the whole of what a container finds when it opens one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Size, TiledImage};

/// Microns per pixel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mpp {
    /// Along a row.
    pub x: f64,
    /// Down a column.
    pub y: f64,
}

impl Mpp {
    /// The range that slide scanners and their reduced copies lie in.
    pub const PLAUSIBLE: std::ops::RangeInclusive<f64> = 0.05..=100.0;

    /// The pair, or `None` unless both are finite and positive.
    pub fn new(x: f64, y: f64) -> Option<Self> {
        [x, y].iter().all(|value| value.is_finite() && *value > 0.0).then_some(Self { x, y })
    }

    /// Whether both lie in [`Self::PLAUSIBLE`].
    pub fn is_plausible(self) -> bool {
        Self::PLAUSIBLE.contains(&self.x) && Self::PLAUSIBLE.contains(&self.y)
    }
}

/// One level of the pyramid.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Level {
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// How many level-0 pixels one of its pixels spans.
    pub downsample: f64,
    /// The stored tile size, where the format tells it.
    pub tile: Option<Size>,
}

impl Level {
    /// The level that `image` is.
    pub fn of(image: &TiledImage, downsample: f64) -> Self {
        Self { width: image.size.width, height: image.size.height, downsample, tile: Some(image.tile) }
    }

    /// The width and height.
    pub fn size(&self) -> Size {
        Size::new(self.width, self.height)
    }
}

/// Which focal plane and optical path to read. Both count from 0, in the file's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plane {
    /// The focal plane.
    pub focal: u32,
    /// The optical path.
    pub optical_path: u32,
}

/// Which picture of a file to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// The OME series or scanned region. They count from 0, largest first.
    pub series: u32,
    /// The plane of that series.
    pub plane: Plane,
}

impl From<Plane> for Part {
    fn from(plane: Plane) -> Self {
        Self { series: 0, plane }
    }
}

impl Part {
    /// Refuses a part that is not among those which `info` counts.
    pub fn check(self, info: &SlideInfo) -> Result<()> {
        for (what, number, count) in [
            ("series", self.series, info.series),
            ("focal plane", self.plane.focal, info.focal_planes),
            ("optical path", self.plane.optical_path, info.optical_paths),
        ] {
            if number >= count {
                let count = if count == 1 { format!("only one {what}") } else { count.to_string() };
                let message =
                    format!("{what} {number} does not exist: the slide has {count}, counted from 0");
                return Err(Error::request(message));
            }
        }
        Ok(())
    }
}

/// Everything about a slide but its pixels.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlideInfo {
    /// `aperio`, `motic`, `hamamatsu`, `leica`, `philips`, `qptiff`, `generic-tiff`, `ome-tiff`, `dicom`, `image`, or
    /// OpenSlide's name for another vendor.
    pub format: String,
    /// The pyramid, finest first.
    pub levels: Vec<Level>,
    /// The scale of level 0, unless the file states none or a false one.
    pub mpp: Option<Mpp>,
    /// The names of the associated images, sorted: `label`, `macro`, `thumbnail`.
    pub associated: Vec<String>,
    /// DICOM's `ImageOrientationSlide`. Pixels are returned as stored.
    pub orientation: Option<[f64; 6]>,
    /// The number of OME series or scanned regions, of which this is one.
    #[serde(default = "one")]
    pub series: u32,
    /// The number of focal planes.
    pub focal_planes: u32,
    /// The number of optical paths.
    pub optical_paths: u32,
    /// The vendor's metadata, under the names that OpenSlide gives it. It can identify a patient.
    pub properties: BTreeMap<String, String>,
    /// What is odd about the file, and what was done about it.
    pub warnings: Vec<String>,
}

fn one() -> u32 {
    1
}

const OBJECTIVE_POWER: &str = "openslide.objective-power";

impl SlideInfo {
    /// A slide with one plane and nothing known but its format and levels.
    pub fn new(format: &str, levels: Vec<Level>) -> Self {
        Self {
            format: format.to_owned(),
            levels,
            mpp: None,
            associated: Vec::new(),
            orientation: None,
            series: 1,
            focal_planes: 1,
            optical_paths: 1,
            properties: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    /// Counts the file's series, given their sizes, and warns if there is a choice.
    pub fn set_series(&mut self, sizes: &[Size], opened: u32) {
        const LISTED: usize = 8;
        self.series = sizes.len() as u32;
        if sizes.len() > 1 {
            let listed: Vec<_> = sizes.iter().take(LISTED).map(Size::to_string).collect();
            self.warnings.push(format!(
                "this is series {opened} of {} series or scanned regions, counted from 0 and largest first: {}{}",
                sizes.len(),
                listed.join(", "),
                if sizes.len() > LISTED { ", and more" } else { "" }
            ));
        }
    }

    /// The magnification of the objective, from the property `openslide.objective-power`.
    pub fn objective_power(&self) -> Option<f64> {
        self.properties.get(OBJECTIVE_POWER)?.parse().ok()
    }

    /// Sets `openslide.objective-power` as OpenSlide does, if `stated` is a number with a point or a comma.
    pub fn set_objective_power(&mut self, stated: &str) {
        let number = stated.trim().replace(',', ".").parse::<f64>();
        let Some(power) = number.ok().filter(|power| power.is_finite()) else { return };
        // OpenSlide prints 17 significant digits, without the zeros at the end.
        let decimals = (16.0 - power.abs().log10().floor()).clamp(1.0, 20.0) as usize;
        let text = format!("{power:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned();
        self.properties.insert(OBJECTIVE_POWER.to_owned(), text);
    }
}

/// The kinds of container that slidegate reads itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Family {
    /// Aperio, Hamamatsu NDPI, Leica SCN, Philips, OME and generic TIFF.
    #[strum(to_string = "TIFF")]
    Tiff,
    /// DICOM whole-slide images.
    #[strum(to_string = "DICOM")]
    Dicom,
    /// Plain PNG and JPEG files.
    #[strum(to_string = "PNG or JPEG")]
    Picture,
}

/// An opened slide whose tiles are located, and not yet decoded.
#[derive(Clone, Debug)]
pub struct Container {
    /// Which container opened it.
    pub family: Family,
    /// The metadata.
    pub info: SlideInfo,
    /// One image for each of `info.levels`.
    pub levels: Vec<Arc<TiledImage>>,
    /// One entry for each of `info.associated`. A damaged label does not stop the slide from opening.
    pub associated: BTreeMap<String, Result<Arc<TiledImage>>>,
    /// The ICC profile of level 0.
    pub icc_profile: Option<Vec<u8>>,
    /// The files that make up the slide, level 0's first.
    pub files: Vec<PathBuf>,
}
