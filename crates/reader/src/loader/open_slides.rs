//! Keeps open the slides that an epoch is reading, opens the next ones ahead, and closes those that it has passed.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use slidegate_codec::{Recolour, Turn};
use slidegate_core::{Memo, Result};

use super::cohort::Cohort;
use super::random::{EpochSeed, Purpose};
use super::sampler::Draw;
use super::schedule::Schedule;
use super::slide::LoaderSlide;
use super::training::Labels;
use crate::patches::Cutter;
use crate::{Corner, Interrupt, Reader, fork};

/// The threads that open slides ahead. Opening is mostly waiting, for storage or for the GPU's probe.
const OPENERS: usize = 8;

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
    pub turn: Turn,
    draw: Draw,
    seed: EpochSeed,
}

impl Wanted {
    fn entry(&self) -> &LoaderSlide {
        &self.slide.cohort.slides[self.slide.index]
    }

    pub fn corner(&self) -> Corner {
        self.entry().corners()[self.draw.patch as usize]
    }

    pub fn row(&self) -> usize {
        self.entry().row(self.draw.patch as usize)
    }

    pub fn label(&self) -> Option<u32> {
        Some(self.entry().labels.of(self.draw.patch as usize)).filter(|&class| class != Labels::UNLABELLED)
    }

    pub fn recolour(&self) -> Recolour {
        let purpose = Purpose::Jitter { row: self.row(), repeat: self.draw.repeat };
        self.slide.cohort.training.jitter.draw(&mut self.seed.random(purpose))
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
    /// By their indexes.
    slides: HashMap<usize, Arc<LazySlide>>,
    /// The stage of the schedule that they are for.
    stage: Option<usize>,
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
        let openers = (0..OPENERS.min(cohort.slides.len())).filter_map(spawn).collect();
        let (cohort, reader) = (cohort.clone(), reader.clone());
        (Self { schedule, cohort, reader, slides: HashMap::new(), stage: None, chores }, openers)
    }

    /// Has a slide opened, unless it is open.
    fn open(&mut self, index: usize) -> &Arc<LazySlide> {
        self.slides.entry(index).or_insert_with(|| {
            let (cohort, reader) = (self.cohort.clone(), self.reader.clone());
            let slide = Arc::new(LazySlide { index, cohort, reader, opened: Memo::default() });
            _ = self.chores.send(Chore::Open(Arc::downgrade(&slide)));
            slide
        })
    }

    /// Opens the slides that the schedule needs now, and closes the others.
    fn follow_schedule(&mut self) {
        let needed = self.schedule.slides_needed().into_iter();
        let needed = needed.map(|index| (index, self.open(index).clone())).collect();
        for (index, slide) in std::mem::replace(&mut self.slides, needed) {
            if !self.slides.contains_key(&index) {
                _ = self.chores.send(Chore::Close(slide));
            }
        }
    }
}

impl Iterator for OpenSlides {
    type Item = Vec<Wanted>;

    fn next(&mut self) -> Option<Vec<Wanted>> {
        let (picks, seed) = (self.schedule.next()?, self.schedule.seed);
        let wanted = picks.into_iter().map(|pick| Wanted {
            slide: self.open(pick.slide).clone(),
            turn: pick.turn,
            draw: pick.draw,
            seed,
        });
        let (wanted, stage) = (wanted.collect(), self.schedule.stage());
        if self.stage.replace(stage) != Some(stage) {
            self.follow_schedule();
        }
        Some(wanted)
    }
}

impl Drop for OpenSlides {
    fn drop(&mut self) {
        for (_, slide) in self.slides.drain() {
            // One that is not open yet is let go of here, so that no thread opens it for nothing.
            if slide.opened.get().is_some() {
                _ = self.chores.send(Chore::Close(slide));
            }
        }
    }
}
