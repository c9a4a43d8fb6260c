//! The third criterion: a real model is faster end to end, beyond noise and within the memory budget.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crate::Standing::{Failed, Held, NotMeasured};
use crate::candidate::CandidateEvidence;
use crate::criteria::failure;
use crate::words::count;
use crate::{Cell, Finding, GateKind, LEAST_ROUNDS, ModelResult, Pace, Role, Speedup, Status};

const ON_CPU: &str = "Its tiles were decoded on the CPU, so no GPU decoder has been measured on this codec.";

/// The criterion, and the result for each model and core count.
///
/// The criterion holds if one model and core count is faster on every slide, and fails if none is and all were measured.
pub(crate) fn worth_it(evidence: &CandidateEvidence) -> (Finding, Vec<ModelResult>) {
    let models = models(evidence);
    let with = |standing| models.iter().filter(move |model| model.finding.standing == standing);
    let best = |standing| with(standing).max_by(|a, b| median_speedup(a).total_cmp(&median_speedup(b)));
    let describe = |model: &ModelResult| {
        let cores = count(model.threads, "core");
        format!("{} {} on {cores}: {}", model.model, model.workload, model.finding.evidence)
    };
    let why_inconclusive = || {
        let reasons: Option<Vec<_>> =
            evidence.cells.iter().map(|cell| evidence.analysis.why_inconclusive(cell)).collect();
        reasons?.first().copied()
    };
    let cases = count(models.len(), "model and core-count case");

    let finding = if !evidence.cells.is_empty()
        && evidence.cells.iter().all(|cell| evidence.decodes_on_cpu(&cell.point.fixture))
    {
        Finding::new(NotMeasured, ON_CPU)
    } else if let Some(failed) = failure(evidence.gates(GateKind::Memory)) {
        failed
    } else if let Some(why_inconclusive) = why_inconclusive() {
        Finding::new(NotMeasured, why_inconclusive)
    } else if let Some(best) = best(Held) {
        Finding::new(
            Held,
            format!("Worth it in {} of {cases}. The best is {}", with(Held).count(), describe(best)),
        )
    } else if let Some(open) = with(NotMeasured).next() {
        Finding::new(NotMeasured, format!("No result for {}", describe(open)))
    } else if let Some(best) = best(Failed) {
        Finding::new(Failed, format!("Worth it in 0 of {cases}. The best is {}", describe(best)))
    } else {
        Finding::new(NotMeasured, "No model workload (infer or train) has been measured.")
    };
    (finding, models)
}

fn median_speedup(model: &ModelResult) -> f64 {
    model.speedup.as_ref().map_or(0.0, |speedup| speedup.ratio.median)
}

fn worst_first(a: &ModelResult, b: &ModelResult) -> Ordering {
    let rank = |model: &ModelResult| match model.finding.standing {
        Failed => 0,
        NotMeasured => 1,
        Held => 2,
    };
    rank(a).cmp(&rank(b)).then(median_speedup(a).total_cmp(&median_speedup(b)))
}

fn models(evidence: &CandidateEvidence) -> Vec<ModelResult> {
    let mut rows: BTreeMap<_, Vec<&Cell>> = BTreeMap::new();
    for cell in evidence.cells.iter().filter(|cell| cell.point.workload.is_model()) {
        let model = cell.point.model.as_deref().unwrap_or("model");
        rows.entry((cell.point.workload, model, cell.point.threads)).or_default().push(cell);
    }
    let mut worst_of_each = Vec::new();
    for ((workload, model, threads), cells) in rows {
        let mut on_each_slide = Vec::new();
        for cell in deciding_cells(evidence, cells) {
            let (finding, speedup) = judge_cell(evidence, cell);
            on_each_slide.push(ModelResult { workload, model: model.to_owned(), threads, finding, speedup });
        }
        worst_of_each.extend(on_each_slide.into_iter().min_by(worst_first));
    }
    worst_of_each
}

