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
mod walk;

use std::path::Path;

use slidegate_core::{Container, Part, Plane, Result, Source};

/// Whether a file has the `DICM` mark and the whole-slide SOP class.
///
/// Ask this before trying a file as a TIFF, because one file can be both.
pub fn detect(source: &Source) -> Result<bool> {
    identity::is_whole_slide(source)
}

/// Opens one focal plane and optical path of the series in a folder, or of the series that a file is part of.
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
    pyramid::assemble(&series, part, warnings)
}
