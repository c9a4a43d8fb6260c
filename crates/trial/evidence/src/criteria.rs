//! The four criteria that rest on gates and records. The third, on speed, is in [`crate::worth`].

use std::collections::BTreeSet;

use crate::Standing::{Failed, Held, NotMeasured};
use crate::candidate::CandidateEvidence;
use crate::words::count;
use crate::{Cell, Fidelity, Finding, Gate, GateKind, GateStatus, Role, Speedup, Status, Workload};

/// The first of `gates` that failed, and how many more did.
pub(crate) fn failure<'a>(gates: impl Iterator<Item = &'a Gate>) -> Option<Finding> {
    let mut failed = gates.filter(|gate| gate.status == GateStatus::Failed);
    let Gate { kind, fixture, detail, .. } = failed.next()?;
    let more = match failed.count() {
        0 => String::new(),
        more => format!(" (and {more} more)"),
    };
    Some(Finding::new(Failed, format!("The {kind} gate failed on {fixture}{more}: {detail}")))
}

/// Why the gates of `kind` do not cover the evidence: none ran, one was not passed, or a `needed` slide has none.
///
/// A gate that one machine skipped and another passed has been passed.
fn gap(evidence: &CandidateEvidence, kind: GateKind, needed: impl Fn(&str) -> bool) -> Option<Finding> {
    let passed = evidence.gates(kind).filter(|gate| gate.status == GateStatus::Passed);
    let passed: BTreeSet<_> = passed.map(|gate| gate.fixture.as_str()).collect();
    let open = |gate: &&Gate| gate.status == GateStatus::Disputed || !passed.contains(gate.fixture.as_str());
    let why = if let Some(Gate { status, fixture, detail, .. }) = evidence.gates(kind).find(open) {
        format!("The {kind} gate was {status} on {fixture}: {detail}")
    } else if passed.is_empty() {
        format!("The {kind} gate was not run")
    } else {
        let fixture = evidence.fixtures.iter().find(|name| needed(name) && !passed.contains(*name))?;
        format!("The {kind} gate was not run on {fixture}")
    };
    Some(Finding::new(NotMeasured, why))
}

fn slides_with(evidence: &CandidateEvidence, kind: GateKind) -> String {
    count(evidence.gates(kind).map(|gate| &gate.fixture).collect::<BTreeSet<_>>().len(), "slide")
}

pub(crate) fn cpu_only(evidence: &CandidateEvidence) -> Finding {
    let kind = GateKind::CpuOnly;
    if let Some(finding) = failure(evidence.gates(kind)).or_else(|| gap(evidence, kind, |_| false)) {
        return finding;
    }
    let slides = slides_with(evidence, kind);
    Finding::new(Held, format!("With the GPU hidden, fallback read {slides} correctly"))
}

/// Where the first cell of `status` was timed, and why it has that status.
fn place_and_reason(evidence: &CandidateEvidence, status: Status) -> Option<String> {
    let Cell { point, reason, .. } = evidence.cells.iter().find(|cell| cell.status == status)?;
    let reason = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
    Some(format!("on {} at batch {}{reason}", point.fixture, point.batch))
}

/// The comparison with the largest error, among the pixel gates and the timed decodes.
fn worst_fidelity<'a>(evidence: &CandidateEvidence<'a>) -> Option<&'a Fidelity> {
    let of_gates = evidence.gates(GateKind::Pixels).filter_map(|gate| gate.fidelity.as_ref());
    let decoded = evidence.cells.iter().filter(|cell| cell.point.workload == Workload::Decode);
    let of_cells = decoded.filter_map(|cell| cell.fidelity.as_ref());
    of_gates.chain(of_cells).max_by_key(|fidelity| fidelity.largest())
}

pub(crate) fn fidelity(evidence: &CandidateEvidence) -> Finding {
    let kinds = [GateKind::Pixels, GateKind::Geometry, GateKind::Outputs];
    if let Some(failed) = failure(kinds.into_iter().flat_map(|kind| evidence.gates(kind))) {
        return failed;
    }
    if let Some(place) = place_and_reason(evidence, Status::WrongPixels) {
        return Finding::new(Failed, format!("Timed reads gave wrong pixels {place}"));
    }
    let is_doubted = |gate: &&Gate| matches!(gate.status, GateStatus::Failed | GateStatus::Disputed);
    if let Some(Gate { fixture, detail, .. }) = evidence.gates(GateKind::Oracle).find(is_doubted) {
        return Finding::new(NotMeasured, format!("The oracle is in doubt on {fixture}: {detail}"));
    }
    if let Some(place) = place_and_reason(evidence, Status::OracleDisputed) {
        return Finding::new(NotMeasured, format!("The oracles disagree {place}"));
    }
    for kind in [GateKind::Pixels, GateKind::Geometry] {
        if let Some(missing) = gap(evidence, kind, |_| true) {
            return missing;
        }
    }
    let mut text = format!("Pixels and geometry hold on {}.", slides_with(evidence, GateKind::Pixels));
    if let Some(worst) = worst_fidelity(evidence) {
        let allowed = worst.tolerance.largest;
        text += &format!(" The largest error is {}, where {allowed} is allowed.", worst.largest());
    }
    Finding::new(Held, text)
}

