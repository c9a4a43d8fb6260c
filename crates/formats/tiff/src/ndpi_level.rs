//! One stored level of an NDPI. It is a single JPEG, whose restart intervals serve as tiles where it has any.

use std::ops::Range;
use std::sync::Arc;

use slidegate_codec::JpegHead;
use slidegate_core::{
    ColourTag, Compression, Encoding, Error, ErrorKind, Extent, Restarts, Result, Size, TileIndex,
    TiledImage, limits, memory,
};
use tiff::tags::Tag;

use crate::encoding;
use crate::file::{Directory, unless_damaged};

/// Where each interval's data starts, counted from the start of the JPEG.
const INTERVAL_STARTS: Tag = Tag::Unknown(65426);
const INTERVAL_STARTS_HIGH: Tag = Tag::Unknown(65432);
/// A NanoZoomer states a side of 0 in the JPEG if it is longer than libjpeg allows.
const LONGEST_STATED_SIDE: u32 = 65_500;
/// A scanner's header takes under a kilobyte.
const USUAL_HEADER_BYTES: u64 = 4096;
/// A JPEG with no intervals and more pixels than this is kept once it is decoded.
const LARGEST_PLAIN_TILE: u64 = 1 << 24;

/// Oddities are added to `warnings`.
pub(crate) fn read(directory: &Directory, warnings: &mut Vec<String>) -> Result<TiledImage> {
    let compression = encoding::compression(directory.integer(Tag::Compression)?.unwrap_or(1))?;
    let (size, strips) = (directory.size()?, directory.count(Tag::StripOffsets));
    if strips > size.height.into() {
        let message = format!("it claims {strips} values, for an image of {} rows", size.height);
        return Err(directory.blame(Tag::StripOffsets, Error::malformed(message)));
    }
    if compression != Compression::Jpeg || strips != 1 {
        return Err(Error::unsupported("an NDPI level that is not one JPEG"));
    }
    let bytes = strip(directory)?;
    let head = head(directory, &bytes).map_err(|error| error.context(directory))?;
    let agrees = |stated: u32, side: u32| stated == side || side > LONGEST_STATED_SIDE;
    if !agrees(head.size.width, size.width) || !agrees(head.size.height, size.height) {
        return Err(Error::unsupported(format!("a JPEG of {} pixels in an image of {size}", head.size)));
    }
    let colour = if head.components == 1 { ColourTag::Grey } else { ColourTag::YCbCr };
    let mut encoding = Encoding::new(Compression::Jpeg, colour);
    let width = interval_width(&head, size);
    let tile = width.map_or(size, |width| Size::new(width.into(), head.unit.height));
    if width.is_none() && (size != head.size || size.pixels() > limits::TILE_PIXELS.most) {
        return Err(Error::unsupported(format!(
            "a JPEG of {size} pixels with no restart marker after each row"
        )));
    }
    let grid = TiledImage::grid_for(size, tile)?;
    let index = match width {
        Some(width) => {
            encoding.jpeg_tables = head.interval_tables(width);
            TileIndex::Restarts(Arc::new(restarts(directory, &bytes, &head, grid.pixels(), warnings)?))
        }
        None => {
            encoding.wide_strips = size.pixels() > LARGEST_PLAIN_TILE;
            let len = (bytes.end - bytes.start).try_into().unwrap_or(u32::MAX);
            TileIndex::Dense(vec![Extent { offset: bytes.start, len, source: 0 }])
        }
    };
    Ok(TiledImage {
        size,
        tile,
        grid,
        encoding,
        sources: vec![Arc::clone(&directory.file.source)],
        index,
        unframe: None,
        id: (0, 0),
        rebuild_from: None,
        areas: Vec::new(),
    })
}

fn strip(directory: &Directory) -> Result<Range<u64>> {
    let value =
        |tag| directory.integer(tag)?.ok_or_else(|| directory.blame(tag, Error::malformed("it is missing")));
    let (offset, len) = (value(Tag::StripOffsets)?, value(Tag::StripByteCounts)?);
    directory.file.source.check_range(offset, len).map_err(|error| error.context(directory))?;
    Ok(offset..offset + len)
}

fn head(directory: &Directory, jpeg: &Range<u64>) -> Result<JpegHead> {
    let parse_first = |len: u64| {
        let mut bytes = memory::zeroed(len.min(jpeg.end - jpeg.start) as usize)?;
        directory.file.source.read_at(jpeg.start, &mut bytes)?;
        JpegHead::parse(&bytes)
    };
    match parse_first(USUAL_HEADER_BYTES) {
        Err(error) if error.kind() == ErrorKind::Malformed => parse_first(limits::JPEG_TABLES.most),
        parsed => parsed,
    }
    .map_err(
        |error| if error.kind() == ErrorKind::CodecUnsupported { Error::unsupported(error) } else { error },
    )
}

/// The pixels across an interval, if each row of coding units is a whole number of them.
fn interval_width(head: &JpegHead, size: Size) -> Option<u16> {
    let fills_rows = head.restart_interval > 0
        && size.width.div_ceil(head.unit.width).is_multiple_of(head.restart_interval);
    (head.restart_interval * head.unit.width).try_into().ok().filter(|_| fills_rows)
}

fn restarts(
    directory: &Directory,
    jpeg: &Range<u64>,
    head: &JpegHead,
    count: u64,
    warnings: &mut Vec<String>,
) -> Result<Restarts> {
    let data = jpeg.start + head.len as u64..jpeg.end;
    let mut restarts = Restarts::new(Arc::clone(&directory.file.source), data, count)
        .map_err(|error| error.context(directory))?;
    let hints = unless_damaged(hints(directory, jpeg.start, count))?.unwrap_or_default();
    if !restarts.take_hints(&hints) && count > 1 {
        warnings.push(
            "its restart offsets are missing or wrong, so its first read searches all of it".to_owned(),
        );
    }
    Ok(restarts)
}

/// Where the file says that each interval's data starts; nothing, unless it lists `count` of them.
fn hints(directory: &Directory, jpeg_start: u64, count: u64) -> Result<Vec<u64>> {
    let listed = |tag| if directory.count(tag) == count { directory.table(tag) } else { Ok(Vec::new()) };
    let (mut starts, high_halves) = (listed(INTERVAL_STARTS)?, listed(INTERVAL_STARTS_HIGH)?);
    let (mut last_low, mut wraps) = (0, 0);
    for (interval, start) in starts.iter_mut().enumerate() {
        // Without high halves, the offsets start again from zero at every 4 GB.
        wraps += u64::from(*start < last_low);
        last_low = *start;
        let high = high_halves.get(interval).copied().unwrap_or(wraps);
        *start = jpeg_start.saturating_add(*start | high << 32);
    }
    Ok(starts)
}
