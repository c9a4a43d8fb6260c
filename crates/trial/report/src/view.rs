//! The selections of cells that every output shares, and the way cells are named and shown.

use std::collections::{BTreeMap, BTreeSet};

use slidegate_core::RouteName;
use slidegate_evidence::{
    Access, Analysis, CEILING, Cell, Contender, Environment, Interval, LEAST_ROUNDS, Pace, PageCache, Point,
    Recommendation, Results, Role, Speedup, Status, Storage, Verdict, Workload, judge, log_ratios, rate,
    ratio, recommend,
};

use crate::table::{Entry, Table};
use crate::text::{count, group, number, range};

/// Results, judged and indexed. A row of a table is named by any one cell of its point and machine.
pub struct View<'a> {
    pub results: &'a Results,
    pub analysis: Analysis<'a>,
    pub verdicts: Vec<Verdict>,
    pub recommendations: Vec<Recommendation>,
    /// Baselines, then candidates, then peers.
    pub contenders: Vec<&'a Contender>,
    /// One cell of each point and machine at which a single slide was timed, in the order of the slides.
    pub rows: Vec<&'a Cell>,
}

impl<'a> View<'a> {
    pub fn new(results: &'a Results) -> Self {
        let of_gates = results.gates.iter().filter_map(|gate| gate.contender.as_ref());
        let contenders = results.cells.iter().map(|cell| &cell.contender).chain(of_gates);
        let contenders: BTreeSet<_> = contenders.map(|contender| (contender.role, contender)).collect();
        let places: BTreeMap<_, _> = results.fixtures.iter().map(|fixture| &fixture.name).zip(0..).collect();
        let timed = results.cells.iter().filter(|cell| !cell.samples.is_empty() || cell.viewer.is_some());
        let rows = timed.filter(|cell| !cell.point.access.is_of_cohort()).map(|cell| {
            let point = &cell.point;
            let axes = (point.workload, &point.model, point.tile_cache, point.access, point.cache);
            (
                (places.get(&point.fixture), &point.fixture, &cell.machine, axes, point.threads, point.batch),
                cell,
            )
        });
        Self {
            results,
            analysis: Analysis::new(results),
            verdicts: judge(results),
            recommendations: recommend(results),
            contenders: contenders.into_iter().map(|contender| contender.1).collect(),
            rows: rows.collect::<BTreeMap<_, _>>().into_values().collect(),
        }
    }

    /// Whether the trial timed the loader on cohorts, which gives no verdict.
    pub fn has_cohorts(&self) -> bool {
        self.results.archive.is_some() || self.results.fixtures.iter().any(|fixture| fixture.slides.is_some())
    }

