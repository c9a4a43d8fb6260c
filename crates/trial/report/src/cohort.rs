//! What a trial on cohorts found: the cost of mixing slides, the rate on whole slides, and how well a model is fed.

use std::collections::BTreeSet;

use slidegate_evidence::{Access, CEILING, Cell, Interval, Role, Status, log_ratios, ratio};

use crate::plot::{Panel, Plot, Series, Style};
use crate::storage;
use crate::table::{Entry, Table};
use crate::text::{count, group, number, percent};
use crate::view::{View, busy_cores, describe, measured_rate, rate_entry, times, workload};

pub const MIXING_INTRODUCTION: &str = "Random patches a second from the loader, by the number of slides that it mixes. \
    One slide means one of each kind in turn, so every column is the same work. The ratio pairs the same rounds.";
pub const WHOLE_INTRODUCTION: &str =
    "Patches a second from each slide's tissue grid in order, resampled to a model's input.";
pub const MODELS_INTRODUCTION: &str = "The ceiling is the same model on a batch that is on the device already. \
    Feeding costs the cores that are busy beyond the ceiling's own.";

/// A decoder goes by its own name, since each slide has the CUDA route that suits it.
fn reader(cell: &Cell) -> &str {
    cell.contender.decoder.as_deref().unwrap_or(&cell.contender.route)
}

fn cohort(view: &View, cell: &Cell) -> String {
    view.place(&cell.point.fixture, &cell.machine)
}

/// The cells that ran and for which `wanted` holds, by cohort, model and cores. Decoders come first, and the ceiling last.
fn cells<'a>(view: &View<'a>, wanted: impl Fn(&Cell) -> bool) -> Vec<&'a Cell> {
    let ran = |cell: &&Cell| cell.point.access.is_of_cohort() && cell.status != Status::Unavailable;
    let mut cells: Vec<_> = view.results.cells.iter().filter(ran).filter(|cell| wanted(cell)).collect();
    cells.retain(|cell| !storage::is_of_storage(view, cell));
    cells.sort_by_key(|cell| {
        let (point, who) = (&cell.point, &cell.contender);
        let place = view.results.fixtures.iter().position(|fixture| fixture.name == point.fixture);
        let order = (who.role != Role::Candidate, who.route == CEILING, who.role, who);
        (place, &cell.machine, point.access, point.workload, &point.model, point.threads, order, point.slides)
    });
    cells
}

fn cores_entry(cores: Option<f64>) -> Entry {
    Entry::maybe(cores.map(|cores| format!("{cores:.2}")))
}

/// One reader's shuffled cells on one cohort and core count, from the fewest slides to the most.
struct Sweep<'a>(Vec<&'a Cell>);

impl<'a> Sweep<'a> {
    fn all(view: &View<'a>) -> Vec<Self> {
        let shuffled =
            cells(view, |cell| cell.point.access == Access::Shuffled && !cell.point.workload.is_model());
        let key = |cell: &&'a Cell| (&cell.point.fixture, &cell.machine, cell.point.threads, &cell.contender);
        group(shuffled, key).into_iter().map(|(_, cells)| Self(cells)).collect()
    }

    fn most(&self) -> &'a Cell {
        self.0[self.0.len() - 1]
    }

    fn at(&self, slides: usize) -> Option<&'a Cell> {
        self.0.iter().copied().find(|cell| cell.point.slides == slides)
    }

    /// The rate on the most slides over the rate on one, and the rounds that were paired.
    fn kept(&self) -> Option<(Interval, usize)> {
        let (one, most) = (self.at(1)?, Some(self.most()).filter(|cell| cell.point.slides > 1)?);
        let paired = ratio(&most.samples, &one.samples)?;
        let are_right = [one, most].iter().all(|cell| cell.status == Status::Measured);
        are_right.then(|| (paired, log_ratios(&most.samples, &one.samples).len()))
    }
}

fn slide_counts(sweeps: &[Sweep]) -> BTreeSet<usize> {
    sweeps.iter().flat_map(|sweep| &sweep.0).map(|cell| cell.point.slides).collect()
}

/// The rate by number of slides, and its ratio to one slide's.
pub fn mixing(view: &View) -> Table {
    let sweeps = Sweep::all(view);
    let counts = slide_counts(&sweeps);
    let most = counts.last().copied().unwrap_or(1);
    let mut head = ["Cohort", ">Cores", "Reader"].map(str::to_owned).to_vec();
    head.extend(counts.iter().map(|&slides| format!(">{}", count(slides, "slide"))));
    head.extend([format!(">{} ÷ 1", count(most, "slide")), format!(">Cores busy at {most}")]);
    let mut table = Table::new(head);
    for sweep in &sweeps {
        let cell = sweep.most();
        let mut row =
            vec![Entry::new(cohort(view, cell)), Entry::new(cell.point.threads), Entry::new(reader(cell))];
        row.extend(counts.iter().map(|&slides| sweep.at(slides).map_or_else(Entry::none, rate_entry)));
        row.push(sweep.kept().map_or_else(Entry::none, |(kept, rounds)| times(kept, rounds)));
        row.push(cores_entry(busy_cores(cell)));
        table.row(row);
    }
    table.trimmed()
}

