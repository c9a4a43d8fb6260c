//! Our routes against other people's readers, each at its best.

use slidegate_core::RouteName;
use slidegate_evidence::{Cell, Contender, Interval, Role, Status, Workload, rate, ratio};

use crate::table::{Entry, Table, Tone};
use crate::text::{list, number, range};
use crate::view::{View, times};

pub const INTRODUCTION: &str = "Each reader at its fastest batch size. A batch size at which a peer lost patches is left out; \
    one at which its pixels were only out of tolerance counts, with the error beside it. These ratios are not \
    paired, so their intervals run from one extreme of the two rates to the other.";

fn lost_patches(cell: &Cell) -> bool {
    cell.fidelity.as_ref().is_some_and(|fidelity| fidelity.lost_patches > 0)
}

fn fastest<'a>(cells: &[&'a Cell]) -> Option<(&'a Cell, Interval)> {
    let counts = |cell: &&&Cell| match cell.status {
        Status::Measured => !lost_patches(cell),
        Status::WrongPixels => {
            cell.contender.role == Role::Peer && cell.fidelity.is_some() && !lost_patches(cell)
        }
        _ => false,
    };
    let rated = cells.iter().filter(counts).filter_map(|cell| Some((*cell, rate(&cell.samples)?)));
    rated.max_by(|a, b| a.1.median.total_cmp(&b.1.median))
}

pub fn table(view: &View) -> Table {
    let is_ours = |who: &&&Contender| who.role != Role::Peer && who.route != RouteName::OpenSlide.as_str();
    let ours: Vec<_> = view.contenders.iter().filter(is_ours).collect();
    let head = ["Slide", "Peer", ">Best rate", ">At batch", "Pixels"].map(str::to_owned);
    let mut table = Table::new(head.into_iter().chain(ours.iter().map(|who| format!(">{who} ÷ peer"))));
    for row in view.headline() {
        let batches = view.batches(row);
        let sweep =
            |who: &Contender| batches.iter().filter_map(|row| view.cell(row, who)).collect::<Vec<_>>();
        for peer in view.contenders.iter().filter(|who| who.role == Role::Peer) {
            let cells = sweep(peer);
            if cells.iter().all(|cell| cell.samples.is_empty()) {
                continue;
            }
            let best = fastest(&cells);
            let lost =
                list(cells.iter().filter(|cell| lost_patches(cell)).map(|cell| cell.point.batch), usize::MAX);
            let pixels = match best.map(|best| (best.0.status, &best.0.fidelity)) {
                Some((Status::WrongPixels, Some(fidelity))) => {
                    Entry::new(format!("off by up to {}", fidelity.largest())).tone(Tone::Bad)
                }
                Some(_) => Entry::new("within tolerance"),
                None => Entry::new("no usable cell").tone(Tone::Bad),
            };
            let setting =
                best.map(|best| list(best.0.output.iter().chain(&best.0.setting), 2)).unwrap_or_default();
            let mut entries = vec![
                view.slide(row),
                Entry::new(peer).note(setting),
                best.map_or_else(Entry::none, |(cell, rate)| {
                    Entry::new(number(rate.median)).note(range(rate, cell.samples.len()))
                }),
                Entry::maybe(best.map(|best| best.0.point.batch)),
                pixels.note(if lost.is_empty() { lost } else { format!("lost patches at batch {lost}") }),
            ];
            entries.extend(ours.iter().map(|who| match (fastest(&sweep(who)), best) {
                (Some((cell, a)), Some((other, b))) => {
                    let ratio =
                        Interval { median: a.median / b.median, low: a.low / b.high, high: a.high / b.low };
                    times(ratio, cell.samples.len().min(other.samples.len()))
                        .note(format!("batch {}", cell.point.batch))
                }
                _ => Entry::none(),
            }));
            table.row(entries);
        }
    }
    table.trimmed()
}

pub const TILES_INTRODUCTION: &str = "Whole tiles a second, from pinned memory to planes on the device: our own decoder against \
    NVIDIA's C API for the codec, each at its best setting. Ratios pair the same rounds.";

pub fn tiles(view: &View) -> Table {
    let mut table = Table::new(["Slide", ">Batch", ">native", "Library", ">Its rate", ">native ÷ library"]);
    for row in view.along(Workload::Tiles, |point| point.batch) {
        let with_role =
            |role| view.analysis.beside(row).iter().copied().find(|cell| cell.contender.role == role);
        let (Some(ours), Some(theirs)) = (with_role(Role::Candidate), with_role(Role::Peer)) else {
            continue;
        };
        let rate = |cell| view.rate(cell).note(cell.setting.clone().unwrap_or_default());
        let right = [ours, theirs].iter().all(|cell| cell.status == Status::Measured);
        let gain = ratio(&ours.samples, &theirs.samples).filter(|_| right);
        table.row([
            view.slide(row),
            Entry::new(row.point.batch),
            rate(ours),
            Entry::new(&theirs.contender),
            rate(theirs),
            gain.map_or_else(Entry::none, |gain| times(gain, ours.samples.len().min(theirs.samples.len()))),
        ]);
    }
    table
}
