//! What got worse between two runs: rates, cells, gates and verdicts.

mod rates;

use std::collections::BTreeMap;

use slidegate_evidence::{Cell, Gate, GateStatus, Origin, Results, Role, Ruling, Status};

use crate::findings::gate_name;
use crate::text::{count, group, list, plain, wrap};
use crate::view::{View, hardware};

/// What [`compare`] found.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The findings, for the terminal.
    pub text: String,
    /// Whether something of ours got worse. A peer's loss is only mentioned.
    pub regressed: bool,
    /// Whether a gate or a cell of the old run was held against the new one. If not, `regressed` shows nothing.
    pub compared: bool,
}

#[derive(Default)]
struct Differences {
    worse: Vec<String>,
    better: Vec<String>,
    notes: Vec<String>,
    compared: bool,
}

impl Differences {
    fn add(&mut self, is_regression: bool, line: String) {
        if is_regression { &mut self.worse } else { &mut self.notes }.push(line);
    }
}

/// Compares the cells and gates that two runs share.
///
/// On different hardware, rates are compared only as ratios to the baseline within each run.
pub fn compare(old: &Results, new: &Results) -> Comparison {
    let mut differences = Differences::default();
    let old = without_replaced_slides(old, new, &mut differences);
    let (old, new) = (View::new(&old), View::new(new));
    if old.results.trial.fingerprint != new.results.trial.fingerprint {
        differences
            .notes
            .push("The experiment, its options or the slides differ between the runs.".to_owned());
    }
    gates(&old, &new, &mut differences);
    let compared = cells(&old, &new, &mut differences);
    for now in &new.verdicts {
        let same = |was: &&slidegate_evidence::Verdict| {
            (&was.format, was.codec, was.candidate()) == (&now.format, now.codec, now.candidate())
        };
        if let Some(was) = old.verdicts.iter().find(same).filter(|was| was.verdict != now.verdict) {
            // A verdict near its threshold can flip by chance; what is really worse shows in a rate or a gate.
            let line = format!(
                "{} for {} {} went from {} to {}.",
                now.candidate(),
                now.format,
                now.codec,
                was.verdict,
                now.verdict
            );
            if now.verdict == Ruling::Accept { &mut differences.better } else { &mut differences.notes }
                .push(line);
        }
    }

    let mut text = String::new();
    for (title, run) in [("Old", old.results), ("New", new.results)] {
        let machines = list(run.environments().map(hardware), 3);
        text += &plain(&format!("{title}: {}, {}, {machines}", run.trial.name, run.environment.date));
        text.push('\n');
    }
    for (title, lines) in
        [("Worse", &differences.worse), ("Better", &differences.better), ("Notes", &differences.notes)]
    {
        if !lines.is_empty() {
            text += &format!("\n{title}\n");
            text.extend(lines.iter().map(|line| wrap(line, 4).replacen("    ", "  - ", 1)));
        }
    }
    differences.compared |= compared > 0;
    let found = if differences.worse.is_empty() && !differences.compared {
        "Nothing in common".to_owned()
    } else if differences.worse.is_empty() {
        "No regression".to_owned()
    } else {
        count(differences.worse.len(), "regression")
    };
    text += &format!("\n{found}. The rates of {} were compared.\n", count(compared, "cell"));
    Comparison { text, regressed: !differences.worse.is_empty(), compared: differences.compared }
}

/// `old`, less the user's slides whose names stand for other slides in `new`.
fn without_replaced_slides(old: &Results, new: &Results, differences: &mut Differences) -> Results {
    let mut kept = old.clone();
    for was in &old.fixtures {
        let Some(now) = new.fixture(&was.name) else { continue };
        if [was.origin, now.origin].contains(&Origin::User) && !was.is_same_slide(now) {
            differences
                .notes
                .push(format!("{} is not the same slide in both runs, and is not compared.", was.name));
            kept.gates.retain(|gate| gate.fixture != was.name);
            kept.cells.retain(|cell| cell.point.fixture != was.name);
        }
    }
    kept
}

fn same_hardware(old: &View, was: &str, new: &View, now: &str) -> bool {
    old.results.machine(was).map(hardware) == new.results.machine(now).map(hardware)
}

fn gates(old: &View, new: &View, differences: &mut Differences) {
    let key = |gate: &&Gate| (gate.kind, gate.fixture.clone(), gate.contender.clone());
    let before: BTreeMap<_, _> = group(&old.results.gates, key).into_iter().collect();
    let after: BTreeMap<_, _> = group(&new.results.gates, key).into_iter().collect();
    fn worst<'a>(gates: &[&'a Gate]) -> &'a Gate {
        let order = [GateStatus::Failed, GateStatus::Disputed, GateStatus::Passed];
        order.iter().find_map(|status| gates.iter().find(|gate| gate.status == *status)).unwrap_or(&gates[0])
    }
    let mut skipped = Vec::new();
    for (key, gates) in &after {
        let (was, now) = (before.get(key).map(|gates| worst(gates)), worst(gates));
        differences.compared |= was.is_some_and(Gate::was_checked) && now.was_checked();
        let (name, state) = (gate_name(new, now), or_absent(was.map(|was| was.status)));
        let line = format!("The {name} went from {state} to {}: {}", now.status, now.detail);
        match (was.map(|was| (was.status, was)), now.status) {
            (Some((GateStatus::Failed, _)), GateStatus::Failed) => {
                differences.notes.push(format!("The {name} still fails."))
            }
            (_, GateStatus::Failed) | (Some((GateStatus::Passed, _)), GateStatus::Disputed) => {
                differences.add(!now.is_of_a_peer(), line)
            }
            (Some((GateStatus::Passed, was)), GateStatus::Skipped) => {
                skipped.push((
                    !now.is_of_a_peer() && same_hardware(old, &was.machine, new, &now.machine),
                    &now.detail,
                ));
            }
            (Some((GateStatus::Failed | GateStatus::Disputed, _)), GateStatus::Passed) => {
                differences.better.push(line)
            }
            _ => {}
        }
    }
    for ((worse, detail), gates) in group(skipped, |gate| *gate) {
        differences
            .add(worse, format!("{} went from passed to skipped: {detail}", count(gates.len(), "gate")));
    }
    let gone = before.keys().filter(|key| !after.contains_key(key)).count();
    if gone > 0 {
        differences.notes.push(format!("The new run lacks {} of the old.", count(gone, "gate")));
    }
}

