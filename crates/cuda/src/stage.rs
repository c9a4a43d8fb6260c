//! Gets one group of tiles from the file to decoded planes on the device.
//!
//! Host threads read each tile straight into pinned memory. A compressed tile then goes to the device
//! decoder, a plain one is uploaded as it is, and any other is decoded on the CPU, and counted so.

use std::time::Instant;

use parking_lot::Mutex;
use slidegate_codec::{Layout, Stream as Header};
use slidegate_core::{Error, ErrorKind, Rect, Result, Stats, TiledImage};

use crate::compose::Resident;
use crate::driver::Stream;
use crate::pool::Lease;
use crate::{Call, DeviceDecoder, Engine, Job, Shared};

/// Device slots and staging ranges start on this boundary.
pub(crate) const ALIGN: usize = 256;

/// How the tiles of a level reach the device. It is fixed when the level is opened.
#[derive(Clone)]
pub(crate) enum Supply {
    Decoder(std::sync::Arc<dyn DeviceDecoder>),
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
enum Loaded {
    Encoded(Header, Layout),
    Pixels(Layout),
}

/// A group of tiles, decoded once `stream` gets there. The buffers go back to their pools with it.
pub(crate) struct Staged {
    pub tiles: Vec<Result<Resident>>,
    staging: Lease,
    slots: Lease,
}

impl Staged {
    /// Keeps the buffers until the work queued on `stream` so far is done.
    pub fn release(self, stream: &Stream) -> Result<()> {
        self.staging.used_on(stream).and(self.slots.used_on(stream))
    }
}

pub(crate) struct Stager<'a> {
    pub shared: &'a Shared,
    pub image: &'a TiledImage,
    pub supply: &'a Supply,
    /// Whether a tile that the decoder does not support is decoded on the CPU.
    pub rescue: bool,
}

