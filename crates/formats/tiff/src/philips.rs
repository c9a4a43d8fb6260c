//! Philips TIFF, as exported from scans of the IntelliSite Ultra Fast Scanner.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use slidegate_core::{ColourTag, Compression, Encoding, Error, Mpp, Result, Size, TiledImage, limits};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::slide::Builder;
use crate::xml::{self, Element};

const SCANNED_IMAGES: &str = "PIM_DP_SCANNED_IMAGES";
const REPRESENTATIONS: &str = "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE";
const IMAGE_DATA: &str = "PIM_DP_IMAGE_DATA";
/// Each associated image's name, the start of its directory's description, and its type in the XML.
const ASSOCIATED: [(&str, &str, &str); 2] =
    [("label", "Label", "LABELIMAGE"), ("macro", "Macro", "MACROIMAGE")];

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    // The description holds the label's picture, so it is not kept as a property.
    let description = slide.info.properties.remove("tiff.ImageDescription").unwrap_or_default();
    let root = xml::parse(&description).map_err(|error| error.context("Philips XML"))?;
    let scan = match scanned_images(&root, "WSI").collect::<Vec<_>>()[..] {
        [scan] => scan,
        [] => return Err(Error::malformed("Philips XML: no scanned image has the type WSI")),
        ref scans => {
            return Err(Error::unsupported(format!("a Philips TIFF of {} scanned regions", scans.len())));
        }
    };
    flatten(&root, "philips", &mut slide.info.properties)?;
    flatten(scan, "philips", &mut slide.info.properties)?;

    let derivation = slide.info.properties.get("philips.DICOM_DERIVATION_DESCRIPTION");
    if let Some(power) = derivation.and_then(|text| objective_power(text)) {
        slide.info.set_objective_power(&power.to_string());
    }

    let mut tiled = vec![&chain[0]];
    for directory in &chain[1..] {
        let description = directory.text(Tag::ImageDescription)?;
        match ASSOCIATED.iter().find(|(_, start, _)| description.starts_with(start)) {
            Some((name, ..)) => slide.associate(name, directory)?,
            None if directory.is_tiled() => tiled.push(directory),
            None => slide.ignore(directory),
        }
    }
    for (name, _, kind) in ASSOCIATED {
        let data = scanned_images(&root, kind).find_map(|image| attribute(image, IMAGE_DATA));
        if let Some(data) = data.filter(|_| !slide.has_associated(name)) {
            slide.insert_associated(name, embedded_jpeg(&data.text).map_err(|error| error.context(name)))?;
        }
    }

    let spacings: Vec<_> = objects(scan, REPRESENTATIONS).map(spacing).collect();
    slide.info.mpp = spacing(scan).or_else(|| *spacings.first()?);
    if slide.info.mpp.is_none() {
        slide.warn("Philips XML: DICOM_PIXEL_SPACING is not two positive numbers, so the scale is unknown");
    }
    if spacings.len() > tiled.len() {
        slide.warn(format!(
            "Philips XML lists {} levels, but the file holds {}",
            spacings.len(),
            tiled.len()
        ));
    }
    push_levels(&tiled, &spacings, slide)
}

/// The scanner pads every level to whole tiles, so sizes come from the spacings and not from the tags.
fn push_levels(tiled: &[&Directory], spacings: &[Option<Mpp>], slide: &mut Builder) -> Result<()> {
    let base = slide.next_level(tiled[0])?;
    let full = base.size;
    slide.push_level(base, Some(1.0));
    let spacing_of = |level: usize| {
        let missing =
            || Error::malformed(format!("Philips XML: level {level} has no valid DICOM_PIXEL_SPACING"));
        spacings.get(level).copied().flatten().ok_or_else(missing)
    };
    for (level, directory) in tiled.iter().enumerate().skip(1) {
        let (finest, own) = (spacing_of(0)?, spacing_of(level)?);
        let downsample = ((own.x / finest.x + own.y / finest.y) / 2.0).round();
        if !downsample.is_finite() || downsample <= slide.info.levels[level - 1].downsample {
            return Err(Error::malformed(format!(
                "Philips XML: the spacing of level {level} is not coarser than the one before it"
            )));
        }
        let mut image = slide.next_level(directory)?;
        let reduce = |side: u32| ((f64::from(side) / downsample) as u32).max(1);
        let (stored, size) = (image.size, Size::new(reduce(full.width), reduce(full.height)));
        // Padding only adds, though level 0's can reach a tile further. A lost directory would pass for the level before it.
        if stored.width + image.tile.width < size.width || stored.height + image.tile.height < size.height {
            return Err(Error::malformed(format!(
                "Philips XML: the spacing of level {level} makes it {size}, but its directory holds {stored}"
            )));
        }
        image.size = size;
        slide.push_level(image, Some(downsample));
    }
    Ok(())
}

