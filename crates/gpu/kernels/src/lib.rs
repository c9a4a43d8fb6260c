//! `native`: our own CUDA decoders, which take a whole batch of tiles in a few launches.
//!
//! They ship as PTX, so they need only the driver. Their source is in `kernels/`.
//!
//! ```
//! use slidegate_cuda::DeviceDecoder;
//!
//! assert_eq!(slidegate_kernels::Native::default().name().as_str(), "native");
//! ```
#![allow(unsafe_code)]

mod jpeg;
mod jpeg2000;
mod lossless;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::OnceLock;

use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{Alpha, Codec, DecoderName, Error, ErrorKind, Ledger, Result};
use slidegate_cuda::{Call, DecodedOn, DeviceDecoder, Probes};

/// Settings that change how fast a decoder runs, and never its pixels. Each has a name and a default.
#[derive(Clone, Debug, Default)]
pub struct Tuning(pub BTreeMap<String, u32>);

impl Tuning {
    fn get(&self, name: &str) -> Option<u32> {
        self.0.get(name).copied()
    }
}

/// The decoder, for one GPU. It loads a codec's kernels when it first meets that codec.
#[derive(Debug, Default)]
pub struct Native {
    tuning: Tuning,
    probes: Probes,
    jpeg: jpeg::Decoder,
    jpeg2000: jpeg2000::Decoder,
    lossless: lossless::Decoder,
}

impl Native {
    /// A decoder for tests and benchmarks.
    pub fn new(tuning: Tuning, probes: Probes) -> Self {
        Self { tuning, probes, ..Self::default() }
    }

    /// What it was made with, and the times gathered since.
    pub fn probes(&self) -> &Probes {
        &self.probes
    }
}

/// The kernels in `cell`, which are loaded on first use. A failure, such as a full GPU, is not remembered.
fn loaded<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(kernels) => Ok(kernels),
        None => load().map(|kernels| cell.get_or_init(|| kernels)),
    }
}

/// The reason for leaving a stream to the next decoder.
fn unsupported(what: impl Display) -> Error {
    Error::new(
        ErrorKind::CodecUnsupported,
        format!("the codec is unsupported: native does not decode {what}"),
    )
}

impl DeviceDecoder for Native {
    fn name(&self) -> DecoderName {
        DecoderName::Native
    }

    fn layout(&self, header: &TileHeader) -> Result<Layout> {
        match (header.codec, header.components) {
            (Codec::Jpeg | Codec::Jpeg2000 | Codec::Htj2k, 1 | 3) => {
                Ok(Layout::planar(header, Alpha::None, 8))
            }
            (Codec::Lzw | Codec::Deflate, _) => lossless::layout(header),
            (codec, components) => Err(unsupported(format_args!("{codec} with {components} components"))),
        }
    }

    fn crops(&self) -> bool {
        true
    }

    unsafe fn decode(&self, call: Call<'_>, bytes: &mut Ledger) -> Result<Vec<Result<DecodedOn>>> {
        // SAFETY: the caller's contract.
        let results = unsafe {
            match call.jobs[0].header.codec {
                Codec::Jpeg => self.jpeg.decode(call, &self.tuning, &self.probes, bytes),
                Codec::Lzw | Codec::Deflate => self.lossless.decode(call, &self.probes, bytes),
                _ => self.jpeg2000.decode(call, &self.tuning, &self.probes, bytes),
            }
        }?;
        Ok(results.into_iter().map(|result| result.map(|()| DecodedOn::Gpu)).collect())
    }
}
