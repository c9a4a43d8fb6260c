//! The CPU decoders: JPEG equals libjpeg-turbo, which Pillow stands for here, and damage is refused by name.

mod common;

use std::process::Command;
use std::sync::Arc;

use rand::{Rng, SeedableRng};
use slidegate::Size;
use slidegate_codec::{decode_tile, jpeg_size, single_tile, with_tile};
use slidegate_core::{ColourTag, Compression, Encoding, Rect, Stats, TileIndex, TiledImage};
use slidegate_libraries::Group;

/// Writes noisy pictures of awkward sizes in each sampling and mode, each beside its decoded pixels.
const WRITE_PAIRS: &str = "
import itertools, sys, numpy
from PIL import Image, ImageFile
ImageFile.MAXBLOCK = 1 << 22
random = numpy.random.default_rng(1)
sizes = [(1, 1), (3, 2), (5, 17), (16, 16), (33, 47), (240, 240), (1031, 9)]
modes = [{}, {'progressive': True}, {'progressive': True, 'restart_marker_blocks': 2}, {'restart_marker_blocks': 3, 'optimize': True}]
for index, ((width, height), sampling, quality, mode) in enumerate(itertools.product(sizes, (0, 1, 2, 'grey'), (35, 97), modes)):
    picture = Image.fromarray(random.integers(0, 256, (height, width, 3), numpy.uint8))
    options = {} if sampling == 'grey' else {'subsampling': sampling}
    path = f'{sys.argv[1]}/{index}'
    picture.convert('RGB' if options else 'L').save(path + '.jpg', quality=quality, **options, **mode)
    open(path + '.rgb', 'wb').write(Image.open(path + '.jpg').convert('RGB').tobytes())
";

#[test]
fn every_sampling_size_and_mode_is_exact_and_needs_all_its_scans() {
    let (folder, python) =
        (tempfile::tempdir().unwrap(), std::env::var("SLIDEGATE_PYTHON").unwrap_or("python3".into()));
    let written = Command::new(python)
        .env("PYTHONPATH", common::need(Group::Oracles))
        .args(["-c", WRITE_PAIRS])
        .arg(folder.path())
        .status();
    assert!(written.unwrap().success());
    for index in 0..7 * 4 * 2 * 4 {
        let [jpeg, right] =
            ["jpg", "rgb"].map(|kind| std::fs::read(folder.path().join(format!("{index}.{kind}"))).unwrap());
        let size = jpeg_size(&jpeg).unwrap();
        let encoding = Encoding::new(Compression::Jpeg, ColourTag::YCbCr);
        let ends_scan = |at: &usize| matches!(jpeg[*at..], [0xFF, 0xC4 | 0xD9 | 0xDA, ..]);
        let starts = (0..jpeg.len()).filter(|&at| jpeg[at..].starts_with(&[0xFF, 0xDA]));
        let scans: Vec<_> = starts.map(|start| start..(start + 2..).find(ends_scan).unwrap()).collect();
        for scan in &scans[1..] {
            let error = refusal([&jpeg[..scan.start], &jpeg[scan.end..]].concat(), size, &encoding);
            assert!(error.contains("a scan is missing"), "picture {index}: {error}");
        }
        // Each scan with a byte too many, or a byte too few.
        for end in scans.iter().map(|scan| scan.end) {
            let error = refusal([&jpeg[..end], &[0x55], &jpeg[end..]].concat(), size, &encoding);
            assert!(error.contains("left over"), "picture {index}: {error}");
            let last = if jpeg[..end].ends_with(&[0xFF, 0]) { end - 2 } else { end - 1 };
            let error = refusal([&jpeg[..last], &jpeg[end..]].concat(), size, &encoding);
            assert!(error.contains("ends before its last block"), "picture {index}: {error}");
        }
        let found = decode_tile(&single_tile(jpeg, size, encoding), 0).unwrap();
        assert_eq!(common::largest_error(&found.pixels, &right), 0, "picture {index}, {size}");
    }
}

fn first_tile(name: &str) -> (Vec<u8>, Size, Encoding) {
    let slidegate_tiff::Detected::Slide(container) =
        slidegate_tiff::open(&common::fixture(name).path).unwrap()
    else {
        panic!("{name} is ours")
    };
    let image = &container.levels[0];
    (image.read(0, 0).unwrap(), image.tile, image.encoding.clone())
}

