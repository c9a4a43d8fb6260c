//! A CUDA route's read: plan, stage the tiles on the device, and compose the patches there.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use slidegate_core::{
    Compression, DeviceSpan, Error, ErrorKind, Outcome, Patch, Plan, Rect, Result, Route, Stats, Target,
    TiledImage, Workers,
};

use crate::cache::DeviceCache;
use crate::compose::{self, Blit, Destination, Resident};
use crate::driver::Stream;
use crate::load::{self, Loader, Supply};
use crate::stage::{Staged, Stager};
use crate::{Device, DeviceDecoder, probe};

/// A read is cut into passes whose tiles take at most this much memory, so any batch size works. It holds
/// the tiles of 128 random patches even where they are 512 pixels wide: each pass waits for its slowest tile.
const PASS_BYTES: usize = 256 << 20;

/// What all the CUDA levels of one reader have in common.
#[derive(Debug)]
pub struct Shared {
    pub(crate) device: Arc<Device>,
    pub(crate) workers: Arc<Workers>,
    pub(crate) fill: [u8; 3],
    cache: Option<Mutex<DeviceCache>>,
}

impl Shared {
    /// Allocates the device's tile cache, unless `cache_bytes` is 0.
    pub fn new(
        device: Arc<Device>,
        workers: Arc<Workers>,
        fill: [u8; 3],
        cache_bytes: usize,
    ) -> Result<Arc<Self>> {
        let cache =
            (cache_bytes > 0).then(|| DeviceCache::new(&device, cache_bytes)).transpose()?.map(Mutex::new);
        Ok(Arc::new(Self { device, workers, fill, cache }))
    }
}

/// One level, read through the GPU.
pub struct Pipeline {
    shared: Arc<Shared>,
    image: Arc<TiledImage>,
    supply: Supply,
    rescue: bool,
}

/// The state of one read.
struct Read<'a> {
    pipeline: &'a Pipeline,
    plan: &'a Plan,
    patches: &'a [Patch],
    output: u64,
    stream: &'a Stream,
    cache: Option<&'a Mutex<DeviceCache>>,
    blits: Vec<Blit>,
    failures: Vec<(usize, Error)>,
    stats: Stats,
}

impl Pipeline {
    /// Whether `image` is read with a [`DeviceDecoder`], or an error if it needs one that cannot exist.
    pub fn needs_decoder(image: &TiledImage) -> Result<bool> {
        match matches!(image.encoding.compression, Compression::Jpeg | Compression::Jpeg2000) {
            true if image.encoding.planar => Err(Error::new(
                ErrorKind::CodecUnsupported,
                "no GPU decoder reads colour planes stored apart",
            )),
            needed => Ok(needed),
        }
    }

    /// Binds `image` to the GPU, and proves on one of its own tiles that the pixels come out right. A later
    /// tile that uses something which the decoder lacks is decoded on the CPU, and counted so.
    pub fn open(
        shared: Arc<Shared>,
        image: Arc<TiledImage>,
        decoder: Option<Arc<dyn DeviceDecoder>>,
    ) -> Result<Self> {
        let pipeline = Self::unproven(shared, image, decoder);
        probe::run(&pipeline.image, &pipeline.supply, pipeline.shared.fill, |patches, pixels| {
            pipeline.read_to_host(patches, pixels, false)
        })?;
        Ok(Self { rescue: true, ..pipeline })
    }

    /// For testing a decoder: there is no probe, and a tile that it does not support fails.
    pub fn unproven(
        shared: Arc<Shared>,
        image: Arc<TiledImage>,
        decoder: Option<Arc<dyn DeviceDecoder>>,
    ) -> Self {
        let supply = decoder.map_or_else(|| Supply::without_decoder(&image), Supply::Decoder);
        Self { shared, image, supply, rescue: false }
    }

    fn read_to_host(&self, patches: &[Patch], host: &mut [u8], cached: bool) -> Result<Outcome> {
        let slices = Patch::split(patches, host)?;
        let buffer = self.shared.device.scratch(Patch::end(patches))?;
        let mut outcome = self.read_to_device(patches, buffer.span(), cached)?;
        let started = Instant::now();
        for (patch, pixels) in patches.iter().zip(slices) {
            buffer.download(patch.bytes().start, pixels)?;
            outcome.stats.bytes.device_to_host += pixels.len() as u64;
            outcome.stats.bytes.host += pixels.len() as u64;
        }
        outcome.stats.stages.transfer += started.elapsed().as_secs_f64();
        Ok(outcome)
    }

    fn read_to_device(&self, patches: &[Patch], span: DeviceSpan, cached: bool) -> Result<Outcome> {
        let stream = self.shared.device.stream_of(&span, Patch::end(patches))?;
        let started = Instant::now();
        let plan = Plan::new(&self.image, patches);
        let mut stats = Stats::default();
        stats.stages.plan = started.elapsed().as_secs_f64();
        let cache = self.shared.cache.as_ref().filter(|_| cached);
        let (blits, failures, output) = (Vec::new(), Vec::new(), span.address());
        let mut read = Read {
            pipeline: self,
            plan: &plan,
            patches,
            output,
            stream: &stream,
            cache,
            blits,
            failures,
            stats,
        };
        read.run()?;
        Ok(Outcome::new(plan.statuses(&self.image, read.failures), read.stats))
    }
}

