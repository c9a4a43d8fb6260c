//! Finds each frame's bytes in PixelData: by arithmetic, by an offset table, by the tags of a file that is a TIFF
//! too, or by one scan over item headers.

use slidegate_core::{Compression, Encoding, Error, Extent, Result, Source, limits, memory};

use crate::instance::Instance;
use crate::walk::{ITEM, SEQUENCE_END, UNDEFINED, tag_and_length};

const ITEM_HEADER: u64 = 8;
/// The most that is kept for each frame while the index is built.
const INDEX_BYTES: u64 = 64;
const JPEG_START: &[u8] = &[0xFF, 0xD8, 0xFF];
const CODESTREAM_START: &[u8] = &[0xFF, 0x4F, 0xFF, 0x51];
/// Ends a JPEG stream and a JPEG 2000 one alike.
const END_MARKER: [u8; 2] = [0xFF, 0xD9];
const JP2_START: &[u8] = b"\0\0\0\x0CjP  ";

/// An extent for each stream of each frame, in source 0. Those of encapsulated frames need [`unframe`].
pub(crate) fn locate(
    instance: &Instance,
    encoding: &Encoding,
    warnings: &mut Vec<String>,
) -> Result<Vec<Extent>> {
    let (frames, size) = (u64::from(instance.frames), instance.source.size());
    let extents = match (encoding.compression, instance.header.pixel_data.len) {
        (Compression::None, Some(len)) => native(instance, encoding, len)?,
        (Compression::None, None) => {
            return Err(Error::malformed("it is encapsulated, but the transfer syntax is uncompressed"));
        }
        (_, Some(_)) => {
            return Err(Error::malformed("the transfer syntax is compressed, but it is not encapsulated"));
        }
        (compression, None) => encapsulated(instance, compression, warnings)?,
    };
    let count = |test: &dyn Fn(&Extent) -> bool| {
        extents.chunks(encoding.streams()).filter(|frame| frame.iter().any(test)).count()
    };
    let cut_off = count(&|extent| extent.offset.saturating_add(extent.len.into()) > size);
    if cut_off > 0 {
        warnings.push(format!(
            "the file is truncated: {cut_off} of {frames} frames lie past its end, and reading them fails"
        ));
    }
    let empty = count(&|extent| extent.len == 0);
    if empty > 0 {
        warnings.push(format!("{empty} of {frames} frames have zero length, and count as absent"));
    }
    Ok(extents)
}

/// Keeps a false NumberOfFrames from sizing the index.
fn check_room(instance: &Instance, least_frame_bytes: u64) -> Result<()> {
    let (frames, size) = (u64::from(instance.frames), instance.source.size());
    if frames * least_frame_bytes <= size {
        return memory::ask(frames * INDEX_BYTES);
    }
    Err(Error::malformed(format!("the file is truncated: {size} bytes cannot hold {frames} frames")))
}

fn native(instance: &Instance, encoding: &Encoding, len: u32) -> Result<Vec<Extent>> {
    let streams = u64::from(instance.frames) * encoding.streams() as u64;
    let stream_len = instance.tile.pixels() * (encoding.samples() / encoding.streams()) as u64;
    let needed = streams * stream_len;
    // More than the padding byte means that the frames are not the size that the header says.
    if !(needed..=needed + 1).contains(&len.into()) {
        let (frames, tile) = (instance.frames, instance.tile);
        return Err(Error::malformed(format!(
            "it has {len} bytes, but {frames} frames of {tile} need {needed}"
        )));
    }
    check_room(instance, (stream_len * encoding.streams() as u64).min(ITEM_HEADER))?;
    let start = instance.header.pixel_data.offset;
    Ok((0..streams)
        .map(|at| Extent { offset: start + at * stream_len, len: stream_len as u32, source: 0 })
        .collect())
}

