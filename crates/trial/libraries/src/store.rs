//! The folder of installed groups: what is in it, and how a group gets there.
//!
//! A group's folder holds the requirements file that it was installed from. It is current when that file
//! equals the one that would be written now, a test that needs no pip and survives moving or pruning.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use slidegate_core::locate;

use crate::python::Python;
use crate::{Group, pins};

const RECEIPT: &str = "slidegate-requirements.txt";
/// The CUDA major versions that have wheels, the default first.
const CUDA_BUILDS: [u32; 2] = [13, 12];

pub(crate) struct Store {
    pub root: PathBuf,
    pub python: Python,
}

impl Store {
    pub fn from_env() -> Self {
        let root = locate::libraries_dir();
        // Workers may run in another folder.
        Self { root: std::path::absolute(&root).unwrap_or(root), python: Python::from_env() }
    }

    pub fn folder(&self, group: Group) -> PathBuf {
        self.root.join(group.name())
    }

    fn requirements(&self, group: Group, cuda_major: u32) -> Result<String> {
        let python = pins::is_imported(group).then(|| self.python.minor()).transpose()?;
        pins::requirements(group, python, cuda_major)
    }

    fn is_current(&self, group: Group, cuda_major: Option<u32>) -> Result<bool> {
        let Ok(receipt) = fs::read_to_string(self.folder(group).join(RECEIPT)) else { return Ok(false) };
        for cuda in cuda_major.map_or(CUDA_BUILDS.to_vec(), |cuda| vec![cuda]) {
            if self.requirements(group, cuda)? == receipt {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fails, saying how to install it, unless the group and its bases are current.
    pub fn require(&self, group: Group) -> Result<()> {
        for part in group.with_bases() {
            if !self.is_current(part, None)? {
                let state = match self.folder(part).exists() {
                    true => "was installed for another version of Python or slidegate",
                    false => "is not installed",
                };
                bail!("{part} {state}: run `slidegate setup libraries --with {group}`");
            }
        }
        Ok(())
    }

    pub fn ensure(&self, group: Group, cuda_major: Option<u32>) -> Result<PathBuf> {
        for part in group.with_bases() {
            if !self.is_current(part, cuda_major)? {
                self.install(part, cuda_major)
                    .with_context(|| format!("cannot install {part} into {}", self.root.display()))?;
            }
        }
        Ok(self.folder(group))
    }

    fn install(&self, group: Group, cuda_major: Option<u32>) -> Result<()> {
        let requirements = self.requirements(group, cuda_major.unwrap_or(CUDA_BUILDS[0]))?;
        let fill = |staging: &Path, fresh: &Path| {
            let receipt = staging.join(RECEIPT);
            fs::write(&receipt, requirements)?;
            self.python.pip_install(
                [Path::new("--only-binary=:all:"), Path::new("--requirement"), &receipt],
                fresh,
            )?;
            Ok(fs::rename(&receipt, fresh.join(RECEIPT))?)
        };
        self.replace(group.name(), || self.is_current(group, cuda_major), fill)
    }

    /// Replaces the folder `name` at a stroke, unless it is current once no one else is at it.
    /// `fill` is given a scratch folder, and the path of the new folder that it is to make.
    pub fn replace(
        &self,
        name: &str,
        is_current: impl FnOnce() -> Result<bool>,
        fill: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<()> {
        fs::create_dir_all(&self.root)?;
        let lock = File::create(self.root.join(format!(".{name}.lock")))?;
        lock.lock().context("cannot lock the folder")?;
        if is_current()? {
            return Ok(());
        }

        // A fresh name each time, because the pip of a killed process may still be writing to the last one.
        let prefix = format!(".{name}.partial-");
        remove_leftovers(&self.root, &prefix)?;
        let staging = tempfile::Builder::new().prefix(&prefix).tempdir_in(&self.root)?;
        let fresh = staging.path().join("new");
        fill(staging.path(), &fresh)?;

        let folder = self.root.join(name);
        if folder.exists() {
            fs::rename(&folder, staging.path().join("old"))?;
        }
        Ok(fs::rename(fresh, folder)?)
    }
}

fn remove_leftovers(root: &Path, prefix: &str) -> io::Result<()> {
    for entry in fs::read_dir(root)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            // What cannot be removed only takes space.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;

    use tempfile::TempDir;

    use super::*;

    const WORKING_PIP: &str = r#"for last; do :; done; mkdir "$last""#;

    /// A store whose interpreter is a script that logs each call of pip, then runs `pip`.
    fn store(home: &TempDir, minor: u32, pip: &str) -> Store {
        let program = home.path().join(format!("python3.{minor}"));
        let script = format!(
            "#!/bin/sh\n[ \"$1\" = --version ] && echo Python 3.{minor}.1 && exit\necho >> '{}'\n{pip}\n",
            home.path().join("calls").display()
        );
        // Written by a child: a file that this process has open for writing while it forks cannot be run.
        let write = r#"printf %s "$1" > "$2" && chmod +x "$2""#;
        assert!(
            Command::new("sh").args(["-c", write, "sh", &script]).arg(&program).status().unwrap().success()
        );
        Store { root: home.path().join("libraries"), python: Python::new(program) }
    }

    fn pip_calls(home: &TempDir) -> usize {
        fs::read_to_string(home.path().join("calls")).map_or(0, |log| log.len())
    }

    #[test]
    fn many_callers_install_once() {
        let home = TempDir::new().unwrap();
        let store = store(&home, 12, WORKING_PIP);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!(store.ensure(Group::OpenSlide, None).unwrap().is_dir()));
            }
        });
        assert_eq!(pip_calls(&home), 1);
    }

