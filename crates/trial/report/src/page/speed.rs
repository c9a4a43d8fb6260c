//! Rates and speed-ups along each axis of the matrix, batch one, and the viewer.

use anyhow::Result;
use slidegate_evidence::{Cell, Role, Status, Workload, quantile, ratio};

use super::{builder::Page, peers};
use crate::table::{Entry, Table, Tone};
use crate::text::{count, number, percent};
use crate::view::{self, BATCH, CORES, READS, View, WORKLOAD, times};
use crate::{charts, findings};

pub fn sections(page: &mut Page, view: &View) -> Result<()> {
    let headline = view.headline();
    page.section("models", "Feeding a model");
    let introduction = "Each contender's share of the ceiling, which is the same model on batches that are already on the \
                device. Beside it are its patches a second, from the file to the model's output.";
    page.topic("", introduction);
    page.plot(view, charts::MODELS)?;
    page.table(&findings::shares(view));
    page.folded("With intervals and speed-ups", &view.pivot(&view.model_rows(), &[WORKLOAD, BATCH, CORES]));

    page.section("speed", "Speed");
    let rounds = view.measured(&headline).iter().map(|cell| cell.samples.len()).min().unwrap_or(0);
    let introduction = format!(
        "Patches a second, each of {0} × {0} pixels: the median of {1} or more, with its interval. Ratios pair the same rounds. \
         A speed-up is coloured only when it is beyond noise, and is over pinned-cpu unless it says otherwise.",
        view.results.trial.patch,
        count(rounds, "round")
    );
    page.topic("", &introduction);
    page.table(&view.pivot(&headline, &[READS, BATCH, CORES]));

    page.topic("By batch size", "The same reads and cores. Scales are logarithmic, and bars are intervals.");
    page.plot(view, charts::SPEEDUP)?;
    page.plot(view, charts::RATES)?;
    let batches: Vec<_> = headline.iter().flat_map(|row| view.batches(row)).collect();
    if batches.len() > headline.len() {
        page.table(&view.pivot(&batches, &[BATCH]));
    }
    page.topic(
        "Break-even",
        "The batch size from which the GPU route is faster beyond noise, at every larger size too.",
    );
    page.table(&break_even(view));

    page.topic(
        "Cold, contiguous and cached reads",
        "Cold reads start with the slide evicted from the page cache.",
    );
    let reads = view.along(Workload::Decode, |point| (point.tile_cache, point.access, point.cache));
    if reads.len() > headline.len() {
        page.table(&view.pivot(&reads, &[READS, BATCH, CORES]));
        page.folded("What the caches held", &caches(view, &reads));
    }
    page.topic("By host cores", "Every contender is confined to the same cores.");
    let cores = view.along(Workload::Decode, |point| point.threads);
    if cores.len() > headline.len() {
        page.plot(view, charts::CORES)?;
        page.table(&view.pivot(&cores, &[CORES, BATCH]));
    }
    page.topic("To a tensor", "Patches a second, resized, flipped, rotated and normalised to fp16 NCHW.");
    page.table(&view.pivot(&view.along(Workload::Tensor, |point| point.batch), &[BATCH, CORES]));
    page.topic(
        "Noise, and the whole matrix",
        "Noise is the baseline against a second process of itself, in the same rounds.",
    );
    page.folded("The baseline against itself", &noise(view));
    page.folded("Every timed cell", &view.pivot(&view.rows, &[WORKLOAD, READS, BATCH, CORES]));

    page.section("peers", "Peers");
    page.topic("", peers::INTRODUCTION);
    page.table(&peers::table(view));
    page.topic("Decoding alone", peers::TILES_INTRODUCTION);
    page.table(&peers::tiles(view));

    page.section("latency", "Batch one and the viewer");
    page.topic("Batch one", "Patches a second when each read asks for a single patch.");
    let mut single = view.along(Workload::Decode, |point| point.batch);
    single.retain(|row| row.point.batch == 1);
    page.table(&view.pivot(&single, &[CORES]));
    let introduction = "Milliseconds for one viewport to reach host memory, and to encode it. It takes no part in a verdict. \
                With fewer than 100 samples, p99 is the slowest of them.";
    page.topic("Viewer", introduction);
    page.table(&viewer(view));
    Ok(())
}

