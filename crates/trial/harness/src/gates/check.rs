//! What one gate found, and how gates open a slide.

use slidegate_evidence::{BusTraffic, Contender, Fidelity, Gate, GateKind, GateStatus, Results};

use crate::inspected_slide::InspectedSlide;
use crate::protocol::{Failure, Open};

/// What one check found.
pub(crate) struct Check {
    pub status: GateStatus,
    pub detail: String,
    pub fidelity: Option<Fidelity>,
    pub traffic: Option<BusTraffic>,
}

impl Check {
    pub fn new(status: GateStatus, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), fidelity: None, traffic: None }
    }

    pub fn judged(held: bool, detail: impl Into<String>) -> Self {
        Self::new(if held { GateStatus::Passed } else { GateStatus::Failed }, detail)
    }

    pub fn skipped(why: impl Into<String>) -> Self {
        Self::new(GateStatus::Skipped, why)
    }

    pub fn save(self, kind: GateKind, fixture: &str, contender: Option<&Contender>, results: &mut Results) {
        let Self { status, detail, fidelity, traffic } = self;
        let (fixture, contender, machine) =
            (fixture.to_owned(), contender.cloned(), results.environment.machine.clone());
        results.gates.push(Gate { kind, fixture, contender, machine, status, detail, fidelity, traffic });
    }
}

impl From<Failure> for Check {
    fn from(failure: Failure) -> Self {
        Self::new(if failure.unavailable { GateStatus::Skipped } else { GateStatus::Failed }, failure.error)
    }
}

pub(super) fn open(inspected: &InspectedSlide, tile_cache_bytes: u64) -> Open {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    Open { slide: inspected.path.clone(), threads, tile_cache_bytes, poison: true }
}
