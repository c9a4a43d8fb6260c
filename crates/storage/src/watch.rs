//! Notices that a file's content is no longer what was opened.
//!
//! Only the size and the modification time are compared. Backups change a file's mode, links, access time and
//! status time while jobs run, and a remount changes its device and inode.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use slidegate_core::{Error, ErrorKind, Result};

use crate::retry::retry;

pub(crate) fn metadata(path: &Path) -> Result<Metadata> {
    retry(path, || path.metadata()).map_err(|cause| Error::io("cannot open the file", cause))
}

/// What tells one content of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    pub size: u64,
    modified_seconds: i64,
    modified_nanoseconds: i64,
}

impl Version {
    pub fn of(facts: &Metadata) -> Self {
        Self { size: facts.len(), modified_seconds: facts.mtime(), modified_nanoseconds: facts.mtime_nsec() }
    }
}

/// A path, and the version of the file that was there at one moment.
#[derive(Debug)]
pub struct Watch {
    pub(crate) path: PathBuf,
    pub(crate) version: Version,
    inode: u64,
}

impl Watch {
    /// Notes the file at `path` as it is now.
    pub fn new(path: &Path) -> Result<Self> {
        metadata(path).map(|facts| Self::of(path, &facts))
    }

    pub(crate) fn of(path: &Path, facts: &Metadata) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path, version: Version::of(facts), inode: facts.ino() }
    }

    /// Refuses a path that no longer leads to the same content.
    pub fn check(&self) -> Result<()> {
        match retry(&self.path, || self.path.metadata()) {
            Ok(now) => self.compare(&now),
            Err(cause) => Err(self.unreachable(cause)),
        }
    }

    pub(crate) fn compare(&self, now: &Metadata) -> Result<()> {
        match Version::of(now) {
            version if version == self.version => Ok(()),
            _ if now.ino() != self.inode => Err(self.changed("replaced")),
            version if version.size < self.version.size => Err(self.changed("truncated")),
            _ => Err(self.changed("changed")),
        }
    }

    /// The error for a file that was opened once, and cannot be found or opened now.
    pub(crate) fn unreachable(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => self.changed("removed or renamed"),
            _ => Error::io("cannot reach the file any more", cause),
        }
    }

    pub(crate) fn changed(&self, what: &str) -> Error {
        let name = self.path.file_name().unwrap_or_default().display();
        Error::new(ErrorKind::Changed, format!("the file {name} was {what} after the slide was opened"))
    }
}
