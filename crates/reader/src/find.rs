//! Lists the slides under a folder without opening them, so that a damaged slide is listed too.

use std::ffi::OsStr;
use std::io::ErrorKind::PermissionDenied;
use std::path::{Path, PathBuf};

use slidegate_core::{Cause, Error, ErrorClass, Interrupt, Result, SourceId};
use slidegate_storage::Opening;

use crate::{Reader, StorageOptions, fork};

/// A file with one of these extensions is meant as a slide, whatever it holds.
const SLIDE_EXTENSIONS: &[&str] = &[
    "avs", "bif", "btf", "czi", "isyntax", "mrxs", "ndpi", "qptiff", "scn", "svs", "svslide", "tf8", "tif",
    "tiff", "vms", "vmu", "vsi", "zip",
];

enum Entry {
    Slide,
    /// A DICOM file, which is a slide together with others of its folder.
    Instance,
    Folder(SourceId),
    Unrelated,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether a path leads nowhere or is not ours to read, as opposed to failing just now.
fn is_out_of_reach(error: &Error) -> bool {
    let forbidden = |errno| std::io::Error::from_raw_os_error(errno).kind() == PermissionDenied;
    error.class() == ErrorClass::Caller
        || matches!(error.known_cause(), Some(Cause::Os(errno)) if forbidden(errno))
}

/// Files and folders that the system or a tool keeps for itself. A DICOMDIR says nothing that the files do not.
fn is_housekeeping(path: &Path) -> bool {
    let name = path.file_name().map(OsStr::to_string_lossy).unwrap_or_default();
    name.starts_with('.') || ["lost+found", "DICOMDIR", "__MACOSX"].contains(&&*name)
}

fn by_name(path: &Path) -> Option<Entry> {
    match extension(path).as_str() {
        "dcm" => Some(Entry::Instance),
        other => SLIDE_EXTENSIONS.contains(&other).then_some(Entry::Slide),
    }
}

fn examine(path: &Path) -> Result<Entry> {
    let metadata = slidegate_storage::metadata(path)?;
    if metadata.is_dir() {
        return Ok(Entry::Folder(metadata.id()));
    }
    if let Some(entry) = by_name(path) {
        return Ok(entry);
    }
    let format = if metadata.is_file() { slidegate_formats::detect(path)? } else { None };
    Ok(match format {
        Some(format) if format.is_series => Entry::Instance,
        // The pictures that lie beside slides are their thumbnails and masks.
        Some(format) if format.name != slidegate_formats::PICTURE => Entry::Slide,
        _ => Entry::Unrelated,
    })
}

struct Search<'a> {
    /// The path or address as it was given, with its secrets.
    root: &'a Path,
    storage: &'a StorageOptions,
    interrupt: &'a Interrupt,
    /// The folders from the root to the current one. A link back to one of them is not followed.
    ancestors: Vec<SourceId>,
    slides: Vec<PathBuf>,
}

impl Search<'_> {
    /// Adds the slides that lie in `folder` itself, and gives its folders.
    fn add_files(&mut self, folder: &Path) -> Result<Vec<(PathBuf, SourceId)>> {
        let _opening = Opening::new(self.root, self.storage);
        let paths = slidegate_storage::list(folder)?;
        let (mut folders, mut has_series) = (Vec::new(), false);
        for path in paths.iter().filter(|path| !is_housekeeping(path)) {
            self.interrupt.check()?;
            let entry = match examine(path) {
                Err(error) if error.is_bad_data() || is_out_of_reach(&error) => {
                    by_name(path).unwrap_or(Entry::Unrelated)
                }
                entry => entry.map_err(|error| error.context(path.display()))?,
            };
            match entry {
                Entry::Slide => self.slides.push(path.clone()),
                Entry::Instance => has_series = true,
                Entry::Folder(id) => folders.push((path.clone(), id)),
                Entry::Unrelated => {}
            }
        }
        if has_series {
            match slidegate_formats::slides_in(folder) {
                Err(error) if error.is_bad_data() => self.slides.push(folder.to_owned()),
                // Where a folder's own DICOM files are no slides, those of the folders under it are given.
                series => self.slides.extend(
                    series?.into_iter().filter(|slide| slide == folder || slide.parent() == Some(folder)),
                ),
            }
        }
        // A MIRAX slide keeps its data in a folder of the same name.
        folders.retain(|(folder, _)| paths.binary_search(&folder.with_added_extension("mrxs")).is_err());
        Ok(folders)
    }

    fn visit(&mut self, folder: &Path, id: SourceId) -> Result<()> {
        if self.ancestors.contains(&id) {
            return Ok(());
        }
        let folders = match fork::reading(|| self.add_files(folder)) {
            // It may hold slides, so it is listed, and opening it tells the user what is wrong.
            Err(error) if is_out_of_reach(&error) && !self.ancestors.is_empty() => {
                self.interrupt.check()?;
                self.slides.push(folder.to_owned());
                return Ok(());
            }
            folders => folders.map_err(|error| error.context(folder.display()))?,
        };
        self.ancestors.push(id);
        for (folder, id) in folders {
            self.visit(&folder, id)?;
        }
        self.ancestors.pop();
        Ok(())
    }
}

impl Reader {
    /// The slides in a folder or a bucket and in the folders under it, in order of path. A file stands for itself.
    ///
    /// A slide is a file that has a slide's extension or content, or a DICOM series as [`crate::slides_in`] gives it.
    /// Hidden files and plain pictures are passed over. Storage that fails is an error, and never shortens the list.
    pub fn find_slides(&self, path: &Path, interrupt: &Interrupt) -> Result<Vec<PathBuf>> {
        let (storage, name) = (&self.0.options.storage, slidegate_storage::without_secrets(path));
        let metadata = fork::reading(|| {
            let _opening = Opening::new(path, storage);
            slidegate_storage::metadata(&name).map_err(|error| error.context(name.display()))
        })?;
        if !metadata.is_dir() {
            return Ok(vec![path.to_owned()]);
        }
        let mut search = Search { root: path, storage, interrupt, ancestors: Vec::new(), slides: Vec::new() };
        search.visit(&name, metadata.id())?;
        search.slides.sort();
        let with_secrets = |slide: PathBuf| match slide.strip_prefix(&name) {
            Ok(below) if name != path => path.join(below),
            _ => slide,
        };
        Ok(search.slides.into_iter().map(with_secrets).collect())
    }
}
