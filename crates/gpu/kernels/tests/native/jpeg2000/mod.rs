//! JPEG 2000 and HTJ2K against OpenJPEG. The reversible wavelet must give its pixels exactly.

mod streams;

use std::sync::Arc;

use rand::Rng;
use rand::seq::IndexedRandom;
use slidegate_codestream::Parser;
use slidegate_core::{Codec, ColourTag, Compression, Encoding, ErrorKind, Rect, Result, Size, TiledImage};
use slidegate_fixtures::Wavelet;

use crate::rig::{self, assert_agrees, cases, seeded};
use streams::{COD, any_options, block_size, samples};

/// 0 is the graded mapping.
const LANES: [u32; 6] = [0, 1, 3, 8, 16, 32];

fn lanes(case: usize) -> [(&'static str, u32); 1] {
    [("jpeg2000-lanes", LANES[case % LANES.len()])]
}

fn row(tiles: &[Vec<u8>], size: Size, components: usize) -> Arc<TiledImage> {
    let colour = if components == 1 { ColourTag::Grey } else { ColourTag::Rgb };
    rig::row_of(tiles, size, Encoding::new(Compression::Jpeg2000, colour))
}

fn tolerance(options: &Wavelet) -> u8 {
    match (options.reversible, options.chroma) {
        (true, _) => 0,
        (false, [1, 1]) => 1,
        (false, _) => 3,
    }
}

fn any_size(random: &mut impl Rng) -> Size {
    let side = *[6, 30, 70, 140].choose(random).unwrap();
    Size::new(random.random_range(1..side), random.random_range(1..side))
}

/// A window as the CPU routes decode it.
fn on_cpu_route(image: &TiledImage, (tile, part): (u64, Rect)) -> Result<Vec<u8>> {
    let all = Size::new(part.width, part.height);
    slidegate_codec::with_tile(image, tile, part, [255; 3], &mut Default::default(), |planes| {
        let mut pixels = vec![0; all.rgb_bytes()];
        planes.write_rgb(part, &mut pixels, all.width, Rect::whole(all), [255; 3]);
        pixels
    })
}

/// Holds a whole tile to OpenJPEG's pixels, and a window of it to exactly the whole tile's. The CPU routes have
/// their own HTJ2K decoder, so they are held to the same.
fn assert_right(
    name: &str,
    image: &Arc<TiledImage>,
    tuning: &[(&str, u32)],
    tolerance: u8,
    random: &mut impl Rng,
) {
    let on_gpu = |part, tuning| rig::on_gpu(image, &[part], tuning).0.remove(0);
    let (all, parts) = (rig::whole(image, [0])[0], rig::parts(image, [0; 6], random));
    let right = rig::on_cpu(image, all).unwrap();
    let on_gpu = ("native", on_gpu(all, tuning), vec![on_gpu(parts[0], &[])]);
    let on_cpu = parts.iter().map(|&part| on_cpu_route(image, part)).collect();
    for (who, whole, windows) in [on_gpu, ("the CPU", on_cpu_route(image, all), on_cpu)] {
        let whole = whole.unwrap_or_else(|error| panic!("{name}, {who}: {error}"));
        let error = rig::largest_error(&whole, &right);
        assert!(error <= tolerance, "{name}, {who}: off by {error}");
        for (window, (_, part)) in windows.into_iter().zip(&parts) {
            let cut: Vec<_> = part.rows(image.tile.width).flat_map(|row| &whole[row]).copied().collect();
            assert!(window == Ok(cut), "{name}, {who}: {part:?} differs from the whole tile");
        }
    }
}

/// An HT stream that OpenJPEG decodes to its samples, since the encoder sometimes fails.
fn high_throughput(options: &Wavelet, count: usize, swing: i32, random: &mut impl Rng) -> Vec<u8> {
    let attempt = |_| {
        let (components, plain) =
            (samples(options, count, swing, random), Wavelet { transform: false, ..options.clone() });
        let mut stream =
            plain.high_throughput(&components, *[0.0005, 0.004, 0.03].choose(random).unwrap()).ok()?;
        let pixels = slidegate_codec::decode_with_openjpeg(&row(&[stream.clone()], options.size, count), 0)
            .ok()?
            .pixels;
        let error = |at: usize| components[at % 3 % count][at / 3].abs_diff(pixels[at].into());
        let at = streams::find(&stream, COD).start + 4;
        stream[at] = options.transform.into();
        (0..pixels.len()).all(|at| error(at) <= if options.reversible { 0 } else { 40 }).then_some(stream)
    };
    (0..30).find_map(attempt).unwrap_or_else(|| panic!("the HTJ2K encoder cannot write {options:?}"))
}

#[test]
fn every_slide_is_within_its_tolerance_and_its_traffic() {
    let (levels, random) = (rig::levels_in(&[Codec::Jpeg2000, Codec::Htj2k]), &mut seeded(1));
    assert!(levels.len() > 10);
    for (name, image) in levels.iter().filter(|level| !level.1.encoding.planar) {
        let stream = slidegate_codec::survey(image).unwrap().unwrap();
        let tolerance = if stream.lossless { 0 } else { stream.tolerance().largest };
        let tiles = rig::some_tiles(image, 1);
        let stats = assert_agrees(name, image, &rig::whole(image, tiles.clone()), &[], tolerance);
        let (bytes, count) = (stats.bytes, tiles.len() as u64);
        assert_eq!((stats.tiles.gpu, stats.tiles.total(), bytes.host), (count, count, 0), "{name}");
        assert!(bytes.host_to_device < bytes.compressed * 11 / 10 + 8000 * count, "{name}: {bytes:?}");
        assert!(bytes.device_to_host <= 64 * count, "{name}");
        if cases(1) > 1 {
            assert_agrees(name, image, &rig::parts(image, tiles, random), &[], tolerance);
        }
    }
}

#[test]
fn seeded_mq_tiles_of_every_option_agree_with_the_cpu() {
    let random = &mut seeded(2);
    for case in 0..cases(150) {
        let (count, chroma) = *[(1, [1, 1]), (3, [1, 1]), (3, [1, 1]), (3, [2, 1]), (3, [2, 2]), (3, [4, 3])]
            .choose(random)
            .unwrap();
        let attempt = |_| {
            let options = any_options(any_size(random), chroma, random);
            let options = Wavelet { transform: options.transform && count == 3, ..options };
            streams::part_1(&options, count, random).map(|stream| (options, stream))
        };
        let (options, stream) = (0..9).find_map(attempt).unwrap();
        let name = format!("case {case}, {count} of {options:?}");
        assert_right(&name, &row(&[stream], options.size, count), &lanes(case), tolerance(&options), random);
    }
}

#[test]
fn seeded_ht_tiles_agree_with_the_cpu() {
    let random = &mut seeded(3);
    for case in 0..cases(60) {
        let (size, count) = (any_size(random), *[1, 3].choose(random).unwrap());
        let options = Wavelet {
            transform: count == 3 && random.random(),
            reversible: random.random(),
            levels: random.random_range(0..=6).min(size.width.min(size.height).ilog2()),
            block: block_size(128, random),
            ..Wavelet::new(size)
        };
        let image = row(&[high_throughput(&options, count, 128, random)], size, count);
        assert_right(&format!("case {case}, {options:?}"), &image, &lanes(case), tolerance(&options), random);
    }
}

#[test]
fn ht_refinement_passes_agree_with_the_cpu() {
    let (random, mut passes) = (&mut seeded(4), [0; 4]);
    for case in 0..cases(60) {
        let size = Size::new(random.random_range(4..=100), random.random_range(4..=100));
        let options =
            Wavelet { levels: random.random_range(1..=2), reversible: case % 4 != 0, ..Wavelet::new(size) };
        let mut stream = streams::with_refinement(&high_throughput(&options, 1, 50, random), random);
        let style = streams::find(&stream, COD).start + 8;
        stream[style] |= *[0, 8].choose(random).unwrap();
        Parser::default()
            .parse(&stream)
            .unwrap()
            .blocks
            .iter()
            .for_each(|block| passes[usize::from(block.passes)] += 1);
        assert_right(
            &format!("case {case}, {options:?}"),
            &row(&[stream], size, 1),
            &lanes(case),
            tolerance(&options),
            random,
        );
    }
    assert!(passes[1..].iter().all(|&count| count > 50), "{passes:?}");
}

#[test]
fn each_component_may_have_its_own_coding() {
    let random = &mut seeded(5);
    for case in 0..cases(8) {
        let size = Size::new(random.random_range(32..80), random.random_range(32..80));
        let mut attempt = |_| {
            let Wavelet { reversible, levels, block, block_style, precinct, .. } =
                any_options(size, [1, 1], random);
            let options = Wavelet {
                reversible,
                levels,
                block,
                block_style,
                precinct,
                progression: 4,
                ..Wavelet::new(size)
            };
            streams::part_1(&options, 1, random)
        };
        let greys = [0; 3].map(|_| (0..9).find_map(&mut attempt).unwrap());
        assert_right(
            &format!("case {case}"),
            &row(&[streams::joined(&greys, [1, 1])], size, 3),
            &[],
            1,
            random,
        );
    }
}

#[test]
fn ht_chroma_may_be_subsampled() {
    let random = &mut seeded(12);
    for case in 0..cases(12) {
        let size = Size::new(random.random_range(16..140), random.random_range(16..140));
        let (chroma @ [across, down], reversible) = ([[2, 1], [2, 2], [4, 3]][case % 3], case % 2 == 0);
        let small = Size::new(size.width.div_ceil(across.into()), size.height.div_ceil(down.into()));
        let greys = [size, small, small].map(|size| {
            let mut stream =
                high_throughput(&Wavelet { reversible, levels: 2, ..Wavelet::new(size) }, 1, 100, random);
            // With one component, layer and precinct, every progression is the same as CPRL.
            let progression = streams::find(&stream, COD).start + 1;
            stream[progression] = 4;
            stream
        });
        let image = row(&[streams::joined(&greys, chroma)], size, 3);
        assert_right(&format!("case {case}"), &image, &[], if reversible { 0 } else { 3 }, random);
    }
}

#[test]
fn steps_may_be_derived_from_the_first() {
    let (options, random) =
        (Wavelet { reversible: false, ratios: vec![4.0], ..Wavelet::new(Size::new(70, 50)) }, &mut seeded(6));
    let stream = streams::with_derived_steps(&options.part_1(&samples(&options, 3, 60, random)).unwrap());
    assert_right("derived", &row(&[stream], options.size, 3), &[], 1, random);
}

#[test]
fn a_small_window_of_a_512_pixel_tile_uploads_few_of_its_blocks() {
    let (size, random) = (Size::new(512, 512), &mut seeded(7));
    let options = Wavelet { chroma: [2, 1], reversible: false, ratios: vec![14.0], ..Wavelet::new(size) };
    let image = row(&[options.part_1(&samples(&options, 3, 128, random)).unwrap()], size, 3);
    let uploaded = |window| assert_agrees("512", &image, &[(0, window)], &[], 3).bytes.host_to_device;
    assert!(uploaded(Rect { x: 401, y: 3, width: 111, height: 90 }) < uploaded(Rect::whole(size)) / 2);
}

#[test]
fn pixels_depend_neither_on_the_batch_nor_on_the_mapping_nor_on_the_memory() {
    let (size, random) = (Size::new(70, 45), &mut seeded(8));
    let tile = |index: u32| {
        let options = Wavelet {
            levels: index % 5,
            reversible: index % 4 == 1,
            transform: index % 3 == 1,
            ..Wavelet::new(size)
        };
        match index % 3 {
            0 => high_throughput(&options, 3, 128, random),
            _ => Wavelet { ratios: vec![(2 + index % 20) as f32], ..options.clone() }
                .part_1(&samples(&options, 3, 128, random))
                .unwrap(),
        }
    };
    let count = cases(12) as u32;
    let image = row(&(0..count).map(tile).collect::<Vec<_>>(), size, 3);
    let wanted = rig::parts(&image, 0..count.into(), random);
    assert_agrees("mixed", &image, &wanted, &[], 1);
    let alone = rig::on_gpu(&image, &wanted, &[("jpeg2000-mebibytes", 0)]).0;
    for case in 0..LANES.len() {
        assert!(rig::on_gpu(&image, &wanted, &lanes(case)).0 == alone, "{:?}", lanes(case));
    }
}

/// The error of a grey tile whose largest block's bytes are edited.
fn edited(mut stream: Vec<u8>, size: Size, edit: impl FnOnce(&mut [u8])) -> String {
    let mut parser = Parser::default();
    let picture = parser.parse(&stream).unwrap();
    let block = picture.blocks.iter().max_by_key(|block| block.len).unwrap();
    edit(&mut stream[picture.pieces(block).next().unwrap().bytes.clone()]);
    let image = row(&[stream], size, 1);
    let error = rig::on_gpu(&image, &rig::whole(&image, [0]), &[]).0.remove(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
    if error.to_string().contains("HT block") {
        let on_cpu = slidegate_codec::decode_tile(&image, 0).unwrap_err();
        assert_eq!(on_cpu.to_string(), error.to_string());
    }
    error.to_string()
}

#[test]
fn damage_that_only_the_device_can_see_is_named() {
    let (size, random) = (Size::new(64, 64), &mut seeded(9));
    let options = Wavelet { block_style: 32, ..Wavelet::new(size) };
    let (mq, ht) = (
        options.part_1(&samples(&options, 1, 128, random)).unwrap(),
        high_throughput(&options, 1, 128, random),
    );
    assert!(edited(mq, size, |bytes| bytes[3] ^= 0x55).contains("segmentation symbol"));
    assert!(
        edited(ht.clone(), size, |bytes| bytes[bytes.len() - 1] = 0xFE)
            .contains("wrong length for its suffix")
    );
    let codes =
        |bytes: &mut [u8]| bytes.iter_mut().rev().skip(2).take(40).for_each(|byte| *byte = random.random());
    assert!(edited(ht, size, codes).contains("too large"));
}

#[test]
fn very_wide_ht_blocks_are_left_to_the_next_decoder() {
    let options = Wavelet { levels: 1, block: [256, 16], ..Wavelet::new(Size::new(300, 8)) };
    let image = row(&[high_throughput(&options, 1, 128, &mut seeded(10))], options.size, 1);
    let error = rig::on_gpu(&image, &rig::whole(&image, [0]), &[]).0.remove(0).unwrap_err();
    assert!(
        error.kind() == ErrorKind::CodecUnsupported && error.to_string().contains("128 samples wide"),
        "{error}"
    );
    let all = rig::whole(&image, [0])[0];
    assert!(rig::largest_error(&on_cpu_route(&image, all).unwrap(), &rig::on_cpu(&image, all).unwrap()) <= 1);
}

/// `SLIDEGATE_TEST_SCALE=25` makes it 10,000 tiles.
#[test]
fn corrupted_tiles_harm_nothing_else() {
    let (random, mut refused, mut changed) = (&mut seeded(11), 0, 0);
    let (batches, tiles) = rig::corrupted_batches();
    for batch in 0..batches {
        let side = if batch % 12 == 11 { 128 } else { 40 };
        let size = Size::new(side - batch as u32 % 4, side - batch as u32 % 7);
        let plain = Wavelet { levels: 2, reversible: random.random(), ..Wavelet::new(size) };
        let (count, good) = match batch % 5 {
            0 => (3, high_throughput(&Wavelet { transform: true, ..plain }, 3, 128, random)),
            1 => (1, streams::with_refinement(&high_throughput(&plain, 1, 50, random), random)),
            2 => (3, plain.part_1(&samples(&plain, 3, 128, random)).unwrap()),
            _ => {
                let attempt = |_| streams::part_1(&any_options(size, [1, 1], random), 3, random);
                (3, (0..9).find_map(attempt).unwrap())
            }
        };
        let start = streams::packets(&good).start;
        let spoil = |index: usize| {
            let mut bytes = good.clone();
            let at = random.random_range(start..bytes.len() - 2);
            let end = (at + (1 << random.random_range(0..10))).min(bytes.len() - 2);
            match random.random_range(0..7) {
                _ if index.is_multiple_of(11) => {}
                0 => bytes[at] ^= 1 << random.random_range(0..8),
                1 => random.fill(&mut bytes[at..end]),
                2 => bytes[at..end].fill(*[0, 0xFF, 0x7F, 0x8F].choose(random).unwrap()),
                3 => bytes.copy_within(end.., at),
                4 => bytes[random.random_range(start..start + 40)] = random.random(),
                5 => {
                    bytes[random.random_range(
                        streams::find(&good, COD).start..streams::find(&good, streams::QCD).end,
                    )] ^= 1 << random.random_range(0..8)
                }
                _ => bytes[random.random_range(2..start)] = random.random(),
            }
            bytes
        };
        let image = row(&(0..tiles).map(spoil).collect::<Vec<_>>(), size, count);
        let mut wanted = rig::parts(&image, 0..tiles as u64, random);
        wanted.iter_mut().filter(|part| part.0 % 11 < 6).for_each(|part| part.1 = Rect::whole(size));
        let (found, right) = (
            rig::on_gpu(&image, &wanted, &lanes(batch)).0,
            rig::on_gpu(&image, &wanted[..1], &[]).0.remove(0),
        );
        assert!(
            right.is_ok() && found.iter().step_by(11).all(|tile| *tile == right),
            "batch {batch} harmed a good tile"
        );
        refused += found.iter().filter(|tile| tile.is_err()).count();
        changed += found
            .iter()
            .zip(&wanted)
            .filter(|(tile, part)| part.0 % 11 < 6 && tile.is_ok() && **tile != right)
            .count();
    }
    // The format has no checksum, so much damage reaches the kernels and still decodes.
    assert!(
        refused > batches * tiles * 8 / 45 && changed > batches * tiles * 2 / 45,
        "{refused} were refused, and {changed} changed"
    );
}
