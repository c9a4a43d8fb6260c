//! The first screen, and the stock and the estimates behind it.

use anyhow::Result;
use slidegate_evidence::{Role, Status};

use super::builder::Page;
use crate::lead::{self, KindLine, Lead};
use crate::text::{count, group, list, markup};
use crate::view::{View, hardware};
use crate::{bars, charts, digest, stock};

/// What went wrong with our own routes, which nobody must miss.
fn faults(view: &View) -> String {
    let mut out = String::new();
    let failed = view.results.failed_gates();
    if !failed.is_empty() {
        let names = markup(&list(failed.iter().map(|gate| digest::gate_name(view, gate)), 2));
        let gates = count(failed.len(), "gate");
        out += &format!("<p class=\"notice bad\"><a href=\"#gates\">{gates} failed</a>: {names}.</p>\n");
    }
    let ours = view.results.cells.iter().filter(|cell| cell.contender.role != Role::Peer);
    let faulty = ours.filter(|cell| matches!(cell.status, Status::Failed | Status::WrongPixels));
    for (contender, cells) in group(faulty, |cell| &cell.contender) {
        let cells = markup(&format!("{} of {contender}", count(cells.len(), "cell")));
        out += &format!(
            "<p class=\"notice bad\"><a href=\"#unmeasured\">{cells}</a> failed or gave wrong pixels.</p>\n"
        );
    }
    out
}

fn kind(KindLine { slides, reader, figures, reason }: &KindLine) -> String {
    let [slides, reader, figures, reason] = [slides, reader, figures, reason].map(|text| markup(text));
    format!("<li><b>{slides}</b>: <code>{reader}</code><p>{figures} <span class=faint>{reason}</span></p>\n")
}

pub fn top(page: &mut Page, view: &View) -> Result<String> {
    let (trial, lead) = (&view.results.trial, Lead::new(view));
    let machines =
        view.results.environments().map(|machine| format!("{} · {}", hardware(machine), machine.date));
    let machines = markup(&machines.collect::<Vec<_>>().join("; "));
    let mut out = format!("<h1>{}</h1>\n", markup(&trial.title));
    out += &format!("<p class=faint>slidegate trial {} · {machines}</p>\n", markup(&trial.name));
    out += &faults(view);
    out += &format!("<p class=answer>{}</p>\n", markup(&lead.answer.join(" ")));

    out += "<div class=lead>\n<div>\n";
    if !lead.python.is_empty() {
        out += &format!(
            "<pre>{}</pre>\n",
            lead.python.iter().map(|line| markup(line)).collect::<Vec<_>>().join("\n")
        );
    }
    let (title, groups) = (lead::bars_title(view), lead::bars(view));
    if !groups.is_empty() {
        out += &page.image(charts::RECOMMENDATION, bars::png(&title, &groups)?, bars::WIDTH * 2 / 3, &title);
    }
    out += "</div>\n<div>\n<ul class=kinds>\n";
    out.extend(lead.kinds.iter().map(kind));
    out += "</ul>\n";
    if !lead.left_out.is_empty() {
        out += &format!("<p class=notice><b>Left out.</b> {}</p>\n", markup(&lead.left_out.join(" ")));
    }
    Ok(out + "</div>\n</div>\n")
}

pub fn sections(page: &mut Page, view: &View) {
    page.section("stock", "The archive");
    page.topic("", stock::KINDS_LEAD);
    page.table(&stock::kinds(view));
    page.topic("Files that cannot be read", "They decide nothing. The terminal says which is which.");
    page.table(&stock::unreadable(view));

    page.section("estimates", "What the recommended readers take");
    page.topic("", stock::ESTIMATES_LEAD);
    page.table(&stock::estimates(view));
}
