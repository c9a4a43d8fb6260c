//! Builds the page from headings, tables and plots.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::charts::Chart;
use crate::table::Table;
use crate::text::{count, markup};
use crate::view::View;

/// A table with more rows than this starts folded.
const MOST_ROWS: usize = 24;

/// The page below the first screen. Headings wait for content, so a section with nothing in it is left out.
#[derive(Default)]
pub struct Page {
    body: String,
    links: String,
    section: Option<(&'static str, &'static str)>,
    topic: String,
    pub plots: Vec<(&'static str, Vec<u8>)>,
}

impl Page {
    pub fn section(&mut self, id: &'static str, title: &'static str) {
        (self.section, self.topic) = (Some((id, title)), String::new());
    }

    pub fn topic(&mut self, title: &str, lead: &str) {
        self.topic = if title.is_empty() { String::new() } else { format!("<h3>{}</h3>\n", markup(title)) };
        if !lead.is_empty() {
            self.topic += &format!("<p class=faint>{}</p>\n", markup(lead));
        }
    }

    /// Adds HTML that is already escaped.
    pub fn html(&mut self, html: &str) {
        if let Some((id, title)) = self.section.take() {
            self.body += &format!("<h2 id={id}>{title}</h2>\n");
            self.links += &format!("<a href=\"#{id}\">{title}</a>");
        }
        self.body += &std::mem::take(&mut self.topic);
        self.body += html;
    }

    pub fn table(&mut self, table: &Table) {
        match table.rows.len() {
            0 => {}
            1..=MOST_ROWS => self.html(&table.html()),
            _ => self.folded("Show the table", table),
        }
    }

    pub fn folded(&mut self, title: &str, table: &Table) {
        if !table.rows.is_empty() {
            let (title, rows) = (markup(title), count(table.rows.len(), "row"));
            self.html(&format!("<details><summary>{title} ({rows})</summary>{}</details>\n", table.html()));
        }
    }

    pub fn plot(&mut self, view: &View, (name, make): Chart) -> Result<()> {
        let plot = make(view);
        if !plot.panels.is_empty() {
            let alt = format!("{}, against {}", plot.title, plot.x_title);
            let image = self.image(name, plot.png()?, plot.shown_width(), &alt);
            self.html(&image);
        }
        Ok(())
    }

    /// Keeps a plot for writing to the file `name`, and gives the HTML that shows it.
    pub fn image(&mut self, name: &'static str, png: Vec<u8>, width: i32, alt: &str) -> String {
        let data = BASE64_STANDARD.encode(&png);
        self.plots.push((name, png));
        format!(
            "<img class=plot width={width} alt=\"{}\" src=\"data:image/png;base64,{data}\">\n",
            markup(alt)
        )
    }

    /// `top` is the HTML of the first screen.
    pub fn finish(self, view: &View, top: &str) -> String {
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n\
             <title>slidegate trial {}</title>\n<style>\n{}</style>\n{}<nav>{}</nav>\n{}</html>\n",
            markup(&view.results.trial.name),
            include_str!("style.css"),
            top,
            self.links,
            self.body
        )
    }
}
