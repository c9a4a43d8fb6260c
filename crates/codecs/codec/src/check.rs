//! Looks for damage in a stream without making its pixels.

use std::cell::RefCell;

use slidegate_core::{Codec, Result};

use crate::{TileHeader, htj2k, jpeg, jpeg2000};

thread_local! {
    static HTJ2K: RefCell<htj2k::Decoder> = RefCell::default();
}

/// Fails where decoding a JPEG, JPEG 2000 or HTJ2K stream on the CPU would. Use it in front of a decoder that
/// overlooks damage. `bytes` are those that `header` describes.
pub fn check_stream(bytes: &[u8], header: &TileHeader) -> Result<()> {
    match header.codec {
        Codec::Jpeg => jpeg::check(bytes, header),
        Codec::Htj2k => HTJ2K
            .with_borrow_mut(|decoder| decoder.check(bytes))
            .unwrap_or_else(|| jpeg2000::check(bytes, header)),
        _ => jpeg2000::check(bytes, header),
    }
}