/// One cell for each slide and machine, chosen without looking at its rate: the headline case at the largest
/// batch. Cells that cannot decide are left out when there are others that can.
fn deciding_cells<'a>(evidence: &CandidateEvidence, mut cells: Vec<&'a Cell>) -> Vec<&'a Cell> {
    let decides = |cell: &&Cell| {
        evidence.analysis.why_inconclusive(cell).is_none()
            && !evidence.decodes_on_cpu(&cell.point.fixture)
            && (cell.status != Status::Unavailable
                || evidence
                    .cells
                    .iter()
                    .any(|other| other.machine == cell.machine && other.status != cell.status))
    };
    if cells.iter().any(decides) {
        cells.retain(decides);
    }
    cells.sort_by_key(|cell| (cell.point.is_plain(), cell.point.batch));
    let last: BTreeMap<_, _> =
        cells.into_iter().map(|cell| ((&cell.point.fixture, &cell.machine), cell)).collect();
    last.into_values().collect()
}

fn judge_cell<'a>(evidence: &CandidateEvidence<'a>, cell: &'a Cell) -> (Finding, Option<Speedup>) {
    let fixture = &cell.point.fixture;
    let Some(speedup) = evidence.analysis.speedup(cell) else {
        let why = match (cell.status, &cell.reason) {
            (Status::Measured, _) => "no correct CPU contender was measured in the same rounds".to_owned(),
            (status, Some(reason)) => format!("{status} on {fixture} ({})", reason.trim_end_matches('.')),
            (status, None) => format!("{status} on {fixture}"),
        };
        return (Finding::new(NotMeasured, why), None);
    };
    let noise = speedup.noise.map_or(String::new(), |noise| format!(" of {:.0}%", (noise - 1.0) * 100.0));
    let why_inconclusive =
        evidence.analysis.why_inconclusive(cell).or(evidence.decodes_on_cpu(fixture).then_some(ON_CPU));
    let crashed = |other: &&&Cell| other.contender.role == Role::Baseline && other.status == Status::Failed;
    let (standing, rest) = match (why_inconclusive, speedup.pace) {
        (Some(why_inconclusive), _) => (NotMeasured, format!(". {why_inconclusive}")),
        (_, Pace::Unknown) if speedup.rounds < LEAST_ROUNDS => {
            (NotMeasured, format!(", but {LEAST_ROUNDS} rounds are needed"))
        }
        (_, Pace::Unknown) => (NotMeasured, ", but the baseline was not measured against itself".to_owned()),
        (_, Pace::Slower) => (Failed, ", which is slower".to_owned()),
        (_, Pace::WithinNoise) => (Failed, format!(", which is not beyond the noise{noise}")),
        (_, Pace::Faster) => {
            match (evidence.analysis.beside(cell).iter().find(crashed), over_budget(evidence, cell)) {
                (_, Some(over)) => over,
                (Some(other), _) => {
                    (NotMeasured, format!(", but {}, which may be faster, failed", other.contender))
                }
                _ => (Held, format!(", beyond the noise{noise} and within the memory budget")),
            }
        }
    };
    let sentence = format!("{speedup} the rate of {} on {fixture}{rest}", speedup.against);
    (Finding::new(standing, sentence), Some(speedup))
}

/// How a cell stands if it is over the budget, or not known to be within it.
fn over_budget(evidence: &CandidateEvidence, cell: &Cell) -> Option<(crate::Standing, String)> {
    let kinds =
        cell.memory.unwrap_or_default().kinds().into_iter().zip(evidence.results.trial.budget.kinds());
    let problems = kinds.filter_map(|((kind, used), (_, limit))| match (used, limit?) {
        (None, _) => Some((NotMeasured, format!(", but its {kind} memory was not measured"))),
        (Some(used), limit) if used > limit => {
            let (used, limit) = (used as f64 / 1e6, limit as f64 / 1e6);
            Some((Failed, format!(", but {used:.0} MB of {kind} memory is over the budget of {limit:.0} MB")))
        }
        _ => None,
    });
    problems.min_by_key(|problem| problem.0 != Failed)
}
