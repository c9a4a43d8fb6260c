//! The vocabulary that containers, decoders and routes share.
//!
//! A container describes a slide as [`TiledImage`]s. A [`Plan`] turns a batch of [`Patch`]es into the
//! tiles to decode and the rectangles to copy. The engine carries that plan out.
//!
//! ```
//! use slidegate_core::{Patch, Region};
//!
//! let patches = Patch::pack(&[Region::new(0, 0, 0, 4, 2), Region::new(0, -8, 16, 2, 2)])?;
//! assert_eq!(patches[1].bytes(), 24..36);
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod cache;
mod canvas;
mod error;
mod geometry;
mod image;
mod interrupt;
mod kept_threads;
mod ledger;
pub mod limits;
pub mod locate;
mod memo;
pub mod memory;
mod names;
mod plan;
mod restarts;
mod route;
mod slide;
mod source;
mod tolerance;
mod workers;

pub use cache::{TileCache, TileKey};
pub use canvas::Area;
pub use error::{Cause, Error, ErrorClass, ErrorKind, Result};
pub use geometry::{Patch, Rect, Region, RgbImage, Size};
pub use image::{Alpha, ColourTag, Compression, Depth, Encoding, TileIndex, TiledImage, Unframe};
pub use interrupt::Interrupt;
pub use kept_threads::{KeptThreads, Task};
pub use ledger::{DecodedBy, Ledger, Stages, Stats};
pub use memo::Memo;
pub use names::{Codec, DecoderName, RouteName};
pub use plan::{Fill, ImagePatch, Placement, Plan, PlannedTile};
pub use restarts::{MARKER_BYTES, Restarts, restart_number};
pub use route::{Declaration, DeviceSpan, Outcome, PatchStatus, RegionReader, Target};
pub use slide::{Container, Family, Level, Mpp, Part, Plane, SlideInfo};
pub use source::{Backend, Extent, Source, SourceId, scatter};
pub use tolerance::Tolerance;
pub use workers::Workers;
