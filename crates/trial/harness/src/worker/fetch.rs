//! The `fetch` workload: a workload's byte ranges, read and thrown away, which is the most that the storage allows.
//!
//! The workload shares no scheduling with the reader, and no client unless the slides are a team's own. Each read in
//! flight is a thread that makes one blocking read after another. The clock runs only while all the threads are under
//! way, so starting and stopping cost nothing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::fs::{Advice, fadvise};
use slidegate_core::{Extent, Plan, Plane, Region, TiledImage};
use slidegate_evidence::Storage;
use slidegate_storage::{Opening, StorageOptions};

use crate::clock::cpu_seconds;
use crate::mirror::http::Connection;
use crate::protocol::storage::{Fetch, Fetched};

/// Whole slides are read in pieces of about this size: from a server, and from a file, whose reads the kernel splits.
const LONGEST_REQUEST: u64 = 1 << 20;
const LONGEST_READ: u64 = 256 << 10;
/// Tiles with no more than this between them are neighbours.
const WIDEST_GAP: u64 = 64;
const WARM_UP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
struct ByteRange {
    slide: usize,
    /// Which of the slide's files.
    source: u32,
    offset: u64,
    len: u64,
}

/// Appends the ranges of `tiles`, with neighbours joined until they are `longest`.
fn join(slide: usize, tiles: impl Iterator<Item = Extent>, longest: u64, ranges: &mut Vec<ByteRange>) {
    for tile in tiles {
        let follows = |last: &&mut ByteRange| {
            let gap = tile.offset.checked_sub(last.offset + last.len);
            (last.slide, last.source) == (slide, tile.source)
                && last.len < longest
                && gap.is_some_and(|gap| gap <= WIDEST_GAP)
        };
        match ranges.last_mut().filter(follows) {
            Some(last) => last.len = tile.offset + u64::from(tile.len) - last.offset,
            None => ranges.push(ByteRange {
                slide,
                source: tile.source,
                offset: tile.offset,
                len: tile.len.into(),
            }),
        }
    }
}

/// The ranges of a patch anywhere on any of the slides.
fn random_patch(levels: &[TiledImage], side: u32, random: &mut ChaCha8Rng) -> Vec<ByteRange> {
    let slide = random.random_range(0..levels.len());
    let level = &levels[slide];
    let [x, y] =
        [level.size.width, level.size.height].map(|size| random.random_range(0..=size.saturating_sub(side)));
    let plan = Plan::of_region(level, Region::new(0, x.into(), y.into(), side, side));
    let tiles = plan.iter().flat_map(|plan| &plan.tiles).map(|planned| planned.tile);
    let mut ranges = Vec::new();
    join(slide, tiles.filter_map(|tile| level.checked_extent(tile, 0).ok()), LONGEST_REQUEST, &mut ranges);
    ranges
}

/// The clocks and the counts at one moment.
struct ClockReading {
    time: Instant,
    cpu_s: f64,
    arrived: Vec<u64>,
}

/// What the threads share.
struct Fetcher<'a> {
    request: &'a Fetch,
    levels: Vec<TiledImage>,
    /// The open slides, unless they are on a server or are read in place.
    files: Vec<File>,
    /// Every slide's tiles in file order, and how many of these ranges have been taken.
    in_order: Vec<ByteRange>,
    taken: AtomicUsize,
    /// The bytes that have arrived from each slide.
    arrived: Vec<AtomicU64>,
    /// When all the threads had been made. None reads before then.
    released: OnceLock<Instant>,
    /// The reads of the warm-up.
    reads: AtomicUsize,
    has_started: AtomicBool,
    first: OnceLock<ClockReading>,
    last: OnceLock<ClockReading>,
    stop: AtomicBool,
}

impl<'a> Fetcher<'a> {
    fn new(request: &'a Fetch) -> Result<Self> {
        let storage = request.location.storage;
        let longest = if storage.is_server() { LONGEST_REQUEST } else { LONGEST_READ };
        let (mut levels, mut in_order, mut files) = (Vec::new(), Vec::new(), Vec::new());
        for (slide, path) in request.paths.iter().enumerate() {
            let opening = Opening::new(path, &StorageOptions::default());
            let container = slidegate_formats::open(opening.name(), Plane::default())?.container();
            let level = TiledImage::clone(&container.context("a slide has no tile index")?.levels[0]);
            let mut tiles: Vec<_> =
                level.stored_tiles().filter_map(|tile| level.checked_extent(tile, 0).ok()).collect();
            tiles.sort_unstable_by_key(|tile| (tile.source, tile.offset));
            join(slide, tiles.into_iter(), longest, &mut in_order);
            levels.push(level);
        }
        for path in request.location.addresses.iter().filter(|_| !storage.is_server()) {
            let file = File::open(path)?;
            if storage == Storage::Mounted {
                fadvise(&file, 0, None, Advice::DontNeed)?;
            }
            files.push(file);
        }
        Ok(Self {
            request,
            arrived: levels.iter().map(|_| AtomicU64::new(0)).collect(),
            levels,
            files,
            taken: AtomicUsize::new((request.seed % in_order.len() as u64) as usize),
            in_order,
            released: OnceLock::new(),
            reads: AtomicUsize::new(0),
            has_started: AtomicBool::new(false),
            first: OnceLock::new(),
            last: OnceLock::new(),
            stop: AtomicBool::new(false),
        })
    }

