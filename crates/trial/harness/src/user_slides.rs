//! Finds the slides that `--slide` stands for, knows each by its content, and names it for the report.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use slidegate::{Error, ErrorKind, Options, Reader};
use slidegate_core::{Cause, ErrorClass, Source};
use slidegate_storage::{is_address, without_secrets};

use crate::container;
use crate::remote_slide::RemoteSlide;

/// A file is known by its size and by this many evenly spaced samples, of which the first and last are its ends.
const SAMPLES: u64 = 32;
const SAMPLE_BYTES: u64 = 16 << 10;

/// A slide that was given with `--slide`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UserSlide {
    /// The slide's name in the results.
    pub name: String,
    /// The name of its file or folder, as the user knows it.
    pub file_name: String,
    /// What workers open, or an address, which may hold secrets.
    pub path: PathBuf,
    /// A hash of the slide's content, which is the same for a copy under another name.
    pub digest: String,
    /// Every path whose words may identify a patient: the one that was given, and those of its files.
    pub private_paths: Vec<PathBuf>,
}

/// The slides at `paths` and in the folders under them, each once.
///
/// Their names are neutral unless `disclose` is set. `tell` hears which is which, and what was left out.
pub(crate) fn find(
    paths: &[PathBuf],
    disclose: bool,
    stop: &AtomicBool,
    tell: &mut dyn FnMut(&str),
) -> Result<Vec<UserSlide>> {
    let names = &mut HashSet::new();
    let mut search = Search::new(names, disclose, stop, tell);
    for path in paths {
        search.visit(path)?;
    }
    ensure!(!stop.load(Ordering::Relaxed), "stopped while looking for slides");
    Ok(search.slides)
}

/// The one slide at `path`, under a name that is not among `names` yet.
pub(crate) fn identify(
    path: &Path,
    disclose: bool,
    names: &mut HashSet<String>,
    tell: &mut dyn FnMut(&str),
) -> slidegate::Result<UserSlide> {
    let stop = &AtomicBool::new(false);
    let mut search = Search::new(names, disclose, stop, tell);
    search.add(path)?;
    search.slides.pop().ok_or_else(|| Error::malformed("the series holds one file twice"))
}

struct Search<'a> {
    reader: Reader,
    /// The device and inode of each folder that was entered, and of each file that is part of a slide.
    seen: HashSet<slidegate::SourceId>,
    names: &'a mut HashSet<String>,
    slides: Vec<UserSlide>,
    disclose: bool,
    stop: &'a AtomicBool,
    tell: &'a mut dyn FnMut(&str),
}

impl<'a> Search<'a> {
    fn new(
        names: &'a mut HashSet<String>,
        disclose: bool,
        stop: &'a AtomicBool,
        tell: &'a mut dyn FnMut(&str),
    ) -> Self {
        let reader = Reader::new(Options::default());
        Self { reader, seen: HashSet::new(), names, slides: Vec::new(), disclose, stop, tell }
    }

    /// Fails if `path` is no slide and holds none.
    fn visit(&mut self, path: &Path) -> slidegate::Result<()> {
        let named = |error: Error| error.context(without_secrets(path).display());
        let metadata = slidegate_storage::metadata(path).map_err(named)?;
        let inode = metadata.id();
        if self.seen.contains(&inode) || self.stop.load(Ordering::Relaxed) {
            return Ok(());
        }
        // A folder may be one DICOM series, and hold other slides as well.
        let mut found = self.add(path);
        if !metadata.is_dir() || found.as_ref().is_err_and(is_storage_failure) {
            return found;
        }
        self.seen.insert(inode);
        for entry in slidegate_storage::list(path).map_err(named)? {
            // The pictures that lie beside slides are their thumbnails and masks.
            if !is_address(&entry)
                && slidegate_formats::detect(&entry).is_ok_and(|format| {
                    format.is_some_and(|format| format.name == slidegate_formats::PICTURE)
                })
            {
                (self.tell)(&format!("left out: {}: it is a plain picture", entry.display()));
                continue;
            }
            match self.visit(&entry) {
                Ok(()) => found = Ok(()),
                Err(error) if is_storage_failure(&error) => return Err(error),
                Err(error) => (self.tell)(&format!("left out: {error}")),
            }
        }
        found
    }

