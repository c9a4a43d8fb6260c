use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

use slidegate_core::{
    Backend, ColourTag, Compression, Encoding, Error, Extent, Patch, Region, Size, SourceId, Target,
    TileIndex,
};

use super::*;
use crate::{Request, Settings};

const OFFSETS: [u64; 6] = [0, 1, 66, 132, 20, 250];
const REQUESTS: [(u64, usize); 3] = [(0, 67), (132, 1), (250, 1)];

/// Slow storage whose byte at each offset is that offset.
#[derive(Debug, Default)]
struct Remote {
    /// No read returns until so many have begun.
    together: Option<Barrier>,
    is_mount: bool,
    failures_left: AtomicUsize,
    requests: Mutex<Vec<(u64, usize)>>,
}

#[derive(Debug)]
struct Shared(Arc<Remote>);

impl Backend for Shared {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        self.0.together.as_ref().map(Barrier::wait);
        if self.0.failures_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return Err(Error::io("reading", std::io::ErrorKind::TimedOut.into()));
        }
        self.0.requests.lock().push((offset, parts.iter().map(|part| part.len()).sum()));
        for (byte, at) in parts.iter_mut().flat_map(|part| part.iter_mut()).zip(offset..) {
            *byte = at as u8;
        }
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn request_cost(&self) -> Option<u64> {
        (!self.0.is_mount).then_some(0)
    }
}

/// A row of one-pixel tiles on a [`Remote`], and an engine with one core.
struct Row {
    remote: Arc<Remote>,
    level: Level,
    engine: Engine,
}

impl Row {
    fn new(remote: Remote, tile_cache_bytes: usize) -> Self {
        let (remote, encoding) = (Arc::new(remote), Encoding::new(Compression::None, ColourTag::Grey));
        let image = TiledImage {
            size: Size::new(6, 1),
            grid: Size::new(6, 1),
            sources: vec![Arc::new(Source::new(Box::new(Shared(remote.clone())), 256, SourceId::of(&0)))],
            index: TileIndex::Dense(OFFSETS.map(|offset| Extent { offset, len: 1, source: 0 }).to_vec()),
            ..slidegate_codec::single_tile(Vec::new(), Size::new(1, 1), encoding)
        };
        let engine = Engine::new(Settings { threads: 1, tile_cache_bytes, ..Settings::default() });
        Self { remote, level: Level::on_cpu(Arc::new(image)), engine }
    }

    fn whole(&self) -> [Request<'_>; 1] {
        [Request { level: &self.level, patch: Patch::pack(&[Region::new(0, 0, 0, 6, 1)]).unwrap()[0] }]
    }

    fn read(&self) {
        let mut pixels = [0; 18];
        self.engine.read(&self.whole(), Target::Host(&mut pixels)).unwrap();
        assert_eq!(pixels, OFFSETS.map(|offset| [offset as u8; 3]).as_flattened());
    }

    /// The requests since the last call.
    fn requests(&self) -> Vec<(u64, usize)> {
        let mut requests = std::mem::take(&mut *self.remote.requests.lock());
        requests.sort_unstable();
        requests
    }
}

#[test]
fn neighbours_share_a_request_and_requests_to_a_server_overlap_on_one_core() {
    let row = Row::new(Remote { together: Some(Barrier::new(REQUESTS.len())), ..Remote::default() }, 0);
    row.read();
    assert_eq!(row.requests(), REQUESTS);
}

#[test]
fn a_mount_is_read_in_the_order_of_its_tiles_and_not_ahead() {
    let row = Row::new(Remote { together: Some(Barrier::new(4)), is_mount: true, ..Remote::default() }, 0);
    assert!(row.engine.fetch_ahead(&row.whole(), usize::MAX).is_empty());
    row.read();
    assert_eq!(row.requests(), [(0, 67), (20, 1), (132, 1), (250, 1)]);
}

#[test]
fn a_read_asks_for_nothing_that_is_held_for_it() {
    let row = Row::new(Remote::default(), 0);
    let fetched = row.engine.fetch_ahead(&row.whole(), usize::MAX);
    assert_eq!((row.requests(), fetched.bytes), (REQUESTS.to_vec(), 69));
    fetched.serve(|| row.read());
    assert_eq!(row.requests(), []);
    // Another read does not take them, which would keep them in memory for longer.
    row.read();
    assert_eq!(row.requests(), REQUESTS);
}

#[test]
fn a_read_fetches_what_was_past_the_budget_or_failed_ahead_of_it() {
    let row = Row::new(Remote { failures_left: 1.into(), ..Remote::default() }, 0);
    assert!(row.engine.fetch_ahead(&row.whole(), usize::MAX).is_empty());
    let first_two = row.engine.fetch_ahead(&row.whole(), 2);
    assert_eq!(row.requests(), [(0, 2)]);
    first_two.serve(|| row.read());
    assert_eq!(row.requests(), [(20, 47), (132, 1), (250, 1)]);
}

#[test]
fn tiles_in_the_cache_are_not_fetched_ahead() {
    let row = Row::new(Remote::default(), 1 << 20);
    row.read();
    assert!(row.engine.fetch_ahead(&row.whole(), usize::MAX).is_empty());
    assert_eq!(row.requests(), REQUESTS);
}
