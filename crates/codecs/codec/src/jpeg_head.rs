//! The header of a JPEG that is too large to decode whole, and whose restart intervals serve as tiles.

use slidegate_core::{Error, MARKER_BYTES, Result, Size, restart_number};

use crate::JpegScan;
use crate::jpeg_header::{self, ADOBE, END_OF_IMAGE, JFIF, START_OF_IMAGE, START_OF_SCAN, corrupt};
use crate::jpeg_scan::{HUFFMAN, QUANTISATION};

/// What a sequential JPEG says of itself before its data.
#[derive(Clone, Debug)]
pub struct JpegHead {
    /// The stated size. A side over 65,535 cannot be stated.
    pub size: Size,
    /// The number of components.
    pub components: usize,
    /// The pixels of a coding unit.
    pub unit: Size,
    /// Coding units from one restart marker to the next, or 0.
    pub restart_interval: u32,
    /// The header's length.
    pub len: usize,
    /// The segments that decoding an interval needs, between a start and an end marker.
    tables: Vec<u8>,
    /// Where the height and the width are in `tables`.
    size_at: usize,
}

impl JpegHead {
    /// Reads the header that `bytes` start with. A JPEG of another kind gives `CodecUnsupported` or `Unsupported`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        jpeg_header::check_start(bytes)?;
        let (mut at, mut tables, mut size_at, mut marker) = (MARKER_BYTES, START_OF_IMAGE.to_vec(), 0, 0);
        while marker != START_OF_SCAN {
            let start = at;
            let (name, body) = jpeg_header::segment(bytes, &mut at)?;
            marker = name;
            let is_frame = matches!(marker, 0xC0..=0xCF) && marker != HUFFMAN;
            if is_frame || matches!(marker, JFIF | ADOBE | QUANTISATION | HUFFMAN | START_OF_SCAN) {
                tables.extend_from_slice(&bytes[start..at]);
            }
            if is_frame {
                size_at = tables.len() - body.len() + 1;
            }
        }
        tables.extend(END_OF_IMAGE);
        let header = jpeg_header::parse(&tables)?;
        let scan = JpegScan::parse(bytes)?;
        let unit = Size::new(8 * scan.components[0].across, 8 * scan.components[0].down);
        let (size, components, restart_interval) = (header.size, header.components, scan.restart_interval);
        Ok(Self { size, components, unit, restart_interval, len: at, tables, size_at })
    }

    /// The `jpeg_tables` under which each interval is a JPEG of `width` pixels and one coding unit's height.
    pub fn interval_tables(&self, width: u16) -> Vec<u8> {
        let mut tables = self.tables.clone();
        let size = [self.unit.height as u16, width].map(u16::to_be_bytes);
        tables[self.size_at..][..4].copy_from_slice(size.as_flattened());
        tables
    }
}

/// Makes an interval's stored bytes look like an abbreviated JPEG. `room` has space for a marker after them.
pub(crate) fn frame_interval(room: &mut [u8], is_first: bool) -> Result<()> {
    if !is_first && restart_number(room).is_none() {
        return Err(corrupt("the tile does not start at a restart marker"));
    }
    let too_short = || Error::malformed("the restart interval is empty");
    let (stored, end) = room.split_last_chunk_mut().ok_or_else(too_short)?;
    *end = END_OF_IMAGE;
    // The last interval has the JPEG's own end marker, and some encoders put a restart marker before that.
    if let [.., 0xFF, restart @ 0xD0..=0xD7, 0xFF, 0xD9] = stored {
        *restart = END_OF_IMAGE[1];
    }
    *stored.first_chunk_mut().ok_or_else(too_short)? = START_OF_IMAGE;
    Ok(())
}
