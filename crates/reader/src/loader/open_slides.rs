//! Keeps open the slides that an epoch is reading, opens the next ones ahead, and closes those that it has passed.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use slidegate_codec::{Recolour, Turn};
use slidegate_core::{Memo, Result};

use super::annotations::ClassAreas;
use super::background::BackgroundQueue;
use super::cohort::Cohort;
use super::random::{EpochSeed, Purpose};
use super::sampler::Draw;
use super::schedule::Schedule;
use super::slide::LoaderSlide;
use super::training::Labels;
use crate::patches::Cutter;
use crate::{Corner, Reader};

/// A slide that is opened once, by whichever thread wants it first.
pub(super) struct LazySlide {
    /// An index into the cohort's slides.
    pub index: usize,
    cohort: Arc<Cohort>,
    reader: Reader,
    opened: Memo<Cutter>,
    is_on_server: OnceLock<bool>,
    class_areas: OnceLock<Option<ClassAreas>>,
}

impl LazySlide {
    /// A failure of the system is not remembered, so one that struck ahead of time is met afresh.
    pub fn get(&self) -> Result<&Cutter> {
        self.opened.get_or_make(|| self.cohort.open(&self.reader, self.index))
    }

    /// The slide, if its tiles come from a server. It tries just once to open it: the batch that needs it meets
    /// any failure.
    pub fn on_server(&self) -> Option<&Cutter> {
        let is_remote =
            |cutter: &Cutter| cutter.slide.chosen(cutter.level()).is_ok_and(|it| it.level.is_on_server());
        let is_on_server = self.is_on_server.get_or_init(|| self.get().is_ok_and(is_remote));
        self.opened.get().filter(|_| *is_on_server)
    }
}

/// One patch of a batch, which keeps its slide open.
pub(super) struct Wanted {
    pub slide: Arc<LazySlide>,
    pub turn: Turn,
    draw: Draw,
    seed: EpochSeed,
    moved_to: OnceLock<Corner>,
}

impl Wanted {
    fn entry(&self) -> &LoaderSlide {
        &self.slide.cohort.slides[self.slide.index]
    }

    pub fn corner(&self) -> Corner {
        let (slide, corner) = (&self.slide, self.entry().corners()[self.draw.patch as usize]);
        let Some(placement) = &slide.cohort.placements[slide.index] else { return corner };
        *self.moved_to.get_or_init(|| {
            let areas = slide.class_areas.get_or_init(|| placement.class_areas(&slide.cohort.training));
            let purpose = Purpose::Position { row: self.row(), repeat: self.draw.repeat };
            placement.moved(corner, areas.as_ref(), &mut self.seed.random(purpose))
        })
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

/// The batches of a schedule, with their slides.
pub(super) struct OpenSlides {
    schedule: Schedule,
    cohort: Arc<Cohort>,
    reader: Reader,
    /// By their indexes.
    slides: HashMap<usize, Arc<LazySlide>>,
    /// The stage of the schedule that they are for.
    stage: Option<usize>,
    background: BackgroundQueue,
}

impl OpenSlides {
    pub fn new(
        schedule: Schedule,
        cohort: &Arc<Cohort>,
        reader: &Reader,
        background: BackgroundQueue,
    ) -> Self {
        let (cohort, reader) = (cohort.clone(), reader.clone());
        Self { schedule, cohort, reader, slides: HashMap::new(), stage: None, background }
    }

    /// Has a slide opened, unless it is open.
    fn open(&mut self, index: usize) -> &Arc<LazySlide> {
        self.slides.entry(index).or_insert_with(|| {
            let (cohort, reader) = (self.cohort.clone(), self.reader.clone());
            let slide = Arc::new(LazySlide {
                index,
                cohort,
                reader,
                opened: Memo::default(),
                is_on_server: OnceLock::new(),
                class_areas: OnceLock::new(),
            });
            self.background.prepare(&slide, |slide| _ = slide.on_server());
            slide
        })
    }

    /// Opens the slides that the schedule needs now, and closes the others.
    fn follow_schedule(&mut self) {
        let needed = self.schedule.slides_needed().into_iter();
        let needed = needed.map(|index| (index, self.open(index).clone())).collect();
        for (index, slide) in std::mem::replace(&mut self.slides, needed) {
            if !self.slides.contains_key(&index) {
                self.background.release(slide);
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
            moved_to: OnceLock::new(),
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
                self.background.release(slide);
            }
        }
    }
}
