//! Decodes one tile on the calling thread, in buffers that the thread keeps.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use slidegate_core::{
    Codec, Encoding, Error, Extent, Rect, Result, RgbImage, Size, Source, Stats, TileIndex, TiledImage,
    memory,
};

use crate::strips::{self, Strip};
use crate::{
    Layout, PlaneLayout, Planes, StoredTile, TileHeader, htj2k, jpeg, jpeg2000, lossless, picture, rebuild,
    stream,
};

#[derive(Default)]
struct Scratch {
    decoded: Vec<u8>,
    htj2k: htj2k::Decoder,
    lossless: lossless::Decoders,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
    static FETCHED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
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
    fn decode(
        &mut self,
        image: &TiledImage,
        header: &TileHeader,
        bytes: &[u8],
        window: Rect,
        at: usize,
    ) -> Result<Layout> {
        let encoding = &image.encoding;
        let layout = match header.codec {
            Codec::Jpeg => Layout::planar(header, encoding.alpha, jpeg::ALIGN),
            Codec::Jpeg2000 | Codec::Htj2k => Layout::planar(header, encoding.alpha, 1),
            _ => Layout::interleaved(header.size, header.components, header.colour, encoding.alpha),
        };
        stream::check_length(header.codec, bytes.len(), header.samples())?;
        let out = room(&mut self.decoded, at, layout.len)?;
        match header.codec {
            Codec::Jpeg => jpeg::decode(bytes, header, window, &layout, out)?,
            Codec::Jpeg2000 => jpeg2000::decode(bytes, header, window, &layout, out)?,
            Codec::Htj2k => (self.htj2k.decode(bytes, header, window, &layout, out))
                .unwrap_or_else(|| jpeg2000::decode(bytes, header, window, &layout, out))?,
            Codec::Png | Codec::Webp | Codec::JpegLs | Codec::JpegXl => {
                picture::decode(bytes, header, image.tile, out)?
            }
            _ => {
                let row = layout.planes[0].stride;
                let rows = &mut out[..row * window.bottom() as usize];
                self.lossless.decode(encoding, bytes, header.rows, rows)?;
            }
        }
        Ok(layout)
    }

    /// Decodes each stream of a fetched tile, one after another, to `self.decoded`.
    fn decode_streams(&mut self, tile: FetchedTile<'_>, cost: &mut Stats) -> Result<Layout> {
        let FetchedTile { image, tile, window, stored, room } = tile;
        let (started, lead, mut whole) = (Instant::now(), stream::tables_lead(image), None);
        for (index, part) in stored.parts().iter().enumerate() {
            let room = &mut room[part.place().start - lead..part.place().end + stream::trail(image)];
            let len = stream::join_tables(image, tile, room)?;
            let stream = stream::inspect(image, tile, &room[..len])?;
            let at = whole.map_or(0, |whole: Layout| whole.len);
            let layout = self.decode(image, &stream, &room[stream.bytes.clone()], window, at)?;
            cost.bytes.host += stream.samples() * u64::from(window.bottom()) / u64::from(stream.size.height);
            whole = Some(append_plane(whole, index, layout)?);
        }
        cost.stages.decode += started.elapsed().as_secs_f64();
        whole.ok_or_else(|| Error::malformed("it has no stream"))
    }

    /// The same, but a tile that fails because its place was wrong is read again from the right one.
    fn decode_or_relocate(&mut self, fetched: FetchedTile<'_>, cost: &mut Stats) -> Result<Layout> {
        let FetchedTile { image, tile, window, stored, .. } = fetched;
        match self.decode_streams(fetched, cost) {
            Err(error) if error.is_bad_data() && stored.was_misplaced(image, tile)? => {
                let stored = &StoredTile::in_file(image, tile, window)?;
                let room = &mut memory::zeroed(stored.room())?;
                stored.read(image, room)?;
                cost.bytes.compressed += stored.bytes();
                self.decode_streams(FetchedTile { image, tile, window, stored, room }, cost)
            }
            decoded => decoded,
        }
    }
}

/// The layout of a tile whose stream number `index` lies straight after the others.
fn append_plane(others: Option<Layout>, index: usize, layout: Layout) -> Result<Layout> {
    let Some(mut whole) = others else { return Ok(layout) };
    if whole.size != layout.size {
        return Err(Error::malformed("its colour planes differ in size"));
    }
    whole.planes[index] = PlaneLayout { offset: whole.len, ..layout.planes[0] };
    whole.len += layout.len;
    Ok(whole)
}

/// A tile whose stored bytes are in memory.
#[derive(Debug)]
pub struct FetchedTile<'a> {
    /// The image that it is of.
    pub image: &'a TiledImage,
    /// Its number.
    pub tile: u64,
    /// The pixels that are wanted.
    pub window: Rect,
    /// What was fetched for that window.
    pub stored: &'a StoredTile,
    /// The buffer that holds it. Decoding may change it.
    pub room: &'a mut [u8],
}

