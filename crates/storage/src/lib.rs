//! Opens the [`Source`]s that containers and the engine read from: files, and objects on web servers and in buckets.
//!
//! Reach a slide's files only through this crate. It tries a failed call again where the failure may pass, bounds
//! the number of open descriptors, and notices when a file's content has changed. Wherever it takes a path, it
//! takes an `http`, `https`, `s3`, `gs` or `az` address too. Open a slide inside an [`Opening`], so that its
//! headers take few requests.
//!
//! ```no_run
//! let source = slidegate_storage::open("s3://bucket/slide.svs".as_ref())?;
//! let mut header = [0; 8];
//! source.read_at(0, &mut header)?;
//! source.check_unchanged()?;
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod address;
mod descriptors;
mod disk_cache;
#[cfg(feature = "faults")]
pub mod faults;
mod file;
mod header_cache;
mod latency;
mod opening;
mod options;
mod remote;
mod retry;
mod watch;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use slidegate_core::{Error, ErrorClass, Result, Source, SourceId};

pub use address::{is_address, without_secrets};
pub use descriptors::{max_open_files, set_max_open_files};
pub use opening::Opening;
pub use options::StorageOptions;
pub use watch::Watch;

use crate::remote::Entry;
use crate::retry::retry;

/// What a path or an address leads to.
#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    is_file: bool,
    is_dir: bool,
    id: SourceId,
}

impl Metadata {
    /// Whether it is a regular file or an object.
    pub fn is_file(&self) -> bool {
        self.is_file
    }

    /// Whether it is a folder, or a prefix in a bucket.
    pub fn is_dir(&self) -> bool {
        self.is_dir
    }

    /// It is the same for all the links that lead to one file or folder.
    pub fn id(&self) -> SourceId {
        self.id
    }
}

/// Opens a regular file or an object.
pub fn open(path: &Path) -> Result<Source> {
    match opening::entry(path)? {
        None => file::LocalFile::open(path),
        Some(Entry::Object(object)) => Ok(object.source()),
        Some(Entry::Folder) => {
            Err(Error::io("cannot open the file", std::io::Error::other("it is a folder"))
                .with_class(ErrorClass::Caller))
        }
    }
}

/// What `path` leads to, through any symbolic links. A path that leads nowhere is an error of the caller's class.
pub fn metadata(path: &Path) -> Result<Metadata> {
    Ok(match opening::entry(path)? {
        None => {
            let facts = watch::metadata(path)?;
            let id = SourceId::of(&(facts.dev(), facts.ino()));
            Metadata { is_file: facts.is_file(), is_dir: facts.is_dir(), id }
        }
        Some(Entry::Object(object)) => Metadata { is_file: true, is_dir: false, id: object.source().id() },
        Some(Entry::Folder) => Metadata { is_file: false, is_dir: true, id: SourceId::of(&path) },
    })
}

/// The entries of a folder, in order of name. Storage that has no listings gives an error of the kind `Unsupported`.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    if let Some(listed) = opening::list(folder)? {
        return Ok(listed);
    }
    let read = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect();
    let listed = retry(folder, || descriptors::with_room(read));
    let mut paths: Vec<PathBuf> = listed.map_err(|cause| Error::io("cannot list the folder", cause))?;
    paths.sort();
    Ok(paths)
}
