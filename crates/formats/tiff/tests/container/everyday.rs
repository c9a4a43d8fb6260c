//! Files as common tools write them. Each kind is tried in many sizes, tile sizes, levels and layouts.

use std::io::Write;

use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use rand::Rng;
use slidegate_core::{ErrorKind, Part, Plane, Stats};

use crate::ome::{described, series};
use crate::pictures::{Case, cases, error, image, plain};
use crate::writer::*;
use crate::{assert_warns, mpp, sizes};

fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn jpeg(pixels: &[u8], width: u32, height: u32, kind: ColorType) -> Vec<u8> {
    let mut stream = Vec::new();
    let mut encoder = Encoder::new(&mut stream, 98);
    encoder.set_sampling_factor(SamplingFactor::F_1_1);
    encoder.encode(pixels, width as u16, height as u16, kind).unwrap();
    stream
}

fn channel(pixels: &[u8], index: usize) -> Vec<u8> {
    pixels[index..].iter().step_by(3).copied().collect()
}

fn with_first(mut images: Vec<Image>, change: impl FnOnce(Image) -> Image) -> Vec<Image> {
    images[0] = change(images[0].clone());
    images
}

fn scanned(images: Vec<Image>, maker: &str) -> Vec<Image> {
    with_first(images, |first| first.text(DESCRIPTION, &format!("{maker} V1|AppMag = 40|MPP = 0.26")))
}

#[test]
fn levels_need_no_mark_and_may_be_in_strips() {
    for mut case in cases(40) {
        let mut images = case.levels(0);
        for level in case.rng.random_range(0..=images.len())..images.len() {
            images[level] = plain(level as u32, case.sizes[level], (0, case.rng.random_range(1..400)));
        }
        images.push(plain(9, (case.sizes[0].0 / 2, case.sizes[0].1 / 3), case.tile));
        let slide = case.open(&images);
        case.assert_levels(&slide, 0);
        assert_warns(&slide, "ignored 1 image");
    }
}

#[test]
fn pixels_are_as_stored_in_every_orientation() {
    for (case, orientation) in cases(16).zip((1..=8).cycle()) {
        let images: Vec<_> =
            case.levels(0).into_iter().map(|level| level.with(274, &[orientation])).collect();
        let slide = case.open(&images);
        case.assert_levels(&slide, 0);
        assert_eq!(slide.info.properties["tiff.Orientation"], orientation.to_string());
        assert_eq!(slide.info.warnings.is_empty(), orientation == 1);
    }
}

#[test]
fn motic_has_aperios_fields() {
    for case in cases(8) {
        let slide = case.open(&scanned(case.levels(0), "Motic"));
        case.assert_levels(&slide, 0);
        assert_eq!((slide.info.format.as_str(), mpp(&slide)), ("motic", Some((0.26, 0.26))));
    }
}

fn z_stack(case: &Case, planes: u32, by_level: bool) -> Vec<Image> {
    let levels = (0..planes).flat_map(|plane| case.levels(10 * plane).into_iter().enumerate());
    let mut images: Vec<_> = levels.collect();
    images.sort_by_key(|(level, _)| if by_level { *level } else { 0 });
    scanned(images.into_iter().map(|(_, image)| image).collect(), "Aperio")
}

#[test]
fn each_plane_of_an_aperio_z_stack_has_its_own_pyramid() {
    for mut case in cases(10) {
        let (planes, by_level) = (case.rng.random_range(2..5), case.rng.random());
        let images = z_stack(&case, planes, by_level);
        let open = |focal| case.open_part(&images, Plane { focal, optical_path: 0 }.into());
        for focal in 0..planes {
            let slide = open(focal).unwrap();
            case.assert_levels(&slide, 10 * focal);
            assert_eq!((slide.info.focal_planes, slide.levels[0].key(0).plane), (planes, focal));
        }
        assert_eq!(open(planes).unwrap_err().kind(), ErrorKind::Request);
    }
}

#[test]
fn only_the_tiles_above_an_aperio_hole_are_rebuilt() {
    for mut case in cases(40) {
        case.sizes = case.sizes.iter().map(|size| (size.0 * 8, size.1 * 8)).collect();
        let levels = case.sizes.iter().map(|&(width, height)| Image::tiled(width.into(), height.into()));
        let mut images = scanned(levels.collect(), "Aperio");
        let (width, height) = case.sizes[0];
        let (column, row) =
            (case.rng.random_range(0..width / 32 - 4), case.rng.random_range(0..height / 16 - 8));
        images[0].tiles[(row * width.div_ceil(32) + column) as usize].clear();
        let slide = case.open(&images);
        for (level, image) in (0..).zip(&slide.levels) {
            let exact = f64::from(width) / f64::from(case.factor.pow(level)) / f64::from(image.size.width);
            let absent: Vec<_> = (0..image.grid.pixels()).filter(|&tile| !image.is_stored(tile)).collect();
            let above = image.tile_at(column / case.factor.pow(level), row / case.factor.pow(level)).unwrap();
            if (exact - 1.0).abs() > 0.01 {
                break;
            }
            assert_eq!((absent, image.rebuild_from.is_some()), (vec![above], level > 0));
        }
    }
}

