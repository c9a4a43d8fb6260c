//! A file beside a series that cannot be read, and what its name tells of it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use slidegate_core::Error;

/// A file that is empty, cut short, a dead link or not ours to read.
pub(crate) struct Unreadable {
    pub path: PathBuf,
    /// It names the file.
    pub why: Error,
    /// It has the `DICM` mark.
    pub marked: bool,
}

/// The last number of a UID is no extension.
fn extension(path: &Path) -> Option<&OsStr> {
    path.extension().filter(|extension| !extension.as_encoded_bytes().iter().all(u8::is_ascii_digit))
}

pub(crate) fn is_named_dicom(path: &Path) -> bool {
    extension(path).is_some_and(|own| ["dcm", "dicom"].iter().any(|usual| own.eq_ignore_ascii_case(usual)))
}

impl Unreadable {
    /// Tools leave empty files such as `.done` and `_SUCCESS` to mark their progress.
    fn is_marker(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default();
        matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_'))
    }

    pub fn may_be_dicom(&self) -> bool {
        self.marked || is_named_dicom(&self.path) || (extension(&self.path).is_none() && !self.is_marker())
    }

    pub fn resembles(&self, instance: &Path) -> bool {
        self.marked
            || is_named_dicom(&self.path)
            || (extension(&self.path) == extension(instance) && !self.is_marker())
    }
}
