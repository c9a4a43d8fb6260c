//! Decodes and composes on the CPU. Each tile is decoded once a batch, only as far as its patches need, and
//! converted into them while it is still in the processor's cache.

mod canvas;

use std::ops::Range;

use parking_lot::Mutex;
use slidegate_codec::{FetchedTile, Layout, Planes, StoredTile};
use slidegate_core::{Error, Outcome, Plan, PlannedTile, Rect, Result, Stats, memory};

use canvas::Canvases;

use crate::Engine;
use crate::fetch::{self, TileFetch};
use crate::group::Group;
use crate::host_cache::HostCache;

/// The most bytes that one read holds from slow storage before it decodes them.
const FETCH_BYTES: usize = 128 << 20;

/// A tile that came from slow storage.
struct Fetched {
    stored: StoredTile,
    room: Vec<u8>,
}

/// What one thread has done.
#[derive(Default)]
struct Tally {
    stats: Stats,
    failures: Vec<(usize, Error)>,
}

struct CpuRead<'a> {
    engine: &'a Engine,
    group: &'a Group<'a>,
    plan: &'a Plan<'a>,
    canvases: Canvases<'a>,
}

pub(crate) fn read(
    engine: &Engine,
    group: &Group<'_>,
    output: &mut [u8],
    finished: &(dyn Fn(usize, &[u8]) + Sync),
) -> Result<Outcome> {
    let (mut stats, mut failures) = (Stats::default(), Vec::new());
    let plan = &group.plan(&mut stats)?;
    let canvases = Canvases::new(&group.places(), output, engine.settings.fill, finished)?;
    let read = CpuRead { engine, group, plan, canvases };

    // The items of work are the tiles and then the fills.
    let mut done = 0;
    while done < plan.tiles.len() + plan.fills.len() {
        let fetched = read.fetch_slow(done, &mut stats)?;
        let is_last = done + fetched.len() == plan.tiles.len();
        let items = done..done + fetched.len() + if is_last { plan.fills.len() } else { 0 };
        done = items.end;
        for tally in read.decode(items, &fetched)? {
            stats += tally.stats;
            failures.extend(tally.failures);
        }
    }
    Ok(Outcome::new(plan.statuses(failures), stats))
}

impl CpuRead<'_> {
    fn cache_of(&self, planned: &PlannedTile) -> Option<&HostCache> {
        self.engine.host_cache.as_ref().filter(|_| self.group.levels[planned.image].cached)
    }

    /// A tile that goes into the cache is wanted whole.
    fn window_of(&self, planned: &PlannedTile) -> Rect {
        match self.cache_of(planned) {
            Some(_) => Rect::whole(self.plan.images[planned.image].visible(planned.tile)),
            None => planned.window,
        }
    }

    /// Gives an entry for each of the next tiles from `first` on, which holds its bytes if its storage is slow.
    fn fetch_slow(&self, first: usize, stats: &mut Stats) -> Result<Vec<Mutex<Option<Fetched>>>> {
        let (planned, mut fetched, mut bytes) = (&self.plan.tiles[first..], Vec::new(), 0);
        for planned in planned {
            let image = self.plan.images[planned.image];
            let is_cached =
                || self.cache_of(planned).is_some_and(|cache| cache.get(&image.key(planned.tile)).is_some());
            let stored =
                StoredTile::locate(image, planned.tile, self.window_of(planned)).or_else(|error| {
                    // A tile whose place is bad fails again when it is decoded.
                    let level = self.group.levels[planned.image];
                    level.keep_if_bad_data(planned.tile, error).map(|_| StoredTile::default())
                })?;
            let is_due = fetch::is_slow(image, &stored) && !is_cached();
            let room = is_due.then(|| memory::zeroed(stored.room())).transpose()?;
            bytes += room.as_ref().map_or(0, Vec::len);
            fetched.push(Mutex::new(room.map(|room| Fetched { stored, room })));
            if bytes >= FETCH_BYTES {
                break;
            }
        }
        let mut tiles = Vec::new();
        for (&PlannedTile { image, tile, .. }, fetched) in planned.iter().zip(&mut fetched) {
            if let Some(Fetched { stored, room }) = fetched.get_mut() {
                let (level, image) = (self.group.levels[image], self.plan.images[image]);
                tiles.push(TileFetch { level, image, tile, stored, room });
            }
        }
        *stats += fetch::fetch_slow(self.engine, &mut tiles)?;
        Ok(fetched)
    }

    fn decode(&self, items: Range<usize>, fetched: &[Mutex<Option<Fetched>>]) -> Result<Vec<Tally>> {
        self.engine.workers().try_run(items.len(), |tally: &mut Tally, index| {
            let item = items.start + index;
            let Some(planned) = self.plan.tiles.get(item) else {
                let fill = self.plan.fills[item - self.plan.tiles.len()];
                self.canvases.fill(fill.patch, fill.to, &mut tally.stats);
                return Ok(());
            };
            let (copies, mut composing) = (self.plan.placements_of(planned), Stats::default());
            let decoded =
                self.with_planes(planned, fetched[index].lock().take(), &mut tally.stats, |planes| {
                    for copy in copies {
                        self.canvases.copy(planes, copy.from, copy.patch, copy.to, &mut composing);
                    }
                });
            tally.stats += composing;
            if let Err(error) = decoded {
                let error = self.group.levels[planned.image].keep_if_bad_data(planned.tile, error)?;
                tally.failures.push((item, error));
                // A tile that failed leaves the fill colour, never stale pixels.
                copies.iter().for_each(|copy| self.canvases.fill(copy.patch, copy.to, &mut tally.stats));
            }
            Ok(())
        })
    }

    /// Lends `consume` the planes of a tile, from the cache if it is there.
    fn with_planes(
        &self,
        planned: &PlannedTile,
        fetched: Option<Fetched>,
        stats: &mut Stats,
        consume: impl FnOnce(Planes<'_>),
    ) -> Result<()> {
        let (image, tile, fill) = (self.plan.images[planned.image], planned.tile, self.engine.settings.fill);
        let (size, window, cache) = (image.visible(tile), self.window_of(planned), self.cache_of(planned));
        let layout = &Layout::rgb(size);
        if let Some(bytes) = cache.and_then(|cache| cache.get(&image.key(tile))) {
            stats.cache_hits += 1;
            consume(Planes { layout, bytes: &bytes });
            return Ok(());
        }
        stats.cache_misses += u64::from(cache.is_some());
        let keep_and_consume = |planes: Planes<'_>| {
            let convert = |bytes: &mut [u8]| planes.write_rgb(window, bytes, size.width, window, fill);
            let kept = cache.and_then(|cache| cache.keep(image.key(tile), size.rgb_bytes(), convert));
            consume(kept.as_ref().map_or(planes, |bytes| Planes { layout, bytes }));
            kept.map_or(0, |bytes| bytes.len() as u64)
        };
        stats.bytes.host += match fetched {
            Some(Fetched { stored, mut room }) => {
                let fetched = FetchedTile { image, tile, window, stored: &stored, room: &mut room };
                slidegate_codec::decode_fetched(fetched, fill, stats, keep_and_consume)
            }
            None => slidegate_codec::with_tile(image, tile, window, fill, stats, keep_and_consume),
        }?;
        Ok(())
    }
}
