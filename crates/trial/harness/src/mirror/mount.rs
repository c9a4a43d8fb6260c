//! Mounts a FUSE file system that cannot outlive its process. It needs neither libfuse nor `fusermount`.
//!
//! The mount is made in a mount namespace of the process's own, which the kernel takes down when the process ends.
//! Other processes reach into it through `/proc/PID/root`.

use std::ffi::{CStr, CString, c_int, c_ulong};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};

pub(super) struct Mount {
    /// The kernel's requests are read from here.
    pub device: File,
    /// The mount's folder, as other processes of this user see it.
    pub folder: PathBuf,
}

fn unshare(namespaces: c_int) -> io::Result<()> {
    // SAFETY: it takes no pointer, and the callers' flags leave the table of descriptors as it is.
    if unsafe { libc::unshare(namespaces) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn mount(target: &CStr, kind: &CStr, flags: c_ulong, options: &CStr) -> io::Result<()> {
    // SAFETY: all four pointers are to strings that end in a zero and outlive the call.
    let status = unsafe {
        libc::mount(c"slidegate".as_ptr(), target.as_ptr(), kind.as_ptr(), flags, options.as_ptr().cast())
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A user who may not mount does so in a user namespace, under the same ids.
fn enter_namespace(user: u32, group: u32) -> io::Result<()> {
    if unshare(libc::CLONE_NEWNS).is_err() {
        unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // Otherwise the mount would spread to the namespace that was left.
    mount(c"/", c"", libc::MS_REC | libc::MS_PRIVATE, c"")
}

/// Mounts a read-only file system on `folder`. Call it on the process's only thread.
pub(super) fn privately(folder: &Path) -> Result<Mount> {
    let (folder, user, group) = (folder.canonicalize()?, geteuid().as_raw(), getegid().as_raw());
    enter_namespace(user, group).context("cannot make a mount namespace")?;
    let device = File::options().read(true).write(true).open("/dev/fuse").context("cannot open /dev/fuse")?;
    let options = format!("fd={},rootmode=40000,user_id={user},group_id={group}", device.as_raw_fd());
    let flags = libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV;
    mount(&CString::new(folder.as_os_str().as_bytes())?, c"fuse", flags, &CString::new(options)?)
        .context("cannot mount")?;
    let root = PathBuf::from(format!("/proc/{}/root", std::process::id()));
    Ok(Mount { device, folder: root.join(folder.strip_prefix("/")?) })
}
