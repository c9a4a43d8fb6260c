//! Takes back results that no longer count: those of a unit that the system failed, and of a slide that has changed or gone.

use std::collections::HashMap;

use anyhow::Result;
use slidegate_evidence::{Environment, Library, Origin, Results};

use crate::container;
use crate::remote_slide::RemoteSlide;
use crate::stamp::Stamp;
use crate::user_slides::UserSlide;

/// How much the results held before a unit. A unit only adds to them.
pub(crate) struct Checkpoint {
    fixtures: usize,
    gates: usize,
    cells: usize,
    noise: usize,
    selections: usize,
    pictures: usize,
}

impl Checkpoint {
    pub fn of(results: &Results) -> Self {
        Self {
            fixtures: results.fixtures.len(),
            gates: results.gates.len(),
            cells: results.cells.len(),
            noise: results.noise.len(),
            selections: results.selections.len(),
            pictures: results.pictures.len(),
        }
    }

    pub fn restore(self, results: &mut Results) {
        results.fixtures.truncate(self.fixtures);
        results.gates.truncate(self.gates);
        results.cells.truncate(self.cells);
        results.noise.truncate(self.noise);
        results.selections.truncate(self.selections);
        results.pictures.truncate(self.pictures);
    }
}

/// Whether a library has changed its version, so that the two runs did not measure the same thing.
pub(crate) fn has_other_versions(old: &Environment, new: &Environment) -> bool {
    let differs =
        |was: &Library| new.libraries.iter().any(|now| now.name == was.name && now.version != was.version);
    old.libraries.iter().any(differs)
}

/// The names of the user's slides in `old` that are not among `slides`, or that have been written to since.
pub(crate) fn outdated(old: &Results, slides: &[UserSlide]) -> Result<Vec<String>> {
    let slides: HashMap<_, _> = slides.iter().map(|slide| (&slide.name, slide)).collect();
    let mut names = Vec::new();
    for record in
        old.fixtures.iter().filter(|record| record.origin == Origin::User && record.slides.is_none())
    {
        let is_current = match slides.get(&record.name) {
            // The digest samples the files, so only their times tell of a small edit.
            Some(UserSlide { path, digest, .. }) if record.sha256.as_ref() == Some(digest) => {
                let stamp = if slidegate_storage::is_address(path) {
                    RemoteSlide::open(path)?.stamp()
                } else {
                    Stamp::of(path, container::open(path)?.as_ref())?.digest()
                };
                record.stamp == Some(stamp)
            }
            _ => false,
        };
        if !is_current {
            names.push(record.name.clone());
        }
    }
    Ok(names)
}

/// Drops all that is known of a slide.
pub(crate) fn forget(results: &mut Results, slide: &str) {
    results.fixtures.retain(|record| record.name != slide);
    results.gates.retain(|gate| gate.fixture != slide);
    results.cells.retain(|cell| cell.point.fixture != slide);
    results.noise.retain(|cell| cell.point.fixture != slide);
    results.selections.retain(|selection| selection.fixture != slide);
    results.pictures.retain(|picture| picture.fixture != slide);
    results.finished.retain(|unit| unit.split('/').next() != Some(slide));
}
