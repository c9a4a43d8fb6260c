//! Gates and faulty cells as JUnit XML, for a CI system to show.

use maud::{Markup, PreEscaped, html};
use slidegate_evidence::{GateStatus, Results, Role, Status};

use crate::text::{group, plain};
use crate::view::{View, describe};

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Failure,
    Skipped,
}

struct TestCase {
    slide: String,
    name: String,
    outcome: Outcome,
    message: String,
}

fn count_of(cases: &[&TestCase], outcome: Outcome) -> usize {
    cases.iter().filter(|case| case.outcome == outcome).count()
}

fn suite(trial: &str, slide: &str, cases: &[&TestCase]) -> Markup {
    html! {
        testsuite name=(slide) tests=(cases.len()) failures=(count_of(cases, Outcome::Failure))
            errors="0" skipped=(count_of(cases, Outcome::Skipped))
        {
            @for case in cases {
                @let message = plain(&case.message);
                "\n    "
                testcase classname={ (trial) "." (slide) } name=(plain(&case.name)) {
                    @match case.outcome {
                        Outcome::Passed => { system-out { (message) } }
                        Outcome::Failure => { failure message=(message) { (message) } }
                        Outcome::Skipped => { skipped message=(message) {} }
                    }
                }
            }
            "\n  "
        }
    }
}

/// A suite for each slide, with a case for each gate, and one for each cell of ours with wrong pixels.
///
/// A peer's failed gate, and a disputed one, are skipped cases that say what happened.
pub fn junit(results: &Results) -> String {
    let view = View::new(results);
    let gates = results.gates.iter().map(|gate| {
        let (outcome, prefix) = match gate.status {
            GateStatus::Passed => (Outcome::Passed, ""),
            GateStatus::Failed if gate.is_of_a_peer() => {
                (Outcome::Skipped, "a peer failed, which does not fail the run: ")
            }
            GateStatus::Failed => (Outcome::Failure, ""),
            GateStatus::Skipped => (Outcome::Skipped, ""),
            GateStatus::Disputed => (Outcome::Skipped, "disputed: "),
        };
        let name =
            gate.contender.as_ref().map_or(gate.kind.to_string(), |who| format!("{} {who}", gate.kind));
        TestCase {
            slide: view.place(&gate.fixture, &gate.machine),
            name,
            outcome,
            message: format!("{prefix}{}", gate.detail),
        }
    });
    let wrong = results
        .cells
        .iter()
        .filter(|cell| cell.status == Status::WrongPixels && cell.contender.role != Role::Peer);
    let cells = wrong.map(|cell| TestCase {
        slide: view.place(&cell.point.fixture, &cell.machine),
        name: format!("timed pixels {} ({})", cell.contender, describe(&cell.point)),
        outcome: Outcome::Failure,
        message: cell.reason.clone().unwrap_or_else(|| cell.status.to_string()),
    });
    let cases: Vec<_> = gates.chain(cells).collect();
    let trial = plain(&results.trial.name);
    let all: Vec<_> = cases.iter().collect();
    let xml = html! {
        (PreEscaped(r#"<?xml version="1.0" encoding="UTF-8"?>"#)) "\n"
        testsuites name={ "slidegate " (trial) } tests=(all.len()) failures=(count_of(&all, Outcome::Failure))
            errors="0" skipped=(count_of(&all, Outcome::Skipped))
        {
            @for (slide, cases) in group(&cases, |case| plain(&case.slide)) {
                "\n  " (suite(&trial, &slide, &cases))
            }
            "\n"
        }
        "\n"
    };
    xml.into_string()
}
