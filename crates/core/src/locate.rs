//! Where downloads, generated slides and run-time libraries are kept.

use std::env;
use std::path::PathBuf;

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// `SLIDEGATE_CACHE`, or `slidegate` in the user's cache folder.
pub fn cache_dir() -> PathBuf {
    variable("SLIDEGATE_CACHE").unwrap_or_else(|| {
        let base = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        base.unwrap_or_else(env::temp_dir).join("slidegate")
    })
}

/// `SLIDEGATE_LIBRARIES`, or `libraries` in the cache. Each folder in it is laid out as `pip install --target` does.
pub fn libraries_dir() -> PathBuf {
    variable("SLIDEGATE_LIBRARIES").unwrap_or_else(|| cache_dir().join("libraries"))
}

/// The places to try for a shared library, best first: `group/folder/name` under [`libraries_dir`] if it
/// exists, then the bare name, which the system's loader searches for.
pub fn library(group: &str, folder: &str, name: &str) -> Vec<PathBuf> {
    let installed = libraries_dir().join(group).join(folder).join(name);
    installed.is_file().then_some(installed).into_iter().chain([PathBuf::from(name)]).collect()
}
