//! A batch of tiles that stays in pinned memory, so that a decoder can be timed with no file and no compose.

use std::sync::Arc;

use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{Error, Rect, Result, Stats, TiledImage, Workers};

use crate::compose::{Blit, Destination, Resident};
use crate::pool::Lease;
use crate::{Call, Device, DeviceBuffer, DeviceDecoder, Job, SLOT_ALIGN, slot_size};

struct Tile {
    start: usize,
    header: TileHeader,
    layout: Layout,
    visible: Rect,
}

/// Whole tiles, and device memory for their planes.
pub struct PinnedTiles {
    device: Arc<Device>,
    workers: Arc<Workers>,
    decoder: Arc<dyn DeviceDecoder>,
    tiles: Vec<Tile>,
    slot: usize,
    staging: Lease,
    slots: Lease,
}

impl PinnedTiles {
    /// Reads `tiles`, of which there must be at least one. Their planes start as a pattern that no tile holds.
    pub fn load(
        device: Arc<Device>,
        workers: Arc<Workers>,
        image: &TiledImage,
        tiles: &[u64],
        decoder: Arc<dyn DeviceDecoder>,
    ) -> Result<Self> {
        if tiles.is_empty() {
            return Err(Error::request("there is no tile to decode"));
        }
        let room = |&tile| {
            slidegate_codec::stream_room(image, tile, 0).map(|room| room.next_multiple_of(SLOT_ALIGN))
        };
        let (rooms, slot) = (tiles.iter().map(room).collect::<Result<Vec<_>>>()?, slot_size(image));
        let (mut staging, slots) =
            (device.staging.take(rooms.iter().sum())?, device.tiles.take(tiles.len() * slot)?);
        slots.poison().and_then(|()| slots.stream().wait())?;
        let mut end = 0;
        let load = |(&tile, room): (&u64, usize)| {
            let start = end;
            end += room;
            let header = slidegate_codec::load_stream(image, tile, 0, &mut staging.bytes()[start..end])?;
            let layout = decoder.layout(&header)?;
            assert!(layout.len <= slot, "a decoded tile fits its slot");
            Ok(Tile { start, header, layout, visible: Rect::whole(image.visible(tile)) })
        };
        let tiles = tiles.iter().zip(rooms).map(load).collect::<Result<_>>()?;
        Ok(Self { device, workers, decoder, tiles, slot, staging, slots })
    }

    /// Decodes every tile, and waits for the device.
    pub fn decode(&mut self, stats: &mut Stats) -> Result<()> {
        let (device, workers) = (&*self.device, &*self.workers);
        let (staging, stream) = (&*self.staging.bytes(), self.slots.stream());
        let outputs = (self.slots.address()..).step_by(self.slot);
        let jobs: Vec<_> = (self.tiles.iter().zip(outputs))
            .map(|(Tile { start, header, layout, visible }, output)| Job {
                bytes: &staging[*start..][header.bytes.clone()],
                header,
                layout: *layout,
                window: *visible,
                output,
            })
            .collect();
        // SAFETY: both buffers stay ours past the wait.
        let results = unsafe {
            self.decoder.decode(Call { jobs: &jobs, staging, stream, device, workers }, &mut stats.bytes)
        };
        for (job, engine) in jobs.iter().zip(stream.wait().and(results)?) {
            stats.bytes.compressed += job.bytes.len() as u64;
            engine?.count(&mut stats.tiles);
        }
        Ok(())
    }

    /// The visible part of each tile as it was last decoded, one after another, as packed RGB8.
    pub fn pixels(&self) -> Result<DeviceBuffer> {
        let len = |tile: &Tile| tile.visible.width as usize * tile.visible.height as usize * 3;
        let (buffer, mut end) = (self.device.scratch(self.tiles.iter().map(len).sum())?, 0);
        let blit = |(tile, address): (&Tile, u64)| {
            let to = Destination {
                picture: buffer.address() + end,
                width: tile.visible.width,
                rect: tile.visible,
            };
            end += len(tile) as u64;
            Blit::copy(&Resident { address, layout: tile.layout }, tile.visible, to, [255; 3])
        };
        let blits: Vec<_> =
            self.tiles.iter().zip((self.slots.address()..).step_by(self.slot)).map(blit).collect();
        // SAFETY: the buffer has room for every tile, and the launch is waited for.
        let launched = unsafe { self.device.compose(&blits, buffer.lease().stream()) };
        launched.and(buffer.wait()).map(|()| buffer)
    }
}
