//! LZW and Deflate: the pixels that other libraries' encoders were given, and the CPU's verdict on damage.

use std::io::Write;
use std::sync::Arc;

use flate2::write::ZlibEncoder;
use rand::Rng;
use rand::seq::IndexedRandom;
use slidegate_core::{Alpha, Codec, ColourTag, Compression, Encoding, ErrorKind, Result, Size, TiledImage};

use crate::rig::{self, seeded};

const BOTH: [Compression; 2] = [Compression::Lzw, Compression::Deflate];

#[derive(Clone, Copy, Debug)]
enum Content {
    /// One value: the longest strings and copies, and the deepest chains of them.
    Blank,
    /// Nothing to compress: short strings, and stored blocks.
    Noise,
    /// Each value is half as likely as the one before, so some Huffman codes are longer than the lookups.
    Skewed,
    /// Noise, and copies of any length from any distance.
    Copies,
}

const CONTENTS: [Content; 4] = [Content::Blank, Content::Noise, Content::Skewed, Content::Copies];

fn samples(content: Content, len: usize, random: &mut impl Rng) -> Vec<u8> {
    let mut bytes = vec![random.random()];
    while bytes.len() < len {
        match content {
            Content::Blank => bytes.push(bytes[0]),
            Content::Skewed => {
                bytes.push(random.random::<u32>().leading_zeros() as u8 * 5 + random.random_range(0..5))
            }
            Content::Copies if random.random_ratio(1, 6) => {
                let distance = random.random_range(1..=bytes.len().min(1 << (bytes.len() % 16)));
                for _ in 0..random.random_range(3..=4 << (bytes.len() % 8)) {
                    bytes.push(bytes[bytes.len() - distance]);
                }
            }
            _ => bytes.push(random.random()),
        }
    }
    bytes.truncate(len);
    bytes
}

/// Level 0 gives stored blocks, and level 1 the fixed codes. A flush ends a block, and adds an empty stored one.
fn deflate(bytes: &[u8], level: u32, flush_every: usize) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::new(level));
    for part in bytes.chunks(flush_every) {
        encoder.write_all(part).unwrap();
        if part.len() == flush_every {
            encoder.flush().unwrap();
        }
    }
    encoder.finish().unwrap()
}

fn compress(compression: Compression, bytes: &[u8], random: &mut impl Rng) -> Vec<u8> {
    if compression == Compression::Lzw {
        return weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8).encode(bytes).unwrap();
    }
    let flush_every = if random.random_ratio(1, 4) { bytes.len() / 3 + 1 } else { usize::MAX };
    deflate(bytes, *[0, 1, 2, 6, 6, 9].choose(random).unwrap(), flush_every)
}

/// Packs LZW codes as they are given, which no encoder would.
fn lzw_codes(codes: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let (mut bits, mut next) = (Vec::new(), 258u32);
    for code in codes {
        bits.extend((0..=next.min(4095).ilog2()).rev().map(|bit| (code >> bit & 1) as u8));
        next = if code == 256 { 258 } else { next + 1 };
    }
    bits.resize(bits.len().next_multiple_of(8), 0);
    bits.chunks(8).map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit)).collect()
}

/// Two grey tiles with the same stream, since an image one tile wide is taken to be in strips.
fn grey(compression: Compression, stream: Vec<u8>, size: Size) -> Arc<TiledImage> {
    rig::row_of(&[stream.clone(), stream], size, Encoding::new(compression, ColourTag::Grey))
}

fn first_tile(image: &Arc<TiledImage>) -> Result<Vec<u8>> {
    rig::on_gpu(image, &rig::whole(image, [0]), &[]).0.remove(0)
}

#[test]
fn every_kind_of_content_comes_back_as_it_was_encoded() {
    let (random, size) = (&mut seeded(1), Size::new(300, 250));
    for content in CONTENTS {
        let right = samples(content, size.pixels() as usize, random);
        let mut streams = vec![(Compression::Lzw, compress(Compression::Lzw, &right, random))];
        streams.extend([1, 9].map(|level| (Compression::Deflate, deflate(&right, level, usize::MAX))));
        for (compression, stream) in streams {
            let found = first_tile(&grey(compression, stream, size)).unwrap();
            assert!(found.iter().step_by(3).eq(&right), "{content:?} in {compression:?}");
        }
    }
}

