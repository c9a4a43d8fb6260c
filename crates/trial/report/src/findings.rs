//! The findings that the page, the summary, the terminal and the ADRs all state, each worked out once.

use std::collections::BTreeSet;

use slidegate_evidence::{
    CEILING, Cell, Contender, DATALOADER, Gate, GateStatus, Role, Ruling, Status, Verdict, Workload,
    log_ratios, rate, ratio,
};

use crate::table::{Entry, Table};
use crate::text::{count, group, list, number, percent};
use crate::view::{View, describe, is_cold_random, speedup, times, workload};

/// Verdicts that say the same of one candidate.
pub struct VerdictGroup<'a> {
    /// Their formats and codecs.
    pub slides: String,
    pub verdict: &'a Verdict,
}

/// The verdicts, with those that rest on timings or are decided first.
pub fn verdict_groups<'a>(view: &'a View) -> Vec<VerdictGroup<'a>> {
    let same = |verdict: &&'a Verdict| {
        (verdict.candidate(), verdict.verdict, &verdict.reason, verdict.provisional, verdict.break_even_batch)
    };
    let groups = group(&view.verdicts, same).into_iter().map(|(_, verdicts)| {
        let formats = group(&verdicts, |verdict| &verdict.format).into_iter().map(|(format, verdicts)| {
            format!("{format} {}", list(verdicts.iter().map(|verdict| verdict.codec), usize::MAX))
        });
        VerdictGroup { slides: formats.collect::<Vec<_>>().join("; "), verdict: verdicts[0] }
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|same| same.verdict.verdict == Ruling::Undecided && same.verdict.decode.is_none());
    groups
}

pub fn ruling(verdict: &Verdict) -> Entry {
    Entry::state(verdict.verdict).note(if verdict.provisional { "provisional" } else { "" })
}

/// A trial on cohorts has findings, and no verdict.
pub fn section_title(view: &View) -> &'static str {
    if view.has_cohorts() { "Findings" } else { "Verdicts" }
}

pub const NO_VERDICT: &str =
    "There is no verdict: no GPU route was tried on a slide that our containers open.";

/// Why the timings give no verdict, if they give none.
pub fn cautions(view: &View) -> Vec<String> {
    let results = view.results;
    let mut cautions = Vec::new();
    let has_timings = !view.rows.is_empty();
    if has_timings && results.trial.quick {
        cautions.push("The timings of a quick run give no verdict.".to_owned());
    }
    if has_timings && results.environments().any(|machine| !machine.optimised) {
        cautions.push("The timings of an unoptimised build give no verdict.".to_owned());
    }
    cautions
}

/// How the gates came out, ours and the peers' apart.
pub fn gate_counts(view: &View) -> String {
    use GateStatus::{Disputed, Failed, Passed, Skipped};
    let of = |peers: bool| {
        let gates = || view.results.gates.iter().filter(|gate| gate.is_of_a_peer() == peers);
        let counts = [Passed, Failed, Disputed, Skipped]
            .map(|status| (gates().filter(|gate| gate.status == status).count(), status));
        list(
            counts.iter().filter(|of| of.0 > 0).map(|(amount, status)| format!("{amount} {status}")),
            usize::MAX,
        )
    };
    match (of(false).as_str(), of(true).as_str()) {
        ("", "") => "No gate was checked.".to_owned(),
        (ours, "") => format!("Gates: {ours}."),
        ("", peers) => format!("Peers' gates: {peers}."),
        (ours, peers) => format!("Gates: {ours}. Peers' gates: {peers}."),
    }
}

/// `pixels gate of tiff-cuda/nvimgcodec on a.svs`.
pub fn gate_name(view: &View, gate: &Gate) -> String {
    let whose = gate.contender.as_ref().map_or(String::new(), |contender| format!(" of {contender}"));
    format!("{} gate{whose} on {}", gate.kind, view.place(&gate.fixture, &gate.machine))
}

/// Cells of one contender that were not measured, for one reason.
pub struct Unmeasured<'a> {
    pub status: Status,
    pub reason: &'a str,
    pub cells: Vec<&'a Cell>,
}

impl Unmeasured<'_> {
    /// `tiff-cuda/nvimgcodec: 48 cells unavailable`. A fault also says where it was.
    pub fn title(&self, view: &View) -> String {
        let what =
            format!("{}: {} {}", self.cells[0].contender, count(self.cells.len(), "cell"), self.status);
        if self.status == Status::Unavailable {
            return what;
        }
        format!("{what} on {} ({})", self.slides(view), self.points())
    }

    pub fn slides(&self, view: &View) -> String {
        list(self.cells.iter().map(|cell| view.place(&cell.point.fixture, &cell.machine)), 6)
    }

    /// The whole point of one cell, or the workloads and batch sizes of several.
    pub fn points(&self) -> String {
        match self.cells.as_slice() {
            [only] => describe(&only.point),
            cells => format!(
                "{}; batch {}",
                list(cells.iter().map(|cell| workload(&cell.point)), 6),
                list(cells.iter().map(|cell| cell.point.batch).collect::<BTreeSet<_>>(), 6)
            ),
        }
    }
}

