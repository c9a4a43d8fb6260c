//! Files that must not pass for generic TIFF.

use slidegate_tiff::Detected;

use crate::writer::*;
use crate::{open_bytes, refusals, slide, write};

const QPTIFF: &str = r#"<?xml version="1.0"?><PerkinElmer-QPI-ImageDescription/>"#;

fn base() -> Image {
    Image::tiled(64, 32)
}

#[test]
fn other_vendors_are_left_to_openslide() {
    for (name, image) in [
        ("ventana", base().bytes(700, br#"<Metadata><iScan Magnification="40"/></Metadata>"#)),
        ("trestle", base().text(SOFTWARE, "MedScan v3.4")),
        ("huron", base().text(271, "Huron LE")),
        ("argos", base().text(65000, "<Argos.Scan.Metadata/>")),
    ] {
        let found = open_bytes(&write(&[image.with(BITS, &[16])])).unwrap();
        assert!(matches!(found, Detected::Vendor(vendor) if vendor == name), "{name}: {found:?}");
    }
}

#[test]
fn an_ndpi_that_is_not_jpeg_is_left_to_openslide_with_the_reason() {
    let found = open_bytes(&write(&[Image::stripped(64, 32).with(65420, &[1]).with(65421, &[20])])).unwrap();
    assert!(
        matches!(&found, Detected::Variant("hamamatsu", why) if why.to_string().contains("not one JPEG"))
    );
}

#[test]
fn other_formats_are_not_tiff() {
    for bytes in [&b""[..], b"II", b"IIxx and more", b"\x89PNG\r\n\x1a\n"] {
        assert!(matches!(open_bytes(bytes), Ok(Detected::NotTiff)));
    }
}

#[test]
fn a_brightfield_qptiff_is_read() {
    assert_eq!(slide(&[base().text(DESCRIPTION, QPTIFF)]).info.format, "qptiff");
}

refusals! {
    qptiff_channels_several:
        [base().text(DESCRIPTION, QPTIFF).with(SAMPLES, &[1]).with(PHOTOMETRIC, &[1])] => Unsupported, "multi-channel QPTIFF";
    imagej_images_several: [base().text(DESCRIPTION, "ImageJ=1.54\nimages=12\nslices=12")] => Unsupported, "ImageJ stack";
    ndpi_without_a_magnification: [Image::stripped(64, 32).with(65420, &[1])] => Malformed, "65421";
    ndpi_with_only_a_macro: [Image::stripped(64, 32).with(65420, &[1]).with(65421, &[0])] => Malformed, "no image of the specimen";
    leica_namespace_unknown: [base().text(DESCRIPTION, r#"<scn xmlns="urn:later"/>"#)] => Unsupported, "Leica SCN";
}
