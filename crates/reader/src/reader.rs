//! What the slides of one reader share. Each part is made when it is first needed.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use slidegate_core::{DecoderName, Error, Plane, Result, Workers};
use slidegate_cuda::{Device, DeviceBuffer, DeviceDecoder};
use slidegate_kernels::Native;
use slidegate_nvimgcodec::NvImageCodec;

use crate::{Options, Slide};

pub(crate) struct Resources {
    pub options: Options,
    pub workers: Arc<Workers>,
    pub cpu: Arc<slidegate_route_pinned_cpu::Shared>,
    cuda: OnceLock<Result<Arc<slidegate_cuda::Shared>>>,
    device: OnceLock<Result<Arc<Device>>>,
    native: Arc<Native>,
}

impl Resources {
    pub fn device(&self) -> Result<Arc<Device>> {
        let index = self.options.gpu_index().ok_or_else(|| Error::request("no GPU was asked for"))?;
        self.device.get_or_init(|| Device::open(index, self.options.poison)).clone()
    }

    pub fn cuda(&self) -> Result<Arc<slidegate_cuda::Shared>> {
        let Options { fill, tile_cache_bytes, .. } = self.options;
        self.cuda
            .get_or_init(|| {
                slidegate_cuda::Shared::new(self.device()?, self.workers.clone(), fill, tile_cache_bytes)
            })
            .clone()
    }

    pub fn decoder(&self, name: DecoderName) -> Result<Arc<dyn DeviceDecoder>> {
        match name {
            DecoderName::Native => Ok(self.native.clone()),
            _ => Ok(NvImageCodec::shared(&*self.device()?)?),
        }
    }
}

/// Opens slides. Clones share their threads, caches and pools, and any thread may use them.
#[derive(Clone)]
pub struct Reader(Arc<Resources>);

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Reader").field(&self.0.options).finish()
    }
}

impl Reader {
    /// A reader with these settings.
    pub fn new(options: Options) -> Self {
        let workers = Arc::new(Workers::new(options.threads));
        let cpu =
            slidegate_route_pinned_cpu::Shared::new(workers.clone(), options.fill, options.tile_cache_bytes);
        let (cuda, device, native) = Default::default();
        Self(Arc::new(Resources { options, workers, cpu, cuda, device, native }))
    }

    /// Opens a slide: a file, or a folder of DICOM files. The format is told by content, not by name.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Slide> {
        self.open_plane(path, Plane::default())
    }

    /// Opens one focal plane and optical path of a slide.
    pub fn open_plane(&self, path: impl AsRef<Path>, plane: Plane) -> Result<Slide> {
        let path = path.as_ref();
        Slide::open(self.0.clone(), path, plane).map_err(|error| error.context(path.display()))
    }

    /// Device memory from the reader's pool, to read into through [`DeviceBuffer::span`].
    pub fn device_buffer(&self, size: usize) -> Result<DeviceBuffer> {
        self.0.device()?.output(size)
    }

    /// The device and pinned allocations made so far. Once reads of every size have run, it stops growing.
    pub fn allocations(&self) -> u64 {
        self.0.device.get().and_then(|device| device.as_ref().ok()).map_or(0, |device| device.allocations())
    }
}
