//! Gates and faulty cells as JUnit XML, for a CI system to show.

use slidegate_evidence::{GateStatus, Results, Role, Status};

use crate::text::{group, markup};
use crate::view::{View, describe};

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Failure,
    Skipped,
}

struct Case {
    slide: String,
    name: String,
    outcome: Outcome,
    message: String,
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
        Case {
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
    let cells = wrong.map(|cell| Case {
        slide: view.place(&cell.point.fixture, &cell.machine),
        name: format!("timed pixels {} ({})", cell.contender, describe(&cell.point)),
        outcome: Outcome::Failure,
        message: cell.reason.clone().unwrap_or_else(|| cell.status.to_string()),
    });
    let cases: Vec<_> = gates.chain(cells).collect();
    let counts = |cases: &[&Case]| {
        let with = |outcome| cases.iter().filter(|case| case.outcome == outcome).count();
        let (failures, skipped) = (with(Outcome::Failure), with(Outcome::Skipped));
        format!("tests=\"{}\" failures=\"{failures}\" errors=\"0\" skipped=\"{skipped}\"", cases.len())
    };

    let trial = markup(&results.trial.name);
    let mut out = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    out +=
        &format!("<testsuites name=\"slidegate {trial}\" {}>\n", counts(&cases.iter().collect::<Vec<_>>()));
    for (slide, cases) in group(&cases, |case| markup(&case.slide)) {
        out += &format!("  <testsuite name=\"{slide}\" {}>\n", counts(&cases));
        for case in cases {
            let message = markup(&case.message);
            let body = match case.outcome {
                Outcome::Passed => format!("<system-out>{message}</system-out>"),
                Outcome::Failure => format!("<failure message=\"{message}\">{message}</failure>"),
                Outcome::Skipped => format!("<skipped message=\"{message}\"/>"),
            };
            out += &format!(
                "    <testcase classname=\"{trial}.{slide}\" name=\"{}\">{body}</testcase>\n",
                markup(&case.name)
            );
        }
        out += "  </testsuite>\n";
    }
    out + "</testsuites>\n"
}
