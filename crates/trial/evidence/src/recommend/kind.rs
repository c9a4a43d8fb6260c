//! The evidence on one format and codec, and the comparison of two readers on it.

use std::collections::BTreeSet;

use slidegate_core::Codec;

use super::deployment_rank;
use crate::{
    Analysis, Cell, Contender, FixtureRecord, Gate, GateKind, GateStatus, Results, Role, Ruling, Status,
    Verdict, Workload, log_ratios, quantile, ratio,
};

/// Readers that differ by less than this, or by less than the noise, tie.
const LEAST_GAIN: f64 = 1.1;

pub(super) struct KindEvidence<'a> {
    pub analysis: &'a Analysis<'a>,
    pub results: &'a Results,
    pub format: &'a str,
    pub codec: Option<Codec>,
    pub fixtures: Vec<&'a FixtureRecord>,
    pub cells: Vec<&'a Cell>,
    /// Our routes that were tried, from the simplest to deploy.
    pub readers: Vec<&'a Contender>,
    /// The measured cells that the choice rests on: those with a model, or else those of the readers alone.
    pub deciding: Vec<&'a Cell>,
    pub has_models: bool,
    gates: Vec<&'a Gate>,
    verdicts: Vec<&'a Verdict>,
}

/// One reader's rate over another's, in the cases that both were timed in.
pub(super) struct RateComparison {
    pub least: f64,
    pub most: f64,
    /// The first reader is clearly faster in some case, and clearly slower in none.
    pub wins: bool,
}

/// The readers alone at their usual work: the largest batch, the most slides, and no special state of a cache.
fn plain_reading<'a>(cells: &[&'a Cell]) -> Vec<&'a Cell> {
    let is_reading = |cell: &&Cell| match cell.point.workload {
        Workload::Decode => cell.point.is_plain() || cell.point.access.is_of_cohort(),
        Workload::Tensor => cell.point.access.is_of_cohort(),
        _ => false,
    };
    let reading: Vec<_> = cells.iter().copied().filter(is_reading).collect();
    let is_largest = |cell: &&Cell| {
        let mut alike = reading.iter().map(|other| &other.point);
        let point = &cell.point;
        !alike.any(|other| {
            (&other.fixture, other.access) == (&point.fixture, point.access)
                && (other.batch, other.slides) > (point.batch, point.slides)
        })
    };
    reading.iter().copied().filter(is_largest).collect()
}

impl<'a> KindEvidence<'a> {
    /// In the order of the archive's stock, and then of the slides.
    pub fn all(analysis: &'a Analysis<'a>, verdicts: &'a [Verdict]) -> Vec<Self> {
        let results = analysis.results();
        let stocked = results.archive.iter().flat_map(|archive| &archive.kinds);
        let stocked = stocked.map(|kind| (kind.format.as_str(), kind.codec));
        let met = results.fixtures.iter().map(|fixture| (fixture.format.as_str(), fixture.codec));
        let mut seen = BTreeSet::new();
        let keys = stocked.chain(met).filter(|key| !key.0.is_empty() && seen.insert(*key));
        keys.map(|(format, codec)| Self::new(analysis, verdicts, format, codec)).collect()
    }

    fn new(
        analysis: &'a Analysis<'a>,
        verdicts: &'a [Verdict],
        format: &'a str,
        codec: Option<Codec>,
    ) -> Self {
        let results = analysis.results();
        let is_of_kind = |fixture: &&FixtureRecord| fixture.format == format && fixture.codec == codec;
        let fixtures: Vec<_> = results.fixtures.iter().filter(is_of_kind).collect();
        let names: BTreeSet<_> = fixtures.iter().map(|fixture| &fixture.name).collect();
        let cells: Vec<_> = results.cells.iter().filter(|cell| names.contains(&cell.point.fixture)).collect();
        let gates: Vec<_> = results.gates.iter().filter(|gate| names.contains(&gate.fixture)).collect();

        let gated = gates.iter().filter_map(|gate| gate.contender.as_ref());
        let tried: BTreeSet<_> = cells.iter().map(|cell| &cell.contender).chain(gated).collect();
        let mut readers: Vec<_> = tried.into_iter().filter(|reader| reader.role != Role::Peer).collect();
        readers.sort_by_key(|reader| deployment_rank(&reader.route, reader.decoder.as_deref()));

        let mut measured = cells.clone();
        measured.retain(|cell| cell.status == Status::Measured && !cell.samples.is_empty());
        if measured.iter().any(|cell| analysis.why_inconclusive(cell).is_none()) {
            measured.retain(|cell| analysis.why_inconclusive(cell).is_none());
        }
        let fed: Vec<_> = measured.iter().copied().filter(|cell| cell.point.workload.is_model()).collect();
        let has_models = fed.iter().any(|cell| cell.contender.role != Role::Peer);
        let deciding = if has_models { fed } else { plain_reading(&measured) };

        let is_about = |verdict: &&Verdict| verdict.format == format && Some(verdict.codec) == codec;
        let verdicts = verdicts.iter().filter(is_about).collect();
        Self {
            analysis,
            results,
            format,
            codec,
            fixtures,
            cells,
            readers,
            deciding,
            has_models,
            gates,
            verdicts,
        }
    }

