//! The verdicts, and the five criteria behind each.

use slidegate_evidence::{FixtureRecord, Ruling, Standing};

use super::builder::Page;
use crate::digest::{self, Finding, NO_VERDICT};
use crate::table::{Entry, Table, Tone};
use crate::text::{count, markup};
use crate::view::View;

/// The criteria of this many verdicts start unfolded.
const MOST_OPEN: usize = 3;

pub fn findings(page: &mut Page, view: &View) {
    let results = view.results;
    page.section("verdicts", digest::findings_title(view));
    let mut out = String::new();
    for caution in digest::cautions(view) {
        out += &format!("<p class=\"notice open\">{}</p>\n", markup(&caution));
    }
    for sentence in crate::cohort::findings(view) {
        out += &format!("<p class=notice>{}</p>\n", markup(&sentence));
    }
    if view.verdicts.is_empty() && !view.has_cohorts() {
        out += &format!("<p class=notice>{NO_VERDICT}</p>\n");
    }
    for Finding { slides, verdict } in digest::findings(view) {
        let provisional =
            if verdict.provisional { "<small>provisional: no public slide</small>" } else { "" };
        let break_even = match verdict.break_even_batch {
            Some(batch) => format!(" The GPU decodes faster than the CPU from batch {batch} up."),
            None => String::new(),
        };
        out += &format!(
            "<div class=\"verdict {}\"><b>{}{provisional}</b><div><b>{}</b> through {}<p>{}{break_even}</p></div></div>\n",
            Tone::from(verdict.verdict).class(),
            verdict.verdict,
            markup(&slides),
            markup(&verdict.candidate()),
            markup(&verdict.reason)
        );
    }
    if results.archive.is_none() {
        let size = |fixture: &FixtureRecord| fixture.slides.unwrap_or(1);
        let timed: usize = results.fixtures.iter().filter(|fixture| fixture.timed.is_some()).map(size).sum();
        out +=
            &format!("<p>{}, {timed} timed.</p>\n", count(results.fixtures.iter().map(size).sum(), "slide"));
    }
    page.html(&format!("{out}<p>{}</p>\n", markup(&digest::tally(view))));
}

pub fn criteria(page: &mut Page, view: &View) {
    page.section("criteria", "The five criteria");
    page.topic(
        "",
        "All five must hold to accept. One that fails keeps the CPU. What was not measured (?) never passes.",
    );
    let mut verdicts: Vec<_> = view.verdicts.iter().collect();
    let telling = |verdict: &slidegate_evidence::Verdict| {
        verdict.decode.is_some() || verdict.verdict != Ruling::Undecided
    };
    verdicts.sort_by_key(|verdict| !telling(verdict));
    for (index, verdict) in verdicts.into_iter().enumerate() {
        let mut table = Table::new(["Criterion", "Standing", "Evidence"]);
        let mut marks = String::new();
        for (number, (title, finding)) in (1..).zip(verdict.criteria.all()) {
            table.row([
                Entry::new(format!("{number}. {title}")),
                Entry::state(finding.standing),
                Entry::new(&finding.evidence),
            ]);
            let mark = match finding.standing {
                Standing::Held => '✓',
                Standing::Failed => '✗',
                Standing::NotMeasured => '?',
            };
            marks += &format!(" <span class={}>{mark} {title}</span>", Tone::from(finding.standing).class());
        }
        let open = if index == 0 || (index < MOST_OPEN && telling(verdict)) { " open" } else { "" };
        let (format, candidate) = (markup(&verdict.format), markup(&verdict.candidate()));
        let title = format!("<b>{format} {}</b> through {candidate}", verdict.codec);
        page.html(&format!("<details{open}><summary>{title}{marks}</summary>{}</details>\n", table.html()));
    }
    page.topic(
        "Each model and core count",
        "End to end, against the best correct CPU contender, on the slide where the gain was least.",
    );
    page.table(&digest::models(&view.verdicts));
}
