//! Encodings, and the ways to find a frame's bytes.

use dicom_dictionary_std::{tags, uids};
use slidegate_core::{ColourTag, Compression};

use crate::writer::*;
use crate::{assert_warns, base, numbers, refusals, slide};

fn four() -> Vec<Vec<u8>> {
    (0..4).map(frame).collect()
}

fn native(len: usize) -> DataSet {
    base().bytes(tags::PIXEL_DATA, b"OB", &(0..len).map(|at| (at / 512) as u8).collect::<Vec<_>>())
}

fn coloured(photometric: &str) -> DataSet {
    base().text(tags::PHOTOMETRIC_INTERPRETATION, b"CS", photometric)
}

#[test]
fn every_table_finds_whole_and_fragmented_frames() {
    for table in [Table::Empty, Table::Basic, Table::Extended] {
        for fragment in [4, 6, 100] {
            let slide = slide(&[base().frames(&four(), fragment, table).file()]);
            assert_eq!(numbers(&slide.levels[0]), [0, 1, 2, 3], "{table:?}, {fragment}");
            assert_eq!(slide.info.warnings, [""; 0]);
        }
    }
}

#[test]
fn jpeg_2000_fragments_are_joined_by_their_start_marks() {
    let raw = b"\xFF\x4F\xFF\x51data".to_vec();
    let boxed = [&b"\0\0\0\x0CjP  "[..], &raw].concat();
    for start in [raw, boxed] {
        let frames: Vec<_> = (0..4).map(|number| [&start[..], &[number; 10]].concat()).collect();
        let slide = slide(&[base().frames(&frames, 8, Table::Empty).file_in(uids::HTJ2K, false)]);
        assert_eq!(slide.levels[0].read(2, 0).unwrap(), frames[2]);
    }
}

#[test]
fn dicom_table_wrong() {
    for offsets in [&[0, 0, 0, 0][..], &[0, 24, 48], &[0, 16, 32, 50], &[8, 32, 56, 80], &[0, 24, 48, 96]] {
        let slide = slide(&[base().frames(&four(), 100, Table::Given(offsets)).file()]);
        assert_eq!(numbers(&slide.levels[0]), [0, 1, 2, 3]);
        assert_warns(&slide, "basic offset table does not match");
    }
}

#[test]
fn dicom_table_one_entry_wrong() {
    let slide = slide(&[base().frames(&four(), 100, Table::Given(&[0, 22, 48, 72])).file()]);
    assert!(slide.levels[0].read(1, 0).unwrap_err().to_string().contains("no whole fragment"));
    assert_eq!(slide.levels[0].read(2, 0).unwrap(), frame(2));
}

#[test]
fn dicom_frames_cut_off() {
    for table in [Table::Empty, Table::Basic, Table::Extended] {
        let mut file = base().frames(&four(), 100, table).file();
        file.truncate(file.len() - 8 - 24 - 5);
        let slide = slide(&[file]);
        assert_warns(&slide, "0.dcm: the file is truncated: 2 of 4 frames");
        assert_eq!(slide.levels[0].read(1, 0).unwrap(), frame(1));
        for tile in [2, 3] {
            assert!(
                slide.levels[0].read(tile, 0).unwrap_err().to_string().contains("truncated"),
                "{table:?}"
            );
        }
    }
}

#[test]
fn dicom_frame_empty() {
    let slide =
        slide(&[base().frames(&[frame(0), Vec::new(), frame(2), frame(3)], 100, Table::Empty).file()]);
    assert_eq!(numbers(&slide.levels[0]), [0, -1, 2, 3]);
    assert_warns(&slide, "1 of 4 frames have zero length");
}

#[test]
fn uncompressed_frames_are_found_by_arithmetic() {
    for syntax in [uids::IMPLICIT_VR_LITTLE_ENDIAN, uids::EXPLICIT_VR_LITTLE_ENDIAN] {
        for lengths in [false, true] {
            let set = native(4 * 1536);
            let interleaved = slide(&[set.file_in(syntax, lengths)]);
            assert_eq!(interleaved.levels[0].read(1, 0).unwrap(), [[3; 512], [4; 512], [5; 512]].concat());
            assert_eq!(interleaved.info.mpp.unwrap().x, 1.0);
            let planar = slide(&[set.short(tags::PLANAR_CONFIGURATION, 1).file_in(syntax, lengths)]);
            assert_eq!(planar.levels[0].read(2, 1).unwrap(), [7; 512]);
        }
    }
}

