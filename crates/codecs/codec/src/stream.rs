//! Loads one tile's stream as a self-contained run of bytes, and says what it is.

use slidegate_core::{
    Alpha, Codec, ColourTag, Compression, Depth, Encoding, Error, MARKER_BYTES, Result, Size, TiledImage,
    memory,
};

use crate::colour::{self, Colour, Evidence};
use crate::header::{Header, Sampling, TileHeader};
use crate::{Layout, Rows, jpeg_head, jpeg_header, jpeg2000_header};

/// How much of the shared JPEG tables stands in front of a tile's own bytes. The tables lose their end
/// marker and overwrite the tile's start marker, so joining the two moves no tile byte.
pub(crate) fn tables_lead(image: &TiledImage) -> usize {
    match image.encoding.compression {
        Compression::Jpeg => image.encoding.jpeg_tables.len().saturating_sub(4),
        _ => 0,
    }
}

/// The room after a tile's own bytes. A restart interval needs an end marker there.
pub(crate) fn trail(image: &TiledImage) -> usize {
    if image.is_in_intervals() { MARKER_BYTES } else { 0 }
}

/// The room that [`load_stream`] needs.
pub fn stream_room(image: &TiledImage, tile: u64, stream: usize) -> Result<usize> {
    Ok(tables_lead(image) + image.stored_len(tile, stream)? + trail(image))
}

/// Reads a stream into `buffer`, and then does what [`prepare_stream`] does.
pub fn load_stream(image: &TiledImage, tile: u64, stream: usize, buffer: &mut [u8]) -> Result<TileHeader> {
    let extent = image.checked_extent(tile, stream)?;
    let (lead, len) = (tables_lead(image), extent.len as usize);
    // Another thread may have corrected a restart interval's place since the room was measured.
    let misplaced = || Error::malformed("the tile is not where the file says");
    let room = buffer.get_mut(..lead + len + trail(image)).ok_or_else(misplaced)?;
    image.sources[extent.source as usize].read_at(extent.offset, &mut room[lead..lead + len])?;
    prepare_stream(image, tile, room)
}

/// Brings a fetched stream to the plainest form that any decoder takes, joined to shared tables and without
/// boxes or comments, and checks its header against the image. `buffer` is exactly the stream's room.
pub fn prepare_stream(image: &TiledImage, tile: u64, buffer: &mut [u8]) -> Result<TileHeader> {
    let len = join_tables(image, tile, buffer)?;
    let mut stream = inspect(image, tile, &buffer[..len])?;
    check_length(stream.codec, len, stream.samples())?;
    if image.encoding.compression == Compression::Jpeg2000 {
        stream.bytes.start += jpeg2000_header::drop_comments(&mut buffer[stream.bytes.clone()])?;
    }
    Ok(stream)
}

/// Whether an image's samples are stored as they are, so that any row can be read by itself.
pub fn is_plain(image: &TiledImage) -> bool {
    let Encoding { compression, predictor, depth, .. } = image.encoding;
    compression == Compression::None && !predictor && depth == Depth::Eight && image.unframe.is_none()
}

/// The layout of each stream of a tile of a plain image.
pub fn plain_layout(image: &TiledImage, tile: u64) -> Result<Layout> {
    let TileHeader { size, components, colour, .. } = inspect(image, tile, &[])?;
    let layout = Layout::interleaved(size, components, colour, image.encoding.alpha);
    for stream in 0..image.encoding.streams() {
        check_length(Codec::Uncompressed, image.stored_len(tile, stream)?, layout.len as u64)?;
    }
    Ok(layout)
}

/// Refuses `len` bytes that could not hold `samples` even at the codec's best, before room is made for them.
pub(crate) fn check_length(codec: Codec, len: usize, samples: u64) -> Result<()> {
    let most_samples_a_byte = match codec {
        Codec::Uncompressed => 1,
        Codec::RunLength => 64,
        // One bit for each block of 8 x 8.
        Codec::Jpeg => 512,
        Codec::Deflate => 1032,
        Codec::Lzw => 4096,
        // Four bytes for a block of 128 KiB.
        Codec::Zstd => 32768,
        // Deflate, over one bit for each pixel of a palette.
        Codec::Png => 1032 * 32,
        _ => return Ok(()),
    };
    if samples.div_ceil(most_samples_a_byte) <= len as u64 {
        return Ok(());
    }
    Err(Error::malformed(format!("the {codec} data is truncated: {len} bytes cannot hold {samples} samples")))
}

