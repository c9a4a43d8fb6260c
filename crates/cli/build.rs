//! Hashes the code that reads and decodes slides, so that `decide` can tell when evidence is older than it.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

const READING_CRATES: [&str; 11] = [
    "codec",
    "core",
    "cuda",
    "dicom",
    "nvimgcodec",
    "reader",
    "route-dicom-cuda",
    "route-openslide",
    "route-pinned-cpu",
    "route-tiff-cuda",
    "tiff",
];

/// The libraries that are compiled in and that parse or decode.
const LINKED_LIBRARIES: [&str; 8] =
    ["cudarc", "dicom-object", "jpeg2k", "openjpeg-sys", "tiff", "weezl", "zlib-rs", "zune-jpeg"];

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files(entry.path())).collect(),
        Err(_) => vec![path],
    }
}

fn main() -> std::io::Result<()> {
    let folders = READING_CRATES
        .iter()
        .map(|name| Path::new("..").join(name).join("src"))
        .chain(["../cuda/kernels".into()]);
    let mut sources: Vec<_> = folders
        .inspect(|folder| println!("cargo::rerun-if-changed={}", folder.display()))
        .flat_map(files)
        .collect();
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "rs" || extension == "ptx"));
    sources.sort();
    let mut hash = Sha256::new();
    for path in sources {
        // Comments and indentation change no pixel and no time.
        let text = fs::read_to_string(path)?;
        text.lines().map(str::trim).filter(|line| !line.starts_with("//")).for_each(|line| hash.update(line));
    }
    println!("cargo::rerun-if-changed=../../Cargo.lock");
    let lock = fs::read_to_string("../../Cargo.lock")?;
    for name in LINKED_LIBRARIES {
        hash.update(
            lock.lines().skip_while(|line| *line != format!("name = \"{name}\"")).nth(1).unwrap_or_default(),
        );
    }
    println!("cargo::rustc-env=SLIDEGATE_CODE={:.16x}", hash.finalize());
    Ok(())
}
