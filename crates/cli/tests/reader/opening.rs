//! Opening gives the slide that the files hold, or an error.

use std::fs;
use std::path::Path;

use slidegate::{ErrorClass, Options, Reader, RouteName, Slide};
use slidegate_libraries::Group;
use slidegate_storage::faults::{Errno, Fault, inject};

use crate::changes::copy;
use crate::common::{self, fixture, open};

/// Everything that opening decides.
fn found(slide: &Slide) -> String {
    let codecs: Vec<_> =
        (0..slide.info().levels.len() as u32).map(|level| slide.selection(level).unwrap().codec).collect();
    format!("{:?} {codecs:?}", slide.info())
}

/// Fails each operation of an opening in turn: for good, and then only once.
fn fail_each_operation(folder: &Path, path: &Path, options: Options) {
    let reader = Reader::new(options);
    let counting = inject(folder, |_| None);
    let clean = found(&reader.open(path).unwrap());
    let operations = counting.operations();
    drop(counting);
    assert!(operations > 5);
    for failing in 0..operations {
        let errno = [Errno::IO, Errno::STALE, Errno::NOMEM, Errno::TIMEDOUT][failing as usize % 4];
        let with = |fault| {
            let _injection = inject(folder, move |operation| (operation == failing).then_some(fault));
            reader.open(path)
        };
        match with(Fault::Always(errno)) {
            Ok(slide) => panic!("{path:?}: operation {failing} failed unnoticed, and gave {}", found(&slide)),
            Err(error) => assert_eq!(error.class(), ErrorClass::System, "operation {failing}: {error}"),
        }
        assert_eq!(found(&with(Fault::Once(errno)).unwrap()), clean, "{path:?}: operation {failing}");
    }
}

#[test]
fn a_failure_of_storage_is_raised_and_never_changes_the_slide() {
    common::need(Group::OpenSlide);
    for name in [
        "svs-gt450",
        "svs-lzw-label",
        "philips-padded",
        "philips-xml-pictures",
        "tiff-big-endian",
        "ome-subifds",
        "ndpi-columns",
        "ndpi-no-offsets",
        "leica-two-regions",
        "leica-mixed-tiles",
        "dicom-pyramid",
        "dicom-strays",
        "dicom-fragments-no-table",
        "dicom-concatenation",
        "dicom-sparse",
        "dicom-also-tiff",
    ] {
        let (folder, path, largest) = copy(&fixture(name).path);
        fail_each_operation(folder.path(), &path, Options::default());
        if path != largest {
            fail_each_operation(folder.path(), &largest, Options::default());
        }
    }
    let (folder, path, _) = copy(&fixture("svs-gt450").path);
    fail_each_operation(folder.path(), &path, Options::default().route(RouteName::OpenSlide));
}

#[test]
fn a_series_whose_level_0_is_empty_is_bad_data_on_every_route() {
    common::need(Group::OpenSlide);
    let (folder, _, _) = copy(&fixture("dicom-pyramid").path);
    fs::write(folder.path().join("level-0.dcm"), []).unwrap();
    for route in [RouteName::PinnedCpu, RouteName::OpenSlide] {
        let error =
            Reader::new(Options::default().route(route)).open(folder.path().join("level-1.dcm")).unwrap_err();
        assert!(error.is_bad_data() && error.to_string().contains("level-0.dcm"), "{error}");
    }
}

#[test]
fn a_series_whose_level_0_is_not_ours_to_read_is_bad_data() {
    let (folder, path, _) = copy(&fixture("dicom-pyramid").path);
    let _denied = inject(&folder.path().join("level-0.dcm"), |_| Some(Fault::Always(Errno::ACCESS)));
    let error = Reader::new(Options::default()).open(path).unwrap_err();
    assert!(error.is_bad_data() && error.to_string().contains("level-0.dcm"), "{error}");
}

#[test]
fn a_scale_that_contradicts_the_objective_is_unknown_on_every_route() {
    common::need(Group::OpenSlide);
    let (_folder, path, _) = copy(&fixture("svs-jpeg-rgb-jfif").path);
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(11).position(|text| text == b"MPP = 0.499").unwrap();
    bytes[at..at + 11].copy_from_slice(b"MPP = 22.50");
    fs::write(&path, bytes).unwrap();
    for route in [RouteName::PinnedCpu, RouteName::OpenSlide] {
        let info = open(&path, Options::default().route(route)).info().clone();
        assert!(info.mpp.is_none() && !info.properties.contains_key("openslide.mpp-x"), "{route}");
        assert!(info.warnings.iter().any(|warning| warning.contains("22.5") && warning.contains("20x")));
    }
}

#[test]
fn a_codec_that_openslide_lacks_is_unsupported_and_not_malformed() {
    common::need(Group::OpenSlide);
    let refusal =
        Reader::new(Options::default().route(RouteName::OpenSlide)).open(fixture("tiff-jp2-boxed").path);
    assert_eq!(refusal.unwrap_err().kind(), slidegate::ErrorKind::Unsupported);
}
