//! Takes back results that no longer count: a spoilt unit's, and those of a slide that has since changed.

use slidegate_evidence::Results;

/// How much the results held before a unit. A unit only adds to them.
pub(crate) struct Mark([usize; 6]);

impl Mark {
    pub fn of(results: &Results) -> Self {
        let Results { fixtures, gates, cells, noise, selections, pictures, .. } = results;
        Self([fixtures.len(), gates.len(), cells.len(), noise.len(), selections.len(), pictures.len()])
    }

    pub fn restore(self, results: &mut Results) {
        let [fixtures, gates, cells, noise, selections, pictures] = self.0;
        results.fixtures.truncate(fixtures);
        results.gates.truncate(gates);
        results.cells.truncate(cells);
        results.noise.truncate(noise);
        results.selections.truncate(selections);
        results.pictures.truncate(pictures);
    }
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
