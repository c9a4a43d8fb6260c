//! The third criterion: a real model is faster end to end, beyond noise and within the memory budget.

use std::collections::BTreeMap;

use crate::Standing::{Failed, Held, NotMeasured};
use crate::case::{Case, count};
use crate::criteria::failure;
use crate::{Cell, Finding, GateKind, LEAST_ROUNDS, ModelResult, Pace, Role, Speedup, Status};

const ON_CPU: &str = "Its tiles were decoded on the CPU, so no GPU decoder has been measured on this codec.";

/// The criterion, and the result for each model and core count.
///
/// It holds if one model and core count is faster on every slide. It fails if none is and all were measured.
pub(crate) fn worth_it(case: &Case) -> (Finding, Vec<ModelResult>) {
    let models = models(case);
    let with = |standing| models.iter().filter(move |model| model.finding.standing == standing);
    let median = |model: &&ModelResult| model.speedup.as_ref().map_or(0.0, |speedup| speedup.ratio.median);
    let best = |standing| with(standing).max_by(|a, b| median(a).total_cmp(&median(b)));
    let told = |model: &ModelResult| {
        let cores = count(model.threads, "core");
        format!("{} {} on {cores}: {}", model.model, model.workload, model.finding.evidence)
    };
    let weakness = || {
        let reasons: Option<Vec<_>> = case.cells.iter().map(|cell| case.analysis.weakness(cell)).collect();
        reasons?.first().copied()
    };
    let cases = count(models.len(), "model and core-count case");

    let finding =
        if !case.cells.is_empty() && case.cells.iter().all(|cell| case.decodes_on_cpu(&cell.point.fixture)) {
            Finding::new(NotMeasured, ON_CPU)
        } else if let Some(failed) = failure(case.gates(GateKind::Memory)) {
            failed
        } else if let Some(weakness) = weakness() {
            Finding::new(NotMeasured, weakness)
        } else if let Some(best) = best(Held) {
            Finding::new(
                Held,
                format!("Worth it in {} of {cases}. The best is {}", with(Held).count(), told(best)),
            )
        } else if let Some(open) = with(NotMeasured).next() {
            Finding::new(NotMeasured, format!("No result for {}", told(open)))
        } else if let Some(best) = best(Failed) {
            Finding::new(Failed, format!("Worth it in 0 of {cases}. The best is {}", told(best)))
        } else {
            Finding::new(NotMeasured, "No model workload (infer or train) has been measured.")
        };
    (finding, models)
}

fn models(case: &Case) -> Vec<ModelResult> {
    let mut rows: BTreeMap<_, Vec<&Cell>> = BTreeMap::new();
    for cell in case.cells.iter().filter(|cell| cell.point.workload.is_model()) {
        let model = cell.point.model.as_deref().unwrap_or("model");
        rows.entry((cell.point.workload, model, cell.point.threads)).or_default().push(cell);
    }
    let results = rows.into_iter().filter_map(|((workload, model, threads), cells)| {
        let findings = deciding_cells(case, cells).into_iter().map(|cell| weigh(case, cell));
        let (finding, speedup) = findings.min_by(|a, b| {
            let rank =
                |finding: &Finding| [Failed, NotMeasured, Held].iter().position(|s| *s == finding.standing);
            let median =
                |speedup: &Option<Speedup>| speedup.as_ref().map_or(0.0, |speedup| speedup.ratio.median);
            rank(&a.0).cmp(&rank(&b.0)).then(median(&a.1).total_cmp(&median(&b.1)))
        })?;
        Some(ModelResult { workload, model: model.to_owned(), threads, finding, speedup })
    });
    results.collect()
}

/// One cell for each slide and machine, chosen without looking at its rate: the headline case at the largest
/// batch. Cells that cannot decide are left out when there are others that can.
fn deciding_cells<'a>(case: &Case, mut cells: Vec<&'a Cell>) -> Vec<&'a Cell> {
    let decides = |cell: &&Cell| {
        case.analysis.weakness(cell).is_none()
            && !case.decodes_on_cpu(&cell.point.fixture)
            && (cell.status != Status::Unavailable
                || case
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

fn weigh<'a>(case: &Case<'a>, cell: &'a Cell) -> (Finding, Option<Speedup>) {
    let fixture = &cell.point.fixture;
    let Some(speedup) = case.analysis.speedup(cell) else {
        let why = match (cell.status, &cell.reason) {
            (Status::Measured, _) => "no correct CPU contender was measured in the same rounds".to_owned(),
            (status, Some(reason)) => format!("{status} on {fixture} ({})", reason.trim_end_matches('.')),
            (status, None) => format!("{status} on {fixture}"),
        };
        return (Finding::new(NotMeasured, why), None);
    };
    let noise = speedup.noise.map_or(String::new(), |noise| format!(" of {:.0}%", (noise - 1.0) * 100.0));
    let weakness = case.analysis.weakness(cell).or(case.decodes_on_cpu(fixture).then_some(ON_CPU));
    let crashed = |other: &&&Cell| other.contender.role == Role::Baseline && other.status == Status::Failed;
    let (standing, rest) = match (weakness, speedup.pace) {
        (Some(weakness), _) => (NotMeasured, format!(". {weakness}")),
        (_, Pace::Unknown) if speedup.rounds < LEAST_ROUNDS => {
            (NotMeasured, format!(", but {LEAST_ROUNDS} rounds are needed"))
        }
        (_, Pace::Unknown) => (NotMeasured, ", but the baseline was not measured against itself".to_owned()),
        (_, Pace::Slower) => (Failed, ", which is slower".to_owned()),
        (_, Pace::WithinNoise) => (Failed, format!(", which is not beyond the noise{noise}")),
        (_, Pace::Faster) => match (case.analysis.beside(cell).iter().find(crashed), over_budget(case, cell))
        {
            (_, Some(over)) => over,
            (Some(other), _) => {
                (NotMeasured, format!(", but {}, which may be faster, failed", other.contender))
            }
            _ => (Held, format!(", beyond the noise{noise} and within the memory budget")),
        },
    };
    let evidence = format!("{speedup} the rate of {} on {fixture}{rest}", speedup.against);
    (Finding::new(standing, evidence), Some(speedup))
}

/// How a cell stands if it is over the budget, or not known to be within it.
fn over_budget(case: &Case, cell: &Cell) -> Option<(crate::Standing, String)> {
    let kinds = cell.memory.unwrap_or_default().kinds().into_iter().zip(case.results.trial.budget.kinds());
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
