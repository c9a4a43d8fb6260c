//! Gets tiles from the file into pinned memory, in the form in which they go to the device.
//!
//! A compressed tile stays so for the device's decoder, a plain one is taken as it is, and any other is
//! decoded on the CPU, and counted so.

use std::sync::Arc;
use std::time::Instant;

use slidegate_codec::{Layout, Stream as Header};
use slidegate_core::{Rect, Result, Stats, TiledImage};

use crate::DeviceDecoder;

/// Device slots and staging ranges start on this boundary.
pub(crate) const ALIGN: usize = 256;
/// The most tiles that are read with one call. More would leave threads idle.
const LONGEST_RUN: usize = 8;

/// A tile, and the window of it that will be used.
pub(crate) type Wanted = (u64, Rect);

/// How the tiles of a level reach the device. It is fixed when the level is opened.
#[derive(Clone)]
pub(crate) enum Supply {
    Decoder(Arc<dyn DeviceDecoder>),
    Plain,
    Cpu,
}

impl Supply {
    /// The supply of tiles that no device decoder reads.
    pub fn without_decoder(image: &TiledImage) -> Self {
        if slidegate_codec::is_plain(image) && !image.encoding.planar { Self::Plain } else { Self::Cpu }
    }
}

/// The room that one decoded tile takes on the device.
pub(crate) fn slot_size(image: &TiledImage) -> usize {
    let [width, height] = [image.tile.width, image.tile.height].map(|side| side.next_multiple_of(8) as usize);
    (width * height * image.encoding.samples().max(3)).next_multiple_of(ALIGN)
}

/// What a tile's range of the staging buffer holds.
pub(crate) enum Loaded {
    Encoded(Header, Layout),
    Pixels(Layout),
}

#[derive(Clone, Copy)]
pub(crate) struct Loader<'a> {
    pub image: &'a TiledImage,
    pub supply: &'a Supply,
    pub fill: [u8; 3],
}

impl Loader<'_> {
    /// The decoder that a tile goes to. One that the file lacks is rebuilt from the finer level, on the CPU.
    pub fn decoder_of(&self, tile: u64) -> Option<&dyn DeviceDecoder> {
        match self.supply {
            Supply::Decoder(decoder) if self.image.is_stored(tile) => Some(&**decoder),
            _ => None,
        }
    }

    /// The staging room that a tile needs. An unreadable tile needs none, and fails when it is loaded.
    pub fn room(&self, tile: u64) -> usize {
        match self.decoder_of(tile) {
            Some(_) => slidegate_codec::stream_room(self.image, tile, 0).unwrap_or(0).next_multiple_of(ALIGN),
            None => slot_size(self.image),
        }
    }

    /// Cuts `wanted` into what is loaded together: compressed tiles that are neighbours in the file, or one tile.
    pub fn runs<'w>(&self, wanted: &'w [Wanted]) -> impl Iterator<Item = &'w [Wanted]> {
        let together =
            |a: &Wanted, b: &Wanted| self.decoder_of(a.0).is_some() && self.image.gap(a.0, b.0).is_some();
        wanted.chunk_by(together).flat_map(|run| run.chunks(LONGEST_RUN))
    }

    pub fn decode_on_cpu(&self, (tile, window): Wanted, room: &mut [u8], cost: &mut Stats) -> Result<Layout> {
        let size = self.image.visible(tile);
        slidegate_codec::with_tile(self.image, tile, window, self.fill, cost, |planes| {
            planes.write_rgb(window, room, size.width, window, self.fill);
        })?;
        cost.bytes.host += u64::from(window.width) * u64::from(window.height) * 3;
        Ok(Layout::rgb(size))
    }

    fn read_plain(&self, (tile, window): Wanted, room: &mut [u8], cost: &mut Stats) -> Result<Loaded> {
        let layout = slidegate_codec::plain_layout(self.image, tile)?;
        let rows = layout.rows(window);
        self.image.read_part(tile, 0, rows.start, &mut room[rows.clone()])?;
        cost.bytes.compressed += rows.len() as u64;
        cost.tiles.gpu += 1;
        Ok(Loaded::Pixels(layout))
    }

    /// Loads one of [`Self::runs`], each tile into its room.
    pub fn load(&self, run: &[Wanted], rooms: &mut [&mut [u8]], cost: &mut Stats) -> Vec<Result<Loaded>> {
        let (image, started) = (self.image, Instant::now());
        let loaded = match (self.decoder_of(run[0].0), self.supply) {
            (Some(decoder), _) => {
                let tiles: Vec<_> = run.iter().map(|wanted| wanted.0).collect();
                cost.bytes.compressed +=
                    tiles.iter().flat_map(|&tile| image.stored_len(tile, 0)).sum::<usize>() as u64;
                let encoded =
                    |header: Header| decoder.layout(&header).map(|layout| Loaded::Encoded(header, layout));
                slidegate_codec::load_streams(image, &tiles, rooms)
                    .map(|header| header.and_then(encoded))
                    .collect()
            }
            (None, Supply::Plain) if image.is_stored(run[0].0) => {
                vec![self.read_plain(run[0], rooms[0], cost)]
            }
            (None, _) => return vec![self.decode_on_cpu(run[0], rooms[0], cost).map(Loaded::Pixels)],
        };
        cost.stages.read += started.elapsed().as_secs_f64();
        loaded
    }
}
