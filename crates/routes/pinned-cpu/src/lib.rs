//! The `pinned-cpu` route: our containers, decoded on all cores. It is the baseline that a GPU must beat.
//!
//! Each tile is decoded once a batch, only as far as its patches need, and converted straight into them.
//! For a device target the patches are written to pinned memory, and each is uploaded by the thread that
//! finishes it, while the others go on decoding.
//!
//! ```
//! use std::sync::Arc;
//! use slidegate_core::{ColourTag, Compression, Encoding, Error, Patch, Region, Route, Size, Target, Workers};
//! use slidegate_route_pinned_cpu::{PinnedCpu, Shared};
//!
//! let image = slidegate_codec::single_tile(vec![7], Size::new(1, 1), Encoding::new(Compression::None, ColourTag::Grey));
//! let route = PinnedCpu::new(Shared::new(Arc::new(Workers::new(1)), [255; 3], 0), Arc::new(image), Err(Error::request("no GPU")));
//! let mut pixels = [0; 6];
//! route.read(&Patch::pack(&[Region::new(0, 0, 0, 2, 1)])?, &mut Target::Host(&mut pixels))?;
//! assert_eq!(pixels, [7, 7, 7, 255, 255, 255]);
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod arena;
mod cache;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use slidegate_codec::{Layout, Planes};
use slidegate_core::{
    Codec, Declaration, Error, Family, Outcome, Patch, Plan, PlannedTile, Rect, Result, Route, RouteName,
    Size, Stats, Target, TiledImage, Workers,
};
use slidegate_cuda::Device;

use cache::HostCache;

/// What the route reads and needs.
pub const DECLARATION: Declaration = Declaration {
    name: RouteName::PinnedCpu,
    containers: &[Family::Tiff, Family::Dicom],
    codecs: Codec::ALL,
    output: "pinned host memory, uploaded as it is decoded; ordinary host memory without a GPU",
    needs: "nothing",
};

/// A thread keeps a buffer of the largest piece that it has converted, so larger ones go straight to their patch.
const LARGEST_CONVERTED: u64 = 1 << 22;

/// What all the CPU levels of one reader have in common.
#[derive(Debug)]
pub struct Shared {
    workers: Arc<Workers>,
    fill: [u8; 3],
    cache: Option<HostCache>,
}

impl Shared {
    /// The tile cache is off when `cache_bytes` is 0.
    pub fn new(workers: Arc<Workers>, fill: [u8; 3], cache_bytes: usize) -> Arc<Self> {
        Arc::new(Self { workers, fill, cache: (cache_bytes > 0).then(|| HostCache::new(cache_bytes)) })
    }
}

/// One level, read on the CPU.
#[derive(Debug)]
pub struct PinnedCpu {
    shared: Arc<Shared>,
    image: Arc<TiledImage>,
    device: Result<Arc<Device>>,
}

/// A patch being written, by whichever threads hold its tiles.
struct Canvas<'a> {
    pixels: &'a mut [u8],
    width: u32,
    unwritten: u64,
}

