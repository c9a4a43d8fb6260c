//! Servers that fail, refuse, change their objects or go away.

use std::time::{Duration, Instant};

use slidegate::{
    Cause, Error, ErrorClass, ErrorKind, Interrupt, Loader, LoaderOptions, LoaderSlide, OnError, PatchSpec,
    Size, StorageOptions,
};

use crate::proxy::Fault;
use crate::servers::{KEY_ID, Minio, Nginx, SECRET};
use crate::{epoch, grid, loader, one_patch, open, path, pyramid, reader};

const FAULTS: [Fault; 6] = [
    Fault::Reset,
    Fault::CutShort,
    Fault::Stall,
    Fault::StallInBody,
    Fault::Answer("503 Service Unavailable"),
    Fault::OtherRange,
];

fn within(seconds: u64) -> StorageOptions {
    StorageOptions::default().timeout(Duration::from_secs(seconds))
}

fn assert_says(error: &Error, class: ErrorClass, words: &str) {
    let all = format!("{error} {error:?}");
    assert!(error.class() == class && all.contains(words), "{all}");
    assert!(!["SECRET", KEY_ID, "X-Amz"].iter().any(|secret| all.contains(secret)), "{all}");
}

#[test]
fn an_epoch_is_complete_and_exact_when_one_reply_in_twenty_fails() {
    let (nginx, minio, (_folder, tiff), dicom) =
        (Nginx::start(), Minio::start(), pyramid(4000, 4000), path("dicom-jpeg"));
    let (reader, corners) = (reader(minio.storage()), grid(15, 15, 100));
    let right = epoch(&loader(&reader, &[&tiff, &dicom], &corners, 2, true), 0).unwrap();
    assert_eq!(right.len(), 2 * corners.len());
    let web = [nginx.put("a.svs", &tiff), nginx.put("series", &dicom)];
    let bucket = [minio.put("a.svs", &tiff), minio.put("series", &dicom)];
    for (proxy, addresses) in [(&nginx.proxy, web), (&minio.proxy, bucket)] {
        proxy.spoil(|number, _| (number % 20 == 1).then(|| FAULTS[number / 20 % FAULTS.len()]));
        assert!(epoch(&loader(&reader, &addresses, &corners, 2, true), 0).unwrap() == right);
        assert!(proxy.requests().len() > 40 * FAULTS.len());
    }
}

#[test]
fn a_reply_that_always_fails_is_the_systems_failure_and_is_not_remembered() {
    let local = path("svs-jpeg-rgb");
    let said = ["connection failed", "cut short", "in time", "in time", "503", "in place of"];
    for (fault, words) in FAULTS.into_iter().zip(said) {
        let nginx = Nginx::start();
        let (reader, address) = (reader(within(2)), nginx.put("a.svs", &local) + "?sig=SECRET");
        let slide = reader.open(&address).unwrap();
        nginx.proxy.spoil(move |_, _| Some(fault));
        assert_says(&one_patch(&slide).unwrap_err(), ErrorClass::System, words);
        assert_says(&reader.open(&address).unwrap_err(), ErrorClass::System, words);
        nginx.proxy.spoil(|_, _| None);
        assert!(one_patch(&slide).unwrap() == one_patch(&open(&local).unwrap()).unwrap());
    }
}

#[test]
fn an_epoch_ends_within_twice_the_timeout_when_the_server_is_gone_or_silent() {
    let (_folder, local) = pyramid(4000, 4000);
    for is_silent in [false, true] {
        let nginx = Nginx::start();
        let addresses = vec![nginx.put("a.svs", &local); 40];
        let loader = loader(&reader(within(5)), &addresses, &grid(4, 2, 700), 4, false);
        let mut epoch = loader.epoch(0).unwrap();
        epoch.next().unwrap().unwrap();
        if is_silent {
            nginx.proxy.spoil(|_, _| Some(Fault::Stall))
        } else {
            nginx.proxy.close()
        }
        let started = Instant::now();
        let error = epoch.find_map(Result::err).unwrap();
        assert!(epoch.skipped().is_empty());
        drop(epoch);
        assert!(started.elapsed() < Duration::from_secs(10), "{:?}", started.elapsed());
        assert_says(&error, ErrorClass::System, "gave up after");
        assert_says(&error, ErrorClass::System, &addresses[0]);
    }
}