/// Decodes enough of a tile to cover its window, and lends the result to `consume`, which must not decode.
/// Samples outside the window are unspecified. It reads no file, unless the tile is rebuilt, misplaced or a wide strip.
pub fn decode_fetched<T>(
    tile: FetchedTile<'_>,
    fill: [u8; 3],
    cost: &mut Stats,
    consume: impl FnOnce(Planes<'_>) -> T,
) -> Result<T> {
    decode_counting(tile, fill, cost, &mut 0, consume)
}

/// `rebuilt` adds up the finer pixels that one tile has been made from.
fn decode_counting<T>(
    fetched: FetchedTile<'_>,
    fill: [u8; 3],
    cost: &mut Stats,
    rebuilt: &mut u64,
    consume: impl FnOnce(Planes<'_>) -> T,
) -> Result<T> {
    let FetchedTile { image, tile, .. } = fetched;
    if let Some(finer) = image.rebuild_from.as_ref().filter(|_| !image.is_stored(tile)) {
        let bytes = rebuild::rebuild(image, finer, tile, fill, rebuilt, &mut |planned, rebuilt, consume| {
            with_tile_counting(finer, planned.tile, planned.window, fill, cost, rebuilt, consume)
        })?;
        return Ok(consume(Planes { layout: &Layout::rgb(image.visible(tile)), bytes: &bytes }));
    }
    if image.encoding.wide_strips {
        let lend = |strip: &Strip| consume(Planes { layout: &strip.layout, bytes: &strip.bytes });
        return strips::with_strip(image, tile, || decode_strip(image, tile, cost), lend);
    }
    if stream::is_plain(image) {
        let plane = stream::plain_layout(image, tile)?;
        let append = |whole, index| append_plane(Some(whole), index, plane);
        let layout = (1..image.encoding.streams()).try_fold(plane, append)?;
        cost.tiles.cpu += 1;
        return Ok(consume(Planes { layout: &layout, bytes: fetched.room }));
    }
    SCRATCH.with_borrow_mut(|scratch| {
        let layout = scratch.decode_or_relocate(fetched, cost);
        cost.tiles.cpu += u64::from(layout.is_ok());
        let consumed = layout.map(|layout| consume(Planes { layout: &layout, bytes: &scratch.decoded }));
        let held = [scratch.decoded.len(), scratch.htj2k.held(), scratch.lossless.lzw.held()];
        if held.iter().any(|&bytes| bytes > KEPT_BYTES) {
            *scratch = Scratch::default();
        }
        consumed
    })
}

fn decode_strip(image: &TiledImage, tile: u64, cost: &mut Stats) -> Result<Strip> {
    let (started, window) = (Instant::now(), Rect::whole(image.visible(tile)));
    let stored = &StoredTile::in_file(image, tile, window)?;
    let room = &mut memory::zeroed(stored.room())?;
    stored.read(image, room)?;
    // Bytes that were read while the file changed must not be kept under its old version.
    image.sources.iter().try_for_each(|source| source.check_unchanged())?;
    cost.bytes.compressed += stored.bytes();
    cost.stages.read += started.elapsed().as_secs_f64();
    let mut scratch = Scratch::default();
    let layout = scratch.decode_streams(FetchedTile { image, tile, window, stored, room }, cost)?;
    cost.tiles.cpu += 1;
    Ok(Strip { layout, bytes: scratch.decoded })
}

/// Reads a tile on the calling thread, and then does what [`decode_fetched`] does.
pub fn with_tile<T>(
    image: &TiledImage,
    tile: u64,
    window: Rect,
    fill: [u8; 3],
    cost: &mut Stats,
    consume: impl FnOnce(Planes<'_>) -> T,
) -> Result<T> {
    with_tile_counting(image, tile, window, fill, cost, &mut 0, consume)
}

fn with_tile_counting<T>(
    image: &TiledImage,
    tile: u64,
    window: Rect,
    fill: [u8; 3],
    cost: &mut Stats,
    rebuilt: &mut u64,
    consume: impl FnOnce(Planes<'_>) -> T,
) -> Result<T> {
    let started = Instant::now();
    let stored = &StoredTile::locate(image, tile, window)?;
    let mut buffer = FETCHED.take();
    let room = room(&mut buffer, 0, stored.room())?;
    stored.read(image, room)?;
    cost.bytes.compressed += stored.bytes();
    cost.stages.read += started.elapsed().as_secs_f64();
    let consumed =
        decode_counting(FetchedTile { image, tile, window, stored, room }, fill, cost, rebuilt, consume);
    if buffer.len() <= KEPT_BYTES {
        FETCHED.set(buffer);
    }
    consumed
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
        areas: Vec::new(),
    }
}
