//! The fetch stage: brings tiles' stored bytes into the memory that their decoder takes them from.
//!
//! Tiles that are neighbours in a file are read with one request. Reads that will wait for storage go to the
//! engine's fetching threads, of which there are many more than cores, so no decoding thread waits. Bytes in the
//! page cache are copied by the thread that goes on to use them.

use std::mem::discriminant;
use std::time::Instant;

use parking_lot::Mutex;
use slidegate_codec::{StoredPart, StoredTile};
use slidegate_core::{Result, Source, Stats, TiledImage};

use crate::level::Binding;
use crate::recent::Claim;
use crate::{Engine, Level};

/// Writers pad tiles to a boundary, or frame them. A gap up to this size is read and thrown away.
const PADDING: u64 = 64;
/// A wider gap is read too if that is cheaper than a request, while tiles are this many times the gaps' bytes.
const TILE_BYTES_FOR_A_GAP_BYTE: u64 = 5;
/// A run of so many tiles is part of a sweep over the slide, and not one patch. The next rows will want some again.
const SWEEP: usize = 5;
/// The most tiles that are copied from the page cache with one request. More would leave threads idle.
const LONGEST_WARM_RUN: usize = 8;
/// The most tiles that are asked of slow storage with one request. The system takes 1,024 buffers at most.
const LONGEST_SLOW_RUN: usize = 64;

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

