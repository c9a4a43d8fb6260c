//! How many requests and bytes a read takes, with and without the disk cache.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use slidegate::{Region, StorageOptions};

use crate::servers::Nginx;
use crate::{assert_same, epoch, grid, loader, one_patch, open, path, pyramid, reader};

fn requests_of<T>(nginx: &Nginx, work: impl FnOnce() -> T) -> usize {
    let before = nginx.proxy.requests().len();
    work();
    nginx.proxy.requests().len() - before
}

fn tile_bytes(slide: &Path) -> u64 {
    let level = &slidegate_formats::open(slide, Default::default()).unwrap().container().unwrap().levels[0];
    level.stored_tiles().map(|tile| u64::from(level.extent(tile, 0).unwrap().len)).sum()
}

#[test]
fn opening_takes_a_few_requests_whatever_the_number_of_tiles() {
    let nginx = Nginx::start();
    for fixture in ["svs-jpeg-rgb", "dicom-jpeg"] {
        let scaled = slidegate_fixtures::Store::from_env().scale(&path(fixture), 10_000, 1).unwrap().unwrap();
        let (address, before) = (nginx.put(fixture, &scaled.path), nginx.proxy.body_bytes());
        let requests = requests_of(&nginx, || open(address).unwrap());
        assert!(requests <= 8 && nginx.proxy.body_bytes() - before < 1 << 20, "{fixture}: {requests}");
    }
}

#[test]
fn a_read_takes_one_request_for_each_row_of_tiles_and_none_to_check_the_version() {
    let (nginx, (_folder, local)) = (Nginx::with("", "", Duration::from_millis(30)), pyramid(9600, 960));
    let slide = open(nginx.put("a", &local)).unwrap();
    assert_eq!(requests_of(&nginx, || one_patch(&slide).unwrap()), 2);
    // One tile between two long runs costs less than a request. Between two single tiles it is too much waste.
    let around_a_gap = |tiles: u32| {
        let regions = [0, 240 * (i64::from(tiles) + 1)].map(|x| Region::new(0, x, 480, 240 * tiles, 240));
        requests_of(&nginx, || {
            assert!(
                slide.read(&regions).unwrap().pixels == open(&local).unwrap().read(&regions).unwrap().pixels
            );
        })
    };
    assert_eq!((around_a_gap(1), around_a_gap(12)), (2, 1));
}

#[test]
fn a_whole_slide_costs_little_more_than_its_tiles_though_each_row_of_patches_is_another_batch() {
    let (nginx, (_folder, local)) =
        (Nginx::with("", "", Duration::from_millis(30)), pyramid(64 * 256, 15 * 256));
    let (reader, corners) = (reader(StorageOptions::default()), grid(64, 15, 256));
    let whole = |slide: &Path| epoch(&loader(&reader, &[slide], &corners, 48, false), 0).unwrap();
    assert!(whole(nginx.put("a", &local).as_ref()) == whole(&local));
    let ratio = nginx.proxy.body_bytes() as f64 / tile_bytes(&local) as f64;
    assert!((1.0..1.3).contains(&ratio), "{ratio}");
}

fn cached_bytes(folder: &Path) -> u64 {
    let files = slidegate_storage::list(folder).unwrap();
    files
        .iter()
        .filter(|file| !file.ends_with("usage.slidegate"))
        .map(|file| file.metadata().unwrap().blocks() * 512)
        .sum()
}

#[test]
fn with_a_disk_cache_a_second_epoch_asks_only_for_the_version() {
    let (nginx, (_folder, local), cache) =
        (Nginx::start(), pyramid(6000, 6000), tempfile::tempdir().unwrap());
    let (address, corners) = (nginx.put("a", &local), grid(14, 14, 400));
    let run = |slide: &Path, number| {
        let reader = reader(StorageOptions::default().disk_cache(cache.path().join("new")));
        epoch(&loader(&reader, &[slide], &corners, 16, true), number).unwrap()
    };
    assert!(run(format!("{address}?X-Amz-Signature=1").as_ref(), 0) == run(&local, 0));
    // The loader looks whether the slide is there, and the epoch opens it.
    let signed_anew = format!("{address}?X-Amz-Signature=2");
    assert_eq!(requests_of(&nginx, || assert!(run(signed_anew.as_ref(), 1) == run(&local, 1))), 2);

    for file in slidegate_storage::list(&cache.path().join("new")).unwrap() {
        assert_eq!(file.metadata().unwrap().mode() & 0o077, 0);
        let file = fs::File::options().write(true).open(file).unwrap();
        (0..file.metadata().unwrap().len())
            .step_by(50_000)
            .for_each(|at| file.write_all_at(b"rot", at).unwrap());
    }
    assert!(requests_of(&nginx, || assert!(run(address.as_ref(), 2) == run(&local, 2))) > 10);

    let other = path("svs-jpeg-420");
    let reader = reader(StorageOptions::default().disk_cache(cache.path().join("new")));
    assert_same(&reader.open(nginx.put("a", &other)).unwrap(), &other);
}

#[test]
fn processes_that_share_a_disk_cache_keep_it_within_its_limit_and_leave_other_files_alone() {
    const LIMIT: u64 = 2 << 20;
    let (nginx, (_folder, local), home) = (Nginx::start(), pyramid(4800, 4800), tempfile::tempdir().unwrap());
    assert!(tile_bytes(&local) > 2 * LIMIT);
    let (address, cache) = (nginx.put("a", &local), home.path().join("cache"));
    fs::create_dir(&cache).unwrap();
    fs::write(cache.join("notes"), []).unwrap();
    let start = |number: u32| {
        let mut command = crate::command(home.path());
        command.env("SLIDEGATE_DISK_CACHE", &cache).env("SLIDEGATE_DISK_CACHE_BYTES", LIMIT.to_string());
        command.args([
            "read",
            &address,
            "--width",
            "300",
            "--height",
            "4800",
            "--x",
            &(number * 1100).to_string(),
        ]);
        command.arg("--out").arg(home.path().join(number.to_string())).spawn().unwrap()
    };
    for (number, mut child) in (0..).zip([0, 1, 2, 3].map(start)) {
        assert!(child.wait().unwrap().success());
        let right =
            open(&local).unwrap().read(&[Region::new(0, number * 1100, 0, 300, 4800)]).unwrap().pixels;
        assert!(crate::common::read_png(&home.path().join(number.to_string())) == right);
    }
    assert!(nginx.proxy.body_bytes() > LIMIT && cache.join("notes").exists());
    assert!((1..=LIMIT).contains(&cached_bytes(&cache)), "{}", cached_bytes(&cache));
}
