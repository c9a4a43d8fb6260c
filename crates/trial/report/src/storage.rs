//! What a trial on storage found: each rate beside the storage's limit, beside the local rate and beside tiffslide.

use slidegate_evidence::{
    Access, Cell, Interval, Point, Role, Status, Storage, TIFFSLIDE, Workload, log_ratios, ratio,
};

use crate::plot::{Panel, Plot, Series, Style};
use crate::table::{Entry, Table};
use crate::text::{bytes, count, group, number, percent};
use crate::view::{View, busy_cores, measured_rate, rate_entry, source, times};

pub const RATES_INTRODUCTION: &str = "Patches a second from the loader. The limit is what the storage delivers on the same \
    cores when the same byte ranges are fetched and nothing is decoded. Each ratio pairs the same rounds. On all \
    of a machine's cores, a trial's own servers and mount take their time from the reader's.";
pub const CELLS_INTRODUCTION: &str = "Totals over each cell's rounds. CPU seconds are those of the reader's processes, \
    without the servers' and the mount's. Bytes and reads are counted where they are served.";

/// Whether a cell is held against the storage's limit: that of a trial on storage, or of an archive without a model.
pub fn is_of_storage(view: &View, cell: &Cell) -> bool {
    let is_limit = |other: &Cell| other.point.workload == Workload::Fetch;
    cell.point.access.is_of_cohort()
        && !cell.point.workload.is_model()
        && view.results.cells.iter().any(|other| is_limit(other) && other.point.fixture == cell.point.fixture)
}

/// By cohort, order of reading, cores and source. Decoders come first, and the limit last.
fn cells<'a>(view: &View<'a>) -> Vec<&'a Cell> {
    let ran = |cell: &&Cell| cell.status != Status::Unavailable && is_of_storage(view, cell);
    let mut cells: Vec<_> = view.results.cells.iter().filter(ran).collect();
    cells.sort_by_key(|cell| {
        let (point, who) = (&cell.point, &cell.contender);
        let order = (who.role != Role::Candidate, point.workload == Workload::Fetch, who.role, who);
        (&point.fixture, &cell.machine, point.access, point.threads, point.storage, point.latency_ms, order)
    });
    cells
}

fn reader(cell: &Cell) -> &str {
    match cell.point.workload {
        Workload::Fetch => "fetch limit",
        _ => cell.contender.decoder.as_deref().unwrap_or(&cell.contender.route),
    }
}

/// Such as `jpeg, shuffled, 4 cores`.
fn case(view: &View, cell: &Cell) -> String {
    let Point { fixture, access, threads, .. } = &cell.point;
    format!("{}, {access}, {}", view.place(fixture, &cell.machine), count(*threads, "core"))
}

fn fetched_ratio(cell: &Cell) -> Option<f64> {
    let traffic = cell.traffic.filter(|traffic| cell.status == Status::Measured && traffic.tile_bytes > 0)?;
    Some(traffic.fetched_bytes as f64 / traffic.tile_bytes as f64)
}

fn decimal(value: Option<f64>) -> Entry {
    Entry::maybe(value.map(|value| format!("{value:.2}")))
}

/// A cell of one of our routes, and the measured cells of the same rounds that it is held against.
pub struct StorageComparison<'a> {
    pub cell: &'a Cell,
    pub limit: Option<&'a Cell>,
    local: Option<&'a Cell>,
    tiffslide: Option<&'a Cell>,
}

impl<'a> StorageComparison<'a> {
    pub fn all(view: &View<'a>) -> Vec<Self> {
        let mut comparisons = Vec::new();
        for (_, unit) in group(cells(view), |cell| case(view, cell)) {
            for &cell in unit.iter().filter(|cell| cell.contender.role != Role::Peer) {
                let measured = || unit.iter().copied().filter(|other| other.status == Status::Measured);
                let beside = || measured().filter(|other| source(&other.point) == source(&cell.point));
                let is_local = |cell: &Cell| cell.point.storage == Storage::Local;
                comparisons.push(Self {
                    cell,
                    limit: beside().find(|other| other.point.workload == Workload::Fetch),
                    local: measured().find(|other| {
                        is_local(other) && !is_local(cell) && other.contender == cell.contender
                    }),
                    tiffslide: beside().find(|other| other.contender.route == TIFFSLIDE),
                });
            }
        }
        comparisons
    }

    /// The cell's rate over that of `other`, round by round.
    fn over(&self, other: Option<&Cell>) -> Option<Interval> {
        ratio(&self.cell.samples, &other?.samples).filter(|_| self.cell.status == Status::Measured)
    }

    pub fn share_of_limit(&self) -> Option<f64> {
        Some(self.over(self.limit)?.median)
    }

    fn share_of_local(&self) -> Option<f64> {
        Some(self.over(self.local)?.median)
    }

    fn over_tiffslide(&self) -> Entry {
        let Some((peer, ratio)) = self.tiffslide.zip(self.over(self.tiffslide)) else { return Entry::none() };
        times(ratio, log_ratios(&self.cell.samples, &peer.samples).len())
    }
}

