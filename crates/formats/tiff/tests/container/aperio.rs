//! Aperio SVS.

use std::sync::Arc;

use slidegate_core::{ColourTag, Size};

use crate::writer::*;
use crate::{assert_warns, mpp, sizes, slide};

pub fn svs(pairs: &str) -> Vec<Image> {
    let description = format!("Aperio Image Library v12\r\n128x64 (32x16) JPEG/RGB Q=70{pairs}");
    vec![
        Image::tiled(128, 64).text(DESCRIPTION, &description),
        Image::stripped(40, 20),
        Image::tiled(64, 32),
        Image::stripped(11, 12).with(SUBFILE_TYPE, &[1]),
        Image::stripped(30, 10).with(SUBFILE_TYPE, &[9]),
    ]
}

#[test]
fn levels_associated_images_and_properties() {
    let slide = slide(&svs("|AppMag = 20|ScanScope ID = SS1|MPP = 0.4990|Date = 00000000"));
    assert_eq!(slide.info.format, "aperio");
    assert_eq!(sizes(&slide), [(128, 64), (64, 32)]);
    assert_eq!(mpp(&slide), Some((0.499, 0.499)));
    assert_eq!(slide.info.properties["aperio.ScanScope ID"], "SS1");
    assert_eq!(slide.info.associated, ["label", "macro", "thumbnail"]);
    let images: Vec<_> = slide.associated.values().map(|image| image.as_ref().unwrap()).collect();
    assert_eq!(images.iter().map(|image| image.size.width).collect::<Vec<_>>(), [11, 30, 40]);
    assert_eq!((images[0].tile, images[0].grid), (Size::new(11, 8), Size::new(1, 2)));
    let keys: std::collections::HashSet<_> =
        images.into_iter().chain(&slide.levels).map(|image| image.key(0)).collect();
    assert_eq!(keys.len(), 5);
    assert_eq!(slide.info.warnings, [""; 0]);
}

#[test]
fn a_label_in_second_place_is_not_the_thumbnail() {
    let label = Image::stripped(11, 12).text(DESCRIPTION, "Aperio Image Library v12\r\nlabel 11x12");
    assert_eq!(slide(&[svs("").remove(0), label]).info.associated, ["label"]);
}

#[test]
fn the_scale_is_never_guessed() {
    assert_eq!(mpp(&slide(&svs(""))), None);
    let comma = slide(&svs("|MPP = 0,25"));
    assert_eq!(mpp(&comma), Some((0.25, 0.25)));
    assert_warns(&comma, "decimal comma");
    for value in ["0", "-1", "NaN", "fine"] {
        let slide = slide(&svs(&format!("|MPP = {value}")));
        assert_eq!(mpp(&slide), None);
        assert_warns(&slide, "scale is unknown");
    }
}

#[test]
fn empty_tiles_are_absent_at_level_0_and_rebuilt_above_it() {
    let mut images = svs("");
    images[0].tiles[3].clear();
    assert_warns(&slide(&images), "level 1: 1 of 4 tiles lie above a zero-length tile");
    images[2].tiles[1].clear();
    let slide = slide(&images);
    assert!(!slide.levels[0].is_stored(3));
    assert!(Arc::ptr_eq(slide.levels[1].rebuild_from.as_ref().unwrap(), &slide.levels[0]));
    assert_warns(&slide, "level 0: 1 of 16 tiles have zero length");
    assert_warns(&slide, "level 1: 1 of 4 tiles have zero length, and are rebuilt");
}

#[test]
fn compression_33003_is_ycbcr_unless_bio_formats_wrote_it() {
    let image = svs("").remove(0).with(COMPRESSION, &[33003]);
    assert_eq!(slide(std::slice::from_ref(&image)).levels[0].encoding.colour, ColourTag::YCbCr);
    assert_eq!(
        slide(&[image.text(SOFTWARE, "OME Bio-Formats 6.7.0")]).levels[0].encoding.colour,
        ColourTag::Rgb
    );
}

#[test]
fn aperio_label_damaged() {
    let mut images = svs("");
    images[3].tiles.pop();
    let slide = slide(&images);
    assert!(slide.associated["label"].as_ref().unwrap_err().to_string().contains("StripOffsets"));
    assert_warns(&slide, "cannot be read: label");
}

/// The right values are those of OpenSlide 4.0.1.
#[test]
fn the_objective_power_is_written_as_openslide_writes_it() {
    for (stated, right) in [
        ("20", Some("20")),
        ("20.000000", Some("20")),
        ("20,5", Some("20.5")),
        ("1.1", Some("1.1000000000000001")),
        ("0", Some("0")),
        ("40x", None),
        ("nan", None),
    ] {
        let properties = slide(&svs(&format!("|AppMag = {stated}"))).info.properties;
        assert_eq!(properties.get("openslide.objective-power").map(String::as_str), right);
    }
}
