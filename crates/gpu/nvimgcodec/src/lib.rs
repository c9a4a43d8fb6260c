//! NVIDIA's nvImageCodec as a [`slidegate_cuda::DeviceDecoder`] for JPEG, JPEG 2000 and HTJ2K.
//!
//! `sys` declares the C interface, `library` and `lane` own its handles, and `decoder` spreads a batch
//! over lanes. `output` holds what is asked of the library for each kind of stream, and why, and `complaints`
//! what its failures mean.
//!
//! ```
//! match slidegate_nvimgcodec::version() {
//!     Ok(version) => println!("nvImageCodec {version}"),
//!     Err(why) => println!("{why}"),
//! }
//! ```
#![allow(unsafe_code)]

mod complaints;
mod decoder;
mod lane;
mod library;
mod output;
mod sys;

pub use decoder::{NvImageCodec, Tuning};
pub use library::version;
