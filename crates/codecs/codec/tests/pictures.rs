//! Zstandard, WebP, PNG, JPEG-LS, JPEG XL and libvips' JPEG 2000, on streams from other encoders, whole and damaged.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate_codec::{Interpolation, Turn, View, decode_tile, single_tile, with_tile};
use slidegate_core::{Alpha, ColourTag, Compression, Encoding, Rect, Result, Size, Stats, TiledImage};

struct Case {
    name: String,
    compression: Compression,
    size: Size,
    components: usize,
    samples: Vec<u8>,
    tolerance: u8,
    stream: Vec<u8>,
}

/// A rough picture has slopes, noise, and flat areas with and without specks.
fn sample(x: u32, y: u32, component: u32, rough: bool) -> u8 {
    let noise = (x * x * 7 + y * y * 13 + x * y * 31 + component * 101) % 256;
    let kinds = [40 + 50 * component + x + y / 2, noise, 255, 30 * component + noise / 250];
    kinds[if rough { (x / 9 + y / 5) as usize % 4 } else { 0 }] as u8
}

fn picture(size: Size, components: usize, rough: bool) -> Vec<u8> {
    let places = (0..size.height).flat_map(|y| (0..size.width).map(move |x| (x, y)));
    places.flat_map(|(x, y)| (0..components as u32).map(move |index| sample(x, y, index, rough))).collect()
}

/// The files that `streams/make.py` wrote. A name gives the width, height, components, texture and tolerance.
fn stored() -> Vec<Case> {
    let mut cases = Vec::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/streams")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        let compression = match name.rsplit('.').next() {
            Some("jls") => Compression::JpegLs,
            Some("jxl") => Compression::JpegXl,
            Some("webp") => Compression::WebP,
            Some("j2k") => Compression::Jpeg2000,
            _ => continue,
        };
        let words: Vec<_> = name.split('-').collect();
        let [width, height, components, tolerance] = [0, 1, 2, 4].map(|at| words[at].parse::<u8>().unwrap());
        let (size, components) = (Size::new(width.into(), height.into()), components.into());
        let (samples, stream) =
            (picture(size, components, words[3] == "rough"), std::fs::read(&path).unwrap());
        cases.push(Case { name, compression, size, components, samples, tolerance, stream });
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    assert_eq!(cases.len(), 21);
    cases
}

fn encoded(seed: u64) -> Case {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (size, components) =
        (Size::new(rng.random_range(1..70), rng.random_range(1..70)), rng.random_range(3..=4));
    let (samples, mut stream) = (picture(size, components, true), Vec::new());
    let compression = [Compression::Zstd, Compression::WebP, Compression::Png][seed as usize % 3];
    match compression {
        Compression::Zstd => {
            let compress =
                |part| ruzstd::encoding::compress_to_vec(part, ruzstd::encoding::CompressionLevel::Fastest);
            stream = samples.chunks(rng.random_range(1000..9000)).flat_map(compress).collect();
        }
        Compression::WebP => {
            let kind =
                if components == 3 { image_webp::ColorType::Rgb8 } else { image_webp::ColorType::Rgba8 };
            image_webp::WebPEncoder::new(&mut stream)
                .encode(&samples, size.width, size.height, kind)
                .unwrap();
        }
        _ => {
            let mut encoder = png::Encoder::new(&mut stream, size.width, size.height);
            encoder.set_color(if components == 3 { png::ColorType::Rgb } else { png::ColorType::Rgba });
            let repeats = rng.random_range(1..=2);
            encoder.set_depth(if repeats == 1 { png::BitDepth::Eight } else { png::BitDepth::Sixteen });
            let stored: Vec<_> = samples.iter().flat_map(|&sample| vec![sample; repeats]).collect();
            encoder.write_header().unwrap().write_image_data(&stored).unwrap();
        }
    }
    Case {
        name: format!("{compression:?} {seed}"),
        compression,
        size,
        components,
        samples,
        tolerance: 0,
        stream,
    }
}

impl Case {
    fn encoding(&self, compression: Compression) -> Encoding {
        let colour = if self.components == 1 { ColourTag::Grey } else { ColourTag::Rgb };
        let alpha = if self.components == 4 { Alpha::Straight } else { Alpha::None };
        Encoding { alpha, may_be_libvips: true, ..Encoding::new(compression, colour) }
    }

