//! Steps through the elements of a little-endian data set by position, without building them.
//!
//! The readers of `dicom-object` allocate whatever length an element claims, recurse without a limit, and
//! read what they skip. This walk checks each length against the file, bounds the depth and seeks.

use std::fmt;

use dicom_core::dictionary::{DataDictionary, DataDictionaryEntry};
use dicom_core::{Tag, VR};
use dicom_dictionary_std::StandardDataDictionary;
use slidegate_core::{Error, Result, Source, limits};

pub(crate) const ITEM: Tag = Tag(0xFFFE, 0xE000);
pub(crate) const ITEM_END: Tag = Tag(0xFFFE, 0xE00D);
pub(crate) const SEQUENCE_END: Tag = Tag(0xFFFE, 0xE0DD);
pub(crate) const UNDEFINED: u32 = u32::MAX;
const WINDOW: u64 = 4096;

/// A tag, shown with its keyword.
pub(crate) struct NamedTag(pub Tag);

impl fmt::Display for NamedTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match StandardDataDictionary.by_tag(self.0) {
            Some(entry) => write!(f, "{} {}", entry.alias(), self.0),
            None => write!(f, "{}", self.0),
        }
    }
}

/// The tag and the 32-bit length in the first 8 bytes of an item or of an implicit-VR element.
pub(crate) fn tag_and_length(bytes: &[u8]) -> (Tag, u32) {
    let word = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
    (Tag(word(0), word(2)), u32::from(word(4)) | u32::from(word(6)) << 16)
}

/// Whether an explicit-VR element of this kind has a 32-bit length.
pub(crate) fn has_long_length(vr: VR) -> bool {
    use VR::*;
    matches!(vr, OB | OD | OF | OL | OV | OW | SQ | SV | UC | UN | UR | UT | UV)
}

/// A data set: a file's own, or a sequence item.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    /// `None` when a delimiter ends it.
    end: Option<u64>,
    implicit: bool,
    depth: u64,
}

impl Scope {
    /// The top level of `source`.
    pub fn top(source: &Source, implicit: bool) -> Self {
        Self { end: Some(source.size()), implicit, depth: 0 }
    }
}

/// An element's header.
#[derive(Clone, Copy)]
pub(crate) struct Element {
    pub tag: Tag,
    /// `UN` when the encoding does not tell it.
    pub vr: VR,
    /// Where the value starts.
    pub offset: u64,
    /// `None` when a delimiter ends it.
    pub len: Option<u32>,
    depth: u64,
}

impl Element {
    pub fn blame(&self, error: Error) -> Error {
        error.context(format!("{} at byte {}", NamedTag(self.tag), self.offset))
    }
}

