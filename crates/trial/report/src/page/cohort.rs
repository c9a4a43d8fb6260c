//! The sections of a trial on cohorts.

use anyhow::Result;

use super::builder::Page;
use crate::view::View;
use crate::{charts, cohort};

pub fn sections(page: &mut Page, view: &View) -> Result<()> {
    page.section("mixing", "Mixing slides");
    page.topic("", cohort::MIXING_INTRODUCTION);
    page.plot(view, charts::MIXING)?;
    page.table(&cohort::mixing(view));

    page.section("cohort-models", "Feeding a model from a cohort");
    page.topic("", cohort::MODELS_INTRODUCTION);
    page.table(&cohort::models(view));

    page.section("whole", "Whole slides");
    page.topic("", cohort::WHOLE_INTRODUCTION);
    page.table(&cohort::whole(view));

    page.section("cohort-cells", "Wall and CPU seconds");
    page.topic("", "Totals over each cell's rounds. CPU seconds are those of the whole process, and of a DataLoader's workers.");
    page.folded("Every cell of the cohorts", &cohort::every_cell(view));
    Ok(())
}
