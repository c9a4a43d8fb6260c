//! Notices that a file is no longer what was opened, from its size and times.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Result};

/// A file as it was at one moment.
#[derive(Debug)]
pub struct Watch {
    path: PathBuf,
    then: Metadata,
}

fn content(facts: &Metadata) -> (u64, i64, i64) {
    (facts.len(), facts.mtime(), facts.mtime_nsec())
}

impl Watch {
    /// Notes the file at `path` as it is now.
    pub fn new(path: &Path) -> Result<Self> {
        path.metadata()
            .map(|facts| Self::of(path, facts))
            .map_err(|cause| Error::io("cannot open the file", cause))
    }

    pub(crate) fn of(path: &Path, then: Metadata) -> Self {
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), then }
    }

    /// Whether nothing at all was done to the file. The status time also moves when it is renamed or removed,
    /// and no program can set that time back.
    pub(crate) fn is_untouched(&self, now: &Metadata) -> bool {
        let state = |facts: &Metadata| (content(facts), facts.ctime(), facts.ctime_nsec(), facts.nlink());
        state(now) == state(&self.then)
    }

    /// Refuses a file that was written to, replaced, renamed or removed. New permissions, a new owner or
    /// another hard link are no change.
    pub fn check(&self) -> Result<()> {
        let (now, then) = (self.path.metadata(), &self.then);
        let access = |facts: &Metadata| (facts.mode(), facts.uid(), facts.gid(), facts.nlink());
        let what = match now {
            Ok(now) if self.is_untouched(&now) => return Ok(()),
            Ok(now) if (now.dev(), now.ino()) != (then.dev(), then.ino()) => "replaced",
            Ok(now) if now.len() < then.len() => "truncated",
            Ok(now) if content(&now) == content(then) && access(&now) != access(then) => return Ok(()),
            Ok(_) => "changed",
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => "removed or renamed",
            Err(cause) => return Err(Error::io("cannot reach the file any more", cause)),
        };
        Err(self.changed(what))
    }

    pub(crate) fn changed(&self, what: &str) -> Error {
        let name = self.path.file_name().unwrap_or_default().display();
        Error::new(ErrorKind::Changed, format!("the file {name} was {what} after the slide was opened"))
    }
}