    fn next_ranges(&self, random: &mut ChaCha8Rng) -> Vec<ByteRange> {
        match self.request.patch {
            Some(side) => random_patch(&self.levels, side, random),
            None => vec![self.in_order[self.taken.fetch_add(1, Relaxed) % self.in_order.len()]],
        }
    }

    fn take_reading(&self) -> ClockReading {
        let arrived = self.arrived.iter().map(|bytes| bytes.load(Relaxed)).collect();
        ClockReading { arrived, time: Instant::now(), cpu_s: cpu_seconds() }
    }

    /// Starts or stops the clock if that is due. The reading threads do it, since one that woke up for it would
    /// have to wait for a core behind hundreds.
    fn after_read(&self, released: Instant) {
        let Fetch { location, depth, seconds, .. } = self.request;
        match self.first.get() {
            None => {
                let warm_up = WARM_UP + 2 * Duration::from_millis(location.latency_ms.into());
                let is_due = self.reads.fetch_add(1, Relaxed) >= *depth && released.elapsed() >= warm_up;
                // The other threads must go on reading meanwhile.
                if is_due && !self.has_started.swap(true, Relaxed) {
                    self.first.get_or_init(|| self.take_reading());
                }
            }
            Some(first) if first.time.elapsed().as_secs_f64() < *seconds => {}
            Some(_) => {
                if !self.stop.swap(true, Relaxed) {
                    self.last.get_or_init(|| self.take_reading());
                }
            }
        }
    }

    fn read_until_stopped(&self, index: usize) -> io::Result<()> {
        let Fetch { location, depth, seed, .. } = self.request;
        let server = location.port.filter(|_| location.storage.is_server());
        let mut connection = server.map(Connection::open).transpose()?;
        let mut random = ChaCha8Rng::seed_from_u64(*seed);
        random.set_stream(index as u64);
        let mut buffer = Vec::new();

        let released = *self.released.wait();
        // Threads that began together would end their reads in waves, of which the clock counts a whole number.
        let latency = Duration::from_millis(location.latency_ms.into());
        thread::sleep(latency.mul_f64(index as f64 / *depth as f64));
        while !self.stop.load(Relaxed) {
            for ByteRange { slide, source, offset, len } in self.next_ranges(&mut random) {
                buffer.resize(buffer.len().max(len as usize), 0);
                let bytes = &mut buffer[..len as usize];
                match &mut connection {
                    Some(connection) => {
                        let name = location.addresses[slide].rsplit('/').next().unwrap_or_default();
                        connection.read_at(name, offset, bytes)?;
                    }
                    None if self.files.is_empty() => {
                        self.levels[slide].sources[source as usize]
                            .read_at(offset, bytes)
                            .map_err(io::Error::other)?;
                    }
                    None => self.files[slide].read_exact_at(bytes, offset)?,
                }
                self.arrived[slide].fetch_add(len, Relaxed);
                self.after_read(released);
            }
        }
        Ok(())
    }

    /// Runs a thread for each read in flight, until the clock has stopped or one has failed.
    fn run_threads(&self) -> io::Result<()> {
        let stop_all = |_: &io::Error| self.stop.store(true, Relaxed);
        thread::scope(|scope| {
            let spawn = |index| {
                let read = move || self.read_until_stopped(index).inspect_err(stop_all);
                thread::Builder::new().spawn_scoped(scope, read).inspect_err(stop_all)
            };
            let threads: io::Result<Vec<_>> = (0..self.request.depth).map(spawn).collect();
            self.released.get_or_init(Instant::now);
            for thread in threads? {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            Ok(())
        })
    }
}

pub(super) fn run(request: &Fetch) -> Result<Fetched> {
    let fetcher = Fetcher::new(request)?;
    fetcher.run_threads()?;
    let first = fetcher.first.into_inner().context("the clock never started")?;
    let last = fetcher.last.into_inner().context("the clock never stopped")?;
    Ok(Fetched {
        bytes: last.arrived.iter().zip(first.arrived).map(|(last, first)| last - first).collect(),
        wall_s: (last.time - first.time).as_secs_f64(),
        cpu_s: last.cpu_s - first.cpu_s,
    })
}

#[test]
fn only_neighbours_in_one_slide_are_joined_and_only_up_to_a_length() {
    let tiles =
        |places: [(u64, u32); 2]| places.into_iter().map(|(offset, len)| Extent { offset, len, source: 0 });
    let mut ranges = Vec::new();
    join(0, tiles([(0, 10), (12, 8)]), LONGEST_REQUEST, &mut ranges);
    join(1, tiles([(20, 5), (500, 5)]), LONGEST_REQUEST, &mut ranges);
    join(2, tiles([(0, 1 << 20), (1 << 20, 5)]), LONGEST_REQUEST, &mut ranges);
    let found: Vec<_> = ranges.iter().map(|range| (range.slide, range.offset, range.len)).collect();
    assert_eq!(found, [(0, 0, 20), (1, 20, 5), (1, 500, 5), (2, 0, 1 << 20), (2, 1 << 20, 5)]);
}
