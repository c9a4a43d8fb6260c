//! Where downloads, generated slides and run-time libraries are kept.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

static SITES: OnceLock<Vec<PathBuf>> = OnceLock::new();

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

/// Names the folders that pip installs into, for a process that is a Python interpreter. The first call counts.
pub fn search_sites(sites: Vec<PathBuf>) {
    SITES.get_or_init(|| sites);
}

/// The places to try for a shared library, best first: `folder/name` under `group` in [`libraries_dir`] and
/// under each of [`search_sites`], where it exists, then the bare name, which the system's loader searches for.
pub fn library(group: &str, folder: &str, name: &str) -> Vec<PathBuf> {
    let roots = [libraries_dir().join(group)].into_iter().chain(SITES.get().into_iter().flatten().cloned());
    let installed = roots.map(|root| root.join(folder).join(name)).filter(|path| path.is_file());
    installed.chain([PathBuf::from(name)]).collect()
}
