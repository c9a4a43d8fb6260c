//! JPEG, which must equal the CPU's pixels exactly.

use std::sync::Arc;

use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use rand::Rng;
use rand::seq::IndexedRandom;
use slidegate_codec::JpegScan;
use slidegate_core::{Codec, ColourTag, Compression, Encoding, ErrorKind, Size, TiledImage};

use crate::rig::{self, assert_agrees, cases, seeded};

const SAMPLINGS: [SamplingFactor; 4] = {
    use SamplingFactor::*;
    [F_1_1, F_2_1, F_2_2, F_1_2]
};

#[derive(Clone, Copy, Debug)]
struct Recipe {
    size: Size,
    /// `None` is grey.
    sampling: Option<SamplingFactor>,
    quality: u8,
    restart_interval: u16,
    /// The amplitude of the noise on a smooth picture.
    noise: u8,
}

const TISSUE: Recipe = Recipe {
    size: Size::new(96, 64),
    sampling: Some(SamplingFactor::F_2_2),
    quality: 85,
    restart_interval: 0,
    noise: 60,
};

impl Recipe {
    fn encode_with(self, random: &mut impl Rng, adjust: impl FnOnce(&mut Encoder<&mut Vec<u8>>)) -> Vec<u8> {
        let (depth, layout) =
            if self.sampling.is_some() { (3, ColorType::Rgb) } else { (1, ColorType::Luma) };
        let slopes: [[u32; 3]; 3] = random.random();
        let sample = |at: u32| {
            let ([base, across, down], pixel) = (slopes[(at % depth) as usize], at / depth);
            let ramp =
                base % 256 + pixel % self.size.width * (across % 3) + pixel / self.size.width * (down % 3);
            (ramp as u8).wrapping_add(random.random_range(0..=self.noise))
        };
        let pixels: Vec<_> = (0..self.size.pixels() as u32 * depth).map(sample).collect();
        let mut bytes = Vec::new();
        let mut encoder = Encoder::new(&mut bytes, self.quality);
        encoder.set_sampling_factor(self.sampling.unwrap_or(SamplingFactor::F_1_1));
        encoder.set_restart_interval(self.restart_interval);
        adjust(&mut encoder);
        encoder.encode(&pixels, self.size.width as u16, self.size.height as u16, layout).unwrap();
        bytes
    }

    fn encode(self, random: &mut impl Rng) -> Vec<u8> {
        self.encode_with(random, |_| {})
    }

    fn row(self, tiles: &[Vec<u8>]) -> Arc<TiledImage> {
        let colour = if self.sampling.is_some() { ColourTag::YCbCr } else { ColourTag::Grey };
        rig::row_of(tiles, self.size, Encoding::new(Compression::Jpeg, colour))
    }
}

#[test]
fn every_slide_equals_the_cpu() {
    let levels = rig::levels_in(&[Codec::Jpeg]);
    assert!(levels.len() > 30);
    for (name, image) in levels.iter().filter(|level| !level.1.encoding.planar) {
        let tiles = rig::some_tiles(image, 1);
        let stats = assert_agrees(name, image, &rig::whole(image, tiles.clone()), &[], 0);
        let (bytes, count) = (stats.bytes, tiles.len() as u64);
        assert_eq!((stats.tiles.gpu, stats.tiles.total(), bytes.host), (count, count, 0), "{name}");
        assert!(
            bytes.host_to_device < bytes.compressed + 8192 * count && bytes.device_to_host <= 64 * count,
            "{name}"
        );
    }
}

#[test]
fn seeded_tiles_of_every_sampling_size_and_quality_equal_the_cpu() {
    let random = &mut seeded(1);
    for case in 0..cases(45) {
        let side = *[9, 40, 140].choose(random).unwrap();
        let size = Size::new(random.random_range(1..side), random.random_range(1..side));
        let mut recipe = Recipe { size, sampling: SAMPLINGS.get(case % 5).copied(), ..TISSUE };
        let mut tile = |_| {
            recipe.quality =
                *[1, 100, random.random_range(2..100), random.random_range(70..100)].choose(random).unwrap();
            recipe.restart_interval = *[0, 0, 1, random.random_range(2..40)].choose(random).unwrap();
            recipe.noise = *[0, 8, 60, 255].choose(random).unwrap();
            recipe.encode(random)
        };
        let tiles: Vec<_> = (0..4).map(&mut tile).collect();
        let (image, tuning) =
            (recipe.row(&tiles), [("jpeg-threads", *[32, 96, 256, 1024].choose(random).unwrap())]);
        let wanted = [rig::whole(&image, 0..2), rig::parts(&image, 2..4, random)].concat();
        assert_agrees(&format!("case {case}, {recipe:?}"), &image, &wanted, &tuning, 0);
    }
}