const CODECS: [&str; 7] = [
    "svs-gt450",
    "svs-restart-markers",
    "svs-33003-444",
    "tiff-jp2-boxed",
    "tiff-grey-lzw",
    "tiff-big-endian",
    "tiff-packbits",
];

#[test]
fn a_stream_that_is_cut_short_is_refused() {
    for name in CODECS.into_iter().chain(["tiff-htj2k", "tiff-uncompressed"]) {
        let (bytes, size, encoding) = first_tile(name);
        for len in [3, 40, bytes.len() / 2, bytes.len() * 9 / 10] {
            let error = decode_tile(&single_tile(bytes[..len].to_vec(), size, encoding.clone()), 0)
                .unwrap_err()
                .to_string();
            assert!(
                error.contains("truncated") || error.contains("no start marker"),
                "{name} cut to {len}: {error}"
            );
        }
    }
}

#[test]
fn a_mutated_stream_decodes_or_is_refused_by_name() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    for name in CODECS {
        let (sound, size, encoding) = first_tile(name);
        let mutate = |round: usize| {
            let mut bytes = sound.clone();
            let reach = if round.is_multiple_of(4) { bytes.len() } else { 200 };
            (0..2).for_each(|_| bytes[random.random_range(..reach)] = random.random());
            decode_tile(&single_tile(bytes, size, encoding.clone()), 0).err()
        };
        assert!(
            (0..400).filter_map(mutate).all(|error| error.to_string().starts_with("tile at column 0, row 0")),
            "{name}"
        );
    }
}

#[test]
fn comments_are_dropped_from_a_jpeg2000_header_before_a_gpu_decoder_sees_it() {
    let (sound, size, encoding) = first_tile("svs-33005-plain-rgb");
    let first_part = sound.windows(2).position(|pair| pair == [0xFF, 0x90]).unwrap();
    let commented = [&sound[..first_part], &[0xFF, 0x64, 0, 4, 0, 1], &sound[first_part..]].concat();
    let (image, mut buffer) = (single_tile(commented.clone(), size, encoding.clone()), commented);
    let range = slidegate_codec::load_stream(&image, 0, 0, &mut buffer).unwrap().bytes;
    let header = &buffer[range.start..first_part + 6];
    assert!(range.start >= 6 && !header.windows(2).any(|pair| pair == [0xFF, 0x64]));
    assert_eq!(decode_tile(&single_tile(buffer[range].to_vec(), size, encoding), 0), decode_tile(&image, 0));
}

fn refusal(bytes: Vec<u8>, size: Size, encoding: &Encoding) -> String {
    decode_tile(&single_tile(bytes, size, encoding.clone()), 0).map(|tile| tile.size).unwrap_err().to_string()
}

fn find(bytes: &[u8], marker: u8) -> usize {
    bytes.windows(2).position(|pair| pair == [0xFF, marker]).unwrap()
}

#[test]
fn a_jpeg_that_has_lost_data_before_its_end_marker_is_refused() {
    for name in ["svs-gt450", "svs-restart-markers"] {
        let (bytes, size, encoding) = first_tile(name);
        let decodes = |&kept: &usize| {
            decode_tile(&single_tile([&bytes[..kept], &[0xFF, 0xD9]].concat(), size, encoding.clone()), 0)
                .is_ok()
        };
        let passed: Vec<_> = (find(&bytes, 0xDA)..bytes.len() - 2).filter(decodes).collect();
        assert!(passed.is_empty(), "{name}, of {} bytes, decodes when cut to {passed:?}", bytes.len());
    }
}

