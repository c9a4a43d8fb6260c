//! A slide of the user's that is at an address.
//!
//! The oracles and most peers take only paths, so the trial works on a copy, which lasts while the slide is worked on.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use slidegate::{Error, Plane};
use slidegate_core::{Source, Workers};
use slidegate_storage::{Opening, StorageOptions};

use crate::incidents::Incidents;
use crate::scratch::Scratch;

const PIECE_BYTES: u64 = 8 << 20;
const PIECES_AT_ONCE: usize = 16;

/// The open objects of one slide.
pub(crate) struct RemoteSlide {
    /// The slide's address, and those of its files, without their secrets.
    pub name: PathBuf,
    pub files: Vec<PathBuf>,
    pub sources: Vec<Source>,
}

/// A copy of the slide in the cache, which is deleted when dropped.
pub(crate) struct LocalCopy {
    pub path: PathBuf,
    /// The stamp of the objects that were copied.
    pub stamp: String,
    _scratch: Scratch,
}

impl RemoteSlide {
    pub fn open(address: &Path) -> slidegate::Result<Self> {
        let opening = Opening::new(address, &StorageOptions::default());
        let name = opening.name().to_owned();
        let container = slidegate_formats::open(&name, Plane::default())?.container();
        let files = container.map_or_else(|| vec![name.clone()], |container| container.files);
        let sources =
            files.iter().map(|file| slidegate_storage::open(file)).collect::<slidegate::Result<_>>()?;
        Ok(Self { name, files, sources })
    }

    /// A hash of the objects' places and versions, which shows neither.
    pub fn stamp(&self) -> String {
        let ids: Vec<_> = self.sources.iter().map(Source::id).collect();
        format!("{:016x}", crate::derive_seed(0, format!("{ids:?}")))
    }

    /// Copies the files into the cache, under numbers for names. Copying fails once the run is stopped.
    pub fn copy(&self, machine: &str, incidents: &Incidents) -> Result<LocalCopy> {
        let scratch = Scratch::new(machine)?;
        let folder = scratch.path().join("slide");
        fs::create_dir(&folder)?;
        let mut path = folder.clone();
        for (index, (file, source)) in self.files.iter().zip(&self.sources).enumerate() {
            let copy = folder.join(index.to_string()).with_extension(file.extension().unwrap_or_default());
            copy_source(source, &copy, incidents).context("cannot copy the slide to the cache")?;
            if *file == self.name {
                path = copy;
            }
        }
        Ok(LocalCopy { path, stamp: self.stamp(), _scratch: scratch })
    }
}

fn copy_source(source: &Source, path: &Path, incidents: &Incidents) -> Result<()> {
    let file = File::create(path)?;
    let pieces = source.size().div_ceil(PIECE_BYTES) as usize;
    Workers::new(PIECES_AT_ONCE).try_run(pieces, |buffer: &mut Vec<u8>, piece| {
        if incidents.is_stopped() {
            return Err(Error::request("the trial was stopped"));
        }
        let offset = piece as u64 * PIECE_BYTES;
        buffer.resize(PIECE_BYTES.min(source.size() - offset) as usize, 0);
        source.read_at(offset, buffer)?;
        file.write_all_at(buffer, offset).map_err(|cause| Error::io("cannot write the copy", cause))
    })?;
    Ok(source.check_unchanged()?)
}
