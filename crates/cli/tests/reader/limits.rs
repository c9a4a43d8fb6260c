//! The limits on requests, and requests that are legal but too large for the machine. The limits on files are
//! tested with each container and codec.

use slidegate::{ErrorKind, Options, Region, Target};
use slidegate_core::limits;

use crate::alone::{alone, cap};
use crate::common::{fixture, open};
use crate::slide;

#[test]
fn the_manual_states_every_limit() {
    let manual = include_str!("../../../../docs/formats.md").to_lowercase().replace(',', "");
    for limit in limits::ALL {
        let row = format!("| {} | {} |", limit.name.to_lowercase(), limit.most);
        assert_eq!(manual.matches(&row).count(), 1, "{row}");
    }
}

#[test]
fn a_request_past_a_limit_is_refused_by_its_name() {
    let slide = slide("tiff-oblong-tiles");
    let pixel = Region::new(0, 0, 0, 1, 1);
    for (regions, limit) in [
        (vec![Region { width: 1 << 16, height: 1 << 15, ..pixel }], limits::REGION_PIXELS),
        (vec![Region { y: -1 << 41, ..pixel }], limits::COORDINATE),
        (vec![pixel; (1 << 20) + 1], limits::BATCH_REGIONS),
        (vec![Region { width: 1 << 15, height: 1 << 15, ..pixel }; 22], limits::BATCH_BYTES),
        (vec![Region::new(0, 143, 79, 146, 2); 700_000], limits::BATCH_TILES),
    ] {
        let error = slide.read(&regions).unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.to_string().contains(limit.name), "{error}");
    }
}

#[test]
fn openslide_is_not_given_a_file_whose_claims_would_abort_it() {
    let sound = std::fs::read(fixture("leica-mixed-tiles").path).unwrap();
    // The entry of a BigTIFF is a tag, a type, a count and a value, here made one huge 64-bit number.
    for (tag, words) in [([0x45, 1], "a length is wrong"), ([0x42, 1], limits::TILE_PIXELS.name)] {
        let is_entry =
            |entry: &[u8]| matches!(entry, [a, b, 3 | 4 | 16, 0, _, 0, 0, 0, 0, 0, 0, 0] if [*a, *b] == tag);
        let (at, mut bytes) = (sound.windows(12).position(is_entry).unwrap(), sound.clone());
        bytes[at + 2..][..18]
            .copy_from_slice(&[&[16, 0][..], &1u64.to_le_bytes(), &(1u64 << 62).to_le_bytes()].concat());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let error = slidegate::Reader::new(Options::default()).open(&file).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn memory_that_cannot_be_had_is_an_error_and_the_slide_reads_on() {
    alone(|| {
        let slide = open(&fixture("tiff-oblong-tiles").path, Options::default().threads(2));
        let (corners, mut pixels) = (vec![Region::new(0, 143, 79, 2, 2); 1 << 20], vec![0; 12 << 20]);
        cap(libc::RLIMIT_AS, 2_000_000_000);
        let no_output = slide.read(&[Region::new(0, 0, 0, 1 << 15, 1 << 15)]).unwrap_err();
        let no_plan = slide.read_into(&corners, Target::Host(&mut pixels)).unwrap_err();
        for error in [no_output, no_plan] {
            assert!(
                error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("out of memory"),
                "{error}"
            );
        }
        slide.read(&corners[..9]).unwrap().outcome.check().unwrap();
    });
}
