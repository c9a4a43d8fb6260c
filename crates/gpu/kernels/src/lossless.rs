//! LZW and Deflate in two launches: expand every tile, and undo the predictor in the wanted rows.

use std::sync::OnceLock;

use bytemuck::cast_slice;
use bytemuck_derive::{Pod, Zeroable};
use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{Codec, Depth, Error, Ledger, Result};
use slidegate_cuda::{Call, Grid, Job, Kernel, Pass, Probes};

use crate::unsupported;

/// Mirrors `THREADS` in `kernels/lossless.h`.
const THREADS: u32 = 256;
/// The rows that a block of the predictor's kernel takes at a time: one for each warp.
const PREDICTOR_ROWS: u32 = THREADS / 32;
/// Bit positions are 32 bits wide on the device, and one block of threads walks a whole stream.
const LONGEST_STREAM: usize = 32 << 20;
/// From this many tiles, a batch is long enough to sleep through.
const LARGE_BATCH: usize = 32;

/// Mirrors `Batch` in `kernels/lossless.h`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Batch {
    pub streams: u64,
    pub tiles: u64,
    pub reports: u64,
}

/// Mirrors `Tile` in `kernels/lossless.h`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Tile {
    pub output: u64,
    pub stream: u32,
    pub stream_bytes: u32,
    pub room: u32,
    pub row_bytes: u32,
    pub samples: u32,
    pub has_predictor: u32,
    pub top: u32,
    pub bottom: u32,
    pub right: u32,
    pub most_parts: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Decoder(OnceLock<[Kernel; 3]>);

/// The samples stay interleaved. There is room for the rows below the image's edge, which the checksum covers.
pub(crate) fn layout(header: &TileHeader) -> Result<Layout> {
    let TileHeader { codec, size, components, colour, rows, .. } = *header;
    if rows.depth != Depth::Eight {
        return Err(unsupported(format_args!("{codec} with 16-bit samples")));
    }
    Ok(Layout { len: rows.padded, ..Layout::interleaved(size, components, colour, rows.alpha) })
}

fn describe(job: &Job<'_>, offset: usize) -> Result<Tile> {
    let (codec, rows) = (job.header.codec, job.header.rows);
    if job.bytes.len().max(rows.padded) > LONGEST_STREAM {
        return Err(unsupported(format_args!("{codec} tiles of more than {LONGEST_STREAM} bytes")));
    }
    if codec == Codec::Lzw && matches!(job.bytes, [0, second, ..] if second & 1 == 1) {
        return Err(unsupported("LZW in the bit order of TIFF 5"));
    }
    assert!(offset.is_multiple_of(4), "the kernels read streams by words");
    Ok(Tile {
        output: job.output,
        stream: offset as u32,
        stream_bytes: job.bytes.len() as u32,
        room: rows.padded as u32,
        row_bytes: rows.row as u32,
        samples: rows.samples as u32,
        has_predictor: rows.predictor.into(),
        top: job.window.y,
        bottom: job.window.bottom(),
        right: job.window.right(),
        // A part costs the same however short it is, so a stream of empty ones could hold the GPU for minutes.
        // This allows for a writer that flushes after every row.
        most_parts: (256 + rows.padded / 256) as u32,
    })
}

/// What a report of `kernels/lossless.h` means.
fn verdict(header: &TileHeader, report: u32) -> Result<()> {
    let (codec, rows) = (header.codec, header.rows);
    let (status, len) = (report & 15, report as usize >> 4);
    let cause = match (codec, status) {
        (Codec::Lzw, 1 | 2) => return rows.check_lzw(len, status == 1),
        (_, 1 | 2) => return rows.check_deflate(len, status == 1),
        (_, 3) => return Err(unsupported(format_args!("{codec} that holds more than a tile"))),
        (_, 4) => return Err(unsupported(format_args!("{codec} in so many parts"))),
        (Codec::Lzw, 5) => "it does not start by clearing its table",
        (_, 5) => "its zlib header is wrong",
        // What follows the last row is padding.
        (Codec::Lzw, _) if len >= rows.whole => return rows.check_lzw(len, false),
        (_, 6) => "it holds a code that its table lacks",
        (_, 7) => "its table overflows",
        (_, 8) => "a block's type or length is wrong",
        (_, 9) => "a block's code lengths are wrong",
        (_, 10) => "it copies from before its first byte",
        _ => "its checksum is wrong",
    };
    Err(Error::malformed(format!("the {codec} data is corrupt: {cause}")))
}

impl Decoder {
    /// # Safety
    /// As for [`slidegate_cuda::DeviceDecoder::decode`].
    pub unsafe fn decode(
        &self,
        call: Call<'_>,
        probes: &Probes,
        bytes: &mut Ledger,
    ) -> Result<Vec<Result<()>>> {
        let [lzw, deflate, predictor] = crate::loaded(&self.0, || {
            let ptx = include_str!("../kernels/lossless.ptx");
            call.device.context().kernels(ptx, ["lzw", "deflate", "predictor"])
        })?;
        if u32::try_from(call.streams().len()).is_err() {
            return Err(Error::request("a batch of LZW or Deflate tiles must be under 4 GiB"));
        }
        let mut tiles = Vec::with_capacity(call.jobs.len());
        let add = |job| describe(job, call.offset(job)).map(|tile| tiles.push(tile));
        let mut results: Vec<_> = call.jobs.iter().map(add).collect();
        if tiles.is_empty() {
            return Ok(results);
        }

        let expand = if call.jobs[0].header.codec == Codec::Lzw { lzw } else { deflate };
        let differenced_rows = tiles.iter().map(|tile| tile.has_predictor * (tile.bottom - tile.top));
        let bands = differenced_rows.max().unwrap_or(0).div_ceil(PREDICTOR_ROWS).min(64);
        let count = tiles.len() as u32;
        // SAFETY: the pass is dropped here. The table describes the streams, and each job's room and window. The
        // kernels bound what the data can make them reach by those.
        let reports = unsafe {
            let mut pass = Pass::start(
                (call.device, probes),
                call.streams(),
                [cast_slice(&tiles)],
                [],
                tiles.len(),
                bytes,
            )?;
            let batch = Batch { streams: pass.streams, tiles: pass.tables[0], reports: pass.statuses };
            pass.launch(expand, Grid::line(count, THREADS), batch)?;
            pass.launch(predictor, Grid { blocks: (count, bands), threads: (THREADS, 1), shared: 0 }, batch)?;
            pass.finish(tiles.len() >= LARGE_BATCH, bytes)?
        };
        let launched = results.iter_mut().zip(call.jobs).filter(|(result, _)| result.is_ok());
        for ((result, job), report) in launched.zip(reports) {
            *result = verdict(job.header, report);
        }
        Ok(results)
    }
}
