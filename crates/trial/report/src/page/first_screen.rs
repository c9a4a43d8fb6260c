//! The first screen, and the stock and the estimates behind it.

use anyhow::Result;
use maud::{Markup, html};
use slidegate_evidence::{Role, Status};

use super::builder::{Page, preformatted};
use crate::first_screen::{self, FirstScreen, KindLine};
use crate::text::{count, group, list, plain};
use crate::view::{View, hardware};
use crate::{bars, charts, findings, stock};

/// What went wrong with our own routes, which nobody must miss.
fn faults(view: &View) -> Markup {
    let failed = view.results.failed_gates();
    let names = list(failed.iter().map(|gate| findings::gate_name(view, gate)), 2);
    let ours = view.results.cells.iter().filter(|cell| cell.contender.role != Role::Peer);
    let faulty = ours.filter(|cell| matches!(cell.status, Status::Failed | Status::WrongPixels));
    html! {
        @if !failed.is_empty() {
            p.notice.bad { a href="#gates" { (count(failed.len(), "gate")) " failed" } ": " (plain(&names)) "." }
        }
        @for (contender, cells) in group(faulty, |cell| &cell.contender) {
            p.notice.bad {
                a href="#unmeasured" { (count(cells.len(), "cell")) " of " (plain(&contender.to_string())) }
                " failed or gave wrong pixels."
            }
        }
    }
}

fn kind(KindLine { slides, reader, figures, reason }: &KindLine) -> Markup {
    html! {
        li {
            b { (plain(slides)) } ": " code { (plain(reader)) }
            p { (plain(figures)) " " span.faint { (plain(reason)) } }
        }
    }
}

pub fn top(page: &mut Page, view: &View) -> Result<Markup> {
    let (trial, screen) = (&view.results.trial, FirstScreen::new(view));
    let machines =
        view.results.environments().map(|machine| format!("{} · {}", hardware(machine), machine.date));
    let machines = machines.collect::<Vec<_>>().join("; ");
    let (title, groups) = (first_screen::bars_title(view), first_screen::bars(view));
    Ok(html! {
        h1 { (plain(&trial.title)) } "\n"
        p.faint { "slidegate trial " (plain(&trial.name)) " · " (plain(&machines)) } "\n"
        (faults(view))
        p.answer { (plain(&screen.answer.join(" "))) } "\n"
        div.lead {
            div {
                @if !screen.python.is_empty() { (preformatted(&screen.python)) }
                @if !groups.is_empty() {
                    (page.image(charts::RECOMMENDATION, bars::png(&title, &groups)?, bars::WIDTH * 2 / 3, &title))
                }
            }
            div {
                ul.kinds { @for line in &screen.kinds { "\n" (kind(line)) } }
                @if !screen.left_out.is_empty() {
                    p.notice { b { "Left out." } " " (plain(&screen.left_out.join(" "))) }
                }
            }
        }
    })
}

pub fn sections(page: &mut Page, view: &View) {
    page.section("stock", "The archive");
    page.topic("", stock::KINDS_INTRODUCTION);
    page.table(&stock::kinds(view));
    page.topic("Files that cannot be read", "They decide nothing. The terminal says which is which.");
    page.table(&stock::unreadable(view));

    page.section("estimates", "What the recommended readers take");
    page.topic("", stock::ESTIMATES_INTRODUCTION);
    page.table(&stock::estimates(view));
}
