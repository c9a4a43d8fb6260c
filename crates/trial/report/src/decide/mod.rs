//! Writing the verdicts of the committed reports into the ADRs and the policy file, or checking them.

mod blocks;
mod evidence;
mod report;
mod storage;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use slidegate_evidence::{Results, write_atomically};

use self::report::Report;
use crate::policy;
use crate::text::plain;
use crate::view::View;

/// What this build would measure with. Evidence from anything else is stale.
#[derive(Clone, Debug, Default)]
pub struct CurrentBuild {
    /// The hash of the code that reads and decodes slides.
    pub code: String,
    /// The name and version of each pinned library.
    pub libraries: Vec<(String, String)>,
}

/// What [`decide`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Rewrite the blocks and the policy file, and mark stale evidence.
    Write,
    /// Write nothing, and fail if they do not follow from the reports. Staleness is only mentioned.
    Check,
    /// As `Check`, and also fail on stale evidence, or on a stale mark that is no longer true.
    Fresh,
}

/// What [`decide`] found.
#[derive(Clone, Debug)]
pub struct Decision {
    /// Lines for the terminal.
    pub lines: Vec<String>,
    /// Whether the check held. Writing always succeeds, or gives an error.
    pub ok: bool,
}

/// A file as it is and as it should be.
struct Draft {
    name: String,
    status: String,
    old: String,
    new: String,
}

/// Judges `root/reports/*/results.json` afresh, and brings `root/ADRs` into line with them or checks it.
///
/// Quick runs are ignored. Nothing is written unless every report and ADR could be read.
pub fn decide(root: &Path, current: &CurrentBuild, mode: Mode) -> Result<Decision> {
    let mut decision = Decision { lines: Vec::new(), ok: true };
    let mut saved = Vec::new();
    let folder = root.join("reports");
    for (name, path) in if folder.exists() { entries(&folder)? } else { Vec::new() } {
        if path.join("results.json").is_file() {
            match Results::load(&path)? {
                results if results.trial.quick => {
                    decision.lines.push(format!("reports/{name}: ignored, as a quick run"))
                }
                results => saved.push((name, results)),
            }
        }
    }
    let reports = saved.iter().map(|(folder, results)| Report {
        folder,
        view: View::new(results),
        stale: changes(results, current),
    });
    let reports: Vec<_> = reports.collect();
    for report in reports.iter().filter(|report| !report.stale.is_empty()) {
        decision.lines.push(format!("reports/{}: stale: {}", report.folder, report.stale.join(", and ")));
        decision.ok &= mode != Mode::Fresh;
    }

    let folder = root.join("ADRs");
    let drafts = drafts(&folder, &reports)?;
    // The policy is always among the drafts.
    ensure!(
        mode == Mode::Write || drafts.len() > 1 || !reports.is_empty(),
        "there is nothing to check in {}: no ADR has a marker, and reports/ holds no full run",
        root.display()
    );
    for Draft { name, status, old, new } in drafts {
        let counts =
            |line: &&str| !line.is_empty() && (mode == Mode::Fresh || !line.starts_with(evidence::STALE));
        let outcome = match mode {
            Mode::Write if old != new => {
                write_atomically(&folder.join(&name), new.as_bytes()).map(|()| "written")?
            }
            _ if old.lines().filter(counts).eq(new.lines().filter(counts)) => "up to date",
            _ => {
                decision.ok = false;
                "out of date; run `slidegate decide`"
            }
        };
        decision.lines.push(format!("ADRs/{name}: {status} ({outcome})"));
    }
    decision.lines.iter_mut().for_each(|line| *line = plain(line));
    Ok(decision)
}

fn drafts(folder: &Path, reports: &[Report]) -> Result<Vec<Draft>> {
    let read = |path: &Path| {
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let mut drafts = Vec::new();
    for (name, path) in entries(folder)?
        .into_iter()
        .filter(|(name, path)| name.to_lowercase().ends_with(".md") && path.is_file())
    {
        let old = read(&path)?;
        let (mut new, mut statuses) = (old.clone(), Vec::new());
        for block in blocks::find(&old).with_context(|| format!("in {}", path.display()))?.iter().rev() {
            let (status, body) = evidence::render(block, reports);
            let line_end = if old[..block.body.start].ends_with("\r\n") { "\r\n" } else { "\n" };
            new.replace_range(block.body.clone(), &body.replace('\n', line_end));
            statuses.insert(0, status);
        }
        if !statuses.is_empty() {
            drafts.push(Draft { name, status: statuses.join("; "), old, new });
        }
    }
    let (rules, path) =
        (policy::rules(reports.iter().flat_map(Report::verdicts)), folder.join("policy.json"));
    let recommended = reports.iter().flat_map(|report| &report.view.recommendations);
    let choices = policy::choices(recommended.filter(|recommendation| recommendation.decisive), &rules);
    drafts.push(Draft {
        name: "policy.json".to_owned(),
        status: crate::text::count(rules.len(), "verdict"),
        old: if path.exists() { read(&path)? } else { String::new() },
        new: policy::file(&rules, &choices)?,
    });
    Ok(drafts)
}

/// The names and paths in a folder, in order.
fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let list = || -> std::io::Result<Vec<_>> {
        let entry =
            |entry: std::fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
        std::fs::read_dir(folder)?.map(|found| found.map(entry)).collect()
    };
    let mut entries = list().with_context(|| format!("cannot list {}", folder.display()))?;
    entries.sort();
    Ok(entries)
}

/// A pinned library that a run did not have installed says nothing about that run.
fn changes(results: &Results, current: &CurrentBuild) -> Vec<String> {
    let canonical = |name: &str| name.to_ascii_lowercase().replace(['_', '.'], "-");
    let mut changes = Vec::new();
    if results.environments().any(|machine| machine.code != current.code) {
        changes.push("the decoding code has changed".to_owned());
    }
    for library in results.environments().flat_map(|machine| &machine.libraries) {
        let pin = current.libraries.iter().find(|pin| canonical(&pin.0) == canonical(&library.name));
        if let Some((name, version)) = pin.filter(|pin| pin.1 != library.version) {
            changes.push(format!("{name} has gone from {} to {version}", library.version));
        }
    }
    changes.sort();
    changes.dedup();
    changes
}
