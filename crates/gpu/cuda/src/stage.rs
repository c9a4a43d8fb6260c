//! Gets one group of tiles from the file to decoded planes on the device.

use std::time::Instant;

use parking_lot::Mutex;
use slidegate_core::{ErrorKind, Result, Stats};

use crate::compose::Resident;
use crate::driver::Stream;
use crate::load::{Loaded, Loader, Supply, Wanted, slot_size};
use crate::pool::Lease;
use crate::{Call, Engine, Job, Shared};

/// So few reads of compressed tiles take less time than waking other threads does.
const FEW_RUNS: usize = 4;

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
    pub loader: Loader<'a>,
    /// Whether a tile that the decoder does not support is decoded on the CPU.
    pub rescue: bool,
}

impl Stager<'_> {
    /// Loads each tile into its room of `staging`, on the host's threads, and calls `then` on it there.
    fn load(
        &self,
        (wanted, rooms): (&[Wanted], &[usize]),
        mut staging: &mut [u8],
        stats: &mut Stats,
        then: impl Fn(usize, &Loaded, &[u8], &mut Stats) -> Result<()> + Sync,
    ) -> Vec<Result<Loaded>> {
        let mut rooms: Vec<_> =
            rooms.iter().map(|&room| staging.split_off_mut(..room).unwrap_or_default()).collect();
        let (mut rest, mut end) = (&mut rooms[..], 0);
        let cut = |run| {
            let count = <[Wanted]>::len(run);
            end += count;
            (end - count, run, Mutex::new((rest.split_off_mut(..count).unwrap_or_default(), Vec::new())))
        };
        let runs: Vec<_> = self.loader.runs(wanted).map(cut).collect();
        let load = |cost: &mut Stats, index: usize| {
            let (first, run, cell) = &runs[index];
            let (rooms, loaded) = &mut *cell.lock();
            *loaded = self.loader.load(run, rooms, cost);
            for ((index, room), loaded) in (*first..).zip(&**rooms).zip(loaded) {
                if let Ok(Err(error)) = loaded.as_ref().map(|loaded| then(index, loaded, room, cost)) {
                    *loaded = Err(error);
                }
            }
        };
        if runs.len() <= FEW_RUNS && wanted.iter().all(|wanted| self.loader.decoder_of(wanted.0).is_some()) {
            (0..runs.len()).for_each(|index| load(stats, index));
        } else {
            *stats += self.shared.workers.run(runs.len(), load).into_iter().sum();
        }
        runs.into_iter().flat_map(|run| run.2.into_inner().1).collect()
    }

    /// Reads and queues the decoding of `wanted`.
    pub fn stage(&self, wanted: &[Wanted], stream: &Stream, stats: &mut Stats) -> Result<Staged> {
        let (device, slot) = (&self.shared.device, slot_size(self.loader.image));
        let rooms: Vec<_> = wanted.iter().map(|&(tile, _)| self.loader.room(tile)).collect();
        let waiting = Instant::now();
        let (mut staging, slots) =
            (device.staging.take(rooms.iter().sum())?, device.tiles.take(wanted.len() * slot)?);
        stats.stages.transfer += waiting.elapsed().as_secs_f64();
        let address = |index: usize| slots.address() + (index * slot) as u64;

        // Plain pixels go up on the slots' own stream, so they do not queue behind the consumer's work.
        let loaded = self.load((wanted, &rooms), staging.bytes(), stats, |index, loaded, room, cost| {
            let Loaded::Pixels(layout) = loaded else { return Ok(()) };
            let rows = layout.rows(wanted[index].1);
            cost.bytes.host_to_device += rows.len() as u64;
            // SAFETY: the rows lie inside the tile's slot, and `Staged::release` keeps both buffers.
            unsafe { slots.stream().upload(&room[rows.clone()], address(index) + rows.start as u64) }
        });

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
        (tile, window): Wanted,
        address: u64,
        stream: &Stream,
        cost: &mut Stats,
    ) -> Result<Resident> {
        let mut pixels = slidegate_core::memory::zeroed(self.loader.image.visible(tile).rgb_bytes())?;
        let layout = self.loader.decode_on_cpu((tile, window), &mut pixels, cost)?;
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
        let (Supply::Decoder(decoder), [_, ..]) = (self.loader.supply, jobs) else { return Ok(Vec::new()) };
        assert!(
            jobs.iter().all(|job| job.layout.len <= slot_size(self.loader.image)),
            "a decoded tile fits its slot"
        );
        let (started, Shared { device, workers, .. }) = (Instant::now(), self.shared);
        // SAFETY: the caller releases both buffers only behind `stream`, on success and on failure.
        let results =
            unsafe { decoder.decode(Call { jobs, staging, stream, device, workers }, &mut stats.bytes) }?;
        stats.stages.decode += started.elapsed().as_secs_f64();
        results.iter().flatten().for_each(|engine| engine.count(&mut stats.tiles));
        Ok(results)
    }
}
