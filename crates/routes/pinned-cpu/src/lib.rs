//! The `pinned-cpu` route: our containers, decoded on all cores. It is the baseline that a GPU must beat.
//!
//! It reads every container and codec, needs no GPU decoder and has nothing to prove, so it is the last resort of
//! the CUDA routes. For a device target its patches are written to pinned memory and uploaded from there.
//!
//! ```
//! use slidegate_core::{Codec, Family};
//!
//! assert!(slidegate_route_pinned_cpu::DECLARATION.admit(Family::Dicom, Some(Codec::RunLength)).is_ok());
//! ```

use slidegate_core::{Codec, Declaration, Family, RouteName};
use slidegate_engine::{Level, Route};

/// What the route reads and needs.
pub const DECLARATION: Declaration = Declaration {
    name: RouteName::PinnedCpu,
    containers: &[Family::Tiff, Family::Dicom, Family::Picture],
    codecs: Codec::ALL,
    output: "pinned host memory, uploaded as it is decoded; ordinary host memory without a GPU",
    needs: "nothing",
};

/// The route.
pub const ROUTE: Route = Route {
    declaration: DECLARATION,
    decoders: |_| Ok(Vec::new()),
    bind: |_, image, _| Ok(Level::on_cpu(image)),
};
