//! Reads and decodes one tile on the calling thread, in buffers that the thread keeps.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use slidegate_core::{
    Codec, Encoding, Error, Extent, Rect, Result, RgbImage, Size, Source, Stats, TileIndex, TiledImage,
    memory,
};

use crate::{Layout, PlaneLayout, Planes, Stream, htj2k, jpeg, jpeg2000, lossless, rebuild, stream};

#[derive(Default)]
struct Scratch {
    encoded: Vec<u8>,
    decoded: Vec<u8>,
    htj2k: htj2k::Decoder,
    lossless: lossless::Decoders,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// A thread keeps no larger buffer than this, so that one huge tile does not cost its memory for ever.
const KEPT_BYTES: usize = 16 << 20;

/// The bytes `at..at + len` of `buffer`, which keeps those before them if it has to grow.
fn room(buffer: &mut Vec<u8>, at: usize, len: usize) -> Result<&mut [u8]> {
    if buffer.len() < at + len {
        let mut larger = memory::zeroed(at + len)?;
        larger[..at].copy_from_slice(&buffer[..at]);
        *buffer = larger;
    }
    Ok(&mut buffer[at..at + len])
}

impl Scratch {
    /// Decodes one stream to `self.decoded[at..]`.
    fn decode(&mut self, image: &TiledImage, stream: &Stream, window: Rect, at: usize) -> Result<Layout> {
        let (encoding, bytes) = (&image.encoding, &self.encoded[stream.bytes.clone()]);
        let layout = match stream.codec {
            Codec::Jpeg => Layout::planar(stream, encoding.alpha, jpeg::ALIGN),
            Codec::Jpeg2000 | Codec::Htj2k => Layout::planar(stream, encoding.alpha, 1),
            _ => Layout::interleaved(stream.size, stream.components, stream.colour, encoding.alpha),
        };
        stream::check_length(stream.codec, bytes.len(), stream.samples())?;
        let out = room(&mut self.decoded, at, layout.len)?;
        match stream.codec {
            Codec::Jpeg => jpeg::decode(bytes, stream, window, &layout, out)?,
            Codec::Jpeg2000 => jpeg2000::decode(bytes, stream, window, &layout, out)?,
            Codec::Htj2k => (self.htj2k.decode(bytes, stream, window, &layout, out))
                .unwrap_or_else(|| jpeg2000::decode(bytes, stream, window, &layout, out))?,
            _ => {
                let row = layout.planes[0].stride;
                let rows = &mut out[..row * window.bottom() as usize];
                self.lossless.decode(encoding, bytes, lossless::Shape::of(image, stream), rows)?;
            }
        }
        Ok(layout)
    }

    /// Reads and decodes one stream to `self.decoded[at..]`.
    fn stream(
        &mut self,
        image: &TiledImage,
        (tile, index): (u64, usize),
        window: Rect,
        at: usize,
        cost: &mut Stats,
    ) -> Result<Layout> {
        let started = Instant::now();
        if stream::is_plain(image) {
            let layout = stream::plain_layout(image, tile)?;
            let rows = layout.rows(window);
            image.read_part(
                tile,
                index,
                rows.start,
                &mut room(&mut self.decoded, at, layout.len)?[rows.clone()],
            )?;
            cost.bytes.compressed += rows.len() as u64;
            cost.stages.read += started.elapsed().as_secs_f64();
            return Ok(layout);
        }
        let encoded = room(&mut self.encoded, 0, stream::stream_room(image, tile, index)?)?;
        let len = stream::read(image, tile, index, encoded)?;
        let loaded = Instant::now();
        cost.bytes.compressed += image.stored_len(tile, index)? as u64;
        cost.stages.read += (loaded - started).as_secs_f64();

        let stream = stream::inspect(image, tile, &encoded[..len])?;
        let layout = self.decode(image, &stream, window, at)?;
        cost.bytes.host += stream.samples() * u64::from(window.bottom()) / u64::from(stream.size.height);
        cost.stages.decode += loaded.elapsed().as_secs_f64();
        Ok(layout)
    }

