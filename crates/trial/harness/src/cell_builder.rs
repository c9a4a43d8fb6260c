//! A cell that is being filled, round by round.

use slidegate_evidence::{Cell, Contender, Fidelity, PageCache, Point, Sample, Status, Tolerance};

use crate::fidelity::{self, Errors};
use crate::protocol::Failure;

/// A finished cell, and the list of the results that it belongs in.
pub(crate) struct TimedCell {
    pub cell: Cell,
    /// The cell repeats the baseline, to measure noise.
    pub is_repeat: bool,
}

pub(crate) struct CellBuilder {
    pub cell: Cell,
    pub tolerance: Tolerance,
    pub is_repeat: bool,
    /// What ended the rounds early.
    pub failure: Option<Failure>,
    errors: Errors,
}

impl CellBuilder {
    pub fn new(point: &Point, contender: Contender, machine: &str) -> Self {
        let cell = Cell {
            point: point.clone(),
            contender,
            machine: machine.to_owned(),
            status: Status::Measured,
            reason: None,
            samples: Vec::new(),
            patches_per_s: None,
            bytes: None,
            stages: None,
            tiles: None,
            cache_hits_misses: None,
            output: None,
            setting: None,
            memory: None,
            fidelity: None,
            resident: None,
            traffic: None,
            viewer: None,
        };
        let tolerance = Tolerance::EXACT;
        Self { cell, tolerance, is_repeat: false, failure: None, errors: Errors::default() }
    }

    /// Adds a round, or one more turn of the latest, and the errors of its pixels.
    pub fn add(&mut self, mut sample: Sample, resident: f64, errors: Errors) {
        if let Some(earlier) = self.cell.samples.pop_if(|latest| latest.round == sample.round) {
            sample.patches += earlier.patches;
            sample.wall_s += earlier.wall_s;
            sample.cpu_s += earlier.cpu_s;
        }
        self.add_round(sample, resident);
        self.errors = std::mem::take(&mut self.errors) + errors;
    }

    /// Adds a round, with the share of the slide that was in the page cache.
    pub fn add_round(&mut self, sample: Sample, resident: f64) {
        let (cell, rounded) = (&mut self.cell, |seconds: f64| (seconds * 1e7).ceil() / 1e7);
        cell.samples.push(Sample { wall_s: rounded(sample.wall_s), cpu_s: rounded(sample.cpu_s), ..sample });
        let worst = if cell.point.cache == PageCache::Cold { f64::max } else { f64::min };
        cell.resident = Some(cell.resident.map_or(resident, |before| worst(before, resident)));
    }

    /// Gives the cell its status. The cell has a rate and a fidelity only if no failure ended its rounds.
    pub fn finish(self) -> Cell {
        let fidelity = self.errors.against(self.tolerance);
        self.finish_with(Some(fidelity))
    }

    /// As [`Self::finish`], where the pixels were judged elsewhere, or there are none to judge.
    pub fn finish_with(self, fidelity: Option<Fidelity>) -> Cell {
        let cell = self.cell;
        if let Some(Failure { error, unavailable, .. }) = self.failure {
            let status = if unavailable { Status::Unavailable } else { Status::Failed };
            return Cell { status, reason: Some(error), ..cell };
        }
        let reason = fidelity.as_ref().filter(|fidelity| !fidelity.holds()).map(fidelity::describe);
        Cell {
            status: if reason.is_some() { Status::WrongPixels } else { Status::Measured },
            reason,
            patches_per_s: slidegate_evidence::rate(&cell.samples),
            fidelity,
            ..cell
        }
    }
}
