//! What the CUDA routes share: the device, its buffer pools, the compose and transform kernels, and the
//! contract of a decoder.
//!
//! The driver is loaded at run time. Work is ordered by streams and events, never by a device-wide wait.
//! All `unsafe` driver calls are in one module; the others state why their buffers outlive the work they queue.
//!
//! ```
//! match slidegate_cuda::Device::open(0, false) {
//!     Ok(device) => println!("{}", device.info().name),
//!     Err(why) => println!("no GPU: {why}"),
//! }
//! ```
#![allow(unsafe_code)]

mod buffer;
mod cache;
mod compose;
mod decoder;
mod device;
mod driver;
mod pass;
mod pinned_tiles;
mod pool;
mod transform;
mod upload;

pub use buffer::DeviceBuffer;
pub use cache::DeviceCache;
pub use compose::{Blit, Destination, Resident};
pub use decoder::{Call, DecodedOn, DeviceDecoder, Job, SLOT_ALIGN, cropped_slot_size, slot_size};
pub use device::Device;
pub use driver::{Context, DeviceInfo, Event, Grid, Kernel, Stream, describe, driver_version};
pub use pass::{Pass, Pinned, Probes};
pub use pinned_tiles::PinnedTiles;
pub use pool::Lease;
pub use upload::Uploader;

/// The oldest driver that loads our PTX, as `cuDriverGetVersion` counts.
pub const OLDEST_DRIVER: u32 = 12_000;
/// The oldest GPU that our PTX runs on: Turing.
pub const OLDEST_COMPUTE: (u32, u32) = (7, 5);
