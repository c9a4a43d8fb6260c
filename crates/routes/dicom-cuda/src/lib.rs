//! The `dicom-cuda` route: batches of DICOM frames go straight to a GPU decoder and stay on the device.
//!
//! Transfer syntaxes that no GPU decoder reads are left to `pinned-cpu`.
//!
//! ```
//! use slidegate_core::{Codec, ErrorKind, Family};
//!
//! let refusal = slidegate_route_dicom_cuda::DECLARATION.admit(Family::Dicom, Some(Codec::RunLength));
//! assert_eq!(refusal.unwrap_err().kind(), ErrorKind::CodecUnsupported);
//! ```

use slidegate_core::{
    Codec, Compression, Declaration, Error, ErrorKind, Family, Result, RouteName, TiledImage,
};
use slidegate_engine::{Decoder, Engine, Route};

/// What the route reads and needs.
pub const DECLARATION: Declaration = Declaration {
    name: RouteName::DicomCuda,
    containers: &[Family::Dicom],
    codecs: &[Codec::Jpeg, Codec::Jpeg2000, Codec::Htj2k],
    output: "device memory",
    needs: "a Turing or later GPU and a driver for CUDA 12.0 or later",
};

/// The route.
pub const ROUTE: Route = Route { declaration: DECLARATION, decoders, bind: Engine::bind_with };

/// The transfer syntax tells the codec even of a level whose first frames cannot be read.
fn decoders(image: &TiledImage) -> Result<Vec<&'static Decoder>> {
    match image.encoding.compression {
        Compression::Jpeg => Ok(Decoder::reading(Codec::Jpeg)),
        Compression::Jpeg2000 => Ok(Decoder::reading(Codec::Jpeg2000)),
        _ => Err(Error::new(ErrorKind::CodecUnsupported, "no GPU decoder reads this transfer syntax")),
    }
}
