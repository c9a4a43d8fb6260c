//! Gets one pass's tiles from their files to decoded planes on the device.

use std::time::Instant;

use slidegate_codec::{FetchedTile, Layout, Planes, TileHeader};
use slidegate_core::{Error, ErrorKind, Rect, Result, Stats, memory};
use slidegate_cuda::{Call, Device, Job, Lease, Resident, Stream};

use super::wanted::{Form, WantedTile};
use crate::Engine;
use crate::fetch::{self, TileFetch};

/// A pass's tiles, decoded once the read's stream gets there. The buffers go back to their pools with it.
pub(super) struct StagedTiles {
    /// An error here is bad data.
    pub tiles: Vec<Result<Resident>>,
    staging: Lease,
    slots: Lease,
}

impl StagedTiles {
    /// Keeps the buffers until the work queued on `stream` so far is done.
    pub fn release(self, stream: &Stream) -> Result<()> {
        self.staging.used_on(stream).and(self.slots.used_on(stream))
    }
}

/// A tile in pinned memory.
struct Loaded {
    layout: Layout,
    /// Set while it is still compressed.
    header: Option<TileHeader>,
}

/// Where one tile lies in the two buffers.
#[derive(Clone, Copy)]
struct Place {
    staging_offset: usize,
    slot_address: u64,
}

pub(super) struct Stager<'a> {
    pub engine: &'a Engine,
    pub device: &'a Device,
    /// The stream that the pixels are wanted on.
    pub stream: &'a Stream,
}

/// Sorts an error into one that fails only the tile, which is the inner one, and one that ends the read.
fn sort_error<T>(wanted: &WantedTile<'_>, result: Result<T>) -> Result<Result<T>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) => wanted.level.keep_if_bad_data(wanted.tile, error).map(Err),
    }
}

