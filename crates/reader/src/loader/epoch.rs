//! One pass over a rank's patches.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use slidegate_core::{Error, Result};

use super::background::BackgroundThreads;
use super::batch::{self, Loaded, LoaderBatch};
use super::cohort::Cohort;
use super::depth::{DepthTuner, FetchTuner};
use super::fetch_ahead::{Arrival, FetchAhead, Upcoming};
use super::open_slides::OpenSlides;
use super::options::Rank;
use super::schedule::{self, Schedule};
use super::skips::{Skipped, Skips};
use super::state::{LoaderState, Progress};
use crate::prefetch::{Prefetch, ReadAhead};
use crate::{Corner, Interrupt, Reader, fork};

/// The threads that open slides ahead. Opening is mostly waiting, for storage or for the GPU's probe.
const OPENERS: usize = 8;

/// The batches of one epoch, in order. It ends after an error. Dropping it waits for the reads under way.
pub struct Epoch {
    batches: Prefetch<FetchAhead, Result<(Loaded, Arrival)>>,
    background_threads: BackgroundThreads,
    fetch_tuner: FetchTuner,
    /// Ends the waits of its threads for servers.
    stopped: Interrupt,
    reader: Reader,
    cohort: Arc<Cohort>,
    /// `None` if the caller has fixed the depth.
    tuner: Option<DepthTuner>,
    /// Whether the consumer has already found the next batch not ready.
    is_waiting: bool,
    skips: Skips,
    /// Set while no patch has been given, though there were some to give.
    owes_patches: bool,
    rank: Rank,
    progress: Progress,
}

impl Epoch {
    pub(super) fn start(
        reader: &Reader,
        cohort: &Arc<Cohort>,
        rank: Rank,
        progress: Progress,
    ) -> Result<Self> {
        let (options, patches) = (cohort.options, cohort.epoch_size());
        let output_bytes = options.patches.bytes(options.batch_size.min(patches))?;
        let tuner = options.prefetch.is_none().then(|| DepthTuner::new(options.prefetch_bytes, output_bytes));
        let depth = tuner.as_ref().map(DepthTuner::depth).or(options.prefetch).unwrap_or(1);

        let (mut schedule, stopped) = (Schedule::new(cohort, rank, progress.epoch), Interrupt::default());
        schedule.pass_over(progress.passed());
        let (mut background_threads, background) = BackgroundThreads::new(&stopped);
        background_threads.grow_to(OPENERS.min(cohort.slides.len()));
        let fetch_tuner = FetchTuner::new(options.prefetch_bytes, reader.0.engine.reads_in_flight());
        let wanted = OpenSlides::new(schedule, cohort, reader, background.clone());
        let upcoming = FetchAhead::new(wanted, reader, fetch_tuner.budget(), background);
        let (own, interrupt) = (reader.clone(), stopped.clone());
        // The patches are dropped inside the gate too, since the last one of a slide closes it.
        let load = move |upcoming: Arc<Upcoming>| {
            let load = |wanted: &[_]| batch::load(&own, &options, wanted);
            interrupt.watch(|| fork::reading(|| { upcoming }.read(load)))
        };
        Ok(Self {
            batches: Prefetch::start(reader.0.engine.batch_threads().clone(), upcoming, depth, load)
                .map_err(|cause| Error::io("starting a thread", cause))?,
            background_threads,
            fetch_tuner,
            stopped,
            reader: reader.clone(),
            cohort: cohort.clone(),
            tuner,
            is_waiting: false,
            skips: Skips::new(cohort),
            owes_patches: progress.batches == 0 && (patches == 0 || schedule::batches(cohort, rank) > 0),
            rank,
            progress,
        })
    }

