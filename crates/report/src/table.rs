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

/// One entry: its text, and a note in smaller type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    text: String,
    note: String,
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

    /// Adds to the note.
    pub fn note(mut self, note: impl ToString) -> Self {
        let note = note.to_string();
        if !self.note.is_empty() && !note.is_empty() {
            self.note += "; ";
        }
        self.note += &note;
        self
    }

    pub fn tone(self, tone: impl Into<Tone>) -> Self {
        Self { tone: tone.into(), ..self }
    }

    fn line(&self) -> String {
        if self.note.is_empty() { self.text.clone() } else { format!("{} ({})", self.text, self.note) }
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

    /// A first entry that repeats the one above is left blank.
    pub fn html(&self) -> String {
        let class =
            |numeric: bool, tone: Tone| match format!("{} {}", if numeric { "n" } else { "" }, tone.class())
                .trim()
            {
                "" => String::new(),
                names => format!(" class=\"{names}\""),
            };
        let mut out = String::from("<div class=scroll><table><thead><tr>");
        for (title, numeric) in &self.head {
            out += &format!("<th{}>{}", class(*numeric, Tone::Plain), markup(title).replace('/', "/<wbr>"));
        }
        out += "<tbody>\n";
        for (index, row) in self.rows.iter().enumerate() {
            let repeats = index > 0 && self.rows[index - 1].first() == row.first();
            out += if repeats { "<tr class=more><td>" } else { "<tr>" };
            for (entry, (_, numeric)) in row.iter().zip(&self.head).skip(usize::from(repeats)) {
                out += &format!("<td{}>{}", class(*numeric, entry.tone), markup(&entry.text));
                if !entry.note.is_empty() {
                    out += &format!("<small>{}</small>", markup(&entry.note));
                }
            }
            out.push('\n');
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