/// Unframes the stream that was fetched into its room, puts the shared tables in front, and gives its length.
pub(crate) fn join_tables(image: &TiledImage, tile: u64, buffer: &mut [u8]) -> Result<usize> {
    let lead = tables_lead(image);
    if image.is_in_intervals() {
        jpeg_head::frame_interval(&mut buffer[lead..], tile == 0)?;
    }
    let len = lead + image.unframed_len(&mut buffer[lead..])?;
    if lead > 0 {
        jpeg_header::check_start(&buffer[lead..len])?;
        buffer[..lead + 2].copy_from_slice(&image.encoding.jpeg_tables[..lead + 2]);
    }
    Ok(len)
}

pub(crate) fn inspect(image: &TiledImage, tile: u64, bytes: &[u8]) -> Result<TileHeader> {
    let encoding = &image.encoding;
    let visible = image.visible(tile);
    let expected = encoding.samples() / encoding.streams();
    let plain = |codec| Header {
        codec,
        size: Size::new(image.tile.width, visible.height),
        components: expected,
        sampling: Sampling::FULL,
        evidence: if expected < 3 { Evidence::OneComponent } else { Evidence::Nothing },
        lossless: true,
        bytes: 0..bytes.len(),
    };
    // The header of such a stream is checked as it is decoded, and only its visible part is kept.
    let picture = |codec, lossless| Header { size: visible, lossless, ..plain(codec) };
    let header = match encoding.compression {
        Compression::Jpeg => jpeg_header::parse(bytes)?,
        Compression::Jpeg2000 => jpeg2000_header::parse(bytes)?,
        Compression::None => plain(Codec::Uncompressed),
        Compression::Lzw => plain(Codec::Lzw),
        Compression::Deflate => plain(Codec::Deflate),
        Compression::PackBits | Compression::DicomRle => plain(Codec::RunLength),
        Compression::Zstd => plain(Codec::Zstd),
        Compression::Png => picture(Codec::Png, true),
        Compression::JpegLs => picture(Codec::JpegLs, true),
        Compression::WebP => picture(Codec::Webp, false),
        Compression::JpegXl => picture(Codec::JpegXl, false),
    };
    let Header { codec, size: stored, components, sampling, lossless, .. } = header;
    let size =
        Size::new(stored.width.div_ceil(encoding.reduction), stored.height.div_ceil(encoding.reduction));
    let fits = |side: fn(Size) -> u32| (side(visible)..=side(image.tile)).contains(&side(size));
    if !fits(|size| size.width) || !fits(|size| size.height) {
        return Err(Error::malformed(format!(
            "the stream holds {size} pixels, but a tile is {}",
            image.tile
        )));
    }
    let counted = match encoding.planar {
        true => components == 1,
        false => matches!((components, encoding.alpha), (1 | 3, Alpha::None)) || components == expected,
    };
    if !counted {
        return Err(Error::unsupported(format!(
            "a stream of {components} components, where {expected} are declared"
        )));
    }
    let evidence = match encoding.colour {
        ColourTag::Grey | ColourTag::InvertedGrey => header.evidence,
        _ if encoding.planar => Evidence::Nothing,
        _ => header.evidence,
    };
    let (colour, overruled) = match colour::sign_of_libvips(evidence).filter(|_| encoding.may_be_libvips) {
        Some(sign) => (Colour::YCbCr, Some(sign)),
        None => colour::decide(evidence, encoding.colour)?,
    };
    let warning = overruled.map(|why| {
        let tag = colour::tag_name(encoding.colour);
        format!("the tiles are tagged {tag}, but their {codec} stream has {why}; they are read as {colour:?}")
    });
    let (block_sides, bytes) = ([8; 4], header.bytes);
    let whole = TileHeader {
        codec,
        size: stored,
        components,
        sampling,
        block_sides,
        colour,
        lossless,
        rows: Rows::of(image, size, components),
        warning,
        bytes,
    };
    Ok(if encoding.reduction == 1 { whole } else { whole.reduced(encoding.reduction) })
}

/// The first readable stream among an image's first few stored tiles, or `None` if it stores no tile.
pub fn survey(image: &TiledImage) -> Result<Option<TileHeader>> {
    let mut found = Ok(None);
    for tile in image.stored_tiles().take(8) {
        let load = |room| load_stream(image, tile, 0, &mut memory::zeroed(room)?);
        match stream_room(image, tile, 0).and_then(load) {
            Ok(stream) => return Ok(Some(stream)),
            Err(error) if !error.is_bad_data() => return Err(image.blame(tile, error)),
            Err(error) => found = found.and(Err(image.blame(tile, error))),
        }
    }
    found
}
