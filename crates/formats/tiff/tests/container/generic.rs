//! Generic TIFF, and the sample layouts that every dialect shares.

use slidegate_core::{Alpha, ColourTag, Compression, Size};

use crate::writer::*;
use crate::{assert_warns, mpp, refusals, sizes, slide, slide_of};

fn base() -> Image {
    Image::tiled(100, 60)
}

#[test]
fn every_layout_gives_the_same_levels_and_tiles() {
    let images =
        [base().bytes(34675, b"a profile"), Image::tiled(25, 15).reduced(), Image::tiled(50, 30).reduced()];
    for (big_tiff, big_endian) in [(false, false), (false, true), (true, false), (true, true)] {
        let slide = slide_of(&Layout { big_tiff, big_endian }.write(&images));
        assert_eq!(slide.info.format, "generic-tiff");
        assert_eq!(sizes(&slide), [(100, 60), (50, 30), (25, 15)]);
        assert_eq!(slide.info.levels[2].downsample, 4.0);
        let level = &slide.levels[0];
        assert_eq!((level.tile, level.grid), (Size::new(32, 16), Size::new(4, 4)));
        assert_eq!(level.read(level.tile_at(1, 2).unwrap(), 0).unwrap(), b"tile 9");
        assert_ne!(level.key(0), slide.levels[1].key(0));
        assert_eq!(slide.icc_profile.as_deref(), Some(&b"a profile"[..]));
        assert_eq!(slide.info.warnings, [""; 0]);
    }
}

/// A level of a picture of `full` pixels, padded to whole tiles, with or without its resolution.
fn padded(full: [u64; 2], downsample: u64, resolution: bool) -> Image {
    let [width, height] = full.map(|side| side.div_ceil(downsample));
    let image = Image::tiled(width.next_multiple_of(32), height.next_multiple_of(16));
    let image = if downsample > 1 { image.reduced() } else { image };
    let dots = [[20_001, downsample]];
    if resolution { image.rationals(282, &dots).rationals(283, &dots).with(296, &[3]) } else { image }
}

fn downsamples(images: &[Image]) -> Vec<f64> {
    slide(images).info.levels.iter().map(|level| level.downsample).collect()
}

#[test]
fn levels_that_are_padded_to_whole_tiles_take_their_downsample_from_their_resolution() {
    for full in [[260, 130], [100, 60], [1000, 70], [33, 700], [512, 256]] {
        for factors in [&[1, 4][..], &[1, 3, 9], &[1, 2, 4, 8, 16, 32, 64]] {
            let images: Vec<_> = factors.iter().map(|&factor| padded(full, factor, true)).collect();
            let right: Vec<_> = factors.iter().map(|&factor| factor as f64).collect();
            assert_eq!(downsamples(&images), right, "{full:?}");
        }
    }
}

#[test]
fn padded_levels_with_no_resolution_take_the_only_power_of_two_that_explains_them() {
    assert_eq!(downsamples(&[1, 2, 8].map(|factor| padded([1050, 700], factor, false))), [1.0, 2.0, 8.0]);
    assert_eq!(downsamples(&[Image::tiled(288, 144), Image::tiled(96, 48).reduced()]), [1.0, 3.0]);
}

#[test]
fn a_resolution_that_does_not_explain_the_size_is_not_the_downsample() {
    for dots in [20_001, 1_000] {
        let level = padded([512, 256], 4, true).rationals(282, &[[dots, 1]]).rationals(283, &[[dots, 1]]);
        assert_eq!(downsamples(&[padded([512, 256], 1, true), level]), [1.0, 4.0]);
    }
}

#[test]
fn sub_ifds_are_levels() {
    let mut image = base();
    image.children = vec![Image::tiled(50, 30), Image::tiled(25, 15)];
    assert_eq!(sizes(&slide(&[image])), [(100, 60), (50, 30), (25, 15)]);
}

