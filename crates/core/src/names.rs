//! The names of routes, decoders and codecs, as they stand in files and on the command line.
#![expect(missing_docs, reason = "strum writes the public `into_str`")]

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::Error;

fn unknown(noun: &str, text: &str, known: &[impl ToString]) -> Error {
    let known: Vec<_> = known.iter().map(ToString::to_string).collect();
    Error::request(format!("there is no {noun} `{text}`; choose from {}", known.join(", ")))
}

/// A way from a file to pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str, ascii_case_insensitive)]
#[strum(parse_err_ty = Error, parse_err_fn = Self::unknown)]
#[non_exhaustive]
pub enum RouteName {
    /// OpenSlide, into ordinary host memory.
    #[serde(rename = "openslide")]
    #[strum(serialize = "openslide")]
    OpenSlide,
    /// Our containers, decoded on all cores, uploaded from pinned memory.
    PinnedCpu,
    /// TIFF tiles, decoded and composed on the GPU.
    TiffCuda,
    /// DICOM frames, decoded and composed on the GPU.
    DicomCuda,
}

impl RouteName {
    /// Every one there is.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Its name in files and on the command line.
    pub const fn as_str(self) -> &'static str {
        self.into_str()
    }

    /// Whether it is one of the routes that compose on the GPU.
    pub const fn is_cuda(self) -> bool {
        matches!(self, Self::TiffCuda | Self::DicomCuda)
    }

    fn unknown(text: &str) -> Error {
        unknown("route", text, Self::ALL)
    }
}

/// What decodes tiles on a CUDA route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str, ascii_case_insensitive)]
#[strum(parse_err_ty = Error, parse_err_fn = Self::unknown)]
#[non_exhaustive]
pub enum DecoderName {
    /// NVIDIA's nvImageCodec.
    #[serde(rename = "nvimgcodec")]
    #[strum(serialize = "nvimgcodec")]
    NvImageCodec,
    /// Our own kernels, which need only the driver.
    Native,
}

impl DecoderName {
    /// Every one there is.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Its name in files and on the command line.
    pub const fn as_str(self) -> &'static str {
        self.into_str()
    }

    fn unknown(text: &str) -> Error {
        unknown("decoder", text, Self::ALL)
    }
}

/// What a tile's stream really is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str, ascii_case_insensitive)]
#[strum(parse_err_ty = Error, parse_err_fn = Self::unknown)]
#[non_exhaustive]
pub enum Codec {
    /// Plain samples.
    Uncompressed,
    /// JPEG.
    Jpeg,
    /// JPEG 2000 with the MQ block coder.
    Jpeg2000,
    /// High-throughput JPEG 2000.
    Htj2k,
    /// LZW.
    Lzw,
    /// Deflate.
    Deflate,
    /// PackBits, or DICOM's RLE.
    RunLength,
    /// Zstandard.
    Zstd,
    /// WebP.
    Webp,
    /// PNG.
    Png,
    /// JPEG-LS.
    JpegLs,
    /// JPEG XL.
    JpegXl,
}

impl Codec {
    /// Every one there is.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Its name in files and on the command line.
    pub const fn as_str(self) -> &'static str {
        self.into_str()
    }

    fn unknown(text: &str) -> Error {
        unknown("codec", text, Self::ALL)
    }
}

#[test]
fn files_and_the_command_line_spell_every_name_alike() {
    use serde::de::IntoDeserializer;
    use serde::de::value::{Error, StrDeserializer};

    let stored = |name: &'static str| -> StrDeserializer<'static, Error> { name.into_deserializer() };
    let codecs = [
        "uncompressed",
        "jpeg",
        "jpeg2000",
        "htj2k",
        "lzw",
        "deflate",
        "run-length",
        "zstd",
        "webp",
        "png",
        "jpeg-ls",
        "jpeg-xl",
    ];
    for (&codec, name) in Codec::ALL.iter().zip(codecs) {
        assert_eq!((codec.as_str(), Codec::deserialize(stored(name))), (name, Ok(codec)));
    }
    for &route in RouteName::ALL {
        assert_eq!(RouteName::deserialize(stored(route.as_str())), Ok(route));
    }
    for &decoder in DecoderName::ALL {
        assert_eq!(DecoderName::deserialize(stored(decoder.as_str())), Ok(decoder));
    }
    assert_eq!("OpenSlide".parse(), Ok(RouteName::OpenSlide));
}
