//! The `tiff-cuda` route: TIFF tiles go up compressed, and are decoded and composed on the GPU.
//!
//! Uncompressed tiles are composed on the device. Tiles that no GPU decoder reads are decoded on the CPU on their
//! way there, and are counted as CPU decoding.
//!
//! ```
//! use slidegate_core::{Codec, Family};
//! use slidegate_route_tiff_cuda::DECLARATION;
//!
//! assert!(DECLARATION.admit(Family::Tiff, Some(Codec::Lzw)).is_ok());
//! assert!(DECLARATION.admit(Family::Dicom, Some(Codec::Jpeg)).is_err());
//! ```

use slidegate_core::{
    Codec, Compression, Declaration, Depth, Error, ErrorKind, Family, Result, RouteName, TiledImage,
};
use slidegate_engine::{Decoder, Engine, Route};

/// What the route reads and needs.
pub const DECLARATION: Declaration = Declaration {
    name: RouteName::TiffCuda,
    containers: &[Family::Tiff],
    codecs: Codec::ALL,
    output: "device memory",
    needs: "a Turing or later GPU and a driver for CUDA 12.0 or later",
};

/// The pixels of the largest LZW or Deflate tile that goes to a GPU decoder, where one block of threads takes it.
const LARGEST_LOSSLESS_TILE: u64 = 2048 * 2048;

/// The route.
pub const ROUTE: Route = Route { declaration: DECLARATION, decoders, bind: Engine::bind_with };

fn decoders(image: &TiledImage) -> Result<Vec<&'static Decoder>> {
    let encoding = &image.encoding;
    let suits_lossless_decoders =
        encoding.depth == Depth::Eight && !encoding.planar && image.tile.pixels() <= LARGEST_LOSSLESS_TILE;
    match encoding.compression {
        _ if encoding.wide_strips => {
            Err(Error::new(ErrorKind::CodecUnsupported, "wide strips are decoded once and kept, on the CPU"))
        }
        Compression::Jpeg | Compression::Jpeg2000 if encoding.planar => {
            Err(Error::new(ErrorKind::CodecUnsupported, "no GPU decoder reads colour planes stored apart"))
        }
        Compression::Jpeg => Ok(Decoder::reading(Codec::Jpeg)),
        Compression::Jpeg2000 => Ok(Decoder::reading(Codec::Jpeg2000)),
        Compression::Lzw if suits_lossless_decoders => Ok(Decoder::reading(Codec::Lzw)),
        Compression::Deflate if suits_lossless_decoders => Ok(Decoder::reading(Codec::Deflate)),
        _ => Ok(Vec::new()),
    }
}
