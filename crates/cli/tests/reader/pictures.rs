//! Plain pictures, in the forms that editors and viewers save them in.

use std::path::Path;

use png::{BitDepth, ColorType};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Options, Reader, Region, RgbImage, Size};

use crate::common::{fixture, open, scatter};
use crate::{crop, whole};

const PALETTE: [[u8; 3]; 3] = [[0, 0, 0], [200, 30, 90], [10, 250, 128]];

/// A random pixel's stored bytes, and the colour that it shows over white.
fn pixel(colour: ColorType, depth: BitDepth, random: &mut impl Rng) -> (Vec<u8>, [u8; 3]) {
    let rgb @ [grey, ..]: [u8; 3] = random.random();
    let opacity = 255 * u8::from(random.random::<bool>());
    let over_white = |shown| if opacity == 0 { [255; 3] } else { shown };
    let (samples, shown) = match colour {
        ColorType::Grayscale => (vec![grey], [grey; 3]),
        ColorType::GrayscaleAlpha => (vec![grey, opacity], over_white([grey; 3])),
        ColorType::Indexed => (vec![grey % 3], PALETTE[usize::from(grey % 3)]),
        ColorType::Rgb => (rgb.to_vec(), rgb),
        ColorType::Rgba => ([&rgb[..], &[opacity]].concat(), over_white(rgb)),
    };
    (samples.into_iter().flat_map(|sample| vec![sample; depth as usize / 8]).collect(), shown)
}

fn write_png(path: &Path, size: Size, colour: ColorType, depth: BitDepth, random: &mut impl Rng) -> RgbImage {
    let (stored, shown): (Vec<_>, Vec<_>) = (0..size.pixels()).map(|_| pixel(colour, depth, random)).unzip();
    let mut encoder = png::Encoder::new(std::fs::File::create(path).unwrap(), size.width, size.height);
    encoder.set_color(colour);
    encoder.set_depth(depth);
    if colour == ColorType::Indexed {
        encoder.set_palette(PALETTE.as_flattened());
    }
    encoder.write_header().unwrap().write_image_data(&stored.concat()).unwrap();
    RgbImage { size, pixels: shown.concat() }
}

#[test]
fn a_png_of_any_colour_type_and_name_is_one_level_with_no_scale() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut ChaCha8Rng::seed_from_u64(1));
    let eight_bits = [
        ColorType::Grayscale,
        ColorType::GrayscaleAlpha,
        ColorType::Indexed,
        ColorType::Rgb,
        ColorType::Rgba,
    ];
    let kinds = eight_bits.map(|colour| (colour, BitDepth::Eight)).into_iter();
    let kinds = kinds.chain([ColorType::Rgb, ColorType::Rgba].map(|colour| (colour, BitDepth::Sixteen)));
    for ((colour, depth), seed) in kinds.cycle().zip(0..21) {
        let path = folder.path().join(format!("{seed}.{}", ["png", "JPG", "tif"][seed as usize % 3]));
        let size = Size::new(random.random_range(1..120), random.random_range(1..120));
        let (right, slide) = (write_png(&path, size, colour, depth, random), open(&path, Options::default()));
        let info = slide.info();
        assert_eq!((info.format.as_str(), info.levels.len(), info.mpp), ("image", 1, None));
        assert!(whole(&slide, 0) == right, "{colour:?} in {depth:?} bits");
        for region in scatter(&slide, 4, seed) {
            assert!(
                slide.read(&[region]).unwrap().pixels == crop(&right, &region),
                "{colour:?} at {region:?}"
            );
        }
    }
}

#[test]
fn a_large_picture_is_decoded_once_for_all_its_patches() {
    let (file, random) = (tempfile::NamedTempFile::new().unwrap(), &mut ChaCha8Rng::seed_from_u64(2));
    let right = write_png(file.path(), Size::new(1200, 900), ColorType::Indexed, BitDepth::Eight, random);
    let (slide, mut decoded) = (open(file.path(), Options::default()), 0);
    for region in [(0, 0), (1100, 850), (500, 20)].map(|(x, y)| Region::new(0, x, y, 128, 128)) {
        let batch = slide.read(&[region]).unwrap();
        assert!(batch.pixels == crop(&right, &region), "{region:?}");
        decoded += batch.outcome.stats.tiles.cpu;
    }
    assert_eq!(decoded, 1);
}

#[test]
fn a_picture_that_is_cut_short_or_holds_16_bit_grey_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let refusal = || {
        let slide = Reader::new(Options::default()).open(file.path());
        slide.and_then(|slide| slide.read(&[Region::new(0, 0, 0, 1, 1)])?.outcome.check()).unwrap_err()
    };
    for name in ["image-png", "image-jpeg"] {
        let bytes = std::fs::read(fixture(name).path).unwrap();
        for len in [12, bytes.len() / 2, bytes.len() - 20] {
            std::fs::write(&file, &bytes[..len]).unwrap();
            assert!(refusal().is_bad_data(), "{len} bytes of {name}");
        }
    }
    let random = &mut ChaCha8Rng::seed_from_u64(3);
    write_png(file.path(), Size::new(9, 9), ColorType::Grayscale, BitDepth::Sixteen, random);
    assert!(refusal().to_string().contains("fluorescence"));
}
