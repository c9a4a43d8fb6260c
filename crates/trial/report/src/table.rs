//! A table of text that can be written as HTML, as Markdown or for a terminal. It does its own escaping.

use slidegate_evidence::{GateStatus, Pace, Ruling, Standing, Status};

use crate::text::{markdown, markup, plain};

/// How an entry is coloured. Its words always say the same as its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Bad,
    Open,
    Faint,
}

impl Tone {
    pub fn class(self) -> &'static str {
        ["", "good", "bad", "open", "faint"][self as usize]
    }
}

macro_rules! tones {
    ($($name:ident { $($variant:ident => $tone:ident),* })*) => {$(
        impl From<$name> for Tone {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$tone),* }
            }
        }
    )*};
}

tones! {
    Ruling { Accept => Good, KeepCpu => Bad, Undecided => Open }
    Standing { Held => Good, Failed => Bad, NotMeasured => Open }
    GateStatus { Passed => Good, Failed => Bad, Skipped => Faint, Disputed => Open }
    Pace { Faster => Good, Slower => Bad, WithinNoise => Plain, Unknown => Plain }
    Status { Measured => Plain, WrongPixels => Bad, Failed => Bad, OracleDisputed => Open, Unavailable => Faint }
}

/// One entry: its text, and notes in smaller type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    text: String,
    notes: Vec<String>,
    tone: Tone,
}

impl Entry {
    pub fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    /// Stands for what was not measured.
    pub fn none() -> Self {
        Self::new("–").tone(Tone::Faint)
    }

    /// `value` in its own tone.
    pub fn state(value: impl ToString + Into<Tone> + Copy) -> Self {
        Self::new(value.to_string()).tone(value)
    }

    pub fn maybe(text: Option<impl ToString>) -> Self {
        text.map_or_else(Self::none, Self::new)
    }

    /// Adds a note, unless it is empty.
    pub fn note(mut self, note: impl ToString) -> Self {
        self.notes.extend(Some(note.to_string()).filter(|note| !note.is_empty()));
        self
    }

    pub fn tone(self, tone: impl Into<Tone>) -> Self {
        Self { tone: tone.into(), ..self }
    }

    fn html(&self, numeric: bool, rows: usize) -> String {
        // Names would otherwise break at their hyphens.
        let whole = !numeric && self.text.len() <= 26;
        let classes = [if numeric { "n" } else { "" }, if whole { "w" } else { "" }, self.tone.class()];
        let classes: Vec<_> = classes.into_iter().filter(|class| !class.is_empty()).collect();
        let class =
            if classes.is_empty() { String::new() } else { format!(" class=\"{}\"", classes.join(" ")) };
        let span = if rows > 1 { format!(" rowspan={rows}") } else { String::new() };
        let notes: String =
            self.notes.iter().map(|note| format!("<small>{}</small>", markup(note))).collect();
        format!("<td{class}{span}>{}{notes}", markup(&self.text))
    }

    fn line(&self) -> String {
        if self.notes.is_empty() {
            self.text.clone()
        } else {
            format!("{} ({})", self.text, self.notes.join("; "))
        }
    }
}

/// Headings and rows. A heading that starts with `>` marks a column of numbers.
#[derive(Clone, Debug, Default)]
pub struct Table {
    head: Vec<(String, bool)>,
    pub rows: Vec<Vec<Entry>>,
}

impl Table {
    pub fn new<T: AsRef<str>>(head: impl IntoIterator<Item = T>) -> Self {
        let column =
            |title: &str| (title.strip_prefix('>').unwrap_or(title).to_owned(), title.starts_with('>'));
        Self { head: head.into_iter().map(|title| column(title.as_ref())).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, entries: impl IntoIterator<Item = Entry>) {
        self.rows.push(entries.into_iter().collect());
    }

    /// Drops the columns in which nothing was measured.
    pub fn trimmed(mut self) -> Self {
        for column in (0..self.head.len()).rev() {
            if self.rows.iter().all(|row| row[column] == Entry::none()) {
                self.head.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }

    /// A first entry that repeats is written once, across its rows.
    pub fn html(&self) -> String {
        let mut out = String::from("<div class=scroll><table><thead><tr>");
        for (title, numeric) in &self.head {
            let class = if *numeric { " class=\"n\"" } else { "" };
            out += &format!("<th{class}>{}", markup(title).replace('/', "/<wbr>").replace(" ÷ ", "<br>÷ "));
        }
        out += "<tbody>\n";
        for rows in self.rows.chunk_by(|a, b| a.first() == b.first()) {
            for (index, row) in rows.iter().enumerate() {
                out += "<tr>";
                for (column, (entry, head)) in row.iter().zip(&self.head).enumerate().skip(index.min(1)) {
                    out += &entry.html(head.1, if column == 0 { rows.len() } else { 1 });
                }
                out.push('\n');
            }
        }
        out + "</table></div>\n"
    }

    pub fn markdown(&self) -> String {
        let line = |entries: Vec<String>| format!("| {} |\n", entries.join(" | "));
        let mut out = line(self.head.iter().map(|column| markdown(&column.0)).collect());
        out +=
            &line(self.head.iter().map(|column| if column.1 { "--:" } else { "---" }.to_owned()).collect());
        out.extend(
            self.rows.iter().map(|row| line(row.iter().map(|entry| markdown(&entry.line())).collect())),
        );
        out
    }

    pub fn terminal(&self) -> String {
        let mut lines: Vec<Vec<String>> = vec![self.head.iter().map(|column| plain(&column.0)).collect()];
        lines.extend(self.rows.iter().map(|row| row.iter().map(|entry| plain(&entry.line())).collect()));
        let width =
            |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(200);
        let widths: Vec<_> = (0..self.head.len()).map(width).collect();
        let mut out = String::new();
        for line in &lines {
            let padded = line.iter().zip(&widths).zip(&self.head).map(|((text, &width), (_, numeric))| {
                if *numeric { format!("  {text:>width$}") } else { format!("  {text:width$}") }
            });
            out += padded.collect::<String>().trim_end();
            out.push('\n');
        }
        out
    }
}
