//! Fetches the stored tiles of coming batches from servers, before those batches are read.
//!
//! A batch that is being read holds its output and its decoded tiles, which are some thirty times its stored bytes.
//! So the memory for a few batches to be decoded is enough for many to wait for a server.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use slidegate_core::{Patch, Result};
use slidegate_engine::{FetchedAhead, Request};

use super::background::BackgroundQueue;
use super::open_slides::{OpenSlides, Wanted};
use crate::Reader;
use crate::patches::Cutter;

/// How a batch found its stored tiles when its turn came.
#[derive(Clone, Copy)]
pub(super) enum Arrival {
    NothingToFetch,
    /// See [`FetchedAhead`].
    Fetched {
        was_late: bool,
        bytes: usize,
        requests: usize,
    },
}

/// A batch that has not been read yet.
pub(super) struct Upcoming {
    wanted: Vec<Wanted>,
    reader: Reader,
    most_bytes: usize,
    fetched: OnceLock<FetchedAhead>,
}

fn request<'a>(cutter: &'a Cutter, patch: &Wanted) -> Result<Request<'a>> {
    let cutout = cutter.cutout(patch.corner(), patch.turn)?;
    let level = &cutout.slide.chosen(cutout.source.level)?.level;
    Ok(Request { level, patch: Patch::pack(&[cutout.source])?[0] })
}

impl Upcoming {
    /// A patch that cannot be read is left for its batch to report.
    fn fetch(&self) -> &FetchedAhead {
        self.fetched.get_or_init(|| {
            let on_servers = self.wanted.iter().filter_map(|patch| Some((patch.slide.on_server()?, patch)));
            let requests: Vec<_> =
                on_servers.map_while(|(cutter, patch)| request(cutter, patch).ok()).collect();
            self.reader.0.engine.fetch_ahead(&requests, self.most_bytes)
        })
    }

    /// Waits for the batch's bytes, and has `read` read it. If no other thread has begun to fetch them, this one does.
    pub fn read<T>(&self, read: impl FnOnce(&[Wanted]) -> Result<T>) -> Result<(T, Arrival)> {
        let was_late = self.fetched.get().is_none();
        let fetched = self.fetch();
        let arrival = match fetched.is_empty() {
            true => Arrival::NothingToFetch,
            false => Arrival::Fetched { was_late, bytes: fetched.bytes, requests: fetched.requests },
        };
        Ok((fetched.serve(|| read(&self.wanted))?, arrival))
    }
}

/// The batches of an epoch, of which the next `depth` are being fetched.
pub(super) struct FetchAhead {
    /// It can be changed at any time.
    pub depth: usize,
    batches: OpenSlides,
    reader: Reader,
    /// The most that one batch may fetch ahead.
    most_bytes: usize,
    queue: VecDeque<Arc<Upcoming>>,
    background: BackgroundQueue,
}

impl FetchAhead {
    pub fn new(batches: OpenSlides, reader: &Reader, most_bytes: usize, background: BackgroundQueue) -> Self {
        Self { depth: 0, batches, reader: reader.clone(), most_bytes, queue: VecDeque::new(), background }
    }

    /// The batches whose bytes are on their way.
    pub fn under_way(&self) -> usize {
        self.queue.iter().filter(|batch| batch.fetched.get().is_none()).count()
    }

    fn schedule_one(&mut self) -> Option<Arc<Upcoming>> {
        let (wanted, reader) = (self.batches.next()?, self.reader.clone());
        Some(Arc::new(Upcoming { wanted, reader, most_bytes: self.most_bytes, fetched: OnceLock::new() }))
    }
}

impl Iterator for FetchAhead {
    type Item = Arc<Upcoming>;

    fn next(&mut self) -> Option<Arc<Upcoming>> {
        let due = self.queue.pop_front().or_else(|| self.schedule_one())?;
        while self.queue.len() < self.depth
            && let Some(batch) = self.schedule_one()
        {
            self.background.prepare(&batch, |batch| _ = batch.fetch());
            self.queue.push_back(batch);
        }
        Some(due)
    }
}

impl Drop for FetchAhead {
    fn drop(&mut self) {
        self.queue.drain(..).for_each(|batch| self.background.release(batch));
    }
}