    #[test]
    fn a_moved_folder_needs_no_python() {
        let home = TempDir::new().unwrap();
        let first = store(&home, 12, WORKING_PIP);
        first.ensure(Group::Cupti, Some(13)).unwrap();
        let moved =
            Store { root: home.path().join("moved"), python: Python::new(home.path().join("absent")) };
        fs::rename(&first.root, &moved.root).unwrap();
        assert_eq!(moved.ensure(Group::Cupti, Some(13)).unwrap(), moved.root.join("cupti"));
    }

    #[test]
    fn another_interpreter_replaces_only_what_is_imported() {
        let home = TempDir::new().unwrap();
        store(&home, 11, WORKING_PIP).ensure(Group::Cucim, None).unwrap();
        assert_eq!(pip_calls(&home), 3);
        let upgraded = store(&home, 13, WORKING_PIP);
        assert_eq!(
            upgraded.require(Group::Cucim).unwrap_err().to_string(),
            "cucim was installed for another version of Python or slidegate: \
             run `slidegate setup libraries --with cucim`"
        );
        upgraded.ensure(Group::Cucim, None).unwrap();
        upgraded.require(Group::Cucim).unwrap();
        assert_eq!(pip_calls(&home), 5);
    }

    #[test]
    fn only_a_known_driver_replaces_a_cuda_build() {
        let home = TempDir::new().unwrap();
        let store = store(&home, 12, WORKING_PIP);
        for (driver, build) in [(Some(12), "cu12"), (None, "cu12"), (Some(13), "cu13")] {
            let receipt = store.ensure(Group::NvImageCodec, driver).unwrap().join(RECEIPT);
            assert!(
                fs::read_to_string(receipt).unwrap().starts_with(&format!("nvidia-nvimgcodec-{build}=="))
            );
        }
        assert_eq!(pip_calls(&home), 2);
    }

    #[test]
    fn a_failed_install_keeps_what_was_there() {
        let home = TempDir::new().unwrap();
        store(&home, 11, WORKING_PIP).ensure(Group::Oracles, None).unwrap();
        let failing = store(&home, 12, &format!("{WORKING_PIP}; echo No space left >&2; exit 1"));
        let error = format!("{:#}", failing.ensure(Group::Oracles, None).unwrap_err());
        assert!(error.starts_with("cannot install oracles") && error.ends_with("No space left"), "{error}");
        store(&home, 11, WORKING_PIP).require(Group::Oracles).unwrap();
        assert_eq!(fs::read_dir(&failing.root).unwrap().count(), 2, "only the group and its lock remain");
    }

    #[test]
    fn missing_tools_are_named() {
        let home = TempDir::new().unwrap();
        let mut store = store(&home, 12, "echo No module named pip >&2; exit 1");
        let error = format!("{:#}", store.ensure(Group::OpenSlide, None).unwrap_err());
        assert!(error.contains("python3.12` has no pip"), "{error}");
        store.python = Python::new(home.path().join("absent"));
        let error = format!("{:#}", store.ensure(Group::OpenSlide, None).unwrap_err());
        assert!(error.contains("absent`: install Python 3.10 or later"), "{error}");
    }
}