/// A panel for each cohort, and a line for each reader and core count.
pub fn mixing_plot(view: &View) -> Plot {
    let sweeps = Sweep::all(view);
    let counts = slide_counts(&sweeps);
    let name =
        |sweep: &Sweep| format!("{}, {}", reader(sweep.most()), count(sweep.most().point.threads, "core"));
    let names: Vec<_> = group(&sweeps, |sweep| name(sweep)).into_iter().map(|(name, _)| name).collect();
    let mut panels = Vec::new();
    for (title, sweeps) in group(&sweeps, |sweep| cohort(view, sweep.most())) {
        let mut series = Vec::new();
        for sweep in sweeps {
            let values: Vec<_> =
                counts.iter().map(|&slides| sweep.at(slides).and_then(measured_rate)).collect();
            // The first colour is a grey.
            let colour = 1 + names.iter().position(|known| *known == name(sweep)).unwrap_or(0);
            if values.iter().flatten().count() > 1 {
                series.push(Series { name: name(sweep), colour, values });
            }
        }
        if !series.is_empty() {
            panels.push(Panel { title, categories: counts.iter().map(usize::to_string).collect(), series });
        }
    }
    Plot {
        title: "Shuffled patches a second",
        x_title: "slides mixed",
        tick: number,
        rule: None,
        style: Style::Lines,
        panels,
    }
}

pub fn whole(view: &View) -> Table {
    let mut table = Table::new(["Cohort", ">Cores", "Reader", ">Patches/s", ">Cores busy"]);
    for cell in cells(view, |cell| cell.point.access == Access::Whole && !cell.point.workload.is_model()) {
        table.row([
            Entry::new(cohort(view, cell)),
            Entry::new(cell.point.threads),
            Entry::new(reader(cell)),
            view.rate(cell),
            cores_entry(busy_cores(cell)),
        ]);
    }
    table
}

/// The cores that a cell keeps busy beyond those of the ceiling beside it.
fn feeding_cores<'a>(view: &View<'a>, cell: &'a Cell) -> Option<f64> {
    let ceiling = view.route_beside(cell, CEILING).filter(|_| cell.contender.route != CEILING)?;
    Some(busy_cores(cell)? - busy_cores(ceiling)?)
}

pub fn models(view: &View) -> Table {
    let head =
        ["Cohort", "Model", "Reader", ">Patches/s", ">Of the ceiling", ">Cores busy", ">Cores for feeding"];
    let mut table = Table::new(head);
    for cell in cells(view, |cell| cell.point.workload.is_model()) {
        let (slides, cores) = (count(cell.point.slides, "slide"), count(cell.point.threads, "core"));
        table.row([
            Entry::new(cohort(view, cell)).note(format!("{slides}, {cores}")),
            Entry::new(workload(&cell.point)),
            Entry::new(reader(cell)),
            rate_entry(cell),
            Entry::maybe(view.share(cell).map(|share| percent(share.median))),
            cores_entry(busy_cores(cell)),
            cores_entry(feeding_cores(view, cell)),
        ]);
    }
    table
}

/// Every cell's interval, its wall and CPU seconds, and how much of it was checked.
pub fn every_cell(view: &View) -> Table {
    let mut table = Table::new([
        "Cohort",
        "Case",
        "Reader",
        ">Patches/s",
        ">Wall s",
        ">CPU s",
        ">Patches checked",
        ">Largest error",
        "The loader's last turn",
    ]);
    for cell in cells(view, |_| true) {
        table.row([
            Entry::new(cohort(view, cell)),
            Entry::new(describe(&cell.point)),
            Entry::new(&cell.contender),
            view.rate(cell),
            Entry::new(format!("{:.2}", cell.wall_s())),
            Entry::new(format!("{:.2}", cell.cpu_s())),
            Entry::maybe(cell.fidelity.as_ref().map(|fidelity| fidelity.patches)),
            Entry::maybe(cell.fidelity.as_ref().map(|fidelity| fidelity.largest())),
            Entry::maybe(cell.setting.as_ref()),
        ]);
    }
    table
}

/// A sentence for each reader on its worst case of mixing, and one on the model that it feeds worst. Those
/// on storage come first.
pub fn findings(view: &View) -> Vec<String> {
    let place = |cell: &Cell| format!("{} on {}", cohort(view, cell), count(cell.point.threads, "core"));
    let mut sentences = storage::findings(view);
    let sweeps = Sweep::all(view);
    let kept = sweeps.iter().filter_map(|sweep| Some((sweep.most(), sweep.kept()?.0.median)));
    for (reader, cases) in group(kept, |(cell, _)| reader(cell)) {
        if let Some((cell, kept)) = cases.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
            sentences.push(format!(
                "Mixing {}, {reader} keeps {} of its rate on one slide in its worst case, which is {}.",
                count(cell.point.slides, "slide"),
                percent(kept),
                place(cell)
            ));
        }
    }
    let fed = cells(view, |cell| cell.point.workload.is_model() && cell.contender.role != Role::Peer);
    let shares = fed.into_iter().filter_map(|cell| Some((cell, view.share(cell)?.median)));
    for (reader, cases) in group(shares, |(cell, _)| reader(cell)) {
        if let Some((cell, share)) = cases.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
            sentences.push(format!(
                "Fed by {reader}, a model reaches {} of its ceiling in the worst case, which is {} from {}.",
                percent(share),
                cell.point.model.as_deref().unwrap_or_default(),
                place(cell)
            ));
        }
    }
    sentences
}

/// The tables that the summary and the terminal show, each under its title.
pub fn tables(view: &View) -> Vec<(&'static str, Table)> {
    let mut tables = vec![
        ("Patches a second, by storage", storage::rates(view)),
        ("Shuffled patches a second, by slides mixed", mixing(view)),
        ("Whole slides", whole(view)),
        ("Feeding a model from a cohort", models(view)),
    ];
    tables.retain(|(_, table)| !table.rows.is_empty());
    tables
}
