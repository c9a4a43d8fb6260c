//! What a recommendation leaves out, in sentences that kinds with the same gap share.

use super::kind::KindEvidence;
use crate::{Cell, DATALOADER, Estimate, Role, Status};

/// `what`, with the reason that the first of the `wanted` cells gives for not having been measured.
fn with_cause(what: &str, kind: &KindEvidence, wanted: impl Fn(&Cell) -> bool) -> String {
    let unmeasured = kind.cells.iter().filter(|cell| wanted(cell) && cell.status != Status::Measured);
    match unmeasured.filter_map(|cell| cell.reason.as_deref()).next() {
        Some(cause) => format!("{what}: {}.", cause.trim_end_matches('.')),
        None => format!("{what}."),
    }
}

fn of_archive(kind: &KindEvidence) -> Vec<String> {
    let Some(archive) = &kind.results.archive else { return Vec::new() };
    let mut gaps = Vec::new();
    let scales = archive.kind(kind.format, kind.codec).map_or(&[][..], |stock| &stock.scales);
    if scales.iter().any(|scale| scale.mpp.is_none()) {
        gaps.push(format!(
            "Slides with no usable scale are counted as if scanned at {} microns a pixel. Give the loader their `slide_mpp`.",
            archive.mpp
        ));
    }
    if !kind.fixtures.iter().any(|fixture| fixture.slides.is_none() && fixture.has_oracle()) {
        gaps.push("No independent reader has confirmed the pixels.".to_owned());
    }
    gaps
}

fn of_timings(kind: &KindEvidence, worst: &Estimate) -> Vec<String> {
    let (results, mut gaps) = (kind.results, Vec::new());
    let has_gpu = results.environments().any(|machine| machine.gpu.is_some());
    let is_gpu_timed = kind.deciding.iter().any(|cell| cell.contender.role == Role::Candidate);
    if !has_gpu {
        gaps.push("There is no GPU here, so no GPU decoder was timed. One may be faster.".to_owned());
    } else if !is_gpu_timed && kind.codec.is_some() {
        gaps.push(with_cause("No GPU decoder was timed", kind, |cell| {
            cell.contender.role == Role::Candidate
        }));
    }
    if !kind.has_models {
        let what = "No model ran, and so no DataLoader. The times are for reading alone";
        gaps.push(with_cause(what, kind, |cell| has_gpu && cell.point.workload.is_model()));
    } else if worst.baseline.as_ref().is_none_or(|baseline| baseline.reader.route != DATALOADER) {
        let what = "The OpenSlide DataLoader was not timed";
        gaps.push(with_cause(what, kind, |cell| cell.contender.route == DATALOADER));
    }
    let is_large = |name: &str| {
        results
            .fixture(name)
            .and_then(|fixture| fixture.timed.as_ref())
            .is_some_and(|timed| timed.large_enough)
    };
    let roughness = if results.trial.quick {
        Some("This is a quick run, with few short rounds, so the times are rough.")
    } else if results.environments().any(|machine| !machine.optimised) {
        Some("The build was not optimised, so the times are too long.")
    } else {
        (!is_large(&worst.point.fixture)).then_some("The timed slide is so small that the times are rough.")
    };
    gaps.extend(roughness.map(str::to_owned));
    gaps
}

pub(super) fn left_out(kind: &KindEvidence, estimates: &[Estimate]) -> Vec<String> {
    let mut gaps = match estimates.first() {
        Some(worst) => of_timings(kind, worst),
        None if kind.cells.is_empty() => Vec::new(),
        None => {
            vec![with_cause("Nothing could be timed", kind, |cell| cell.contender.role == Role::Baseline)]
        }
    };
    gaps.extend(of_archive(kind));
    gaps
}