/// The encoder does not interleave these, but their units hold the same six blocks as those of 4:2:0.
#[test]
fn a_quarter_of_the_chroma_along_one_axis_equals_the_cpu() {
    for (factors, size) in [(0x41, Size::new(125, 48)), (0x14, Size::new(48, 125))] {
        let mut tile = TISSUE.encode(&mut seeded(8));
        let frame = tile.windows(2).position(|pair| pair == [0xFF, 0xC0]).unwrap();
        (tile[frame + 6], tile[frame + 8], tile[frame + 11]) = (size.height as u8, size.width as u8, factors);
        let image = Recipe { size, ..TISSUE }.row(&[tile.clone(), tile]);
        let wanted = [rig::whole(&image, [0]), rig::parts(&image, [1], &mut seeded(9))].concat();
        assert_agrees("quarter", &image, &wanted, &[], 0);
    }
}

#[test]
fn a_tile_of_hundreds_of_kilobytes_equals_the_cpu() {
    let recipe = Recipe { size: Size::new(504, 400), quality: 100, noise: 255, ..TISSUE };
    let tiles = [recipe.encode(&mut seeded(2))];
    assert!(tiles[0].len() > 300_000);
    let image = recipe.row(&tiles);
    assert_agrees("large", &image, &rig::whole(&image, [0]), &[], 0);
}

#[test]
fn a_large_batch_equals_the_cpu() {
    let (recipe, random) = (Recipe { size: Size::new(24, 24), ..TISSUE }, &mut seeded(3));
    let image = recipe.row(&(0..130).map(|_| recipe.encode(random)).collect::<Vec<_>>());
    assert_agrees("many", &image, &rig::parts(&image, 0..130, random), &[], 0);
}

/// Every code has 12 bits and starts with zeros, so none is in the lookup.
#[test]
fn codes_too_long_for_the_lookup_are_searched_for() {
    let recipe = Recipe { size: Size::new(16, 8), sampling: None, quality: 90, ..TISSUE };
    let plain = recipe.encode(&mut seeded(4));
    let start = JpegScan::parse(&plain).unwrap().start;
    let scan_header = start - 10;
    let table = |class: u8, symbols: [u8; 2]| {
        let mut counts = [0; 16];
        counts[11] = 2;
        [&[0xFF, 0xC4, 0, 21, class << 4], &counts[..], &symbols].concat()
    };
    // Two blocks, each a DC difference of 9, then a coefficient of -12 after one zero, and an end.
    let scan = [0x00, 0x19, 0x00, 0x13, 0x00, 0x00, 0x01, 0x90, 0x01, 0x30, 0x00];
    let tile = [
        &plain[..scan_header],
        &table(0, [0, 4]),
        &table(1, [0, 0x14]),
        &plain[scan_header..start],
        &scan,
        &[0xFF, 0xD9],
    ];
    let image = recipe.row(&[tile.concat()]);
    let wanted = rig::whole(&image, [0]);
    assert_agrees("long codes", &image, &wanted, &[], 0);
    let pixels = rig::on_cpu(&image, wanted[0]).unwrap();
    assert!(pixels[0] != pixels[8 * 3] && pixels[0] != pixels[7 * 16 * 3]);
}

/// Edits the scan of a tile that stands between two good ones, and gives its error, if any.
fn edited(recipe: Recipe, edit: impl FnOnce(&mut Vec<u8>)) -> Option<String> {
    let good = recipe.encode(&mut seeded(5));
    let start = JpegScan::parse(&good).unwrap().start;
    let mut scan = good[start..good.len() - 2].to_vec();
    edit(&mut scan);
    let image = recipe.row(&[good.clone(), [&good[..start], &scan, &[0xFF, 0xD9]].concat(), good]);
    let wanted = rig::whole(&image, 0..3);
    let ([before, found, after], right) =
        (rig::on_gpu(&image, &wanted, &[]).0.try_into().unwrap(), rig::on_cpu(&image, wanted[0]));
    assert!(before == right && after == right && (found.is_err() || found == right));
    assert_eq!(rig::on_cpu(&image, wanted[1]).ok(), found.clone().ok(), "the CPU differs");
    found.err().map(|error| error.to_string())
}

#[test]
fn each_kind_of_damage_is_named() {
    let restarts = Recipe { restart_interval: 5, ..TISSUE };
    let marker = |scan: &[u8]| scan.windows(2).position(|pair| pair == [0xFF, 0xD1]).unwrap();
    let named = |error: Option<String>, words: &str| {
        assert!(error.as_ref().is_some_and(|text| text.contains(words)), "{error:?}")
    };
    named(edited(TISSUE, Vec::clear), "ends before its last block");
    named(edited(TISSUE, |scan| scan.truncate(scan.len() - 2)), "ends before its last block");
    named(edited(TISSUE, |scan| scan.truncate(scan.len() / 2)), "ends before its last block");
    named(edited(TISSUE, |scan| _ = scan.splice(700..700, [0xFF, 0xC4])), "ends before its last block");
    named(edited(TISSUE, |scan| scan.extend([0x12, 0x34])), "left over");
    named(edited(TISSUE, |scan| _ = scan.splice(700..700, [0xFF, 0].repeat(6))), "Huffman table lacks");
    // A DC difference of zero, then runs of 16 zeros.
    named(
        edited(TISSUE, |scan| _ = scan.splice(..0, [0x3F, 0xCF, 0xF9, 0xFF, 0, 0x3F, 0xE7])),
        "more than 64",
    );
    named(
        edited(restarts, |scan| {
            let at = marker(scan);
            scan[at + 1] = 0xD2
        }),
        "restart marker",
    );
    named(edited(restarts, |scan| _ = scan.drain(marker(scan)..marker(scan) + 2)), "restart marker");
    named(edited(TISSUE, |scan| _ = scan.splice(700..700, [0xFF, 0xD0])), "ends before its last block");
    named(edited(TISSUE, |scan| _ = scan.splice(700..700, [0xFF, 0xD5])), "restart marker");
    named(
        edited(restarts, |scan| _ = scan.drain(marker(scan) - 3..marker(scan))),
        "ends before its last block",
    );
}

