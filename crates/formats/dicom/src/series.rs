//! Finds the files of one series, from a folder or from any one of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use slidegate_core::{Error, ErrorKind, Result, SourceId, limits};

use crate::identity::{self, Identity};

/// How many series the error about a mixed folder lists.
const LISTED_SERIES: usize = 20;

/// A file of the series. It is not held open.
pub(crate) struct Member {
    pub path: PathBuf,
    pub identity: Identity,
    pub id: SourceId,
    size: u64,
    /// It is the file that the caller named.
    named: bool,
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Member {
    fn read(path: &Path, named: bool) -> Result<Option<Self>> {
        let source = slidegate_storage::open(path)?;
        let looks_like_one = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("dcm"));
        if (named || looks_like_one) && !identity::has_mark(&source) {
            return Err(Error::malformed(
                "it has no DICM mark at byte 128: it is truncated, or is not DICOM",
            ));
        }
        let member =
            |identity| Self { path: path.to_owned(), identity, id: source.id(), size: source.size(), named };
        Ok(identity::read(&source)?.map(member))
    }

    pub fn name(&self) -> String {
        file_name(&self.path)
    }

    /// Puts the file's name in front of an error, unless the caller named this file.
    pub fn blame(&self, error: Error) -> Error {
        if self.named { error } else { error.context(self.name()) }
    }
}

/// The series' instances, each once; there is at least one.
pub(crate) fn gather(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let candidates = if path.is_dir() {
        list(path)?
    } else {
        let named = Member::read(path, true)?;
        members
            .push(named.ok_or_else(|| Error::unsupported("a DICOM file that is not a whole-slide image"))?);
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        let siblings = match list(folder) {
            Err(error) if is_out_of_reach(folder) => {
                warnings.push(format!("the other files of the series were not looked for: {error}"));
                Vec::new()
            }
            listed => listed?,
        };
        siblings.into_iter().filter(|sibling| sibling.file_name() != path.file_name()).collect()
    };
    let wanted = members.first().map(|named| named.identity.series.clone());

    let mut unreadable = Vec::new();
    for candidate in candidates {
        match Member::read(&candidate, false) {
            Ok(Some(member)) if wanted.as_ref().is_none_or(|series| *series == member.identity.series) => {
                members.push(member);
                limits::DIRECTORIES.check(members.len() as u64)?;
            }
            Ok(_) => {}
            // Too many open files, or a failing disk, must not drop a level from a sound slide.
            Err(error) if error.kind() == ErrorKind::Io && !is_out_of_reach(&candidate) => {
                return Err(error.context(file_name(&candidate)));
            }
            Err(error) => unreadable.push(error.context(file_name(&candidate))),
        }
    }
    if members.is_empty() {
        let empty = || Error::unsupported("a folder that holds no DICOM whole-slide image");
        return Err(unreadable.into_iter().next().unwrap_or_else(empty));
    }
    refuse_several_series(&members)?;
    let skipped =
        |error| format!("skipped a file that may be a level or another part of this slide: {error}");
    warnings.extend(unreadable.iter().map(skipped));
    Ok(without_copies(members, warnings))
}

/// Whether `path` leads nowhere or is not ours to read, as opposed to failing just now.
fn is_out_of_reach(path: &Path) -> bool {
    let denied = |cause: io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
    path.metadata()
        .map_or(true, |facts| (facts.is_file() || facts.is_dir()) && File::open(path).is_err_and(denied))
}

/// The folder's files in order of name. A dangling link is kept, so that it gets a warning.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|cause| Error::io("cannot list the folder", cause))?;
    // macOS leaves a "._" file of attributes beside each file that it copies to a foreign disk.
    paths.retain(|path| {
        !file_name(path).starts_with("._") && path.metadata().map_or(true, |facts| facts.is_file())
    });
    paths.sort();
    Ok(paths)
}

fn refuse_several_series(members: &[Member]) -> Result<()> {
    let series: BTreeMap<_, _> =
        members.iter().rev().map(|member| (&member.identity.series, member)).collect();
    if series.len() == 1 {
        return Ok(());
    }
    let describe =
        |(uid, member): (&&String, &&Member)| format!("{} ({})", uid.escape_debug(), member.name());
    let listed: Vec<_> = series.iter().take(LISTED_SERIES).map(describe).collect();
    Err(Error::request(format!(
        "the folder holds {} series; open a file of the one you want: {}{}",
        series.len(),
        listed.join(", "),
        if series.len() > listed.len() { ", and more" } else { "" }
    )))
}

/// Of files with one instance UID, keeps the one that was named or else the longest, which a partial copy is not.
fn without_copies(mut members: Vec<Member>, warnings: &mut Vec<String>) -> Vec<Member> {
    members.sort_by_key(|member| (!member.named, Reverse(member.size)));
    let mut kept = HashMap::new();
    members.retain(|member| match kept.get(&member.identity.instance) {
        Some((name, size)) if !member.identity.instance.is_empty() => {
            if *size != member.size {
                warnings.push(format!(
                    "ignored {}: it differs from {name} but has its instance UID",
                    member.name()
                ));
            }
            false
        }
        _ => {
            kept.insert(member.identity.instance.clone(), (member.name(), member.size));
            true
        }
    });
    members.sort_by(|a, b| a.path.cmp(&b.path));
    members
}
