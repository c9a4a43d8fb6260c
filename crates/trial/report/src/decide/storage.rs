//! An ADR's `storage-limit` block: whether storage is what holds a GPU decoder back.

use slidegate_evidence::{Role, Storage};

use super::report::Report;
use crate::storage::StorageComparison;
use crate::table::{Entry, Table};
use crate::text::percent;
use crate::view::source;

/// A share above this is most of the time.
const MOST: f64 = 0.5;
/// Fetching that keeps this share of its cores busy is held back by the host, and not by the storage.
const HOST_BOUND: f64 = 0.9;

const INTRODUCTION: &str = "A decoder that reaches half of the `fetch` limit spends half of its time on what fetching alone \
    takes. Where fetching alone keeps its cores busy, the storage could deliver more than the host takes.\n";

/// The highest value of a figure, held against the threshold from which a condition holds.
fn condition(name: &str, highest: Option<f64>, threshold: f64, figure: &str) -> String {
    match highest {
        Some(share) => {
            let outcome = if share > threshold { "holds" } else { "does not hold" };
            format!(
                "- {name}: **{outcome}**. {figure} up to {}, against {}.\n",
                percent(share),
                percent(threshold)
            )
        }
        None => format!("- {name}: **not measured**.\n"),
    }
}

/// The block's status in a few words, and its paragraphs.
pub fn storage_limit(used: &[&Report]) -> (String, Vec<String>) {
    let mut table = Table::new([
        "Reads",
        ">Cores",
        "Storage",
        "Decoder",
        ">Of the limit",
        ">Cores that fetching alone fills",
    ]);
    let (mut warm, mut cold) = (Vec::new(), Vec::new());
    for comparison in used.iter().flat_map(|report| StorageComparison::all(&report.view)) {
        let (cell, point) = (comparison.cell, &comparison.cell.point);
        let Some(share) = comparison.share_of_limit().filter(|_| cell.contender.role == Role::Candidate)
        else {
            continue;
        };
        let filled =
            comparison.limit.and_then(|limit| limit.busy_cores()).map(|busy| busy / point.threads as f64);
        if point.storage == Storage::Local {
            warm.push(share)
        } else {
            cold.extend(filled)
        }
        table.row([
            Entry::new(point.access),
            Entry::new(point.threads),
            Entry::new(source(point)),
            Entry::new(&cell.contender),
            Entry::new(percent(share)),
            Entry::maybe(filled.map(percent)),
        ]);
    }
    if table.rows.is_empty() {
        let text = "No GPU decoder has been measured beside the storage's limit.\n";
        return ("storage limit not measured".to_owned(), vec![text.to_owned()]);
    }
    let (warm, cold) = (warm.into_iter().reduce(f64::max), cold.into_iter().reduce(f64::max));
    let holds = warm.is_some_and(|share| share > MOST) || cold.is_some_and(|share| share > HOST_BOUND);
    let conditions = condition("Storage takes most of the time on warm slides", warm, MOST, "Its share is")
        + &condition(
            "Cold storage delivers more than the host takes",
            cold,
            HOST_BOUND,
            "Fetching alone fills the cores",
        );
    let status =
        if holds { "storage limits a GPU decoder" } else { "storage was not seen to limit a GPU decoder" };
    (status.to_owned(), vec![conditions, INTRODUCTION.to_owned(), table.markdown()])
}
