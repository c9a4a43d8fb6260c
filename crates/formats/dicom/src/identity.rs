//! Reads just enough of a file to tell whether it is a whole-slide instance, and of which series.

use dicom_dictionary_std::{tags, uids};
use slidegate_core::{Error, Result, Source};

use crate::encoding;
use crate::walk::{NamedTag, Scope, Walker};

pub(crate) const MARK_OFFSET: u64 = 128;

/// What an instance is for, from the third value of ImageType.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Level,
    Associated(&'static str),
    Unknown(String),
}

pub(crate) struct Identity {
    pub syntax: String,
    /// Where the data set starts, after the file meta group.
    pub start: u64,
    pub series: String,
    /// Empty if it is missing.
    pub instance: String,
    pub role: Role,
}

impl Identity {
    pub fn scope(&self, source: &Source) -> Scope {
        Scope::top(source, self.syntax == uids::IMPLICIT_VR_LITTLE_ENDIAN)
    }
}

pub(crate) fn has_mark(source: &Source) -> Result<bool> {
    let mut mark = [0; 4];
    if source.size() >= MARK_OFFSET + 4 {
        source.read_at(MARK_OFFSET, &mut mark)?;
    }
    Ok(&mark == b"DICM")
}

/// Whether a file with no mark can be what is left of an instance: it ends before the mark, in a preamble of
/// zeros or of a TIFF header, or it starts with the zeros that a download reserved.
pub(crate) fn is_stub(source: &Source) -> Result<bool> {
    let start = &mut [0; MARK_OFFSET as usize][..source.size().min(MARK_OFFSET) as usize];
    source.read_at(0, start)?;
    let cut_tiff = source.size() < MARK_OFFSET + 4 && (start.starts_with(b"II") || start.starts_with(b"MM"));
    Ok(cut_tiff || start.iter().all(|&byte| byte == 0))
}

/// A file's SOP class; empty if it is not DICOM. A damaged file that gets as far as naming its class has that class,
/// so that its damage is reported.
pub(crate) fn class(source: &Source) -> Result<String> {
    let mut class = String::new();
    if !has_mark(source)? {
        return Ok(class);
    }
    match scan(source, &mut class) {
        Err(error) if !error.is_bad_data() => Err(error),
        _ => Ok(class),
    }
}

/// Reads a file that has the mark. `None` for anything but a whole-slide instance.
pub(crate) fn read(source: &Source) -> Result<Option<Identity>> {
    scan(source, &mut String::new())
}

fn scan(source: &Source, class: &mut String) -> Result<Option<Identity>> {
    let mut identity = Identity {
        syntax: String::new(),
        start: 0,
        series: String::new(),
        instance: String::new(),
        role: Role::Unknown(String::new()),
    };
    let missing = |tag| Err(Error::malformed(format!("{} is missing", NamedTag(tag))));
    let is_other = |class: &str| class != uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE;

    // The meta group ends where the group number changes; its own length element is often wrong.
    let mut walker = Walker::new(source, MARK_OFFSET + 4);
    let mut group = [0; 2];
    while source.read_at(walker.at, &mut group).map(|()| group == [2, 0])? {
        let Some(element) = walker.next(Scope::top(source, false))? else { break };
        match element.tag {
            tags::MEDIA_STORAGE_SOP_CLASS_UID => *class = walker.text(&element)?.into_owned(),
            tags::TRANSFER_SYNTAX_UID => identity.syntax = walker.text(&element)?.into_owned(),
            _ => walker.skip(&element)?,
        }
        if !class.is_empty() && is_other(class) {
            return Ok(None);
        }
    }
    if identity.syntax.is_empty() {
        return missing(tags::TRANSFER_SYNTAX_UID);
    }
    encoding::refuse_unwalkable(&identity.syntax)?;
    identity.start = walker.at;

    while identity.series.is_empty() {
        let Some(element) = walker.next(identity.scope(source))? else {
            return Err(Error::malformed("the file is truncated before its SeriesInstanceUID"));
        };
        match element.tag {
            tags::IMAGE_TYPE => identity.role = role(&walker.text(&element)?),
            tags::SOP_CLASS_UID if class.is_empty() => *class = walker.text(&element)?.into_owned(),
            tags::SOP_INSTANCE_UID => identity.instance = walker.text(&element)?.into_owned(),
            tags::SERIES_INSTANCE_UID => identity.series = walker.text(&element)?.into_owned(),
            tag if tag > tags::SERIES_INSTANCE_UID && is_other(class) => break,
            tag if tag > tags::SERIES_INSTANCE_UID => return missing(tags::SERIES_INSTANCE_UID),
            _ => walker.skip(&element)?,
        }
    }
    Ok((!is_other(class)).then_some(identity))
}

/// Only the third value is looked at: converters write `DERIVED` for the first, and wsic `ORGINAL`.
fn role(image_type: &str) -> Role {
    match image_type.split('\\').nth(2).map(str::trim) {
        Some("VOLUME") => Role::Level,
        Some("LABEL") => Role::Associated("label"),
        Some("OVERVIEW") => Role::Associated("macro"),
        Some("THUMBNAIL") => Role::Associated("thumbnail"),
        _ => Role::Unknown(image_type.to_owned()),
    }
}
