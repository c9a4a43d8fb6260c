//! The XML of a Leica SCN file, and the canvas that it gives.

use slidegate_core::{Container, Part, Plane, Rect};
use slidegate_tiff::Detected;

use crate::writer::*;
use crate::{open_bytes, refusals, sizes, slide, write};

/// An image whose view is `[x, y, width, height]` in microns, with a level of 64 x 32 pixels in each of `directories`.
fn image(view: [i64; 4], light: &str, directories: &[usize]) -> String {
    let [x, y, width, height] = view.map(|microns| 1000 * microns);
    let plane = |(z, ifd)| format!(r#"<dimension sizeX="64" sizeY="32" z="{z}" ifd="{ifd}"/>"#);
    format!(
        r#"<image><pixels>{}</pixels><view sizeX="{width}" sizeY="{height}" offsetX="{x}" offsetY="{y}"/>
        <scanSettings><illuminationSettings><illuminationSource>{light}</illuminationSource>
        </illuminationSettings></scanSettings></image>"#,
        directories.iter().enumerate().map(plane).collect::<String>()
    )
}

fn region(x: i64, y: i64, directory: usize) -> String {
    image([x, y, 32, 16], "brightfield", &[directory])
}

/// A slide of 100 x 50 microns, with three directories.
fn scn(content: &[String]) -> [Image; 3] {
    let xml = format!(
        r#"<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
        <collection sizeX="100000" sizeY="50000">{}</collection></scn>"#,
        content.concat()
    );
    [Image::tiled(64, 32).text(DESCRIPTION, &xml), Image::tiled(64, 32), Image::tiled(64, 32)]
}

fn places(slide: &Container) -> Vec<Rect> {
    slide.levels[0].areas.iter().map(|area| area.place).collect()
}

#[test]
fn regions_lie_on_the_glass_and_are_clipped_to_it() {
    let overview = image([0, 0, 100, 50], "brightfield", &[0]);
    let slide = slide(&scn(&[
        "<barcode>U2xpZGUgNw==</barcode>".into(),
        overview,
        region(5, 10, 1),
        region(80, 4, 2),
    ]));
    assert_eq!((sizes(&slide), &slide.info.associated[..]), (vec![(200, 100)], &["macro".to_owned()][..]));
    assert_eq!(
        places(&slide),
        [Rect { x: 10, y: 20, width: 64, height: 32 }, Rect { x: 160, y: 8, width: 40, height: 32 }]
    );
    let property = |name: &str| &*slide.info.properties[name];
    assert_eq!(
        ["leica.barcode", "openslide.bounds-y", "openslide.bounds-width"].map(property),
        ["Slide 7", "8", "214"]
    );
}

#[test]
fn a_fluorescence_region_beside_a_brightfield_one_is_left_out_with_a_warning() {
    let slide = slide(&scn(&[image([1, 1, 32, 16], "fluorescence", &[0]), region(5, 10, 1)]));
    assert_eq!(places(&slide).len(), 1);
    assert!(slide.info.warnings[0].contains("not brightfield"), "{:?}", slide.info.warnings);
}

#[test]
fn each_focal_plane_has_its_own_tiles() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, write(&scn(&[image([5, 10, 32, 16], "brightfield", &[1, 2])]))).unwrap();
    let first_tile =
        |focal| match slidegate_tiff::open_part(file.path(), Part::from(Plane { focal, optical_path: 0 }))
            .unwrap()
        {
            Detected::Slide(slide) => (slide.levels[0].extent(0, 0).unwrap().offset, slide.levels[0].key(0)),
            other => panic!("{other:?}"),
        };
    let [first, second] = [0, 1].map(first_tile);
    assert!(first.0 != second.0 && first.1 != second.1);
}

#[test]
fn variants_are_left_to_openslide_with_the_reason() {
    for (content, words) in [
        (vec![image([1, 1, 32, 16], "fluorescence", &[1])], "no brightfield region"),
        (vec![region(5, 10, 1), image([50, 10, 40, 20], "brightfield", &[2])], "differ in their scale"),
        (vec![region(-5, 10, 1)], "starts outside"),
    ] {
        let found = open_bytes(&write(&scn(&content))).unwrap();
        assert!(
            matches!(&found, Detected::Variant("leica", why) if why.to_string().contains(words)),
            "{found:?}"
        );
    }
}

refusals! {
    directory_missing: scn(&[region(5, 10, 3)]) => Malformed, "names directory 3, but the file has 3";
    view_empty: scn(&[image([5, 10, 0, 16], "brightfield", &[1])]) => Malformed, "no size";
    view_missing: scn(&["<image/>".into()]) => Malformed, "has no view";
    regions_too_many: scn(&vec![region(5, 10, 1); 1025]) => Limit, "scanned regions";
}
