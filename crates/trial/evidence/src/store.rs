//! Reading and writing `results.json`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::output::{self, write_atomically};
use crate::{Results, SCHEMA};

impl Results {
    /// Reads a `results.json`, or the one in a folder.
    pub fn load(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join("results.json") } else { path.to_owned() };
        let read = || {
            let bytes = std::fs::read(&path)?;
            parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        };
        read().with_context(|| format!("cannot read results from {}", path.display()))
    }

    /// Replaces the file at `path`, with one cell or gate a line and six significant digits in a fraction.
    ///
    /// Verdicts and recommendations are saved as they are: call [`crate::conclude`] first.
    pub fn save(&self, path: &Path) -> Result<()> {
        let bytes = self.bytes()?;
        // JSON has no NaN or infinity. A file that holds one could not be read again, so keep the last one.
        parse(&bytes)
            .with_context(|| format!("not replacing {} with results that would not load", path.display()))?;
        write_atomically(path, &bytes)
    }

    /// Whether the file at `path` holds exactly what [`Self::save`] would write.
    pub fn is_saved_at(&self, path: &Path) -> bool {
        std::fs::read(path).is_ok_and(|saved| self.bytes().is_ok_and(|bytes| bytes == saved))
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, LineFormatter::default()))?;
        bytes.push(b'\n');
        Ok(bytes)
    }
}

fn parse(bytes: &[u8]) -> Result<Results> {
    #[derive(Deserialize)]
    struct Version {
        schema: Option<u64>,
    }
    let head: Version = serde_json::from_slice(bytes).context("it is not a whole JSON object of results")?;
    let schema = head.schema.filter(|schema| *schema > 0).context("it has no `schema` number")?;
    ensure!(
        schema <= u64::from(SCHEMA),
        "it has schema {schema}, and this slidegate reads up to schema {SCHEMA}: use a newer slidegate"
    );
    Ok(serde_json::from_slice(bytes)?)
}

/// Copies `results.json` to the first free name of `results.previous.json`, `results.previous-2.json` and so
/// on, before it is replaced by other results.
pub fn set_aside(path: &Path) -> Result<PathBuf> {
    let (mut kept, mut copy) = (path.with_extension("previous.json"), 1);
    while kept.exists() {
        copy += 1;
        kept = path.with_extension(format!("previous-{copy}.json"));
    }
    output::copy(path, &kept).with_context(|| format!("cannot set {} aside", path.display()))?;
    Ok(kept)
}

/// JSON with a line for each member of the two outer levels, and no white space further in.
#[derive(Default)]
struct LineFormatter {
    depth: usize,
    filled: bool,
}

impl LineFormatter {
    const LEVELS: usize = 2;

    fn open<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        self.filled = false;
        out.write_all(bracket)
    }

    fn member<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.filled = true;
        if !first {
            out.write_all(b",")?;
        }
        if self.depth <= Self::LEVELS { write!(out, "\n{:1$}", "", self.depth) } else { Ok(()) }
    }

    fn close<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        if self.filled && self.depth < Self::LEVELS {
            write!(out, "\n{:1$}", "", self.depth)?;
        }
        self.filled = true;
        out.write_all(bracket)
    }
}

impl serde_json::ser::Formatter for LineFormatter {
    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        let rounded = format!("{value:.5e}").parse().unwrap_or(value);
        serde_json::ser::CompactFormatter.write_f64(out, rounded)
    }

    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.member(out, first)
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.member(out, first)
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }
}
