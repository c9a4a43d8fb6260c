//! Typed look-ups in a data set, where an empty value counts as missing, and the `dicom.*` properties.

use std::collections::BTreeMap;

use dicom_core::Tag;
use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry};
use dicom_core::header::Header;
use dicom_dictionary_std::{StandardDataDictionary, tags};
use dicom_object::InMemDicomObject;
use slidegate_core::{Error, Result};

use crate::walk::NamedTag;

/// Properties stop at this many, and at this length of name, however many values a header has.
const MOST_PROPERTIES: usize = 1 << 14;
const LONGEST_NAME: usize = 512;

pub(crate) trait Attributes {
    /// The value without padding; several are joined by backslashes.
    fn text(&self, tag: Tag) -> Option<String>;
    fn sequence(&self, tag: Tag) -> &[InMemDicomObject];
    fn icc_profile(&self) -> Option<Vec<u8>>;

    fn count(&self, tag: Tag) -> Result<Option<u32>> {
        let broken = |text| Error::malformed(format!("{} is {text:?}, not a whole number", NamedTag(tag)));
        self.text(tag).map(|text| text.parse().map_err(|_| broken(text))).transpose()
    }

    fn required_count(&self, tag: Tag) -> Result<u32> {
        self.count(tag)?.ok_or_else(|| Error::malformed(format!("{} is missing", NamedTag(tag))))
    }

    /// Exactly `N` finite numbers.
    fn reals<const N: usize>(&self, tag: Tag) -> Option<[f64; N]> {
        let parse = |text: &str| text.trim().parse().ok().filter(|value: &f64| value.is_finite());
        self.text(tag)?.split('\\').map(parse).collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}

fn unpadded(text: &str) -> &str {
    text.trim_matches([' ', '\0'])
}

impl Attributes for InMemDicomObject {
    fn text(&self, tag: Tag) -> Option<String> {
        Some(unpadded(&self.get(tag)?.to_str().ok()?).to_owned()).filter(|text| !text.is_empty())
    }

    fn sequence(&self, tag: Tag) -> &[InMemDicomObject] {
        self.get(tag).and_then(|element| element.items()).unwrap_or_default()
    }

    fn icc_profile(&self) -> Option<Vec<u8>> {
        Some(self.get(tags::ICC_PROFILE)?.to_bytes().ok()?.into_owned()).filter(|profile| !profile.is_empty())
    }
}

/// Adds each attribute under its keyword, with `[index]` for items and for one of several values.
pub(crate) fn flatten(object: &InMemDicomObject, prefix: &str, properties: &mut BTreeMap<String, String>) {
    for element in object {
        let Some(entry) = StandardDataDictionary.by_tag(element.tag()) else { continue };
        let name = format!("{prefix}.{}", entry.alias());
        let left_out =
            [tags::ICC_PROFILE, tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE].contains(&element.tag());
        if left_out || name.len() > LONGEST_NAME || properties.len() >= MOST_PROPERTIES {
            continue;
        }
        for (index, item) in element.items().unwrap_or_default().iter().enumerate() {
            flatten(item, &format!("{name}[{index}]"), properties);
        }
        let values = element.to_multi_str().unwrap_or_default();
        for (index, value) in values.iter().map(|value| unpadded(value)).enumerate() {
            if !value.is_empty() {
                let key = if values.len() == 1 { name.clone() } else { format!("{name}[{index}]") };
                properties.insert(key, value.to_owned());
            }
        }
    }
}
