//! nvJPEG and nvJPEG2000 through their own C APIs, which are faster than nvImageCodec on top of them.
//!
//! They are the mark that our own decoders are held against. No route reads with them: a bad tile fails its
//! whole batch. Both decode to plain planes, as ours do.
//!
//! ```no_run
//! let device = slidegate_cuda::Device::open(0, false)?;
//! let decoder = slidegate_nvjpeg::NvJpeg::new(&device, slidegate_nvjpeg::Backend::Hardware)?;
//! # Ok::<(), slidegate_core::Error>(())
//! ```
#![allow(unsafe_code)]

mod jpeg;
mod jpeg2000;
mod library;

pub use jpeg::{Backend, NvJpeg};
pub use jpeg2000::NvJpeg2000;
