//! The tables of an archive's stock, and of every estimate behind the recommendations.

use slidegate_evidence::Cost;

use crate::first_screen::kind_name;
use crate::table::{Entry, Table};
use crate::text::{bytes, duration, list, number};
use crate::view::{View, describe};

pub const KINDS_INTRODUCTION: &str = "Every slide was opened, and its last stored tile decoded. The patches of tissue are \
    estimated from the slides that were surveyed.";
pub const ESTIMATES_INTRODUCTION: &str = "Each case in which the recommended reader was timed, from the one where it \
    gains least. The baseline ran in the same rounds.";

pub fn kinds(view: &View) -> Table {
    let head = ["Format", "Codec", ">Slides", ">Size", "Microns a pixel (slides)", ">Surveyed", ">Patches"];
    let mut table = Table::new(head);
    for kind in view.results.archive.iter().flat_map(|archive| &archive.kinds) {
        let scales = kind.scales.iter().map(|scale| {
            let mpp = scale.mpp.map_or("unknown".to_owned(), |mpp| format!("{mpp:.2}"));
            format!("{mpp} ({})", number(scale.slides as f64))
        });
        table.row([
            Entry::new(&kind.format),
            Entry::maybe(kind.codec),
            Entry::new(number(kind.slides as f64)),
            Entry::new(bytes(kind.bytes as f64)),
            Entry::new(list(scales, 8)),
            Entry::new(kind.surveyed),
            Entry::new(number(kind.patches as f64)),
        ]);
    }
    table
}

pub fn unreadable(view: &View) -> Table {
    let mut table = Table::new(["File", "Reason"]);
    for file in view.results.archive.iter().flat_map(|archive| &archive.unreadable) {
        table.row([Entry::new(&file.name), Entry::new(&file.reason)]);
    }
    table
}

pub fn estimates(view: &View) -> Table {
    let head =
        ["Slides", "Case", ">Patches/s", ">Time", ">Cores busy", "Limit", ">Baseline's time", ">Its cores"];
    let mut table = Table::new(head);
    let cores = |cost: &Cost| format!("{:.1}", cost.cores);
    for recommendation in &view.recommendations {
        for estimate in &recommendation.estimates {
            let (ours, baseline) = (&estimate.recommended, estimate.baseline.as_ref());
            table.row([
                Entry::new(kind_name(recommendation)).note(&ours.reader),
                Entry::new(describe(&estimate.point)).note(&estimate.point.fixture),
                Entry::new(number(ours.patches_per_s)),
                Entry::new(duration(ours.hours)),
                Entry::new(cores(ours)),
                Entry::new(estimate.limit),
                baseline.map_or_else(Entry::none, |cost| Entry::new(duration(cost.hours)).note(&cost.reader)),
                Entry::maybe(baseline.map(cores)),
            ]);
        }
    }
    table.trimmed()
}
