//! The short forms of a report: one for a pull request, and one for the terminal.

use slidegate_evidence::{Results, Status};

use crate::digest::{self, NO_VERDICT};
use crate::lead::{self, KindLine, Lead};
use crate::table::{Entry, Table};
use crate::text::{list, markdown, plain, wrap};
use crate::view::{BATCH, CORES, READS, View, hardware};
use crate::{bars, charts, cohort, stock};

/// Lists are cut off after this many lines; the page has the rest.
const MOST: usize = 12;

/// With more kinds than this, the terminal leaves their reasons to the page.
const MOST_EXPLAINED: usize = 3;

/// A heading, and its lines: a title and the detail.
type Problems = (&'static str, Vec<(String, String)>);

fn cut_short(mut lists: Vec<Problems>) -> Vec<Problems> {
    lists.retain(|list| !list.1.is_empty());
    for (_, lines) in lists.iter_mut().filter(|list| list.1.len() > MOST) {
        let more = lines.split_off(MOST).len();
        lines.push((format!("and {more} more"), "see the report".to_owned()));
    }
    lists
}

fn failed_gates(view: &View) -> Problems {
    let gates = view.results.failed_gates().into_iter();
    ("Failed gates", gates.map(|gate| (digest::gate_name(view, gate), gate.detail.clone())).collect())
}

fn unreadable_files(view: &View) -> Problems {
    let files = view.results.archive.iter().flat_map(|archive| &archive.unreadable);
    ("Files that cannot be read", files.map(|file| (file.name.clone(), file.reason.clone())).collect())
}

/// The cells that were not measured and whose status is `wanted`.
fn cells_with(view: &View, wanted: impl Fn(Status) -> bool) -> Vec<(String, String)> {
    let groups = digest::unmeasured(view).into_iter().filter(|cells| wanted(cells.status));
    groups.map(|cells| (cells.title(view), cells.reason.to_owned())).collect()
}

fn unmeasured_cells(view: &View) -> Problems {
    ("Cells not measured", cells_with(view, |_| true))
}

/// The terminal gives these in full: a report on a team's slides withholds their reasons.
fn failed_cells(view: &View) -> Problems {
    ("Cells that failed", cells_with(view, |status| status != Status::Unavailable))
}

/// The contenders that could not run here, without their cells.
fn unavailable_in_brief(view: &View) -> String {
    let cells = view.results.cells.iter().filter(|cell| cell.status == Status::Unavailable);
    match list(cells.map(|cell| &cell.contender), 6) {
        names if names.is_empty() => names,
        names => format!(" Some cells of {names} are unavailable."),
    }
}

fn lead_in_markdown(view: &View) -> String {
    let lead = Lead::new(view);
    let mut out = format!("**{}**\n\n", markdown(&lead.answer.join(" ")));
    for KindLine { slides, reader, figures, reason } in &lead.kinds {
        let (name, text) = (format!("{slides}: {reader}"), format!("{figures} {reason}"));
        out += &format!("- **{}.** {}\n", markdown(&name), markdown(text.trim_start()));
    }
    if !lead.python.is_empty() {
        out += &format!("\n```python\n{}\n```\n", lead.python.join("\n"));
    }
    if !lead::bars(view).is_empty() {
        out += &format!("\n![{}]({})\n", lead::bars_title(view), charts::RECOMMENDATION);
    }
    if !lead.left_out.is_empty() {
        out += &format!("\n> **Left out.** {}\n", markdown(&lead.left_out.join(" ")));
    }
    out
}

fn lead_in_terminal(view: &View) -> String {
    let lead = Lead::new(view);
    let mut out = wrap(&lead.answer.join(" "), 0) + "\n";
    for KindLine { slides, reader, figures, reason } in &lead.kinds {
        out += &wrap(&format!("{slides}: {reader}"), 2);
        let has_room = figures.is_empty() || lead.kinds.len() <= MOST_EXPLAINED;
        out += &wrap(&format!("{figures} {}", if has_room { reason.as_str() } else { "" }), 6);
    }
    let plot = bars::text(&lead::bars(view));
    if !plot.is_empty() {
        out += &format!("\n{}\n{plot}", lead::bars_title(view));
    }
    if !lead.python.is_empty() {
        out += &format!("\n{}\n", lead.python.join("\n"));
    }
    if !lead.left_out.is_empty() {
        out += &format!("\n{}", wrap(&format!("Left out: {}", lead.left_out.join(" ")), 0));
    }
    out
}

pub(crate) fn for_pull_request(view: &View) -> String {
    let trial = &view.results.trial;
    let machines =
        view.results.environments().map(|machine| format!("{} ({})", hardware(machine), machine.date));
    let mut out = format!("## slidegate trial {}: {}\n\n", markdown(&trial.name), markdown(&trial.title));
    out += &lead_in_markdown(view);
    out += &format!(
        "\nRun on {}. {}\n\n### {}\n\n",
        markdown(&machines.collect::<Vec<_>>().join("; ")),
        digest::tally(view),
        digest::findings_title(view)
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
    for (title, table) in
        [("The archive", stock::kinds(view))].into_iter().chain(cohort::tables(view)).chain(of_slides)
    {
        if !table.rows.is_empty() {
            out += &format!("\n### {title}\n\n{}", table.markdown());
        }
    }
    for (heading, lines) in
        cut_short(vec![failed_gates(view), unreadable_files(view), unmeasured_cells(view)])
    {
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

/// What a trial prints at its end: the recommendations, what failed, and the verdicts or a generated cohort's rates.
pub fn closing_table(results: &Results) -> String {
    let view = View::new(results);
    let mut out = lead_in_terminal(&view);
    for (heading, lines) in cut_short(vec![failed_gates(&view), failed_cells(&view), unreadable_files(&view)])
    {
        out += &format!("\n{heading}\n");
        out.extend(lines.iter().map(|(title, detail)| wrap(title, 2) + &wrap(detail, 6)));
    }
    out += &format!("\n{}", wrap(&(digest::tally(&view) + &unavailable_in_brief(&view)), 0));
    if results.archive.is_some() {
        return out;
    }
    for (title, table) in cohort::tables(&view) {
        out += &format!("\n{title}\n{}", table.terminal());
    }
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
