//! A folder in the cache for one scaled slide, or one cohort. No other run uses it, so none can delete it from under this one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use slidegate_fixtures::Store;
use tempfile::TempDir;

/// A folder's owner locks this file and then writes to it. One that is filled and not locked has lost its owner.
const OWNER: &str = "owner";

/// The folder, which is deleted when dropped.
pub(crate) struct Scratch {
    _owner: File,
    folder: TempDir,
}

fn is_abandoned(folder: &Path) -> io::Result<bool> {
    let owner = File::options().write(true).open(folder.join(OWNER))?;
    Ok(owner.metadata()?.len() > 0 && owner.try_lock().is_ok())
}

impl Scratch {
    /// Also deletes what killed runs left on `machine`. Another machine's locks may not be visible from here.
    pub fn new(machine: &str) -> Result<Self> {
        let (parent, prefix) = (slidegate_core::locate::cache_dir().join("scaled"), format!("{machine}-"));
        for entry in parent.read_dir().into_iter().flatten().flatten() {
            let ours = entry.file_name().to_string_lossy().starts_with(&prefix);
            if ours && is_abandoned(&entry.path()).unwrap_or(false) {
                // What cannot be removed only takes space.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let make = || -> io::Result<Self> {
            fs::create_dir_all(&parent)?;
            let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(&parent)?;
            let mut owner = File::create(folder.path().join(OWNER))?;
            if owner.try_lock().is_ok() {
                writeln!(owner, "{}", std::process::id())?;
            }
            Ok(Self { _owner: owner, folder })
        };
        make()
            .with_context(|| format!("cannot write to {}; SLIDEGATE_CACHE moves the cache", parent.display()))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn store(&self) -> Store {
        Store::new(self.folder.path().to_owned(), None, true)
    }
}
