//! The four criteria that rest on gates and records. The third, on speed, is in [`crate::worth`].

use std::collections::BTreeSet;

use crate::Standing::{Failed, Held, NotMeasured};
use crate::case::{Case, count};
use crate::{Cell, Finding, Gate, GateKind, GateStatus, Role, Status, Workload};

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

/// Why the gates of `kind` do not cover the case: none ran, one was not passed, or a `needed` slide has none.
///
/// A gate that one machine skipped and another passed has been passed.
fn gap(case: &Case, kind: GateKind, needed: impl Fn(&str) -> bool) -> Option<Finding> {
    let passed = case.gates(kind).filter(|gate| gate.status == GateStatus::Passed);
    let passed: BTreeSet<_> = passed.map(|gate| gate.fixture.as_str()).collect();
    let open = |gate: &&Gate| gate.status == GateStatus::Disputed || !passed.contains(gate.fixture.as_str());
    let evidence = if let Some(Gate { status, fixture, detail, .. }) = case.gates(kind).find(open) {
        format!("The {kind} gate was {status} on {fixture}: {detail}")
    } else if passed.is_empty() {
        format!("The {kind} gate was not run")
    } else {
        let fixture = case.fixtures.iter().find(|name| needed(name) && !passed.contains(*name))?;
        format!("The {kind} gate was not run on {fixture}")
    };
    Some(Finding::new(NotMeasured, evidence))
}

fn slides_with(case: &Case, kind: GateKind) -> String {
    count(case.gates(kind).map(|gate| &gate.fixture).collect::<BTreeSet<_>>().len(), "slide")
}

pub(crate) fn cpu_only(case: &Case) -> Finding {
    let kind = GateKind::CpuOnly;
    failure(case.gates(kind)).or_else(|| gap(case, kind, |_| false)).unwrap_or_else(|| {
        let slides = slides_with(case, kind);
        Finding::new(Held, format!("With the GPU hidden, fallback read {slides} correctly"))
    })
}

pub(crate) fn fidelity(case: &Case) -> Finding {
    let cell = |status, standing, what: &str| {
        let Cell { point, reason, .. } = case.cells.iter().find(|cell| cell.status == status)?;
        let reason = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
        Some(Finding::new(standing, format!("{what} on {} at batch {}{reason}", point.fixture, point.batch)))
    };
    let doubted_oracle = || {
        let doubted = |gate: &&Gate| matches!(gate.status, GateStatus::Failed | GateStatus::Disputed);
        let Gate { fixture, detail, .. } = case.gates(GateKind::Oracle).find(doubted)?;
        Some(Finding::new(NotMeasured, format!("The oracle is in doubt on {fixture}: {detail}")))
    };
    failure(
        [GateKind::Pixels, GateKind::Geometry, GateKind::Outputs]
            .into_iter()
            .flat_map(|kind| case.gates(kind)),
    )
    .or_else(|| cell(Status::WrongPixels, Failed, "Timed reads gave wrong pixels"))
    .or_else(doubted_oracle)
    .or_else(|| cell(Status::OracleDisputed, NotMeasured, "The oracles disagree"))
    .or_else(|| gap(case, GateKind::Pixels, |_| true))
    .or_else(|| gap(case, GateKind::Geometry, |_| true))
    .unwrap_or_else(|| {
        let of_gates = case.gates(GateKind::Pixels).filter_map(|gate| gate.fidelity.as_ref());
        let decoded = case.cells.iter().filter(|cell| cell.point.workload == Workload::Decode);
        let all = of_gates.chain(decoded.filter_map(|cell| cell.fidelity.as_ref()));
        let worst = all.max_by_key(|fidelity| fidelity.largest()).map_or(String::new(), |worst| {
            format!(
                " The largest error is {}, where {} is allowed.",
                worst.largest(),
                worst.tolerance.largest
            )
        });
        let slides = slides_with(case, GateKind::Pixels);
        Finding::new(Held, format!("Pixels and geometry hold on {slides}.{worst}"))
    })
}

