//! The verdicts, and the five criteria behind each.

use maud::{Markup, html};
use slidegate_evidence::{FixtureRecord, Ruling, Standing, Verdict};

use super::builder::Page;
use crate::findings::{self, NO_VERDICT, VerdictGroup};
use crate::table::{Entry, Table, Tone};
use crate::text::{count, plain};
use crate::view::View;

/// The criteria of this many verdicts start unfolded.
const MOST_OPEN: usize = 3;

fn verdict_box(VerdictGroup { slides, verdict }: &VerdictGroup) -> Markup {
    html! {
        div class={ "verdict " (Tone::from(verdict.verdict)) } {
            b {
                (verdict.verdict)
                @if verdict.provisional { small { "provisional: no public slide" } }
            }
            div {
                b { (plain(slides)) } " through " (plain(&verdict.candidate()))
                p {
                    (plain(&verdict.reason))
                    @if let Some(batch) = verdict.break_even_batch {
                        " The GPU decodes faster than the CPU from batch " (batch) " up."
                    }
                }
            }
        }
    }
}

pub fn findings(page: &mut Page, view: &View) {
    let results = view.results;
    let size = |fixture: &FixtureRecord| fixture.slides.unwrap_or(1);
    let slides = results.fixtures.iter().map(size).sum();
    let timed: usize = results.fixtures.iter().filter(|fixture| fixture.timed.is_some()).map(size).sum();
    page.section("verdicts", findings::section_title(view));
    page.add(html! {
        @for caution in findings::cautions(view) { p.notice.open { (plain(&caution)) } "\n" }
        @for sentence in crate::cohort::findings(view) { p.notice { (plain(&sentence)) } "\n" }
        @if view.verdicts.is_empty() && !view.has_cohorts() { p.notice { (NO_VERDICT) } "\n" }
        @for same in findings::verdict_groups(view) { (verdict_box(&same)) "\n" }
        @if results.archive.is_none() { p { (count(slides, "slide")) ", " (timed) " timed." } }
        p { (plain(&findings::gate_counts(view))) }
    });
}

fn mark(standing: Standing) -> char {
    match standing {
        Standing::Held => '✓',
        Standing::Failed => '✗',
        Standing::NotMeasured => '?',
    }
}

fn criteria_of(verdict: &Verdict, is_open: bool) -> Markup {
    let mut table = Table::new(["Criterion", "Standing", "Evidence"]);
    for (number, (title, finding)) in (1..).zip(verdict.criteria.all()) {
        table.row([
            Entry::new(format!("{number}. {title}")),
            Entry::state(finding.standing),
            Entry::new(&finding.evidence),
        ]);
    }
    html! {
        details open[is_open] {
            summary {
                b { (plain(&verdict.format)) " " (verdict.codec) } " through " (plain(&verdict.candidate()))
                @for (title, finding) in verdict.criteria.all() {
                    " " span class=(Tone::from(finding.standing)) { (mark(finding.standing)) " " (title) }
                }
            }
            (table.html())
        }
    }
}

pub fn criteria(page: &mut Page, view: &View) {
    page.section("criteria", "The five criteria");
    page.topic(
        "",
        "All five must hold to accept. One that fails keeps the CPU. What was not measured (?) never passes.",
    );
    let mut verdicts: Vec<_> = view.verdicts.iter().collect();
    let is_timed_or_decided =
        |verdict: &Verdict| verdict.decode.is_some() || verdict.verdict != Ruling::Undecided;
    verdicts.sort_by_key(|verdict| !is_timed_or_decided(verdict));
    for (index, verdict) in verdicts.into_iter().enumerate() {
        page.add(criteria_of(verdict, index == 0 || (index < MOST_OPEN && is_timed_or_decided(verdict))));
    }
    page.topic(
        "Each model and core count",
        "End to end, against the best correct CPU contender, on the slide where the gain was least.",
    );
    page.table(&findings::models(&view.verdicts));
}
