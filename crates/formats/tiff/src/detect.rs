//! Tells whose TIFF a file is, from its first directory. Generic is the last resort, because reading a
//! vendor's file that way gives the wrong picture.

use slidegate_core::{Error, Result};
use tiff::tags::Tag;

use crate::file::{Directory, TiffFile};
use crate::xml;

const XMP: Tag = Tag::Unknown(700);
const ARGOS_METADATA: Tag = Tag::Unknown(65000);
const NDPI_FORMAT_FLAG: Tag = Tag::Unknown(65420);
const LEICA_NAMESPACES: [&str; 2] =
    ["www.leica-microsystems.com/scn/2010/03/10", "www.leica-microsystems.com/scn/2010/10/01"];

pub(crate) enum Dialect {
    Aperio,
    Philips,
    Ome,
    Generic,
    /// Left to OpenSlide, under its name for the vendor.
    Foreign(&'static str),
}

pub(crate) fn dialect(file: &TiffFile) -> Result<Dialect> {
    // Past 4 GB, a NanoZoomer's 32-bit offset points into pixel data, so the wide one is tried first.
    if file.first_by_wide_offset().is_some_and(|first| first.has(NDPI_FORMAT_FLAG)) {
        return Ok(Dialect::Foreign("hamamatsu"));
    }
    let first = file.first()?;
    let description = first.text(Tag::ImageDescription)?;
    let software = first.text(Tag::Software)?;
    let root = xml::root_name(&description).unwrap_or_default();
    let philips_xml = root == "DataObject" && description.contains("DPUfsImport");
    Ok(if first.has(NDPI_FORMAT_FLAG) {
        Dialect::Foreign("hamamatsu")
    } else if software.starts_with("MedScan") {
        Dialect::Foreign("trestle")
    } else if description.starts_with("Aperio") {
        Dialect::Aperio
    } else if root == "OME" {
        Dialect::Ome
    } else if first.text(Tag::Make)?.starts_with("Huron") {
        Dialect::Foreign("huron")
    } else if first.text(ARGOS_METADATA)?.contains("Argos.Scan.Metadata") {
        Dialect::Foreign("argos")
    } else if LEICA_NAMESPACES.iter().any(|namespace| description.contains(namespace)) {
        Dialect::Foreign("leica")
    } else if software.starts_with("Philips") && philips_xml {
        Dialect::Philips
    } else if first.text(XMP)?.contains("<iScan") {
        Dialect::Foreign("ventana")
    } else if software.starts_with("Philips") || philips_xml {
        // The levels are probably padded, and only the pair says by how much.
        return Err(Error::unsupported("a Philips TIFF that lacks its Software tag or its DPUfsImport XML"));
    } else {
        refuse_lookalikes(&first, &root, &description)?;
        Dialect::Generic
    })
}

/// Refuses the formats that nobody here reads and that would pass for generic.
fn refuse_lookalikes(first: &Directory, root: &str, description: &str) -> Result<()> {
    let several =
        |key: &str| description.lines().any(|line| line.strip_prefix(key).is_some_and(|n| n != "1"));
    // Vectra and PhenoImager scanners store each fluorescence channel as a grey image. Their
    // brightfield scans are ordinary RGB pyramids.
    if root == "PerkinElmer-QPI-ImageDescription" && first.integer(Tag::SamplesPerPixel)?.unwrap_or(1) < 3 {
        Err(Error::unsupported("a multi-channel QPTIFF (Akoya, PerkinElmer)"))
    } else if root == "scn" {
        Err(Error::unsupported("a Leica SCN file of an unknown version"))
    } else if description.starts_with("ImageJ=") && several("images=") {
        Err(Error::unsupported("an ImageJ stack of several channels, slices or frames"))
    } else {
        Ok(())
    }
}