#[test]
fn unmarked_jpeg_with_chroma_tables_is_ycbcr_except_from_a_scanner() {
    let as_libvips = |pixels: &[u8], width, height| {
        let mut stream = jpeg(pixels, width, height, ColorType::Rgb);
        stream.drain(2..20);
        for (marker, first, step) in [(0xC0, 10, 3), (0xDA, 5, 2)] {
            let at = stream.windows(2).position(|pair| pair == [0xFF, marker]).unwrap();
            (0..3).for_each(|index| stream[at + first + step * index] = index as u8 + 1);
        }
        stream
    };
    for case in cases(10) {
        let images = vec![image(0, case.sizes[0], case.tile, as_libvips).with(COMPRESSION, &[7])];
        let level = &case.open(&images).levels[0];
        assert!(error(level, 0) <= 6);
        assert!(slidegate_codec::survey(level).unwrap().unwrap().warning.unwrap().contains("libvips"));
        assert!(error(&case.open(&scanned(images, "Aperio")).levels[0], 0) > 50);
    }
}

#[test]
fn sixteen_bits_are_scaled_to_eight() {
    for mut case in cases(16) {
        let (predictor, offset) = (case.rng.random(), case.rng.random_range(0..=128));
        let encode = |pixels: &[u8], width: u32, _| {
            let wide: Vec<_> = pixels.iter().map(|&sample| u16::from(sample) * 257 - offset).collect();
            let left = |at: usize| if predictor && at % (3 * width as usize) >= 3 { wide[at - 3] } else { 0 };
            let bytes = if case.layout.big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
            let stored: Vec<_> =
                (0..wide.len()).flat_map(|at| bytes(wide[at].wrapping_sub(left(at)))).collect();
            if predictor { deflate(&stored) } else { stored }
        };
        let level = |(seed, &size)| {
            let level = image(seed, size, case.tile, encode).with(BITS, &[16; 3]);
            if predictor { level.with(COMPRESSION, &[8]).with(317, &[2]) } else { level }
        };
        case.assert_levels(&case.open(&(0..).zip(&case.sizes).map(level).collect::<Vec<_>>()), 0);
    }
}

#[test]
fn a_large_strip_is_decoded_once_or_cut_into_rows() {
    for mut case in cases(3) {
        let size = (case.rng.random_range(1100..1300), case.rng.random_range(1000..1100));
        let strip = (0, case.rng.random_range(400..1200));
        let rows = &case.open(&[plain(0, size, strip)]).levels[0];
        assert_eq!((error(rows, 0), rows.tile.height), (0, 1));
        let packed = image(1, size, strip, |pixels, _, _| deflate(pixels)).with(COMPRESSION, &[8]);
        let (level, mut cost) = (&case.open(&[packed]).levels[0], Stats::default());
        for _ in 0..3 {
            slidegate_codec::decode_tile_over(level, 0, [0; 3], &mut cost).unwrap();
        }
        assert_eq!((error(level, 1), cost.tiles.cpu), (0, 1));
    }
}

