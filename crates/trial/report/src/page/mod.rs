//! The report's page, and the files that go with it.

mod checks;
mod cohort;
mod costs;
mod peers;
mod record;
mod speed;
mod verdicts;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use slidegate_evidence::{Results, write_atomically};

use crate::charts::{self, Chart};
use crate::summary;
use crate::table::Table;
use crate::text::{count, markup};
use crate::view::View;

/// A table with more rows than this starts folded.
const MOST_ROWS: usize = 24;

/// Writes `index.html`, its plots and `summary.md` into `dir`, and returns the path of the page.
///
/// The verdicts are judged afresh. A plot that an earlier report left, and this one lacks, is removed.
pub fn write(results: &Results, dir: &Path) -> Result<PathBuf> {
    let view = View::new(results);
    let mut page = Page::default();
    cohort::sections(&mut page, &view)?;
    verdicts::criteria(&mut page, &view);
    speed::sections(&mut page, &view)?;
    costs::sections(&mut page, &view);
    checks::sections(&mut page, &view)?;
    record::sections(&mut page, &view);

    for (name, _) in charts::ALL {
        let path = dir.join(name);
        match page.plots.iter().find(|plot| plot.0 == name) {
            Some((_, png)) => write_atomically(&path, png)?,
            None if path.is_file() => {
                std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
            None => {}
        }
    }
    write_atomically(&dir.join("summary.md"), summary::for_pull_request(&view).as_bytes())?;
    let path = dir.join("index.html");
    write_atomically(&path, page.finish(&view).as_bytes())?;
    Ok(path)
}

/// The page below the verdicts. Headings wait for content, so a section with nothing in it is left out.
#[derive(Default)]
struct Page {
    body: String,
    links: String,
    section: Option<(&'static str, &'static str)>,
    topic: String,
    plots: Vec<(&'static str, Vec<u8>)>,
}

impl Page {
    fn section(&mut self, id: &'static str, title: &'static str) {
        (self.section, self.topic) = (Some((id, title)), String::new());
    }

    fn topic(&mut self, title: &str, lead: &str) {
        self.topic = if title.is_empty() { String::new() } else { format!("<h3>{}</h3>\n", markup(title)) };
        if !lead.is_empty() {
            self.topic += &format!("<p class=faint>{}</p>\n", markup(lead));
        }
    }

    /// Adds HTML that is already escaped.
    fn html(&mut self, html: &str) {
        if let Some((id, title)) = self.section.take() {
            self.body += &format!("<h2 id={id}>{title}</h2>\n");
            self.links += &format!("<a href=\"#{id}\">{title}</a>");
        }
        self.body += &std::mem::take(&mut self.topic);
        self.body += html;
    }

    fn table(&mut self, table: &Table) {
        match table.rows.len() {
            0 => {}
            1..=MOST_ROWS => self.html(&table.html()),
            _ => self.folded("Show the table", table),
        }
    }

    fn folded(&mut self, title: &str, table: &Table) {
        if !table.rows.is_empty() {
            let (title, rows) = (markup(title), count(table.rows.len(), "row"));
            self.html(&format!("<details><summary>{title} ({rows})</summary>{}</details>\n", table.html()));
        }
    }

    fn plot(&mut self, view: &View, (name, make): Chart) -> Result<()> {
        let plot = make(view);
        if !plot.panels.is_empty() {
            let png = plot.png()?;
            let (width, data) = (plot.shown_width(), BASE64_STANDARD.encode(&png));
            let alt = format!("{}, against {}", plot.title, plot.x_title);
            self.html(&format!(
                "<img class=plot width={width} alt=\"{alt}\" src=\"data:image/png;base64,{data}\">\n"
            ));
            self.plots.push((name, png));
        }
        Ok(())
    }

    fn finish(self, view: &View) -> String {
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n\
             <title>slidegate trial {}</title>\n<style>\n{}</style>\n{}<nav>{}</nav>\n{}</html>\n",
            markup(&view.results.trial.name),
            include_str!("style.css"),
            verdicts::top(view),
            self.links,
            self.body
        )
    }
}