#[test]
fn images_that_are_not_levels_are_ignored_aloud() {
    let mask = base().with(SUBFILE_TYPE, &[4]);
    let slide =
        slide(&[base(), mask, Image::stripped(40, 24), Image::tiled(50, 26), Image::tiled(20, 50).reduced()]);
    assert_eq!(sizes(&slide), [(100, 60)]);
    assert_warns(&slide, "ignored 4 image(s)");
}

#[test]
fn the_scale_needs_a_unit_and_two_resolutions() {
    let image = |x, y| base().rationals(282, &[x]).rationals(283, &[y]);
    let scale = |image: Image| mpp(&slide(&[image]));
    assert_eq!(scale(image([80_000, 2], [20_000, 1]).with(296, &[3])), Some((0.25, 0.5)));
    assert_eq!(scale(image([50_800, 1], [25_400, 1]).with(296, &[2])), Some((0.5, 1.0)));
    assert_eq!(scale(image([72, 1], [72, 1])), None);
    assert_eq!(scale(image([72, 1], [72, 1]).with(296, &[1])), None);
    assert_eq!(scale(image([0, 1000], [72, 1]).with(296, &[3])), None);
    assert_eq!(scale(image([72, 0], [72, 1]).with(296, &[3])), None);
}

#[test]
fn text_tags_become_properties_in_either_character_set() {
    let slide =
        slide(&[base().text(SOFTWARE, "0.5 µm").bytes(271, b"0.5 \xB5m\0").rationals(282, &[[5, 2]])]);
    let properties = &slide.info.properties;
    assert_eq!([&properties["tiff.Software"], &properties["tiff.Make"]], ["0.5 µm"; 2]);
    assert_eq!(properties["tiff.XResolution"], "2.5");
}

#[test]
fn colour_planes_are_regrouped_by_tile() {
    let mut image = Image::tiled(64, 16).with(PLANAR, &[2]);
    image.tiles = ["r0", "r1", "g0", "g1", "b0", "b1"].map(Vec::from).to_vec();
    let level = &slide(&[image]).levels[0];
    assert_eq!([0, 1, 2].map(|stream| level.read(1, stream).unwrap()), [b"r1", b"g1", b"b1"]);
}

#[test]
fn colour_planes_in_compression_33003_are_what_the_tag_says() {
    for (photometric, colour) in [(2, ColourTag::Rgb), (6, ColourTag::YCbCr)] {
        let image = Image::tiled(32, 16).with(PLANAR, &[2]).with(COMPRESSION, &[33003]);
        let mut image = image.with(PHOTOMETRIC, &[photometric]).with(530, &[1, 1]);
        image.tiles = vec![vec![0]; 3];
        assert_eq!(slide(&[image]).levels[0].encoding.colour, colour);
    }
}

#[test]
fn tags_choose_the_encoding() {
    let encoding = |image: Image| slide(&[image]).levels[0].encoding.clone();
    for (code, compression, colour) in [
        (1, Compression::None, ColourTag::Rgb),
        (5, Compression::Lzw, ColourTag::Rgb),
        (7, Compression::Jpeg, ColourTag::Rgb),
        (32773, Compression::PackBits, ColourTag::Rgb),
        (32946, Compression::Deflate, ColourTag::Rgb),
        (33003, Compression::Jpeg2000, ColourTag::YCbCr),
        (33005, Compression::Jpeg2000, ColourTag::Rgb),
        (34712, Compression::Jpeg2000, ColourTag::Rgb),
    ] {
        let found = encoding(base().with(COMPRESSION, &[code]));
        assert_eq!((found.compression, found.colour), (compression, colour), "code {code}");
    }
    assert!(encoding(base().with(317, &[2])).predictor);
    assert_eq!(encoding(base().with(SAMPLES, &[4]).with(338, &[1])).alpha, Alpha::Premultiplied);
    let grey = encoding(base().with(PHOTOMETRIC, &[0]).with(SAMPLES, &[2]).with(338, &[2]));
    assert_eq!((grey.colour, grey.alpha), (ColourTag::InvertedGrey, Alpha::Straight));
    assert_eq!(encoding(base().with(PHOTOMETRIC, &[6]).with(530, &[1, 1])).colour, ColourTag::YCbCr);
    let tables = [0xFF, 0xD8, 0xFF, 0xD9, 0];
    assert_eq!(encoding(base().with(COMPRESSION, &[7]).bytes(347, &tables)).jpeg_tables, tables[..4]);
}

