//! Many slides at once.

use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slidegate::{OnError, Region};

use crate::{at, copy, first_epoch, fixture, options, reader};

#[test]
fn a_thousand_slides_mix_under_256_descriptors_with_nothing_lost() {
    // The limit is the process's, so the test runs again in one of its own.
    const CHILD: &str = "SLIDEGATE_TEST_CHILD";
    if std::env::var_os(CHILD).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command
            .args([std::thread::current().name().unwrap(), "--exact"])
            .env(CHILD, "1")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
    }
    let names = ["svs-gt450", "dicom-pyramid", "tiff-lzw", "philips-padded"];
    let corners = [[0, 0], [200, 130], [310, 250]];
    let right = names.map(|name| {
        let slide = reader().open(fixture(name)).unwrap();
        corners.map(|[x, y]| slide.read(&[Region::new(0, x, y, 8, 8)]).unwrap().pixels)
    });
    let folder = tempfile::tempdir().unwrap();
    let slides: Vec<_> =
        (0..1000).map(|n| at(copy(names[n % 4], folder.path().join(n.to_string())), corners)).collect();
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) }).unwrap();

    let mut mixed = options(8, 128);
    (mixed.shuffle, mixed.shuffle_slides, mixed.on_error) = (true, 1000, OnError::Skip);
    let mut seen = first_epoch(slides, mixed).unwrap();
    seen.sort();
    assert_eq!(seen.len(), 3000);
    for (index, patch) in seen.iter().enumerate() {
        assert_eq!((patch.slide, patch.corner), (index / 3, corners[index % 3]));
        assert_eq!(patch.pixels, right[patch.slide % 4][index % 3]);
    }
}
