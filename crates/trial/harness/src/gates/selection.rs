//! The gates on automatic selection: it falls back without a GPU, and it refuses what it must.

use slidegate::{Region, Rejection};
use slidegate_core::ErrorClass;
use slidegate_evidence::{Results, Selection};

use super::check::{Check, open};
use super::pixels::PixelGate;
use crate::decoding::Decoding;
use crate::inspected_slide::InspectedSlide;
use crate::oracle;
use crate::process::Process;
use crate::protocol::{Answer, Failure, Read};

/// Opens the slide with no route named, and saves what was chosen and what was rejected.
pub(super) fn record(
    process: &mut Process,
    inspected: &InspectedSlide,
    gpu_hidden: bool,
    results: &mut Results,
) -> Option<slidegate::Selection> {
    let selection = process.open(&open(inspected, 0)).ok().and_then(|opened| opened.selection);
    let chosen = |found: &slidegate::Selection| {
        found.decoder.map_or(found.route.to_string(), |decoder| format!("{}/{decoder}", found.route))
    };
    let reason =
        |rejection: &Rejection| (rejection.candidate(), process.redact_reason(&rejection.reason.to_string()));
    results.selections.push(Selection {
        fixture: inspected.record.name.clone(),
        gpu_hidden,
        chosen: selection.as_ref().map(chosen),
        rejected: selection.iter().flat_map(|found| &found.rejected).map(reason).collect(),
    });
    selection
}

pub(super) fn cpu_only(process: &mut Process, gate: &PixelGate<'_>, results: &mut Results) -> Check {
    let mut run = || -> Answer<Check> {
        process.open(&open(gate.inspected, 0)).map_err(|failure| Failure::failed(failure.error))?;
        let route = record(process, gate.inspected, true, results).map(|selection| selection.route);
        let Some(route) = route.filter(|route| !route.is_cuda()) else {
            return Ok(Check::judged(false, "a CUDA route was chosen although the GPU was hidden"));
        };
        let errors = gate.compare(process, &gate.scattered(&oracle::windows(gate.inspected)[0], 8))?;
        let source =
            if gate.oracle_check.reading.is_none() { gate.against_source(process, 1)? } else { None };
        let check = gate
            .conclude(errors.against(gate.inspected.tolerance(1, Decoding::Cpu, gate.experiment)), source);
        Ok(Check::new(check.status, format!("with the GPU hidden, {route} was chosen; {}", check.detail)))
    };
    run().unwrap_or_else(Check::from)
}

pub(super) fn refusal(process: &mut Process, inspected: &InspectedSlide) -> Check {
    let first_tile = Read::plain(vec![Region::new(0, 0, 0, 64, 64)], 1);
    let outcome = process.open(&open(inspected, 0)).and_then(|_| process.read(&first_tile).map(drop));
    match outcome {
        Ok(()) => Check::judged(false, "it was read, and should have been refused"),
        Err(Failure { error, class: Some(ErrorClass::Data), .. }) if inspected.must_be_refused => {
            Check::judged(true, error)
        }
        Err(Failure { error, .. }) => Check::judged(false, format!("it cannot be read: {error}")),
    }
}
