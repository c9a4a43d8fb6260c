//! Reads a batch of patches from any slides, in four stages: plan, fetch, decode and compose.
//!
//! A route binds each level of a slide to a way of decoding it, once. A batch may then mix any [`Level`]s. The
//! engine sorts its patches by where they are decoded, and never by slide, so a batch from many slides takes as
//! few launches and as few hand-overs between threads as a batch from one.
//!
//! ```
//! use std::sync::Arc;
//! use slidegate_core::{ColourTag, Compression, Encoding, Patch, Region, Size, Target};
//! use slidegate_engine::{Engine, Level, Request, Settings};
//!
//! let [dark, light] = [7, 200].map(|grey| {
//!     let encoding = Encoding::new(Compression::None, ColourTag::Grey);
//!     Level::on_cpu(Arc::new(slidegate_codec::single_tile(vec![grey], Size::new(1, 1), encoding)))
//! });
//! let patches = Patch::pack(&[Region::new(0, 0, 0, 1, 1); 2])?;
//! let requests = [Request { level: &dark, patch: patches[0] }, Request { level: &light, patch: patches[1] }];
//! let mut pixels = [0; 6];
//! Engine::new(Settings::default()).read(&requests, Target::Host(&mut pixels))?;
//! assert_eq!(pixels, [7, 7, 7, 200, 200, 200]);
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod arena;
mod batch;
mod cpu;
mod decoders;
mod external;
mod fetch;
mod gpu;
mod group;
mod held;
mod host_cache;
mod level;
mod probe;
mod resources;
mod route;
mod runs;

pub use decoders::{DECODERS, Decoder, Library};
pub use fetch::FetchedAhead;
pub use level::{Level, Request};
pub use resources::{Engine, Settings};
pub use route::Route;
