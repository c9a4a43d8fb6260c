//! Times the loader on a cohort from each kind of storage, beside the storage's limit and beside tiffslide.
//!
//! `experiment::storage` says which points there are, `source` puts the slides behind a mirror, `limit` finds
//! what the storage delivers when nothing is decoded, and `rounds` times one unit.

mod limit;
mod rounds;
mod source;

use slidegate_evidence::{Point, Results};

pub(super) use self::limit::best_depth;
use self::rounds::StorageUnit;
use super::CohortTrial;
use crate::launcher::Launcher;
use crate::process::Process;

impl CohortTrial {
    /// Times every contender at `points`, which differ only in their source, in the same rounds.
    ///
    /// `loader` is the process of the Python package. The others end with the unit.
    pub fn time_storage(
        &mut self,
        points: &[Point],
        launcher: &Launcher,
        loader: &mut Process,
        results: &mut Results,
    ) {
        StorageUnit::new(points, launcher, &self.plan, &mut self.slides, loader).run(results);
    }
}
