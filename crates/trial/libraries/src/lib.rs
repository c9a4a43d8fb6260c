//! Installs the pinned run-time libraries and Python readers with pip.
//!
//! Each [`Group`] of wheels goes into its own folder under [`slidegate_core::locate::libraries_dir`], where the
//! routes look for it. The versions are in `pins.txt`. `SLIDEGATE_PYTHON` names the interpreter, which is
//! `python3` otherwise.
//!
//! ```no_run
//! use slidegate_libraries::{Group, PythonWorker, ensure};
//!
//! let folder = ensure(Group::OpenSlide, None)?;
//! assert!(folder.join("openslide_bin/libopenslide.so.1").is_file());
//!
//! ensure(PythonWorker::Tifffile.group(), None)?;
//! let oracle = PythonWorker::Tifffile.command()?.spawn()?;
//! # Ok::<(), anyhow::Error>(())
//! ```

mod group;
mod inventory;
pub mod models;
mod pins;
mod python;
mod store;
mod worker;

use std::path::PathBuf;

pub use group::Group;
pub use inventory::Package;
use store::Store;
pub use worker::PythonWorker;

/// Installs `group`, and the groups that it builds on, unless the pinned versions are already there. Returns
/// its folder. Any number of threads and processes may call this at once.
///
/// `cuda_major` is the driver's CUDA major version. With `None`, a build for either CUDA version will do, and
/// the one for CUDA 13 is installed if there is none.
pub fn ensure(group: Group, cuda_major: Option<u32>) -> anyhow::Result<PathBuf> {
    Store::from_env().ensure(group, cuda_major)
}

/// Whether the pinned versions of `group`, and of the groups that it builds on, are there and suit the interpreter.
pub fn is_installed(group: Group) -> bool {
    Store::from_env().require(group).is_ok()
}

/// The installed packages that a report names, in the order of [`Group::ALL`].
pub fn installed() -> Vec<Package> {
    let store = Store::from_env();
    Group::ALL.iter().flat_map(|&group| inventory::list(group, &store.folder(group))).collect()
}

/// The name and pinned version of each package that a report may name, for every CUDA and Python version.
///
/// The list is the same on every machine, so a name occurs more than once where its version depends on Python's.
pub fn pins() -> Vec<(String, String)> {
    pins::all().filter(|pin| pin.main).map(|pin| (pin.name.to_owned(), pin.version.to_owned())).collect()
}