fn break_even(view: &View) -> Table {
    let mut table = Table::new(["Slide", "Route", ">Break-even batch", ">Noise"]);
    for row in view.headline() {
        let candidates = view.contenders.iter().filter(|who| who.role == Role::Candidate);
        for who in candidates {
            let sweep: Vec<_> = view.batches(row).into_iter().filter_map(|row| view.cell(row, who)).collect();
            let Some(last) = sweep.iter().rev().find_map(|cell| view.analysis.speedup(cell)) else {
                continue;
            };
            let batch = match (view.analysis.break_even(&sweep), last.pace) {
                (Some(batch), _) => Entry::new(batch),
                (None, slidegate_evidence::Pace::Unknown) => Entry::new("not known").tone(Tone::Faint),
                (None, _) => Entry::new(format!("none up to {}", row.point.batch)),
            };
            table.row([
                view.slide(row),
                Entry::new(who),
                batch,
                Entry::maybe(last.noise.map(|noise| percent(noise - 1.0))),
            ]);
        }
    }
    table
}

fn caches<'a>(view: &View<'a>, rows: &[&'a Cell]) -> Table {
    let mut table =
        Table::new(["Slide", "Reads", "Contender", ">In the page cache before a round", ">Tile cache hits"]);
    for cell in view.measured(rows) {
        let counts = cell.cache_hits_misses.filter(|counts| *counts != (0, 0));
        let hits = counts.map(|(hits, misses)| percent(hits as f64 / (hits as f64 + misses as f64)));
        let (reads, who) = (Entry::new(view::reads(&cell.point)), Entry::new(&cell.contender));
        table.row([
            view.slide(cell),
            reads,
            who,
            Entry::maybe(cell.resident.map(percent)),
            Entry::maybe(hits),
        ]);
    }
    table.trimmed()
}

fn noise(view: &View) -> Table {
    let mut table = Table::new(["Slide", "Case", "Baseline", ">Against itself", ">Noise"]);
    for again in view.results.noise.iter().filter(|cell| cell.status == Status::Measured) {
        let Some(paired) =
            view.analysis.original(again).and_then(|original| ratio(&again.samples, &original.samples))
        else {
            continue;
        };
        table.row([
            view.slide(again),
            Entry::new(view::describe(&again.point)),
            Entry::new(&again.contender),
            times(paired, again.samples.len()),
            Entry::maybe(view.analysis.noise(again).map(|noise| percent(noise - 1.0))),
        ]);
    }
    table
}

fn viewer(view: &View) -> Table {
    let head = [
        "Slide",
        "Contender",
        "Viewport",
        ">Cores",
        ">Read p50",
        ">Read p99",
        ">Samples",
        ">PNG p50",
        ">JPEG p50",
    ];
    let mut table = Table::new(head);
    let rows: Vec<_> =
        view.rows.iter().copied().filter(|row| row.point.workload == Workload::Viewer).collect();
    for cell in view.measured(&rows) {
        let Some(viewer) = &cell.viewer else { continue };
        let at = |times: &[f64], share| Entry::maybe(quantile(times, share).map(number));
        let export = |times: &[f64]| match times.len() {
            0 => Entry::none(),
            samples => at(times, 0.5).note(count(samples, "sample")),
        };
        table.row([
            view.slide(cell),
            Entry::new(&cell.contender).note(if cell.point.is_plain() {
                String::new()
            } else {
                view::reads(&cell.point)
            }),
            Entry::new(viewer.viewport),
            Entry::new(cell.point.threads),
            at(&viewer.read_ms, 0.5),
            at(&viewer.read_ms, 0.99),
            Entry::new(viewer.read_ms.len()),
            export(&viewer.png_ms),
            export(&viewer.jpeg_ms),
        ]);
    }
    table.trimmed()
}
