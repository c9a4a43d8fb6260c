//! A table of text that can be written as HTML, as Markdown or for a terminal. Each form escapes the text.

use maud::{Markup, PreEscaped, html};
use slidegate_evidence::{GateStatus, Pace, Ruling, Standing, Status};

use crate::text::{markdown, plain};

/// How an entry is coloured, under the name of its CSS class. An entry's words always say the same as its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Bad,
    Open,
    Faint,
}

impl From<Ruling> for Tone {
    fn from(ruling: Ruling) -> Self {
        match ruling {
            Ruling::Accept => Self::Good,
            Ruling::KeepCpu => Self::Bad,
            Ruling::Undecided => Self::Open,
        }
    }
}

impl From<Standing> for Tone {
    fn from(standing: Standing) -> Self {
        match standing {
            Standing::Held => Self::Good,
            Standing::Failed => Self::Bad,
            Standing::NotMeasured => Self::Open,
        }
    }
}

impl From<GateStatus> for Tone {
    fn from(status: GateStatus) -> Self {
        match status {
            GateStatus::Passed => Self::Good,
            GateStatus::Failed => Self::Bad,
            GateStatus::Skipped => Self::Faint,
            GateStatus::Disputed => Self::Open,
        }
    }
}

impl From<Pace> for Tone {
    fn from(pace: Pace) -> Self {
        match pace {
            Pace::Faster => Self::Good,
            Pace::Slower => Self::Bad,
            Pace::WithinNoise | Pace::Unknown => Self::Plain,
        }
    }
}

impl From<Status> for Tone {
    fn from(status: Status) -> Self {
        match status {
            Status::Measured => Self::Plain,
            Status::WrongPixels | Status::Failed => Self::Bad,
            Status::OracleDisputed => Self::Open,
            Status::Unavailable => Self::Faint,
        }
    }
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

    fn html(&self, column: &Column, rows: usize) -> Markup {
        let mut classes = Vec::new();
        if column.is_numeric {
            classes.push("n".to_owned());
        } else if self.text.len() <= 26 {
            // Names would otherwise break at their hyphens.
            classes.push("w".to_owned());
        }
        if self.tone != Tone::Plain {
            classes.push(self.tone.to_string());
        }
        html! {
            td class=[(!classes.is_empty()).then(|| classes.join(" "))] rowspan=[(rows > 1).then_some(rows)] {
                (plain(&self.text))
                @for note in &self.notes { small { (plain(note)) } }
            }
        }
    }

    fn line(&self) -> String {
        if self.notes.is_empty() {
            self.text.clone()
        } else {
            format!("{} ({})", self.text, self.notes.join("; "))
        }
    }
}

#[derive(Clone, Debug)]
struct Column {
    title: String,
    is_numeric: bool,
}

impl Column {
    fn new(heading: &str) -> Self {
        let title = heading.strip_prefix('>').unwrap_or(heading).to_owned();
        Self { title, is_numeric: heading.starts_with('>') }
    }

    /// A title may break after a slash, and does break before a division sign.
    fn html(&self) -> Markup {
        let title = html! { (plain(&self.title)) }.into_string();
        let title = PreEscaped(title.replace('/', "/<wbr>").replace(" ÷ ", "<br>÷ "));
        html! { th class=[self.is_numeric.then_some("n")] { (title) } }
    }
}

/// Headings and rows. A heading that starts with `>` marks a column of numbers.
#[derive(Clone, Debug, Default)]
pub struct Table {
    head: Vec<Column>,
    pub rows: Vec<Vec<Entry>>,
}

impl Table {
    pub fn new<T: AsRef<str>>(head: impl IntoIterator<Item = T>) -> Self {
        Self { head: head.into_iter().map(|title| Column::new(title.as_ref())).collect(), rows: Vec::new() }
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
    pub fn html(&self) -> Markup {
        html! {
            div.scroll { table {
                thead { tr { @for column in &self.head { (column.html()) } } }
                tbody {
                    @for rows in self.rows.chunk_by(|a, b| a.first() == b.first()) {
                        @for (index, row) in rows.iter().enumerate() {
                            "\n"
                            tr {
                                @if index == 0 { (row[0].html(&self.head[0], rows.len())) }
                                @for (entry, column) in row.iter().zip(&self.head).skip(1) { (entry.html(column, 1)) }
                            }
                        }
                    }
                }
            } }
        }
    }

    pub fn markdown(&self) -> String {
        let line = |entries: Vec<String>| format!("| {} |\n", entries.join(" | "));
        let mut out = line(self.head.iter().map(|column| markdown(&column.title)).collect());
        out += &line(
            self.head.iter().map(|column| if column.is_numeric { "--:" } else { "---" }.to_owned()).collect(),
        );
        out.extend(
            self.rows.iter().map(|row| line(row.iter().map(|entry| markdown(&entry.line())).collect())),
        );
        out
    }

    pub fn terminal(&self) -> String {
        let mut lines: Vec<Vec<String>> = vec![self.head.iter().map(|column| plain(&column.title)).collect()];
        lines.extend(self.rows.iter().map(|row| row.iter().map(|entry| plain(&entry.line())).collect()));
        let width =
            |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0).min(200);
        let widths: Vec<_> = (0..self.head.len()).map(width).collect();
        let mut out = String::new();
        for line in &lines {
            let padded = line.iter().zip(&widths).zip(&self.head).map(|((text, &width), column)| {
                if column.is_numeric { format!("  {text:>width$}") } else { format!("  {text:width$}") }
            });
            out += padded.collect::<String>().trim_end();
            out.push('\n');
        }
        out
    }
}