fn encapsulated(
    instance: &Instance,
    compression: Compression,
    warnings: &mut Vec<String>,
) -> Result<Vec<Extent>> {
    check_room(instance, ITEM_HEADER)?;
    let (source, frames) = (&*instance.source, instance.frames as usize);
    let start = instance.header.pixel_data.offset;
    let basic_len = match item_at(source, start)? {
        Item::Fragment { len, .. } => len,
        Item::End => return Err(Error::malformed("it has no offset table item")),
        Item::CutOff => return Err(Error::malformed("the file is truncated before the offset table")),
    };
    let first = start + ITEM_HEADER + u64::from(basic_len);
    source.check_range(start + ITEM_HEADER, basic_len.into())?;

    let extended =
        instance.header.extended_offsets.map_or((0, 0), |table| (table.offset, table.len.unwrap_or(0)));
    let mut bounds = None;
    for (name, (offset, len), width) in
        [("extended", extended, 8), ("basic", (start + ITEM_HEADER, basic_len), 4)]
    {
        if len == 0 || bounds.is_some() {
            continue;
        }
        if len as usize == frames * width {
            let mut table = vec![0; len as usize];
            source.read_at(offset, &mut table)?;
            bounds = by_table(source, &table, width, first)?;
        }
        // A basic table wraps round, for one, when the pixel data passes 4 GB.
        if bounds.is_none() {
            warnings.push(format!("the {name} offset table does not match the frames, and is ignored"));
        }
    }
    if bounds.is_none() {
        bounds = by_tiff_tags(instance, first)?;
    }
    let bounds = match bounds {
        Some(bounds) => bounds,
        None => by_scan(source, first, frames, compression)?,
    };
    let extent = |pair: &[u64]| {
        let len = match pair[1] - pair[0] {
            ITEM_HEADER if pair[1] <= source.size() => 0,
            len => len.try_into().unwrap_or(u32::MAX),
        };
        Extent { offset: pair[0], len, source: 0 }
    };
    let mut extents: Vec<_> = bounds.windows(2).map(extent).collect();
    // Frames that were cut off must fail when they are read, not pass for absent.
    extents.resize(frames, Extent { offset: source.size(), len: ITEM_HEADER as u32, source: 0 });
    Ok(extents)
}

enum Item {
    /// `lead` is the start of its value, and runs on past a short one.
    Fragment {
        len: u32,
        lead: [u8; 8],
    },
    End,
    CutOff,
}

fn item_at(source: &Source, offset: u64) -> Result<Item> {
    let mut bytes = [[0; 8]; 2];
    let available = source.size().saturating_sub(offset).min(16);
    if available < ITEM_HEADER {
        return Ok(Item::CutOff);
    }
    source.read_at(offset, &mut bytes.as_flattened_mut()[..available as usize])?;
    match tag_and_length(&bytes[0]) {
        (ITEM, len) if len != UNDEFINED => Ok(Item::Fragment { len, lead: bytes[1] }),
        (SEQUENCE_END, _) => Ok(Item::End),
        _ => Err(Error::malformed(format!("there is no fragment at byte {offset}"))),
    }
}

/// Calls `visit` with the offset and lead of each fragment from `offset` on. Gives the end of the last one,
/// and whether the delimiter follows it.
fn walk_fragments(
    source: &Source,
    mut offset: u64,
    mut visit: impl FnMut(u64, &[u8]),
) -> Result<(u64, bool)> {
    let mut count = 0;
    loop {
        match item_at(source, offset)? {
            Item::Fragment { len, lead } => {
                visit(offset, &lead[..lead.len().min(len as usize)]);
                offset += ITEM_HEADER + u64::from(len);
            }
            Item::End => return Ok((offset, true)),
            Item::CutOff => return Ok((offset, false)),
        }
        count += 1;
        limits::TILE_COUNT.check(count)?;
    }
}

/// The start of each frame and the end of the last, unless the table is plainly wrong.
fn by_table(source: &Source, table: &[u8], width: usize, first: u64) -> Result<Option<Vec<u64>>> {
    let offset =
        |bytes: &[u8]| first.checked_add(bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)));
    let bounds: Option<Vec<u64>> = table.chunks_exact(width).map(offset).collect();
    match bounds.filter(|bounds| bounds[0] == first && bounds.is_sorted_by(|a, b| a < b)) {
        Some(starts) => with_end(source, starts),
        None => Ok(None),
    }
}