/// The speed-up at batch size one: in the headline case on the most cores, on the slide where it is least.
fn at_batch_one(evidence: &CandidateEvidence) -> Option<Speedup> {
    let is_single = |cell: &&&Cell| cell.point.workload == Workload::Decode && cell.point.batch == 1;
    let speedups = evidence.cells.iter().filter(is_single).filter_map(|cell| evidence.analysis.speedup(cell));
    let rank = |speedup: &Speedup| (speedup.point.is_plain(), speedup.point.threads);
    speedups.max_by(|a, b| rank(a).cmp(&rank(b)).then(b.ratio.median.total_cmp(&a.ratio.median)))
}

fn is_cpu_viewer_measured(evidence: &CandidateEvidence) -> bool {
    evidence.results.cells.iter().any(|cell| {
        cell.contender.role == Role::Baseline
            && cell.status == Status::Measured
            && cell.viewer.as_ref().is_some_and(|viewer| !viewer.read_ms.is_empty())
            && evidence.fixtures.contains(cell.point.fixture.as_str())
    })
}

pub(crate) fn nothing_hidden(evidence: &CandidateEvidence) -> Finding {
    // Tiles that are decoded on the CPU go up as pixels, and say so: the limits on traffic are not for them.
    let on_gpu = |fixture: &str| !evidence.decodes_on_cpu(fixture);
    if let Some(failed) = failure(evidence.gates(GateKind::Traffic).filter(|gate| on_gpu(&gate.fixture))) {
        return failed;
    }
    let single = match (at_batch_one(evidence), is_cpu_viewer_measured(evidence)) {
        (Some(single), true) => single,
        (Some(_), false) => return Finding::new(NotMeasured, "The CPU viewer was not measured"),
        (None, true) => return Finding::new(NotMeasured, "Batch size one was not measured"),
        (None, false) => {
            return Finding::new(NotMeasured, "Batch size one and the CPU viewer were not measured");
        }
    };
    let shown =
        format!("Batch one runs at {single} the rate of {}, and the CPU viewer is reported.", single.against);
    if !evidence.cells.iter().any(|cell| on_gpu(&cell.point.fixture)) {
        return Finding::new(Held, format!("{shown} Tiles are labelled as decoded on the CPU."));
    }
    let timed = |name: &str| on_gpu(name) && evidence.cells.iter().any(|cell| cell.point.fixture == name);
    gap(evidence, GateKind::Traffic, timed).unwrap_or_else(|| {
        Finding::new(Held, format!("{shown} CUPTI saw no more traffic than a GPU decode needs."))
    })
}

pub(crate) fn deployable(evidence: &CandidateEvidence) -> Finding {
    let missing = |what: &str| Finding::new(NotMeasured, format!("There is no record of {what}"));
    let measured =
        evidence.cells.iter().filter(|cell| cell.status == Status::Measured).map(|cell| &cell.machine);
    let checked = evidence.gates(GateKind::Pixels).filter(|gate| gate.status != GateStatus::Skipped);
    let mut machines =
        measured.chain(checked.map(|gate| &gate.machine)).filter_map(|name| evidence.results.machine(name));
    let Some((machine, gpu)) = machines.find_map(|machine| Some((machine, machine.gpu.as_ref()?))) else {
        return missing("a GPU and driver that it ran on");
    };
    if machine.requirements.is_empty() {
        return missing("what it needs of the driver");
    }
    let packaged =
        evidence.candidate.decoder.as_ref().filter(|name| !machine.built_in_decoders.contains(name));
    let (name, version, bytes) = match packaged {
        None => ("slidegate", &machine.slidegate, machine.binary_bytes),
        Some(decoder) => match machine.libraries.iter().find(|library| library.name.contains(decoder)) {
            Some(library) => (library.name.as_str(), &library.version, library.bytes),
            None => return missing(&format!("the version and size of {decoder}")),
        },
    };
    if version.is_empty() || bytes == 0 {
        return missing(&format!("the version and size of {name}"));
    }
    let hidden = evidence.results.selections.iter().filter(|selection| selection.gpu_hidden);
    let mut hidden = hidden.filter(|selection| evidence.fixtures.contains(selection.fixture.as_str()));
    let Some(fallback) = hidden.find_map(|selection| selection.chosen.as_ref()) else {
        return missing("what happens on unsupported hardware");
    };
    let (megabytes, driver) = (bytes as f64 / 1e6, &gpu.driver);
    let ran = format!("{name} {version} ({megabytes:.0} MB) ran on {}, driver {driver}", gpu.name);
    Finding::new(Held, format!("{ran}. Without a GPU, reads fall back to {fallback}"))
}
