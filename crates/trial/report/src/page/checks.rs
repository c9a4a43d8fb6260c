//! Correctness: gates, errors, pictures, route selection, and the cells that were not measured.

use std::collections::BTreeSet;

use anyhow::Result;
use maud::html;
use slidegate_evidence::{Gate, GateStatus};

use super::builder::Page;
use crate::table::{Entry, Table, Tone};
use crate::text::{count, group, list, number, percent, plain};
use crate::view::View;
use crate::{charts, findings};

pub fn sections(page: &mut Page, view: &View) -> Result<()> {
    page.section("gates", "Gates");
    page.topic("", "Slides that passed each check. A skipped gate is not a pass, and a peer's failure does not fail the run.");
    page.table(&overview(view));
    let gates = &view.results.gates;
    let with_status = |status| gates.iter().filter(move |gate| gate.status == status);
    page.topic("Failed", "");
    page.table(&details(view, with_status(GateStatus::Failed).filter(|gate| !gate.is_of_a_peer())));
    page.topic("Failed by peers", "");
    page.table(&details(view, with_status(GateStatus::Failed).filter(|gate| gate.is_of_a_peer())));
    page.topic("Disputed", "");
    page.table(&details(view, with_status(GateStatus::Disputed)));
    page.topic("Skipped", "");
    page.table(&details(view, with_status(GateStatus::Skipped)));
    page.topic("", "");
    page.folded("Every gate", &every_gate(view));

    page.section("pixels", "Pixels");
    page.topic("", "Distance from the oracle in one channel, over the gates and the timed decodes. A codec that every contender read exactly has no histogram.");
    page.table(&errors(view));
    page.plot(view, charts::ERRORS)?;
    for picture in &view.results.pictures {
        page.topic(&picture.fixture, &picture.caption);
        page.add(html! {
            div.panels {
                @for (label, png) in &picture.panels {
                    figure {
                        img alt=(plain(label)) src={ "data:image/png;base64," (plain(png)) };
                        figcaption { (plain(label)) }
                    }
                }
            }
        });
    }

    page.section("fallback", "Selection and fallback");
    page.topic("", "What automatic selection chose, and why it passed over each other route.");
    page.table(&selections(view));

    page.section("unmeasured", "Cells not measured");
    page.table(&unmeasured(view));
    Ok(())
}

/// Such as `3 of 5`, with a note for each other status and the colour of the worst.
fn passes(statuses: &[GateStatus]) -> Entry {
    if statuses.is_empty() {
        return Entry::none();
    }
    let with = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
    let mut entry =
        Entry::new(format!("{} of {}", with(GateStatus::Passed), statuses.len())).tone(Tone::Good);
    for status in [GateStatus::Skipped, GateStatus::Disputed, GateStatus::Failed] {
        if with(status) > 0 {
            entry = entry.note(format!("{} {status}", with(status))).tone(status);
        }
    }
    entry
}

fn overview(view: &View) -> Table {
    let gates = &view.results.gates;
    let kinds: BTreeSet<_> = gates.iter().map(|gate| gate.kind).collect();
    let mut table =
        Table::new(["Checked".to_owned()].into_iter().chain(kinds.iter().map(|kind| format!(">{kind}"))));
    for who in [None].into_iter().chain(view.contenders.iter().copied().map(Some)) {
        let theirs: Vec<_> = gates.iter().filter(|gate| gate.contender.as_ref() == who).collect();
        if theirs.is_empty() {
            continue;
        }
        let mut row = vec![Entry::new(who.map_or("The slides".to_owned(), ToString::to_string))];
        for &kind in &kinds {
            let statuses: Vec<_> =
                theirs.iter().filter(|gate| gate.kind == kind).map(|gate| gate.status).collect();
            row.push(passes(&statuses));
        }
        table.row(row);
    }
    table
}

