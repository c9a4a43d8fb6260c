//! Tells whether a slide's files are still what they were.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use slidegate_core::Container;

/// The version of each of a slide's files.
pub(crate) struct Stamp(Vec<FileVersion>);

#[derive(PartialEq)]
struct FileVersion {
    path: PathBuf,
    len: u64,
    modified: SystemTime,
}

impl FileVersion {
    fn of(path: &Path) -> Result<Self> {
        let facts = path.metadata().with_context(|| format!("{} has vanished", path.display()))?;
        Ok(Self { path: path.to_owned(), len: facts.len(), modified: facts.modified()? })
    }
}

impl Stamp {
    /// The stamp of the slide at `path`, whose other files are known if one of our containers opens it.
    pub fn of(path: &Path, container: Option<&Container>) -> Result<Self> {
        let files = container.map_or_else(|| vec![path.to_owned()], |container| container.files.clone());
        files.iter().map(|file| FileVersion::of(file)).collect::<Result<_>>().map(Self)
    }

    pub fn check(&self) -> Result<()> {
        for seen in &self.0 {
            ensure!(
                FileVersion::of(&seen.path)? == *seen,
                "{} has changed during the trial",
                seen.path.display()
            );
        }
        Ok(())
    }

    /// A hash of the files' sizes and times, which shows neither.
    pub fn digest(&self) -> String {
        let files = self.0.iter().map(|FileVersion { len, modified, .. }| {
            format!(
                "{len} {} ",
                modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
            )
        });
        format!("{:016x}", crate::derive_seed(0, files.collect::<String>()))
    }
}
