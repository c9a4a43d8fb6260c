//! Puts a slide into the operating system's page cache or takes it out, and checks that it worked.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;

use rustix::fs::{Advice, fadvise};
use slidegate_evidence::PageCache;

/// The pages of a file that are resident, and all its pages.
fn resident(file: &File) -> io::Result<(usize, usize)> {
    // SAFETY: the mapping is never read, so it does not matter if the file changes.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    let mut pages = vec![0u8; map.len().div_ceil(rustix::param::page_size())];
    // SAFETY: the range is the mapping's own, and `pages` has a byte for each of its pages.
    if unsafe { libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), pages.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((pages.iter().filter(|&&page| page & 1 == 1).count(), pages.len()))
}

/// Brings the files to `state` as far as the system allows, and gives the share of them that is then resident.
pub(crate) fn prepare(files: &[PathBuf], state: PageCache) -> io::Result<f64> {
    let (mut found, mut all) = (0, 0);
    for path in files {
        let file = File::open(path)?;
        if state == PageCache::Cold {
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        let mut pages = resident(&file)?;
        if state == PageCache::Warm && pages.0 < pages.1 {
            io::copy(&mut BufReader::with_capacity(4 << 20, &file), &mut io::sink())?;
            pages = resident(&file)?;
        }
        (found, all) = (found + pages.0, all + pages.1);
    }
    Ok(found as f64 / all.max(1) as f64)
}
