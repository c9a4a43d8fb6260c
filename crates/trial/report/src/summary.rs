//! The short forms of a report: one for a pull request, and one for the terminal.

use slidegate_evidence::{Results, Status};

use crate::cohort;
use crate::digest::{self, NO_VERDICT};
use crate::table::{Entry, Table};
use crate::text::{group, list, markdown, percent, plain, wrap};
use crate::view::{BATCH, CORES, READS, View, describe, hardware, workload};

/// Lists are cut off after this many lines; the page has the rest.
const MOST: usize = 12;

/// Headings, each with its lines: a title and the detail.
fn problems(view: &View) -> Vec<(&'static str, Vec<(String, String)>)> {
    let gates = view
        .results
        .failed_gates()
        .into_iter()
        .map(|gate| (digest::gate_name(view, gate), gate.detail.clone()));
    let cells =
        digest::unmeasured(view).into_iter().map(|cells| (cells.title(view), cells.reason.to_owned()));
    let mut lists =
        vec![("Failed gates", gates.collect::<Vec<_>>()), ("Cells not measured", cells.collect())];
    lists.retain(|list| !list.1.is_empty());
    for (_, lines) in lists.iter_mut().filter(|list| list.1.len() > MOST) {
        let more = lines.split_off(MOST).len();
        lines.push((format!("and {more} more"), "see the report".to_owned()));
    }
    lists
}

pub(crate) fn for_pull_request(view: &View) -> String {
    let trial = &view.results.trial;
    let machines =
        view.results.environments().map(|machine| format!("{} ({})", hardware(machine), machine.date));
    let mut out = format!("## slidegate trial {}: {}\n\n", markdown(&trial.name), markdown(&trial.title));
    out += &format!(
        "Run on {}. {}\n\n",
        markdown(&machines.collect::<Vec<_>>().join("; ")),
        digest::tally(view)
    );
    out.extend(digest::cautions(view).iter().map(|caution| format!("> {caution}\n\n")));

    let mut verdicts = Table::new(["Slides", "Route", "Verdict", "Reason"]);
    for digest::Finding { slides, verdict } in digest::findings(view) {
        verdicts.row([
            Entry::new(slides),
            Entry::new(verdict.candidate()),
            digest::ruling(verdict),
            Entry::new(&verdict.reason),
        ]);
    }
    out.extend(cohort::findings(view).iter().map(|sentence| format!("- {}\n", markdown(sentence))));
    if !verdicts.rows.is_empty() {
        out += &verdicts.markdown();
    } else if !view.has_cohorts() {
        out += &format!("{NO_VERDICT}\n");
    }
    let rates = view.pivot(&view.headline(), &[READS, BATCH, CORES]);
    let of_slides = [
        ("Models", digest::models(&view.verdicts)),
        ("Share of the ceiling, and patches a second", digest::shares(view)),
        ("Patches decoded a second", rates),
    ];
    for (title, table) in cohort::tables(view).into_iter().chain(of_slides) {
        if !table.rows.is_empty() {
            out += &format!("\n### {title}\n\n{}", table.markdown());
        }
    }
    for (heading, lines) in problems(view) {
        out += &format!("\n### {heading}\n\n");
        out.extend(
            lines
                .iter()
                .map(|(title, detail)| format!("- **{}**: {}\n", markdown(title.trim()), markdown(detail))),
        );
    }
    if !trial.commands.is_empty() {
        out += "\n### To reproduce\n\n";
        out.extend(trial.commands.iter().map(|command| format!("    {}\n", plain(command))));
    }
    out
}

/// What a trial prints at its end: headline rates, cells that were not measured, gates, and the verdicts.
pub fn closing_table(results: &Results) -> String {
    let view = View::new(results);
    let mut out = String::new();
    for (title, table) in cohort::tables(&view) {
        out += &format!("{title}\n{}\n", table.terminal());
    }
    for (case, rows) in group(view.headline(), |row| describe(&row.point)) {
        let mut table = Table::new(["Slide", "Contender", "Patches/s", "Speed-up"]);
        for row in rows {
            let cells = view.contenders.iter().filter_map(|who| view.cell(row, who));
            for (index, cell) in cells.filter(|cell| cell.status != Status::Unavailable).enumerate() {
                let gain = view.gain(cell);
                let over_openslide = if view.over_openslide(cell).is_some() { "over openslide" } else { "" };
                let gain = if gain == Entry::none() { Entry::default() } else { gain.note(over_openslide) };
                let slide = if index == 0 { view.slide(row) } else { Entry::default() };
                table.row([slide, Entry::new(&cell.contender), view.rate(cell), gain]);
            }
        }
        out += &format!("Rates: {}\n{}\n", plain(&case), table.terminal());
    }
    let mut table = Table::new(["Slide", "Model", "Cores", "Contender", "Patches/s", "Of the ceiling"]);
    for row in view.model_rows() {
        for (index, cell) in view.measured(&[row]).into_iter().enumerate() {
            let place = [view.slide(row), Entry::new(workload(&row.point)), Entry::new(row.point.threads)];
            let share = Entry::maybe(view.share(cell).map(|share| percent(share.median)));
            let place = place.map(|entry| if index == 0 { entry } else { Entry::default() });
            table.row(place.into_iter().chain([Entry::new(&cell.contender), view.rate(cell), share]));
        }
    }
    if !table.rows.is_empty() {
        out += &format!("Models\n{}\n", table.terminal());
    }
    for (heading, lines) in problems(&view) {
        out += &format!("{heading}\n");
        out.extend(lines.iter().map(|(title, detail)| wrap(title, 2) + &wrap(detail, 6)));
        out.push('\n');
    }
    out += &format!("{}\n", digest::tally(&view));
    out.extend(digest::cautions(&view).iter().map(|caution| wrap(caution, 0)));
    out.extend(cohort::findings(&view).iter().map(|sentence| wrap(sentence, 0)));
    if !view.verdicts.is_empty() {
        out += "\nVerdicts\n";
    } else if !view.has_cohorts() {
        out += &format!("{NO_VERDICT}\n");
    }
    for digest::Finding { slides, verdict } in digest::findings(&view) {
        let marks = list(
            [verdict.verdict.as_str()].into_iter().chain(verdict.provisional.then_some("provisional")),
            2,
        );
        out += &wrap(&format!("{marks}: {} for {slides}", verdict.candidate()), 2);
        out += &wrap(&verdict.reason, 6);
    }
    out
}
