//! One `Image` of an OME-XML: which directories hold it, and its scale.

use slidegate_core::{Error, Result, Size};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::xml::Element;

/// A series that is one picture.
pub(crate) struct Series<'a> {
    pub pixels: &'a Element,
    pub size: Size,
    /// Places in the chain: one, or three for red, green and blue that are stored as grey channels.
    pub places: Vec<usize>,
}

impl<'a> Series<'a> {
    /// Checks that `image` is a single picture in the file of this `uuid`. Unless it names its directories, they
    /// start at `next`.
    pub fn locate(uuid: Option<&str>, image: &'a Element, next: usize, chain: &[Directory]) -> Result<Self> {
        let pixels = image
            .named("Pixels")
            .next()
            .ok_or_else(|| Error::malformed("OME-XML: an Image has no Pixels"))?;
        for (name, what) in [("SizeZ", "focal planes"), ("SizeT", "time points")] {
            if let Some(count) = number(pixels, name)?.filter(|&count| count > 1) {
                return Err(Error::unsupported(format!("an OME-TIFF of {count} {what} ({name})")));
            }
        }
        // Files are often renamed, so the UUID decides and the FileName beside it does not.
        let mut owners = pixels.named("TiffData").flat_map(|data| data.named("UUID"));
        if uuid.is_some_and(|own| owners.any(|owner| ![own, ""].contains(&owner.text.trim()))) {
            return Err(Error::unsupported("a multi-file OME-TIFF: the pixels are in another file"));
        }
        let mut places = vec![place_of_channel(pixels, 0, next, chain)?];
        let directory = &chain[places[0]];
        let samples = directory.integer(Tag::SamplesPerPixel)?.unwrap_or(1);
        if let Some(channels) = number(pixels, "SizeC")?.filter(|&channels| u64::from(channels) > samples) {
            let is_triple = (channels, samples, directory.integer(Tag::BitsPerSample)?) == (3, 1, Some(8));
            if !is_triple || !pixels.named("Channel").zip(PRIMARIES).all(may_be_primary) {
                return Err(Error::unsupported(format!(
                    "a multi-channel (fluorescence or multiplex) OME-TIFF: {channels} channels that are not one RGB triple"
                )));
            }
            for channel in 1..3 {
                places.push(place_of_channel(pixels, channel, next, chain)?);
            }
        }
        let stored = directory.size()?;
        let size = Size::new(
            number(pixels, "SizeX")?.unwrap_or(stored.width),
            number(pixels, "SizeY")?.unwrap_or(stored.height),
        );
        if size != stored {
            return Err(Error::malformed(format!(
                "OME-XML gives a size of {size}, but the {directory} holds {stored}"
            )));
        }
        // Wider types are judged with the directory's other tags.
        if pixels.get("Type") == Some("int8") {
            return Err(Error::unsupported("8-bit signed samples"));
        }
        Ok(Self { pixels, size, places })
    }
}

/// Each primary's name, and its `Color` without the alpha byte.
const PRIMARIES: [(&str, u32); 3] = [("red", 0xFF_0000), ("green", 0xFF00), ("blue", 0xFF)];

/// Whether nothing says that a channel is a dye's or a marker's.
fn may_be_primary((channel, (primary, colour)): (&Element, (&str, u32))) -> bool {
    let name = channel.get("Name").unwrap_or_default().to_lowercase();
    let word = name.trim_matches(|letter: char| !letter.is_alphabetic());
    let is_white_or_primary =
        |text: &str| text.parse::<i64>().is_ok_and(|rgba| [colour, 0xFF_FFFF].contains(&(rgba as u32 >> 8)));
    ["", "c", "ch", "channel", primary, &primary[..1]].contains(&word)
        && channel.get("Color").is_none_or(is_white_or_primary)
        && ["Fluor", "EmissionWavelength", "ExcitationWavelength"]
            .iter()
            .all(|key| channel.get(key).is_none())
        && channel.get("ContrastMethod") != Some("Fluorescence")
        && channel.get("IlluminationType") != Some("Epifluorescence")
}

/// A `TiffData` names the directory of its first channel, and the later channels follow that.
fn place_of_channel(pixels: &Element, channel: u32, next: usize, chain: &[Directory]) -> Result<usize> {
    let mut nearest = None;
    for data in pixels.named("TiffData") {
        let Some(distance) = channel.checked_sub(number(data, "FirstC")?.unwrap_or(0)) else { continue };
        if nearest.is_none_or(|(least, _)| distance < least) {
            nearest = Some((distance, number(data, "IFD")?.unwrap_or(0) as usize));
        }
    }
    let (distance, first) = nearest.unwrap_or((channel, next));
    let (place, count) = (first + distance as usize, chain.len());
    if place >= count {
        return Err(Error::malformed(format!(
            "OME-XML: TiffData names directory {place}, but the file has {count}"
        )));
    }
    Ok(place)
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
pub(crate) fn microns(pixels: &Element, name: &str) -> Option<f64> {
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
