//! The fetch stage: brings tiles' stored bytes into the memory that their decoder takes them from.
//!
//! Tiles that are neighbours in a file are read with one request. No decoding thread waits for storage:
//!
//! - Bytes in the page cache are copied by the thread that goes on to use them.
//! - Bytes on a disk or a mount are read straight to their place by the engine's fetching threads, of which there
//!   are many more than cores.
//! - Bytes on a server take so long that they are fetched ahead of their read where its caller knows what is
//!   coming, and held until then. For a mount the copy that this adds would cost more than it saves.

mod server;
#[cfg(test)]
mod tests;

use std::time::Instant;

use parking_lot::Mutex;
use slidegate_codec::{StoredPart, StoredTile};
use slidegate_core::{Result, Source, Stats, TiledImage};

pub use server::FetchedAhead;

use crate::held::HeldPart;
use crate::level::Binding;
use crate::runs::{PADDING, Part};
use crate::{Engine, Level};

/// The most tiles that are copied from the page cache with one request. More would leave threads idle.
const LONGEST_WARM_RUN: usize = 8;
/// The most tiles that are asked of a mount with one request. The system takes 1,024 buffers at most.
const LONGEST_MOUNT_RUN: usize = 64;
/// Nor does such a request grow past this. The kernel cuts a longer one into pieces that wait for each other.
const LONGEST_MOUNT_READ: u64 = 256 << 10;
/// Waking a thread costs about as much as a small read from a mount does. So for each so many reads that are in
/// flight already, a thread that is woken makes one more.
const READS_IN_FLIGHT_FOR_A_LONGER_TASK: usize = 64;
const MOST_READS_IN_A_TASK: usize = 6;
/// Copying so many runs of tiles takes about as long as waking another thread does.
pub(crate) const RUNS_IN_A_COPY: usize = 8;

/// One tile's bytes, and where they go.
pub(crate) struct TileFetch<'a> {
    pub level: &'a Level,
    pub image: &'a TiledImage,
    pub tile: u64,
    pub stored: &'a StoredTile,
    /// At least the tile's room.
    pub room: &'a mut [u8],
}

/// Whether fetching this tile is likely to wait for storage.
pub(crate) fn is_slow(image: &TiledImage, stored: &StoredTile) -> bool {
    stored.parts().first().is_some_and(|part| image.sources[part.source as usize].is_slow())
}

/// Where a tile's bytes have to come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Memory,
    /// A cold disk too.
    Mount,
    Server,
}

impl Origin {
    fn of(source: &Source) -> Self {
        match source.is_slow().then(|| source.request_cost()) {
            None => Self::Memory,
            Some(None) => Self::Mount,
            Some(Some(_)) => Self::Server,
        }
    }

    /// Asks once for each stretch of tiles from one file.
    fn of_each(tiles: &[TileFetch<'_>]) -> Vec<Self> {
        let mut origins = Vec::with_capacity(tiles.len());
        for alike in
            tiles.chunk_by(|a, b| a.source().map(std::ptr::from_ref) == b.source().map(std::ptr::from_ref))
        {
            origins.resize(origins.len() + alike.len(), alike[0].source().map_or(Self::Memory, Self::of));
        }
        origins
    }
}

impl<'a> TileFetch<'a> {
    /// The file that its first part is in.
    fn source(&self) -> Option<&'a Source> {
        self.stored.parts().first().map(|part| &*self.image.sources[part.source as usize])
    }

    /// The tile's only part, if it has just one, and the file that it is in.
    fn single_part(&self) -> Option<(&'a Source, StoredPart)> {
        let &[part] = self.stored.parts() else { return None };
        Some((&self.image.sources[part.source as usize], part))
    }

    /// The bytes between this tile and `next`, if `next` follows it in one file.
    fn gap_to(&self, next: &Self) -> Option<u64> {
        let ((source, part), (next_source, next_part)) = (self.single_part()?, next.single_part()?);
        let gap = next_part.offset.checked_sub(part.offset + u64::from(part.len))?;
        std::ptr::eq(source, next_source).then_some(gap)
    }

