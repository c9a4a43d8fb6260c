//! How a reader is set up.

use slidegate_core::{DecoderName, RouteName};

use crate::{Policy, StorageOptions};

/// The settings of a [`crate::Reader`]. The default reads on every core into host memory, and loads no CUDA.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) threads: usize,
    pub(crate) gpu: Option<u32>,
    pub(crate) route: Option<RouteName>,
    pub(crate) decoder: Option<DecoderName>,
    pub(crate) tile_cache_bytes: Option<usize>,
    pub(crate) fill: [u8; 3],
    pub(crate) match_openslide: bool,
    pub(crate) poison: bool,
    pub(crate) policy: Option<Policy>,
    pub(crate) batch: Option<usize>,
    pub(crate) storage: StorageOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            threads: 0,
            gpu: None,
            route: None,
            decoder: None,
            tile_cache_bytes: None,
            fill: [255; 3],
            match_openslide: false,
            poison: false,
            policy: None,
            batch: None,
            storage: StorageOptions::default(),
        }
    }
}

impl Options {
    /// Host threads for one read. 0, the default, means one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The GPU that pixels are wanted on. It makes the CUDA routes candidates.
    pub fn gpu(self, index: u32) -> Self {
        Self { gpu: Some(index), ..self }
    }

    /// The only route to use: if it cannot read a level, that is an error. A CUDA route implies GPU 0.
    pub fn route(self, route: RouteName) -> Self {
        Self { route: Some(route), ..self }
    }

    /// The only decoder to use. It rules out the CPU routes, and implies GPU 0.
    pub fn decoder(self, decoder: DecoderName) -> Self {
        Self { decoder: Some(decoder), ..self }
    }

    /// Allows only the GPU routes and decoders that `policy` accepts or recommends. Everything else is read on the CPU.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// The number of regions that a read will usually have. A GPU route that was measured to lose to the CPU
    /// at that size is passed over, unless it is named.
    pub fn batch(self, regions: usize) -> Self {
        Self { batch: Some(regions), ..self }
    }

    /// The budget for decoded tiles: on the host for `pinned-cpu`, on the device for the CUDA routes, and
    /// in the process for `openslide`. 0 turns the cache off. So does the default, except that `openslide` then
    /// keeps 32 MiB for each thread that reads, as OpenSlide does for each process.
    pub fn tile_cache_bytes(self, tile_cache_bytes: usize) -> Self {
        Self { tile_cache_bytes: Some(tile_cache_bytes), ..self }
    }

    /// The colour of absent tiles and of the outside of the slide. The default is white.
    pub fn fill(self, fill: [u8; 3]) -> Self {
        Self { fill, ..self }
    }

    /// Makes [`crate::Slide::read_patches`] and a loader give the pixels of OpenSlide's `read_region`, converted to RGB
    /// and resized by Pillow: OpenSlide's choice of level, its interpolated corners, and a black fill. Pillow's
    /// default filter is [`crate::Interpolation::Bicubic`].
    pub fn match_openslide(self) -> Self {
        Self { match_openslide: true, fill: [0; 3], ..self }
    }

    /// The credentials, timeout and disk cache for slides that are given by their address.
    pub fn storage(self, storage: StorageOptions) -> Self {
        Self { storage, ..self }
    }

    /// A test mode: device and pinned buffers are overwritten when released, so that any stale use shows.
    pub fn poison(self, poison: bool) -> Self {
        Self { poison, ..self }
    }

    pub(crate) fn gpu_index(&self) -> Option<u32> {
        self.gpu.or((self.decoder.is_some() || self.route.is_some_and(RouteName::is_cuda)).then_some(0))
    }
}
