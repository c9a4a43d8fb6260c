//! Keeps the slides that an epoch is reading open, and no more than a fixed number of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slidegate::{Reader, Result, Slide};

use crate::schedule::Visit;

pub struct Shelf {
    room: usize,
    open: Mutex<BTreeMap<Visit, Arc<OnceLock<Result<Slide>>>>>,
}

impl Shelf {
    pub fn new(room: usize) -> Self {
        Self { room, open: Mutex::default() }
    }

    /// The slide, opened once however many threads ask. It takes the place of the one that was met first.
    pub fn get(&self, reader: &Reader, visit: Visit, path: &Path) -> Result<Slide> {
        let mut open = self.open.lock();
        let slot = open.entry(visit).or_default().clone();
        let oldest = if open.len() > self.room { open.pop_first() } else { None };
        drop(open);
        drop(oldest);
        slot.get_or_init(|| reader.open(path)).clone()
    }

    /// Whether the epoch has gone past this slide.
    pub fn is_behind(&self, visit: Visit) -> bool {
        self.open.lock().last_key_value().is_some_and(|(last, _)| last.place >= visit.place + self.room)
    }
}