#[test]
fn a_jpeg_that_has_lost_or_gained_a_restart_interval_is_refused_in_any_window() {
    let (bytes, size, encoding) = first_tile("svs-restart-markers");
    let restarts: Vec<_> = (find(&bytes, 0xDA)..bytes.len())
        .filter(|&at| matches!(bytes[at..], [0xFF, 0xD0..=0xD7, ..]))
        .collect();
    let top = |parts: &[&[u8]]| {
        let (image, window) =
            (single_tile(parts.concat(), size, encoding.clone()), Size::new(size.width, 32));
        with_tile(&image, 0, Rect::whole(window), [255; 3], &mut Stats::default(), |_| ())
    };
    for (stop, resume, words) in [
        (restarts[1], restarts[2], "restart marker is missing"),
        (restarts[1], restarts[1] + 2, "restart marker is missing"),
        (restarts[2], restarts[1], "restart marker is missing"),
        // Markers count to eight.
        (restarts[1], restarts[9], "restart intervals"),
        (restarts[9], restarts[1], "restart intervals"),
    ] {
        let error = top(&[&bytes[..stop], &bytes[resume..]]).unwrap_err().to_string();
        assert!(error.contains(words), "{words}: {error}");
    }
    let spare = [0xFF, 0xD0 + restarts.len() as u8 % 8];
    assert_eq!(top(&[&bytes[..bytes.len() - 2], &spare, &[0xFF, 0xFF, 0xD9]]), Ok(()));
    assert_eq!(top(&[&bytes[..restarts[1]], &[0xFF], &bytes[restarts[1]..]]), Ok(()));
}

#[test]
fn jp2_boxes_that_change_the_meaning_of_components_are_heeded() {
    let (stream, size, rgb) = first_tile("svs-33005-plain-rgb");
    let boxed = |kind: &[u8], body: &[u8]| [&(8 + body.len() as u32).to_be_bytes(), kind, body].concat();
    let with = |kind: &[u8], body: &[u8]| {
        [boxed(b"jP  ", b"\r\n\x87\n"), boxed(b"jp2h", &boxed(kind, body)), boxed(b"jp2c", &stream)].concat()
    };
    let pixels = |bytes, colour| {
        decode_tile(&single_tile(bytes, size, Encoding::new(Compression::Jpeg2000, colour)), 0)
            .unwrap()
            .pixels
    };
    let [plain, converted] = [ColourTag::Rgb, ColourTag::YCbCr].map(|tag| pixels(stream.clone(), tag));
    assert!(plain != converted);
    assert!(pixels(with(b"colr", &[1, 0, 0, 0, 0, 0, 18]), ColourTag::Rgb) == converted);
    assert!(pixels(with(b"colr", &[1, 0, 0, 0, 0, 0, 16]), ColourTag::YCbCr) == converted);
    assert!(pixels(with(b"colr", b"\x02\0\0a profile with pclr in it"), ColourTag::Rgb) == plain);
    let order =
        |[a, b, c]: [u8; 3]| with(b"cdef", &[0, 3, 0, 0, 0, 0, 0, a, 0, 1, 0, 0, 0, b, 0, 2, 0, 0, 0, c]);
    assert!(pixels(order([1, 2, 3]), ColourTag::Rgb) == plain);
    assert!(refusal(order([3, 2, 1]), size, &rgb).contains("another order"));
    assert!(refusal(with(b"pclr", &[]), size, &rgb).contains("palette"));
}

#[test]
fn a_valid_jpeg_sampling_that_is_not_read_is_not_called_corrupt() {
    let (mut jpeg, size, encoding) = first_tile("svs-gt450");
    let frame = find(&jpeg, 0xC0);
    jpeg[frame + 11] = 0x31;
    assert!(refusal(jpeg, size, &encoding).contains("unsupported: JPEG with the sampling factors [(3, 1)"));
}

#[test]
fn a_short_quantisation_table_at_the_start_of_a_jpeg_is_refused() {
    let error = slidegate_codec::JpegScan::parse(&[0xFF, 0xD8, 0xFF, 0xDB, 0, 5, 0, 1, 2]).unwrap_err();
    assert!(error.to_string().contains("malformed quantisation table"), "{error}");
}

#[test]
fn a_few_bytes_cannot_claim_a_huge_tile() {
    let size = Size::new(8192, 8192);
    for compression in [Compression::None, Compression::Lzw, Compression::Deflate, Compression::PackBits] {
        let error = refusal(vec![128; 1000], size, &Encoding::new(compression, ColourTag::Rgb));
        assert!(error.contains("1000 bytes cannot hold 201326592 samples"), "{error}");
    }
    let (mut jpeg, _, encoding) = first_tile("svs-gt450");
    let frame = find(&jpeg, 0xC0);
    jpeg[frame + 5..][..4].copy_from_slice(&[0x20, 0, 0x20, 0]);
    assert!(refusal(jpeg, size, &encoding).contains("cannot hold 100663296 samples"));
}