#[test]
fn a_missing_photometric_and_empty_tables_open_with_warnings() {
    let slide = slide(&[base().with(COMPRESSION, &[7]).without(PHOTOMETRIC).bytes(347, &[])]);
    assert_eq!(slide.levels[0].encoding.colour, ColourTag::YCbCr);
    assert_warns(&slide, "level 0: PhotometricInterpretation is missing");
    assert_warns(&slide, "JPEGTables is empty");
}

refusals! {
    generic_samples_16_bit: [base().with(BITS, &[16]).with(SAMPLES, &[1]).with(PHOTOMETRIC, &[1])] => Unsupported, "fluorescence";
    generic_samples_bilevel: [base().without(BITS)] => Unsupported, "1-bit samples";
    generic_samples_float: [base().with(BITS, &[32; 3]).with(339, &[3; 3])] => Unsupported, "32-bit floating-point";
    generic_samples_signed: [base().with(339, &[2; 3])] => Unsupported, "8-bit signed";
    generic_samples_too_few: [base().with(SAMPLES, &[1])] => Malformed, "SamplesPerPixel is 1";
    generic_samples_five: [base().with(SAMPLES, &[5])] => Unsupported, "multi-channel";
    generic_samples_undeclared_fourth: [base().with(SAMPLES, &[4]).with(338, &[0])] => Unsupported, "multi-channel";
    generic_samples_three_greys: [base().with(PHOTOMETRIC, &[1])] => Unsupported, "multi-channel";
    generic_colour_palette: [base().with(PHOTOMETRIC, &[3])] => Unsupported, "palette";
    generic_colour_cmyk: [base().with(PHOTOMETRIC, &[5])] => Unsupported, "CMYK";
    generic_colour_subsampled: [base().with(PHOTOMETRIC, &[6]).with(COMPRESSION, &[1])] => Unsupported, "subsampled YCbCr";
    generic_colour_studio_range:
        [base().with(PHOTOMETRIC, &[6]).with(530, &[1, 1]).rationals(532, &[[16, 1], [235, 1]])]
        => Unsupported, "not full-range";
    generic_compression_old_jpeg: [base().with(COMPRESSION, &[6])] => Unsupported, "old-style JPEG";
    generic_compression_unknown: [base().with(COMPRESSION, &[4242])] => Unsupported, "unknown compression (code 4242)";
    generic_predictor_float: [base().with(317, &[3])] => Unsupported, "Predictor 3";
    generic_predictor_uncompressed: [base().with(COMPRESSION, &[1]).with(317, &[2])] => Unsupported, "Predictor on";
    generic_tables_garbled: [base().with(COMPRESSION, &[7]).bytes(347, b"garbled")] => Malformed, "JPEGTables";
    generic_fill_order_reversed: [base().with(266, &[2])] => Unsupported, "FillOrder 2";
    generic_depth_volume: [base().with(32997, &[5])] => Unsupported, "ImageDepth 5";
    generic_pages_stacked: [base(), base()] => Unsupported, "multi-channel, multi-plane";
    generic_levels_repeated:
        [base(), Image::tiled(50, 30).reduced(), Image::tiled(50, 30).reduced()] => Unsupported, "multi-plane";
    generic_level_12_bit:
        [base(), Image::tiled(50, 30).reduced().with(BITS, &[12; 3])] => Unsupported, "level 1: unsupported: 12-bit";
}