#[test]
fn harmless_padding_changes_nothing() {
    let restarts = Recipe { restart_interval: 5, ..TISSUE };
    assert_eq!(edited(TISSUE, |scan| scan.extend([0; 900])), None);
    assert_eq!(edited(TISSUE, |scan| scan.extend([0xFF; 7])), None);
    assert_eq!(edited(TISSUE, |scan| scan.extend([0xFF, 0].repeat(5))), None);
    assert_eq!(edited(TISSUE, |scan| scan.extend([0xFF, 0xD9, 1, 2, 0xFF, 0xD3, 3])), None);
    assert_eq!(edited(restarts, |scan| scan.extend([0xFF, 0xD4])), None);
    let fill = |scan: &mut Vec<u8>| {
        let at = scan.windows(2).position(|pair| pair == [0xFF, 0xD1]).unwrap();
        scan.splice(at..at, [0xFF; 3]);
    };
    assert_eq!(edited(restarts, fill), None);
}

#[test]
fn other_kinds_of_jpeg_are_left_to_the_next_decoder() {
    let random = &mut seeded(6);
    let progressive = TISSUE.encode_with(random, |encoder| encoder.set_progressive(true));
    // With tables of its own, this encoder writes a scan for each component.
    let separate = TISSUE.encode_with(random, |encoder| encoder.set_optimized_huffman_tables(true));
    let image = TISSUE.row(&[progressive, separate]);
    let found = rig::on_gpu(&image, &rig::whole(&image, 0..2), &[]).0;
    for (found, words) in found.into_iter().zip(["progressive", "separate scans"]) {
        let error = found.unwrap_err();
        assert!(error.kind() == ErrorKind::CodecUnsupported && error.to_string().contains(words), "{error}");
    }
}

/// `SLIDEGATE_TEST_SCALE=25` makes it 10,000 tiles.
#[test]
fn corrupted_tiles_harm_nothing_else() {
    let (random, mut refused) = (&mut seeded(7), 0);
    let (batches, tiles) = rig::corrupted_batches();
    for batch in 0..batches {
        let restart_interval = *[0, 0, 1, 7].choose(random).unwrap();
        let size =
            if rig::on_real_gpu() && batch % 10 == 2 { Size::new(256, 256) } else { Size::new(48, 40) };
        let recipe =
            Recipe { size, sampling: SAMPLINGS[..3].get(batch % 4).copied(), restart_interval, ..TISSUE };
        let good = recipe.encode(random);
        let start = JpegScan::parse(&good).unwrap().start;
        let mut spoil = |index: usize| {
            let mut bytes = good.clone();
            let at = random.random_range(start..bytes.len() - 2);
            let end = random.random_range(at..bytes.len() - 2);
            match random.random_range(0..7) {
                _ if index.is_multiple_of(11) => {}
                0 => bytes[at] ^= 1 << random.random_range(0..8),
                1 => random.fill(&mut bytes[at..end]),
                2 => bytes[at..end].fill(*[0, 0xFF, 0xAA].choose(random).unwrap()),
                3 => _ = bytes.drain(at..end),
                4 => _ = bytes.splice(at..at, [0xFF, random.random_range(0xD0..0xDA)]),
                5 => _ = bytes.splice(at..at, good[start..end].iter().copied()),
                _ => (0..3).for_each(|_| bytes[random.random_range(2..start)] = random.random()),
            }
            bytes
        };
        let image = recipe.row(&(0..tiles).map(&mut spoil).collect::<Vec<_>>());
        let wanted = rig::whole(&image, 0..tiles as u64);
        let (found, right) = (
            rig::on_gpu(&image, &wanted, &[("jpeg-threads", 64 << (batch % 3))]).0,
            rig::on_cpu(&image, wanted[0]),
        );
        assert!(found.iter().step_by(11).all(|tile| *tile == right), "batch {batch} harmed a good tile");
        for (found, &tile) in found.iter().zip(&wanted) {
            if !found.as_ref().is_err_and(|error| error.kind() == ErrorKind::CodecUnsupported) {
                assert!(
                    found.clone().ok() == rig::on_cpu(&image, tile).ok(),
                    "batch {batch}, {tile:?}: the CPU differs"
                );
            }
        }
        refused += found.iter().filter(|tile| tile.is_err()).count();
    }
    // JPEG has no checksum, so some damage still decodes.
    assert!(refused > batches * tiles * 3 / 5, "only {refused} were refused");
}
