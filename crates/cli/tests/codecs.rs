//! The CPU decoders: JPEG equals libjpeg-turbo, which Pillow stands for here, and damage is refused by name.

mod common;

use std::process::Command;

use rand::{Rng, SeedableRng};
use slidegate::Size;
use slidegate_codec::{decode_tile, jpeg_size, single_tile};
use slidegate_core::{ColourTag, Compression, Encoding};
use slidegate_libraries::Group;

/// Writes noisy pictures of awkward sizes in each sampling and mode, each beside its decoded pixels.
const WRITE_PAIRS: &str = "
import itertools, sys, numpy
from PIL import Image, ImageFile
ImageFile.MAXBLOCK = 1 << 22
random = numpy.random.default_rng(1)
sizes = [(1, 1), (3, 2), (5, 17), (16, 16), (33, 47), (240, 240), (1031, 9)]
modes = [{}, {'progressive': True}, {'restart_marker_blocks': 3, 'optimize': True}]
for index, ((width, height), sampling, quality, mode) in enumerate(itertools.product(sizes, (0, 1, 2, 'grey'), (35, 97), modes)):
    picture = Image.fromarray(random.integers(0, 256, (height, width, 3), numpy.uint8))
    options = {} if sampling == 'grey' else {'subsampling': sampling}
    path = f'{sys.argv[1]}/{index}'
    picture.convert('RGB' if options else 'L').save(path + '.jpg', quality=quality, **options, **mode)
    open(path + '.rgb', 'wb').write(Image.open(path + '.jpg').convert('RGB').tobytes())
";

#[test]
fn every_sampling_size_and_mode_is_exact() {
    let (folder, python) =
        (tempfile::tempdir().unwrap(), std::env::var("SLIDEGATE_PYTHON").unwrap_or("python3".into()));
    let written = Command::new(python)
        .env("PYTHONPATH", common::need(Group::Oracles))
        .args(["-c", WRITE_PAIRS])
        .arg(folder.path())
        .status();
    assert!(written.unwrap().success());
    for index in 0..7 * 4 * 2 * 3 {
        let [jpeg, right] =
            ["jpg", "rgb"].map(|kind| std::fs::read(folder.path().join(format!("{index}.{kind}"))).unwrap());
        let size = jpeg_size(&jpeg).unwrap();
        let found =
            decode_tile(&single_tile(jpeg, size, Encoding::new(Compression::Jpeg, ColourTag::YCbCr)), 0)
                .unwrap();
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
