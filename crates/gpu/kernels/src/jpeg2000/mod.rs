//! JPEG 2000 and HTJ2K. The host lists the wanted code blocks of every tile; the device decodes them all at
//! once, and then undoes the wavelet with one launch for each level.

mod launches;
mod schedule;
mod tables;
mod tile;

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use bytemuck::cast_slice;
use parking_lot::Mutex;
use slidegate_codestream::Parser;
use slidegate_core::{Error, ErrorKind, Ledger, Result};
use slidegate_cuda::{Call, Device, Grid, Kernel, Pass, Pinned, Probes};

use crate::Tuning;
use launches::Tables;
use schedule::Mapping;
use tables::{BLOCK_THREADS, Blocks, Clear, LOADED_HEIGHT, LOADED_WIDTH, Level, Step};
use tile::Plan;

/// A pass works in a sixteenth of the device's memory and at most this, unless a single tile needs more.
const WORK_MEBIBYTES: u64 = 2048;
/// Keeps a tile's number in 16 bits.
const MOST_TILES: usize = 1 << 16;
/// On each multiprocessor. It has four schedulers, and a block decoder's warp waits for its own results more
/// than half of the time.
const WARPS_AT_FULL_SPEED: u32 = 8;
/// The least share of those that a pass plans for. With fewer, its costliest blocks end too late to be overlapped.
const FEWEST_WARPS: u32 = 2;
/// Mirrors `kernels/jpeg2000.cu`.
const CLEAR_THREADS: u32 = 256;
/// From this many tiles, a pass is long enough to sleep through.
const LARGE_BATCH: usize = 32;

thread_local! {
    static PARSER: RefCell<Parser> = RefCell::default();
}

/// Tuned by `jpeg2000-lanes` (the blocks that share a warp, or 0 for the graded mapping), `jpeg2000-warps` (the
/// graded mapping's warps on each multiprocessor), and `jpeg2000-mebibytes`.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    kernels: OnceLock<[Kernel; 5]>,
    /// Has a clone for each pass that is under way.
    passes: Arc<()>,
}

fn load(device: &Device) -> Result<[Kernel; 5]> {
    let names = ["jpeg2000_clear", "jpeg2000_mq", "jpeg2000_assemble", "jpeg2000_ht", "jpeg2000_wavelet"];
    device.context().kernels(include_str!("../../kernels/jpeg2000.ptx"), names)
}

/// What a status word of `kernels/jpeg2000_blocks.h` means.
fn verdict(status: u32) -> Result<()> {
    let cause = match status {
        0 => return Ok(()),
        1 => "a bit plane does not end in its segmentation symbol",
        2 => "an HT block gives a wrong length for its suffix",
        _ => "an HT block has a sample that is too large, or outside the block",
    };
    Err(Error::malformed(format!("the JPEG 2000 data is corrupt: {cause}")))
}

impl Decoder {
    /// # Safety
    /// As for [`slidegate_cuda::DeviceDecoder::decode`].
    pub unsafe fn decode(
        &self,
        call: Call<'_>,
        tuning: &Tuning,
        probes: &Probes,
        bytes: &mut Ledger,
    ) -> Result<Vec<Result<()>>> {
        let plan = |made: &mut Vec<_>, index: usize| {
            let job = &call.jobs[index];
            made.push((index, PARSER.with_borrow_mut(|parser| Plan::new(job, parser.parse(job.bytes)?))));
        };
        let (mut results, mut plans) = (vec![Ok(()); call.jobs.len()], Vec::with_capacity(call.jobs.len()));
        let mut made: Vec<_> = call.workers.run(call.jobs.len(), plan).into_iter().flatten().collect();
        made.sort_unstable_by_key(|made| made.0);
        for (index, plan) in made {
            match plan {
                Ok(plan) => plans.push((index, plan)),
                Err(error) => results[index] = Err(error),
            }
        }

        let usual = (call.device.info().memory >> 24).min(WORK_MEBIBYTES);
        // In words, which the tables count in 32 bits.
        let mut budget = tuning.get("jpeg2000-mebibytes").map_or(usual, u64::from).min(4096) << 18;
        let mut rest = &plans[..];
        while !rest.is_empty() {
            // Passes of equal size, since even a short one lasts as long as its longest block.
            let left: u64 = rest.iter().map(|(_, plan)| plan.words()).sum();
            let (share, mut words) = (left.div_ceil(left.div_ceil(budget.max(1)).max(1)), 0);
            let fits = |(_, plan): &&(usize, Plan<'_>)| {
                let before = words;
                words += plan.words();
                before <= share && words <= budget
            };
            let (now, later) = rest.split_at(rest.iter().take(MOST_TILES).take_while(fits).count().max(1));
            let tiles: Vec<_> = now.iter().map(|(_, plan)| plan).collect();
            // SAFETY: the caller's contract.
            match unsafe { self.pass(call, &tiles, tuning, probes, bytes) } {
                Err(error) if error.kind() == ErrorKind::OutOfDeviceMemory && now.len() > 1 => {
                    budget = share / 2
                }
                statuses => {
                    now.iter()
                        .zip(statuses?)
                        .for_each(|((index, _), status)| results[*index] = verdict(status));
                    rest = later;
                }
            }
        }
        Ok(results)
    }

