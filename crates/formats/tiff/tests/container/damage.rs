//! Files whose structure is broken: cut short, cyclic, or claiming more than they hold.

use std::os::unix::fs::FileExt;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate_core::ErrorKind::Malformed;
use slidegate_tiff::Detected;

use crate::writer::*;
use crate::{
    aperio, assert_refused, assert_warns, ome, open_bytes, philips, refusals, slide, slide_of, write,
};

const BIG: Layout = Layout { big_tiff: true, big_endian: false };

fn base() -> Image {
    Image::tiled(100, 60)
}

fn first_offset(classic: &[u8]) -> u64 {
    u32::from_le_bytes(classic[4..8].try_into().unwrap()).into()
}

#[test]
fn tiff_tiles_cut_off() {
    let bytes = write(&[base()]);
    let slide = slide_of(&bytes[..bytes.len() - 8]);
    assert_warns(&slide, "level 0: the file is truncated: 2 of 16 tiles");
    assert_eq!(slide.levels[0].read(13, 0).unwrap(), b"tile 13");
    assert!(slide.levels[0].read(14, 0).unwrap_err().to_string().contains("truncated"));
}

#[test]
fn tiff_file_cut_anywhere() {
    let bytes = write(&aperio::svs("|MPP = 0.5"));
    for len in 4..bytes.len() {
        match open_bytes(&bytes[..len]) {
            Ok(Detected::Slide(slide)) => assert_warns(&slide, "truncated"),
            other => assert!(other.unwrap_err().to_string().contains("truncated"), "cut at {len}"),
        }
    }
}

#[test]
fn tiff_tile_without_offset() {
    let slide = slide(&[Image::tiled(32, 16).with(TILE_OFFSETS, &[0])]);
    assert!(!slide.levels[0].is_stored(0));
    assert_warns(&slide, "a length but no offset");
}

#[test]
fn tiff_chain_cycle() {
    let mut images = [base(), Image::tiled(50, 30).reduced()];
    images[1].next = Some(first_offset(&write(&images)));
    assert_refused(&write(&images), Malformed, "cycle");
}

#[test]
fn tiff_sub_ifd_cycle() {
    let own = first_offset(&write(&[base().with(SUB_IFDS, &[1])]));
    assert_refused(&write(&[base().with(SUB_IFDS, &[own])]), Malformed, "cycle");
}

#[test]
fn bigtiff_entries_huge() {
    let bytes = [&b"II+\0\x08\0\0\0"[..], &16u64.to_le_bytes(), &u64::MAX.to_le_bytes()].concat();
    assert_refused(&bytes, Malformed, "more than there are tags");
}

#[test]
fn bigtiff_count_huge() {
    let image = base().claim(DESCRIPTION, 12, u64::MAX, 8, &[16]);
    assert_refused(&BIG.write(&[image]), Malformed, "tag ImageDescription (270): the file is truncated");
}

#[test]
fn bigtiff_type_unknown() {
    let slide = slide_of(&BIG.write(&[base().claim(300, 99, 1, 2, &[1])]));
    assert_eq!(slide.levels[0].read(9, 0).unwrap(), b"tile 9");
}

#[test]
fn tiff_values_shared() {
    let mut images = aperio::svs("");
    images[0].tiles[0] = vec![b' '; 100_000];
    images.extend(vec![Image::stripped(8, 8).claim(DESCRIPTION, 2, 100_000, 4, &[12]); 100]);
    assert_refused(&write(&images), Malformed, "overlap");
}

/// Opens `bytes` followed by a hole, which makes the file a gigabyte long and takes no room.
fn open_with_hole(bytes: &[u8]) -> slidegate_core::Result<Detected> {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().write_all_at(bytes, 0).and(file.as_file().set_len(1 << 30)).unwrap();
    slidegate_tiff::open(file.path())
}

#[test]
fn tiff_value_huge() {
    let error = open_with_hole(&write(&[base().claim(DESCRIPTION, 2, 1 << 28, 4, &[12])])).unwrap_err();
    assert!(error.to_string().contains("size of a metadata value"), "{error}");
}

#[test]
fn tiff_tile_bytes_huge() {
    let bytes = write(&[Image::tiled(32, 16).with(TILE_LENGTHS, &[1 << 29])]);
    let Detected::Slide(slide) = open_with_hole(&bytes).unwrap() else { panic!("it is a slide") };
    assert!(slide.levels[0].read(0, 0).unwrap_err().to_string().contains("stored tile size"));
}

