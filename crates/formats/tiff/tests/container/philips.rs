//! Philips TIFF.

use base64::prelude::*;
use slidegate_core::Size;

use crate::writer::*;
use crate::{assert_warns, mpp, refusals, sizes, slide};

const SPACINGS: [&str; 3] = ["0.0005 0.00025", "0.001001 0.000501", "0.002 0.001"];

fn attribute(name: &str, value: &str) -> String {
    format!(r#"<Attribute Name="{name}">{value}</Attribute>"#)
}

fn array(name: &str, objects: &[String]) -> String {
    let objects: String = objects.iter().map(|object| format!("<DataObject>{object}</DataObject>")).collect();
    attribute(name, &format!("<Array>{objects}</Array>"))
}

fn philips(spacings: &[&str], label: &str, scans: usize) -> Vec<Image> {
    derived("", spacings, label, scans)
}

fn derived(derivation: &str, spacings: &[&str], label: &str, scans: usize) -> Vec<Image> {
    let spacing = |pair: &&str| {
        attribute("DICOM_PIXEL_SPACING", &format!("&quot;{}&quot;", pair.replace(' ', "&quot; &quot;")))
    };
    let levels: Vec<_> = spacings.iter().map(spacing).collect();
    let scan = attribute("PIM_DP_IMAGE_TYPE", "WSI")
        + &attribute("DICOM_DERIVATION_DESCRIPTION", derivation)
        + &levels[0]
        + &array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", &levels);
    let mut images = vec![scan; scans];
    images.push(attribute("PIM_DP_IMAGE_TYPE", "LABELIMAGE") + &attribute("PIM_DP_IMAGE_DATA", label));
    let xml = format!(
        r#"<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">{}{}</DataObject>"#,
        attribute("DICOM_MANUFACTURER", "PHILIPS"),
        array("PIM_DP_SCANNED_IMAGES", &images)
    );
    vec![
        Image::tiled(160, 80).text(SOFTWARE, "Philips DP v1.0").text(DESCRIPTION, &xml),
        Image::tiled(96, 48).reduced(),
        Image::tiled(64, 32).reduced(),
        Image::stripped(30, 10).text(DESCRIPTION, "Macro -offset=(0,0)"),
    ]
}

fn label() -> Vec<u8> {
    let mut jpeg = Vec::new();
    jpeg_encoder::Encoder::new(&mut jpeg, 80)
        .encode(&[90; 24 * 10 * 3], 24, 10, jpeg_encoder::ColorType::Rgb)
        .unwrap();
    jpeg
}

pub fn sample() -> Vec<Image> {
    let mut text = BASE64_STANDARD.encode(label());
    text.insert(40, '\n');
    philips(&SPACINGS, &text, 1)
}

#[test]
fn sizes_come_from_the_spacings_and_leave_out_the_padding() {
    let mut images = sample();
    images[1].tiles[0].clear();
    let slide = slide(&images);
    assert_eq!(slide.info.format, "philips");
    assert_eq!(sizes(&slide), [(160, 80), (80, 40), (40, 20)]);
    assert_eq!(slide.info.levels[1].downsample, 2.0);
    assert_eq!(slide.levels[2].grid, Size::new(2, 2));
    assert_eq!(mpp(&slide), Some((0.25, 0.5)));
    assert!(!slide.levels[1].is_stored(0) && slide.levels[1].rebuild_from.is_none());
    assert_eq!(slide.info.warnings, [""; 0]);
}

#[test]
fn associated_images_come_from_the_xml_or_a_directory() {
    let slide = slide(&sample());
    let embedded = slide.associated["label"].as_ref().unwrap();
    assert_eq!((embedded.size, embedded.read(0, 0).unwrap()), (Size::new(24, 10), label()));
    assert_eq!(slide.associated["macro"].as_ref().unwrap().size, Size::new(30, 10));
}

#[test]
fn properties_are_flattened_and_hold_no_picture() {
    let properties = slide(&sample()).info.properties;
    assert_eq!(properties["philips.DICOM_MANUFACTURER"], "PHILIPS");
    let key = "philips.PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE[2].DICOM_PIXEL_SPACING";
    assert_eq!(properties[key], r#""0.002" "0.001""#);
    assert!(properties.values().all(|value| !value.contains("/9j/")));
}

#[test]
fn philips_label_not_base64() {
    assert_warns(&slide(&philips(&SPACINGS, "!!!", 1)), "label: PIM_DP_IMAGE_DATA is not Base64");
}

fn described(xml: &str) -> [Image; 1] {
    [sample().remove(0).text(DESCRIPTION, &format!(r#"<DataObject ObjectType="DPUfsImport">{xml}"#))]
}

refusals! {
    philips_spacing_missing: philips(&SPACINGS[..2], "", 1) => Malformed, "level 2 has no valid DICOM_PIXEL_SPACING";
    philips_spacing_repeated: philips(&[SPACINGS[0]; 3], "", 1) => Malformed, "level 1 is not coarser";
    philips_scans_several: philips(&SPACINGS, "", 2) => Unsupported, "2 scanned regions";
    philips_scans_none: philips(&SPACINGS, "", 0) => Malformed, "type WSI";
    philips_software_missing: [sample().remove(0).without(SOFTWARE)] => Unsupported, "lacks its Software tag";
    philips_xml_cut_short: described("<Attribute>") => Malformed, "truncated";
    philips_xml_deep: described(&"<a>".repeat(100_000)) => Limit, "nesting depth";
    philips_xml_wide: described(&"<a/>".repeat(1 << 20)) => Limit, "number of XML elements";
    philips_level_lost:
        philips(&[SPACINGS[0], SPACINGS[1]], "", 1).into_iter().enumerate()
            .map(|(index, image)| if index == 1 { Image::tiled(32, 16).reduced() } else { image })
            .collect::<Vec<_>>()
        => Malformed, "makes it 80 x 40, but its directory holds 32 x 16";
    philips_xml_entity: described("&unknown;</DataObject>") => Malformed, "Philips XML: at byte";
}

#[test]
fn the_objective_power_is_the_first_level_of_the_export() {
    for (derivation, right) in [
        ("tiff-useBigTIFF=1-useRgb=0-levels=40,20,10-q80", Some(40.0)),
        ("tiff-levels=10003,10002-q80", None),
        ("tiff-sourceFilename=a-levels=20,10", None),
    ] {
        assert_eq!(slide(&derived(derivation, &SPACINGS, "", 1)).info.objective_power(), right);
    }
}