pub(crate) fn nothing_hidden(case: &Case) -> Finding {
    // Tiles that are decoded on the CPU go up as pixels, and say so: the limits on traffic are not for them.
    let on_gpu = |fixture: &str| !case.decodes_on_cpu(fixture);
    if let Some(failed) = failure(case.gates(GateKind::Traffic).filter(|gate| on_gpu(&gate.fixture))) {
        return failed;
    }
    let single =
        case.cells.iter().filter(|cell| cell.point.workload == Workload::Decode && cell.point.batch == 1);
    let single = single.filter_map(|cell| case.analysis.speedup(cell));
    let single = single.max_by(|a, b| {
        let key = |speedup: &crate::Speedup| (speedup.point.is_plain(), speedup.point.threads);
        key(a).cmp(&key(b)).then(b.ratio.median.total_cmp(&a.ratio.median))
    });
    let viewer = case.results.cells.iter().any(|cell| {
        cell.contender.role == Role::Baseline
            && cell.status == Status::Measured
            && cell.viewer.as_ref().is_some_and(|viewer| !viewer.read_ms.is_empty())
            && case.fixtures.contains(cell.point.fixture.as_str())
    });
    let single = match (single, viewer) {
        (Some(single), true) => single,
        (Some(_), false) => return Finding::new(NotMeasured, "The CPU viewer was not measured"),
        (None, true) => return Finding::new(NotMeasured, "Batch size one was not measured"),
        (None, false) => {
            return Finding::new(NotMeasured, "Batch size one and the CPU viewer were not measured");
        }
    };
    let shown =
        format!("Batch one runs at {single} the rate of {}, and the CPU viewer is reported.", single.against);
    if !case.cells.iter().any(|cell| on_gpu(&cell.point.fixture)) {
        return Finding::new(Held, format!("{shown} Tiles are labelled as decoded on the CPU."));
    }
    let timed = |name: &str| on_gpu(name) && case.cells.iter().any(|cell| cell.point.fixture == name);
    gap(case, GateKind::Traffic, timed).unwrap_or_else(|| {
        Finding::new(Held, format!("{shown} CUPTI saw no more traffic than a GPU decode needs."))
    })
}

pub(crate) fn deployable(case: &Case) -> Finding {
    let missing = |what: &str| Finding::new(NotMeasured, format!("There is no record of {what}"));
    let measured = case.cells.iter().filter(|cell| cell.status == Status::Measured).map(|cell| &cell.machine);
    let checked = case.gates(GateKind::Pixels).filter(|gate| gate.status != GateStatus::Skipped);
    let mut machines =
        measured.chain(checked.map(|gate| &gate.machine)).filter_map(|name| case.results.machine(name));
    let Some((machine, gpu)) = machines.find_map(|machine| Some((machine, machine.gpu.as_ref()?))) else {
        return missing("a GPU and driver that it ran on");
    };
    if machine.requirements.is_empty() {
        return missing("what it needs of the driver");
    }
    let (name, version, bytes) = match case
        .candidate
        .decoder
        .as_ref()
        .filter(|decoder| !machine.built_in_decoders.contains(decoder))
    {
        None => ("slidegate", &machine.slidegate, machine.binary_bytes),
        Some(decoder) => match machine.libraries.iter().find(|library| library.name.contains(decoder)) {
            Some(library) => (library.name.as_str(), &library.version, library.bytes),
            None => return missing(&format!("the version and size of {decoder}")),
        },
    };
    if version.is_empty() || bytes == 0 {
        return missing(&format!("the version and size of {name}"));
    }
    let hidden = case.results.selections.iter().filter(|selection| selection.gpu_hidden);
    let mut hidden = hidden.filter(|selection| case.fixtures.contains(selection.fixture.as_str()));
    let Some(fallback) = hidden.find_map(|selection| selection.chosen.as_ref()) else {
        return missing("what happens on unsupported hardware");
    };
    let (megabytes, driver) = (bytes as f64 / 1e6, &gpu.driver);
    let ran = format!("{name} {version} ({megabytes:.0} MB) ran on {}, driver {driver}", gpu.name);
    Finding::new(Held, format!("{ran}. Without a GPU, reads fall back to {fallback}"))
}
