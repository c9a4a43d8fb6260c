//! A cohort's slides on one kind of storage.

use std::path::{Path, PathBuf};

use slidegate_evidence::{Point, Storage};

use crate::process::Process;
use crate::protocol::storage::{Location, MirrorSetup, Mirrored};
use crate::protocol::{Answer, Failure, Request};

/// Slides that are served until this is dropped.
pub(super) struct ServedSlides {
    pub location: Location,
    _mirror: Process,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// An empty folder beside the slides, which is deleted with them.
fn mount_point(slide: &Path) -> Answer<PathBuf> {
    let folder = slide.with_file_name("mount");
    std::fs::create_dir_all(&folder).map_err(Failure::system)?;
    Ok(folder)
}

impl ServedSlides {
    /// `mirror` is a worker of ours that has been asked nothing yet. Local slides do not start it.
    pub fn serve(paths: &[PathBuf], point: &Point, mut mirror: Process) -> Answer<Self> {
        let Point { storage, latency_ms, threads, .. } = *point;
        if storage == Storage::Local {
            let addresses = paths.iter().map(|path| text(path)).collect();
            return Ok(Self {
                location: Location { storage, latency_ms, addresses, port: None },
                _mirror: mirror,
            });
        }
        let mount_point = (storage == Storage::Mounted).then(|| mount_point(&paths[0])).transpose()?;
        let setup = MirrorSetup { files: paths.to_vec(), latency_ms, mount_point, reader_cores: threads };
        let Mirrored { port, mounted } = mirror.ask(&Request::Mirror(setup))?;
        let folder = match mounted {
            Some(folder) => {
                // A sandbox may allow the mount, and still keep other processes out of its namespace.
                let out_of_reach =
                    |cause| format!("FUSE is not available: the mount is out of reach: {cause}");
                let slide = folder.join(paths[0].file_name().unwrap_or_default());
                slide.metadata().map_err(|cause| Failure::unavailable(out_of_reach(cause)))?;
                text(&folder)
            }
            // A reader may remember a bucket's endpoint, so each mirror has a bucket of its own.
            None if storage == Storage::S3 => format!("s3://slides-{port}"),
            None => format!("http://127.0.0.1:{port}"),
        };
        let address = |path: &PathBuf| format!("{folder}/{}", path.file_name().unwrap_or_default().display());
        let addresses = paths.iter().map(address).collect();
        Ok(Self { location: Location { storage, latency_ms, addresses, port: Some(port) }, _mirror: mirror })
    }
}
