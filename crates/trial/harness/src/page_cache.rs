//! Puts a slide into the operating system's page cache or takes it out, and checks that it worked.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Advice, fadvise};
use slidegate_evidence::PageCache;

use crate::incidents::Incidents;
use crate::protocol::{Answer, Failure};

/// A cold slide may have this share of its pages resident, and a warm one may lack it.
const STRAY_PAGES: f64 = 0.01;
/// A slide of which less than this stays resident, after it was read, does not fit in memory.
const TOO_LARGE_BELOW: f64 = 0.5;
/// Files are read in pieces of this size, which is a multiple of any page size.
const PIECE: usize = 4 << 20;

/// Whether each page of a file is resident. Linux says yes to all if this user may not write to the file.
fn resident(file: &File) -> io::Result<Vec<bool>> {
    // SAFETY: the mapping is never read, so it does not matter if the file changes.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    let mut pages = vec![0u8; map.len().div_ceil(rustix::param::page_size())];
    // SAFETY: the range is the mapping's own, and `pages` has a byte for each of its pages.
    if unsafe { libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), pages.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(pages.into_iter().map(|page| page & 1 == 1).collect())
}

/// Reads each piece of a file that has a page which is not `resident`.
fn read_missing(file: &File, resident: &[bool]) -> io::Result<()> {
    let (len, mut buffer) = (file.metadata()?.len(), vec![0; PIECE]);
    for (pages, start) in resident.chunks(PIECE / rustix::param::page_size()).zip((0..len).step_by(PIECE)) {
        if pages.contains(&false) {
            file.read_exact_at(&mut buffer[..(len - start).min(PIECE as u64) as usize], start)?;
        }
    }
    Ok(())
}

fn record_system_failure(cause: &io::Error, incidents: &Incidents) -> Failure {
    let why = format!("the system failed while the page cache was prepared: {cause}");
    incidents.record_system_failure(&why);
    Failure::system(why)
}

/// The files of a slide, and what was last done to them.
pub(crate) struct CachedFiles {
    files: Vec<PathBuf>,
    /// The state that was last asked for, and the share that was then resident.
    last: Option<(PageCache, f64)>,
}

impl CachedFiles {
    pub fn new(files: Vec<PathBuf>) -> Self {
        Self { files, last: None }
    }

    /// Brings the files into the page cache or evicts them, and gives the share of them that is there.
    pub fn set_page_cache(&mut self, cache: PageCache, incidents: &Incidents) -> Answer<f64> {
        let resident = self.prepare(cache).map_err(|cause| record_system_failure(&cause, incidents))?;
        let (state, wrong_share) =
            if cache == PageCache::Cold { ("evicted from", resident) } else { ("held in", 1.0 - resident) };
        if wrong_share > STRAY_PAGES {
            return Err(Failure::unavailable(format!(
                "the slide cannot be {state} the page cache: {:.0}% is resident",
                resident * 100.0
            )));
        }
        Ok(resident)
    }

    /// Evicts the files as far as the system allows, and gives the share of them that it says is still resident.
    pub fn evict(&mut self, incidents: &Incidents) -> Answer<f64> {
        self.prepare(PageCache::Cold).map_err(|cause| record_system_failure(&cause, incidents))
    }

    /// Brings the files to `state` as far as the system allows, and gives the share of them that is then resident.
    fn prepare(&mut self, state: PageCache) -> io::Result<f64> {
        let before = self.last.filter(|last| last.0 == state).map(|last| last.1);
        // A slide that does not fit would be read in vain for every cell.
        if let Some(share) = before.filter(|share| state == PageCache::Warm && *share < TOO_LARGE_BELOW) {
            return Ok(share);
        }
        let (mut found, mut all) = (0, 0);
        for path in &self.files {
            let file = File::open(path)?;
            if state == PageCache::Cold {
                if before.is_none() {
                    // A fresh copy has dirty pages, which cannot be evicted. If this fails, `resident` tells.
                    let _ = file.sync_data();
                }
                fadvise(&file, 0, None, Advice::DontNeed)?;
            }
            let mut pages = resident(&file)?;
            if state == PageCache::Warm && before.is_none() {
                pages.fill(false);
            }
            // The system may reclaim early pages of a large file while later ones are read.
            for _pass in 0..2 {
                if state == PageCache::Warm && pages.contains(&false) {
                    read_missing(&file, &pages)?;
                    pages = resident(&file)?;
                }
            }
            found += pages.iter().filter(|&&page| page).count();
            all += pages.len();
        }
        let share = found as f64 / all.max(1) as f64;
        self.last = Some((state, share));
        Ok(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that this thread reads during `work`.
    fn bytes_read(work: impl FnOnce()) -> usize {
        let so_far = || {
            let text = std::fs::read_to_string("/proc/thread-self/io").unwrap();
            text.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse::<usize>().unwrap()
        };
        let before = so_far();
        work();
        so_far() - before
    }

    #[test]
    fn warming_reads_the_slide_once_whatever_the_kernel_says_and_then_only_what_is_missing() {
        let slide = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&slide, vec![1; 3 * PIECE + 5]).unwrap();
        let mut files = CachedFiles::new(vec![slide.path().to_owned()]);
        let mut warm = || bytes_read(|| assert_eq!(files.prepare(PageCache::Warm).unwrap(), 1.0)) / PIECE;
        assert_eq!([warm(), warm()], [3, 0]);

        let mut pages = resident(slide.as_file()).unwrap();
        pages[1] = false;
        assert_eq!(bytes_read(|| read_missing(slide.as_file(), &pages).unwrap()) / PIECE, 1);
    }
}
