//! Writes small instances element by element, so that a test can make any of them wrong. Frames hold no
//! real pixels.

use std::collections::BTreeMap;

use dicom_core::Tag;
use dicom_dictionary_std::{tags, uids};

const UNDEFINED: u32 = u32::MAX;

#[derive(Clone)]
enum Value {
    Bytes(&'static [u8; 2], Vec<u8>),
    Items(Vec<DataSet>),
    /// A whole element, written as it is.
    Raw(Vec<u8>),
}

#[derive(Clone, Default)]
pub struct DataSet(BTreeMap<Tag, Value>);

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub implicit: bool,
    /// Sequences and items state their lengths instead of ending in delimiters.
    pub lengths: bool,
}

/// An element's header; that of an item or in implicit VR has no `vr`.
pub fn head(tag: Tag, vr: Option<&[u8; 2]>, len: u32) -> Vec<u8> {
    let tag = [tag.0.to_le_bytes(), tag.1.to_le_bytes()].concat();
    match vr {
        None => [&tag[..], &len.to_le_bytes()].concat(),
        Some(vr @ (b"OB" | b"OV" | b"SQ" | b"UN")) => [&tag[..], vr, &[0, 0], &len.to_le_bytes()].concat(),
        Some(vr) => [&tag[..], vr, &(len as u16).to_le_bytes()].concat(),
    }
}

pub fn marker(element: u16, len: u32) -> Vec<u8> {
    head(Tag(0xFFFE, element), None, len)
}

impl DataSet {
    pub fn bytes(mut self, tag: Tag, vr: &'static [u8; 2], bytes: &[u8]) -> Self {
        self.0.insert(tag, Value::Bytes(vr, bytes.to_vec()));
        self
    }

    pub fn text(self, tag: Tag, vr: &'static [u8; 2], text: impl ToString) -> Self {
        let mut bytes = text.to_string().into_bytes();
        bytes.resize(bytes.len().next_multiple_of(2), if vr == b"UI" { 0 } else { b' ' });
        self.bytes(tag, vr, &bytes)
    }

    pub fn short(self, tag: Tag, value: u16) -> Self {
        self.bytes(tag, b"US", &value.to_le_bytes())
    }

    pub fn long(self, tag: Tag, value: u32) -> Self {
        self.bytes(tag, b"UL", &value.to_le_bytes())
    }

    pub fn items(mut self, tag: Tag, items: impl IntoIterator<Item = DataSet>) -> Self {
        self.0.insert(tag, Value::Items(items.into_iter().collect()));
        self
    }

    pub fn raw(mut self, tag: Tag, element: Vec<u8>) -> Self {
        self.0.insert(tag, Value::Raw(element));
        self
    }

    pub fn without(mut self, tag: Tag) -> Self {
        self.0.remove(&tag);
        self
    }

    /// This data set as an item of a sequence.
    pub fn item(&self, style: Style) -> Vec<u8> {
        let body = self.encode(style);
        match style.lengths {
            true => [marker(0xE000, body.len() as u32), body].concat(),
            false => [marker(0xE000, UNDEFINED), body, marker(0xE00D, 0)].concat(),
        }
    }

    fn encode(&self, style: Style) -> Vec<u8> {
        let head = |tag, vr, len| head(tag, Some(vr).filter(|_| !style.implicit), len);
        let element = |(&tag, value): (&Tag, &Value)| match value {
            Value::Raw(bytes) => bytes.clone(),
            Value::Bytes(vr, bytes) => [head(tag, *vr, bytes.len() as u32), bytes.clone()].concat(),
            Value::Items(items) => {
                let body: Vec<u8> = items.iter().flat_map(|item| item.item(style)).collect();
                match style.lengths {
                    true => [head(tag, b"SQ", body.len() as u32), body].concat(),
                    false => [head(tag, b"SQ", UNDEFINED), body, marker(0xE0DD, 0)].concat(),
                }
            }
        };
        self.0.iter().map(element).collect::<Vec<_>>().concat()
    }

    /// A whole file in JPEG baseline.
    pub fn file(&self) -> Vec<u8> {
        self.file_in(uids::JPEG_BASELINE8_BIT, false)
    }

    pub fn file_in(&self, syntax: &str, lengths: bool) -> Vec<u8> {
        let mut meta = DataSet::default().text(tags::TRANSFER_SYNTAX_UID, b"UI", syntax);
        meta.0.insert(tags::MEDIA_STORAGE_SOP_CLASS_UID, self.0[&tags::SOP_CLASS_UID].clone());
        let style = Style { implicit: syntax == uids::IMPLICIT_VR_LITTLE_ENDIAN, lengths };
        [vec![0; 128], b"DICM".to_vec(), meta.encode(Style::default()), self.encode(style)].concat()
    }

