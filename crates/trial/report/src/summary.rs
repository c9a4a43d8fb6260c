//! The short forms of a report: one for a pull request, and one for the terminal.

use slidegate_evidence::{Results, Status};

use crate::findings::{self, NO_VERDICT};
use crate::first_screen::{self, FirstScreen, KindLine};
use crate::table::{Entry, Table};
use crate::text::{group, list, markdown, plain, wrap};
use crate::view::{BATCH, CORES, READS, View, hardware};
use crate::{bars, charts, cohort, stock};

/// Lists are cut off after this many lines; the page has the rest.
const MOST: usize = 12;

/// With more kinds than this, the terminal leaves their reasons to the page.
const MOST_EXPLAINED: usize = 3;

struct Problem {
    title: String,
    detail: String,
}

struct ProblemList {
    heading: &'static str,
    problems: Vec<Problem>,
}

impl ProblemList {
    /// `None` if there is no problem. A long list is cut short.
    fn new(heading: &'static str, problems: impl Iterator<Item = Problem>) -> Option<Self> {
        let mut problems: Vec<_> = problems.collect();
        if problems.len() > MOST {
            let more = problems.split_off(MOST).len();
            problems.push(Problem { title: format!("and {more} more"), detail: "see the report".to_owned() });
        }
        (!problems.is_empty()).then_some(Self { heading, problems })
    }
}

fn failed_gates(view: &View) -> Option<ProblemList> {
    let gates = view.results.failed_gates().into_iter();
    let problems =
        gates.map(|gate| Problem { title: findings::gate_name(view, gate), detail: gate.detail.clone() });
    ProblemList::new("Failed gates", problems)
}

fn unreadable_files(view: &View) -> Option<ProblemList> {
    let files = view.results.archive.iter().flat_map(|archive| &archive.unreadable);
    let problems = files.map(|file| Problem { title: file.name.clone(), detail: file.reason.clone() });
    ProblemList::new("Files that cannot be read", problems)
}

/// The cells that were not measured and whose status is `wanted`.
fn cells_with(view: &View, wanted: impl Fn(Status) -> bool) -> impl Iterator<Item = Problem> {
    let groups = findings::unmeasured(view).into_iter().filter(move |cells| wanted(cells.status));
    groups.map(|cells| Problem { title: cells.title(view), detail: cells.reason.to_owned() })
}

fn unmeasured_cells(view: &View) -> Option<ProblemList> {
    ProblemList::new("Cells not measured", cells_with(view, |_| true))
}

/// The terminal gives these in full: a report on a team's slides withholds their reasons.
fn failed_cells(view: &View) -> Option<ProblemList> {
    ProblemList::new("Cells that failed", cells_with(view, |status| status == Status::Failed))
}

/// The contenders that have cells of any other status but `measured`, without the cells.
fn unmeasured_in_brief(view: &View) -> String {
    let cells =
        view.results.cells.iter().filter(|cell| !matches!(cell.status, Status::Measured | Status::Failed));
    let sentences = group(cells, |cell| cell.status).into_iter().map(|(status, cells)| {
        format!(" Some cells of {} are {status}.", list(cells.iter().map(|cell| &cell.contender), 6))
    });
    sentences.collect()
}

fn first_screen_in_markdown(view: &View) -> String {
    let screen = FirstScreen::new(view);
    let mut out = format!("**{}**\n\n", markdown(&screen.answer.join(" ")));
    for KindLine { slides, reader, figures, reason } in &screen.kinds {
        let (name, text) = (format!("{slides}: {reader}"), format!("{figures} {reason}"));
        out += &format!("- **{}.** {}\n", markdown(&name), markdown(text.trim_start()));
    }
    if !screen.python.is_empty() {
        out += &format!("\n```python\n{}\n```\n", screen.python.join("\n"));
    }
    if !first_screen::bars(view).is_empty() {
        out += &format!("\n![{}]({})\n", first_screen::bars_title(view), charts::RECOMMENDATION);
    }
    if !screen.left_out.is_empty() {
        out += &format!("\n> **Left out.** {}\n", markdown(&screen.left_out.join(" ")));
    }
    out
}

