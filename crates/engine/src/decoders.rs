//! The table of GPU decoders.

use std::sync::Arc;

use slidegate_core::{DecoderName, Result};
use slidegate_cuda::{Device, DeviceDecoder};

/// A library that a decoder loads at run time.
#[derive(Clone, Copy, Debug)]
pub struct Library {
    /// Its name, as its makers spell it.
    pub name: &'static str,
    /// The version that is installed.
    pub version: fn() -> Result<String>,
}

/// A decoder that the CUDA routes can choose.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    /// Its name.
    pub name: DecoderName,
    /// What it needs besides the driver.
    pub library: Option<Library>,
    pub(crate) open: fn(&Device) -> Result<Arc<dyn DeviceDecoder>>,
}

/// Every decoder, best first.
pub const DECODERS: &[Decoder] = &[
    Decoder {
        name: DecoderName::Native,
        library: None,
        open: |_| Ok(Arc::new(slidegate_kernels::Native::default())),
    },
    Decoder {
        name: DecoderName::NvImageCodec,
        library: Some(Library { name: "nvImageCodec", version: slidegate_nvimgcodec::version }),
        open: |device| Ok(slidegate_nvimgcodec::NvImageCodec::shared(device)?),
    },
];