    /// Decodes tiles that fit in memory together, and gives a status word for each.
    ///
    /// # Safety
    /// The output of each tile's job must be allocated, and not in use.
    unsafe fn pass(
        &self,
        call: Call<'_>,
        tiles: &[&Plan<'_>],
        tuning: &Tuning,
        probes: &Probes,
        bytes: &mut Ledger,
    ) -> Result<Vec<u32>> {
        let [clear, mq, assemble, ht, wavelet] = crate::loaded(&self.kernels, || load(call.device))?;
        // Passes that run side by side share the device, so each packs its blocks into fewer warps.
        let under_way = self.passes.clone();
        let share = (WARPS_AT_FULL_SPEED / (Arc::strong_count(&under_way) as u32 - 1)).max(FEWEST_WARPS);
        let mapping = match (tuning.get("jpeg2000-lanes"), tuning.get("jpeg2000-warps").unwrap_or(share)) {
            (Some(lanes @ 1..), _) => Mapping::Fixed(lanes.min(32)),
            (_, warps) => Mapping::Graded(warps.saturating_mul(call.device.info().processors)),
        };
        let Tables { blocks, mq_blocks, warps, mq_warps, steps, levels, data_words, work_words } =
            Tables::new(tiles, mapping);

        let mut data = Pinned::new(call.device, data_words as usize * 4)?;
        let mut rest = data.bytes();
        let cut = |plan: &&Plan<'_>| {
            Mutex::new(rest.split_off_mut(..plan.data_words as usize * 4).unwrap_or_default())
        };
        let rooms: Vec<_> = tiles.iter().map(cut).collect();
        call.workers.run(tiles.len(), |(): &mut (), index| tiles[index].gather(&mut rooms[index].lock()));
        drop(rooms);

        let uploads = [cast_slice(&blocks), cast_slice(&warps), cast_slice(&steps)];
        // SAFETY: the pass is dropped here. The tables describe the gathered segments, disjoint parts of the work
        // area, and windows inside each job's layout. The kernels bound what the data can make them reach by those.
        unsafe {
            let scratch = [work_words as usize * 4];
            let mut pass =
                Pass::start((call.device, probes), data.bytes(), uploads, scratch, tiles.len(), bytes)?;
            let Pass { streams: data, tables: [blocks, all_warps, steps], scratch: [work], statuses, .. } =
                pass;
            let quads = work_words / 4;
            let grid = Grid::line(quads.div_ceil(16 * CLEAR_THREADS), CLEAR_THREADS);
            pass.launch(clear, grid, Clear { work, quads: quads.into() })?;
            let of = |first: u32, count: u32| {
                let warps = all_warps + 4 * u64::from(first);
                let grid = Grid::line(count.div_ceil(BLOCK_THREADS / 32), BLOCK_THREADS);
                (grid, Blocks { blocks, warps, data, work, statuses, warp_count: count.into() })
            };
            if mq_warps > 0 {
                let (grid, parameter) = of(0, mq_warps);
                pass.launch(mq, grid, parameter)?;
                pass.launch(assemble, Grid::line(mq_blocks, BLOCK_THREADS), parameter)?;
            }
            if warps.len() as u32 > mq_warps {
                let (grid, parameter) = of(mq_warps, warps.len() as u32 - mq_warps);
                pass.launch(ht, grid, parameter)?;
            }
            for level in levels.iter().rev() {
                let shared = level.components * LOADED_HEIGHT * (LOADED_WIDTH + 1) * 4;
                let grid = Grid {
                    blocks: (level.count, level.patches.min(128)),
                    threads: (LOADED_WIDTH, 1),
                    shared,
                };
                let steps = steps + u64::from(level.first) * size_of::<Step>() as u64;
                pass.launch(wavelet, grid, Level { steps, work })?;
            }
            pass.finish(tiles.len() >= LARGE_BATCH, bytes)
        }
    }
}
