//! What a route that reads our own containers gives to the reader's table of routes.

use std::sync::Arc;

use slidegate_core::{Declaration, Result, TiledImage};

use crate::{Decoder, Engine, Level};

/// A way from one of our containers to pixels. Whatever can go wrong with it must go wrong in one of these
/// functions, before any pixel is returned, with an error kind that says why.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// What it admits and needs.
    pub declaration: Declaration,
    /// The GPU decoders that it can read an image with, best first. There are none if it needs none.
    pub decoders: fn(&TiledImage) -> Result<Vec<&'static Decoder>>,
    /// Binds an image to the route, with one of those decoders.
    pub bind: fn(&Engine, Arc<TiledImage>, Option<&Decoder>) -> Result<Level>,
}
