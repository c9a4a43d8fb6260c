//! The `openslide` route: the compatibility baseline, and the fallback for vendors that we do not parse.
//!
//! By default OpenSlide 4 is loaded when it is first needed. The `openslide-rs` feature links the system's
//! build instead, which may be 3.4: that has no DICOM and no ICC profiles, and its tile cache is always on.
//!
//! ```
//! match slidegate_route_openslide::version() {
//!     Ok(version) => println!("OpenSlide {version}"),
//!     Err(why) => println!("{why}"),
//! }
//! ```

#[cfg_attr(feature = "openslide-rs", path = "linked.rs")]
#[cfg_attr(not(feature = "openslide-rs"), path = "loaded.rs")]
mod binding;
mod budget;
mod failure;
mod files;
mod handles;
mod slide;

use slidegate_core::{Declaration, Error, RouteName};

pub use binding::version;
pub use files::files;
pub use slide::{OpenSlide, OpenSlideLevel};

/// Whether this build links the system's OpenSlide.
pub const LINKED: bool = cfg!(feature = "openslide-rs");

/// What the route reads and needs.
pub const DECLARATION: Declaration = Declaration {
    name: RouteName::OpenSlide,
    containers: &[],
    codecs: &[],
    output: "host memory",
    needs: "OpenSlide",
};

/// OpenSlide has no error codes, so its errors count as bad data until `failure` finds the system at fault.
fn refused(cause: impl std::fmt::Display) -> Error {
    Error::malformed(format!("OpenSlide: {cause}"))
}

fn unrecognised() -> Error {
    Error::unsupported("OpenSlide does not recognise it as a slide")
}
