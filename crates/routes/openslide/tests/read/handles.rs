//! OpenSlide's handles across `fork` and failures, and its tile cache.
#![allow(unsafe_code)]

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use slidegate_core::{ErrorClass, PatchStatus, Region};
use slidegate_storage::faults::{Errno, Fault, inject};
use tempfile::TempDir;

use crate::{open_path, read, vendors};

fn write(name: &str, bytes: &[u8]) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    (folder, path)
}

/// The wait status of a forked child that runs `body`.
fn in_child(body: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the child never returns into the test harness, and `waitpid` is given a local.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into())
            }
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    status
}

#[test]
fn a_forked_child_reads_and_drops_a_slide_whose_handle_has_a_thread() {
    let (_folder, path) = write("slide.ndpi", &vendors::ndpi());
    let region = Region::new(0, 300, 300, 16, 16);
    for reads in [false, true] {
        let slide = open_path(&path).unwrap();
        assert_eq!(slide.info().format, "hamamatsu");
        let right = read(&slide, region);
        let status = in_child(move || {
            // The child's first thread takes over the record of OpenSlide's, which then cannot be joined.
            std::thread::Builder::new().stack_size(8 << 20).spawn(|| ()).unwrap().join().unwrap();
            assert!(!reads || read(&slide, region) == right);
        });
        assert_eq!(status, 0);
    }
}

#[test]
fn a_failure_is_the_systems_if_the_storage_fails_and_does_not_last() {
    let bytes = vendors::ventana();
    let (folder, path) = write("slide.bif", &bytes);
    let (slide, region) = (open_path(&path).unwrap(), Region::new(0, 0, 0, 16, 16));
    let class = || match read(&slide, region).1 {
        PatchStatus::Failed(error) => Some(error.class()),
        _ => None,
    };
    fs::write(&path, &bytes[..100]).unwrap();
    assert_eq!(class(), Some(ErrorClass::Data));
    let failing = inject(folder.path(), |_| Some(Fault::Always(Errno::IO)));
    assert_eq!(class(), Some(ErrorClass::System));
    drop(failing);
    fs::write(&path, &bytes).unwrap();
    assert_eq!(read(&slide, region), (vec![90; 16 * 16 * 3], PatchStatus::Complete));
}

#[test]
fn the_files_of_a_mirax_slide_include_its_data_folder() {
    let (folder, path) = write("a.b.mrxs", b"");
    let error = slidegate_route_openslide::files(&path).unwrap_err();
    assert!(error.is_bad_data() && error.to_string().contains(r#"misnamed: a folder "a.b""#), "{error}");
    let inside =
        ["Data0000.dat", "Slidedat.ini", "Thumbs.db"].map(|name| folder.path().join("a.b").join(name));
    fs::create_dir(folder.path().join("a.b")).unwrap();
    inside.iter().for_each(|file| fs::write(file, []).unwrap());
    assert_eq!(slidegate_route_openslide::files(&path).unwrap(), [&[path], &inside[..2]].concat());
}

/// The system's OpenSlide may be too old to size its cache.
#[cfg(not(feature = "openslide-rs"))]
mod cache {
    use std::sync::Arc;

    use slidegate_route_openslide::OpenSlide;

    use super::*;
    use crate::open_with_cache;

    /// How many tiles OpenSlide takes from the file for the whole of a level of one tile.
    fn tiles_read(slide: &Arc<OpenSlide>) -> usize {
        let bytes_read = || {
            let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
            counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse::<usize>().unwrap()
        };
        let before = bytes_read();
        assert_eq!(read(slide, Region::new(3, 0, 0, 256, 256)).0, [90; vendors::VENTANA_TILE_BYTES]);
        (bytes_read() - before) / vendors::VENTANA_TILE_BYTES
    }

    #[test]
    fn with_the_cache_off_a_tile_is_decoded_once_for_each_region() {
        let (_folder, path) = write("slide.bif", &vendors::ventana());
        let slide = open_path(&path).unwrap();
        assert_eq!(slide.info().format, "ventana");
        assert_eq!([tiles_read(&slide), tiles_read(&slide), tiles_read(&slide)], [1; 3]);
    }

    #[test]
    fn by_default_a_tile_is_kept_for_the_next_region_on_any_thread() {
        let (_folder, path) = write("slide.bif", &vendors::ventana());
        let slide = open_with_cache(&path, None).unwrap();
        let on_new_thread = || std::thread::scope(|scope| scope.spawn(|| tiles_read(&slide)).join().unwrap());
        assert_eq!([tiles_read(&slide), tiles_read(&slide), on_new_thread()], [1, 0, 0]);
    }

    #[test]
    fn slides_share_the_budget_of_one_cache() {
        let (_folder, path) = write("slide.bif", &vendors::ventana());
        let [first, second] = [(); 2].map(|()| open_with_cache(&path, Some(256 * 256 * 6)).unwrap());
        assert_eq!([&first, &first, &second, &second, &first].map(tiles_read), [1, 0, 1, 0, 1]);
    }
}
