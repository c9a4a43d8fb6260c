//! Writes a command's output to a path that the user chose, and respects what is there.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};

/// The extended attribute in which Linux keeps a file's access control list.
const ACCESS_LIST: &str = "system.posix_acl_access";

/// Writes the file at `path`, making its folder if needed. A reader sees the old bytes or the new.
///
/// A symbolic link is followed, a pipe or a device is written to, and a file keeps its owner and permissions.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a file to a new name, under which no more people may read it.
pub(crate) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    replace(to, &fs::read(from)?, Some(&File::open(from)?))
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let exists = path.try_exists()?;
    match link_target(path)? {
        Some(target) if !exists => replace(&target, bytes, None),
        // Opening it to write refuses a file that the user has made read-only, which renaming would not.
        Some(target) if target.is_file() => {
            replace(&target, bytes, Some(&File::options().write(true).open(&target)?))
        }
        _ => File::options().append(true).open(path)?.write_all(bytes),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where a chain of links with no loop ends. `None` if it stands for an open descriptor, as `/dev/stdout` does.
fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    while path.is_symlink() {
        let folder = folder_of(&path).canonicalize()?;
        if folder.starts_with("/proc") {
            return Ok(None);
        }
        path = folder.join(path.read_link()?);
    }
    Ok(Some(path))
}

/// Renames a whole new file to `path`. The file gets the owner and permissions of `template`.
fn replace(path: &Path, bytes: &[u8], template: Option<&File>) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    // A first file is left to the umask. Any other is private until it has its template's permissions.
    let mode = if template.is_some() { 0o600 } else { 0o666 };
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .prefix(".slidegate-")
        .tempfile_in(folder_of(path))?;
    if let Some(template) = template {
        copy_access(template, file.as_file())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn copy_access(from: &File, to: &File) -> io::Result<()> {
    let old = from.metadata()?;
    // Only root may give a file away, and only a group's members may give a file to the group.
    let _ = fchown(to, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(to, None, Some(old.gid())));
    let mut list = vec![0; 1 << 16];
    match fgetxattr(from, ACCESS_LIST, &mut list[..]) {
        Ok(len) => fsetxattr(to, ACCESS_LIST, &list[..len], XattrFlags::empty())?,
        // The new file may have inherited a list from its folder. Where there are no lists, this fails too.
        Err(_) => drop(fremovexattr(to, ACCESS_LIST)),
    }
    let new = to.metadata()?;
    // Another group gets none of the old group's rights.
    let mode = old.mode() & if new.gid() == old.gid() { 0o777 } else { 0o707 };
    // A file system with fixed modes refuses to set any.
    if new.mode() & 0o777 == mode { Ok(()) } else { to.set_permissions(Permissions::from_mode(mode)) }
}