fn first_screen_in_terminal(view: &View) -> String {
    let screen = FirstScreen::new(view);
    let mut out = wrap(&screen.answer.join(" "), 0) + "\n";
    for KindLine { slides, reader, figures, reason } in &screen.kinds {
        out += &wrap(&format!("{slides}: {reader}"), 2);
        let has_room = figures.is_empty() || screen.kinds.len() <= MOST_EXPLAINED;
        out += &wrap(&format!("{figures} {}", if has_room { reason.as_str() } else { "" }), 6);
    }
    let plot = bars::text(&first_screen::bars(view));
    if !plot.is_empty() {
        out += &format!("\n{}\n{plot}", first_screen::bars_title(view));
    }
    if !screen.python.is_empty() {
        out += &format!("\n{}\n", screen.python.join("\n"));
    }
    if !screen.left_out.is_empty() {
        out += &format!("\n{}", wrap(&format!("Left out: {}", screen.left_out.join(" ")), 0));
    }
    out
}

pub(crate) fn for_pull_request(view: &View) -> String {
    let trial = &view.results.trial;
    let machines =
        view.results.environments().map(|machine| format!("{} ({})", hardware(machine), machine.date));
    let mut out = format!("## slidegate trial {}: {}\n\n", markdown(&trial.name), markdown(&trial.title));
    out += &first_screen_in_markdown(view);
    out += &format!(
        "\nRun on {}. {}\n\n### {}\n\n",
        markdown(&machines.collect::<Vec<_>>().join("; ")),
        findings::gate_counts(view),
        findings::section_title(view)
    );
    out.extend(findings::cautions(view).iter().map(|caution| format!("> {caution}\n\n")));

    let mut verdicts = Table::new(["Slides", "Route", "Verdict", "Reason"]);
    for findings::VerdictGroup { slides, verdict } in findings::verdict_groups(view) {
        verdicts.row([
            Entry::new(slides),
            Entry::new(verdict.candidate()),
            findings::ruling(verdict),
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
        ("Models", findings::models(&view.verdicts)),
        ("Share of the ceiling, and patches a second", findings::shares(view)),
        ("Patches decoded a second", rates),
    ];
    for (title, table) in
        [("The archive", stock::kinds(view))].into_iter().chain(cohort::tables(view)).chain(of_slides)
    {
        if !table.rows.is_empty() {
            out += &format!("\n### {title}\n\n{}", table.markdown());
        }
    }
    let lists = [failed_gates(view), unreadable_files(view), unmeasured_cells(view)];
    for ProblemList { heading, problems } in lists.into_iter().flatten() {
        out += &format!("\n### {heading}\n\n");
        for Problem { title, detail } in &problems {
            out += &format!("- **{}**: {}\n", markdown(title.trim()), markdown(detail));
        }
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
    let mut out = first_screen_in_terminal(&view);
    let lists = [failed_gates(&view), failed_cells(&view), unreadable_files(&view)];
    for ProblemList { heading, problems } in lists.into_iter().flatten() {
        out += &format!("\n{heading}\n");
        for Problem { title, detail } in &problems {
            out += &(wrap(title, 2) + &wrap(detail, 6));
        }
    }
    out += &format!("\n{}", wrap(&(findings::gate_counts(&view) + &unmeasured_in_brief(&view)), 0));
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
    for findings::VerdictGroup { slides, verdict } in findings::verdict_groups(&view) {
        let provisional = if verdict.provisional { ", provisional" } else { "" };
        out += &wrap(&format!("{}{provisional}: {} for {slides}", verdict.verdict, verdict.candidate()), 2);
        out += &wrap(&verdict.reason, 6);
    }
    out
}
