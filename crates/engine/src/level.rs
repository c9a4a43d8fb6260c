//! One level of a slide, bound to one way of decoding it.

use std::sync::Arc;

use slidegate_core::{Error, Patch, RegionReader, TiledImage};
use slidegate_cuda::DeviceDecoder;

/// How a level's tiles become pixels on the GPU.
#[derive(Clone)]
pub(crate) struct OnGpu {
    pub image: Arc<TiledImage>,
    /// Without one, plain samples go up as they are, and any others are decoded on the CPU on their way.
    pub decoder: Option<Arc<dyn DeviceDecoder>>,
    /// Whether a tile that the decoder does not support is decoded on the CPU.
    pub rescue: bool,
}

#[derive(Clone)]
pub(crate) enum Binding {
    Cpu(Arc<TiledImage>),
    Gpu(OnGpu),
    External(Arc<dyn RegionReader>),
}

/// A level that the engine can read. Its binding never changes, so its pixels do not depend on the batch.
#[derive(Clone)]
pub struct Level {
    pub(crate) binding: Binding,
    /// Whether its tiles may be kept in the tile cache.
    pub(crate) cached: bool,
    name: Option<String>,
}

impl Level {
    fn new(binding: Binding) -> Self {
        Self { binding, cached: true, name: None }
    }

    /// A level that is decoded and composed on the CPU.
    pub fn on_cpu(image: Arc<TiledImage>) -> Self {
        Self::new(Binding::Cpu(image))
    }

    /// A level that is composed on the GPU, with no proof that its pixels come out right. A tile that the decoder
    /// does not support fails. Routes use [`crate::Engine::bind_to_gpu`] instead.
    pub fn unproven(image: Arc<TiledImage>, decoder: Option<Arc<dyn DeviceDecoder>>) -> Self {
        Self::new(Binding::Gpu(OnGpu { image, decoder, rescue: false }))
    }

    pub(crate) fn proven(image: Arc<TiledImage>, decoder: Option<Arc<dyn DeviceDecoder>>) -> Self {
        Self::new(Binding::Gpu(OnGpu { image, decoder, rescue: true }))
    }

    /// A level that another library reads.
    pub fn external(reader: Arc<dyn RegionReader>) -> Self {
        Self::new(Binding::External(reader))
    }

    /// The same level, kept out of the tile cache.
    #[must_use]
    pub fn uncached(self) -> Self {
        Self { cached: false, ..self }
    }

    /// The same level, with a name that is put in front of its errors.
    #[must_use]
    pub fn named(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    pub(crate) fn image(&self) -> Option<&TiledImage> {
        match &self.binding {
            Binding::Cpu(image) | Binding::Gpu(OnGpu { image, .. }) => Some(image),
            Binding::External(_) => None,
        }
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => error.context(name),
            None => error,
        }
    }

    /// Passes on an error that says nothing against `tile`, and so ends the whole read. Bad data is given back.
    pub(crate) fn keep_if_bad_data(&self, tile: u64, error: Error) -> Result<Error, Error> {
        match self.image() {
            _ if error.is_bad_data() => Ok(error),
            Some(image) => Err(self.blame(image.blame(tile, error))),
            None => Err(self.blame(error)),
        }
    }
}

/// One patch of a batch.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The level that it is cut from.
    pub level: &'a Level,
    /// The rectangle, and its place in the output.
    pub patch: Patch,
}
