//! Keeps the names of users' files and folders out of results, since they often identify a patient.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Shorter words of a name, such as the `1` of `1.svs`, are common in any message and identify nobody.
const SHORTEST_WORD: usize = 3;

/// What must not be saved of one slide's paths.
#[derive(Default)]
pub(crate) struct PrivateNames {
    file_names: Vec<String>,
    /// The words of the files' and folders' names, in lower case.
    words: HashSet<String>,
}

fn words(text: &str) -> impl Iterator<Item = String> {
    let all = text.split(|c: char| !c.is_alphanumeric());
    all.filter(|word| word.len() >= SHORTEST_WORD).map(str::to_lowercase)
}

impl PrivateNames {
    pub fn of(paths: &[PathBuf]) -> Self {
        let mut names = Self::default();
        for path in paths {
            names.file_names.extend(path.file_name().map(|name| name.to_string_lossy().into_owned()));
            names.words.extend(words(&path.with_extension("").to_string_lossy()));
        }
        names
    }

    /// Whether `message` holds a file's name, or any word of a path, however a reader has quoted it.
    pub fn appear_in(&self, message: &str) -> bool {
        let whole_name = |name: &String| name.contains('.') && message.contains(name);
        self.file_names.iter().any(whole_name) || words(message).any(|word| self.words.contains(&word))
    }
}

/// Even with `--disclose`, a message does not say where a slide, or the files beside it, lie.
pub(crate) fn without_path(message: &str, slide: &Path) -> String {
    let path = slide.display().to_string();
    let message = message.replace(&format!("{path}: "), "").replace(&path, "the slide");
    let folder = slide.parent().filter(|folder| folder.parent().is_some());
    folder.map_or(message.clone(), |folder| message.replace(&folder.display().to_string(), "…"))
}

/// What results may hold of one of our own errors about the slide at `path`. It may name the other files of a series,
/// and those names go too, unless they are to be disclosed.
pub(crate) fn without_names(message: &str, path: &Path, disclose: bool) -> String {
    let slide = slidegate_storage::without_secrets(path);
    let mut message = without_path(message, &slide);
    if disclose {
        return message;
    }
    let is_folder = slidegate_storage::metadata(path).is_ok_and(|facts| facts.is_dir());
    let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
    let files = slidegate_storage::list(folder).unwrap_or_default().into_iter().chain([slide]);
    let name_and_stem =
        |file: PathBuf| [file.file_name(), file.file_stem()].map(|name| Some(name?.to_str()?.to_owned()));
    let mut names: Vec<_> = files.flat_map(name_and_stem).flatten().collect();
    // One name may be a part of another.
    names.sort_by_key(|name| std::cmp::Reverse(name.len()));
    for name in names.iter().filter(|name| name.len() >= SHORTEST_WORD) {
        // A name that is also a plain word of the message, such as `truncated`, is only taken out where it is quoted.
        let is_plain_word = name.chars().all(|letter| letter.is_ascii_lowercase());
        message = match is_plain_word {
            true => message.replace(&format!("{name}: "), "a file: ").replace(&format!("{name:?}"), "…"),
            false => message.replace(name, "a file"),
        };
    }
    message
}
