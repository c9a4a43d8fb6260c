//! The evidence that one verdict rests on.

use std::collections::BTreeSet;

use crate::{Analysis, Cell, Contender, Gate, GateKind, Results};

/// The evidence on one candidate, for the slides of one format and codec.
pub(crate) struct CandidateEvidence<'a> {
    pub analysis: &'a Analysis<'a>,
    pub results: &'a Results,
    pub candidate: &'a Contender,
    pub fixtures: BTreeSet<&'a str>,
    pub cells: Vec<&'a Cell>,
}

impl<'a> CandidateEvidence<'a> {
    /// The gates of a kind that are about the candidate, or about its slides.
    pub fn gates(&self, kind: GateKind) -> impl Iterator<Item = &'a Gate> {
        self.results.gates.iter().filter(move |gate| {
            gate.kind == kind
                && self.fixtures.contains(gate.fixture.as_str())
                && gate.contender.as_ref().is_none_or(|contender| contender == self.candidate)
        })
    }

    /// Whether tiles of `fixture` were decoded on the CPU and then uploaded.
    pub fn decodes_on_cpu(&self, fixture: &str) -> bool {
        self.cells
            .iter()
            .any(|cell| cell.point.fixture == fixture && cell.tiles.is_some_and(|tiles| tiles.cpu > 0))
    }
}
