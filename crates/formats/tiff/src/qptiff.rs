//! Brightfield QPTIFF, as Akoya's (once PerkinElmer's) Vectra and PhenoImager scanners write it.

use slidegate_core::{Error, Result};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::slide::{Builder, several_images};
use crate::{properties, xml};

pub(crate) const ROOT: &str = "PerkinElmer-QPI-ImageDescription";

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    let base = &chain[0];
    // Each fluorescence channel is a grey image of its own.
    if base.integer(Tag::SamplesPerPixel)?.unwrap_or(1) < 3 {
        return Err(Error::unsupported(
            "a multi-channel QPTIFF (Akoya, PerkinElmer), which holds a fluorescence or multiplex scan",
        ));
    }
    slide.info.mpp = properties::resolution(base)?;
    let mut levels = Vec::new();
    for directory in &chain[1..] {
        match image_type(directory)?.as_str() {
            "Thumbnail" => slide.associate("thumbnail", directory)?,
            "Overview" => slide.associate("macro", directory)?,
            "Label" => slide.associate("label", directory)?,
            "FullResolution" => return Err(several_images(base.size()?, directory.size()?)),
            // The smallest levels are in strips.
            "ReducedResolution" => levels.push(directory),
            _ if directory.is_tiled() => levels.push(directory),
            _ => slide.ignore(directory),
        }
    }
    slide.push_pyramid(base, &levels)
}

/// Empty unless the directory's description states it.
fn image_type(directory: &Directory) -> Result<String> {
    let description = directory.text(Tag::ImageDescription)?;
    if xml::root_name(&description).is_none_or(|root| root != ROOT) {
        return Ok(String::new());
    }
    let root = xml::parse(&description).map_err(|error| error.context(format!("{directory}: QPTIFF XML")))?;
    Ok(root.named("ImageType").next().map(|kind| kind.text.trim().to_owned()).unwrap_or_default())
}
