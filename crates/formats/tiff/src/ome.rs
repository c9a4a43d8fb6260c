//! OME-TIFF that holds one RGB or grey picture, as Bio-Formats, QuPath, libvips and tifffile write it.

use slidegate_core::{Error, Mpp, Result, Size};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::properties;
use crate::slide::{Builder, several_images};
use crate::xml::{self, Element};

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    let root =
        xml::parse(&chain[0].text(Tag::ImageDescription)?).map_err(|error| error.context("OME-XML"))?;
    if root.named("BinaryOnly").next().is_some() {
        return Err(Error::unsupported("an OME-TIFF whose metadata is in a companion file (BinaryOnly)"));
    }
    slide.bio_formats |= root.get("Creator").is_some_and(|creator| creator.contains("Bio-Formats"));

    let uuid = root.get("UUID");
    let images: Vec<_> = root.named("Image").collect();
    let role = |image| associated_name(image).filter(|_| images.len() > 1);
    let scans: Vec<_> = (0..images.len()).filter(|&index| role(images[index]).is_none()).collect();
    let scan = match scans[..] {
        [scan] => scan,
        [] => return Err(Error::malformed("OME-XML: it describes no main Image")),
        _ => return Err(Error::unsupported(format!("an OME-TIFF of {} series", scans.len()))),
    };
    let (pixels, base) = locate(uuid, images[scan], scan, chain)?;

    let mut others = vec![true; chain.len()];
    others[base] = false;
    for (index, image) in images.iter().enumerate() {
        let Some(name) = role(image) else { continue };
        match locate(uuid, image, index, chain) {
            Ok((_, found)) => {
                others[found] = false;
                slide.associate(name, &chain[found])?;
            }
            Err(error) if error.is_bad_data() && slide.has_associated(name) => {}
            Err(error) => slide.insert_associated(name, Err(error.context(name)))?,
        }
    }

    let base = &chain[base];
    let children = base.descendants()?;
    // Bio-Formats stores a small level in strips, so any SubIFD may be a level.
    let mut candidates: Vec<_> = children.iter().collect();
    for (directory, _) in chain.iter().zip(others).filter(|(_, other)| *other) {
        if directory.is_tiled() && directory.subfile_type()? == 1 && children.is_empty() {
            candidates.push(directory);
        } else if directory.size()? == base.size()? {
            return Err(several_images(base.size()?, base.size()?));
        } else {
            slide.ignore(directory);
        }
    }
    slide.info.mpp = match (microns(pixels, "PhysicalSizeX"), microns(pixels, "PhysicalSizeY")) {
        (None, None) => properties::resolution(base)?,
        (x, y) => x.zip(y).and_then(|(x, y)| Mpp::new(x, y)).or_else(|| {
            slide.warn(
                "PhysicalSizeX and PhysicalSizeY are not both positive lengths, so the scale is unknown",
            );
            None
        }),
    };
    slide.push_pyramid(base, &candidates)
}

/// Bio-Formats carries a scanner's side pictures over as series called "label image" and "macro image".
fn associated_name(image: &Element) -> Option<&'static str> {
    let name = image.get("Name")?.to_lowercase();
    match name.trim().trim_end_matches("image").trim_end_matches([' ', '_']) {
        "label" => Some("label"),
        "macro" | "overview" => Some("macro"),
        "thumbnail" => Some("thumbnail"),
        _ => None,
    }
}

/// Checks that the `index`th series is a single picture in the file of this `uuid`, and gives its `Pixels` and its
/// place in the chain.
fn locate<'a>(
    uuid: Option<&str>,
    image: &'a Element,
    index: usize,
    chain: &[Directory],
) -> Result<(&'a Element, usize)> {
    let pixels =
        image.named("Pixels").next().ok_or_else(|| Error::malformed("OME-XML: an Image has no Pixels"))?;
    for (name, what) in [("SizeZ", "focal planes"), ("SizeT", "time points")] {
        if let Some(count) = number(pixels, name)?.filter(|&count| count > 1) {
            return Err(Error::unsupported(format!("an OME-TIFF of {count} {what} ({name})")));
        }
    }
    let data = pixels.named("TiffData").next();
    // Files are often renamed, so the UUID decides and the FileName beside it does not.
    let owner = data.and_then(|data| data.named("UUID").next());
    if owner.zip(uuid).is_some_and(|(owner, own)| ![own, ""].contains(&owner.text.trim())) {
        return Err(Error::unsupported("a multi-file OME-TIFF: the pixels are in another file"));
    }
    let place = match data {
        Some(data) => number(data, "IFD")?.unwrap_or(0) as usize,
        None => index,
    };
    let directory = chain.get(place).ok_or_else(|| {
        Error::malformed(format!(
            "OME-XML: TiffData names directory {place}, but the file has {}",
            chain.len()
        ))
    })?;
    let samples = directory.integer(Tag::SamplesPerPixel)?.unwrap_or(1);
    if let Some(channels) = number(pixels, "SizeC")?.filter(|&channels| u64::from(channels) > samples) {
        return Err(Error::unsupported(format!(
            "a multi-channel OME-TIFF: {channels} channels that are not one RGB triple"
        )));
    }
    let stored = directory.size()?;
    let stated = Size::new(
        number(pixels, "SizeX")?.unwrap_or(stored.width),
        number(pixels, "SizeY")?.unwrap_or(stored.height),
    );
    if stated != stored {
        return Err(Error::malformed(format!(
            "OME-XML gives a size of {stated}, but the {directory} holds {stored}"
        )));
    }
    // Wider types are refused, by their width, with the directory's other tags.
    if pixels.get("Type") == Some("int8") {
        return Err(Error::unsupported("8-bit signed samples"));
    }
    Ok((pixels, place))
}

fn number(element: &Element, name: &str) -> Result<Option<u32>> {
    let parse = |text: &str| {
        text.trim()
            .parse()
            .map_err(|_| Error::malformed(format!("OME-XML: {name} is {text:?}, not a whole number")))
    };
    element.get(name).map(parse).transpose()
}

/// A physical size in microns, if it is stated; NaN if its number or its unit is not a length's.
fn microns(pixels: &Element, name: &str) -> Option<f64> {
    let value = pixels.get(name)?.trim().parse().unwrap_or(f64::NAN);
    Some(match pixels.get(&format!("{name}Unit")).unwrap_or("um") {
        "m" => value * 1e6,
        "dm" => value * 1e5,
        "cm" => value * 1e4,
        "mm" => value * 1e3,
        "\u{b5}m" | "\u{3bc}m" | "um" => value,
        "nm" => value / 1e3,
        "\u{c5}" | "\u{212b}" => value / 1e4,
        "pm" => value / 1e6,
        "in" => value * 25_400.0,
        "thou" => value * 25.4,
        _ => f64::NAN,
    })
}
