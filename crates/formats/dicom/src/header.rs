//! Reads an instance's header into a `dicom-object` data set, and notes where its large parts are.
//!
//! The library is given a checked copy: standard attributes only, in explicit VR, with no bulk data but
//! ICC profiles, with only the first of the per-frame items, and with its text in UTF-8. Nothing that a file claims
//! reaches it unchecked.

use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry};
use dicom_core::{DataElement, PrimitiveValue, Tag, VR};
use dicom_dictionary_std::{StandardDataDictionary, tags};
use dicom_object::InMemDicomObject;
use dicom_transfer_syntax_registry::entries::EXPLICIT_VR_LITTLE_ENDIAN;
use slidegate_core::{Error, Result, Source, limits};

use crate::charset::CharacterSet;
use crate::identity::Identity;
use crate::walk::{Element, ITEM, ITEM_END, SEQUENCE_END, Scope, UNDEFINED, Walker, has_long_length};

/// The longest that the standard's long text may be. Anything longer is bulk data, which nothing here reads.
const LONGEST_VALUE: u32 = 10_240;

pub(crate) struct Header {
    pub object: InMemDicomObject,
    pub per_frame: Option<Element>,
    pub extended_offsets: Option<Element>,
    pub pixel_data: Element,
}

pub(crate) fn read(source: &Source, identity: &Identity) -> Result<Header> {
    let mut walker = Walker::new(source, identity.start);
    let mut copy = CheckedCopy::default();
    copy.value(tags::SPECIFIC_CHARACTER_SET, VR::CS, b"ISO_IR 192")?;
    let (mut per_frame, mut extended_offsets) = (None, None);
    let mut character_sets = Vec::new();
    let pixel_data = loop {
        let Some(element) = walker.next(identity.scope(source))? else {
            return Err(Error::malformed("the file is truncated, or has no PixelData"));
        };
        match element.tag {
            tags::PIXEL_DATA => break element,
            tags::FLOAT_PIXEL_DATA | tags::DOUBLE_FLOAT_PIXEL_DATA => {
                return Err(Error::unsupported("floating-point samples"));
            }
            tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE => per_frame = Some(element),
            tags::SPECIFIC_CHARACTER_SET if element.len.is_some_and(|len| len <= LONGEST_VALUE) => {
                character_sets = terms(walker.value(&element)?)
            }
            tags::EXTENDED_OFFSET_TABLE => extended_offsets = Some(element),
            _ => {}
        }
        copy.element(&mut walker, &element)?;
    };
    let mut object =
        InMemDicomObject::read_dataset_with_ts(&copy.bytes[..], &EXPLICIT_VR_LITTLE_ENDIAN.erased())
            .map_err(|error| {
                Error::malformed(format!("reading the header's values: {}", root_cause(&error)))
            })?;
    let stated = PrimitiveValue::Strs(character_sets.into());
    object.put(DataElement::new(tags::SPECIFIC_CHARACTER_SET, VR::CS, stated));
    Ok(Header { object, per_frame, extended_offsets, pixel_data })
}

/// The values of a code string, without their padding.
fn terms(value: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(value).split('\\').map(|term| term.trim_matches([' ', '\0']).to_owned()).collect()
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[derive(Default)]
struct CheckedCopy {
    bytes: Vec<u8>,
    profile_bytes: usize,
    /// That of the data set or item that is being copied.
    character_set: CharacterSet,
}

impl CheckedCopy {
    fn element(&mut self, walker: &mut Walker, element: &Element) -> Result<()> {
        let standard = element.tag.group().is_multiple_of(2) && element.tag.element() != 0;
        let Some(entry) = StandardDataDictionary.by_tag(element.tag).filter(|_| standard) else {
            return walker.skip(element);
        };
        let vr = if element.vr == VR::UN { entry.vr().relaxed() } else { element.vr };
        let width = match vr {
            _ if element.tag == tags::PIXEL_DATA => return walker.skip(element),
            VR::SQ => return self.sequence(walker, element),
            _ if element.tag == tags::ICC_PROFILE => return self.profile(walker.value(element)?),
            _ if element.len.is_none_or(|len| len > LONGEST_VALUE) => return walker.skip(element),
            VR::OB | VR::OD | VR::OF | VR::OL | VR::OV | VR::OW | VR::UN => return walker.skip(element),
            VR::US | VR::SS => 2,
            VR::UL | VR::SL | VR::FL | VR::AT => 4,
            VR::UV | VR::SV | VR::FD => 8,
            _ => 1,
        };
        let value = walker.value(element)?;
        // The library would lose its place after part of a number.
        if !value.len().is_multiple_of(width) {
            let message = format!("{} bytes are not a whole number of {vr} values", value.len());
            return Err(element.blame(Error::malformed(message)));
        }
        if element.tag == tags::SPECIFIC_CHARACTER_SET {
            self.character_set = CharacterSet::named(&terms(value));
            return Ok(());
        }
        if !matches!(vr, VR::LO | VR::LT | VR::PN | VR::SH | VR::ST | VR::UC | VR::UT) {
            return self.value(element.tag, vr, value);
        }
        let text = self.character_set.decode(value, vr);
        self.value(element.tag, vr, text.as_bytes())
    }

    fn value(&mut self, tag: Tag, vr: VR, value: &[u8]) -> Result<()> {
        self.head(tag, Some(vr), value.len() as u32)?;
        self.bytes.extend(value);
        Ok(())
    }

    fn profile(&mut self, profile: &[u8]) -> Result<()> {
        limits::METADATA_BYTES.check((self.profile_bytes + profile.len()) as u64)?;
        self.head(tags::ICC_PROFILE, Some(VR::OB), profile.len() as u32)?;
        self.bytes.extend(profile);
        self.profile_bytes += profile.len();
        Ok(())
    }

    fn sequence(&mut self, walker: &mut Walker, sequence: &Element) -> Result<()> {
        self.head(sequence.tag, Some(VR::SQ), UNDEFINED)?;
        let mut wanted = true;
        walker.items(sequence, &mut |walker, item| {
            if !wanted {
                return walker.skip_item(item);
            }
            wanted = sequence.tag != tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE;
            self.item(walker, item)
        })?;
        self.head(SEQUENCE_END, None, 0)
    }

    fn item(&mut self, walker: &mut Walker, item: Scope) -> Result<()> {
        self.head(ITEM, None, UNDEFINED)?;
        // An item may name a character set of its own.
        let outer = self.character_set;
        while let Some(element) = walker.next(item)? {
            self.element(walker, &element)?;
        }
        self.character_set = outer;
        self.head(ITEM_END, None, 0)
    }

    fn head(&mut self, tag: Tag, vr: Option<VR>, len: u32) -> Result<()> {
        self.bytes.extend([tag.group(), tag.element()].map(u16::to_le_bytes).as_flattened());
        self.bytes.extend(vr.iter().flat_map(|vr| vr.to_bytes()));
        match vr.map(has_long_length) {
            Some(false) => self.bytes.extend((len as u16).to_le_bytes()),
            Some(true) => self.bytes.extend([0, 0].into_iter().chain(len.to_le_bytes())),
            None => self.bytes.extend(len.to_le_bytes()),
        }
        limits::DICOM_HEADER.check((self.bytes.len() - self.profile_bytes) as u64)
    }
}