    /// As [`Iterator::next`], but `Pending` if nothing comes within `timeout`. It can be `Pending` sooner.
    pub fn poll(&mut self, timeout: Duration) -> Poll<Option<Result<LoaderBatch>>> {
        let mut polled = self.batches.poll(Duration::ZERO);
        if polled.is_pending() {
            self.note_wait();
            polled = self.batches.poll(timeout);
        }
        let Poll::Ready(next) = polled else { return Poll::Pending };
        self.is_waiting = false;
        match next {
            Some(Ok((loaded, arrival))) => {
                self.note_arrival(arrival);
                self.take(loaded)
            }
            Some(Err(error)) => {
                self.stop();
                Poll::Ready(Some(Err(error)))
            }
            None => {
                // An epoch that was stopped, or has failed, also ends here.
                if self.stopped.check().is_ok() {
                    self.progress = Progress::at_start_of(self.progress.epoch.wrapping_add(1));
                }
                let reason = self.skips.first_reason().filter(|_| self.owes_patches);
                let error = reason.map(|reason| {
                    Error::malformed(format!(
                        "every patch of the epoch was skipped; the first because of {reason}"
                    ))
                });
                self.stop();
                Poll::Ready(error.map(Err))
            }
        }
    }

    /// Blocks until [`Self::poll`] has something to do, or for `timeout`. It does nothing else, so a fork may
    /// happen meanwhile.
    pub fn wait(&mut self, timeout: Duration) {
        self.batches.wait(timeout);
    }

    fn note_wait(&mut self) {
        if let (Some(tuner), false) = (&mut self.tuner, std::mem::replace(&mut self.is_waiting, true)) {
            let workers = self.reader.0.engine.workers();
            tuner.note_wait(workers.busy(), workers.threads());
            self.batches.depth = tuner.depth();
        }
    }

    fn note_arrival(&mut self, arrival: Arrival) {
        self.fetch_tuner.note(arrival);
        if let Some(upcoming) = self.batches.requests_mut() {
            let depth = self.fetch_tuner.depth();
            // A batch is fetched ahead only if there is a thread to do it.
            upcoming.depth =
                if depth == 0 { 0 } else { depth.min(self.background_threads.grow_to(OPENERS + depth)) };
        }
        if let Some(tuner) = &mut self.tuner {
            tuner.taken_by_fetching = self.fetch_tuner.bytes();
        }
    }

    fn take(&mut self, loaded: Loaded) -> Poll<Option<Result<LoaderBatch>>> {
        if let Some(tuner) = &mut self.tuner {
            tuner.note_batch(loaded.peak_bytes);
            self.batches.depth = tuner.depth();
        }
        loaded.skips.iter().for_each(|skip| self.skips.add(&self.cohort, skip));
        if loaded.batch.slides.is_empty() {
            self.progress.bad_batches += 1;
            return Poll::Pending;
        }
        self.progress.batches += 1;
        self.owes_patches = false;
        Poll::Ready(Some(Ok(loaded.batch)))
    }

    /// The number of batches that are being read at once.
    pub fn depth(&self) -> usize {
        self.batches.depth
    }

    /// The batches that are being read, and those that are ready. If none ever is, the consumer waits for reads.
    pub fn read_ahead(&self) -> ReadAhead {
        let mut ahead = self.batches.read_ahead();
        ahead.reading += self.batches.requests().map_or(0, FetchAhead::under_way);
        ahead
    }

    /// What has been left out so far.
    pub fn skipped(&self) -> Vec<Skipped> {
        self.skips.list()
    }

    /// The corner of every patch of one slide that has been left out so far.
    pub fn skipped_corners(&self, slide: usize) -> Vec<Corner> {
        self.skips.corners(slide)
    }

    /// The place after the last batch that was given. Once the epoch has run to its end, it is the start of the next.
    pub fn state(&self) -> LoaderState {
        LoaderState::new(self.progress, self.rank, self.cohort.settings())
    }

    /// Ends the epoch here, and does not wait for the reads that are under way.
    pub fn stop(&mut self) {
        self.owes_patches = false;
        self.batches.stop();
        self.stopped.raise();
    }

    /// Whether the epoch has ended, and all its work too, so that every slide is closed.
    pub fn is_finished(&self) -> bool {
        self.batches.is_finished() && self.background_threads.are_finished()
    }
}

impl Iterator for Epoch {
    type Item = Result<LoaderBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Poll::Ready(next) = self.poll(Duration::MAX) {
                return next;
            }
        }
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        self.stop();
        self.background_threads.join();
    }
}
