//! Decoding alone: whole tiles go from pinned memory to planes on the device, over and over.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use slidegate::Stats;
use slidegate_core::{TiledImage, Workers};
use slidegate_cuda::{Device, DeviceDecoder, PinnedTiles};
use slidegate_engine::Decoder;
use slidegate_nvjpeg::{Backend, NvJpeg, NvJpeg2000};

use super::downloader::Downloader;
use super::read::measure;
use super::threads::at_once;
use crate::pixel_file::PixelFile;
use crate::protocol::tiles::{Setting, TileDecoder, TileRound};
use crate::protocol::{Answer, Done, Failure, Read};

/// A slide's finest level, and the decoders of each setting that has been asked for, which stay warm.
pub(super) struct Decoders {
    image: Arc<TiledImage>,
    device: Arc<Device>,
    workers: Arc<Workers>,
    made: Vec<(Setting, Vec<Arc<dyn DeviceDecoder>>)>,
    downloader: Downloader,
    /// Room for the pixels of each thread after the first.
    other: Vec<u8>,
}

impl Decoders {
    pub fn new(slide: &Path, threads: usize) -> Answer<Self> {
        let container =
            crate::container::open(slide)?.ok_or_else(|| Failure::unavailable("no container of ours"))?;
        let device = Device::open(0, false)?;
        Ok(Self {
            image: container.levels[0].clone(),
            device,
            workers: Arc::new(Workers::new(threads)),
            made: Vec::new(),
            downloader: Downloader::new()?,
            other: Vec::new(),
        })
    }

    /// One decoder for each calling thread.
    fn of(&mut self, setting: Setting) -> Answer<Vec<Arc<dyn DeviceDecoder>>> {
        if let Some((_, decoders)) = self.made.iter().find(|made| made.0 == setting) {
            return Ok(decoders.clone());
        }
        let (device, callers) = (&self.device, setting.callers);
        let each = |backend| (0..callers).map(move |_| Ok(Arc::new(NvJpeg::new(device, backend)?) as Arc<_>));
        let shared = |one: Arc<dyn DeviceDecoder>| vec![one; callers];
        let decoders = match setting.decoder {
            TileDecoder::Ours(name) => shared((Decoder::named(name).open)(device)?),
            TileDecoder::Hardware => each(Backend::Hardware).collect::<Answer<_>>()?,
            TileDecoder::Hybrid => each(Backend::GpuHybrid).collect::<Answer<_>>()?,
            TileDecoder::Streams(streams) => shared(Arc::new(NvJpeg2000::new(device, streams)?)),
        };
        self.made.push((setting, decoders.clone()));
        Ok(decoders)
    }

    /// Each thread has its own copy of the tiles, and its own output, which is overwritten before the clock starts.
    pub fn run(&mut self, request: &Read, file: &mut PixelFile) -> Answer<Done> {
        let TileRound { setting, seconds } =
            request.tiles.ok_or_else(|| Failure::failed("the request has no `tiles`"))?;
        let (decoders, image) = (self.of(setting)?, &self.image);
        let tiles: Vec<_> =
            request.regions.iter().filter_map(|region| crate::container::tile_under(image, region)).collect();
        let mut batches = at_once(decoders, |decoder| {
            Ok(PinnedTiles::load(self.device.clone(), self.workers.clone(), image, &tiles, decoder)?)
        })?;
        let done = measure(false, |_| {
            let started = Instant::now();
            let repeat = |batch: &mut PinnedTiles| {
                let mut stats = Stats::default();
                while stats.tiles.total() == 0 || started.elapsed().as_secs_f64() < seconds {
                    batch.decode(&mut stats)?;
                }
                Ok(stats)
            };
            Ok(at_once(&mut batches, repeat)?.into_iter().sum())
        })?;
        let outputs = at_once(&batches, |batch| Ok(batch.pixels()?))?;
        let (first, others) = outputs.split_first().ok_or_else(|| Failure::failed("no thread decoded"))?;
        let pixels = file.bytes(first.size()).map_err(Failure::failed)?;
        self.downloader.fetch(first, pixels)?;
        self.other.resize(pixels.len(), 0);
        for other in others {
            self.downloader.fetch(other, &mut self.other)?;
            if self.other != pixels {
                return Err(Failure::failed("two threads decoded the same tiles to different pixels"));
            }
        }
        Ok(done)
    }
}
