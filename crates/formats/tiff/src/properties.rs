//! The baseline tags that any TIFF may have: the `tiff.*` properties, and the scale that the resolution gives.

use std::collections::BTreeMap;

use slidegate_core::{Mpp, Result};
use tiff::tags::Tag;

use crate::file::Directory;

const TEXTS: [(&str, Tag); 9] = [
    ("Artist", Tag::Artist),
    ("Copyright", Tag::Copyright),
    ("DateTime", Tag::DateTime),
    ("DocumentName", Tag::Unknown(269)),
    ("HostComputer", Tag::HostComputer),
    ("ImageDescription", Tag::ImageDescription),
    ("Make", Tag::Make),
    ("Model", Tag::Model),
    ("Software", Tag::Software),
];
const NUMBERS: [(&str, Tag); 5] = [
    ("Orientation", Tag::Orientation),
    ("XPosition", Tag::Unknown(286)),
    ("XResolution", Tag::XResolution),
    ("YPosition", Tag::Unknown(287)),
    ("YResolution", Tag::YResolution),
];

pub(crate) fn standard(directory: &Directory) -> Result<BTreeMap<String, String>> {
    let mut properties = BTreeMap::new();
    for (name, tag) in TEXTS.into_iter().filter(|(_, tag)| directory.has(*tag)) {
        properties.insert(format!("tiff.{name}"), directory.text(tag)?);
    }
    for (name, tag) in NUMBERS {
        if let Some(value) = directory.reals(tag)?.first().filter(|value| value.is_finite()) {
            properties.insert(format!("tiff.{name}"), value.to_string());
        }
    }
    let unit = match directory.integer(Tag::ResolutionUnit)? {
        Some(1) => "none",
        Some(2) | None => "inch",
        Some(3) => "centimeter",
        Some(_) => "unknown",
    };
    properties.insert("tiff.ResolutionUnit".to_owned(), unit.to_owned());
    Ok(properties)
}

/// The scale from XResolution and YResolution. The standard's default unit is not assumed.
pub(crate) fn resolution(directory: &Directory) -> Result<Option<Mpp>> {
    let microns = match directory.integer(Tag::ResolutionUnit)? {
        Some(2) => 25_400.0,
        Some(3) => 10_000.0,
        _ => return Ok(None),
    };
    let (x, y) = (directory.reals(Tag::XResolution)?, directory.reals(Tag::YResolution)?);
    Ok(x.first().zip(y.first()).and_then(|(x, y)| Mpp::new(microns / x, microns / y)))
}