impl Route for Pipeline {
    fn read(&self, patches: &[Patch], target: &mut Target<'_>) -> Result<Outcome> {
        match target {
            Target::Host(host) => self.read_to_host(patches, host, true),
            Target::Device(span) => self.read_to_device(patches, *span, true),
        }
    }
}

impl Read<'_> {
    fn run(&mut self) -> Result<()> {
        let Pipeline { shared, image, supply, rescue } = self.pipeline;
        let plan = self.plan;
        for fill in &plan.fills {
            self.blits.push(Blit::fill(self.destination(fill.patch, fill.to), shared.fill));
        }
        let missing = match self.cache {
            Some(cache) => self.serve_from(&mut cache.lock())?,
            None => (0..plan.tiles.len()).collect(),
        };

        let stager = Stager { shared, loader: Loader { image, supply, fill: shared.fill }, rescue: *rescue };
        let mut rest = &missing[..];
        while !rest.is_empty() {
            let mut total = 0;
            let fits = |&&position: &&usize| {
                total += stager.loader.room(plan.tiles[position].tile).max(load::slot_size(image));
                total <= PASS_BYTES
            };
            let (pass, later) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            let wanted = |&position: &usize| {
                let planned = &plan.tiles[position];
                let all = Rect::whole(image.visible(planned.tile));
                (planned.tile, if self.cache.is_some() { all } else { planned.window })
            };
            let staged =
                stager.stage(&pass.iter().map(wanted).collect::<Vec<_>>(), self.stream, &mut self.stats)?;
            let composed = self.compose(pass, &staged);
            staged.release(self.stream).and(composed)?;
            rest = later;
        }
        self.launch()
    }

    /// Queues the copies out of cached tiles before any can be evicted, and gives the positions of the others.
    fn serve_from(&mut self, cache: &mut DeviceCache) -> Result<Vec<usize>> {
        let (plan, mut missing) = (self.plan, Vec::new());
        for (position, planned) in plan.tiles.iter().enumerate() {
            match cache.get(&self.pipeline.image.key(planned.tile)) {
                Some(resident) => self.place(position, Some(&resident)),
                None => missing.push(position),
            }
        }
        self.stats.cache_misses = missing.len() as u64;
        self.stats.cache_hits = (plan.tiles.len() - missing.len()) as u64;
        self.launch_in_turn(cache).map(|()| missing)
    }

    fn destination(&self, patch: usize, rect: Rect) -> Destination {
        let patch = &self.patches[patch];
        Destination { picture: self.output + patch.bytes().start as u64, width: patch.region().width, rect }
    }

    /// Adds the copies out of one tile. A tile that failed leaves the fill colour, never stale pixels.
    fn place(&mut self, position: usize, tile: Option<&Resident>) {
        let fill = self.pipeline.shared.fill;
        for placement in self.plan.placements_of(&self.plan.tiles[position]) {
            let to = self.destination(placement.patch, placement.to);
            self.blits.push(
                tile.map_or_else(|| Blit::fill(to, fill), |tile| Blit::copy(tile, placement.from, to, fill)),
            );
        }
    }

    fn compose(&mut self, pass: &[usize], staged: &Staged) -> Result<()> {
        for (&position, tile) in pass.iter().zip(&staged.tiles) {
            self.place(position, tile.as_ref().ok());
            self.failures.extend(tile.as_ref().err().map(|error| (position, error.clone())));
        }
        self.launch()?;

        let (Some(mut cache), image) = (self.cache.map(Mutex::lock), &self.pipeline.image) else {
            return Ok(());
        };
        let decoded = pass
            .iter()
            .zip(&staged.tiles)
            .filter_map(|(&at, tile)| Some((self.plan.tiles[at].tile, tile.as_ref().ok()?)));
        let decoded: Vec<_> = decoded.collect();
        // All the room is set aside first, because a later tile may take an earlier one's.
        decoded.iter().for_each(|&(tile, _)| cache.reserve(image.key(tile), image.visible(tile)));
        for &(tile, resident) in &decoded {
            if let Some(Resident { address, layout }) = cache.get(&image.key(tile)) {
                let to = Destination {
                    picture: address,
                    width: layout.size.width,
                    rect: Rect::whole(layout.size),
                };
                self.blits.push(Blit::copy(resident, to.rect, to, self.pipeline.shared.fill));
            }
        }
        self.launch_in_turn(&cache)
            .inspect_err(|_| decoded.iter().for_each(|(tile, _)| cache.forget(&image.key(*tile))))
    }

    /// Launches after every earlier launch that touched the cache, on whatever stream, and before every later one.
    fn launch_in_turn(&mut self, cache: &DeviceCache) -> Result<()> {
        if self.blits.is_empty() {
            return Ok(());
        }
        self.stream.wait_for(&cache.last_use)?;
        self.launch().and(self.stream.record(&cache.last_use))
    }

    fn launch(&mut self) -> Result<()> {
        let started = Instant::now();
        // SAFETY: the output was checked to hold every patch, staged tiles are released only behind this
        // stream, and the cache's arena is guarded by its event.
        self.stats.bytes.host_to_device +=
            unsafe { compose::launch(&self.pipeline.shared.device, &self.blits, self.stream) }?;
        self.blits.clear();
        self.stats.stages.compose += started.elapsed().as_secs_f64();
        Ok(())
    }
}