impl<'a> TileFetch<'a> {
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

/// Tiles that are fetched with one request, or a single tile.
struct Run<'t, 'a> {
    /// The position of its first tile among all.
    first: usize,
    tiles: &'t mut [TileFetch<'a>],
    is_slow: bool,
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

/// Asks only for the tiles that no other read has lately fetched, or is fetching.
fn read_sharing(engine: &Engine, source: &Source, tiles: &mut [TileFetch<'_>]) -> Result<()> {
    let claims = engine.recent.claim(source.id(), tiles.iter().map(|tile| tile.stored.parts()[0]));
    let mut first = 0;
    for alike in claims.chunk_by(|a, b| discriminant(a) == discriminant(b)) {
        if let Claim::Own(_) = alike[0] {
            read_at_once(source, &mut tiles[first..][..alike.len()])?;
        }
        first += alike.len();
    }
    let mut shared = Vec::new();
    for (claim, tile) in claims.into_iter().zip(tiles) {
        match claim {
            Claim::Own(delivery) => delivery.deliver(tile.place()),
            Claim::Shared(slot) => shared.push((slot, tile)),
        }
    }
    for (slot, tile) in shared {
        match slot.wait() {
            Some(bytes) => tile.place().copy_from_slice(bytes),
            None => read_at_once(source, std::slice::from_mut(tile))?,
        }
    }
    Ok(())
}

impl Run<'_, '_> {
    /// The ranges were checked against their files, so any failure here is the system's.
    fn read(&mut self, engine: &Engine, cost: &mut Stats) -> Result<()> {
        let started = Instant::now();
        let TileFetch { level, image, tile, stored, .. } = self.tiles[0];
        match self.tiles[0].single_part() {
            Some((source, _)) if self.tiles.len() >= SWEEP && source.request_cost().is_some() => {
                read_sharing(engine, source, self.tiles)
            }
            Some((source, _)) if self.tiles.len() > 1 => read_at_once(source, self.tiles),
            _ => stored.read(image, self.tiles[0].room),
        }
        .map_err(|error| level.blame(image.blame(tile, error)))?;
        cost.bytes.compressed += self.tiles.iter().map(|tile| tile.stored.bytes()).sum::<u64>();
        cost.stages.read += started.elapsed().as_secs_f64();
        Ok(())
    }
}

/// How many of the first tiles are fetched with one request.
fn run_length(tiles: &[TileFetch<'_>], is_slow: bool) -> usize {
    let longest = if is_slow { LONGEST_SLOW_RUN } else { LONGEST_WARM_RUN }.min(tiles.len());
    let request_cost =
        tiles[0].single_part().filter(|_| is_slow).and_then(|(source, _)| source.request_cost());
    let (mut wanted, mut unwanted) = (tiles[0].stored.bytes(), 0);
    for next in 1..longest {
        let Some(gap) = tiles[next - 1].gap_to(&tiles[next]) else { return next };
        wanted += tiles[next].stored.bytes();
        unwanted += gap;
        let is_cheap = gap <= request_cost.unwrap_or(0) && unwanted <= wanted / TILE_BYTES_FOR_A_GAP_BYTE;
        if gap > PADDING && !is_cheap {
            return next;
        }
    }
    longest
}

fn cut_into_runs<'t, 'a>(mut rest: &'t mut [TileFetch<'a>]) -> Vec<Run<'t, 'a>> {
    let (mut runs, mut first) = (Vec::new(), 0);
    while let Some(head) = rest.first() {
        let is_slow = is_slow(head.image, head.stored);
        let count = run_length(rest, is_slow);
        let (tiles, later) = rest.split_at_mut(count);
        runs.push(Run { first, tiles, is_slow });
        (rest, first) = (later, first + count);
    }
    runs
}

fn read_on_fetchers<'r, 't: 'r, 'a: 't>(
    engine: &Engine,
    runs: impl Iterator<Item = &'r mut Run<'t, 'a>>,
) -> Result<Stats> {
    let runs: Vec<_> = runs.map(Mutex::new).collect();
    let costs = engine
        .fetchers
        .try_run(runs.len(), |cost: &mut Stats, index| runs[index].lock().read(engine, cost))?;
    Ok(costs.into_iter().sum())
}

/// Fetches tiles from slow storage, all at once, and returns when they have arrived.
pub(crate) fn fetch_slow(engine: &Engine, tiles: &mut [TileFetch<'_>]) -> Result<Stats> {
    read_on_fetchers(engine, cut_into_runs(tiles).iter_mut())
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
    let mut runs = cut_into_runs(tiles);
    *stats += read_on_fetchers(engine, runs.iter_mut().filter(|run| run.is_slow))?;
    let tasks: Vec<_> = runs.chunks_mut(runs_in_a_task).map(|runs| Mutex::new((runs, Vec::new()))).collect();
    let costs = engine.workers().try_run(tasks.len(), |cost: &mut Stats, index| {
        let (runs, made) = &mut *tasks[index].lock();
        made.reserve(runs.iter().map(|run| run.tiles.len()).sum());
        for run in runs.iter_mut() {
            if !run.is_slow {
                run.read(engine, cost)?;
            }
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
    let may_wait = |source: &Source| source.is_slow() && source.request_cost().is_none();
    if levels.iter().flat_map(|level| sources(level)).any(|source| may_wait(source)) {
        return engine.fetchers.try_run(levels.len(), |(), index| check(levels[index])).map(drop);
    }
    levels.iter().try_for_each(|level| check(level))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use slidegate_core::{
        Backend, ColourTag, Compression, Encoding, Extent, Patch, Region, Size, SourceId, Target, TileIndex,
    };

    use super::*;
    use crate::Settings;

    /// Slow storage whose byte at each offset is that offset. No read returns until all have begun.
    #[derive(Debug)]
    struct Remote {
        together: Barrier,
        requests: Arc<Mutex<Vec<(u64, usize)>>>,
    }

    impl Backend for Remote {
        fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
            self.together.wait();
            self.requests.lock().push((offset, parts.iter().map(|part| part.len()).sum()));
            parts
                .iter_mut()
                .flat_map(|part| part.iter_mut())
                .zip(offset..)
                .for_each(|(byte, at)| *byte = at as u8);
            Ok(())
        }

        fn check_unchanged(&self) -> Result<()> {
            Ok(())
        }

        fn is_slow(&self) -> bool {
            true
        }
    }

    #[test]
    fn neighbours_share_a_request_and_requests_to_slow_storage_overlap_on_one_core() {
        let offsets = [0, 1, 66, 132, 20, 250];
        let requests = Arc::default();
        let remote = Remote { together: Barrier::new(4), requests: Arc::clone(&requests) };
        let encoding = Encoding::new(Compression::None, ColourTag::Grey);
        let image = TiledImage {
            size: Size::new(6, 1),
            grid: Size::new(6, 1),
            sources: vec![Arc::new(Source::new(Box::new(remote), 256, SourceId::of(&0)))],
            index: TileIndex::Dense(offsets.map(|offset| Extent { offset, len: 1, source: 0 }).to_vec()),
            ..slidegate_codec::single_tile(Vec::new(), Size::new(1, 1), encoding)
        };
        let (patches, mut pixels) = (Patch::pack(&[Region::new(0, 0, 0, 6, 1)]).unwrap(), [0; 18]);
        let engine = Engine::new(Settings { threads: 1, ..Settings::default() });
        engine.read_level(&Level::on_cpu(Arc::new(image)), &patches, Target::Host(&mut pixels)).unwrap();
        assert_eq!(pixels, offsets.map(|offset| [offset as u8; 3]).as_flattened());
        requests.lock().sort_unstable();
        assert_eq!(*requests.lock(), [(0, 67), (20, 1), (132, 1), (250, 1)]);
    }
}
