//! Proves a GPU path on a level before it is trusted with it.
//!
//! GPU decoders have returned zeros, and wrong colours, with a success status. Such faults depend on the
//! kind of stream, so the known tile is one of the level's own, and the CPU's decode of it is the answer.

use std::sync::Arc;

use slidegate_codec::{FetchedTile, Planes, StoredTile, TileHeader};
use slidegate_core::{
    Error, ErrorClass, ErrorKind, Patch, Rect, Region, Result, Stats, Target, TiledImage, memory,
};
use slidegate_cuda::DeviceDecoder;

use crate::{Decoder, Engine, Level};

/// Tiles looked at, spread over the level, to find ones with texture.
const CANDIDATES: usize = 64;

struct KnownTile {
    tile: u64,
    header: TileHeader,
    /// RGB8.
    expected: Vec<u8>,
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ProbeFailed, why)
}

/// Any of a loader's many threads may open a slide, so this one only fetches the tile, and a kept thread decodes it.
fn decode_on_cpu(engine: &Engine, image: &Arc<TiledImage>, tile: u64) -> Result<KnownTile> {
    let mut bytes = memory::zeroed(slidegate_codec::stream_room(image, tile, 0)?)?;
    let header = slidegate_codec::load_stream(image, tile, 0, &mut bytes)?;
    let (size, fill) = (image.visible(tile), engine.settings.fill);
    let (image, window) = (image.clone(), Rect::whole(size));
    let stored = StoredTile::locate(&image, tile, window)?;
    let mut room = memory::zeroed(stored.room())?;
    stored.read(&image, &mut room)?;
    let decode = move || {
        let mut expected = memory::zeroed(size.rgb_bytes())?;
        let fetched = FetchedTile { image: &image, tile, window, stored: &stored, room: &mut room };
        let convert = |planes: Planes<'_>| planes.write_rgb(window, &mut expected, size.width, window, fill);
        slidegate_codec::decode_fetched(fetched, fill, &mut Stats::default(), convert)?;
        Ok(KnownTile { tile, header, expected })
    };
    let task = engine.probe_threads.spawn(decode).map_err(|cause| Error::io("starting a thread", cause))?;
    task.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The busiest of the candidates that the CPU can decode, or `None` if the level stores no tile.
fn known_tile(engine: &Engine, image: &Arc<TiledImage>) -> Result<Option<KnownTile>> {
    let in_view = || image.stored_tiles().filter(|&tile| image.is_in_full_view(tile));
    let mut tiles: Vec<_> = in_view().step_by((in_view().count() / CANDIDATES).max(1)).collect();
    tiles.sort_by_key(|&tile| std::cmp::Reverse(image.stored_len(tile, 0).unwrap_or(0)));
    for &tile in &tiles {
        match decode_on_cpu(engine, image, tile) {
            Err(error) if error.is_bad_data() => {}
            known => return known.map(Some).map_err(|error| image.blame(tile, error)),
        }
    }
    if tiles.is_empty() {
        return Ok(None);
    }
    Err(failed("the probe found no tile that the CPU can decode").with_class(ErrorClass::Data))
}

impl Engine {
    /// As [`Self::bind_to_gpu`], with the engine's instance of a decoder from the table.
    pub fn bind_with(&self, image: Arc<TiledImage>, decoder: Option<&Decoder>) -> Result<Level> {
        self.bind_to_gpu(image, decoder.map(|decoder| self.decoder(decoder)).transpose()?)
    }

    /// Binds `image` to the GPU, and proves on one of its own tiles that the pixels come out right. A later
    /// tile that uses something which the decoder lacks is decoded on the CPU, and counted so.
    pub fn bind_to_gpu(
        &self,
        image: Arc<TiledImage>,
        decoder: Option<Arc<dyn DeviceDecoder>>,
    ) -> Result<Level> {
        if let Some(known) = known_tile(self, &image)? {
            if let Some(decoder) = &decoder {
                decoder.layout(&known.header)?;
            }
            let allowed = match &decoder {
                Some(decoder) => Decoder::named(decoder.name()).tolerance(&known.header).largest,
                None => known.header.tolerance().largest,
            };
            self.compare(
                &image,
                &Level::unproven(image.clone(), decoder.clone()).uncached(),
                &known,
                allowed,
            )?;
        }
        Ok(Level::proven(image, decoder))
    }

    fn compare(&self, image: &TiledImage, level: &Level, known: &KnownTile, allowed: u8) -> Result<()> {
        let KnownTile { tile, header, expected } = known;
        let (column, row) = image.position(*tile);
        let Rect { x, y, width, height } = image.place(*tile);
        let patches = Patch::pack(&[Region::new(0, x.into(), y.into(), width, height)])?;
        let mut pixels = memory::pages(expected.len())?;
        let outcome = self.read_level(level, &patches, Target::Host(&mut pixels))?;
        outcome.check().map_err(|error| match error.kind() {
            ErrorKind::CodecUnsupported => error,
            _ => failed(format!("the probe could not be decoded: {error}")),
        })?;
        let error = pixels.iter().zip(expected).map(|(a, b)| a.abs_diff(*b)).max().unwrap_or(0);
        if error > allowed {
            return Err(failed(format!(
                "the probe gave wrong pixels: the {} tile at column {column}, row {row} is off by {error}, and {allowed} is allowed",
                header.codec
            )));
        }
        Ok(())
    }
}
