//! What a CUDA route needs from the decoder that it is handed.

use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{DecodedBy, DecoderName, Ledger, Rect, Result, TiledImage, Workers};

use crate::{Device, Stream};

/// Decoded tiles on the device, and streams in pinned memory, start on this boundary.
pub const SLOT_ALIGN: usize = 256;

/// The room that one decoded tile of `image` takes on the device.
pub fn slot_size(image: &TiledImage) -> usize {
    cropped_slot_size(image, image.tile.width)
}

/// The room that `width` of its columns take.
pub fn cropped_slot_size(image: &TiledImage, width: u32) -> usize {
    let [width, height] = [width, image.tile.height].map(|side| side.next_multiple_of(8) as usize);
    (width * height * image.encoding.samples().max(3)).next_multiple_of(SLOT_ALIGN)
}

/// What did the work of decoding a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodedOn {
    /// The GPU alone.
    Gpu,
    /// The CPU for entropy decoding, and the GPU for the rest.
    Hybrid,
}

impl DecodedOn {
    /// Counts one tile as decoded by it.
    pub fn count(self, tiles: &mut DecodedBy) {
        match self {
            Self::Gpu => tiles.gpu += 1,
            Self::Hybrid => tiles.hybrid += 1,
        }
    }
}

/// One tile to decode.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// The whole stream, which is a part of [`Call::staging`].
    pub bytes: &'a [u8],
    /// Its header.
    pub header: &'a TileHeader,
    /// What [`DeviceDecoder::layout`] gave for it, or for the columns that it is cropped to.
    pub layout: Layout,
    /// The pixels that will be used. Samples that they do not depend on may be left unwritten.
    pub window: Rect,
    /// The device address to decode to: a multiple of 256, with room for `layout.len` bytes. No queued
    /// work uses it.
    pub output: u64,
}

/// A batch of tiles, and what there is to decode them with.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The tiles, of which there is at least one, in the order of their bytes. They may be of any slides, sizes,
    /// tables, samplings and colours, but have one codec, where JPEG 2000 and HTJ2K count as one.
    pub jobs: &'a [Job<'a>],
    /// The pinned memory that holds them all.
    pub staging: &'a [u8],
    /// The stream that the pixels are wanted on.
    pub stream: &'a Stream,
    /// The GPU.
    pub device: &'a Device,
    /// The host's threads.
    pub workers: &'a Workers,
}

impl<'a> Call<'a> {
    fn offset_in_staging(&self, job: &Job<'_>) -> usize {
        job.bytes.as_ptr().addr() - self.staging.as_ptr().addr()
    }

    /// The bytes from the first job's to the last job's, to upload in one copy.
    pub fn streams(&self) -> &'a [u8] {
        let [first, last] = [0, self.jobs.len() - 1].map(|index| &self.jobs[index]);
        &self.staging[self.offset_in_staging(first)..self.offset_in_staging(last) + last.bytes.len()]
    }

    /// Where a job's bytes start in [`Self::streams`].
    pub fn offset(&self, job: &Job<'_>) -> usize {
        self.offset_in_staging(job) - self.offset_in_staging(&self.jobs[0])
    }
}

/// Decodes batches of compressed tiles into device memory.
pub trait DeviceDecoder: Send + Sync {
    /// Its name, or that of the decoder whose tolerance it is held to.
    fn name(&self) -> DecoderName;

    /// The planes that it would decode such a stream to, or a `CodecUnsupported` error that says why it
    /// cannot. They may be padded to multiples of 8 samples.
    fn layout(&self, header: &TileHeader) -> Result<Layout>;

    /// Whether it can decode a JPEG into a layout that holds only some columns, from a multiple of 32 on.
    fn crops(&self) -> bool {
        false
    }

    /// Decodes or queues every job, so that later work on the call's stream sees the pixels, and counts its
    /// copies in `bytes`. A bad tile fails its own job only, and a tile's pixels depend neither on its window
    /// nor on the rest of the batch. A job that fails with `CodecUnsupported` is decoded some other way.
    ///
    /// # Safety
    /// Each job's bytes and output must stay allocated, and the bytes unchanged, until the stream has run
    /// all that this call queues, whatever it returns.
    unsafe fn decode(&self, call: Call<'_>, bytes: &mut Ledger) -> Result<Vec<Result<DecodedOn>>>;
}