#[test]
fn bio_formats_planar_jpeg_is_rgb_under_a_ycbcr_tag() {
    for case in cases(6) {
        let plane = |index| {
            let encode =
                |pixels: &[u8], width, height| jpeg(&channel(pixels, index), width, height, ColorType::Luma);
            image(0, case.sizes[0], case.tile, encode)
        };
        let mut level = plane(0).with(COMPRESSION, &[7]).with(PHOTOMETRIC, &[6]).with(PLANAR, &[2]);
        level.tiles.extend([plane(1).tiles, plane(2).tiles].concat());
        assert!(error(&case.open(&[described(level, &series("", r#"SizeC="3""#, ""))]).levels[0], 0) <= 4);
    }
}

fn three_channels(case: &Case, channels: &str) -> Vec<Image> {
    let pyramid = |index| {
        let grey = |(seed, &size)| {
            let level = image(seed, size, case.tile, |pixels, _, _| channel(pixels, index));
            level.with(SAMPLES, &[1]).with(BITS, &[8]).with(PHOTOMETRIC, &[1])
        };
        let mut levels = (0..).zip(&case.sizes).map(grey);
        let mut base = levels.next().unwrap();
        base.children = levels.collect();
        base
    };
    with_first((0..3).map(pyramid).collect(), |first| described(first, &series("", r#"SizeC="3""#, channels)))
}

#[test]
fn three_grey_channels_are_rgb_unless_they_are_dyes() {
    let listed = r#"<TiffData IFD="2" FirstC="2"/><TiffData IFD="0"/><TiffData IFD="1" FirstC="1"/>"#;
    let named =
        r#"<Channel Name="Red" Color="-16776961"/><Channel Name="Channel 2"/><TiffData PlaneCount="3"/>"#;
    for (case, inside) in cases(12).zip(["", listed, named].into_iter().cycle()) {
        case.assert_levels(&case.open(&three_channels(&case, inside)), 0);
        for dye in [r#"Name="DAPI""#, r#"Fluor="FITC""#, r#"Color="65535""#] {
            let images = three_channels(&case, &format!("<Channel {dye}/>"));
            assert!(
                case.open_part(&images, Part::default()).unwrap_err().to_string().contains("fluorescence")
            );
        }
    }
}

/// A series for each level, then a small region with the shape of another, then a macro's mask.
fn flat_series(case: &Case) -> Vec<Image> {
    let scale = r#"PhysicalSizeX="0.5" PhysicalSizeY="0.5""#;
    let last = case.sizes[case.sizes.len() - 1];
    let others = [plain(7, (last.0 / 2, last.1 / 2), case.tile), plain(8, (20, 9), (0, 9))];
    let body = series("", scale, "")
        + &series("", "", "").repeat(case.sizes.len() - 1)
        + &series("", scale, "")
        + &series("macro mask image", "", "");
    with_first([case.levels(0), others.to_vec()].concat(), |first| described(first, &body))
}

#[test]
fn ome_series_are_levels_unless_their_scale_makes_them_regions() {
    for case in cases(20) {
        let images = flat_series(&case);
        let open = |series| case.open_part(&images, Part { series, plane: Plane::default() });
        let (first, second) = (open(0).unwrap(), open(1).unwrap());
        case.assert_levels(&first, 0);
        assert_warns(&first, "series 0 of 2");
        assert_eq!((sizes(&second).len(), error(&second.levels[0], 7), second.info.series), (1, 0, 2));
        assert_ne!(first.levels[0].key(0).plane, second.levels[0].key(0).plane);
        assert_eq!(open(2).unwrap_err().kind(), ErrorKind::Request);
    }
}

fn qptiff(case: &Case) -> Vec<Image> {
    let typed = |image: Image, kind: &str| {
        let root = "PerkinElmer-QPI-ImageDescription";
        image.text(DESCRIPTION, &format!("<{root}><ImageType>{kind}</ImageType></{root}>"))
    };
    let mut images = vec![typed(case.levels(0).remove(0), "FullResolution")];
    images.push(typed(plain(9, case.sizes[1], (0, 8)), "Thumbnail"));
    for (seed, &size) in (0..).zip(&case.sizes).skip(1) {
        images.push(typed(
            plain(seed, size, if size.0 < 60 { (0, 50) } else { case.tile }),
            "ReducedResolution",
        ));
    }
    images.extend(["Overview", "Label"].map(|kind| typed(plain(8, (20, 30), (0, 30)), kind)));
    images
}

#[test]
fn a_qptiff_names_its_images() {
    for case in cases(12) {
        let slide = case.open(&qptiff(&case));
        case.assert_levels(&slide, 0);
        assert_eq!(slide.info.associated, ["label", "macro", "thumbnail"]);
    }
}

/// Small files of these kinds, to mutate.
pub fn samples() -> Vec<Vec<Image>> {
    let case = Case { sizes: vec![(16, 12), (8, 6)], tile: (16, 16), ..cases(1).next().unwrap() };
    vec![z_stack(&case, 2, false), three_channels(&case, ""), flat_series(&case), qptiff(&case)]
}

#[test]
fn jpeg_2000_may_be_libvips_only_with_its_code_three_samples_and_no_software() {
    for case in cases(8) {
        let may_be = |image: Image| case.open(&[image]).levels[0].encoding.may_be_libvips;
        let image = case.levels(0).remove(0).with(COMPRESSION, &[33004]);
        assert!(may_be(image.clone()) && !may_be(image.clone().with(COMPRESSION, &[34712])));
        assert!(!may_be(image.clone().text(SOFTWARE, "tifffile.py")));
        assert!(!may_be(image.with(SAMPLES, &[4]).with(338, &[2])));
    }
}
