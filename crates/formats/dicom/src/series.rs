//! Finds the files of one series, from a folder or from any one of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use slidegate_core::{Cause, Error, ErrorKind, Result, Source, SourceId, limits};

use crate::identity::{self, Identity};
use crate::losses::Unreadable;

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
    /// Reads a file that has the `DICM` mark. `None` for anything but a whole-slide instance.
    fn read(path: &Path, source: &Source, named: bool) -> Result<Option<Self>> {
        let member =
            |identity| Self { path: path.to_owned(), identity, id: source.id(), size: source.size(), named };
        Ok(identity::read(source)?.map(member))
    }

    pub fn name(&self) -> String {
        file_name(&self.path)
    }

    /// Puts the file's name in front of an error, unless the caller named this file.
    pub fn blame(&self, error: Error) -> Error {
        if self.named { error } else { error.context(self.name()) }
    }
}

/// What a folder holds of one series.
pub(crate) struct Series {
    /// Its instances, each once; there is at least one.
    pub members: Vec<Member>,
    /// The files beside them whose series cannot be told.
    pub unreadable: Vec<Unreadable>,
}

/// One entry of a folder.
enum Entry {
    Instance(Member),
    Unreadable(Unreadable),
    Unrelated,
}

fn no_mark() -> Error {
    Error::malformed("it has no DICM mark at byte 128: it is truncated, or is not DICOM")
}

/// Whether a path leads nowhere or is not ours to read, as opposed to failing just now.
fn is_out_of_reach(error: &Error) -> bool {
    use libc::{EACCES, ELOOP, ENOENT, ENOTDIR, EPERM};
    matches!(error.known_cause(), Some(Cause::Os(EACCES | ELOOP | ENOENT | ENOTDIR | EPERM)))
}

fn open_if_regular(path: &Path) -> Result<Option<Source>> {
    slidegate_storage::metadata(path)?.is_file().then(|| slidegate_storage::open(path)).transpose()
}

/// Fails only if the system does, which must not drop a level from a sound slide.
fn examine(path: &Path) -> Result<Entry> {
    let unreadable = |why: Error, marked| {
        let why = why.context(file_name(path));
        Entry::Unreadable(Unreadable { path: path.to_owned(), why, marked })
    };
    let source = match open_if_regular(path) {
        Ok(Some(source)) => source,
        Ok(None) => return Ok(Entry::Unrelated),
        Err(error) if is_out_of_reach(&error) => return Ok(unreadable(Error::malformed(error), false)),
        Err(error) => return Err(error),
    };
    if !identity::has_mark(&source)? {
        let suspect = crate::losses::is_named_dicom(path) || identity::is_stub(&source)?;
        return Ok(if suspect { unreadable(no_mark(), false) } else { Entry::Unrelated });
    }
    match Member::read(path, &source, false) {
        Ok(member) => Ok(member.map_or(Entry::Unrelated, Entry::Instance)),
        Err(error) if error.is_bad_data() => Ok(unreadable(error, true)),
        Err(error) => Err(error),
    }
}

fn read_named(path: &Path) -> Result<Member> {
    let source = slidegate_storage::open(path)?;
    if !identity::has_mark(&source)? {
        return Err(no_mark());
    }
    Member::read(path, &source, true)?
        .ok_or_else(|| Error::unsupported("a DICOM file that is not a whole-slide image"))
}

pub(crate) fn gather(path: &Path, warnings: &mut Vec<String>) -> Result<Series> {
    let mut members = Vec::new();
    let mut candidates = if slidegate_storage::metadata(path)?.is_dir() {
        slidegate_storage::list(path)?
    } else {
        members.push(read_named(path)?);
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let siblings = match slidegate_storage::list(folder.unwrap_or(Path::new("."))) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                warnings
                    .push(format!("this file is opened alone, so it may not be the finest level: {error}"));
                Vec::new()
            }
            listed => listed.map_err(|error| error.context("looking for the other files of the series"))?,
        };
        siblings.into_iter().filter(|sibling| sibling.file_name() != path.file_name()).collect()
    };
    // macOS leaves a "._" file of attributes beside each file that it copies to a foreign disk.
    candidates.retain(|candidate| !file_name(candidate).starts_with("._"));
    let wanted = members.first().map(|named| named.identity.series.clone());

    let mut unreadable = Vec::new();
    for candidate in candidates {
        match examine(&candidate).map_err(|error| error.context(file_name(&candidate)))? {
            Entry::Instance(member)
                if wanted.as_ref().is_none_or(|series| *series == member.identity.series) =>
            {
                members.push(member);
                limits::DIRECTORIES.check(members.len() as u64)?;
            }
            Entry::Unreadable(file) => unreadable.push(file),
            Entry::Instance(_) | Entry::Unrelated => {}
        }
    }
    if members.is_empty() {
        let damaged = unreadable.into_iter().find(Unreadable::may_be_dicom).map(|file| file.why);
        return Err(
            damaged.unwrap_or_else(|| Error::unsupported("a folder that holds no DICOM whole-slide image"))
        );
    }
    refuse_several_series(&members)?;
    Ok(Series { members: without_copies(members, warnings), unreadable })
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
