//! Reads a tile's stream header, decides what its components mean, and decodes it on the CPU.
//!
//! Every decoder, on the CPU or the GPU, produces plain component planes described by a [`Layout`].
//! Upsampling and colour conversion happen afterwards, by one rule, and only for the pixels wanted.
//!
//! ```
//! # use std::sync::Arc;
//! use slidegate_core::{ColourTag, Compression, Encoding, Size};
//!
//! let grey = Encoding::new(Compression::None, ColourTag::Grey);
//! let image = slidegate_codec::single_tile(vec![10, 200], Size::new(2, 1), grey);
//! assert_eq!(slidegate_codec::decode_tile(&image, 0)?.pixels, [10, 10, 10, 200, 200, 200]);
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod check;
mod colour;
mod convert;
mod error;
mod header;
mod htj2k;
mod jpeg;
mod jpeg2000;
mod jpeg2000_claims;
mod jpeg2000_fields;
mod jpeg2000_header;
mod jpeg_baseline;
mod jpeg_complete;
mod jpeg_head;
mod jpeg_header;
mod jpeg_huffman;
mod jpeg_idct;
mod jpeg_intervals;
mod jpeg_lanes;
mod jpeg_ls;
mod jpeg_ls_scan;
mod jpeg_progressive;
mod jpeg_reduced_idct;
mod jpeg_scan;
mod library;
mod lossless;
mod lzw;
mod picture;
mod planes;
mod rebuild;
mod recolour;
mod resample;
mod rows;
mod samples;
mod stored;
mod stream;
mod strips;
mod tile;

pub use check::check_stream;
pub use colour::Colour;
pub use header::{Sampling, TileHeader};
pub use jpeg_head::JpegHead;
pub use jpeg_header::jpeg_size;
pub use jpeg_scan::{JpegComponent, JpegScan};
pub use picture::{PngHeader, png_header};
pub use planes::{Layout, PlaneLayout, Planes, Upsampling};
pub use recolour::Recolour;
pub use resample::{Interpolation, OpenSlideBlend, Transform, Turn, View};
pub use rows::Rows;
pub use stored::{StoredPart, StoredTile};
pub use stream::{is_plain, load_stream, plain_layout, prepare_stream, stream_room, survey};
pub use tile::{
    FetchedTile, decode_fetched, decode_tile, decode_tile_over, decode_with_openjpeg, single_tile, with_tile,
};
