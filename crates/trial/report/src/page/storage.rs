//! The sections of a trial on storage.

use anyhow::Result;

use super::builder::Page;
use crate::view::View;
use crate::{charts, storage};

pub fn sections(page: &mut Page, view: &View) -> Result<()> {
    page.section("storage", "Reading from storage");
    page.topic("", storage::RATES_INTRODUCTION);
    page.plot(view, charts::STORAGE)?;
    page.table(&storage::rates(view));

    page.section("storage-cells", "Seconds and bytes");
    page.topic("", storage::CELLS_INTRODUCTION);
    page.folded("Every cell of the storage trial", &storage::every_cell(view));
    Ok(())
}
