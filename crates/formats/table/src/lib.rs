//! The table of the slide formats that slidegate reads itself.
//!
//! Use this crate to open a path of any format as a [`Container`], without choosing a route. A new format is one
//! entry in [`FORMATS`].
//!
//! ```no_run
//! use slidegate_formats::Opened;
//!
//! match slidegate_formats::open("slide.svs".as_ref(), Default::default())? {
//!     Opened::Container(slide) => println!("{} levels", slide.levels.len()),
//!     Opened::Vendor(vendor) => println!("a {vendor} slide, which needs OpenSlide"),
//!     Opened::Variant(vendor, why) => println!("a {vendor} slide, which OpenSlide may read: {why}"),
//!     Opened::Unknown => println!("some other format"),
//! }
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod picture;
mod scale;

use std::path::Path;

use slidegate_core::{Container, Error, Part, Plane, Result, Source};

pub use scale::{drop_false_scale, why_false};
pub use slidegate_dicom::slides_in;

/// What a path turned out to be.
#[derive(Debug)]
pub enum Opened {
    /// A slide that slidegate reads. Its scale is as the file states it: see [`drop_false_scale`].
    Container(Box<Container>),
    /// A slide that only OpenSlide may read, under OpenSlide's name for the vendor.
    Vendor(&'static str),
    /// A slide of a vendor that slidegate reads, with a trait that it does not. OpenSlide may.
    Variant(&'static str, Error),
    /// A file of no format in the table.
    Unknown,
}

impl Opened {
    /// The container, if slidegate reads the slide itself.
    pub fn container(self) -> Option<Container> {
        match self {
            Self::Container(container) => Some(*container),
            Self::Vendor(_) | Self::Variant(..) | Self::Unknown => None,
        }
    }
}

/// One kind of container.
#[derive(Debug)]
pub struct Format {
    /// Its name in messages.
    pub name: &'static str,
    /// A slide is several files, and is opened by their folder or by any one of them.
    pub is_series: bool,
    /// Whether a file's content is of this format.
    pub detect: fn(&Source) -> Result<bool>,
    /// Reads the metadata of a path that was detected, and locates the tiles of one series and plane.
    pub open: fn(&Path, Part) -> Result<Opened>,
}

/// The first match wins. DICOM comes before TIFF, because one file can be both.
pub static FORMATS: &[Format] = &[
    Format { name: "DICOM", is_series: true, detect: slidegate_dicom::detect, open: open_dicom },
    Format { name: "TIFF", is_series: false, detect: slidegate_tiff::detect, open: open_tiff },
    Format { name: PICTURE, is_series: false, detect: picture::detect, open: picture::open },
];

/// The name of the format of plain pictures.
pub const PICTURE: &str = "PNG or JPEG";

fn open_dicom(path: &Path, part: Part) -> Result<Opened> {
    Ok(Opened::Container(Box::new(slidegate_dicom::open_part(path, part)?)))
}

fn open_tiff(path: &Path, part: Part) -> Result<Opened> {
    Ok(match slidegate_tiff::open_part(path, part)? {
        slidegate_tiff::Detected::Slide(container) => Opened::Container(container),
        slidegate_tiff::Detected::Vendor(vendor) => Opened::Vendor(vendor),
        slidegate_tiff::Detected::Variant(vendor, why) => Opened::Variant(vendor, why),
        slidegate_tiff::Detected::NotTiff => Opened::Unknown,
    })
}

/// The format of a file, by its content, or of a folder.
pub fn detect(path: &Path) -> Result<Option<&'static Format>> {
    if slidegate_storage::metadata(path)?.is_dir() {
        return Ok(FORMATS.iter().find(|format| format.is_series));
    }
    let source = slidegate_storage::open(path)?;
    for format in FORMATS {
        if (format.detect)(&source)? {
            return Ok((format.name != PICTURE || !picture::is_mirax(path)).then_some(format));
        }
    }
    Ok(None)
}

/// Detects a path's format, and opens one focal plane and optical path of it.
pub fn open(path: &Path, plane: Plane) -> Result<Opened> {
    detect(path)?.map_or(Ok(Opened::Unknown), |format| (format.open)(path, plane.into()))
}
