//! The table of GPU decoders.

use std::sync::Arc;

use slidegate_codec::TileHeader;
use slidegate_core::{Codec, DecoderName, Result, Tolerance};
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
    /// The codecs that it decodes.
    pub codecs: &'static [Codec],
    /// What it needs besides the driver.
    pub library: Option<Library>,
    /// How far its JPEG pixels may be from libjpeg-turbo's, since the standard leaves the inverse DCT's rounding open.
    pub jpeg_tolerance: Tolerance,
    /// Makes an instance for a device.
    pub open: fn(&Device) -> Result<Arc<dyn DeviceDecoder>>,
}

impl Decoder {
    /// The table's entry for `name`.
    pub fn named(name: DecoderName) -> &'static Self {
        DECODERS.iter().find(|decoder| decoder.name == name).expect("every name has an entry")
    }

    /// The entries that decode `codec`, best first.
    pub fn reading(codec: Codec) -> Vec<&'static Self> {
        DECODERS.iter().filter(|decoder| decoder.codecs.contains(&codec)).collect()
    }

    /// The error that it may show on `header`. On any codec but JPEG, that is what the CPU may show.
    pub fn tolerance(&self, header: &TileHeader) -> Tolerance {
        if header.codec == Codec::Jpeg { self.jpeg_tolerance } else { header.tolerance() }
    }
}

/// Every decoder, best first.
pub const DECODERS: &[Decoder] = &[
    Decoder {
        name: DecoderName::Native,
        codecs: &[Codec::Jpeg, Codec::Jpeg2000, Codec::Htj2k, Codec::Lzw, Codec::Deflate],
        library: None,
        jpeg_tolerance: Tolerance::EXACT,
        open: |_| Ok(Arc::new(slidegate_kernels::Native::default())),
    },
    Decoder {
        name: DecoderName::NvImageCodec,
        codecs: &[Codec::Jpeg, Codec::Jpeg2000, Codec::Htj2k],
        library: Some(Library { name: "nvImageCodec", version: slidegate_nvimgcodec::version }),
        jpeg_tolerance: Tolerance { largest: 5, nearly_all: 3 },
        open: |device| Ok(slidegate_nvimgcodec::NvImageCodec::shared(device)?),
    },
];

#[test]
fn every_name_has_one_entry() {
    for name in DecoderName::ALL {
        assert_eq!(DECODERS.iter().filter(|decoder| decoder.name == *name).count(), 1, "{name}");
    }
}
