//! Starts the Python readers, whose scripts are embedded in the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow};
use slidegate_core::locate;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::store::Store;
use crate::{Group, pins};

const PACKAGE: &str = "slidegate_workers";

macro_rules! scripts {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../workers/slidegate_workers/", $name)))),*]
    };
}

const SCRIPTS: &[(&str, &str)] = scripts!(
    "__init__.py",
    "__main__.py",
    "cohort.py",
    "cohort_archive.py",
    "cohort_loader.py",
    "cohort_model.py",
    "cohort_rounds.py",
    "cucim_cpu_worker.py",
    "cucim_first.py",
    "cucim_gpu_worker.py",
    "cucim_reader.py",
    "cufile.json",
    "device.py",
    "fastslide_worker.py",
    "feeds.py",
    "host.py",
    "model_check.py",
    "model_clock.py",
    "model_worker.py",
    "models.py",
    "networks.py",
    "nvtiff.py",
    "nvtiff_worker.py",
    "patch_pool.py",
    "processes.py",
    "protocol.py",
    "reader.py",
    "storage.py",
    "storage_loader.py",
    "storage_tiffslide.py",
    "tiff_layout.py",
    "tifffile_worker.py",
    "tiffslide_worker.py",
    "wsidicom_worker.py"
);

/// A reader written in Python, which speaks the protocol of `docs/contenders.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
#[strum(parse_err_ty = anyhow::Error, parse_err_fn = Self::unknown)]
pub enum PythonWorker {
    /// The second oracle for TIFF.
    Tifffile,
    /// The second oracle for DICOM, and a peer.
    Wsidicom,
    /// A peer for TIFF.
    Tiffslide,
    /// cuCIM's CPU path, a peer.
    CucimCpu,
    /// cuCIM's cuslide2 with device output, a peer.
    CucimGpu,
    /// nvTIFF with device output, a peer for TIFF.
    Nvtiff,
    /// A peer.
    Fastslide,
}

impl PythonWorker {
    /// Every worker.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The worker's name in experiments and results.
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn unknown(text: &str) -> anyhow::Error {
        let known: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
        anyhow!("unknown Python reader `{text}`; the readers are {}", known.join(", "))
    }

    /// The group to install for it.
    pub fn group(self) -> Group {
        match self {
            Self::Tifffile | Self::Wsidicom => Group::Oracles,
            Self::Tiffslide => Group::Tiffslide,
            Self::CucimCpu | Self::CucimGpu => Group::Cucim,
            Self::Nvtiff => Group::NvImageCodec,
            Self::Fastslide => Group::Fastslide,
        }
    }

    /// Whether it decodes on the GPU.
    pub fn uses_gpu(self) -> bool {
        matches!(self, Self::CucimGpu | Self::Nvtiff)
    }

    /// The command that starts it, with no standard stream set. It installs nothing: if the group is absent,
    /// the error says how to get it.
    pub fn command(self) -> Result<Command> {
        let store = Store::from_env();
        store.require(self.group())?;
        // Every worker uses NumPy.
        store.require(Group::Oracles)?;
        let imported = [self.group(), Group::Oracles].into_iter().filter(|group| pins::is_imported(*group));
        command(&store, self.name(), imported.map(|group| store.folder(group)), self.uses_gpu())
    }
}

/// Starts the worker `name`, with `modules` first on its path. With `nvidia`, it finds NVIDIA's libraries by name.
pub(crate) fn command(
    store: &Store,
    name: &str,
    modules: impl Iterator<Item = PathBuf>,
    nvidia: bool,
) -> Result<Command> {
    let cache = std::path::absolute(locate::cache_dir().join("workers"))?;
    let scripts = write_scripts(&cache)
        .with_context(|| format!("cannot write the worker scripts to {}", cache.display()))?;
    let mut command = store.python.command();
    // Unlike `-m`, this keeps the working folder, whose files could shadow a package, off the module path.
    let start =
        format!("import sys; sys.path = [*filter(None, sys.path)]; import {PACKAGE}; {PACKAGE}.main()");
    command.args(["-c", &start, name]);
    command.env("PYTHONPATH", search_path("PYTHONPATH", [scripts].into_iter().chain(modules))?);
    // Without cached bytecode, every start takes seconds.
    command.env_remove("PYTHONDONTWRITEBYTECODE");
    if nvidia {
        let folders = [
            store.folder(Group::NvImageCodec).join("nvidia/nvimgcodec"),
            store.folder(Group::NvImageCodec).join("nvidia/nvtiff/lib"),
            store.folder(Group::Nvcomp).join("nvidia/libnvcomp/lib64"),
        ];
        command.env("LD_LIBRARY_PATH", search_path("LD_LIBRARY_PATH", folders)?);
    }
    Ok(command)
}

/// `folders`, then whatever `variable` lists already.
fn search_path(variable: &str, folders: impl IntoIterator<Item = PathBuf>) -> Result<std::ffi::OsString> {
    let inherited = env::var_os(variable).unwrap_or_default();
    let inherited = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
    env::join_paths(folders.into_iter().chain(inherited)).with_context(|| format!("cannot set {variable}"))
}

/// Returns the folder that holds the package. It is named by its content, so versions can share a cache.
fn write_scripts(cache: &Path) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    SCRIPTS.hash(&mut hasher);
    let folder = cache.join(format!("{:016x}", hasher.finish()));
    let package = folder.join(PACKAGE);
    if !package.is_dir() {
        fs::create_dir_all(&folder)?;
        let staging = tempfile::tempdir_in(cache)?;
        let fresh = staging.path().join(PACKAGE);
        fs::create_dir(&fresh)?;
        for (name, text) in SCRIPTS {
            fs::write(fresh.join(name), text)?;
        }
        // Losing the race to another process is as good as winning it.
        fs::rename(fresh, &package).or_else(|error| if package.is_dir() { Ok(()) } else { Err(error) })?;
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_names(folder: &Path) -> Vec<String> {
        let names =
            fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.ends_with(".py")).collect();
        names.sort();
        names
    }

    #[test]
    fn every_script_is_embedded() {
        let cache = tempfile::tempdir().unwrap();
        let written = write_scripts(cache.path()).unwrap().join(PACKAGE);
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../workers").join(PACKAGE);
        assert_eq!(file_names(&written), file_names(&source));
    }
}
