//! Tells whether a slide's files are still what they were.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use slidegate_core::Container;

pub(crate) struct Stamp(Vec<(PathBuf, (u64, SystemTime))>);

fn size_and_time(file: &Path) -> Result<(u64, SystemTime)> {
    let facts = file.metadata().with_context(|| format!("{} has vanished", file.display()))?;
    Ok((facts.len(), facts.modified()?))
}

impl Stamp {
    /// Of the slide at `path`, whose other files are known if one of our containers opens it.
    pub fn of(path: &Path, container: Option<&Container>) -> Result<Self> {
        let files = container.map_or_else(|| vec![path.to_owned()], |container| container.files.clone());
        files
            .into_iter()
            .map(|file| size_and_time(&file).map(|seen| (file, seen)))
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn check(&self) -> Result<()> {
        for (file, seen) in &self.0 {
            ensure!(size_and_time(file)? == *seen, "{} has changed during the trial", file.display());
        }
        Ok(())
    }

    /// A hash of the files' sizes and times, which shows neither.
    pub fn digest(&self) -> String {
        let files = self.0.iter().map(|(_, (len, time))| {
            format!("{len} {} ", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos())
        });
        format!("{:016x}", crate::derive_seed(0, files.collect::<String>()))
    }
}
