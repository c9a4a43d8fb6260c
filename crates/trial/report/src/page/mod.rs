//! The report's page, and the files that go with it.

mod builder;
mod checks;
mod cohort;
mod costs;
mod first_screen;
mod peers;
mod record;
mod speed;
mod storage;
mod verdicts;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use slidegate_evidence::{Results, write_atomically};

use self::builder::Page;

use crate::first_screen::POLICY_FILE;
use crate::view::View;
use crate::{charts, policy, summary};

/// Writes `index.html`, its plots and `summary.md` into `dir`, and returns the path of the page.
///
/// A trial on an archive also gets the policy that follows its recommendations. These and the verdicts are worked
/// out afresh. A plot that an earlier report left, and this one lacks, is removed.
pub fn write(results: &Results, dir: &Path) -> Result<PathBuf> {
    let view = View::new(results);
    let mut page = Page::default();
    let top = first_screen::top(&mut page, &view)?;
    first_screen::sections(&mut page, &view);
    verdicts::findings(&mut page, &view);
    storage::sections(&mut page, &view)?;
    cohort::sections(&mut page, &view)?;
    verdicts::criteria(&mut page, &view);
    speed::sections(&mut page, &view)?;
    costs::sections(&mut page, &view);
    checks::sections(&mut page, &view)?;
    record::sections(&mut page, &view);

    for name in charts::ALL.map(|chart| chart.file).into_iter().chain([charts::RECOMMENDATION]) {
        let path = dir.join(name);
        match page.plots.get(name) {
            Some(png) => write_atomically(&path, png)?,
            None if path.is_file() => {
                std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
            None => {}
        }
    }
    write_atomically(&dir.join("summary.md"), summary::for_pull_request(&view).as_bytes())?;
    if results.archive.is_some() {
        let policy = policy::file(&[], &policy::choices(&view.recommendations, &[]))?;
        write_atomically(&dir.join(POLICY_FILE), policy.as_bytes())?;
    }
    let path = dir.join("index.html");
    write_atomically(&path, page.finish(&view, top).as_bytes())?;
    Ok(path)
}
