//! Reads patches of whole-slide images into host or GPU memory.
//!
//! A [`Reader`] holds what slides share: threads, the tile cache, the GPU and its pools. It opens each
//! [`Slide`] and chooses a route for each of its levels. A [`Loader`] gives batches from many slides.
//! The network is used only for slides that are given by their address.
//!
//! ```no_run
//! use slidegate::{Options, Reader, Region};
//!
//! let slide = Reader::new(Options::default()).open("slide.svs")?;
//! let batch = slide.read(&[Region::new(0, 1000, 2000, 256, 256), Region::new(1, 0, 0, 512, 512)])?;
//! batch.outcome.check()?;
//! assert_eq!(batch.patch(0).len(), 256 * 256 * 3);
//! # Ok::<(), slidegate::Error>(())
//! ```

mod admission;
mod batch;
mod cutout;
mod find;
pub mod fork;
mod grid;
mod icc;
mod loader;
mod mask;
mod mask_source;
mod matching;
mod open;
mod options;
mod overview;
mod patches;
mod pillow;
mod policy;
mod prefetch;
mod preview;
mod reader;
mod resources;
mod rgba;
mod scaled;
mod select;
mod slide;
mod tissue;

pub use batch::Batch;
pub use grid::GridOptions;
pub use icc::ToSrgb;
pub use loader::{
    Annotations, Epoch, Jitter, Labels, Loader, LoaderBatch, LoaderOptions, LoaderSlide, LoaderState,
    OnError, Pixels, Rank, Rows, Skipped, SlidePatches, SlideWarning, TrainingOptions, Weights,
};
pub use mask::{Annotation, Mask, Polygon, parse_geojson, read_geojson};
pub use mask_source::MaskSource;
pub use options::Options;
pub use patches::{Corner, PatchGeometry, PatchSpec, Scale};
pub use policy::Policy;
pub use prefetch::{ReadAhead, prefetch};
pub use preview::encode_png;
pub use reader::Reader;
pub use scaled::ScaledRegion;
pub use select::{Rejection, Selection};
pub use slide::Slide;
pub use slidegate_codec::{Interpolation, Transform, Turn};
pub use slidegate_core::{
    Backend, Cause, Codec, DecodedBy, DecoderName, DeviceSpan, Error, ErrorClass, ErrorKind, Interrupt,
    Ledger, Level, Mpp, Outcome, PatchStatus, Plane, Region, Result, RgbImage, RouteName, Size, SlideInfo,
    Source, SourceId, Stages, Stats, Target,
};
pub use slidegate_cuda::DeviceBuffer;
pub use slidegate_formats::slides_in;
pub use slidegate_storage::{StorageOptions, is_address, set_max_open_files, without_secrets};