#[test]
fn the_syntax_and_the_photometric_choose_the_encoding() {
    for (syntax, photometric, samples, compression, colour) in [
        (uids::RLE_LOSSLESS, "YBR_FULL", 3, Compression::DicomRle, ColourTag::YCbCr),
        (uids::JPEG_EXTENDED12_BIT, "YBR_FULL_422", 3, Compression::Jpeg, ColourTag::YCbCr),
        (uids::JPEG_BASELINE8_BIT, "MONOCHROME2", 1, Compression::Jpeg, ColourTag::Grey),
        (uids::JPEG2000, "YBR_ICT", 3, Compression::Jpeg2000, ColourTag::Ict),
        (uids::JPEG2000_LOSSLESS, "YBR_RCT", 3, Compression::Jpeg2000, ColourTag::Rct),
        (uids::HTJ2K_LOSSLESS, "RGB", 3, Compression::Jpeg2000, ColourTag::Rgb),
        (uids::HTJ2K_LOSSLESS_RPCL, "MONOCHROME1", 1, Compression::Jpeg2000, ColourTag::InvertedGrey),
    ] {
        let set = coloured(photometric)
            .short(tags::SAMPLES_PER_PIXEL, samples)
            .short(tags::PLANAR_CONFIGURATION, 1);
        let encoding = &slide(&[set.file_in(syntax, false)]).levels[0].encoding;
        assert_eq!((encoding.compression, encoding.colour, encoding.planar), (compression, colour, false));
    }
}

refusals! {
    dicom_syntax_jpeg_lossless: [base().file_in(uids::JPEG_LOSSLESS, false)] => Unsupported, "JPEG Lossless";
    dicom_syntax_big_endian: [base().file_in("1.2.840.10008.1.2.2", false)] => Unsupported, "Big Endian";
    dicom_syntax_unknown: [base().file_in("1.2.3", false)] => Unsupported, "unknown transfer syntax";
    dicom_samples_16_bit: [base().short(tags::BITS_ALLOCATED, 16).file()] => Unsupported, "16-bit";
    dicom_samples_signed: [base().short(tags::PIXEL_REPRESENTATION, 1).file()] => Unsupported, "signed";
    dicom_samples_four: [base().short(tags::SAMPLES_PER_PIXEL, 4).file()] => Unsupported, "multi-channel";
    dicom_colour_palette: [coloured("PALETTE COLOR").file()] => Unsupported, "palette";
    dicom_colour_partial_range: [coloured("YBR_PARTIAL_420").file()] => Unsupported, "YBR_PARTIAL_420";
    dicom_colour_subsampled:
        [coloured("YBR_FULL_422").file_in(uids::EXPLICIT_VR_LITTLE_ENDIAN, false)] => Unsupported, "subsampled YCbCr";
    dicom_pixels_short: [native(1000).file_in(uids::EXPLICIT_VR_LITTLE_ENDIAN, false)] => Malformed, "need 6144";
    dicom_pixels_not_encapsulated: [native(1000).file()] => Malformed, "not encapsulated";
    dicom_pixels_encapsulated: [base().file_in(uids::EXPLICIT_VR_LITTLE_ENDIAN, false)] => Malformed, "is encapsulated";
    dicom_fragments_too_few:
        [base().numbered(0..3).text(tags::NUMBER_OF_FRAMES, b"IS", 4).file()] => Malformed, "holds 3 fragments";
    dicom_fragments_too_many:
        [base().numbered(0..5).text(tags::NUMBER_OF_FRAMES, b"IS", 4).file()] => Malformed, "5 start a frame";
}

#[test]
fn a_file_with_no_offset_table_is_read_by_its_tiff_tags_if_they_fit() {
    let plain = base().frames(&four(), 100, Table::Empty).file();
    let starts = [0, 1, 2, 3].map(|number| (plain.len() - 8 - 4 * 24 + 24 * number + 8) as u32);
    let with_tags = |offsets: [u32; 4]| {
        let entry = |tag: u32, at: u32| [tag | 4 << 16, 4, at];
        let directory = [entry(324, 40), entry(325, 56)].concat().into_iter().flat_map(u32::to_le_bytes);
        let tables = offsets.into_iter().chain([16; 4]).flat_map(u32::to_le_bytes);
        let preamble: Vec<u8> =
            b"II*\0\x08\0\0\0\x02\0".iter().copied().chain(directory).chain([0; 6]).chain(tables).collect();
        [&preamble, &plain[preamble.len()..]].concat()
    };
    // A scan would stop at this item, so the frames after it are found only by the tags.
    let mut spoilt = with_tags(starts);
    spoilt[starts[1] as usize - 8] = 0;
    let by_tags = slide(&[spoilt]);
    assert!(by_tags.levels[0].read(1, 0).is_err());
    assert_eq!(by_tags.levels[0].read(2, 0).unwrap(), frame(2));

    let [a, b, c, d] = starts;
    for offsets in [starts, [d, c, b, a], [a, b, b, d], [a, b + 2, c, d], [0; 4]] {
        assert_eq!(numbers(&slide(&[with_tags(offsets)]).levels[0]), [0, 1, 2, 3]);
    }
}
