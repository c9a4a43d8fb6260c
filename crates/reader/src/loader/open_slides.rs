//! Keeps open the slides that an epoch is reading, opens the next ones ahead, and closes those that it has passed.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use slidegate_codec::Turn;
use slidegate_core::{Memo, Result};

use super::cohort::Cohort;
use super::schedule::Schedule;
use crate::patches::Cutter;
use crate::{Corner, Interrupt, Reader, fork};

/// The threads that open slides ahead. Opening is mostly waiting, for storage or for the GPU's probe.
const OPENERS: usize = 8;
/// At least so many slides are opened ahead, however few are mixed.
const FEWEST_AHEAD: usize = 4;

/// A slide that is opened once, by whichever thread wants it first.
pub(super) struct LazySlide {
    /// An index into the cohort's slides.
    pub index: usize,
    cohort: Arc<Cohort>,
    reader: Reader,
    opened: Memo<Cutter>,
}

impl LazySlide {
    /// A failure of the system is not remembered, so one that struck ahead of time is met afresh.
    pub fn get(&self) -> Result<&Cutter> {
        self.opened.get_or_make(|| self.cohort.open(&self.reader, self.index))
    }
}

/// One patch of a batch, which keeps its slide open.
pub(super) struct Wanted {
    pub slide: Arc<LazySlide>,
    /// Which of the slide's patches.
    pub patch: usize,
    pub turn: Turn,
}

impl Wanted {
    pub fn corner(&self) -> Corner {
        self.slide.cohort.slides[self.slide.index].corners()[self.patch]
    }
}

/// Work that is kept off the consumer's thread.
enum Chore {
    Open(Weak<LazySlide>),
    Close(Arc<LazySlide>),
}

fn do_chores(chores: &Mutex<Receiver<Chore>>) {
    while let Some(chore) = chores.lock().ok().and_then(|chores| chores.recv().ok()) {
        fork::reading(|| match chore {
            // A slide that fails here fails again, in its turn, for the batch that needs it.
            Chore::Open(slide) => _ = slide.upgrade().map(|slide| slide.get().is_ok()),
            Chore::Close(slide) => drop(slide),
        });
    }
}

/// The batches of a schedule, with their slides.
pub(super) struct OpenSlides {
    schedule: Schedule,
    cohort: Arc<Cohort>,
    reader: Reader,
    /// One for each visit from `first_visit` on.
    slides: VecDeque<Arc<LazySlide>>,
    first_visit: usize,
    chores: Sender<Chore>,
}

impl OpenSlides {
    /// Also gives the opening threads, which end once this is dropped.
    pub fn start(
        schedule: Schedule,
        cohort: &Arc<Cohort>,
        reader: &Reader,
        stopped: &Interrupt,
    ) -> (Self, Vec<JoinHandle<()>>) {
        let (chores, inbox) = channel();
        let inbox = Arc::new(Mutex::new(inbox));
        // If the system refuses these threads, each batch opens its own slides.
        let spawn = |_| {
            let (inbox, stopped) = (inbox.clone(), stopped.clone());
            std::thread::Builder::new()
                .name("slidegate-open".to_owned())
                .spawn(move || stopped.watch(|| do_chores(&inbox)))
                .ok()
        };
        let openers = (0..OPENERS.min(schedule.visits.len())).filter_map(spawn).collect();
        let (cohort, reader) = (cohort.clone(), reader.clone());
        (Self { schedule, cohort, reader, slides: VecDeque::new(), first_visit: 0, chores }, openers)
    }

    /// Has every visit up to `end` opened.
    fn open_up_to(&mut self, end: usize) {
        for visit in self.schedule.visits.iter().take(end).skip(self.first_visit + self.slides.len()) {
            let (cohort, reader) = (self.cohort.clone(), self.reader.clone());
            let slide = LazySlide { index: visit.slide, cohort, reader, opened: Memo::default() };
            let slide = Arc::new(slide);
            _ = self.chores.send(Chore::Open(Arc::downgrade(&slide)));
            self.slides.push_back(slide);
        }
    }
}

impl Iterator for OpenSlides {
    type Item = Vec<Wanted>;

    fn next(&mut self) -> Option<Vec<Wanted>> {
        let picks = self.schedule.next()?;
        let window = self.schedule.window.clone();
        self.open_up_to(window.end + window.len().max(FEWEST_AHEAD));
        let wanted = picks.into_iter().map(|pick| Wanted {
            slide: self.slides[pick.visit - self.first_visit].clone(),
            patch: pick.patch,
            turn: pick.turn,
        });
        let wanted = wanted.collect();
        for passed in self.slides.drain(..window.start - self.first_visit) {
            _ = self.chores.send(Chore::Close(passed));
        }
        self.first_visit = window.start;
        Some(wanted)
    }
}

impl Drop for OpenSlides {
    fn drop(&mut self) {
        for slide in self.slides.drain(..) {
            // One that is not open yet is let go of here, so that no thread opens it for nothing.
            if slide.opened.get().is_some() {
                _ = self.chores.send(Chore::Close(slide));
            }
        }
    }
}