#[test]
fn a_jpeg2000_header_is_held_to_its_stream() {
    let (sound, size, encoding) = first_tile("svs-33005-plain-rgb");
    let (style, part) = (find(&sound, 0x52), find(&sound, 0x90));
    let with = |changes: &[(usize, &[u8])]| {
        let mut bytes = sound.clone();
        changes.iter().for_each(|(at, new)| bytes[*at..][..new.len()].copy_from_slice(new));
        bytes
    };
    let sides = |side: u32| [side.to_be_bytes(); 2].concat();
    // A segment in the first tile-part's header, whose length is then left open.
    let in_part =
        |segment: &[u8]| [&with(&[(part + 6, &[0; 4])])[..part + 12], segment, &sound[part + 12..]].concat();
    let comment = [&[0xFF, 0x64, 0xFF, 0xFF][..], &[0; 0xFFFD]].concat();
    let transformed = &with(&[(style + 8, &[1])])[style..style + 14];
    for (bytes, words) in [
        (with(&[(24, &sides(1))]), "cannot hold 16384 tiles"),
        (with(&[(24, &sides(size.width / 2))]), "truncated"),
        (with(&[(part + 11, &[2])]), "truncated"),
        (with(&[(style + 6, &[0xFF, 0xFF])]), "packets"),
        (in_part(&with(&[(style + 6, &[0xFF, 0xFF])])[style..style + 14]), "packets"),
        ([&with(&[(style + 6, &[0x20, 0])])[..part], &comment, &sound[part..]].concat(), "packets"),
        (in_part(transformed), "colour transform differs"),
        (in_part(&[0xFF, 0x76, 0, 2]), "the marker FF76"),
    ] {
        let error = refusal(bytes, size, &encoding);
        assert!(error.contains(words), "{words}: {error}");
    }
    let tiny_blocks = with(&[(8, &sides(8192)), (24, &sides(8192)), (style + 10, &[0, 0])]);
    assert!(
        refusal(tiny_blocks, Size::new(8192, 8192), &encoding).contains("number of JPEG 2000 code blocks")
    );
}

#[test]
fn holes_under_holes_are_rebuilt_only_so_far() {
    let level = |side: u32, finer: Option<TiledImage>| TiledImage {
        size: Size::new(side, side),
        grid: Size::new(side, side),
        index: TileIndex::Sparse(Vec::new()),
        rebuild_from: finer.map(Arc::new),
        ..single_tile(Vec::new(), Size::new(1, 1), Encoding::new(Compression::None, ColourTag::Grey))
    };
    let top = |levels: u32| {
        (0..levels).rev().fold(None, |finer, power| Some(level(1 << (2 * power), finer))).unwrap()
    };
    assert_eq!(decode_tile(&top(4), 0).unwrap().pixels, [255; 3]);
    assert!(decode_tile(&top(12), 0).unwrap_err().to_string().contains("pixels behind one rebuilt tile"));
}

#[test]
fn a_sequential_scan_may_leave_its_last_coefficient_as_zero_and_no_more() {
    let (sound, size, encoding) = first_tile("svs-gt450");
    let last = find(&sound, 0xDA) + 12;
    let with = |new: &[u8]| [&sound[..last], new, &sound[last + new.len()..]].concat();
    let decode = |bytes| decode_tile(&single_tile(bytes, size, encoding.clone()), 0).unwrap();
    assert!(decode(with(&[0])) == decode(sound.clone()));
    for damage in [&[62][..], &[63, 1], &[0; 16]] {
        assert!(refusal(with(damage), size, &encoding).contains("malformed scan"));
    }
}

#[test]
fn an_ht_block_whose_stuffing_bit_is_set_is_refused() {
    let (mut bytes, size, encoding) = first_tile("tiff-htj2k");
    let middle = bytes.len() / 2;
    let stuffed = middle + bytes[middle..].iter().position(|&byte| byte == 0xFF).unwrap() + 1;
    bytes[stuffed] |= 0x90;
    assert!(refusal(bytes, size, &encoding).contains("stuffing bit"));
}
