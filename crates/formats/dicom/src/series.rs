//! Finds the files of one series, under a folder, in a zip, or from any one of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dicom_dictionary_std::uids;
use slidegate_core::{Cause, Error, ErrorKind, Result, Source, SourceId, limits};

use crate::identity::{self, Identity};
use crate::unreadable::Unreadable;
use crate::zip;

/// How many series the error about a mixed folder lists.
const LISTED_SERIES: usize = 20;
/// Archives nest a series under its collection, patient and study, and users add a few folders of their own.
const DEEPEST_FOLDER: usize = 8;

/// A file of the series. It is not held open.
pub(crate) struct Member {
    pub path: PathBuf,
    pub identity: Identity,
    pub id: SourceId,
    /// Its bytes, if `path` leads into a zip.
    pub in_zip: Option<Arc<Source>>,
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
        let member = |identity| Self {
            path: path.to_owned(),
            identity,
            id: source.id(),
            in_zip: None,
            size: source.size(),
            named,
        };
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
    Folder,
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

fn unreadable(path: &Path, why: Error, marked: bool) -> Entry {
    Entry::Unreadable(Unreadable { path: path.to_owned(), why: why.context(file_name(path)), marked })
}

/// Fails only if the system does, which must not drop a level from a sound slide.
fn examine(path: &Path) -> Result<Entry> {
    let entry = slidegate_storage::metadata(path).and_then(|metadata| match metadata.is_file() {
        true => examine_file(path, &slidegate_storage::open(path)?),
        false => Ok(if metadata.is_dir() { Entry::Folder } else { Entry::Unrelated }),
    });
    match entry {
        Err(error) if is_out_of_reach(&error) => Ok(unreadable(path, Error::malformed(error), false)),
        other => other,
    }
}

fn examine_file(path: &Path, source: &Source) -> Result<Entry> {
    if !identity::has_mark(source)? {
        let suspect = crate::unreadable::is_named_dicom(path) || identity::is_stub(source)?;
        return Ok(if suspect { unreadable(path, no_mark(), false) } else { Entry::Unrelated });
    }
    match Member::read(path, source, false) {
        Ok(member) => Ok(member.map_or(Entry::Unrelated, Entry::Instance)),
        Err(error) if error.is_bad_data() => Ok(unreadable(path, error, true)),
        Err(error) => Err(error),
    }
}

fn read_named(path: &Path, source: &Source) -> Result<Member> {
    if !identity::has_mark(source)? {
        return Err(no_mark());
    }
    Member::read(path, source, true)?
        .ok_or_else(|| Error::unsupported("a DICOM file that is not a whole-slide image"))
}

/// macOS leaves a "._" file of attributes beside each file that it copies to a foreign disk or into a zip.
fn is_attributes(path: &Path) -> bool {
    file_name(path).starts_with("._")
}

/// What a search has come upon.
#[derive(Default)]
struct Found {
    members: Vec<Member>,
    unreadable: Vec<Unreadable>,
    folders: Vec<PathBuf>,
    examined: u64,
}

impl Found {
    fn add(&mut self, path: PathBuf, entry: Entry) -> Result<()> {
        match entry {
            Entry::Instance(member) => self.members.push(member),
            Entry::Unreadable(file) => self.unreadable.push(file),
            Entry::Folder => self.folders.push(path),
            Entry::Unrelated => {}
        }
        self.examined += 1;
        limits::SEARCHED_FILES.check(self.examined)
    }

    fn examine(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        for path in paths.into_iter().filter(|path| !is_attributes(path)) {
            let entry = examine(&path).map_err(|error| error.context(file_name(&path)))?;
            self.add(path, entry)?;
        }
        Ok(())
    }

    /// The files of a folder or, if none is a whole-slide instance, of the folders under it.
    fn under(folder: &Path) -> Result<Self> {
        let mut found = Self::default();
        found.examine(slidegate_storage::list(folder)?)?;
        if !found.members.is_empty() {
            return Ok(found);
        }
        for _ in 0..DEEPEST_FOLDER {
            for folder in std::mem::take(&mut found.folders) {
                match slidegate_storage::list(&folder) {
                    Ok(paths) => found.examine(paths)?,
                    Err(error) if is_out_of_reach(&error) => {}
                    Err(error) => return Err(error.context(file_name(&folder))),
                }
            }
        }
        Ok(found)
    }

