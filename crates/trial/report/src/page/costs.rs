//! What the reads cost: processor time, stages, bytes and memory.

use slidegate_evidence::{Cell, GateKind};

use super::builder::Page;
use crate::findings::{stage_shares, storage_wait};
use crate::table::{Entry, Table, Tone};
use crate::text::{bytes, group, number, percent};
use crate::view::View;

pub fn sections(page: &mut Page, view: &View) {
    let cells = view.measured(&view.headline());
    page.section("time", "Where the time goes");
    page.topic("Processor time", "At the headline case of each slide, for the contender's whole process.");
    page.table(&processor(view, &cells));
    page.topic("Stages", "Shares of the time of the route's host threads. On a GPU route, decode is the time inside the decoder's calls.");
    page.table(&stages(view, &cells));
    page.topic("Waiting for storage", "The share of the threads' time that went to reading the file.");
    page.table(&storage_wait(view).trimmed());

    page.section("bytes", "Bytes and memory");
    page.topic("Bytes for each patch", "Our own ledger, at the headline case of each slide.");
    page.table(&ledger(view, &cells));
    page.topic("Ledger against CUPTI", "CUPTI counts every copy in an untimed pass, a library's included.");
    page.table(&traffic(view));
    let models = if view.model_rows().is_empty() {
        ""
    } else {
        " With models, it is what each added to their process."
    };
    page.topic(
        "Peak memory",
        &format!("The most that each contender's whole process held in any cell.{models}"),
    );
    page.table(&memory(view));
}

fn per_patch(cell: &Cell, total: f64) -> f64 {
    total / cell.patches().max(1) as f64
}

fn processor(view: &View, cells: &[&Cell]) -> Table {
    let head = [
        "Slide",
        "Contender",
        ">Wall s per 1,000 patches",
        ">CPU s per 1,000 patches",
        ">Cores busy",
        ">Tiles per patch",
        "Decoded by",
        "Output",
    ];
    let mut table = Table::new(head);
    for cell in cells {
        let (wall, cpu) = (cell.wall_s(), cell.cpu_s());
        let seconds = |total| Entry::new(format!("{:.3}", per_patch(cell, total) * 1000.0));
        let tiles = cell.tiles.filter(|tiles| tiles.total() > 0);
        table.row([
            view.slide(cell),
            Entry::new(&cell.contender),
            seconds(wall),
            seconds(cpu),
            Entry::maybe((wall > 0.0).then(|| format!("{:.1} of {}", cpu / wall, cell.point.threads))),
            Entry::maybe(tiles.map(|tiles| format!("{:.2}", per_patch(cell, tiles.total() as f64)))),
            Entry::maybe(tiles.map(|tiles| tiles.label())),
            Entry::maybe(cell.output.as_ref()),
        ]);
    }
    table.trimmed()
}

fn stages(view: &View, cells: &[&Cell]) -> Table {
    let mut table = Table::new(["Slide", "Route", ">Plan", ">Read", ">Decode", ">Compose", ">Transfer"]);
    for (cell, shares) in cells.iter().filter_map(|cell| Some((cell, stage_shares(cell)?))) {
        table.row(
            [view.slide(cell), Entry::new(&cell.contender)]
                .into_iter()
                .chain(shares.map(|share| Entry::maybe((share > 0.0).then(|| percent(share))))),
        );
    }
    table
}

fn ledger(view: &View, cells: &[&Cell]) -> Table {
    let mut table = Table::new([
        "Slide",
        "Route",
        ">Compressed",
        ">Pixels in host memory",
        ">Host to device",
        ">Device to host",
    ]);
    for (cell, ledger) in cells.iter().filter_map(|cell| Some((cell, cell.bytes?))) {
        let totals = [ledger.compressed, ledger.host, ledger.host_to_device, ledger.device_to_host];
        let mut sizes = totals.map(|total| Entry::new(bytes(per_patch(cell, total as f64))));
        // OpenSlide does not say what it read.
        if ledger.compressed == 0 {
            sizes[0] = Entry::none();
        }
        table.row([view.slide(cell), Entry::new(&cell.contender)].into_iter().chain(sizes));
    }
    table
}

fn traffic(view: &View) -> Table {
    let mut table = Table::new([
        "Slide",
        "Route",
        ">Tiles",
        ">Compressed",
        ">Up: ledger",
        ">Up: CUPTI",
        ">Up: limit",
        ">Down: ledger",
        ">Down: CUPTI",
        ">Down: limit",
        "Gate",
    ]);
    let gates = view.results.gates.iter().filter(|gate| gate.kind == GateKind::Traffic);
    for (gate, traffic) in gates.filter_map(|gate| Some((gate, gate.traffic?))) {
        let size = |amount: u64| Entry::new(bytes(amount as f64));
        let mut entries = vec![
            Entry::new(view.place(&gate.fixture, &gate.machine)),
            Entry::maybe(gate.contender.as_ref()),
            Entry::new(number(traffic.tiles as f64)),
            size(traffic.ledger.compressed),
        ];
        // The upload limit is for GPU decoding. Pixels that were decoded on the host have to go up.
        let upload_limit = (traffic.ledger.host == 0).then(|| traffic.upload_limit());
        for (ledger, seen, limit) in [
            (traffic.ledger.host_to_device, traffic.host_to_device, upload_limit),
            (traffic.ledger.device_to_host, traffic.device_to_host, Some(traffic.download_limit())),
        ] {
            entries.extend([
                size(ledger),
                within(seen, limit),
                Entry::maybe(limit.map(|limit| bytes(limit as f64))).tone(Tone::Faint),
            ]);
        }
        entries.push(Entry::state(gate.status));
        table.row(entries);
    }
    table
}

fn within(used: u64, limit: Option<u64>) -> Entry {
    let entry = Entry::new(bytes(used as f64));
    if limit.is_some_and(|limit| used > limit) { entry.note("over").tone(Tone::Bad) } else { entry }
}

fn memory(view: &View) -> Table {
    let budget = view.results.trial.budget.kinds().map(|kind| kind.1);
    let mut table = Table::new(["Contender", "Workloads", ">Host", ">Pinned", ">Device"]);
    let mut cells: Vec<_> = view.results.cells.iter().filter(|cell| cell.memory.is_some()).collect();
    cells.sort_by_key(|cell| (cell.contender.role, &cell.contender, cell.point.workload.is_model()));
    for ((who, models), cells) in group(cells, |cell| (&cell.contender, cell.point.workload.is_model())) {
        let peaks = [0, 1, 2].map(|kind| {
            let used = cells.iter().filter_map(|cell| Some((cell.memory?.kinds()[kind].1?, cell)));
            used.max_by_key(|used| used.0).map_or_else(Entry::none, |(used, cell)| {
                let place =
                    if used > 0 { view.place(&cell.point.fixture, &cell.machine) } else { String::new() };
                within(used, budget[kind]).note(place)
            })
        });
        table.row(
            [Entry::new(who), Entry::new(if models { "models" } else { "reads" })].into_iter().chain(peaks),
        );
    }
    if !table.rows.is_empty() {
        let limits =
            budget.map(|limit| Entry::new(limit.map_or("no limit".to_owned(), |limit| bytes(limit as f64))));
        table.row([Entry::new("Budget"), Entry::default()].into_iter().chain(limits));
    }
    table
}
