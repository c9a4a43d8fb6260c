//! `slidegate._native`: what the Python package cannot do in Python.
//!
//! The module is private. The package checks its arguments, and keeps alive the memory whose addresses it
//! passes. All reading runs without the GIL, and nothing that runs without the GIL ever asks for it.

mod dlpack;
mod errors;
mod feed;
mod fork;
mod form;
mod memory;
mod schedule;
mod shelf;
mod slide;
mod work;

use pyo3::prelude::*;

/// Names the folders in which pip may have put OpenSlide and nvImageCodec.
#[pyfunction]
fn search_sites(sites: Vec<std::path::PathBuf>) {
    slidegate_core::locate::search_sites(sites);
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        errors::{DeviceError, SlideError},
        feed::Feed,
        fork::{after_fork_in_child, after_fork_in_parent, before_fork},
        form::Form,
        memory::{DeviceMemory, HostMemory},
        search_sites,
        slide::{Reader, Slide},
        work::Work,
    };

    #[pymodule_export]
    const CODE: &str = env!("SLIDEGATE_CODE");

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
