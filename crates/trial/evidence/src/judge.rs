//! From saved results to a verdict on each format, codec and candidate.

use std::collections::{BTreeMap, BTreeSet};

use slidegate_core::Codec;

use crate::candidate::CandidateEvidence;
use crate::words::count;
use crate::{
    Analysis, Cell, Contender, Criteria, Gate, GateKind, GateStatus, Origin, Pace, Results, Role, Ruling,
    Speedup, Standing, Status, Verdict, Workload, criteria, worth,
};

/// Gives a verdict for every format and codec that a candidate was tried on.
///
/// Slides that only OpenSlide opens, and refused ones, have no candidate and get none. Nor do cohorts,
/// or the slides of an archive, which are timed together.
pub fn judge(results: &Results) -> Vec<Verdict> {
    if results.archive.is_some() {
        return Vec::new();
    }
    let analysis = Analysis::new(results);
    let in_cells = results.cells.iter().map(|cell| (&cell.point.fixture, &cell.contender));
    let in_gates = results.gates.iter().filter_map(|gate| Some((&gate.fixture, gate.contender.as_ref()?)));
    let tried: BTreeSet<_> =
        in_cells.chain(in_gates).filter(|tried| tried.1.role == Role::Candidate).collect();

    let mut slides: BTreeMap<(&str, Codec, &Contender), BTreeSet<&str>> = BTreeMap::new();
    for (name, candidate) in tried {
        let Some(fixture) = results.fixture(name).filter(|fixture| !fixture.format.is_empty()) else {
            continue;
        };
        let Some(codec) = fixture.codec.filter(|_| fixture.slides.is_none()) else { continue };
        slides.entry((&fixture.format, codec, candidate)).or_default().insert(name);
    }
    let mut verdicts = Vec::new();
    for ((format, codec, candidate), fixtures) in slides {
        let is_own =
            |cell: &&Cell| cell.contender == *candidate && fixtures.contains(cell.point.fixture.as_str());
        let cells = results.cells.iter().filter(is_own).collect();
        let evidence = CandidateEvidence { analysis: &analysis, results, candidate, fixtures, cells };
        verdicts.push(evidence.verdict(format, codec));
    }
    verdicts
}

impl CandidateEvidence<'_> {
    fn is_own(&self, gate: &Gate) -> bool {
        gate.contender.as_ref() == Some(self.candidate) && self.fixtures.contains(gate.fixture.as_str())
    }

    /// Why the candidate did not run at all, if that is so.
    fn why_not_run(&self) -> Option<String> {
        let ran = self.cells.iter().any(|cell| cell.status != Status::Unavailable)
            || self.gates(GateKind::Pixels).any(|gate| gate.status != GateStatus::Skipped)
            || self.results.gates.iter().any(|gate| self.is_own(gate) && gate.status == GateStatus::Failed);
        let reason = self.cells.iter().find_map(|cell| cell.reason.as_ref());
        let reason = reason.or_else(|| self.gates(GateKind::Pixels).next().map(|gate| &gate.detail));
        reason
            .filter(|_| !ran)
            .map(|reason| format!("It could not run here: {}.", reason.trim_end_matches('.')))
    }

    /// The least decode speed-up among the slides, and the batch from which all of them are faster.
    fn decode(&self) -> (Option<Speedup>, Option<usize>) {
        let mut cells = self.cells.clone();
        cells.retain(|cell| {
            cell.point.workload == Workload::Decode
                && cell.point.is_plain()
                && cell.status != Status::Unavailable
        });
        let decides = |cell: &&Cell| self.analysis.why_inconclusive(cell).is_none();
        let decisive = cells.iter().any(decides);
        cells.retain(|cell| !decisive || decides(cell));

        let threads = cells.iter().map(|cell| cell.point.threads).max();
        let mut sweeps: BTreeMap<_, Vec<&Cell>> = BTreeMap::new();
        for cell in cells.into_iter().filter(|cell| Some(cell.point.threads) == threads) {
            sweeps.entry((&cell.point.fixture, &cell.machine)).or_default().push(cell);
        }
        let largest = sweeps.values().filter_map(|sweep| {
            sweep
                .iter()
                .filter_map(|cell| self.analysis.speedup(cell))
                .max_by_key(|speedup| speedup.point.batch)
        });
        let batches: Option<Vec<_>> = sweeps.values().map(|sweep| self.analysis.break_even(sweep)).collect();
        (
            largest.min_by(|a, b| a.ratio.median.total_cmp(&b.ratio.median)),
            batches.filter(|_| decisive).and_then(|batches| batches.into_iter().max()),
        )
    }

    fn verdict(&self, format: &str, codec: Codec) -> Verdict {
        let (worth_it, models) = worth::worth_it(self);
        let criteria = Criteria {
            cpu_only: criteria::cpu_only(self),
            fidelity: criteria::fidelity(self),
            worth_it,
            nothing_hidden: criteria::nothing_hidden(self),
            deployable: criteria::deployable(self),
        };
        let (decode, break_even_batch) = self.decode();
        let failed = findings_that_stand(&criteria, Standing::Failed);
        let missing = findings_that_stand(&criteria, Standing::NotMeasured);
        let (verdict, mut reason) = if let Some(why_not_run) = self.why_not_run() {
            // A gate on the slide alone, such as `cpu-only`, may have failed, but not through this candidate.
            (Ruling::Undecided, why_not_run)
        } else if !failed.is_empty() {
            (Ruling::KeepCpu, failed)
        } else if self.cells.is_empty() {
            (Ruling::Undecided, untimed(&criteria))
        } else if !missing.is_empty() {
            (Ruling::Undecided, missing)
        } else {
            (Ruling::Accept, criteria.worth_it.evidence.clone())
        };
        if let Some(decode) = decode.as_ref().filter(|_| verdict == Ruling::Undecided) {
            reason += &decode_sentence(decode);
        }
        let public =
            |name: &&str| self.results.fixture(name).is_some_and(|slide| slide.origin == Origin::Public);
        Verdict {
            format: format.to_owned(),
            codec,
            route: self.candidate.route.clone(),
            decoder: self.candidate.decoder.clone(),
            verdict,
            reason,
            provisional: !self.fixtures.iter().any(public),
            break_even_batch,
            decode,
            criteria,
            models,
            fixtures: self.fixtures.iter().map(|name| (*name).to_owned()).collect(),
        }
    }
}

/// The sentences of the criteria with one standing. Wrong pixels matter most, and then speed.
fn findings_that_stand(criteria: &Criteria, standing: Standing) -> String {
    let Criteria { cpu_only, fidelity, worth_it, nothing_hidden, deployable } = criteria;
    let mut sentences = Vec::new();
    for finding in [fidelity, worth_it, nothing_hidden, cpu_only, deployable] {
        if finding.standing == standing {
            sentences.push(finding.evidence.as_str());
        }
    }
    sentences.join(" ")
}

/// Why a candidate that was only checked is undecided.
fn untimed(criteria: &Criteria) -> String {
    match criteria.fidelity.standing {
        Standing::Held => "Its pixels and geometry hold, but nothing was timed.".to_owned(),
        _ => format!("Nothing was timed. {}", criteria.fidelity.evidence),
    }
}

fn decode_sentence(decode: &Speedup) -> String {
    let (against, batch, cores) = (&decode.against, decode.point.batch, count(decode.point.threads, "core"));
    let caveat = if decode.pace == Pace::WithinNoise { ", which is within noise" } else { "" };
    format!(" Decoding alone runs at {decode} the rate of {against} at batch {batch} on {cores}{caveat}.")
}