#[test]
fn an_interrupt_or_a_dropped_epoch_ends_the_wait_for_a_server() {
    let nginx = Nginx::start();
    let (reader, address) = (reader(within(3600)), nginx.put("a.svs", &path("svs-jpeg-rgb")));
    let (slide, loader) =
        (reader.open(&address).unwrap(), loader(&reader, &[&address], &grid(3, 3, 300), 2, false));
    nginx.proxy.spoil(|_, _| Some(Fault::Stall));
    let wait_for_requests = |count: usize| {
        let before = nginx.proxy.requests().len();
        move |nginx: &Nginx| {
            while nginx.proxy.requests().len() < before + count {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    };
    let (interrupt, wait) = (Interrupt::default(), wait_for_requests(2));
    std::thread::scope(|scope| {
        let read = scope.spawn(|| interrupt.watch(|| one_patch(&slide)));
        wait(&nginx);
        interrupt.raise();
        assert_eq!(read.join().unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
    });
    let wait = wait_for_requests(1);
    let mut epoch = loader.epoch(0).unwrap();
    assert!(epoch.poll(Duration::ZERO).is_pending());
    wait(&nginx);
    drop(epoch);
}

#[test]
fn a_replaced_or_removed_object_has_changed() {
    let (nginx, minio, folder) = (Nginx::start(), Minio::start(), tempfile::tempdir().unwrap());
    let (local, same_size, shorter) =
        (path("tiff-uncompressed"), folder.path().join("a"), folder.path().join("b"));
    let mut bytes = std::fs::read(&local).unwrap();
    std::fs::write(&shorter, &bytes[..100]).unwrap();
    bytes.reverse();
    std::fs::write(&same_size, bytes).unwrap();
    // nginx makes its ETag from the size, and the time in seconds.
    std::fs::File::open(&same_size).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    let reader = reader(minio.storage());
    for other in [same_size, shorter] {
        let slides =
            [nginx.put("a", &local), minio.put("a", &local)].map(|address| reader.open(address).unwrap());
        nginx.put("a", &other);
        minio.put("a", &other);
        for error in slides.iter().map(|slide| one_patch(slide).unwrap_err()) {
            assert_eq!(error.kind(), ErrorKind::Changed, "{error}");
            assert_says(&error, ErrorClass::System, "replaced");
        }
    }
    let slide = reader.open(nginx.put("a", &local)).unwrap();
    std::fs::remove_file(nginx.file("a")).unwrap();
    assert_says(&one_patch(&slide).unwrap_err(), ErrorClass::System, "removed");
}

#[test]
fn refusals_are_named_at_once_and_hold_no_secret() {
    let directives = "location /whole/ { max_ranges 0; } location /closed/ { deny all; }";
    let (nginx, minio, local) =
        (Nginx::with("", directives, Duration::ZERO), Minio::start(), path("svs-jpeg-rgb"));
    let signed = |address: String| open(address.replace("//", "//me:SECRET@") + "?sig=SECRET").unwrap_err();
    assert_says(&signed(nginx.put("whole/a", &local)), ErrorClass::System, "ignores range requests");
    assert_says(&signed(nginx.put("closed/a", &local)), ErrorClass::System, "403");
    let missing = signed(nginx.proxy.url("missing"));
    assert_says(&missing, ErrorClass::Caller, "404");
    assert_eq!(missing.known_cause(), Some(Cause::Os(libc::ENOENT)));
    assert_eq!(nginx.proxy.requests().len(), 3);

    let address = minio.put("a", &local);
    let refusal = |storage, address: &str| reader(storage).open(address).unwrap_err();
    assert_says(
        &refusal(minio.storage(), "s3://slides/missing"),
        ErrorClass::Caller,
        "404 Not Found (NoSuchKey)",
    );
    assert_says(&refusal(minio.storage(), "s3://slides/missing/"), ErrorClass::Caller, "404");
    assert_says(&refusal(minio.storage(), "s3://other/a"), ErrorClass::Caller, "NoSuchBucket");
    let wrong_key = minio.storage().cloud("aws_secret_access_key", "another SECRET");
    assert_says(&refusal(wrong_key, &address), ErrorClass::System, "403 Forbidden (SignatureDoesNotMatch)");
    assert_says(&open(minio.presigned("a", 600) + "0").unwrap_err(), ErrorClass::System, "403");

    let in_address = format!("s3://{KEY_ID}:{SECRET}@slides/a");
    assert_says(&refusal(minio.storage(), &in_address), ErrorClass::Caller, "takes no login");
    assert_says(
        &refusal(minio.storage().cloud("aws_secert", SECRET), &address),
        ErrorClass::Caller,
        "`aws_secert`",
    );
    let bad_file = StorageOptions::default().cloud("google_base_url", nginx.proxy.url(""));
    let bad_file = bad_file.cloud("google_service_account_key", "\"SECRET\"");
    assert_says(&refusal(bad_file, "gs://slides/a"), ErrorClass::Caller, "google_service_account_key");
    assert_says(&open("ftp://me:SECRET@127.0.0.1/a").unwrap_err(), ErrorClass::Caller, "ftp:// is not read");
}

#[test]
fn no_warning_or_debug_output_holds_a_secret() {
    let (minio, folder) = (Minio::start(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("text"), "no slide").unwrap();
    minio.put("text", &folder.path().join("text"));
    minio.put("odd.tiff", &path("tiff-implausible-mpp"));
    minio.put("cut.svs", &path("svs-tile-cut-short"));
    let addresses = ["text", "odd.tiff", "cut.svs"].map(|key| minio.presigned(key, 600));
    let mut options = LoaderOptions::new(PatchSpec::new(Size::new(64, 64)), 8);
    (options.on_error, options.grid.min_tissue) = (OnError::Skip, 0.0);
    let reader = reader(minio.storage());
    let loader = Loader::new(&reader, addresses.iter().map(LoaderSlide::new), options).unwrap();
    let mut epoch = loader.epoch(0).unwrap();
    epoch.by_ref().for_each(|batch| drop(batch.unwrap()));
    let slide = reader.open(&addresses[1]).unwrap();
    assert_eq!(slide.path().to_str(), Some(&*minio.proxy.url("slides/odd.tiff")));
    assert!(loader.warnings(0).len() >= 2 && epoch.skipped().len() >= 2);

    let source = slidegate_storage::open(addresses[1].as_ref()).unwrap();
    let shown =
        format!("{:?}", (&reader, &slide, source, loader.slides(), loader.warnings(0), epoch.skipped()));
    assert!(!["SECRET", KEY_ID, "X-Amz"].iter().any(|secret| shown.contains(secret)), "{shown}");
}

#[test]
fn a_loader_skips_a_missing_object_but_not_a_missing_prefix() {
    let minio = Minio::start();
    let present = minio.put("cohort/a", &path("svs-jpeg-rgb"));
    let mut options = LoaderOptions::new(PatchSpec::new(Size::new(256, 256)), 8);
    options.on_error = OnError::Skip;
    let load =
        |other: &str| Loader::new(&reader(minio.storage()), [&present, other].map(LoaderSlide::new), options);
    let skipped = load("s3://slides/cohort/b").unwrap().epoch(0).unwrap().skipped();
    assert_eq!(skipped.iter().map(|skipped| skipped.slide).collect::<Vec<_>>(), [1]);
    assert_says(&load("s3://slides/chorot/b").err().unwrap(), ErrorClass::Caller, "404");
}