thread_local! {
    static CONVERTED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
struct Tally {
    stats: Stats,
    failures: Vec<(usize, Error)>,
}

impl PinnedCpu {
    /// `device` is the GPU, or the error that a read into device memory gives.
    pub fn new(shared: Arc<Shared>, image: Arc<TiledImage>, device: Result<Arc<Device>>) -> Self {
        Self { shared, image, device }
    }

    /// Lends `consume` the planes of a tile, from the cache if there is one.
    fn with_planes(
        &self,
        planned: &PlannedTile,
        stats: &mut Stats,
        consume: impl FnOnce(Planes<'_>),
    ) -> Result<()> {
        let (image, fill) = (&*self.image, self.shared.fill);
        let Some(cache) = &self.shared.cache else {
            return slidegate_codec::with_tile(image, planned.tile, planned.window, fill, stats, consume);
        };
        let (key, size) = (image.key(planned.tile), image.visible(planned.tile));
        let (layout, all) = (&Layout::rgb(size), Rect::whole(size));
        if let Some(tile) = cache.get(&key) {
            stats.cache_hits += 1;
            consume(Planes { layout, bytes: &tile });
            return Ok(());
        }
        stats.cache_misses += 1;
        let keep = |planes: Planes<'_>| {
            let kept = cache
                .keep(key, size.rgb_bytes(), |bytes| planes.write_rgb(all, bytes, size.width, all, fill));
            consume(kept.as_ref().map_or(planes, |bytes| Planes { layout, bytes }));
            kept.map_or(0, |bytes| bytes.len() as u64)
        };
        stats.bytes.host += slidegate_codec::with_tile(image, planned.tile, all, fill, stats, keep)?;
        Ok(())
    }

    /// Writes every patch, and calls `finished` with each as its last pixel lands.
    fn compose(
        &self,
        patches: &[Patch],
        output: &mut [u8],
        finished: impl Fn(usize, &[u8]) + Sync,
    ) -> Result<Outcome> {
        let started = Instant::now();
        let (plan, fill) = (Plan::new(&self.image, patches), self.shared.fill);
        let canvas = |(pixels, patch): (_, &Patch)| {
            Mutex::new(Canvas {
                pixels,
                width: patch.region().width,
                unwritten: patch.region().size().pixels(),
            })
        };
        let canvases: Vec<_> = Patch::split(patches, output)?.into_iter().zip(patches).map(canvas).collect();
        let planning = started.elapsed().as_secs_f64();

        let paint = |patch: usize, to: Rect, source: Option<(Planes<'_>, Rect)>, stats: &mut Stats| {
            let started = Instant::now();
            // The threads of a patch of many tiles would queue for its lock, so they convert first and only copy under it.
            let crowded = patches[patch].region().size().pixels() > 4 * self.image.tile.pixels();
            let size = Size::new(to.width, to.height);
            let layout = Layout::rgb(size);
            let mut converted = CONVERTED.take();
            let source = match source {
                Some((planes, from)) if crowded && size.pixels() <= LARGEST_CONVERTED => {
                    converted.resize(converted.len().max(size.rgb_bytes()), 0);
                    planes.write_rgb(from, &mut converted, size.width, Rect::whole(size), fill);
                    Some((Planes { layout: &layout, bytes: &converted }, Rect::whole(size)))
                }
                source => source,
            };
            let Canvas { pixels, width, unwritten } = &mut *canvases[patch].lock();
            match source {
                Some((planes, from)) => planes.write_rgb(from, pixels, *width, to, fill),
                None => to.rows(*width).for_each(|row| pixels[row].as_chunks_mut().0.fill(fill)),
            }
            CONVERTED.set(converted);
            let (area, painted) = (size.pixels(), Instant::now());
            stats.bytes.host += area * 3;
            stats.stages.compose += (painted - started).as_secs_f64();
            *unwritten -= area;
            if *unwritten == 0 {
                finished(patch, pixels);
                stats.stages.transfer += painted.elapsed().as_secs_f64();
            }
        };
        let tallies =
            self.shared.workers.run(plan.tiles.len() + plan.fills.len(), |tally: &mut Tally, item| {
                let Some(planned) = plan.tiles.get(item) else {
                    let hole = plan.fills[item - plan.tiles.len()];
                    return paint(hole.patch, hole.to, None, &mut tally.stats);
                };
                let mut painting = Stats::default();
                let mut place = |planes: Option<Planes<'_>>| {
                    for copy in plan.placements_of(planned) {
                        paint(copy.patch, copy.to, planes.map(|planes| (planes, copy.from)), &mut painting);
                    }
                };
                if let Err(error) = self.with_planes(planned, &mut tally.stats, |planes| place(Some(planes)))
                {
                    // A tile that failed leaves the fill colour, never stale pixels.
                    place(None);
                    tally.failures.push((item, error));
                }
                tally.stats += painting;
            });
        let mut stats: Stats = tallies.iter().map(|tally| tally.stats).sum();
        stats.stages.plan = planning;
        let failures = tallies.into_iter().flat_map(|tally| tally.failures).collect();
        Ok(Outcome::new(plan.statuses(&self.image, failures), stats))
    }
}

impl Route for PinnedCpu {
    fn read(&self, patches: &[Patch], target: &mut Target<'_>) -> Result<Outcome> {
        match (target, &self.device) {
            (Target::Host(output), _) => self.compose(patches, output, |_, _| ()),
            (Target::Device(span), Ok(device)) => device.upload(patches, *span, |staging, uploader| {
                self.compose(patches, staging, |patch, pixels| uploader.send(patch, pixels))
            }),
            (Target::Device(_), Err(why)) => Err(why.clone()),
        }
    }
}
