//! Joining the shards of a trial, from one machine or several.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use crate::{Cell, Environment, FixtureRecord, Gate, GateStatus, Point, Results, Role, Status};
use crate::{judge, recommend};

/// Joins runs of one experiment, and judges the whole again.
///
/// Where runs repeat work on a machine, a fault is never dropped for a success; otherwise the fuller run
/// stands, and then the later in `parts`. Samples from different runs are never paired.
pub fn merge(parts: Vec<Results>) -> Result<Results> {
    let mut parts = parts.into_iter();
    let mut all = parts.next().context("there are no results to merge")?;
    for mut part in parts {
        let (ours, theirs) = (&all.trial, &part.trial);
        ensure!(
            ours.fingerprint == theirs.fingerprint,
            "cannot merge `{}` (fingerprint {}) with `{}` (fingerprint {}): the experiment, its options or the slides differ",
            ours.name,
            ours.fingerprint,
            theirs.name,
            theirs.fingerprint
        );
        all.trial.quick |= part.trial.quick;
        for environment in part.environments() {
            add_machine(&mut all, environment)?;
        }
        add_cells(&mut all, &mut part);
        add_gates(&mut all.gates, part.gates);
        for fixture in part.fixtures {
            add_fixture(&mut all.fixtures, fixture)?;
        }
        add_new(&mut all.trial.commands, part.trial.commands, PartialEq::eq);
        add_new(&mut all.selections, part.selections, PartialEq::eq);
        add_new(&mut all.pictures, part.pictures, |a, b| a.fixture == b.fixture && a.caption == b.caption);
        if let Some((ours, theirs)) = all.archive.as_mut().zip(part.archive) {
            add_new(&mut ours.unreadable, theirs.unreadable, |a, b| a.name == b.name);
        }
        all.finished.extend(part.finished);
        all.pending.extend(part.pending);
    }
    let mut seen = BTreeSet::new();
    all.finished.retain(|unit| seen.insert(unit.clone()));
    all.pending.retain(|unit| seen.insert(unit.clone()));
    conclude(&mut all);
    Ok(all)
}

/// Brings the verdicts and the recommendations into line with what was measured.
pub fn conclude(results: &mut Results) {
    results.verdicts = judge(results);
    results.recommendations = recommend(results);
}

fn add_new<T>(all: &mut Vec<T>, more: Vec<T>, same: impl Fn(&T, &T) -> bool) {
    for item in more {
        if !all.iter().any(|known| same(known, &item)) {
            all.push(item);
        }
    }
}

fn add_machine(all: &mut Results, new: &Environment) -> Result<()> {
    let mut machines = std::iter::once(&mut all.environment).chain(&mut all.other_environments);
    let Some(known) = machines.find(|known| known.machine == new.machine) else {
        all.other_environments.push(new.clone());
        return Ok(());
    };
    let clash = |what: &str, a: &str, b: &str| {
        ensure!(a == b, "cannot merge runs on machine {} with different {what}: {a} and {b}", new.machine);
        Ok(())
    };
    clash("code", &known.code, &new.code)?;
    for library in &new.libraries {
        match known.libraries.iter().find(|known| known.name == library.name) {
            Some(known) => clash(&format!("versions of {}", library.name), &known.version, &library.version)?,
            None => known.libraries.push(library.clone()),
        }
    }
    add_new(&mut known.requirements, new.requirements.clone(), PartialEq::eq);
    known.optimised &= new.optimised;
    known.date = known.date.clone().max(new.date.clone());
    if known.gpu.is_none() && new.gpu.is_some() {
        (known.gpu, known.no_gpu) = (new.gpu.clone(), None);
    }
    Ok(())
}

fn add_fixture(all: &mut Vec<FixtureRecord>, new: FixtureRecord) -> Result<()> {
    let Some(known) = all.iter_mut().find(|known| known.name == new.name) else {
        all.push(new);
        return Ok(());
    };
    let sizes = [&*known, &new].map(|fixture| fixture.timed.as_ref().map(|timed| timed.size));
    ensure!(
        known.is_same_slide(&new) && sizes[0].zip(sizes[1]).is_none_or(|(ours, theirs)| ours == theirs),
        "cannot merge runs in which `{}` is not the same slide",
        new.name
    );
    if known.timed.is_none() && (new.timed.is_some() || known.format.is_empty()) {
        *known = new;
    }
    Ok(())
}

fn add_gates(all: &mut Vec<Gate>, mut more: Vec<Gate>) {
    let key = |gate: &Gate| (gate.kind, gate.fixture.clone(), gate.contender.clone(), gate.machine.clone());
    let weights = |gates: &[Gate]| {
        let order = [GateStatus::Skipped, GateStatus::Passed, GateStatus::Disputed, GateStatus::Failed];
        let mut weights = BTreeMap::new();
        for gate in gates {
            let weight: &mut Option<usize> = weights.entry(key(gate)).or_default();
            *weight = order.iter().position(|status| *status == gate.status).max(*weight);
        }
        weights
    };
    let (old, new) = (weights(all), weights(&more));
    let replaced = |gate: &Gate| new.get(&key(gate)) >= old.get(&key(gate));
    all.retain(|gate| !replaced(gate));
    more.retain(replaced);
    all.extend(more);
}

/// The cells of one point on one machine in one run: those that may be paired.
#[derive(Default)]
struct PairedCells {
    cells: Vec<Cell>,
    noise: Vec<Cell>,
}

impl PairedCells {
    fn take(results: &mut Results) -> BTreeMap<(Point, String), Self> {
        let mut groups: BTreeMap<_, Self> = BTreeMap::new();
        for cell in results.cells.drain(..) {
            groups.entry((cell.point.clone(), cell.machine.clone())).or_default().cells.push(cell);
        }
        for cell in results.noise.drain(..) {
            groups.entry((cell.point.clone(), cell.machine.clone())).or_default().noise.push(cell);
        }
        groups
    }

    fn weight(&self) -> (usize, usize) {
        let wrong = |cell: &&Cell| cell.status == Status::WrongPixels && cell.contender.role != Role::Peer;
        (self.cells.iter().filter(wrong).count(), self.cells.iter().map(|cell| cell.samples.len()).sum())
    }

    /// Keeps what only `other` has, in rounds numbered after ours so that they pair with none of them.
    fn adopt(&mut self, other: Self) {
        let rounds = self.cells.iter().chain(&self.noise).flat_map(|cell| &cell.samples);
        let next = rounds.map(|sample| sample.round.saturating_add(1)).max().unwrap_or(0);
        for mut cell in other.cells {
            cell.samples.iter_mut().for_each(|sample| sample.round = sample.round.saturating_add(next));
            match self.cells.iter_mut().find(|known| known.contender == cell.contender) {
                None => self.cells.push(cell),
                Some(known) if known.status == Status::WrongPixels => {}
                Some(known) if known.status == Status::Unavailable || cell.status == Status::WrongPixels => {
                    *known = cell;
                }
                Some(_) => {}
            }
        }
    }
}

fn add_cells(all: &mut Results, part: &mut Results) {
    let mut groups = PairedCells::take(all);
    for (key, mut new) in PairedCells::take(part) {
        let known = groups.entry(key).or_default();
        if new.weight() >= known.weight() {
            std::mem::swap(known, &mut new);
        }
        known.adopt(new);
    }
    for group in groups.into_values() {
        all.cells.extend(group.cells);
        all.noise.extend(group.noise);
    }
}
