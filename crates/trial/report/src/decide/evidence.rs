//! What goes into an ADR's block.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use slidegate_evidence::{Ruling, Verdict};

use super::blocks::{Block, BlockKind};
use super::report::Report;
use crate::findings;
use crate::policy;
use crate::table::{Entry, Table};
use crate::text::{group, list, markdown};
use crate::view::{hardware, speedup};

/// The start of a line that marks evidence as stale.
pub const STALE: &str = "> **Stale:**";

const ESCAPED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A block's status in a few words, and its Markdown.
pub fn render(block: &Block, reports: &[Report]) -> (String, String) {
    let of = |name: &String| {
        reports.iter().filter(|report| report.name().eq_ignore_ascii_case(name)).collect::<Vec<_>>()
    };
    let used: Vec<_> = block.experiments.iter().flat_map(of).collect();
    let missing: Vec<_> = block.experiments.iter().filter(|name| of(name).is_empty()).collect();
    let (status, mut parts) = match block.kind {
        BlockKind::DecidedBy => verdicts(block, &used, &missing),
        BlockKind::StorageWait => storage_wait(&used),
        BlockKind::StorageLimit => super::storage::storage_limit(&used),
    };
    let sources = used.iter().map(|report| {
        let machines = report
            .view
            .results
            .environments()
            .map(|machine| format!("{} ({})", hardware(machine), machine.date));
        let pending = if report.view.results.pending.is_empty() { "" } else { " The run is incomplete." };
        let (name, machines) = (markdown(report.name()), markdown(&machines.collect::<Vec<_>>().join("; ")));
        format!(
            "- [{name}](../reports/{}/index.html): {machines}.{pending}\n",
            utf8_percent_encode(report.folder, ESCAPED_IN_LINKS)
        )
    });
    let absent = missing.iter().map(|name| format!("- No full run of {} is in reports/.\n", markdown(name)));
    parts.push(format!("Evidence:\n\n{}", sources.chain(absent).collect::<String>()));
    for report in used.iter().filter(|report| !report.stale.is_empty()) {
        parts.push(format!(
            "{STALE} since reports/{} was made, {}.\n",
            markdown(report.folder),
            markdown(&report.stale.join(", and "))
        ));
    }
    (status, format!("\n{}\n", parts.join("\n")))
}

fn verdicts(block: &Block, used: &[&Report], missing: &[&String]) -> (String, Vec<String>) {
    let wanted = |verdict: &&Verdict| {
        block.route.is_none_or(|route| route.as_str() == verdict.route)
            && (block.decoder.is_none() || block.decoder == verdict.decoder)
            && (block.codecs.is_empty() || block.codecs.contains(&verdict.codec))
    };
    let of = |report| Report::verdicts(report).filter(|(_, verdict)| wanted(verdict));
    let verdicts: Vec<_> = used.iter().copied().flat_map(of).collect();

    let rules = policy::rules(verdicts.iter().copied());
    let mut parts: Vec<_> = rules
        .iter()
        .map(|rule| ((rule.verdict, rule.provisional), format!("{} {}", rule.format, rule.codec)))
        .collect();
    // An experiment with no slide of the block's codecs has nothing to decide, unless that goes for them all.
    let concerned = |report: &Report| {
        let mut codecs = report.view.results.fixtures.iter().filter_map(|fixture| fixture.codec);
        verdicts.is_empty() || block.codecs.is_empty() || codecs.any(|codec| block.codecs.contains(&codec))
    };
    let silent = used.iter().filter(|report| concerned(report) && of(report).next().is_none());
    let silent = silent.map(|report| report.name());
    let silent = silent.chain(missing.iter().map(|name| name.as_str()));
    parts.extend(silent.map(|name| ((Ruling::Undecided, false), format!("the {name} experiment"))));
    parts.sort_by_key(|part| part.0);
    let groups = group(parts, |part| part.0);
    let status = groups.iter().map(|((ruling, provisional), parts)| {
        let word = format!("{ruling}{}", if *provisional { " (provisional)" } else { "" });
        if groups.len() == 1 {
            word
        } else {
            format!("{word} for {}", list(parts.iter().map(|part| &part.1), usize::MAX))
        }
    });
    let status = status.collect::<Vec<_>>().join("; ");

    let mut table = Table::new([
        "Experiment",
        "Slides",
        "Route",
        "Verdict",
        ">Decode speed-up",
        ">Break-even batch",
        "Reason",
    ]);
    for (experiment, verdict) in &verdicts {
        table.row([
            Entry::new(experiment),
            Entry::new(format!("{} {}", verdict.format, verdict.codec)),
            if block.route.is_some() && block.decoder.is_some() {
                Entry::none()
            } else {
                Entry::new(verdict.candidate())
            },
            findings::ruling(verdict),
            verdict.decode.as_ref().map_or_else(Entry::none, speedup),
            Entry::maybe(verdict.break_even_batch),
            Entry::new(&verdict.reason),
        ]);
    }
    let tables = [table.trimmed(), findings::models(verdicts.iter().map(|&(_, verdict)| verdict))];
    let mut parts = vec![format!("**Status: {}**\n", markdown(&status))];
    parts.extend(tables.iter().filter(|table| !table.rows.is_empty()).map(Table::markdown));
    (status, parts)
}

fn storage_wait(used: &[&Report]) -> (String, Vec<String>) {
    let table = used.iter().map(|report| findings::storage_wait(&report.view)).reduce(|mut all, more| {
        all.rows.extend(more.rows);
        all
    });
    match table.filter(|table| !table.rows.is_empty()) {
        Some(table) => {
            let introduction =
                "Wait is the share of the route's thread time that went to reading the file.\n";
            ("storage wait measured".to_owned(), vec![introduction.to_owned(), table.markdown()])
        }
        None => (
            "storage wait not measured".to_owned(),
            vec!["The wait for storage has not been measured.\n".to_owned()],
        ),
    }
}
