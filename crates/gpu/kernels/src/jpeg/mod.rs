//! Baseline JPEG in three launches: build the Huffman lookups, find every block, and decode the wanted ones.

mod tables;

use std::sync::OnceLock;

use bytemuck::cast_slice;
use slidegate_core::{Error, Ledger, Result};
use slidegate_cuda::{Call, Device, Grid, Kernel, Pass, Probes};

use crate::Tuning;
use bytemuck_derive::{Pod, Zeroable};
use tables::Tables;

/// Mirrors `LOOKUP` in `kernels/jpeg.h`: the entries of one lookup, of two bytes each.
const LOOKUP: u32 = 1536;
/// Mirrors `THREADS` in `kernels/jpeg_blocks.cu`.
const BLOCK_THREADS: u32 = 128;
/// From this many tiles, a batch fills a large GPU, and is long enough to sleep through.
const LARGE_BATCH: usize = 128;
/// From this many tiles, as a batch of restart intervals has, they queue for the GPU. Longer slices then waste less.
const CROWDED_BATCH: usize = 2048;

/// Mirrors `Batch` in `kernels/jpeg.h`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Batch {
    pub streams: u64,
    pub tiles: u64,
    pub codes: u64,
    pub lookups: u64,
    pub work: u64,
    pub statuses: u64,
}

/// Tuned by `jpeg-threads`: the threads that share a tile's scan.
#[derive(Debug, Default)]
pub(crate) struct Decoder(OnceLock<[Kernel; 3]>);

fn load(device: &Device) -> Result<[Kernel; 3]> {
    let context = device.context();
    let [tables, scan] =
        context.kernels(include_str!("../../kernels/jpeg_scan.ptx"), ["jpeg_tables", "jpeg_scan"])?;
    let [blocks] = context.kernels(include_str!("../../kernels/jpeg_blocks.ptx"), ["jpeg_blocks"])?;
    Ok([tables, scan, blocks])
}

/// What a status word of `kernels/jpeg.h` means.
fn verdict(status: u32) -> Result<()> {
    let cause = match status {
        0 => return Ok(()),
        1 => "data is left over after its last block",
        2 => "it ends before its last block",
        3 => "a block has more than 64 coefficients",
        4 => "it holds a code that its Huffman table lacks",
        _ => "a restart marker is missing or out of order",
    };
    Err(Error::malformed(format!("the JPEG data is corrupt: {cause}")))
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
        let [build, scan, blocks] = crate::loaded(&self.0, || load(call.device))?;
        let mut tables = Tables::default();
        let mut results: Vec<_> = call.jobs.iter().map(|job| tables.add(job, call.offset(job))).collect();
        let Tables { tiles, codes, work, most_wanted, .. } = tables;
        let Some(most_codes) = tiles.iter().map(|tile| tile.code_count).max() else { return Ok(results) };
        if u32::try_from(work.max(call.streams().len())).is_err() {
            return Err(Error::request("a batch of JPEG tiles must be under 4 GiB"));
        }

        let (count, large) = (tiles.len() as u32, tiles.len() >= LARGE_BATCH);
        // A 4:2:0 tile needs about 1,200 symbols in a row to fall into step, however short its slices are.
        let usual = if tiles.len() >= CROWDED_BATCH { 128 } else { 256 };
        let threads = tuning.get("jpeg-threads").unwrap_or(usual).clamp(32, 1024).next_multiple_of(32);
        let rows = 3 * most_wanted.div_ceil(BLOCK_THREADS).min(if large { 4 } else { 64 });
        // SAFETY: the pass is dropped here. The tables describe the streams, the work area as it is reserved,
        // and blocks inside each job's layout. The kernels bound what the data can make them reach by those.
        let statuses = unsafe {
            let scratch = [codes.len() * LOOKUP as usize * 2, work];
            let uploads = [cast_slice(&tiles), cast_slice(&codes)];
            let mut pass =
                Pass::start((call.device, probes), call.streams(), uploads, scratch, tiles.len(), bytes)?;
            let Pass { streams, tables: [tiles, code_table], scratch: [lookups, work], statuses, .. } = pass;
            let batch = Batch { streams, tiles, codes: code_table, lookups, work, statuses };
            let grid = |blocks, threads, shared| Grid { blocks, threads: (threads, 1), shared };
            pass.launch(build, grid((codes.len() as u32, LOOKUP / 256), 256, 0), batch)?;
            pass.launch(scan, grid((count, 1), threads, most_codes * LOOKUP * 2), batch)?;
            pass.launch(blocks, grid((count, rows), BLOCK_THREADS, 0), batch)?;
            pass.finish(large, bytes)?
        };
        let launched = results.iter_mut().filter(|result| result.is_ok());
        launched.zip(statuses).for_each(|(result, status)| *result = verdict(status));
        Ok(results)
    }
}