    /// Adds the slide at `given`, unless it shares a file with one that was added.
    fn add(&mut self, given: &Path) -> slidegate::Result<()> {
        let shown = without_secrets(given);
        let named = |error: Error| error.context(shown.display());
        let path;
        let (files, sources) = if is_address(given) {
            path = given.to_owned();
            self.reader.open(&path)?;
            let RemoteSlide { files, sources, .. } = RemoteSlide::open(given).map_err(named)?;
            (files, sources)
        } else {
            let files;
            (path, files) = resolve(given).map_err(named)?;
            let folders: HashSet<_> = files.iter().filter_map(|file| file.parent()).collect();
            if folders.len() == 1 && folders.iter().all(|folder| *folder != path && folder.starts_with(&path))
            {
                return Err(named(Error::request("its series is known by the folder that holds the files")));
            }
            self.reader.open(&path)?;
            let sources: slidegate::Result<_> =
                files.iter().map(|file| slidegate_storage::open(file)).collect();
            (files, sources.map_err(named)?)
        };
        // Workers are given the path in JSON.
        if path.to_str().is_none() {
            return Err(named(Error::request("its path is not UTF-8; rename it")));
        }
        let mut is_new = true;
        for (file, source) in files.iter().zip(&sources) {
            // An object's name has lost the secrets that asking for it again would take.
            let id = if is_address(file) {
                source.id()
            } else {
                slidegate_storage::metadata(file).map_err(named)?.id()
            };
            is_new &= self.seen.insert(id);
        }
        if !is_new {
            return Ok(());
        }
        let digest = digest(&sources).map_err(named)?;
        let opened = without_secrets(&path);
        let file_name =
            shown.file_name().or(opened.file_name()).unwrap_or_default().to_string_lossy().into_owned();
        let stem = if self.disclose { file_name.clone() } else { format!("slide-{}", &digest[..10]) };
        let (mut name, mut copy) = (stem.clone(), 1);
        while !self.names.insert(name.clone()) {
            copy += 1;
            name = format!("{stem} ({copy})");
        }
        (self.tell)(&format!("{name} is {}", shown.display()).replace('\n', "\\n"));
        let private_paths = [files, vec![shown, opened]].concat();
        self.slides.push(UserSlide { name, file_name, path, digest, private_paths });
        Ok(())
    }
}

/// Whether another try may find a slide there, so that leaving it out would make the cohort a matter of chance.
pub(crate) fn is_storage_failure(error: &Error) -> bool {
    let lasts = matches!(error.known_cause(), Some(Cause::Os(libc::EACCES | libc::ELOOP)));
    let of_storage = matches!(error.kind(), ErrorKind::Io | ErrorKind::Changed | ErrorKind::OutOfMemory);
    error.class() == ErrorClass::System && of_storage && !lasts
}

/// The absolute path by which to open a slide, and the slide's files.
///
/// The other files of a series lie beside a link's target, or else beside the link, as in a store that keeps
/// files under their hashes. The place with more of them is taken.
fn resolve(given: &Path) -> slidegate::Result<(PathBuf, Vec<PathBuf>)> {
    let with_files = |path: std::io::Result<PathBuf>| {
        let path = path.map_err(|cause| Error::io("cannot resolve the path", cause))?;
        let files = container::open(&path)?.map_or_else(|| vec![path.clone()], |container| container.files);
        slidegate::Result::Ok((path, files))
    };
    let target = with_files(given.canonicalize())?;
    if !given.is_symlink() {
        return Ok(target);
    }
    let link = with_files(std::path::absolute(given))?;
    Ok(if link.1.len() > target.1.len() { link } else { target })
}

/// Reads at most 512 KB of each file. The files' names and order make no difference.
fn digest(sources: &[Source]) -> slidegate::Result<String> {
    let mut hashes = Vec::new();
    for source in sources {
        let mut hash = Sha256::new_with_prefix(source.size().to_le_bytes());
        let mut sample = vec![0; source.size().min(SAMPLE_BYTES) as usize];
        let last_start = source.size() - sample.len() as u64;
        for index in 0..SAMPLES {
            source.read_at(last_start * index / (SAMPLES - 1), &mut sample)?;
            hash.update(&sample);
        }
        hashes.push(hash.finalize());
    }
    hashes.sort();
    Ok(format!("{:x}", Sha256::digest(hashes.concat())))
}

#[cfg(test)]
mod tests {
    use slidegate_storage::faults::{Errno, Fault, inject};

    use super::*;

    #[test]
    fn a_failing_disk_stops_the_search_and_never_shrinks_the_cohort() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = temporary.path().canonicalize().unwrap();
        for name in ["svs-jpeg-420", "tiff-jpeg-444"] {
            let fixture = slidegate_fixtures::Store::from_env().obtain(name, 1).unwrap();
            std::fs::copy(fixture.path, folder.join(name)).unwrap();
        }
        let search = || find(std::slice::from_ref(&folder), false, &AtomicBool::new(false), &mut |_| {});
        let counter = inject(&folder, |_| None);
        let (clean, operations) = (search().unwrap(), counter.operations());
        drop(counter);
        assert_eq!(clean.len(), 2);
        let mut errors = 0;
        for failing in 0..operations {
            let _fault = inject(&folder, move |index| (index == failing).then_some(Fault::Always(Errno::IO)));
            match search() {
                Ok(slides) => assert_eq!(slides, clean, "operation {failing}"),
                Err(_) => errors += 1,
            }
        }
        assert!(errors > 0);
    }
}
