//! What decodes a contender's tiles, which decides how far its pixels may be from the oracle's.

use slidegate::{Codec, DecoderName};
use slidegate_codec::TileHeader;
use slidegate_engine::Decoder;
use slidegate_evidence::Tolerance;

/// What NVIDIA's own tests allow its JPEG decoders, which are the ones that peers use.
const PEER_JPEG_TOLERANCE: Tolerance = Tolerance { largest: 5, nearly_all: 3 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decoding {
    Cpu,
    /// One of our table's GPU decoders.
    Gpu(DecoderName),
    PeerOnGpu,
}

impl Decoding {
    /// How one of our routes decodes.
    pub fn of_route(decoder: Option<DecoderName>) -> Self {
        decoder.map_or(Self::Cpu, Self::Gpu)
    }

    pub fn jpeg_tolerance(self) -> Tolerance {
        match self {
            Self::Cpu => Tolerance::EXACT,
            Self::Gpu(name) => Decoder::named(name).jpeg_tolerance,
            Self::PeerOnGpu => PEER_JPEG_TOLERANCE,
        }
    }

    pub fn tolerance(self, header: &TileHeader) -> Tolerance {
        match self {
            Self::Gpu(name) => Decoder::named(name).tolerance(header),
            Self::PeerOnGpu if header.codec == Codec::Jpeg => PEER_JPEG_TOLERANCE,
            Self::Cpu | Self::PeerOnGpu => header.tolerance(),
        }
    }
}
