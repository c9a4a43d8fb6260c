//! The `tiff-cuda` route: TIFF tiles go up compressed, and are decoded and composed on the GPU.
//!
//! The work is `slidegate-cuda`'s pipeline. Uncompressed tiles are composed on the device. LZW, Deflate and
//! PackBits tiles are decoded on the CPU on their way there, and are counted as CPU decoding.
//!
//! ```
//! use slidegate_core::{Codec, Family};
//! use slidegate_route_tiff_cuda::DECLARATION;
//!
//! assert!(DECLARATION.admit(Family::Tiff, Some(Codec::Lzw)).is_ok());
//! assert!(DECLARATION.admit(Family::Dicom, Some(Codec::Jpeg)).is_err());
//! ```

use slidegate_core::{Codec, Declaration, Family, RouteName};

/// What the route reads and needs.
pub const DECLARATION: Declaration = Declaration {
    name: RouteName::TiffCuda,
    containers: &[Family::Tiff],
    codecs: Codec::ALL,
    output: "device memory",
    needs: "a Turing or later GPU and a driver for CUDA 12.0 or later; nvImageCodec 0.9 for JPEG, JPEG 2000 and HTJ2K",
};
