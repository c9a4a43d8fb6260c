//! What the model and cohort workloads need of Python: the user's own PyTorch, and a `slidegate` package of this code.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::store::Store;
use crate::{Group, worker};

/// The folder, beside the groups', of a package that was built from a checkout or came in a bundle.
const FOLDER: &str = "package";
/// A file in it, which holds the hash of the package's reading code.
const RECEIPT: &str = "slidegate-code.txt";

fn package(store: &Store, code: &str) -> Option<PathBuf> {
    let folder = store.root.join(FOLDER);
    fs::read_to_string(folder.join(RECEIPT)).is_ok_and(|built| built.trim() == code).then_some(folder)
}

/// The command that starts the models' process. It refuses a package whose reading code is not `code`.
///
/// NumPy and Pillow are the interpreter's own, since its PyTorch was built against them.
pub fn command(code: &str) -> Result<Command> {
    let store = Store::from_env();
    let readers = [Group::DataLoader, Group::Cucim].into_iter().filter(|group| store.require(*group).is_ok());
    let folders = readers.chain([Group::OpenSlide]).map(|group| store.folder(group));
    let mut command =
        worker::command(&store, "models", package(&store, code).into_iter().chain(folders), true)?;
    command.env("SLIDEGATE_TRIAL_CODE", code);
    Ok(command)
}

/// The command that starts the process which times the package's loader on cohorts. Only its models need PyTorch.
pub fn cohort_command(code: &str) -> Result<Command> {
    let store = Store::from_env();
    let readers = [Group::DataLoader, Group::OpenSlide].map(|group| store.folder(group));
    let modules = package(&store, code).into_iter().chain(readers).chain(numpy_folder(&store));
    let mut command = worker::command(&store, "cohort", modules, false)?;
    command.env("SLIDEGATE_TRIAL_CODE", code);
    Ok(command)
}

/// The command that starts tiffslide on cohorts. Its fsspec takes the interpreter's aiohttp, unless ours is installed.
pub fn tiffslide_command() -> Result<Command> {
    let store = Store::from_env();
    store.require(Group::Tiffslide)?;
    let aiohttp = Some(Group::Aiohttp).filter(|group| store.require(*group).is_ok());
    let folders = Group::Tiffslide.with_bases().chain(aiohttp).map(|group| store.folder(group));
    worker::command(&store, "storage-tiffslide", folders, false)
}

/// The oracles' folder, which holds NumPy, if the interpreter has none of its own.
fn numpy_folder(store: &Store) -> Option<PathBuf> {
    let has_own = store.python.holds("import importlib.util as u; assert u.find_spec('numpy')", []);
    (!has_own).then(|| store.folder(Group::Oracles))
}

/// Whether the interpreter has PyTorch. It is not imported, which would take seconds.
pub fn has_torch() -> bool {
    Store::from_env().python.holds("import importlib.util as u; assert u.find_spec('torch')", [])
}

/// Whether Python finds a package of this `code`, when it looks in `folder` first.
fn imports(store: &Store, code: &str, folder: Option<&Path>) -> bool {
    let check = "import sys; sys.path[:1] = sys.argv[2:]; import slidegate._native as n; assert n.CODE == sys.argv[1]";
    let numpy = numpy_folder(store);
    store.python.holds(check, [Path::new(code)].into_iter().chain(folder).chain(numpy.as_deref()))
}

/// Whether the models' process would find a package of this `code`.
pub fn has_package(code: &str) -> bool {
    let store = Store::from_env();
    package(&store, code).is_some() || imports(&store, code, None)
}

/// Builds the package from `checkout` with pip, for the models' process alone.
pub fn build_package(code: &str, checkout: &Path) -> Result<()> {
    let store = Store::from_env();
    let build = |_: &Path, fresh: &Path| {
        store.python.pip_install([checkout], fresh)?;
        ensure!(
            imports(&store, code, Some(fresh)),
            "it has changed since this program was built, or NumPy is missing"
        );
        Ok(fs::write(fresh.join(RECEIPT), code)?)
    };
    store
        .replace(FOLDER, || Ok(package(&store, code).is_some()), build)
        .with_context(|| format!("cannot build the Python package from {}", checkout.display()))
}
