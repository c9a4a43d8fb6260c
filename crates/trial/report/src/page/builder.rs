//! Builds the page from headings, tables and plots.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::charts::Chart;
use crate::table::Table;
use crate::text::{count, plain};
use crate::view::View;

/// A table with more rows than this starts folded.
const MOST_ROWS: usize = 24;
/// The page loads nothing and runs no script.
const CONTENT_POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

struct Section {
    id: &'static str,
    title: &'static str,
}

/// The page below the first screen. Headings wait for content, so a section with nothing in it is left out.
#[derive(Default)]
pub struct Page {
    blocks: Vec<Markup>,
    shown_sections: Vec<Section>,
    waiting_section: Option<Section>,
    waiting_topic: Option<Markup>,
    /// Each plot's PNG, by the name of its file.
    pub plots: BTreeMap<&'static str, Vec<u8>>,
}

impl Page {
    pub fn section(&mut self, id: &'static str, title: &'static str) {
        self.waiting_section = Some(Section { id, title });
        self.waiting_topic = None;
    }

    pub fn topic(&mut self, title: &str, introduction: &str) {
        self.waiting_topic = (!title.is_empty() || !introduction.is_empty()).then(|| {
            html! {
                @if !title.is_empty() { h3 { (plain(title)) } }
                @if !introduction.is_empty() { p.faint { (plain(introduction)) } }
            }
        });
    }

    /// Adds a block, after the headings that were waiting for one.
    pub fn add(&mut self, block: Markup) {
        if let Some(section) = self.waiting_section.take() {
            self.blocks.push(html! { h2 id=(section.id) { (section.title) } });
            self.shown_sections.push(section);
        }
        self.blocks.extend(self.waiting_topic.take());
        self.blocks.push(block);
    }

    pub fn table(&mut self, table: &Table) {
        match table.rows.len() {
            0 => {}
            1..=MOST_ROWS => self.add(table.html()),
            _ => self.folded("Show the table", table),
        }
    }

    pub fn folded(&mut self, title: &str, table: &Table) {
        if !table.rows.is_empty() {
            self.add(html! {
                details {
                    summary { (plain(title)) " (" (count(table.rows.len(), "row")) ")" }
                    (table.html())
                }
            });
        }
    }

    pub fn plot(&mut self, view: &View, chart: Chart) -> Result<()> {
        let plot = (chart.make)(view);
        if !plot.panels.is_empty() {
            let alt = format!("{}, against {}", plot.title, plot.x_title);
            let image = self.image(chart.file, plot.png()?, plot.shown_width(), &alt);
            self.add(image);
        }
        Ok(())
    }

    /// Keeps a plot for writing to `file`, and gives the HTML that shows it.
    pub fn image(&mut self, file: &'static str, png: Vec<u8>, width: i32, alt: &str) -> Markup {
        let data = BASE64_STANDARD.encode(&png);
        self.plots.insert(file, png);
        html! { img.plot width=(width) alt=(plain(alt)) src={ "data:image/png;base64," (data) }; }
    }

    pub fn finish(self, view: &View, first_screen: Markup) -> String {
        let page = html! {
            (DOCTYPE) "\n"
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                title { "slidegate trial " (plain(&view.results.trial.name)) }
                style { "\n" (PreEscaped(include_str!("style.css"))) } "\n"
                (first_screen) "\n"
                nav {
                    @for section in &self.shown_sections { a href={ "#" (section.id) } { (section.title) } }
                }
                @for block in &self.blocks { "\n" (block) }
            }
            "\n"
        };
        page.into_string()
    }
}

/// Lines of code, or commands.
pub fn preformatted(lines: &[String]) -> Markup {
    let lines: Vec<_> = lines.iter().map(|line| plain(line)).collect();
    html! { pre { (lines.join("\n")) } }
}