    fn gates_of(&self, reader: &Contender) -> impl Iterator<Item = &'a Gate> {
        self.gates.iter().copied().filter(move |gate| gate.contender.as_ref() == Some(reader))
    }

    fn cells_of(&self, reader: &Contender) -> impl Iterator<Item = &'a Cell> {
        self.cells.iter().copied().filter(move |cell| cell.contender == *reader)
    }

    /// The reader's cells among the deciding ones.
    pub fn cases(&self, reader: &Contender) -> Vec<&'a Cell> {
        self.deciding.iter().copied().filter(|cell| cell.contender == *reader).collect()
    }

    /// What rules the reader out, as the rest of a sentence about it.
    pub fn fault(&self, reader: &Contender) -> Option<String> {
        if let Some(gate) = self.gates_of(reader).find(|gate| gate.status == GateStatus::Failed) {
            return Some(format!("failed its {} gate", gate.kind));
        }
        let is_wrong = self.cells_of(reader).any(|cell| cell.status == Status::WrongPixels);
        is_wrong.then(|| "gave wrong pixels".to_owned())
    }

    /// Whether the reader's pixels were checked, and the reader has no fault.
    pub fn is_sound(&self, reader: &Contender) -> bool {
        let passed = |gate: &Gate| gate.kind == GateKind::Pixels && gate.status == GateStatus::Passed;
        let is_checked = self.gates_of(reader).any(passed)
            || self.cells_of(reader).any(|cell| cell.status == Status::Measured);
        is_checked && self.fault(reader).is_none()
    }

    pub fn decodes_on_cpu(&self, reader: &Contender) -> bool {
        self.cases(reader).iter().any(|cell| cell.tiles.is_some_and(|tiles| tiles.cpu > 0))
    }

    pub fn ruling(&self, reader: &Contender) -> Option<Ruling> {
        let is_about =
            |verdict: &&&Verdict| verdict.route == reader.route && verdict.decoder == reader.decoder;
        self.verdicts.iter().find(is_about).map(|verdict| verdict.verdict)
    }

    /// Whether speed could make the reader the choice over a simpler one.
    pub fn may_win_on_speed(&self, reader: &Contender) -> bool {
        reader.role == Role::Candidate
            && !self.decodes_on_cpu(reader)
            && self.ruling(reader) != Some(Ruling::KeepCpu)
    }

    /// Faster in more than three rounds of four, and in the median by more than a tie.
    fn is_clearly_faster(&self, ours: &'a Cell, theirs: &Cell) -> bool {
        let tie = self.analysis.noise(ours).unwrap_or(1.0).max(LEAST_GAIN);
        quantile(&log_ratios(&ours.samples, &theirs.samples), 0.25).is_some_and(|log| log > 0.0)
            && ratio(&ours.samples, &theirs.samples).is_some_and(|ratio| ratio.median > tie)
    }

    pub fn compare(&self, ours: &Contender, theirs: &Contender) -> Option<RateComparison> {
        let (mut ratios, mut is_faster, mut is_slower) = (Vec::new(), false, false);
        for cell in self.cases(ours) {
            let Some(other) = self.analysis.measured_beside(cell, |who| who == theirs) else { continue };
            ratios.extend(ratio(&cell.samples, &other.samples).map(|ratio| ratio.median));
            is_faster |= self.is_clearly_faster(cell, other);
            is_slower |= self.is_clearly_faster(other, cell);
        }
        let (least, most) = (quantile(&ratios, 0.0)?, quantile(&ratios, 1.0)?);
        Some(RateComparison { least, most, wins: is_faster && !is_slower })
    }
}
