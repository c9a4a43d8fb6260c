//! The files that OpenSlide reads for one slide.

use std::path::{Path, PathBuf};

use slidegate_core::{ErrorClass, Result};

/// `path` itself, and then the index and data files in the folder of a MIRAX slide.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![path.to_owned()];
    // OpenSlide, too, knows a MIRAX slide and its folder by name.
    if path.extension().is_some_and(|extension| extension == "mrxs") {
        let is_data = |file: &PathBuf| {
            file.extension()
                .is_some_and(|own| own.eq_ignore_ascii_case("dat") || own.eq_ignore_ascii_case("ini"))
        };
        match slidegate_storage::list(&path.with_extension("")) {
            Ok(listed) => files.extend(listed.into_iter().filter(is_data)),
            Err(error) if error.class() == ErrorClass::Caller => {}
            Err(error) => return Err(error),
        }
        if !files.iter().any(|file| file.file_name().is_some_and(|name| name == "Slidedat.ini")) {
            return Err(slidegate_core::Error::malformed(format!(
                "the data folder of this MIRAX slide is missing or misnamed: a folder {:?} must lie beside the file, \
                 and hold Slidedat.ini and the .dat files",
                path.file_stem().unwrap_or_default()
            )));
        }
    }
    Ok(files)
}