/// Our own faults come first.
pub fn unmeasured<'a>(view: &View<'a>) -> Vec<Unmeasured<'a>> {
    let cells = view.results.cells.iter().filter(|cell| cell.status != Status::Measured);
    let groups = group(cells, |cell| (&cell.contender, cell.status, cell.reason.as_deref()));
    let unmeasured = groups.into_iter().map(|((_, status, reason), cells)| Unmeasured {
        status,
        reason: reason.unwrap_or("no reason was recorded"),
        cells,
    });
    let mut unmeasured: Vec<_> = unmeasured.collect();
    unmeasured.sort_by_key(|group| {
        (group.cells[0].contender.role == Role::Peer, group.status == Status::Unavailable)
    });
    unmeasured
}

/// The result for each model and core count.
pub fn models<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Table {
    let mut table = Table::new(["Slides", "Model", ">Cores", ">Speed-up", "Worth it", "Evidence"]);
    // Where no model ran, the verdict's reason says why.
    let ran = |verdict: &&Verdict| verdict.models.iter().any(|model| model.speedup.is_some());
    for verdict in verdicts.into_iter().filter(ran) {
        for model in &verdict.models {
            table.row([
                Entry::new(format!("{} {}", verdict.format, verdict.codec)).note(verdict.candidate()),
                Entry::new(format!("{} {}", model.model, model.workload)),
                Entry::new(model.threads),
                model.speedup.as_ref().map_or_else(Entry::none, speedup),
                Entry::state(model.finding.standing),
                Entry::new(&model.finding.evidence),
            ]);
        }
    }
    table
}

/// Every contender's share of the ceiling, for each slide, model and core count.
pub fn shares<'a>(view: &View<'a>) -> Table {
    let rows = view.model_rows();
    let ran = |who: &&Contender| {
        let ran = |cell: &Cell| cell.status != Status::Unavailable;
        who.route != CEILING && rows.iter().any(|row| view.cell(row, who).is_some_and(ran))
    };
    let contenders: Vec<_> = view.contenders.iter().copied().filter(ran).collect();
    let head = ["Slide", "Model", ">Cores", ">Ceiling"].map(str::to_owned).into_iter();
    let head = head.chain(contenders.iter().map(|who| format!(">{who}")));
    let mut table = Table::new(head.chain([">Best route ÷ DataLoader".to_owned()]));
    let median = |cell: &Cell| rate(&cell.samples).map_or(0.0, |rate| rate.median);
    let share = |cell: &'a Cell| match view.share(cell) {
        Some(share) => Entry::new(percent(share.median)).note(number(median(cell))),
        None => view.rate(cell),
    };
    let over_dataloader = |row: &'a Cell| {
        let ours = view.measured(&[row]).into_iter().filter(|cell| cell.contender.role != Role::Peer);
        let (best, usual) =
            (ours.max_by(|a, b| median(a).total_cmp(&median(b)))?, view.route_beside(row, DATALOADER)?);
        let rounds = log_ratios(&best.samples, &usual.samples).len();
        Some(times(ratio(&best.samples, &usual.samples)?, rounds))
    };
    for row in rows {
        let mut entries = vec![
            view.slide(row),
            Entry::new(workload(&row.point)),
            Entry::new(row.point.threads),
            Entry::maybe(view.route_beside(row, CEILING).map(|ceiling| number(median(ceiling)))),
        ];
        entries.extend(contenders.iter().map(|who| view.cell(row, who).map_or_else(Entry::none, share)));
        entries.push(over_dataloader(row).unwrap_or_else(Entry::none));
        table.row(entries);
    }
    table.trimmed()
}

/// The share of a cell's thread time that each of plan, read, decode, compose and transfer took.
pub fn stage_shares(cell: &Cell) -> Option<[f64; 5]> {
    let stages = cell.stages?;
    let seconds = [stages.plan, stages.read, stages.decode, stages.compose, stages.transfer];
    let total: f64 = seconds.iter().sum();
    (total > 0.0).then(|| seconds.map(|stage| stage / total))
}

/// Time spent waiting for storage, warm and cold, for each slide and route that reports its stages.
pub fn storage_wait(view: &View) -> Table {
    let head = [
        "Slide",
        "Route",
        ">Batch",
        ">Cores",
        ">Warm: wait",
        ">Warm: patches/s",
        ">Cold: wait",
        ">Cold: patches/s",
    ];
    let mut table = Table::new(head);
    // OpenSlide reads inside its own calls, so it cannot tell the wait apart.
    let times_its_reads = |cell: &&Cell| cell.stages.is_some_and(|stages| stages.read > 0.0);
    let cold_rows = view.along(Workload::Decode, is_cold_random);
    for row in view.headline() {
        let same_slide =
            |cold: &&&Cell| cold.point.fixture == row.point.fixture && cold.machine == row.machine;
        let row =
            cold_rows.iter().filter(same_slide).find(|cold| is_cold_random(&cold.point)).unwrap_or(&row);
        let cells = view.measured(&view.sweep(row, |point, like| point.cache = like.cache));
        for (who, cells) in group(cells.into_iter().filter(times_its_reads), |cell| &cell.contender) {
            let mut entries = vec![
                view.slide(row),
                Entry::new(who),
                Entry::new(row.point.batch),
                Entry::new(row.point.threads),
            ];
            for cache in [slidegate_evidence::PageCache::Warm, slidegate_evidence::PageCache::Cold] {
                let cell = cells.iter().find(|cell| cell.point.cache == cache);
                entries.push(Entry::maybe(
                    cell.and_then(|cell| stage_shares(cell)).map(|shares| percent(shares[1])),
                ));
                entries.push(Entry::maybe(
                    cell.and_then(|cell| rate(&cell.samples)).map(|rate| number(rate.median)),
                ));
            }
            table.row(entries);
        }
    }
    table
}