    fn in_zip(path: &Path, archive: Source) -> Result<Self> {
        let mut found = Self::default();
        for (name, source) in zip::files(&Arc::new(archive))? {
            let path = path.join(name.trim_start_matches('/'));
            let entry = match examine_file(&path, &source)? {
                _ if is_attributes(&path) => Entry::Unrelated,
                Entry::Instance(member) => Entry::Instance(Member { in_zip: Some(source), ..member }),
                other => other,
            };
            found.add(path, entry)?;
        }
        Ok(found)
    }

    /// The file at `path`, and those beside it that are of its series.
    fn beside(path: &Path, source: &Source, warnings: &mut Vec<String>) -> Result<Self> {
        let named = read_named(path, source)?;
        let wanted = named.identity.series.clone();
        let mut found = Self { members: vec![named], ..Self::default() };
        let siblings = match slidegate_storage::list(folder_of(path)) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                warnings
                    .push(format!("this file is opened alone, so it may not be the finest level: {error}"));
                Vec::new()
            }
            listed => listed.map_err(|error| error.context("looking for the other files of the series"))?,
        };
        found.examine(
            siblings.into_iter().filter(|sibling| sibling.file_name() != path.file_name()).collect(),
        )?;
        found.members.retain(|member| member.identity.series == wanted);
        Ok(found)
    }

    fn at(path: &Path, warnings: &mut Vec<String>) -> Result<Self> {
        if slidegate_storage::metadata(path)?.is_dir() {
            return Self::under(path);
        }
        let source = slidegate_storage::open(path)?;
        match identity::class(&source)?.as_str() {
            // A DICOMDIR lies at the top of its file set, and says nothing that the files do not.
            uids::MEDIA_STORAGE_DIRECTORY_STORAGE => Self::under(folder_of(path)),
            "" if zip::detect(&source)? => Self::in_zip(path, source),
            _ => Self::beside(path, &source, warnings),
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The first file of each series under a folder.
pub(crate) fn one_file_of_each(folder: &Path) -> Result<Vec<PathBuf>> {
    let (members, mut seen) = (Found::under(folder)?.members, HashSet::new());
    let firsts = members.into_iter().filter(|member| seen.insert(member.identity.series.clone()));
    Ok(firsts.map(|member| member.path).collect())
}

pub(crate) fn gather(path: &Path, warnings: &mut Vec<String>) -> Result<Series> {
    let Found { members, mut unreadable, .. } = Found::at(path, warnings)?;
    if members.is_empty() {
        let damaged = unreadable.into_iter().find(Unreadable::may_be_dicom).map(|file| file.why);
        return Err(damaged
            .unwrap_or_else(|| Error::unsupported("a folder or zip that holds no DICOM whole-slide image")));
    }
    refuse_several_series(path, &members)?;
    limits::DIRECTORIES.check(members.len() as u64)?;
    // A damaged file in some other folder is no level of this slide.
    let folders: HashSet<_> = members.iter().map(|member| folder_of(&member.path)).collect();
    unreadable.retain(|file| file.marked || folders.contains(folder_of(&file.path)));
    Ok(Series { members: without_copies(members, warnings), unreadable })
}

fn refuse_several_series(path: &Path, members: &[Member]) -> Result<()> {
    let series: BTreeMap<_, _> =
        members.iter().rev().map(|member| (&member.identity.series, member)).collect();
    if series.len() == 1 {
        return Ok(());
    }
    let describe = |(uid, member): (&&String, &&Member)| {
        format!(
            "{} ({})",
            uid.escape_debug(),
            member.path.strip_prefix(path).unwrap_or(&member.path).display()
        )
    };
    let (holder, remedy) =
        if members[0].in_zip.is_some() { ("zip", "unzip it, and open") } else { ("folder", "open") };
    let listed: Vec<_> = series.iter().take(LISTED_SERIES).map(describe).collect();
    Err(Error::request(format!(
        "the {holder} holds {} series; {remedy} a file of the one you want: {}{}",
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
