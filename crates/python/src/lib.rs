//! `slidegate._native`: what the Python package cannot do in Python.
//!
//! The module is private. The package checks its arguments, and keeps alive the memory whose addresses it
//! passes. All reading runs without the GIL, and nothing that runs without the GIL ever asks for it.

mod dlpack;
mod epoch;
mod errors;
mod file_object;
mod fork;
mod form;
mod grid;
mod loader;
mod memory;
mod slide;
mod training;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Names the folders in which pip may have put OpenSlide and nvImageCodec.
#[pyfunction]
fn search_sites(sites: Vec<PathBuf>) {
    slidegate_core::locate::search_sites(sites);
}

#[pyfunction]
fn set_max_open_files(files: usize) {
    slidegate::set_max_open_files(files);
}

#[pyfunction]
fn is_address(path: PathBuf) -> bool {
    slidegate::is_address(&path)
}

#[pyfunction]
fn without_secrets(path: PathBuf) -> OsString {
    slidegate::without_secrets(&path).into()
}

/// A file of each series in a folder of several, or else the folder itself. Opening that reports what is wrong with it.
#[pyfunction]
fn slides_in(py: Python<'_>, folder: PathBuf) -> PyResult<Vec<OsString>> {
    let paths = fork::detached(py, || match slidegate::slides_in(&folder) {
        Err(error) if error.is_bad_data() => Ok(vec![folder.clone()]),
        listed => listed,
    })?;
    Ok(paths.into_iter().map(OsString::from).collect())
}

/// Runs the `slidegate` command, and gives its exit status.
#[cfg(feature = "command")]
#[pyfunction]
fn _run_command(py: Python<'_>, script: PathBuf, library: PathBuf, arguments: Vec<OsString>) -> u8 {
    py.detach(|| slidegate_cli::Installed { script, library }.run(arguments))
}

#[pymodule]
mod _native {
    #[cfg(feature = "command")]
    #[pymodule_export]
    use super::_run_command;
    #[pymodule_export]
    use super::{
        epoch::{Epoch, RawBatch},
        errors::{DeviceError, SlideError, StorageError},
        fork::{after_fork_in_child, after_fork_in_parent, before_fork},
        form::Form,
        is_address,
        loader::Loader,
        memory::{DeviceMemory, HostMemory},
        search_sites, set_max_open_files,
        slide::{Reader, Slide},
        slides_in, without_secrets,
    };

    #[pymodule_export]
    const CODE: &str = env!("SLIDEGATE_CODE");

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