/// The exporter lists its settings between dashes, as in `tiff-useBigTIFF=1-levels=40,20,10-q80`. The levels are
/// magnifications, or else codes above 10,000. The file name that may follow is free text.
fn objective_power(derivation: &str) -> Option<u32> {
    let mut settings = derivation.split('-').take_while(|setting| !setting.starts_with("sourceFilename"));
    let levels = settings.find_map(|setting| setting.strip_prefix("levels="))?;
    levels.split(',').next()?.parse().ok().filter(|power| (1..=200).contains(power))
}

fn attribute<'a>(object: &'a Element, name: &str) -> Option<&'a Element> {
    object.named("Attribute").find(|attribute| attribute.get("Name") == Some(name))
}

fn members(attribute: &Element) -> impl Iterator<Item = &Element> {
    attribute.named("Array").flat_map(|array| array.named("DataObject"))
}

fn objects<'a>(object: &'a Element, name: &str) -> impl Iterator<Item = &'a Element> {
    attribute(object, name).into_iter().flat_map(members)
}

fn scanned_images<'a>(root: &'a Element, kind: &'a str) -> impl Iterator<Item = &'a Element> {
    objects(root, SCANNED_IMAGES).filter(move |image| {
        attribute(image, "PIM_DP_IMAGE_TYPE").is_some_and(|value| value.text.trim() == kind)
    })
}

/// Two quoted values in millimetres, y then x.
fn spacing(object: &Element) -> Option<Mpp> {
    let text = attribute(object, "DICOM_PIXEL_SPACING")?.text.replace('"', " ");
    let values: Vec<f64> = text.split_whitespace().map(|value| value.parse().ok()).collect::<Option<_>>()?;
    let [y, x] = values[..] else { return None };
    Mpp::new(x * 1000.0, y * 1000.0)
}

fn flatten(object: &Element, prefix: &str, properties: &mut BTreeMap<String, String>) -> Result<()> {
    // Every key under an array repeats the array's name, so long names would multiply the XML's size.
    limits::NAME_BYTES.check(prefix.len() as u64)?;
    for attribute in object.named("Attribute") {
        let Some(name) = attribute.get("Name").filter(|name| ![SCANNED_IMAGES, IMAGE_DATA].contains(name))
        else {
            continue;
        };
        if attribute.children.is_empty() {
            properties.insert(format!("{prefix}.{name}"), attribute.text.clone());
            limits::PROPERTIES.check(properties.len() as u64)?;
        }
        for (index, member) in members(attribute).enumerate() {
            flatten(member, &format!("{prefix}.{name}[{index}]"), properties)?;
        }
    }
    Ok(())
}

/// A Base64 JPEG, as an image of one tile.
fn embedded_jpeg(text: &str) -> Result<TiledImage> {
    let digits: Vec<u8> = text.bytes().filter(|&byte| !byte.is_ascii_whitespace() && byte != b'=').collect();
    let bytes = STANDARD_NO_PAD
        .decode(digits)
        .map_err(|cause| Error::malformed(format!("{IMAGE_DATA} is not Base64: {cause}")))?;
    let size = slidegate_codec::jpeg_size(&bytes)?;
    let grid = TiledImage::grid_for(size, size)?;
    let encoding = Encoding::new(Compression::Jpeg, ColourTag::YCbCr);
    Ok(TiledImage { grid, ..slidegate_codec::single_tile(bytes, size, encoding) })
}