    /// Where its only part goes.
    fn place(&mut self) -> &mut [u8] {
        &mut self.room[self.stored.parts()[0].place()]
    }
}

/// Tiles that are read with one request, or a single tile.
struct Run<'t, 'a> {
    /// The position of its first tile among all.
    first: usize,
    tiles: &'t mut [TileFetch<'a>],
    origin: Origin,
    /// The parts of a tile that has come from a server.
    held: &'t [HeldPart],
}

/// Reads tiles that follow each other in `source` with one request.
fn read_at_once(source: &Source, tiles: &mut [TileFetch<'_>]) -> Result<()> {
    let offset = tiles[0].stored.parts()[0].offset;
    let gaps: Vec<_> = tiles.array_windows().filter_map(|[a, b]| Some(a.gap_to(b)? as usize)).collect();
    let mut unwanted = vec![0; gaps.iter().sum()];
    let (mut unwanted, mut gaps) = (&mut unwanted[..], gaps.into_iter());
    let mut buffers = Vec::with_capacity(2 * tiles.len());
    for tile in tiles {
        buffers.push(tile.place());
        buffers.extend(gaps.next().filter(|&gap| gap > 0).and_then(|gap| unwanted.split_off_mut(..gap)));
    }
    source.read_scattered(offset, &mut buffers)
}

impl Run<'_, '_> {
    /// The ranges were checked against their files, so any failure here is the system's.
    fn read(&mut self) -> Result<()> {
        let TileFetch { level, image, tile, stored, .. } = self.tiles[0];
        match self.tiles[0].single_part() {
            _ if self.origin == Origin::Server => {
                for (part, held) in stored.parts().iter().zip(self.held) {
                    self.tiles[0].room[part.place()].copy_from_slice(held.wait().expect("it has arrived"));
                }
                Ok(())
            }
            Some((source, _)) if self.tiles.len() > 1 => read_at_once(source, self.tiles),
            _ => stored.read(image, self.tiles[0].room),
        }
        .map_err(|error| level.blame(image.blame(tile, error)))
    }
}

/// How many of the first tiles are read with one request.
fn run_length(tiles: &[TileFetch<'_>], origin: Origin) -> usize {
    let (longest, most_bytes) = match origin {
        Origin::Memory => (LONGEST_WARM_RUN, u64::MAX),
        Origin::Mount => (LONGEST_MOUNT_RUN, LONGEST_MOUNT_READ),
        Origin::Server => return 1,
    };
    let mut bytes = 0;
    let follows = |[tile, next]: &&[TileFetch<'_>; 2]| {
        bytes += tile.stored.bytes();
        bytes < most_bytes && tile.gap_to(next).is_some_and(|gap| gap <= PADDING)
    };
    1 + tiles.array_windows().take(longest - 1).take_while(follows).count()
}

/// `held` has the parts of the tiles from servers, in order.
fn cut_into_runs<'t, 'a>(
    mut rest: &'t mut [TileFetch<'a>],
    origins: &[Origin],
    mut held: &'t [HeldPart],
) -> Vec<Run<'t, 'a>> {
    let (mut runs, mut first) = (Vec::with_capacity(rest.len()), 0);
    while let Some(head) = rest.first() {
        let origin = origins[first];
        let parts = if origin == Origin::Server { head.stored.parts().len() } else { 0 };
        let own = held.split_off(..parts).expect("each part from a server is held");
        let count = run_length(rest, origin);
        let (tiles, later) = rest.split_at_mut(count);
        runs.push(Run { first, tiles, origin, held: own });
        (rest, first) = (later, first + count);
    }
    runs
}

fn read_from_servers(engine: &Engine, tiles: &[TileFetch<'_>], origins: &[Origin]) -> Result<Vec<HeldPart>> {
    let mut parts = Vec::new();
    for (&TileFetch { level, image, tile, stored, .. }, origin) in tiles.iter().zip(origins) {
        if *origin == Origin::Server {
            parts.extend(stored.parts().iter().map(|&stored| Part { level, image, tile, stored }));
        }
    }
    server::fetch(engine, &parts)
}

fn read_from_mounts(engine: &Engine, runs: &mut [Run<'_, '_>]) -> Result<()> {
    let mut runs: Vec<_> = runs.iter_mut().filter(|run| run.origin == Origin::Mount).collect();
    if runs.is_empty() {
        return Ok(());
    }
    let bytes: u64 = runs.iter().flat_map(|run| &*run.tiles).map(|tile| tile.stored.bytes()).sum();
    let in_a_task = (1 + engine.fetchers.busy() / READS_IN_FLIGHT_FOR_A_LONGER_TASK)
        .min((LONGEST_MOUNT_READ * runs.len() as u64 / bytes.max(1)) as usize)
        .clamp(1, MOST_READS_IN_A_TASK);
    let tasks: Vec<_> = runs.chunks_mut(in_a_task).map(Mutex::new).collect();
    let read = |(): &mut (), index: usize| tasks[index].lock().iter_mut().try_for_each(|run| run.read());
    engine.fetchers.try_run(tasks.len(), read).map(drop)
}

/// Fetches tiles, all at once, and returns when they are in their rooms.
pub(crate) fn fetch_slow(engine: &Engine, tiles: &mut [TileFetch<'_>]) -> Result<Stats> {
    let mut stats = Stats::default();
    fetch_then(engine, tiles, RUNS_IN_A_COPY, &mut stats, |_, _, _| Ok(()))?;
    Ok(stats)
}

/// Fetches tiles from any storage, and gives what `then` makes of each one's position and room. `then` runs on
/// the decoding threads, each of which takes `runs_in_a_task` requests' tiles at a time.
pub(crate) fn fetch_then<T: Send>(
    engine: &Engine,
    tiles: &mut [TileFetch<'_>],
    runs_in_a_task: usize,
    stats: &mut Stats,
    then: impl Fn(usize, &mut [u8], &mut Stats) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut all = Vec::with_capacity(tiles.len());
    stats.bytes.compressed += tiles.iter().map(|tile| tile.stored.bytes()).sum::<u64>();
    let (started, origins) = (Instant::now(), Origin::of_each(tiles));
    let held = read_from_servers(engine, tiles, &origins)?;
    let mut runs = cut_into_runs(tiles, &origins, &held);
    read_from_mounts(engine, &mut runs)?;
    stats.stages.read += started.elapsed().as_secs_f64();

    let tasks: Vec<_> = runs.chunks_mut(runs_in_a_task).map(|runs| Mutex::new((runs, Vec::new()))).collect();
    let costs = engine.workers().try_run(tasks.len(), |cost: &mut Stats, index| {
        let (runs, made) = &mut *tasks[index].lock();
        made.reserve(runs.iter().map(|run| run.tiles.len()).sum());
        let started = Instant::now();
        runs.iter_mut().filter(|run| run.origin != Origin::Mount).try_for_each(Run::read)?;
        cost.stages.read += started.elapsed().as_secs_f64();
        for run in runs.iter_mut() {
            for (position, tile) in (run.first..).zip(run.tiles.iter_mut()) {
                made.push(then(position, tile.room, cost)?);
            }
        }
        Result::<()>::Ok(())
    })?;
    *stats += costs.into_iter().sum();
    all.extend(tasks.into_iter().flat_map(|task| task.into_inner().1));
    Ok(all)
}

/// Refuses levels whose files are no longer what was opened.
pub(crate) fn check_unchanged(engine: &Engine, levels: &[&Level]) -> Result<()> {
    fn sources(level: &Level) -> impl Iterator<Item = &std::sync::Arc<Source>> {
        level.image().into_iter().flat_map(|image| &image.sources)
    }
    let check = |level: &Level| {
        let checked = match &level.binding {
            Binding::External(reader) => reader.check_unchanged(),
            _ => sources(level).try_for_each(|source| source.check_unchanged()),
        };
        checked.map_err(|error| level.blame(error))
    };
    // A server states its version with every reply, so only a mount has to be asked.
    if levels.iter().flat_map(|level| sources(level)).any(|source| Origin::of(source) == Origin::Mount) {
        return engine.fetchers.try_run(levels.len(), |(), index| check(levels[index])).map(drop);
    }
    levels.iter().try_for_each(|level| check(level))
}
