//! What the XML of a Leica SCN file says: a collection of images, each with its place in nanometres.

use std::collections::BTreeMap;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use slidegate_core::{Error, Result, Size};

use crate::xml::{self, Element};

/// The whole glass slide.
pub(crate) struct Collection {
    /// Its width and height in nanometres.
    pub extent: [i64; 2],
    pub barcode: Option<String>,
    pub images: Vec<Image>,
}

/// The macro, or one scanned region.
pub(crate) struct Image {
    /// Its corner, and its width and height, in nanometres.
    pub corner: [i64; 2],
    pub extent: [i64; 2],
    /// Widest first.
    pub dimensions: Vec<Dimension>,
    /// By OpenSlide's names, without `leica.`.
    pub properties: BTreeMap<&'static str, String>,
}

/// One level of one focal plane of an image.
#[derive(Clone, Copy)]
pub(crate) struct Dimension {
    pub size: Size,
    pub plane: i64,
    /// Its directory's place in the chain.
    pub directory: usize,
}

fn number<T: FromStr>(element: &Element, name: &str) -> Result<T> {
    let text = element.get(name).ok_or_else(|| Error::malformed(format!("an element lacks its {name}")))?;
    text.trim()
        .parse()
        .map_err(|_| Error::malformed(format!("a value of {name} is no number, or is out of range")))
}

fn pair<T: FromStr>(element: &Element, name: &str) -> Result<[T; 2]> {
    Ok([number(element, &format!("{name}X"))?, number(element, &format!("{name}Y"))?])
}

fn descend<'a>(element: &'a Element, path: &[&'static str]) -> Option<&'a Element> {
    path.iter().try_fold(element, |parent, name| parent.named(name).next())
}

impl Collection {
    pub fn parse(text: &str) -> Result<Self> {
        let root = xml::parse(text)?;
        let collection =
            descend(&root, &["collection"]).ok_or_else(|| Error::malformed("it has no collection"))?;
        // The later version of the format has it as Base64, and the earlier one as an attribute.
        let barcode = match descend(collection, &["barcode"]).filter(|barcode| !barcode.text.is_empty()) {
            Some(barcode) => BASE64_STANDARD
                .decode(barcode.text.trim())
                .ok()
                .map(|bytes| String::from_utf8_lossy(&bytes).into()),
            None => collection.get("barcode").map(str::to_owned),
        };
        let images = collection.named("image").map(Image::parse).collect::<Result<_>>()?;
        Ok(Self { extent: pair(collection, "size")?, barcode, images })
    }

    /// The image that is as large as the glass is the macro.
    pub fn is_macro(&self, image: &Image) -> bool {
        image.corner == [0, 0] && image.extent == self.extent
    }
}

impl Image {
    fn parse(image: &Element) -> Result<Self> {
        let view = descend(image, &["view"]).ok_or_else(|| Error::malformed("an image has no view"))?;
        let mut dimensions = Vec::new();
        for dimension in image.named("pixels").flat_map(|pixels| pixels.named("dimension")) {
            let [width, height] = pair(dimension, "size")?;
            let plane = if dimension.get("z").is_some() { number(dimension, "z")? } else { 0 };
            dimensions.push(Dimension {
                size: Size::new(width, height),
                plane,
                directory: number(dimension, "ifd")?,
            });
        }
        dimensions.sort_by_key(|dimension| std::cmp::Reverse(dimension.size.width));
        let text = |path: &[_]| descend(image, path).map(|element| element.text.as_str());
        let device = |name| descend(image, &["device"])?.get(name);
        let stated = [
            ("aperture", text(&["scanSettings", "illuminationSettings", "numericalAperture"])),
            ("creation-date", text(&["creationDate"])),
            ("device-model", device("model")),
            ("device-version", device("version")),
            ("illumination-source", text(&["scanSettings", "illuminationSettings", "illuminationSource"])),
            ("objective", text(&["scanSettings", "objectiveSettings", "objective"])),
        ];
        let properties =
            stated.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned()))).collect();
        Ok(Self { corner: pair(view, "offset")?, extent: pair(view, "size")?, dimensions, properties })
    }

    pub fn is_brightfield(&self) -> bool {
        self.properties.get("illumination-source").is_some_and(|source| source == "brightfield")
    }

    /// Its levels in one focal plane, finest first.
    pub fn levels(&self, plane: i64) -> Vec<Dimension> {
        self.dimensions.iter().copied().filter(|dimension| dimension.plane == plane).collect()
    }
}