impl Stager<'_> {
    /// Fetches `wanted`, and queues its decoding.
    pub fn stage(&self, wanted: &[WantedTile<'_>], stats: &mut Stats) -> Result<StagedTiles> {
        let waiting = Instant::now();
        let staging = self.device.staging(wanted.iter().map(WantedTile::staging_bytes).sum())?;
        let slots = self.device.tile_slots(wanted.iter().map(WantedTile::slot_bytes).sum())?;
        stats.stages.transfer += waiting.elapsed().as_secs_f64();
        let mut staged = StagedTiles { tiles: Vec::new(), staging, slots };
        match self.fill(wanted, &mut staged, stats) {
            Ok(()) => Ok(staged),
            Err(error) => {
                // Uploads from the staging buffer may still be queued on the slots' stream.
                let ordered = staged.slots.lend_to(self.stream);
                staged.release(self.stream).and(ordered).and(Err(error))
            }
        }
    }

    fn fill(&self, wanted: &[WantedTile<'_>], staged: &mut StagedTiles, stats: &mut Stats) -> Result<()> {
        let StagedTiles { tiles, staging, slots } = staged;
        let mut next = Place { staging_offset: 0, slot_address: slots.address() };
        let mut places = Vec::with_capacity(wanted.len());
        for tile in wanted {
            places.push(next);
            next.staging_offset += tile.staging_bytes();
            next.slot_address += tile.slot_bytes() as u64;
        }

        // Pixels go up on the slots' own stream, so they do not queue behind the consumer's work.
        let loaded = self.load(wanted, &places, staging.bytes(), slots.stream(), stats)?;
        slots.lend_to(self.stream)?;
        tiles.extend(loaded.iter().zip(&places).map(|(loaded, place)| {
            let layout = loaded.as_ref().map_err(Error::clone)?.layout;
            Ok(Resident { address: place.slot_address, layout })
        }));

        let (pinned, mut first) = (&*staging.bytes(), 0);
        for together in wanted.chunk_by(|a, b| a.call() == b.call()) {
            let range = first..first + together.len();
            first = range.end;
            let (places, loaded) = (&places[range.clone()], &loaded[range.clone()]);
            self.decode(together, places, loaded, pinned, &mut tiles[range], stats)?;
        }
        self.rescue(wanted, &places, slots.stream(), tiles, stats)
    }

    /// Fetches each tile into its room of `staging`. Streams have their headers read, and pixels are uploaded.
    fn load(
        &self,
        wanted: &[WantedTile<'_>],
        places: &[Place],
        mut staging: &mut [u8],
        uploads: &Stream,
        stats: &mut Stats,
    ) -> Result<Vec<Result<Loaded>>> {
        let mut fetches = Vec::with_capacity(wanted.len());
        for tile in wanted {
            let room = staging.split_off_mut(..tile.staging_bytes()).expect("the buffer holds every room");
            let WantedTile { level, image, tile, stored, .. } = tile;
            fetches.push(TileFetch { level, image, tile: *tile, stored, room });
        }
        let all_compressed = wanted.iter().all(|tile| tile.call().is_some());
        let runs_in_a_task = if all_compressed { fetch::RUNS_IN_A_COPY } else { 1 };
        fetch::fetch_then(self.engine, &mut fetches, runs_in_a_task, stats, |index, room, cost| {
            let loaded = self.load_one(&wanted[index], room, places[index].slot_address, uploads, cost);
            sort_error(&wanted[index], loaded)
        })
    }

    fn load_one(
        &self,
        wanted: &WantedTile<'_>,
        room: &mut [u8],
        slot_address: u64,
        uploads: &Stream,
        cost: &mut Stats,
    ) -> Result<Loaded> {
        let &WantedTile { image, tile, window, ref stored, .. } = wanted;
        let (room, spare) = room.split_at_mut(stored.room());
        let (layout, pixels) = match wanted.form {
            Form::Encoded(decoder) => {
                let started = Instant::now();
                let header = slidegate_codec::prepare_stream(image, tile, room)?;
                let layout = wanted.layout(decoder, &header)?;
                assert!(layout.len <= wanted.slot_bytes(), "a decoded tile fits its slot");
                cost.stages.read += started.elapsed().as_secs_f64();
                return Ok(Loaded { layout, header: Some(header) });
            }
            Form::Plain => {
                cost.tiles.gpu += 1;
                (slidegate_codec::plain_layout(image, tile)?, room)
            }
            Form::DecodedOnCpu => {
                let fetched = FetchedTile { image, tile, window, stored, room };
                let fill = self.engine.settings.fill;
                let layout =
                    slidegate_codec::decode_fetched(fetched, fill, cost, self.to_rgb(wanted, spare))?;
                cost.bytes.host += u64::from(window.width) * u64::from(window.height) * 3;
                (layout, spare)
            }
        };
        let rows = layout.rows(window);
        cost.bytes.host_to_device += rows.len() as u64;
        // SAFETY: the rows lie inside the tile's slot, and `StagedTiles::release` keeps both buffers.
        unsafe { uploads.upload(&pixels[rows.clone()], slot_address + rows.start as u64) }?;
        Ok(Loaded { layout, header: None })
    }

    /// Converts the window of a decoded tile to its place in `pixels`, which has room for all of its slot.
    fn to_rgb(&self, wanted: &WantedTile<'_>, pixels: &mut [u8]) -> impl FnOnce(Planes<'_>) -> Layout {
        let (layout, window, fill) = (wanted.rgb_layout(), wanted.window, self.engine.settings.fill);
        move |planes| {
            planes.write_rgb(
                window,
                pixels,
                layout.size.width,
                Rect { x: window.x - layout.left, ..window },
                fill,
            );
            layout
        }
    }

    /// Hands tiles that share a call to their decoder, and notes in `tiles` those that it fails.
    fn decode(
        &self,
        wanted: &[WantedTile<'_>],
        places: &[Place],
        loaded: &[Result<Loaded>],
        staging: &[u8],
        tiles: &mut [Result<Resident>],
        stats: &mut Stats,
    ) -> Result<()> {
        let (mut indices, mut jobs) = (Vec::with_capacity(wanted.len()), Vec::with_capacity(wanted.len()));
        for (index, (loaded, place)) in loaded.iter().zip(places).enumerate() {
            if let Ok(Loaded { layout, header: Some(header) }) = loaded {
                let bytes = &staging[place.staging_offset..][header.bytes.clone()];
                let (window, output) = (wanted[index].window, place.slot_address);
                jobs.push(Job { bytes, header, layout: *layout, window, output });
                indices.push(index);
            }
        }
        let (Form::Encoded(decoder), false) = (wanted[0].form, jobs.is_empty()) else { return Ok(()) };
        let started = Instant::now();
        let Self { engine, device, stream } = *self;
        let call = Call { jobs: &jobs, staging, stream, device, workers: engine.workers() };
        // SAFETY: both buffers are released only behind `stream`, on success and on failure.
        let results = unsafe { decoder.decode(call, &mut stats.bytes) }?;
        stats.stages.decode += started.elapsed().as_secs_f64();
        for (index, result) in indices.into_iter().zip(results) {
            match sort_error(&wanted[index], result)? {
                Ok(engine) => engine.count(&mut stats.tiles),
                Err(error) => tiles[index] = Err(error),
            }
        }
        Ok(())
    }

    /// Decodes on the CPU the tiles that their decoder turned down, or that were fetched from the wrong place, and
    /// waits until they are in their slots.
    fn rescue(
        &self,
        wanted: &[WantedTile<'_>],
        places: &[Place],
        uploads: &Stream,
        tiles: &mut [Result<Resident>],
        stats: &mut Stats,
    ) -> Result<()> {
        let mut left = Vec::new();
        for (index, (wanted, decoded)) in wanted.iter().zip(&*tiles).enumerate() {
            let (true, Err(error)) = (wanted.rescue, decoded) else { continue };
            let was_misplaced = || sort_error(wanted, wanted.stored.was_misplaced(wanted.image, wanted.tile));
            if error.kind() == ErrorKind::CodecUnsupported || was_misplaced()? == Ok(true) {
                left.push(index);
            }
        }
        let rescued =
            self.engine.workers().try_run(left.len(), |(cost, done): &mut (Stats, Vec<_>), at| {
                let index = left[at];
                let tile = self.rescue_one(&wanted[index], places[index].slot_address, uploads, cost);
                sort_error(&wanted[index], tile).map(|tile| done.push((index, tile)))
            })?;
        for (cost, done) in rescued {
            *stats += cost;
            done.into_iter().for_each(|(index, tile)| tiles[index] = tile);
        }
        Ok(())
    }

    fn rescue_one(
        &self,
        wanted: &WantedTile<'_>,
        address: u64,
        uploads: &Stream,
        cost: &mut Stats,
    ) -> Result<Resident> {
        let &WantedTile { image, tile, window, .. } = wanted;
        let mut pixels = memory::zeroed(wanted.rgb_layout().len)?;
        let convert = self.to_rgb(wanted, &mut pixels);
        let layout =
            slidegate_codec::with_tile(image, tile, window, self.engine.settings.fill, cost, convert)?;
        let rows = layout.rows(window);
        cost.bytes.host += u64::from(window.width) * u64::from(window.height) * 3;
        cost.bytes.host_to_device += rows.len() as u64;
        // SAFETY: the rows lie inside the tile's slot, and the pixels outlive the wait.
        unsafe { uploads.upload(&pixels[rows.clone()], address + rows.start as u64) }?;
        uploads.wait().map(|()| Resident { address, layout })
    }
}