fn details<'a>(view: &View, gates: impl Iterator<Item = &'a Gate>) -> Table {
    let mut table = Table::new(["Contender", "Gate", "Slides", "Detail"]);
    let mut groups = group(gates, |gate| (&gate.contender, &gate.detail));
    groups.sort_by_key(|group| group.0.0);
    for ((who, detail), gates) in groups {
        table.row([
            Entry::maybe(who.as_ref()),
            Entry::new(list(gates.iter().map(|gate| gate.kind), usize::MAX)),
            Entry::new(list(gates.iter().map(|gate| view.place(&gate.fixture, &gate.machine)), 3)),
            Entry::new(detail),
        ]);
    }
    table
}

fn every_gate(view: &View) -> Table {
    let mut table = Table::new(["Slide", "Gate", "Contender", "Status", "Detail"]);
    for (slide, gates) in group(&view.results.gates, |gate| view.place(&gate.fixture, &gate.machine)) {
        for gate in gates {
            let who = Entry::maybe(gate.contender.as_ref());
            table.row([
                Entry::new(&slide),
                Entry::new(gate.kind),
                who,
                Entry::state(gate.status),
                Entry::new(&gate.detail),
            ]);
        }
    }
    table
}

fn errors(view: &View) -> Table {
    let head = [
        "Codec",
        "Contender",
        ">Patches",
        ">Samples that differ",
        ">Largest error",
        ">Allowed",
        ">Lost patches",
        "Tolerance",
    ];
    let mut table = Table::new(head);
    for errors in charts::pixel_errors(view) {
        let all = &errors.comparisons;
        let sum =
            |of: fn(&slidegate_evidence::Fidelity) -> u64| all.iter().map(|one| of(one) as f64).sum::<f64>();
        let allowed: BTreeSet<_> = all.iter().map(|one| one.tolerance.largest).collect();
        let holds = all.iter().all(|one| one.holds());
        table.row([
            Entry::new(errors.codec),
            Entry::new(errors.contender),
            Entry::new(number(sum(|one| one.patches))),
            Entry::new(percent(errors.share(1..=255))),
            Entry::maybe(all.iter().map(|one| one.largest()).max()),
            Entry::new(list(allowed, usize::MAX)),
            Entry::new(number(sum(|one| one.lost_patches))),
            if holds { Entry::new("within").tone(Tone::Good) } else { Entry::new("out").tone(Tone::Bad) },
        ]);
    }
    table
}

fn selections(view: &View) -> Table {
    let mut table = Table::new(["Slides", "GPU", "Chosen", "Passed over"]);
    let mut groups = group(&view.results.selections, |one| (one.gpu_hidden, &one.chosen, &one.rejected));
    groups.sort_by_key(|group| group.0.0);
    for ((hidden, chosen, rejected), selections) in groups {
        let reasons: Vec<_> = rejected
            .iter()
            .map(|(route, reason)| format!("{route}: {}.", reason.trim_end_matches('.')))
            .collect();
        let names = list(selections.iter().map(|one| &one.fixture), usize::MAX);
        table.row([
            if selections.len() > 2 {
                Entry::new(count(selections.len(), "slide")).note(names)
            } else {
                Entry::new(names)
            },
            Entry::new(if hidden { "hidden" } else { "as found" }),
            chosen.as_ref().map_or_else(|| Entry::new("refused").tone(Tone::Open), Entry::new),
            Entry::maybe((!reasons.is_empty()).then(|| reasons.join(" "))),
        ]);
    }
    table
}

fn unmeasured(view: &View) -> Table {
    let mut table = Table::new(["Contender", "Status", ">Cells", "Reason"]);
    for unmeasured in findings::unmeasured(view) {
        let cells = &unmeasured.cells;
        let reason = Entry::new(unmeasured.reason).note(unmeasured.slides(view)).note(unmeasured.points());
        table.row([
            Entry::new(&cells[0].contender),
            Entry::state(unmeasured.status),
            Entry::new(cells.len()),
            reason,
        ]);
    }
    table
}
