//! Proves a GPU path on a level before it is trusted with it.
//!
//! GPU decoders have returned zeros, and wrong colours, with a success status. Such faults depend on the
//! kind of stream, so the known tile is one of the level's own, and the CPU's decode of it is the answer.

use std::sync::Arc;

use slidegate_codec::TileHeader;
use slidegate_core::{
    Error, ErrorClass, ErrorKind, Patch, Rect, Region, Result, RgbImage, Stats, Target, TiledImage, memory,
};
use slidegate_cuda::DeviceDecoder;

use crate::{Decoder, Engine, Level};

/// Tiles looked at, spread over the level, to find ones with texture.
const CANDIDATES: usize = 64;

struct KnownTile {
    tile: u64,
    header: TileHeader,
    expected: RgbImage,
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ProbeFailed, why)
}

fn decode_on_cpu(image: &TiledImage, tile: u64, fill: [u8; 3]) -> Result<KnownTile> {
    let mut bytes = memory::zeroed(slidegate_codec::stream_room(image, tile, 0)?)?;
    let header = slidegate_codec::load_stream(image, tile, 0, &mut bytes)?;
    let expected = slidegate_codec::decode_tile_over(image, tile, fill, &mut Stats::default())?;
    Ok(KnownTile { tile, header, expected })
}

/// The busiest of the candidates that the CPU can decode, or `None` if the level stores no tile.
fn known_tile(image: &TiledImage, fill: [u8; 3]) -> Result<Option<KnownTile>> {
    let in_view = || image.stored_tiles().filter(|&tile| image.is_in_full_view(tile));
    let mut tiles: Vec<_> = in_view().step_by((in_view().count() / CANDIDATES).max(1)).collect();
    tiles.sort_by_key(|&tile| std::cmp::Reverse(image.stored_len(tile, 0).unwrap_or(0)));
    for &tile in &tiles {
        match decode_on_cpu(image, tile, fill) {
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
        if let Some(known) = known_tile(&image, self.settings.fill)? {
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
        let mut pixels = memory::zeroed(expected.pixels.len())?;
        let outcome = self.read_level(level, &patches, Target::Host(&mut pixels))?;
        outcome.check().map_err(|error| match error.kind() {
            ErrorKind::CodecUnsupported => error,
            _ => failed(format!("the probe could not be decoded: {error}")),
        })?;
        let error = pixels.iter().zip(&expected.pixels).map(|(a, b)| a.abs_diff(*b)).max().unwrap_or(0);
        if error > allowed {
            return Err(failed(format!(
                "the probe gave wrong pixels: the {} tile at column {column}, row {row} is off by {error}, and {allowed} is allowed",
                header.codec
            )));
        }
        Ok(())
    }
}