/// A chain of `count` directories after a real one, each of `entries` entries that are zeros.
fn blank_directories(count: u64, entries: u16) -> slidegate_core::Result<Detected> {
    let (file, mut first) = (tempfile::NamedTempFile::new().unwrap(), base());
    let (mut at, len) = (1 << 12, 12 * u64::from(entries));
    first.next = Some(at);
    file.as_file().write_all_at(&write(&[first]), 0).unwrap();
    for _ in 0..count {
        file.as_file().write_all_at(&entries.to_le_bytes(), at).unwrap();
        at += 6 + len;
        file.as_file().write_all_at(&(at as u32).to_le_bytes(), at - 4).unwrap();
    }
    slidegate_tiff::open(file.path())
}

#[test]
fn tiff_directories_and_tags_many() {
    assert!(blank_directories(70_000, 0).unwrap_err().to_string().contains("number of images"));
    assert!(blank_directories(70, u16::MAX).unwrap_err().to_string().contains("number of tags"));
}

fn nested(depth: usize) -> Image {
    (0..depth).fold(base(), |child, _| {
        let mut parent = base();
        parent.children.push(child);
        parent
    })
}

refusals! {
    tiff_header_no_directory: [] => Malformed, "names no directory";
    tiff_width_missing: [base().without(WIDTH)] => Malformed, "tag ImageWidth (256): it is missing";
    tiff_width_text: [base().text(WIDTH, "100")] => Malformed, "not unsigned integers";
    tiff_width_huge: [base().with(WIDTH, &[1 << 30])] => Limit, "image side";
    tiff_tile_zero: [base().with(TILE_WIDTH, &[0])] => Malformed, "is empty";
    tiff_tile_huge: [base().with(TILE_WIDTH, &[1 << 23])] => Limit, "tile area";
    tiff_grid_huge: [base().with(WIDTH, &[1 << 24]).with(257, &[1 << 24])] => Limit, "number of tiles";
    tiff_table_short: [base().with(TILE_LENGTHS, &[1; 15])] => Malformed, "it has 15 values, but a grid of 4 x 4 needs 16";
    tiff_table_claimed:
        [base().with(WIDTH, &[1 << 18]).with(257, &[1 << 16]).claim(TILE_OFFSETS, 4, 1 << 25, 4, &[12])]
        => Malformed, "truncated";
    tiff_levels_many:
        (0..65).map(|level| Image::tiled(200 - level, 200 - level).reduced()).collect::<Vec<_>>() => Limit, "number of levels";
    tiff_sub_ifds_many: [base().claim(SUB_IFDS, 4, 1 << 17, 4, &[12])] => Limit, "number of images";
    tiff_jpeg_tables_huge: [base().with(COMPRESSION, &[7]).bytes(347, &vec![1; (1 << 20) + 1])] => Limit, "shared JPEG tables";
    aperio_properties_many:
        aperio::svs(&(0..70_000).map(|key| format!("|{key}=")).collect::<String>()) => Limit, "number of properties";
    tiff_sub_ifd_deep: [nested(70)] => Limit, "nesting depth";
}

#[test]
fn mutated_files_never_panic() {
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    let file = tempfile::NamedTempFile::new().unwrap();
    let (mut opened, mut refused) = (0, 0);
    let generic = vec![base(), Image::tiled(50, 30).reduced()];
    let usual = [aperio::svs("|MPP = 0.5"), philips::sample(), ome::sample(), generic];
    for images in usual.into_iter().chain(crate::everyday::samples()) {
        for layout in [Layout::default(), Layout { big_tiff: true, big_endian: true }] {
            let original = layout.write(&images);
            file.as_file().set_len(original.len() as u64).unwrap();
            for _ in 0..1000 {
                let mut bytes = original.clone();
                for _ in 0..rng.random_range(1..5) {
                    bytes[rng.random_range(0..original.len())] =
                        [0, 1, 0xFF, rng.random()][rng.random_range(0..4)];
                }
                file.as_file().write_all_at(&bytes, 0).unwrap();
                let Ok(Detected::Slide(slide)) = slidegate_tiff::open(file.path()) else {
                    refused += 1;
                    continue;
                };
                opened += 1;
                assert_eq!(slide.levels.len(), slide.info.levels.len());
                for image in slide.levels.iter().chain(slide.associated.values().flatten()) {
                    for tile in image.stored_tiles() {
                        assert!(image.read(tile, 0).map_or(true, |tile| tile.len() <= bytes.len()));
                    }
                }
            }
        }
    }
    assert!(opened > 800 && refused > 800, "{opened} opened and {refused} were refused");
}
