//! The commands that work on saved results: `report`, `decide` and `compare`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use slidegate_evidence::{Results, set_aside};
use slidegate_report::{CurrentBuild, Mode};

use crate::terminal::{say, tell};
use crate::{build, folder};

#[derive(Args)]
pub struct Report {
    /// results.json files of one experiment, or the folders that hold them
    #[arg(required = true)]
    results: Vec<PathBuf>,
    /// Where to write [default: beside a single result, or slidegate-out/NAME-merged]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Args)]
pub struct Decide {
    /// Change nothing, and fail if the ADRs or the policy differ from the evidence
    #[arg(long)]
    check: bool,
    /// As --check, and also fail if the reading code or a library has changed since the evidence
    #[arg(long)]
    fresh: bool,
    /// The folder that holds ADRs/ and reports/
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: PathBuf,
}

#[derive(Args)]
pub struct Compare {
    /// The earlier results
    old: PathBuf,
    /// The later results
    new: PathBuf,
}

/// Writes the report, prints the closing table, and says whether every gate of ours held.
pub fn present(results: &Results, out: &Path) -> Result<bool> {
    let page = slidegate_report::write(results, out).map_err(|why| {
        anyhow!("{why:#}. The results are saved, and `slidegate report {}` draws them", out.display())
    })?;
    say(slidegate_report::closing_table(results));
    say(format!("\nReport: {}", page.display()));
    if results.archive.is_some() {
        say(format!("Policy: {}", out.join(slidegate_report::POLICY_FILE).display()));
    }
    Ok(results.failed_gates().is_empty())
}

impl Report {
    pub fn run(self) -> Result<bool> {
        let results = slidegate_evidence::merge(
            self.results.iter().map(|path| Results::load(path)).collect::<Result<_>>()?,
        )?;
        let (out, in_place) = match (self.out, &self.results[..]) {
            (Some(out), _) => (out, false),
            (None, [only]) => (if only.is_dir() { only.clone() } else { only.with_file_name("") }, true),
            (None, _) => (format!("slidegate-out/{}-merged", results.trial.name).into(), false),
        };
        let out = if out.as_os_str().is_empty() { ".".into() } else { out };
        if !in_place {
            let (_claim, path) = (folder::claim(&out)?, out.join("results.json"));
            if path.exists() && !results.is_saved_at(&path) {
                tell(format!("the earlier results are in {}", set_aside(&path)?.display()));
            }
            results.save(&path)?;
        }
        present(&results, &out)
    }
}

impl Decide {
    pub fn run(self) -> Result<bool> {
        let mode = match (self.check, self.fresh) {
            (_, true) => Mode::Fresh,
            (true, false) => Mode::Check,
            (false, false) => Mode::Write,
        };
        let current = CurrentBuild { code: build()?.code.to_owned(), libraries: slidegate_libraries::pins() };
        let decision = slidegate_report::decide(&self.root, &current, mode)?;
        decision.lines.iter().for_each(say);
        Ok(decision.ok)
    }
}

impl Compare {
    pub fn run(self) -> Result<bool> {
        let comparison = slidegate_report::compare(&Results::load(&self.old)?, &Results::load(&self.new)?);
        say(comparison.text);
        ensure!(
            comparison.compared || comparison.regressed,
            "nothing was compared: the runs share no checked gate and no timed cell of the same slide"
        );
        Ok(!comparison.regressed)
    }
}
