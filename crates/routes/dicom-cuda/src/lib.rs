//! The `dicom-cuda` route: batches of DICOM frames go straight to a GPU decoder and stay on the device.
//!
//! The work is `slidegate-cuda`'s pipeline. Transfer syntaxes that no GPU decoder reads are left to `pinned-cpu`.
//!
//! ```
//! use slidegate_core::{Codec, ErrorKind, Family};
//!
//! let refusal = slidegate_route_dicom_cuda::DECLARATION.admit(Family::Dicom, Some(Codec::RunLength));
//! assert_eq!(refusal.unwrap_err().kind(), ErrorKind::CodecUnsupported);
//! ```

use slidegate_core::{Codec, Declaration, Family, RouteName};

/// What the route reads and needs.
pub const DECLARATION: Declaration = Declaration {
    name: RouteName::DicomCuda,
    containers: &[Family::Dicom],
    codecs: &[Codec::Jpeg, Codec::Jpeg2000, Codec::Htj2k],
    output: "device memory",
    needs: "a Turing or later GPU, a driver for CUDA 12.0 or later, and nvImageCodec 0.9",
};
