//! Lets one command at a time write results into a folder.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Holds the folder until it is dropped, or the process ends.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

/// Makes the folder if need be. On a file system with no locks, every claim succeeds.
pub fn claim(folder: &Path) -> Result<Claim> {
    let (path, unwritable) =
        (folder.join(".slidegate.lock"), || format!("cannot write to {}", folder.display()));
    fs::create_dir_all(folder).with_context(unwritable)?;
    loop {
        let lock = File::create(&path).with_context(unwritable)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another slidegate is writing to {}: wait for it, or give another --out",
                    folder.display()
                )
            }
            // The last holder deleted the file after it was opened here.
            Ok(()) if path.metadata().ok().map(|facts| facts.ino()) != Some(lock.metadata()?.ino()) => {}
            _ => return Ok(Claim { path, _lock: lock }),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
