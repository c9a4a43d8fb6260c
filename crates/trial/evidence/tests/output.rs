//! What becomes of the thing that is already at an output's path.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use slidegate_evidence::{set_aside, write_atomically};

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

#[test]
fn a_file_and_its_copy_that_is_set_aside_keep_their_mode() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("results.json");
    for old in [0o600, 0o640, 0o666] {
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(old)).unwrap();
        let kept = set_aside(&path).unwrap();
        write_atomically(&path, b"new").unwrap();
        assert_eq!([mode(&path), mode(&kept)], [old; 2]);
        assert_eq!([path.clone(), kept].map(|file| fs::read_to_string(file).unwrap()), ["new", "old"]);
    }
}

#[test]
fn a_file_keeps_its_access_list() {
    // Version 2, then the owner, user 12345, the group (no rights), the mask and the others.
    let entries = [(1, 6, u32::MAX), (2, 4, 12345), (4, 0, u32::MAX), (16, 4, u32::MAX), (32, 0, u32::MAX)];
    let words = entries.into_iter().flat_map(|(kind, rights, id): (u32, u32, u32)| [kind | rights << 16, id]);
    let list: Vec<_> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
    let (file, name) = (tempfile::NamedTempFile::new().unwrap(), "system.posix_acl_access");
    setxattr(file.path(), name, &list, XattrFlags::empty()).expect("the temporary folder has access lists");
    write_atomically(file.path(), b"new").unwrap();
    let mut found = [0; 100];
    let len = getxattr(file.path(), name, &mut found[..]).unwrap();
    assert_eq!(found[..len], list);
}

#[test]
fn links_are_followed_even_to_a_file_that_is_not_there_yet() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, target, ring] =
        ["first", "second", "target", "ring"].map(|name| folder.path().join(name));
    symlink("second", &first).unwrap();
    symlink("target", &second).unwrap();
    for text in ["made", "replaced"] {
        write_atomically(&first, text.as_bytes()).unwrap();
        assert!(first.is_symlink() && second.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), text);
    }
    symlink("ring", &ring).unwrap();
    assert!(write_atomically(&ring, b"").is_err() && ring.is_symlink());
}

#[test]
fn a_redirected_descriptor_is_added_to() {
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, "earlier, ").unwrap();
    let descriptor = File::options().append(true).open(&log).unwrap();
    write_atomically(format!("/dev/fd/{}", descriptor.as_raw_fd()).as_ref(), b"later").unwrap();
    assert_eq!(fs::read_to_string(&log).unwrap(), "earlier, later");
}
