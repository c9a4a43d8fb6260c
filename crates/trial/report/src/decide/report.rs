//! A committed report, as evidence for the ADRs.

use slidegate_evidence::Verdict;

use crate::view::View;

pub(super) struct Report<'a> {
    pub folder: &'a str,
    pub view: View<'a>,
    /// What has changed since the experiment was run.
    pub stale: Vec<String>,
}

impl Report<'_> {
    pub fn name(&self) -> &str {
        &self.view.results.trial.name
    }

    pub fn verdicts(&self) -> impl Iterator<Item = (&str, &Verdict)> {
        self.view.verdicts.iter().map(|verdict| (self.name(), verdict))
    }
}