#[test]
fn any_window_of_any_size_and_samples_equals_the_cpus() {
    let random = &mut seeded(2);
    for case in 0..rig::cases(32) {
        let colour = *[ColourTag::Rgb, ColourTag::Rgb, ColourTag::InvertedGrey].choose(random).unwrap();
        let encoding = Encoding {
            alpha: *[Alpha::None, Alpha::Straight].choose(random).unwrap(),
            predictor: random.random(),
            ..Encoding::new(BOTH[case % 2], colour)
        };
        let longest = if rig::on_real_gpu() { 600 } else { 70 };
        let size = Size::new(random.random_range(1..longest), random.random_range(1..longest));
        let len = size.pixels() as usize * encoding.samples();
        let tiles =
            CONTENTS.map(|content| compress(encoding.compression, &samples(content, len, random), random));
        let mut image = rig::row_of(&tiles, size, encoding);
        // The tiles hang over the image's lower edge.
        Arc::make_mut(&mut image).size.height = random.random_range(1..=size.height);
        let stats =
            rig::assert_agrees(&format!("case {case}"), &image, &rig::parts(&image, 0..4, random), &[], 0);
        assert_eq!(stats.tiles.label(), "gpu");
    }
}

#[test]
fn the_fixtures_equal_the_cpus() {
    let mut levels = rig::levels_in(&[Codec::Lzw, Codec::Deflate]);
    levels.retain(|(_, image)| {
        !image.encoding.planar && !image.encoding.wide_strips && image.encoding.depth.bytes() == 1
    });
    assert!(levels.len() >= 8, "{}", levels.len());
    for (name, image) in levels {
        rig::assert_agrees(&name, &image, &rig::whole(&image, rig::some_tiles(&image, 1)), &[], 0);
    }
}

#[test]
fn the_habits_of_careless_writers_read_as_on_the_cpu() {
    let size = Size::new(221, 22);
    let right = samples(Content::Skewed, 4862, &mut seeded(3));
    let literals = || [256].into_iter().chain(right.iter().map(|&byte| byte.into()));
    let whole = deflate(&right, 6, usize::MAX);
    let streams = [
        ("a full table that is not cleared", Compression::Lzw, lzw_codes(literals().chain([257]))),
        ("no end code", Compression::Lzw, lzw_codes(literals())),
        ("padding for an end code", Compression::Lzw, lzw_codes(literals().chain([256, 511, 511]))),
        ("two clear codes", Compression::Lzw, lzw_codes([256].into_iter().chain(literals()))),
        ("no checksum", Compression::Deflate, whole[..whole.len() - 4].to_vec()),
        ("padding", Compression::Deflate, [&whole[..], &[0xFF; 99]].concat()),
        ("a flush after each row", Compression::Deflate, deflate(&right, 6, 221)),
    ];
    for (habit, compression, stream) in streams {
        let image = grey(compression, stream, size);
        let found = first_tile(&image).unwrap_or_else(|error| panic!("{habit}: {error}"));
        assert!(found.iter().step_by(3).eq(&right), "{habit}");
        assert!(rig::on_cpu(&image, rig::whole(&image, [0])[0]) == Ok(found), "{habit}");
    }
}

#[test]
fn each_kind_of_damage_is_named() {
    let size = Size::new(100, 50);
    let good = deflate(&[7; 5000], 0, usize::MAX);
    let flipped = |at: usize, bits: u8| {
        let mut stream = good.clone();
        stream[at] ^= bits;
        stream
    };
    let padded = |start: &[u8]| [start, &[0; 40]].concat();
    let cases = [
        (Compression::Lzw, lzw_codes([1, 2, 3]), "does not start by clearing"),
        (Compression::Lzw, lzw_codes([256, 1, 260, 257]), "a code that its table lacks"),
        (Compression::Lzw, lzw_codes([256].into_iter().chain([9; 5000])), "overflows"),
        (Compression::Lzw, lzw_codes([256].into_iter().chain([9; 320]).chain([257])), "ends in row 3"),
        (Compression::Deflate, flipped(1, 1), "zlib header"),
        (Compression::Deflate, flipped(2, 6), "type or length"),
        (Compression::Deflate, flipped(5, 1), "type or length"),
        // The last row is not wanted below, and is checked all the same.
        (Compression::Deflate, flipped(good.len() - 9, 1), "checksum"),
        (Compression::Deflate, good[..350].to_vec(), "ends in row 3"),
        // A dynamic block with no codes, and a fixed one that starts with a copy.
        (Compression::Deflate, padded(&[0x78, 0x9C, 0x05]), "code lengths"),
        (Compression::Deflate, padded(&[0x78, 0x9C, 0x03, 0x02]), "before its first byte"),
    ];
    for (compression, stream, words) in cases {
        let image = grey(compression, stream, size);
        let corner = (0, slidegate_core::Rect::whole(Size::new(1, 1)));
        let error = rig::on_gpu(&image, &[corner], &[]).0.remove(0).expect_err(words);
        assert!(
            error.kind() == ErrorKind::Malformed && error.to_string().contains(words),
            "{words}: {error}"
        );
        assert!(rig::on_cpu(&image, corner).is_err(), "{words}");
    }
}