pub fn rates(view: &View) -> Table {
    let mut table = Table::new([
        "Case",
        "Storage",
        "Reader",
        ">Patches/s",
        ">Limit",
        ">Of the limit",
        ">Of local",
        ">tiffslide",
        ">÷ tiffslide",
        ">Cores busy",
        ">Bytes ÷ tiles'",
    ]);
    for comparison in StorageComparison::all(view) {
        let cell = comparison.cell;
        table.row([
            Entry::new(case(view, cell)),
            Entry::new(source(&cell.point)),
            Entry::new(reader(cell)),
            rate_entry(cell),
            comparison.limit.map_or_else(Entry::none, rate_entry),
            Entry::maybe(comparison.share_of_limit().map(percent)),
            Entry::maybe(comparison.share_of_local().map(percent)),
            comparison.tiffslide.map_or_else(Entry::none, rate_entry),
            comparison.over_tiffslide(),
            decimal(busy_cores(cell)),
            decimal(fetched_ratio(cell)),
        ]);
    }
    table.trimmed()
}

/// Every cell's interval, seconds and traffic, and how much of it was checked.
pub fn every_cell(view: &View) -> Table {
    let mut table = Table::new([
        "Case",
        "Storage",
        "Reader",
        ">Patches/s",
        ">Wall s",
        ">CPU s",
        ">Fetched",
        ">Tiles' bytes",
        ">Reads",
        ">Patches checked",
        ">Largest error",
        "Setting",
    ]);
    for cell in cells(view) {
        table.row([
            Entry::new(case(view, cell)),
            Entry::new(source(&cell.point)),
            Entry::new(reader(cell)),
            view.rate(cell),
            decimal(Some(cell.wall_s())),
            decimal(Some(cell.cpu_s())),
            Entry::maybe(cell.traffic.map(|traffic| bytes(traffic.fetched_bytes as f64))),
            Entry::maybe(cell.traffic.map(|traffic| bytes(traffic.tile_bytes as f64))),
            Entry::maybe(cell.traffic.map(|traffic| number(traffic.reads as f64))),
            Entry::maybe(cell.fidelity.as_ref().map(|fidelity| fidelity.patches)),
            Entry::maybe(cell.fidelity.as_ref().map(|fidelity| fidelity.largest())),
            Entry::maybe(cell.setting.as_ref()),
        ]);
    }
    table
}

/// A panel for each case, and a bar for each reader on each source.
pub fn plot(view: &View) -> Plot {
    let all = cells(view);
    // The limit takes the first colour, which is a grey.
    let mut readers = group(all.iter().copied(), |cell| reader(cell));
    readers.sort_by_key(|(_, cells)| cells[0].point.workload != Workload::Fetch);
    let mut panels = Vec::new();
    for (title, unit) in group(all, |cell| case(view, cell)) {
        let sources = group(unit, |cell| source(&cell.point));
        let mut series = Vec::new();
        for (colour, (name, _)) in readers.iter().enumerate() {
            let on = |cells: &[&Cell]| measured_rate(cells.iter().find(|cell| reader(cell) == *name)?);
            let values: Vec<_> = sources.iter().map(|(_, cells)| on(cells)).collect();
            if values.iter().any(Option::is_some) {
                series.push(Series { name: (*name).to_owned(), colour, values });
            }
        }
        if !series.is_empty() {
            let categories = sources.iter().map(|(_, cells)| cells[0].point.storage.to_string()).collect();
            panels.push(Panel { title, categories, series });
        }
    }
    Plot {
        title: "Patches a second, by storage",
        x_title: "storage",
        tick: number,
        rule: None,
        style: Style::Bars,
        panels,
    }
}

/// The cell of `comparisons` with the lowest `figure`, and that figure.
fn lowest<'a>(
    comparisons: &[StorageComparison<'a>],
    figure: impl Fn(&StorageComparison) -> Option<f64>,
) -> Option<(&'a Cell, f64)> {
    let figures = comparisons.iter().filter_map(|comparison| Some((comparison.cell, figure(comparison)?)));
    figures.min_by(|a, b| a.1.total_cmp(&b.1))
}

/// A few sentences for each reader, on its worst cases away from local storage.
pub fn findings(view: &View) -> Vec<String> {
    let place = |cell: &Cell| format!("({}; {})", case(view, cell), source(&cell.point));
    let mut distant = StorageComparison::all(view);
    distant.retain(|comparison| comparison.cell.point.storage != Storage::Local);
    let mut findings = Vec::new();
    for (name, own) in group(distant, |comparison| reader(comparison.cell)) {
        let mut sentences = Vec::new();
        if let Some((cell, share)) = lowest(&own, |one| one.share_of_limit()) {
            sentences.push(format!(
                "At worst, {name} reaches {} of the storage's limit {}.",
                percent(share),
                place(cell)
            ));
        }
        if let Some((cell, share)) = lowest(&own, |one| one.share_of_local()) {
            sentences.push(format!(
                "At worst, {name} keeps {} of its local rate {}.",
                percent(share),
                place(cell)
            ));
        }
        let on_server =
            |one: &StorageComparison| one.over(one.tiffslide).filter(|_| one.cell.point.storage.is_server());
        if let Some((cell, gain)) = lowest(&own, |one| Some(on_server(one)?.median)) {
            sentences.push(format!(
                "From a server, {name} is at least {} times as fast as tiffslide {}.",
                number(gain),
                place(cell)
            ));
        }
        let wasted = |one: &StorageComparison| {
            fetched_ratio(one.cell).filter(|_| one.cell.point.access == Access::Whole)
        };
        if let Some((cell, negated)) = lowest(&own, |one| Some(-wasted(one)?)) {
            sentences.push(format!(
                "On whole slides, {name} fetches at most {:.2} times the bytes of its tiles {}.",
                -negated,
                place(cell)
            ));
        }
        findings.extend((!sentences.is_empty()).then(|| sentences.join(" ")));
    }
    findings
}
