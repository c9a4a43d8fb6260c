//! Decodes and composes on the GPU: the tiles of all slides are staged there together, and one kernel cuts
//! the patches from them.
#![allow(unsafe_code)]

mod stage;
mod wanted;

use std::time::Instant;

use parking_lot::Mutex;
use slidegate_core::{DeviceSpan, Error, Outcome, Patch, Plan, Rect, Result, Stats, Target};
use slidegate_cuda::{Blit, Destination, Device, DeviceCache, Resident, Stream};

use stage::{StagedTiles, Stager};
use wanted::WantedTile;

use crate::Engine;
use crate::group::Group;

/// A read is cut into passes whose tiles take at most this much memory, so any batch size works. It holds
/// the tiles of 128 random patches even where they are 512 pixels wide: each pass waits for its slowest tile.
const PASS_BYTES: usize = 256 << 20;

pub(crate) fn read(engine: &Engine, group: &Group<'_>, target: &mut Target<'_>) -> Result<Outcome> {
    match target {
        Target::Host(host) => read_to_host(engine, group, host),
        Target::Device(span) => read_to_device(engine, group, *span),
    }
}

fn read_to_host(engine: &Engine, group: &Group<'_>, host: &mut [u8]) -> Result<Outcome> {
    let patches = group.places();
    let slices = Patch::split(&patches, host)?;
    let buffer = engine.device()?.scratch(Patch::end(&patches))?;
    let mut outcome = read_to_device(engine, group, buffer.span())?;
    let started = Instant::now();
    for (patch, pixels) in patches.iter().zip(slices) {
        buffer.download(patch.bytes().start, pixels)?;
        outcome.stats.bytes.device_to_host += pixels.len() as u64;
        outcome.stats.bytes.host += pixels.len() as u64;
    }
    outcome.stats.stages.transfer += started.elapsed().as_secs_f64();
    Ok(outcome)
}

fn read_to_device(engine: &Engine, group: &Group<'_>, span: DeviceSpan<'_>) -> Result<Outcome> {
    let device = engine.device()?;
    let stream = &device.stream_of(&span, Patch::end(&group.places()))?;
    let mut stats = Stats::default();
    let plan = &group.plan(&mut stats)?;
    let mut read = GpuRead {
        engine,
        device,
        group,
        plan,
        output: span.address(),
        stream,
        cache: engine.device_cache()?,
        blits: Vec::with_capacity(plan.placements.len() + plan.fills.len()),
        failures: Vec::new(),
        stats,
    };
    read.run()?;
    Ok(Outcome::new(plan.statuses(read.failures), read.stats))
}

/// The state of one read.
struct GpuRead<'a> {
    engine: &'a Engine,
    device: &'a Device,
    group: &'a Group<'a>,
    plan: &'a Plan<'a>,
    output: u64,
    stream: &'a Stream,
    cache: Option<&'a Mutex<DeviceCache>>,
    /// The rectangles that the next launch writes.
    blits: Vec<Blit>,
    failures: Vec<(usize, Error)>,
    stats: Stats,
}

impl GpuRead<'_> {
    fn run(&mut self) -> Result<()> {
        let (plan, levels) = (self.plan, &self.group.levels);
        for fill in &plan.fills {
            self.blits.push(Blit::fill(self.destination(fill.patch, fill.to), self.engine.settings.fill));
        }
        let missing = match self.cache {
            Some(cache) => self.serve_from(&mut cache.lock())?,
            None => (0..plan.tiles.len()).collect(),
        };
        let mut wanted = Vec::with_capacity(missing.len());
        for position in missing {
            let planned = &plan.tiles[position];
            let level = levels[planned.image];
            match WantedTile::new(position, level, planned, self.cache.is_some() && level.cached) {
                Ok(tile) => wanted.push(tile),
                Err(error) => self.fail(position, level.keep_if_bad_data(planned.tile, error)?),
            }
        }
        // The sort is stable, so the tiles of one decoder stay in the order of their files.
        if !wanted.is_sorted_by_key(WantedTile::call) {
            wanted.sort_by_key(WantedTile::call);
        }

        let stager = Stager { engine: self.engine, device: self.device, stream: self.stream };
        let mut rest = &wanted[..];
        while !rest.is_empty() {
            let mut total = 0;
            let fits = |tile: &&WantedTile<'_>| {
                total += tile.staging_bytes().max(tile.slot_bytes());
                total <= PASS_BYTES
            };
            let (pass, later) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            let staged = stager.stage(pass, &mut self.stats)?;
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
            let may_be_cached = self.group.levels[planned.image].cached;
            match may_be_cached.then(|| cache.get(&plan.images[planned.image].key(planned.tile))).flatten() {
                Some(resident) => self.place(position, &resident),
                None => missing.push(position),
            }
        }
        self.stats.cache_misses = missing.len() as u64;
        self.stats.cache_hits = (plan.tiles.len() - missing.len()) as u64;
        self.launch_in_turn(cache).map(|()| missing)
    }

    fn destination(&self, patch: usize, rect: Rect) -> Destination {
        let patch = &self.group.patches[patch].patch;
        Destination { picture: self.output + patch.bytes().start as u64, width: patch.region().width, rect }
    }

    /// Adds the copies out of one tile.
    fn place(&mut self, position: usize, tile: &Resident) {
        for copy in self.plan.placements_of(&self.plan.tiles[position]) {
            let to = self.destination(copy.patch, copy.to);
            self.blits.push(Blit::copy(tile, copy.from, to, self.engine.settings.fill));
        }
    }

    /// A tile that failed leaves the fill colour, never stale pixels.
    fn fail(&mut self, position: usize, error: Error) {
        for copy in self.plan.placements_of(&self.plan.tiles[position]) {
            self.blits.push(Blit::fill(self.destination(copy.patch, copy.to), self.engine.settings.fill));
        }
        self.failures.push((position, error));
    }

    fn compose(&mut self, pass: &[WantedTile<'_>], staged: &StagedTiles) -> Result<()> {
        for (wanted, tile) in pass.iter().zip(&staged.tiles) {
            match tile {
                Ok(resident) => self.place(wanted.position, resident),
                Err(error) => self.fail(wanted.position, error.clone()),
            }
        }
        self.launch()?;
        match self.cache {
            Some(cache) => self.keep_in(&mut cache.lock(), pass, staged),
            None => Ok(()),
        }
    }

    fn keep_in(
        &mut self,
        cache: &mut DeviceCache,
        pass: &[WantedTile<'_>],
        staged: &StagedTiles,
    ) -> Result<()> {
        let mut kept = Vec::new();
        // All the room is set aside first, because a later tile may take an earlier one's.
        for (wanted, tile) in pass.iter().zip(&staged.tiles) {
            if let (true, Ok(resident)) = (wanted.level.cached, tile) {
                let key = wanted.image.key(wanted.tile);
                cache.reserve(key, wanted.image.visible(wanted.tile));
                kept.push((key, resident));
            }
        }
        for (key, resident) in &kept {
            if let Some(Resident { address, layout }) = cache.get(key) {
                let to = Destination {
                    picture: address,
                    width: layout.size.width,
                    rect: Rect::whole(layout.size),
                };
                self.blits.push(Blit::copy(resident, to.rect, to, self.engine.settings.fill));
            }
        }
        self.launch_in_turn(cache).inspect_err(|_| kept.iter().for_each(|(key, _)| cache.forget(key)))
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
        self.stats.bytes.host_to_device += unsafe { self.device.compose(&self.blits, self.stream) }?;
        self.blits.clear();
        self.stats.stages.compose += started.elapsed().as_secs_f64();
        Ok(())
    }
}