    /// Reads the first pixel alone.
    fn touch(&self, stream: Vec<u8>) -> Result<()> {
        let image = single_tile(stream, self.size, self.encoding(self.compression));
        with_tile(&image, 0, Rect::whole(Size::new(1, 1)), [0; 3], &mut Stats::default(), |_| ())
    }
}

#[test]
fn streams_give_the_pictures_that_they_were_made_from() {
    for case in stored().into_iter().chain((0..60).map(encoded)) {
        let decode = |bytes: &[u8], compression| {
            let image = single_tile(bytes.to_vec(), case.size, case.encoding(compression));
            decode_tile(&image, 0).unwrap_or_else(|error| panic!("{}: {error}", case.name)).pixels
        };
        let (found, right) =
            (decode(&case.stream, case.compression), decode(&case.samples, Compression::None));
        let error = found.iter().zip(right).map(|(a, b)| a.abs_diff(b)).max().unwrap();
        assert!(error <= case.tolerance, "{} is off by {error}", case.name);
    }
}

#[test]
fn a_stream_that_is_cut_short_or_of_another_size_fails_every_window() {
    for mut case in stored().into_iter().chain((0..12).map(encoded)) {
        for len in [1, case.stream.len() / 2, case.stream.len() * 7 / 8] {
            let error = case.touch(case.stream[..len].to_vec()).expect_err(&case.name);
            assert!(error.is_bad_data(), "{}: {error}", case.name);
        }
        case.size.width += 1;
        assert!(case.touch(case.stream.clone()).is_err(), "{}", case.name);
    }
}

#[test]
fn an_edge_tile_may_be_stored_at_any_size_that_covers_its_visible_part() {
    let is_picture = |case: &Case| case.compression != Compression::Zstd;
    for case in stored().into_iter().chain((0..12).map(encoded)).filter(is_picture) {
        let whole = single_tile(case.stream.clone(), case.size, case.encoding(case.compression));
        let visible = Size::new(case.size.width.div_ceil(2), case.size.height.div_ceil(3));
        let edge = TiledImage { size: visible, tile: Size::new(256, 256), ..whole.clone() };
        let all = decode_tile(&whole, 0).unwrap().pixels;
        let right: Vec<_> =
            Rect::whole(visible).rows(case.size.width).flat_map(|row| &all[row]).copied().collect();
        assert!(decode_tile(&edge, 0).unwrap().pixels == right, "{}", case.name);
    }
}

#[test]
fn mutated_streams_never_panic() {
    let (mut rng, mut refused) = (ChaCha8Rng::seed_from_u64(5), 0);
    for case in stored().into_iter().chain((0..9).map(encoded)) {
        for _ in 0..100 {
            let mut stream = case.stream.clone();
            for _ in 0..rng.random_range(1..4) {
                stream[rng.random_range(0..case.stream.len())] =
                    [0, 0xFF, rng.random()][rng.random_range(0..3)];
            }
            let result = case.touch(stream);
            assert!(
                result.as_ref().err().is_none_or(|error| error.is_bad_data()),
                "{}: {result:?}",
                case.name
            );
            refused += u32::from(result.is_err());
        }
    }
    assert!(refused > 1500, "{refused}");
}

#[test]
fn nearest_takes_the_pixel_under_each_centre() {
    let mut rng = ChaCha8Rng::seed_from_u64(9);
    for _ in 0..50 {
        // With an odd source and an even output, no centre lies on an edge.
        let source = Size::new(2 * rng.random_range(0..40) + 1, 2 * rng.random_range(0..40) + 1);
        let output = Size::new(2 * rng.random_range(1..40), 2 * rng.random_range(1..40));
        let classes: Vec<u8> = (0..source.rgb_bytes()).map(|_| 40 * rng.random_range(0..4)).collect();
        let mut found = vec![1; output.rgb_bytes()];
        let view = View { interpolation: Interpolation::Nearest, ..View::whole(source, output) };
        view.resample(&classes, Turn::default(), &mut found);
        for (at, pixel) in (0..).zip(found.chunks(3)) {
            let x = (2 * (at % output.width) + 1) * source.width / (2 * output.width);
            let y = (2 * (at / output.width) + 1) * source.height / (2 * output.height);
            assert_eq!(pixel, &classes[3 * (y * source.width + x) as usize..][..3]);
        }
    }
}