    /// A TILED_FULL level in tiles of 32 x 16, whose frames are [`frame`] 0, 1, 2 and so on.
    pub fn level(uid: &str, width: u32, height: u32) -> Self {
        let set = Self::default()
            .role("VOLUME")
            .text(tags::SOP_CLASS_UID, b"UI", uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE)
            .text(tags::SOP_INSTANCE_UID, b"UI", uid)
            .text(tags::SERIES_INSTANCE_UID, b"UI", "2.25.1")
            .text(tags::DIMENSION_ORGANIZATION_TYPE, b"CS", "TILED_FULL")
            .text(tags::PHOTOMETRIC_INTERPRETATION, b"CS", "RGB")
            .short(tags::SAMPLES_PER_PIXEL, 3)
            .short(tags::BITS_ALLOCATED, 8)
            .short(tags::COLUMNS, 32)
            .short(tags::ROWS, 16)
            .long(tags::TOTAL_PIXEL_MATRIX_COLUMNS, width)
            .long(tags::TOTAL_PIXEL_MATRIX_ROWS, height)
            .long(tags::TOTAL_PIXEL_MATRIX_FOCAL_PLANES, 1);
        set.spacing(0.064 / f64::from(width)).numbered(0..width.div_ceil(32) * height.div_ceil(16))
    }

    pub fn role(self, role: &str) -> Self {
        self.text(tags::IMAGE_TYPE, b"CS", format!("DERIVED\\PRIMARY\\{role}\\NONE"))
    }

    /// Pixels `x` millimetres wide and twice as high.
    pub fn spacing(self, x: f64) -> Self {
        let measures = Self::default().text(tags::PIXEL_SPACING, b"DS", format!("{:.8}\\{x:.8}", 2.0 * x));
        let groups = Self::default().items(tags::PIXEL_MEASURES_SEQUENCE, [measures]);
        self.items(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE, [groups])
    }

    pub fn numbered(self, numbers: std::ops::Range<u32>) -> Self {
        self.frames(&numbers.map(frame).collect::<Vec<_>>(), usize::MAX, Table::Empty)
    }

    /// Encapsulates `frames` in fragments of at most `fragment` bytes.
    pub fn frames(mut self, frames: &[Vec<u8>], fragment: usize, table: Table) -> Self {
        let (mut offsets, mut data) = (Vec::new(), Vec::new());
        for frame in frames {
            offsets.push(data.len() as u64);
            for fragment in frame.chunks(fragment).chain(frame.is_empty().then_some(&[][..])) {
                data.extend([&marker(0xE000, fragment.len() as u32), fragment].concat());
            }
        }
        let basic: Vec<u8> = match table {
            Table::Empty => Vec::new(),
            Table::Basic => offsets.iter().flat_map(|&offset| (offset as u32).to_le_bytes()).collect(),
            Table::Given(offsets) => offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect(),
            Table::Extended => {
                let table: Vec<u8> = offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect();
                self = self.bytes(tags::EXTENDED_OFFSET_TABLE, b"OV", &table);
                Vec::new()
            }
        };
        let start =
            [head(tags::PIXEL_DATA, Some(b"OB"), UNDEFINED), marker(0xE000, basic.len() as u32)].concat();
        let element = [start, basic, data, marker(0xE0DD, 0)].concat();
        self.text(tags::NUMBER_OF_FRAMES, b"IS", frames.len()).raw(tags::PIXEL_DATA, element)
    }

    /// Makes it TILED_SPARSE, with a numbered frame for each of `positions`.
    pub fn sparse(self, positions: &[DataSet]) -> Self {
        self.text(tags::DIMENSION_ORGANIZATION_TYPE, b"CS", "TILED_SPARSE")
            .items(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE, positions.to_vec())
            .numbered(0..positions.len() as u32)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Table {
    Empty,
    Basic,
    Extended,
    Given(&'static [u32]),
}

/// A JPEG start marker, then text that tells the frames apart.
pub fn frame(number: u32) -> Vec<u8> {
    [&[0xFF, 0xD8, 0xFF, 0xE0], format!("frame {number:06}").as_bytes()].concat()
}

/// The per-frame item of a frame whose first pixel is at `column` and `row`, counted from 1.
pub fn position(column: i32, row: i32, z: f64, optical_path: &str) -> DataSet {
    let place = DataSet::default()
        .text(tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, b"DS", "20.123456")
        .text(tags::Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, b"DS", "40.123456")
        .text(tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, b"DS", z)
        .bytes(tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, b"SL", &column.to_le_bytes())
        .bytes(tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, b"SL", &row.to_le_bytes());
    DataSet::default()
        .items(
            tags::FRAME_CONTENT_SEQUENCE,
            [DataSet::default().bytes(tags::DIMENSION_INDEX_VALUES, b"UL", &[1; 8])],
        )
        .items(tags::OPTICAL_PATH_IDENTIFICATION_SEQUENCE, [path(optical_path)])
        .items(tags::PLANE_POSITION_SLIDE_SEQUENCE, [place])
}

pub fn path(identifier: &str) -> DataSet {
    DataSet::default().text(tags::OPTICAL_PATH_IDENTIFIER, b"SH", identifier)
}
