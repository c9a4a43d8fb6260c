//! Hashes the code that reads and decodes slides into `SLIDEGATE_CODE`, for the build scripts of the command
//! and of the Python package. With it, `decide` can tell when evidence is older than the code, and a trial can
//! tell that the package it times was built from the same code as itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Build scripts run in their crate's folder.
const WORKSPACE: &str = "../..";

/// The libraries that are compiled in and that parse or decode.
const LINKED_LIBRARIES: &[&str] = &[
    "dicom-object",
    "image-webp",
    "jpeg2k",
    "jxl-oxide",
    "openjpeg-sys",
    "openjph-core",
    "png",
    "ruzstd",
    "tiff",
    "weezl",
    "zlib-rs",
    "zune-jpeg",
];

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files(entry.path())).collect(),
        Err(_) => vec![path],
    }
}

fn is(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

fn watch(path: impl AsRef<Path>) {
    println!("cargo::rerun-if-changed={}", path.as_ref().display());
}

fn manifest(folder: &Path) -> std::io::Result<toml::Table> {
    fs::read_to_string(folder.join("Cargo.toml"))?.parse().map_err(std::io::Error::other)
}

/// Adds the folder of a crate, and those of our crates that it depends on. `declared` is the workspace's table
/// of dependencies, in which ours have a path.
fn gather(folder: PathBuf, declared: &toml::Value, crates: &mut BTreeSet<PathBuf>) -> std::io::Result<()> {
    let manifest = manifest(&folder)?;
    if !crates.insert(folder) {
        return Ok(());
    }
    for name in manifest["dependencies"].as_table().into_iter().flat_map(toml::Table::keys) {
        if let Some(path) = declared.get(name).and_then(|entry| entry.get("path")?.as_str()) {
            gather(Path::new(WORKSPACE).join(path), declared, crates)?;
        }
    }
    Ok(())
}

pub fn emit() -> std::io::Result<()> {
    let mut crates = BTreeSet::new();
    let workspace = manifest(Path::new(WORKSPACE))?;
    gather(Path::new(WORKSPACE).join("crates/python"), &workspace["workspace"]["dependencies"], &mut crates)?;
    let folders = crates
        .iter()
        .flat_map(|root| ["src", "kernels"].map(|folder| root.join(folder)))
        .filter(|folder| folder.is_dir());
    let compiled = folders.inspect(|folder| watch(folder)).flat_map(files);
    // The interpreter writes into this folder, so its sources are watched one by one. The private modules are the
    // reader; the public ones, such as `embed`, only call it.
    let package = Path::new("../../python/slidegate");
    let is_reader =
        |path: &Path| path.strip_prefix(package).is_ok_and(|name| name.to_string_lossy().starts_with('_'));
    let interpreted = files(package.into()).into_iter().filter(|path| is(path, "py") && is_reader(path));
    let mut sources: Vec<_> = compiled
        .filter(|path| is(path, "rs") || is(path, "ptx"))
        .chain(interpreted.inspect(|path| watch(path)))
        .collect();
    sources.sort();
    let mut hash = Sha256::new();
    for path in sources {
        // Comments, docstrings and Rust's indentation change no pixel and no time.
        let text = fs::read_to_string(&path)?;
        if is(&path, "py") {
            let lines = text.split("\"\"\"").step_by(2).flat_map(str::lines);
            lines.filter(|line| !line.trim().starts_with('#')).for_each(|line| hash.update(line.trim_end()));
        } else {
            text.lines()
                .map(str::trim)
                .filter(|line| !line.starts_with("//"))
                .for_each(|line| hash.update(line));
        }
    }
    watch("../../Cargo.lock");
    let lock = fs::read_to_string("../../Cargo.lock")?;
    for name in LINKED_LIBRARIES {
        hash.update(
            lock.lines().skip_while(|line| *line != format!("name = \"{name}\"")).nth(1).unwrap_or_default(),
        );
    }
    println!("cargo::rustc-env=SLIDEGATE_CODE={:.16x}", hash.finalize());
    Ok(())
}
