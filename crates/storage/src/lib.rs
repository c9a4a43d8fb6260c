//! Opens the [`Source`]s that containers and the engine read from.
//!
//! Reach a slide's files only through this crate. It tries a failed system call again where the failure may
//! pass, bounds the number of open descriptors, and notices when a file's content has changed.
//!
//! ```no_run
//! let source = slidegate_storage::open("slide.svs".as_ref())?;
//! let mut header = [0; 8];
//! source.read_at(0, &mut header)?;
//! source.check_unchanged()?;
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod descriptors;
#[cfg(feature = "faults")]
pub mod faults;
mod file;
mod latency;
mod retry;
mod watch;

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use slidegate_core::{Error, Result, Source};

pub use descriptors::{max_open_files, set_max_open_files};
pub use watch::Watch;

use crate::retry::retry;

/// Opens a regular file.
pub fn open(path: &Path) -> Result<Source> {
    file::LocalFile::open(path)
}

/// What `path` leads to, through any symbolic links. A path that leads nowhere is an error of the caller's class.
pub fn metadata(path: &Path) -> Result<Metadata> {
    retry(path, || path.metadata()).map_err(|cause| Error::io("cannot open the file", cause))
}

/// The entries of a folder, in order of name.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let read = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect();
    let listed = retry(folder, || descriptors::with_room(read));
    let mut paths: Vec<PathBuf> = listed.map_err(|cause| Error::io("cannot list the folder", cause))?;
    paths.sort();
    Ok(paths)
}
