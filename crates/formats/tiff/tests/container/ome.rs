//! OME-TIFF.

use slidegate_core::ColourTag;

use crate::writer::*;
use crate::{assert_warns, mpp, refusals, sizes, slide};

pub fn series(name: &str, pixels: &str, inside: &str) -> String {
    format!(r#"<Image Name="{name}"><Pixels {pixels}>{inside}</Pixels></Image>"#)
}

pub fn described(image: Image, body: &str) -> Image {
    let head = r#"<?xml version="1.0"?><!-- OME-XML --><OME Creator="OME Bio-Formats 7" UUID="urn:uuid:1">"#;
    image.text(DESCRIPTION, &format!("{head}{body}</OME>"))
}

fn ome(pixels: &str) -> Image {
    described(Image::tiled(128, 64), &series("scan", pixels, ""))
}

pub fn sample() -> Vec<Image> {
    let body = series("label image", r#"SizeC="3""#, r#"<TiffData IFD="0"/>"#)
        + &series(
            "",
            r#"SizeC="3" SizeX="128" SizeY="64""#,
            r#"<TiffData IFD="1"><UUID>urn:uuid:1</UUID></TiffData>"#,
        )
        + &series("Overview", "", r#"<TiffData IFD="2"/>"#);
    let mut scan = Image::tiled(128, 64).with(COMPRESSION, &[33003]);
    scan.children = vec![Image::tiled(64, 32).with(COMPRESSION, &[33003]), Image::stripped(32, 16)];
    vec![described(Image::stripped(9, 9), &body), scan, Image::tiled(40, 10)]
}

#[test]
fn series_are_found_by_their_tiff_data() {
    let slide = slide(&sample());
    assert_eq!(slide.info.format, "ome-tiff");
    assert_eq!(sizes(&slide), [(128, 64), (64, 32), (32, 16)]);
    assert_eq!(slide.levels[1].encoding.colour, ColourTag::Rgb);
    assert_eq!(slide.associated["label"].as_ref().unwrap().size.width, 9);
    assert_eq!(slide.associated["macro"].as_ref().unwrap().size.width, 40);
    assert_eq!(slide.info.warnings, [""; 0]);
}

#[test]
fn a_grey_pyramid_may_lie_in_the_main_chain() {
    let grey = |image: Image| image.with(PHOTOMETRIC, &[1]).with(SAMPLES, &[1]).with(BITS, &[8]);
    let slide = slide(&[grey(ome(r#"SizeC="1""#)), grey(Image::tiled(64, 32).reduced())]);
    assert_eq!(sizes(&slide), [(128, 64), (64, 32)]);
    assert_eq!(slide.levels[0].encoding.colour, ColourTag::Grey);
}

#[test]
fn physical_sizes_are_converted_to_microns() {
    for (unit, x) in [("µm", "0.25"), ("&#181;m", "0.25"), ("nm", "250"), ("mm", "0.00025"), ("Å", "2500")]
    {
        let image = ome(&format!(r#"PhysicalSizeX="{x}" PhysicalSizeXUnit="{unit}" PhysicalSizeY="0.5""#));
        assert_eq!(mpp(&slide(&[image])), Some((0.25, 0.5)), "{unit}");
    }
    assert_eq!(mpp(&slide(&[ome("")])), None);
    for pixels in [r#"PhysicalSizeX="1""#, r#"PhysicalSizeX="1" PhysicalSizeY="1" PhysicalSizeYUnit="pixel""#]
    {
        let slide = slide(&[ome(pixels)]);
        assert_eq!(mpp(&slide), None);
        assert_warns(&slide, "scale is unknown");
    }
}

fn body(body: &str) -> [Image; 1] {
    [described(Image::tiled(128, 64), body)]
}

refusals! {
    ome_pixels_z_stack: [ome(r#"SizeZ="5""#)] => Unsupported, "5 focal planes";
    ome_pixels_time_series: [ome(r#"SizeT="2""#)] => Unsupported, "2 time points";
    ome_pixels_channels_apart:
        [ome(r#"SizeC="4""#).with(SAMPLES, &[1]).with(PHOTOMETRIC, &[1])] => Unsupported, "multi-channel";
    ome_pixels_signed: [ome(r#"Type="int8""#)] => Unsupported, "signed";
    ome_pixels_other_size: [ome(r#"SizeX="99""#)] => Malformed, "99 x 64";
    ome_pixels_not_a_number: [ome(r#"SizeZ="many""#)] => Malformed, "SizeZ";
    ome_planes_undeclared: [ome(""), Image::tiled(128, 64)] => Unsupported, "multi-plane";
    ome_series_none: body("") => Malformed, "no main Image";
    ome_metadata_in_companion: body("<BinaryOnly/>") => Unsupported, "companion file";
    ome_data_in_another_file:
        body(&series("a", "", "<TiffData><UUID>urn:uuid:2</UUID></TiffData>")) => Unsupported, "multi-file";
    ome_data_past_the_chain: body(&series("a", "", r#"<TiffData IFD="7"/>"#)) => Malformed, "directory 7";
}