    /// For each slide, machine and value of `axis`, the row of `workload` nearest to the headline case:
    /// warm random reads on the most cores, at the largest batch.
    pub fn along<K: Ord + Clone>(&self, workload: Workload, axis: impl Fn(&Point) -> K) -> Vec<&'a Cell> {
        let rows = self.rows.iter().copied().filter(|row| row.point.workload == workload);
        let slides = group(rows, |row| (&row.point.fixture, &row.machine));
        let nearest = |mut rows: Vec<&'a Cell>| {
            rows.sort_by_key(|row| (row.point.is_plain(), row.point.threads, row.point.batch));
            rows.into_iter().map(|row| (axis(&row.point), row)).collect::<BTreeMap<_, _>>().into_values()
        };
        slides.into_iter().flat_map(|slide| nearest(slide.1)).collect()
    }

    /// One decode row for each slide and machine.
    pub fn headline(&self) -> Vec<&'a Cell> {
        self.along(Workload::Decode, |_| ())
    }

    /// The rows whose point becomes `row`'s when `reset` copies one axis from it.
    pub fn sweep(&self, row: &Cell, reset: impl Fn(&mut Point, &Point)) -> Vec<&'a Cell> {
        let matches = |other: &&Cell| {
            let mut point = other.point.clone();
            reset(&mut point, &row.point);
            other.machine == row.machine && point == row.point
        };
        self.rows.iter().copied().filter(matches).collect()
    }

    /// The rows that differ from `row` in batch size alone.
    pub fn batches(&self, row: &Cell) -> Vec<&'a Cell> {
        self.sweep(row, |point, like| point.batch = like.batch)
    }

    pub fn cell(&self, row: &'a Cell, contender: &Contender) -> Option<&'a Cell> {
        self.analysis.beside(row).iter().copied().find(|cell| cell.contender == *contender)
    }

    /// The measured cells of `rows`, in the order of the contenders.
    pub fn measured(&self, rows: &[&'a Cell]) -> Vec<&'a Cell> {
        let cells = rows.iter().flat_map(|row| self.contenders.iter().filter_map(|who| self.cell(row, who)));
        cells.filter(|cell| cell.status == Status::Measured).collect()
    }

    /// A slide's name, with the machine's if there are several.
    pub fn place(&self, fixture: &str, machine: &str) -> String {
        if self.results.other_environments.is_empty() {
            fixture.to_owned()
        } else {
            format!("{fixture} on {machine}")
        }
    }

    pub fn slide(&self, cell: &Cell) -> Entry {
        let entry = Entry::new(self.place(&cell.point.fixture, &cell.machine));
        match self.results.fixture(&cell.point.fixture).and_then(|fixture| fixture.timed.as_ref()) {
            Some(timed) if !timed.large_enough => entry.note("too small to decide"),
            Some(timed) if timed.scaled => entry.note("scaled"),
            _ => entry,
        }
    }

    /// A baseline of ours over OpenSlide in the same rounds, and the number of those rounds.
    pub fn over_openslide(&self, cell: &'a Cell) -> Option<(Interval, usize)> {
        let is_openslide = |cell: &Cell| cell.contender.route == RouteName::OpenSlide.as_str();
        let other = self.route_beside(cell, RouteName::OpenSlide.as_str())?;
        let wanted =
            cell.contender.role == Role::Baseline && cell.status == Status::Measured && !is_openslide(cell);
        let paired = ratio(&cell.samples, &other.samples).filter(|_| wanted)?;
        Some((paired, log_ratios(&cell.samples, &other.samples).len()))
    }

    /// Patches a second. A cell that is not `measured` shows its status instead, so that no wrong rate is read.
    pub fn rate(&self, cell: &'a Cell) -> Entry {
        let Some(own) = measured_rate(cell) else {
            return if cell.status == Status::Measured { Entry::none() } else { Entry::state(cell.status) };
        };
        let uploaded =
            cell.contender.role == Role::Candidate && cell.tiles.is_some_and(|tiles| tiles.cpu > 0);
        let entry = Entry::new(number(own.median)).note(range(own, cell.samples.len()));
        entry.note(if uploaded { "decoded on the CPU" } else { "" })
    }

    /// The measured cell of `route` beside `cell`.
    pub fn route_beside(&self, cell: &'a Cell, route: &str) -> Option<&'a Cell> {
        self.analysis.measured_beside(cell, |who| who.route == route)
    }

    /// A measured cell's rate as a share of the ceiling's in the same rounds.
    pub fn share(&self, cell: &'a Cell) -> Option<Interval> {
        let counts = cell.status == Status::Measured && cell.contender.route != CEILING;
        ratio(&cell.samples, &self.route_beside(cell, CEILING).filter(|_| counts)?.samples)
    }

    /// The rows in which a model ran.
    pub fn model_rows(&self) -> Vec<&'a Cell> {
        self.rows.iter().copied().filter(|row| row.point.workload.is_model()).collect()
    }

    /// A row for each of `rows`: the rates of our routes that ran, their ratios, and then the peers' rates.
    pub fn pivot(&self, rows: &[&'a Cell], axes: &[Axis]) -> Table {
        let ran = |who: &&Contender| {
            rows.iter().any(|row| self.cell(row, who).is_some_and(|cell| cell.status != Status::Unavailable))
        };
        let (peers, ours): (Vec<_>, Vec<_>) =
            self.contenders.iter().copied().filter(ran).partition(|who| who.role == Role::Peer);
        let over = |who: &Contender| {
            if who.role == Role::Candidate { "best CPU" } else { RouteName::OpenSlide.as_str() }
        };
        let mut head = vec!["Slide".to_owned()];
        head.extend(axes.iter().map(|axis| axis.heading.to_owned()));
        head.extend(ours.iter().map(|who| format!(">{who}")));
        head.extend(ours.iter().map(|who| format!(">{who} ÷ {}", over(who))));
        head.extend(peers.iter().map(|who| format!(">{who}")));
        let mut table = Table::new(head);
        for row in rows {
            let rate =
                |who: &&Contender| self.cell(row, who).map_or_else(Entry::none, |cell| self.rate(cell));
            let gain =
                |who: &&Contender| self.cell(row, who).map_or_else(Entry::none, |cell| self.gain(cell));
            let place = [self.slide(row)]
                .into_iter()
                .chain(axes.iter().map(|axis| Entry::new((axis.label)(&row.point))));
            table.row(
                place.chain(ours.iter().map(rate)).chain(ours.iter().map(gain)).chain(peers.iter().map(rate)),
            );
        }
        table.trimmed()
    }

    /// A candidate over the best CPU contender, or a baseline over OpenSlide.
    pub fn gain(&self, cell: &'a Cell) -> Entry {
        let entry = match cell.contender.role {
            Role::Candidate => self.analysis.speedup(cell).as_ref().map(speedup),
            _ => self.over_openslide(cell).map(|(interval, rounds)| times(interval, rounds)),
        };
        entry.unwrap_or_else(Entry::none)
    }
}

/// A column that says where in the matrix a row is.
pub struct Axis {
    heading: &'static str,
    label: fn(&Point) -> String,
}
pub const BATCH: Axis = Axis { heading: ">Batch", label: |point| point.batch.to_string() };
pub const CORES: Axis = Axis { heading: ">Cores", label: |point| point.threads.to_string() };
pub const READS: Axis = Axis { heading: "Reads", label: reads };
pub const WORKLOAD: Axis = Axis { heading: "Workload", label: workload };

/// Such as `mounted, 2 ms`.
pub fn source(point: &Point) -> String {
    match point.latency_ms {
        0 => point.storage.to_string(),
        latency_ms => format!("{}, {latency_ms} ms", point.storage),
    }
}

pub fn reads(point: &Point) -> String {
    if point.storage != Storage::Local {
        return format!("{} from {}", point.access, source(point));
    }
    if point.access == Access::Shuffled {
        return format!("{} shuffled over {}", point.cache, count(point.slides, "slide"));
    }
    format!("{} {}{}", point.cache, point.access, if point.tile_cache { ", tile cache" } else { "" })
}

pub fn workload(point: &Point) -> String {
    point
        .model
        .as_ref()
        .map_or_else(|| point.workload.to_string(), |model| format!("{model} {}", point.workload))
}

/// All of a point but its slide.
pub fn describe(point: &Point) -> String {
    let cores = count(point.threads, "core");
    format!("{}, {}, batch {}, {cores}", workload(point), reads(point), point.batch)
}

/// Whether a point is cold and otherwise the headline case.
pub fn is_cold_random(point: &Point) -> bool {
    point.cache == PageCache::Cold && point.access == Access::Random && !point.tile_cache
}

pub fn times(ratio: Interval, rounds: usize) -> Entry {
    let text = ratio.times();
    let (median, ends) = text.split_once(' ').unwrap_or((&text, ""));
    let ends = ends.trim_matches(['(', ')']).to_owned();
    Entry::new(median).note(if rounds >= LEAST_ROUNDS { ends } else { count(rounds, "round") })
}

pub fn speedup(speedup: &Speedup) -> Entry {
    let mut entry = times(speedup.ratio, speedup.rounds).tone(speedup.pace);
    if speedup.against.route != RouteName::PinnedCpu.as_str() {
        entry = entry.note(format!("over {}", speedup.against));
    }
    match speedup.pace {
        Pace::WithinNoise => entry.note("within noise"),
        _ => entry,
    }
}

/// The GPU and processor of a machine.
pub fn hardware(machine: &Environment) -> String {
    let gpu = machine.gpu.as_ref().map_or("no GPU", |gpu| &gpu.name);
    format!("{gpu}, {} of {}", count(machine.cores, "core"), machine.cpu)
}

pub fn measured_rate(cell: &Cell) -> Option<Interval> {
    rate(&cell.samples).filter(|_| cell.status == Status::Measured)
}

/// The median rate, or the status of a cell that has none.
pub fn rate_entry(cell: &Cell) -> Entry {
    measured_rate(cell).map_or_else(|| Entry::state(cell.status), |rate| Entry::new(number(rate.median)))
}

pub fn busy_cores(cell: &Cell) -> Option<f64> {
    cell.busy_cores().filter(|_| cell.status == Status::Measured)
}