pub(crate) struct Walker<'a> {
    source: &'a Source,
    /// The next byte to read.
    pub at: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> Walker<'a> {
    pub fn new(source: &'a Source, at: u64) -> Self {
        Self { source, at, window: Vec::new(), window_start: 0 }
    }

    fn take(&mut self, len: u64) -> Result<&[u8]> {
        if self.at < self.window_start || self.at + len > self.window_start + self.window.len() as u64 {
            self.source.check_range(self.at, len)?;
            self.window.resize(len.max(WINDOW).min(self.source.size() - self.at) as usize, 0);
            self.window_start = self.at;
            self.source.read_at(self.at, &mut self.window)?;
        }
        let start = (self.at - self.window_start) as usize;
        self.at += len;
        Ok(&self.window[start..start + len as usize])
    }

    /// The next element's header, or `None` at the end of `scope`. Follow it with [`Self::value`],
    /// [`Self::items`] or [`Self::skip`].
    pub fn next(&mut self, scope: Scope) -> Result<Option<Element>> {
        let start = self.at;
        let broken = |what: &str| Err(Error::malformed(format!("at byte {start}: {what}")));
        match scope.end {
            Some(end) if start == end => return Ok(None),
            Some(end) if start > end => return broken("an element has run past the end of its item"),
            _ => {}
        }
        let bytes = self.take(8)?;
        let (tag, wide) = tag_and_length(bytes);
        let (vr, len) = match VR::from_binary([bytes[4], bytes[5]]) {
            _ if tag == ITEM_END && scope.end.is_none() => return Ok(None),
            _ if tag.group() == ITEM.group() => return broken("an item tag stands where an element should"),
            // A download that stopped can leave gigabytes of zeros, which would pass for empty elements.
            _ if tag == Tag(0, 0) && wide == 0 => {
                return broken("the file holds only zeros here, as if truncated");
            }
            _ if scope.implicit => (VR::UN, wide),
            Some(vr) if has_long_length(vr) => {
                let bytes = self.take(4)?;
                (vr, u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))
            }
            Some(vr) => (vr, wide >> 16),
            None => return broken(&format!("{} has no valid value representation", NamedTag(tag))),
        };
        let len = Some(len).filter(|&len| len != UNDEFINED);
        Ok(Some(Element { tag, vr, offset: self.at, len, depth: scope.depth }))
    }

    /// The bytes of an element that is not a sequence.
    pub fn value(&mut self, element: &Element) -> Result<&[u8]> {
        let len = element.len.ok_or_else(|| element.blame(Error::malformed("its length is undefined")))?;
        self.check(element, len)?;
        limits::METADATA_BYTES.check(len.into()).map_err(|error| element.blame(error))?;
        self.at = element.offset;
        self.take(len.into())
    }

    /// A short value of ASCII text, without its padding.
    pub fn text(&mut self, element: &Element) -> Result<std::borrow::Cow<'_, str>> {
        let bytes = self.value(element)?;
        limits::NAME_BYTES.check(bytes.len() as u64).map_err(|error| element.blame(error))?;
        let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Ok(String::from_utf8_lossy(bytes[..end].trim_ascii()))
    }

    fn check(&self, element: &Element, len: u32) -> Result<()> {
        self.source.check_range(element.offset, len.into()).map_err(|error| element.blame(error))
    }

    /// Moves to the end of an element.
    pub fn skip(&mut self, element: &Element) -> Result<()> {
        match element.len {
            Some(len) => self.check(element, len).map(|()| self.at = element.offset + u64::from(len)),
            None => self.items(element, &mut Self::skip_item),
        }
    }

    /// Moves from the start of an item's data set to its end.
    pub fn skip_item(&mut self, item: Scope) -> Result<()> {
        match item.end {
            Some(end) => self.at = end,
            None => {
                while let Some(element) = self.next(item)? {
                    self.skip(&element)?;
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` at the start of each item of a sequence; it must move to that item's end.
    pub fn items(
        &mut self,
        sequence: &Element,
        visit: &mut dyn FnMut(&mut Self, Scope) -> Result<()>,
    ) -> Result<()> {
        let depth = sequence.depth + 1;
        limits::NESTING.check(depth).map_err(|error| sequence.blame(error))?;
        self.check(sequence, sequence.len.unwrap_or(0))?;
        let end = sequence.len.map(|len| sequence.offset + u64::from(len));
        self.at = sequence.offset;
        while end != Some(self.at) {
            let start = self.at;
            let broken = |what| Err(sequence.blame(Error::malformed(format!("{what} at byte {start}"))));
            if end.is_some_and(|end| start > end) {
                return broken("an item has run past the end of the sequence");
            }
            let (tag, len) = tag_and_length(self.take(8).map_err(|error| sequence.blame(error))?);
            match tag {
                SEQUENCE_END if end.is_none() => break,
                ITEM => {}
                _ => return broken("there is no item tag"),
            }
            let end = (len != UNDEFINED).then(|| self.at + u64::from(len));
            // The items of a sequence of unknown VR are in implicit VR, whatever the transfer syntax.
            visit(self, Scope { end, implicit: sequence.vr == VR::UN, depth })?;
        }
        Ok(())
    }
}