    fn tile(&mut self, image: &TiledImage, tile: u64, window: Rect, cost: &mut Stats) -> Result<Layout> {
        let mut whole: Option<Layout> = None;
        for index in 0..image.encoding.streams() {
            let at = whole.map_or(0, |whole| whole.len);
            let layout = self.stream(image, (tile, index), window, at, cost)?;
            match &mut whole {
                None => whole = Some(layout),
                Some(whole) if whole.size == layout.size => {
                    whole.planes[index] = PlaneLayout { offset: at, ..layout.planes[0] };
                    whole.len += layout.len;
                }
                Some(_) => return Err(Error::malformed("its colour planes differ in size")),
            }
        }
        cost.tiles.cpu += 1;
        whole.ok_or_else(|| Error::malformed("it has no stream"))
    }
}

/// Decodes enough of a tile to cover `window`, and lends the result to `consume`, which must not decode.
/// Samples outside the window are unspecified.
pub fn with_tile<T>(
    image: &TiledImage,
    tile: u64,
    window: Rect,
    fill: [u8; 3],
    cost: &mut Stats,
    consume: impl FnOnce(Planes<'_>) -> T,
) -> Result<T> {
    with_tile_counting(image, (tile, window), fill, (cost, &mut 0), consume)
}

/// `rebuilt` adds up the finer pixels that one tile has been made from.
pub(crate) fn with_tile_counting<T>(
    image: &TiledImage,
    (tile, window): (u64, Rect),
    fill: [u8; 3],
    (cost, rebuilt): (&mut Stats, &mut u64),
    consume: impl FnOnce(Planes<'_>) -> T,
) -> Result<T> {
    if let Some(finer) = image.rebuild_from.as_ref().filter(|_| !image.is_stored(tile)) {
        let bytes = rebuild::rebuild(image, finer, tile, fill, (cost, rebuilt))?;
        return Ok(consume(Planes { layout: &Layout::rgb(image.visible(tile)), bytes: &bytes }));
    }
    SCRATCH.with_borrow_mut(|scratch| {
        let layout = scratch.tile(image, tile, window, cost);
        let consumed = layout.map(|layout| consume(Planes { layout: &layout, bytes: &scratch.decoded }));
        let held =
            [scratch.encoded.len(), scratch.decoded.len(), scratch.htj2k.held(), scratch.lossless.lzw.held()];
        if held.iter().any(|&bytes| bytes > KEPT_BYTES) {
            *scratch = Scratch::default();
        }
        consumed
    })
}

/// The visible part of one tile, with transparent pixels laid over `fill`.
pub fn decode_tile_over(image: &TiledImage, tile: u64, fill: [u8; 3], cost: &mut Stats) -> Result<RgbImage> {
    let size = image.visible(tile);
    let all = Rect::whole(size);
    let convert = |planes: Planes<'_>| {
        let mut pixels = memory::zeroed(size.rgb_bytes())?;
        planes.write_rgb(all, &mut pixels, size.width, all, fill);
        Ok(pixels)
    };
    let pixels = if size.pixels() > 0 {
        with_tile(image, tile, all, fill, cost, convert).flatten()?
    } else {
        Vec::new()
    };
    cost.bytes.host += pixels.len() as u64;
    Ok(RgbImage { size, pixels })
}

/// The visible part of one tile, over white. An error names the tile.
pub fn decode_tile(image: &TiledImage, tile: u64) -> Result<RgbImage> {
    decode_tile_over(image, tile, [255; 3], &mut Stats::default()).map_err(|error| image.blame(tile, error))
}

/// A JPEG 2000 or HTJ2K tile as OpenJPEG alone decodes it, which is what tests hold our own decoders to.
#[doc(hidden)]
pub fn decode_with_openjpeg(image: &TiledImage, tile: u64) -> Result<RgbImage> {
    let (mut bytes, size) = (memory::zeroed(stream::stream_room(image, tile, 0)?)?, image.visible(tile));
    let stream = stream::load_stream(image, tile, 0, &mut bytes)?;
    let (layout, all) = (Layout::planar(&stream, image.encoding.alpha, 1), Rect::whole(size));
    let (mut planes, mut pixels) = (memory::zeroed(layout.len)?, memory::zeroed(size.rgb_bytes())?);
    jpeg2000::decode(&bytes[stream.bytes.clone()], &stream, Rect::whole(stream.size), &layout, &mut planes)?;
    Planes { layout: &layout, bytes: &planes }.write_rgb(all, &mut pixels, size.width, all, [255; 3]);
    Ok(RgbImage { size, pixels })
}

/// An image whose only tile is `bytes`.
pub fn single_tile(bytes: Vec<u8>, size: Size, encoding: Encoding) -> TiledImage {
    TiledImage {
        size,
        tile: size,
        grid: Size::new(1, 1),
        encoding,
        index: TileIndex::Dense(vec![Extent { offset: 0, len: bytes.len() as u32, source: 0 }]),
        sources: vec![Arc::new(Source::from_bytes(bytes))],
        unframe: None,
        id: (0, 0),
        rebuild_from: None,
    }
}
