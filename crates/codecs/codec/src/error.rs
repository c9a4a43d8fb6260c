//! The error that the decoders give for a damaged tile.

use std::fmt::Display;

use slidegate_core::{Codec, Error};

pub(crate) fn corrupt(codec: Codec, cause: impl Display) -> Error {
    Error::malformed(format!("the {codec} data is corrupt: {cause}"))
}
