//! Metadata and frame locations of DICOM whole-slide series.
//!
//! Use this crate to learn what a series holds and where each frame's bytes are. It decodes nothing, and
//! opening a slide steps over the pixel data.
//!
//! ```no_run
//! use slidegate_core::Plane;
//!
//! let slide = slidegate_dicom::open("series".as_ref(), Plane::default())?;
//! println!("{} levels and {} focal planes", slide.levels.len(), slide.info.focal_planes);
//! let first_frame = slide.levels[0].read(0, 0)?;
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod attributes;
mod charset;
mod encoding;
mod frames;
mod header;
mod identity;
mod instance;
mod losses;
mod matrix;
mod positions;
mod pyramid;
mod regions;
mod series;
mod unreadable;
mod walk;
mod zip;

use std::path::{Path, PathBuf};

use dicom_dictionary_std::uids;
use slidegate_core::{Container, Part, Plane, Result, Source};

/// Whether a file has the `DICM` mark and the whole-slide SOP class, or is a DICOMDIR or a zip.
///
/// Ask this before trying a file as a TIFF, because one file can be both.
pub fn detect(source: &Source) -> Result<bool> {
    let classes = [uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE, uids::MEDIA_STORAGE_DIRECTORY_STORAGE];
    Ok(classes.contains(&identity::class(source)?.as_str()) || is_zip(source)?)
}

/// Whether a file is a zip, which may hold a series.
pub fn is_zip(source: &Source) -> Result<bool> {
    zip::detect(source)
}

/// The paths by which to open each slide at `path`: a file of each series if it is a folder of several DICOM series,
/// or else `path` itself.
pub fn slides_in(path: &Path) -> Result<Vec<PathBuf>> {
    let series = if slidegate_storage::metadata(path)?.is_dir() {
        series::one_file_of_each(path)?
    } else {
        Vec::new()
    };
    Ok(if series.len() > 1 { series } else { vec![path.to_owned()] })
}

/// Opens one focal plane and optical path of the series under a folder, beside a DICOMDIR or in a zip, or of the
/// series that a file is part of.
///
/// # Errors
///
/// A level cannot be read, may have been lost, or uses something unsupported, the folder holds no series or several, or
/// `plane` does not exist. The message does not repeat `path`, but names any other file at fault.
pub fn open(path: &Path, plane: Plane) -> Result<Container> {
    open_part(path, plane.into())
}

/// As [`open`], for any of the regions that were scanned apart.
pub fn open_part(path: &Path, part: Part) -> Result<Container> {
    let mut warnings = Vec::new();
    let series = series::gather(path, &mut warnings)?;
    let mut container = pyramid::assemble(&series, part, warnings)?;
    if series.members[0].in_zip.is_some() {
        container.files = vec![path.to_owned()];
    }
    Ok(container)
}