impl Stager<'_> {
    /// A tile that the file lacks is rebuilt from the finer level, on the CPU.
    fn on_cpu(&self, tile: u64) -> bool {
        matches!(self.supply, Supply::Cpu) || !self.image.is_stored(tile)
    }

    /// The staging room that a tile needs. An unreadable tile needs none, and fails when it is loaded.
    pub fn room(&self, tile: u64) -> usize {
        let stored = || slidegate_codec::stream_room(self.image, tile, 0).unwrap_or(0);
        let encoded = matches!(self.supply, Supply::Decoder(_)) && !self.on_cpu(tile);
        if encoded { stored().next_multiple_of(ALIGN) } else { slot_size(self.image) }
    }

    fn decode_on_cpu(&self, tile: u64, window: Rect, room: &mut [u8], cost: &mut Stats) -> Result<Layout> {
        let (size, fill) = (self.image.visible(tile), self.shared.fill);
        slidegate_codec::with_tile(self.image, tile, window, fill, cost, |planes| {
            planes.write_rgb(window, room, size.width, window, fill);
        })?;
        cost.bytes.host += u64::from(window.width) * u64::from(window.height) * 3;
        Ok(Layout::rgb(size))
    }

    fn load(&self, tile: u64, window: Rect, room: &mut [u8], cost: &mut Stats) -> Result<Loaded> {
        let image = self.image;
        if self.on_cpu(tile) {
            return self.decode_on_cpu(tile, window, room, cost).map(Loaded::Pixels);
        }
        let started = Instant::now();
        let loaded = if let Supply::Decoder(decoder) = self.supply {
            cost.bytes.compressed += image.stored_len(tile, 0)? as u64;
            let header = slidegate_codec::load_stream(image, tile, 0, room)?;
            decoder.layout(&header).map(|layout| Loaded::Encoded(header, layout))?
        } else {
            let layout = slidegate_codec::plain_layout(image, tile)?;
            let rows = layout.rows(window);
            image.read_part(tile, 0, rows.start, &mut room[rows.clone()])?;
            cost.bytes.compressed += rows.len() as u64;
            cost.tiles.gpu += 1;
            Loaded::Pixels(layout)
        };
        cost.stages.read += started.elapsed().as_secs_f64();
        Ok(loaded)
    }

    /// Reads and queues the decoding of `wanted`: each tile, and the window of it that will be used.
    pub fn stage(&self, wanted: &[(u64, Rect)], stream: &Stream, stats: &mut Stats) -> Result<Staged> {
        let (device, slot) = (&self.shared.device, slot_size(self.image));
        let rooms: Vec<_> = wanted.iter().map(|&(tile, _)| self.room(tile)).collect();
        let waiting = Instant::now();
        let (mut staging, slots) =
            (device.staging.take(rooms.iter().sum())?, device.tiles.take(wanted.len() * slot)?);
        stats.stages.transfer += waiting.elapsed().as_secs_f64();
        let address = |index: usize| slots.address() + (index * slot) as u64;

        let mut rest = staging.bytes();
        let unread = || Err(Error::malformed("the tile was not read"));
        let cut = |&room| Mutex::new((rest.split_off_mut(..room).unwrap_or_default(), unread()));
        let cells: Vec<_> = rooms.iter().map(cut).collect();
        // Plain pixels go up on the slots' own stream, so they do not queue behind the consumer's work.
        let upload = |index: usize, layout: &Layout, room: &[u8], cost: &mut Stats| {
            let rows = layout.rows(wanted[index].1);
            cost.bytes.host_to_device += rows.len() as u64;
            // SAFETY: the rows lie inside the tile's slot, and `Staged::release` keeps both buffers.
            unsafe { slots.stream().upload(&room[rows.clone()], address(index) + rows.start as u64) }
        };
        let costs = self.shared.workers.run(wanted.len(), |cost: &mut Stats, index| {
            let (room, loaded) = &mut *cells[index].lock();
            *loaded =
                self.load(wanted[index].0, wanted[index].1, room, cost).and_then(|loaded| match &loaded {
                    Loaded::Pixels(layout) => upload(index, layout, room, cost).map(|()| loaded),
                    Loaded::Encoded(..) => Ok(loaded),
                });
        });
        *stats += costs.into_iter().sum();
        let loaded: Vec<_> = cells.into_iter().map(|cell| cell.into_inner().1).collect();

        let resident = |(index, loaded): (usize, &Result<Loaded>)| match loaded {
            Ok(Loaded::Encoded(_, layout) | Loaded::Pixels(layout)) => {
                Ok(Resident { address: address(index), layout: *layout })
            }
            Err(error) => Err(error.clone()),
        };
        let mut tiles: Vec<_> = loaded.iter().enumerate().map(resident).collect();
        let (mut positions, mut jobs, mut start, pinned) = (Vec::new(), Vec::new(), 0, &*staging.bytes());
        for (index, loaded) in loaded.iter().enumerate() {
            if let Ok(Loaded::Encoded(header, layout)) = loaded {
                let (bytes, window) = (&pinned[start..][header.bytes.clone()], wanted[index].1);
                jobs.push(Job { bytes, header, layout: *layout, window, output: address(index) });
                positions.push(index);
            }
            start += rooms[index];
        }
        let decoded = slots.lend_to(stream).and_then(|()| self.decode(&jobs, pinned, stream, stats));
        let failures = decoded.map(|results| {
            for (index, result) in positions.into_iter().zip(results) {
                if let Err(error) = result {
                    tiles[index] = Err(error);
                }
            }
            let unsupported = |index: &usize| {
                tiles[*index]
                    .as_ref()
                    .is_err_and(|error| self.rescue && error.kind() == ErrorKind::CodecUnsupported)
            };
            let left: Vec<_> = (0..tiles.len()).filter(unsupported).collect();
            let rescued = self.shared.workers.run(left.len(), |(cost, done): &mut (Stats, Vec<_>), at| {
                done.push((left[at], self.rescue(wanted[left[at]], address(left[at]), slots.stream(), cost)));
            });
            for (cost, done) in rescued {
                *stats += cost;
                done.into_iter().for_each(|(index, tile)| tiles[index] = tile);
            }
        });
        let staged = Staged { tiles, staging, slots };
        match failures {
            Ok(()) => Ok(staged),
            Err(error) => staged.release(stream).and(Err(error)),
        }
    }

    /// Decodes on the CPU a tile that the decoder turned down, and waits until it is in its slot.
    fn rescue(
        &self,
        (tile, window): (u64, Rect),
        address: u64,
        stream: &Stream,
        cost: &mut Stats,
    ) -> Result<Resident> {
        let mut pixels = vec![0; self.image.visible(tile).rgb_bytes()];
        let layout = self.decode_on_cpu(tile, window, &mut pixels, cost)?;
        let rows = layout.rows(window);
        cost.bytes.host_to_device += rows.len() as u64;
        // SAFETY: the rows lie inside the tile's slot, and the pixels outlive the wait.
        unsafe { stream.upload(&pixels[rows.clone()], address + rows.start as u64) }?;
        stream.wait().map(|()| Resident { address, layout })
    }

    fn decode(
        &self,
        jobs: &[Job<'_>],
        staging: &[u8],
        stream: &Stream,
        stats: &mut Stats,
    ) -> Result<Vec<Result<Engine>>> {
        let (Supply::Decoder(decoder), [_, ..]) = (self.supply, jobs) else { return Ok(Vec::new()) };
        assert!(
            jobs.iter().all(|job| job.layout.len <= slot_size(self.image)),
            "a decoded tile fits its slot"
        );
        let (started, Shared { device, workers, .. }) = (Instant::now(), self.shared);
        // SAFETY: the caller releases both buffers only behind `stream`, on success and on failure.
        let results =
            unsafe { decoder.decode(Call { jobs, staging, stream, device, workers }, &mut stats.bytes) }?;
        stats.stages.decode += started.elapsed().as_secs_f64();
        for result in &results {
            stats.tiles.gpu += u64::from(*result == Ok(Engine::Gpu));
            stats.tiles.hybrid += u64::from(*result == Ok(Engine::Hybrid));
        }
        Ok(results)
    }
}
