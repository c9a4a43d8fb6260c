//! What a CUDA route needs from the decoder that it is handed.

use slidegate_codec::{Layout, Stream as Header};
use slidegate_core::{DecoderName, Result, Workers};

use crate::Stream;

/// What did the work of decoding a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// The GPU alone.
    Gpu,
    /// The CPU for entropy decoding, and the GPU for the rest.
    Hybrid,
}

/// One tile to decode.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// The whole stream, in pinned memory.
    pub bytes: &'a [u8],
    /// Its header.
    pub header: &'a Header,
    /// What [`DeviceDecoder::layout`] gave for it.
    pub layout: Layout,
    /// The device address to decode to, with room for `layout.len` bytes. No queued work uses it.
    pub output: u64,
}

/// Decodes batches of compressed tiles into device memory.
pub trait DeviceDecoder: Send + Sync {
    /// Its name.
    fn name(&self) -> DecoderName;

    /// The planes that it would decode such a stream to, or a `CodecUnsupported` error that says why it cannot.
    fn layout(&self, header: &Header) -> Result<Layout>;

    /// Queues every job, so that later work on `stream` sees the pixels. A bad tile fails its own job only,
    /// and a tile's pixels do not depend on the rest of the batch.
    ///
    /// # Safety
    /// Each job's bytes and output must stay allocated, and the bytes unchanged, until `stream` has run
    /// all that this call queues, whatever it returns.
    unsafe fn decode(
        &self,
        jobs: &[Job<'_>],
        stream: &Stream,
        workers: &Workers,
    ) -> Result<Vec<Result<Engine>>>;
}