#[test]
fn streams_that_are_too_long_or_in_countless_parts_are_left_to_the_cpu() {
    let cases = [
        (Compression::Deflate, deflate(&[7; 400], 6, usize::MAX), "more than a tile"),
        (Compression::Deflate, deflate(&[7; 200], 6, 1), "so many parts"),
        (Compression::Lzw, lzw_codes([256; 300].into_iter().chain([7; 200])), "so many parts"),
    ];
    for (compression, stream, words) in cases {
        let image = grey(compression, stream, Size::new(20, 10));
        let error = first_tile(&image).unwrap_err();
        assert!(error.kind() == ErrorKind::CodecUnsupported && error.to_string().contains(words), "{error}");
        assert_eq!(rig::on_cpu(&image, rig::whole(&image, [0])[0]), Ok(vec![7; 600]));
    }
}

fn spoilt(good: &[u8], random: &mut impl Rng) -> Vec<u8> {
    let mut bytes = good.to_vec();
    let at = random.random_range(1..bytes.len());
    let end = random.random_range(at..bytes.len());
    match random.random_range(0..7) {
        0 => bytes[at] ^= 1 << random.random_range(0..8),
        1 => random.fill(&mut bytes[at..=end]),
        2 => bytes[at..=end].fill(*[0, 0xFF, 0xAA].choose(random).unwrap()),
        3 => _ = bytes.drain(at..=end),
        4 => bytes.truncate(at),
        5 => _ = bytes.splice(at..at, good[..end].iter().copied()),
        // A Deflate block's header.
        _ => bytes[at % 60] ^= 1 << random.random_range(0..8),
    }
    bytes
}

/// `SLIDEGATE_TEST_SCALE=25` makes it 10,000 tiles.
fn corrupted_tiles_harm_nothing_else(compression: Compression) {
    let (random, mut refused) = (&mut seeded(4), 0);
    let (batches, tiles) = rig::corrupted_batches();
    for batch in 0..batches {
        let size = match batch % 10 {
            2 if rig::on_real_gpu() => Size::new(256, 256),
            3 => Size::new(64, 48),
            _ => Size::new(24, 16),
        };
        let content = [Content::Copies, Content::Skewed][batch % 2];
        let good = compress(compression, &samples(content, size.rgb_bytes(), random), random);
        let stream =
            |index: usize| if index.is_multiple_of(11) { good.clone() } else { spoilt(&good, random) };
        let encoding = Encoding { predictor: batch % 3 == 0, ..Encoding::new(compression, ColourTag::Rgb) };
        let image = rig::row_of(&(0..tiles).map(stream).collect::<Vec<_>>(), size, encoding);
        let wanted = rig::parts(&image, 0..tiles as u64, random);
        for (found, &part) in rig::on_gpu(&image, &wanted, &[]).0.into_iter().zip(&wanted) {
            assert!(found.is_ok() || !part.0.is_multiple_of(11), "batch {batch} harmed a good tile");
            if !found.as_ref().is_err_and(|error| error.kind() == ErrorKind::CodecUnsupported) {
                let right = rig::on_cpu(&image, part);
                let errors = (found.as_ref().err(), right.as_ref().err());
                assert!(found.as_ref().ok() == right.as_ref().ok(), "batch {batch}, {part:?}: {errors:?}");
                refused += usize::from(found.is_err());
            }
        }
    }
    assert!(refused > batches * tiles / 2, "only {refused} were refused");
}

#[test]
fn corrupted_lzw_tiles_harm_nothing_else() {
    corrupted_tiles_harm_nothing_else(Compression::Lzw);
}

#[test]
fn corrupted_deflate_tiles_harm_nothing_else() {
    corrupted_tiles_harm_nothing_else(Compression::Deflate);
}