/// The same from a TIFF directory, whose tiles are the values of the fragments. It is used only if they follow
/// each other from the first fragment on, as a scan would find them.
fn by_tiff_tags(instance: &Instance, first: u64) -> Result<Option<Vec<u64>>> {
    let Some(mut tiles) = slidegate_tiff::first_tiles(&instance.source, instance.frames.into())? else {
        return Ok(None);
    };
    tiles.sort_unstable();
    let (mut starts, mut next) = (Vec::with_capacity(tiles.len()), first);
    for (offset, len) in tiles {
        if offset != next + ITEM_HEADER || len > u32::MAX.into() {
            return Ok(None);
        }
        starts.push(next);
        next = offset + len.next_multiple_of(2);
    }
    Ok(with_end(&instance.source, starts)?.filter(|bounds| bounds.last() == Some(&next)))
}

/// Adds the end of the last frame to the frames' starts, unless no fragment is where the last should be.
fn with_end(source: &Source, mut bounds: Vec<u64>) -> Result<Option<Vec<u64>>> {
    let last = bounds[bounds.len() - 1];
    match walk_fragments(source, last, |_, _| {}) {
        Ok((end, _)) if end > last => bounds.push(end),
        Ok((_, false)) => {}
        Err(error) if !error.is_bad_data() => return Err(error),
        Ok((_, true)) | Err(_) => return Ok(None),
    }
    Ok(Some(bounds))
}

/// Whether the fragment before the item at `offset` ends a stream, with or without a byte of padding.
fn follows_end_marker(source: &Source, offset: u64) -> Result<bool> {
    let mut tail = [0; 3];
    source.read_at(offset - 3, &mut tail)?;
    Ok(tail.starts_with(&END_MARKER) || tail.ends_with(&END_MARKER))
}

/// The start of each frame and the end of the last; fewer if the file is cut off.
fn by_scan(source: &Source, first: u64, frames: usize, compression: Compression) -> Result<Vec<u64>> {
    let (mut fragments, mut marked) = (Vec::new(), Vec::new());
    let mut mark = None;
    let (end, complete) = walk_fragments(source, first, |offset, lead| {
        // An RLE frame has no mark, and is never split.
        let mark = *mark.get_or_insert(match compression {
            Compression::Jpeg => JPEG_START,
            Compression::Jpeg2000 if lead == JP2_START => JP2_START,
            Compression::Jpeg2000 => CODESTREAM_START,
            _ => &[],
        });
        if offset == first || lead.is_empty() || lead.starts_with(mark) {
            marked.push(offset);
        }
        fragments.push(offset);
    })?;
    let mut bounds = match (fragments.len(), marked.len()) {
        (count, _) if count == frames && complete => fragments,
        (_, count) if count == frames => marked,
        (_, count) if count < frames && !complete => {
            // No total confirms these starts, and missing one would move every later frame to the wrong tile.
            // So from a frame that has lost its mark onwards, all count as cut off.
            for offset in fragments {
                if marked.binary_search(&offset).is_err() && follows_end_marker(source, offset)? {
                    marked.truncate(marked.partition_point(|&start| start < offset));
                    marked.push(offset);
                    return Ok(marked);
                }
            }
            marked
        }
        (count, starts) => {
            return Err(Error::malformed(format!(
                "NumberOfFrames is {frames}, but it holds {count} fragments, of which {starts} start a frame"
            )));
        }
    };
    bounds.push(end);
    Ok(bounds)
}

/// Joins a frame's fragments at the front of `bytes`, dropping their item headers.
pub(crate) fn unframe(bytes: &mut [u8]) -> Result<usize> {
    let (mut read, mut written) = (0, 0);
    while read < bytes.len() {
        let start = read + ITEM_HEADER as usize;
        match bytes.get(read..start).map(tag_and_length) {
            Some((ITEM, len)) if len as usize <= bytes.len() - start => {
                read = start + len as usize;
                bytes.copy_within(start..read, written);
                written += len as usize;
            }
            _ => {
                return Err(Error::malformed(format!(
                    "there is no whole fragment {read} bytes into the frame"
                )));
            }
        }
    }
    Ok(written)
}
