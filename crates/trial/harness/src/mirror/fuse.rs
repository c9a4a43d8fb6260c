//! The few requests of the FUSE protocol (`linux/fuse.h`) that reading a file by name takes.
//!
//! As on NFS, the kernel keeps attributes and pages, reads ahead, and has many reads in flight.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::sync::Arc;

use bytemuck::{bytes_of, pod_read_unaligned};
use bytemuck_derive::{Pod, Zeroable};

use super::{Mirror, spawn};

/// The most reads in flight, each of which has a thread.
const THREADS: u16 = 1024;
/// `FUSE_MIN_READ_BUFFER`, which holds any request since nothing is written.
const REQUEST_BYTES: usize = 8192;
/// How long the kernel may keep names and attributes.
const VALID_SECONDS: u64 = 86_400;
const ROOT_NODE: u64 = 1;
const FIRST_FILE_NODE: u64 = 2;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const RELEASE: u32 = 18;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;

const ASYNC_READ: u32 = 1;
const MAX_PAGES: u32 = 1 << 22;
const KEEP_CACHE: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct InHeader {
    len: u32,
    opcode: u32,
    unique: u64,
    node: u64,
    caller: [u32; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct OutHeader {
    len: u32,
    error: i32,
    unique: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ReadIn {
    handle: u64,
    offset: u64,
    size: u32,
    flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct InitOut {
    major: u32,
    minor: u32,
    max_readahead: u32,
    flags: u32,
    max_background: u16,
    congestion_threshold: u16,
    max_write: u32,
    time_granularity: u32,
    max_pages: u16,
    unused: [u16; 17],
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct Attributes {
    inode: u64,
    size: u64,
    blocks: u64,
    times: [u64; 3],
    nanoseconds: [u32; 3],
    mode: u32,
    links: u32,
    unused: [u32; 5],
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct EntryOut {
    node: u64,
    generation: u64,
    entry_valid: u64,
    attributes_valid: u64,
    nanoseconds: [u32; 2],
    attributes: Attributes,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct AttributesOut {
    valid: u64,
    unused: [u32; 2],
    attributes: Attributes,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct OpenOut {
    handle: u64,
    flags: u32,
    unused: u32,
}

fn content(mirror: &Mirror, node: u64) -> &[u8] {
    &mirror.files[(node - FIRST_FILE_NODE) as usize].content
}

fn attributes(mirror: &Mirror, node: u64) -> Attributes {
    let (mode, size) = match node {
        ROOT_NODE => (libc::S_IFDIR | 0o555, 0),
        _ => (libc::S_IFREG | 0o444, content(mirror, node).len() as u64),
    };
    Attributes { inode: node, size, blocks: size.div_ceil(512), mode, links: 1, ..Attributes::default() }
}

fn answer(mirror: &Mirror, mut device: &File, request: &[u8]) -> io::Result<usize> {
    let (header, body) = request.split_at(size_of::<InHeader>());
    let InHeader { opcode, unique, node, .. } = pod_read_unaligned(header);
    let mut reply = |error: i32, body: &[u8]| {
        let header = OutHeader { len: (size_of::<OutHeader>() + body.len()) as u32, error: -error, unique };
        device.write_vectored(&[IoSlice::new(bytes_of(&header)), IoSlice::new(body)])
    };
    match opcode {
        INIT => {
            let init = InitOut {
                major: 7,
                minor: 28,
                // The kernel lowers this to its own default.
                max_readahead: u32::MAX,
                flags: ASYNC_READ | MAX_PAGES,
                max_background: THREADS,
                congestion_threshold: THREADS,
                max_write: 4096,
                max_pages: 256,
                ..InitOut::default()
            };
            reply(0, bytes_of(&init))
        }
        LOOKUP => {
            let Some(index) = body.strip_suffix(b"\0").and_then(|name| mirror.find(name)) else {
                return reply(libc::ENOENT, &[]);
            };
            let node = FIRST_FILE_NODE + index as u64;
            let entry = EntryOut {
                node,
                entry_valid: VALID_SECONDS,
                attributes_valid: VALID_SECONDS,
                attributes: attributes(mirror, node),
                ..EntryOut::default()
            };
            reply(0, bytes_of(&entry))
        }
        GETATTR => {
            let attributes = attributes(mirror, node);
            reply(
                0,
                bytes_of(&AttributesOut { valid: VALID_SECONDS, attributes, ..AttributesOut::default() }),
            )
        }
        OPEN => reply(0, bytes_of(&OpenOut { flags: KEEP_CACHE, ..OpenOut::default() })),
        READ => {
            let ReadIn { offset, size, .. } = pod_read_unaligned(&body[..size_of::<ReadIn>()]);
            let rest = content(mirror, node).get(offset as usize..).unwrap_or_default();
            let bytes = &rest[..rest.len().min(size as usize)];
            mirror.delay(bytes.len() as u64);
            reply(0, bytes)
        }
        RELEASE => reply(0, &[]),
        FORGET | BATCH_FORGET | INTERRUPT => Ok(0),
        _ => reply(libc::ENOSYS, &[]),
    }
}

fn answer_all(mirror: &Mirror, mut device: &File) {
    let mut request = [0; REQUEST_BYTES];
    loop {
        match device.read(&mut request) {
            // A reply fails only if its reader has been killed.
            Ok(len) => drop(answer(mirror, device, &request[..len])),
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => {}
            Err(_) => return,
        }
    }
}

/// Starts the threads that answer the kernel's requests on `device`.
pub(super) fn serve(mirror: &Arc<Mirror>, device: File) -> io::Result<()> {
    let device = Arc::new(device);
    for _ in 0..THREADS {
        let (mirror, device) = (mirror.clone(), device.clone());
        spawn(move || answer_all(&mirror, &device))?;
    }
    Ok(())
}

#[test]
fn the_structs_have_the_sizes_of_the_protocol() {
    assert_eq!([size_of::<InHeader>(), size_of::<OutHeader>(), size_of::<InitOut>()], [40, 16, 64]);
    assert_eq!([size_of::<EntryOut>(), size_of::<AttributesOut>(), size_of::<OpenOut>()], [128, 104, 16]);
}