/// Whether a slide was timed in the same way in both runs, so that its rates mean the same.
fn comparable(old: &View, new: &View, cells: [&Cell; 2]) -> bool {
    let terms = |view: &View, cell: &Cell| {
        let (results, fixture) = (view.results, view.results.fixture(&cell.point.fixture));
        let slide = fixture.map(|slide| (slide.sha256.clone(), slide.timed.as_ref().map(|timed| timed.size)));
        (
            results.trial.patch,
            results.trial.quick,
            results.machine(&cell.machine).map(|machine| machine.optimised),
            slide,
        )
    };
    terms(old, cells[0]) == terms(new, cells[1])
}

/// A cell whose status is not what it was in the old run.
struct StatusChange<'a> {
    is_worse: bool,
    was: Option<Status>,
    now: &'a Cell,
}

impl<'a> StatusChange<'a> {
    /// `None` if the status is the same, or if the cell is new and has no fault.
    fn new(was: Option<Status>, now: &'a Cell, is_same_hardware: bool) -> Option<Self> {
        let is_lost =
            was == Some(Status::Measured) && (is_same_hardware || now.status != Status::Unavailable);
        let is_worse = is_lost || matches!(now.status, Status::WrongPixels | Status::Failed);
        (was != Some(now.status) && (is_worse || was.is_some())).then_some(Self { is_worse, was, now })
    }
}

fn or_absent(status: Option<impl ToString>) -> String {
    status.map_or("absent".to_owned(), |status| status.to_string())
}

fn report_status_changes(changes: Vec<StatusChange>, differences: &mut Differences) {
    let alike = group(changes, |&StatusChange { is_worse, was, now }| {
        (is_worse, was, &now.contender, now.status, &now.reason)
    });
    for ((is_worse, was, who, status, reason), changes) in alike {
        let cells = count(changes.len(), "cell");
        let slides = list(changes.iter().map(|change| &change.now.point.fixture), 3);
        let reason = reason.as_ref().map_or(".".to_owned(), |reason| format!(": {reason}"));
        let line = format!("{cells} of {who} on {slides} went from {} to {status}{reason}", or_absent(was));
        if status == Status::Measured {
            differences.better.push(line);
        } else {
            differences.add(is_worse && who.role != Role::Peer, line);
        }
    }
}

fn report_rate_changes(pairs: &[rates::RatePair], differences: &mut Differences) {
    for rates::RateChange { role, ratio, what } in rates::changes(pairs) {
        let line = format!("{what} runs at {ratio:.2}× its old rate.");
        if ratio > 1.0 && role != Role::Peer {
            differences.better.push(line);
        } else {
            differences.add(role != Role::Peer, line);
        }
    }
}

/// Returns the number of cells whose rates were compared.
fn cells<'a>(old: &View<'a>, new: &View<'a>, differences: &mut Differences) -> usize {
    let key = |cell: &&'a Cell| (&cell.point, &cell.contender);
    let before: BTreeMap<_, _> = group(&old.results.cells, key).into_iter().collect();
    let after: BTreeMap<_, _> = group(&new.results.cells, key).into_iter().collect();
    let (mut pairs, mut status_changes) = (Vec::new(), Vec::new());
    let (mut timed_otherwise, mut without_ratio, mut has_other_hardware) = (0, 0, false);
    for now in &new.results.cells {
        let alike = |was: &Cell| same_hardware(old, &was.machine, new, &now.machine);
        let earlier = before.get(&key(&now)).into_iter().flatten().copied();
        let was = earlier
            .max_by_key(|was| (alike(was), was.machine == now.machine, was.status == Status::Measured));
        let Some(was) = was.filter(|was| was.status == Status::Measured && now.status == Status::Measured)
        else {
            status_changes.extend(StatusChange::new(was.map(|was| was.status), now, was.is_some_and(alike)));
            continue;
        };
        has_other_hardware |= !alike(was);
        if !comparable(old, new, [was, now]) {
            timed_otherwise += 1;
        } else if let Some(pair) =
            rates::RatePair::new([&old.analysis, &new.analysis], [was, now], alike(was))
        {
            pairs.push(pair);
        } else {
            without_ratio += 1;
        }
    }
    report_status_changes(status_changes, differences);
    report_rate_changes(&pairs, differences);
    if has_other_hardware {
        let note = "The hardware differs, so only ratios to the baseline within each run are compared.";
        differences.notes.push(note.to_owned());
    }
    let gone = before.keys().filter(|key| !after.contains_key(key)).count();
    for (amount, why) in [
        (timed_otherwise, "the slide, the patch size, --quick or the build's optimisation differs"),
        (without_ratio, "too few rounds, or no baseline to form a ratio with"),
        (gone, "not in the new run"),
    ] {
        if amount > 0 {
            differences.notes.push(format!("{} not compared: {why}.", count(amount, "cell")));
        }
    }
    pairs.len()
}
