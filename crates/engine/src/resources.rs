//! What all the reads of one engine share. Each part is made when it is first needed, and a failure to make it
//! is not remembered.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use slidegate_core::{DecoderName, Error, KeptThreads, Memo, Result, Workers};
use slidegate_cuda::{Device, DeviceCache, DeviceDecoder};

use crate::Decoder;
use crate::held::HeldBytes;
use crate::host_cache::HostCache;

/// How an [`Engine`] is set up.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The threads that decode. 0 means one for each core.
    pub threads: usize,
    /// The most reads that wait for slow storage at once.
    pub reads_in_flight: usize,
    /// The GPU, if there is to be one.
    pub gpu: Option<u32>,
    /// The budget of each tile cache, on the host and on the device. 0 turns them off.
    pub tile_cache_bytes: usize,
    /// The colour of absent tiles and of the outside of a slide.
    pub fill: [u8; 3],
    /// Whether pooled buffers are overwritten when they are released.
    pub poison: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: 0,
            reads_in_flight: 1024,
            gpu: None,
            tile_cache_bytes: 0,
            fill: [255; 3],
            poison: false,
        }
    }
}

/// Threads, caches, the GPU and its decoders. Any number of threads may read through it at once.
pub struct Engine {
    pub(crate) settings: Settings,
    workers: Arc<Workers>,
    /// Threads that only wait for storage.
    pub(crate) fetchers: Workers,
    /// Threads that each read one batch at a time, for a loader.
    batch_threads: Arc<KeptThreads>,
    /// Threads that decode the tile on which a GPU path is proven.
    pub(crate) probe_threads: KeptThreads,
    pub(crate) held: HeldBytes,
    pub(crate) host_cache: Option<HostCache>,
    device: Memo<Arc<Device>>,
    device_cache: Memo<Mutex<DeviceCache>>,
    decoders: Mutex<BTreeMap<DecoderName, Arc<dyn DeviceDecoder>>>,
}

impl Engine {
    /// An engine with these settings. It starts no thread and loads no CUDA yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            workers: Arc::new(Workers::new(settings.threads)),
            fetchers: Workers::new(settings.reads_in_flight.max(1)),
            batch_threads: Arc::new(KeptThreads::new("slidegate-read")),
            probe_threads: KeptThreads::new("slidegate-probe"),
            held: HeldBytes::default(),
            host_cache: (settings.tile_cache_bytes > 0).then(|| HostCache::new(settings.tile_cache_bytes)),
            device: Memo::default(),
            device_cache: Memo::default(),
            decoders: Mutex::default(),
        }
    }

    /// The threads that decode.
    pub fn workers(&self) -> &Arc<Workers> {
        &self.workers
    }

    /// The threads on which a loader reads its batches, epoch after epoch.
    pub fn batch_threads(&self) -> &Arc<KeptThreads> {
        &self.batch_threads
    }

    /// The most reads that wait for slow storage at once.
    pub fn reads_in_flight(&self) -> usize {
        self.fetchers.threads()
    }

    /// The GPU.
    pub fn device(&self) -> Result<&Arc<Device>> {
        let index = self.settings.gpu.ok_or_else(|| Error::request("no GPU was asked for"))?;
        self.device.get_or_make(|| Device::open(index, self.settings.poison))
    }

    /// The GPU, if it has been opened.
    pub fn opened_device(&self) -> Option<&Arc<Device>> {
        self.device.get()
    }

    /// Opens the GPU, and allocates its tile cache if there is to be one.
    pub fn prepare_gpu(&self) -> Result<()> {
        self.device_cache().map(drop)
    }

    pub(crate) fn device_cache(&self) -> Result<Option<&Mutex<DeviceCache>>> {
        let (device, budget) = (self.device()?, self.settings.tile_cache_bytes);
        let make = || DeviceCache::new(device, budget).map(Mutex::new);
        (budget > 0).then(|| self.device_cache.get_or_make(make)).transpose()
    }

    /// The one instance of a decoder that all levels share, so that their tiles can go to it in one call.
    pub fn decoder(&self, decoder: &Decoder) -> Result<Arc<dyn DeviceDecoder>> {
        let mut opened = self.decoders.lock();
        if let Some(instance) = opened.get(&decoder.name) {
            return Ok(instance.clone());
        }
        let instance = (decoder.open)(self.device()?)?;
        opened.insert(decoder.name, instance.clone());
        Ok(instance)
    }
}
