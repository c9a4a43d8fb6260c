//! Damages tiles at random, and holds a reader to OpenSlide: no patch comes back changed where OpenSlide raises.

use std::os::unix::fs::FileExt;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use slidegate::{Options, PatchStatus, Reader, Region, RouteName, Slide};
use slidegate_core::{Compression, TiledImage};

/// JPEG with shared tables, with tables of its own and with restart markers, then JPEG 2000 and HTJ2K.
pub const COMPRESSED: [&str; 7] = [
    "svs-lzw-label",
    "svs-gt450",
    "svs-jpeg-422",
    "svs-restart-markers",
    "svs-33003-444",
    "svs-33005",
    "tiff-htj2k",
];
/// Deflate, LZW with and without tiles that overhang the image by much, and PackBits.
pub const LOSSLESS: [&str; 4] = ["tiff-absent-tile", "tiff-odd-size", "tiff-grey-lzw", "tiff-packbits"];

/// The fixture's bytes, and its first level. OpenSlide reads JPEG 2000 in a TIFF only if Aperio wrote it.
fn source(name: &str) -> (Vec<u8>, std::sync::Arc<TiledImage>) {
    let level = |name| {
        let path = super::fixture(name).path;
        let slidegate_tiff::Detected::Slide(container) = slidegate_tiff::open(&path).unwrap() else {
            panic!("{name} is ours")
        };
        (std::fs::read(path).unwrap(), container.levels[0].clone())
    };
    if name != "tiff-htj2k" {
        return level(name);
    }
    // So one tile of it replaces each tile of an Aperio slide that has room for it.
    let ((_, high_throughput), (mut bytes, image)) = (level(name), level("svs-33003"));
    let mut kept = Vec::new();
    for tile in image.stored_tiles() {
        let mut extent = image.extent(tile, 0).unwrap();
        let streams = high_throughput.stored_tiles().map(|tile| high_throughput.read(tile, 0).unwrap());
        let fitting = streams.filter(|stream| stream.len() <= extent.len as usize).max_by_key(Vec::len);
        if let Some(stream) = fitting {
            let room = &mut bytes[extent.offset as usize..][..extent.len as usize];
            room.fill(0);
            room[..stream.len()].copy_from_slice(&stream);
            extent.len = stream.len() as u32;
            kept.push((tile, extent));
        }
    }
    (bytes, TiledImage { index: slidegate_core::TileIndex::Sparse(kept), ..(*image).clone() }.into())
}

/// Zeroes a run of bytes, or flips up to three bits. Says which.
fn spoil(bytes: &mut [u8], random: &mut impl Rng) -> String {
    // Headers are a small part of a tile, and the part in which one bit matters most.
    let reach = if random.random_ratio(1, 6) { bytes.len().min(700) } else { bytes.len() };
    if random.random() {
        let len = (*[16, 512, 4096].choose(random).unwrap()).min(bytes.len() / 3);
        let start = random.random_range(..reach.min(bytes.len() - len));
        bytes[start..start + len].fill(0);
        return format!("{len} zeros at {start}");
    }
    let bits: Vec<_> = (0..random.random_range(1..=3)).map(|_| random.random_range(..8 * reach)).collect();
    bits.iter().for_each(|bit| bytes[bit / 8] ^= 1 << (bit % 8));
    format!("flipped bits {bits:?}")
}

/// Each region's pixels, or `None` if it failed.
fn read(slide: &Slide, regions: &[Region]) -> Vec<Option<Vec<u8>>> {
    let batch = slide.read(regions).unwrap();
    let mut rest = &batch.pixels[..];
    let one = |(region, status): (&Region, &PatchStatus)| {
        let pixels = rest.split_off(..region.size().rgb_bytes()).unwrap();
        match status {
            PatchStatus::Failed(error) => {
                assert!(error.is_bad_data(), "{error}");
                None
            }
            _ => Some(pixels.to_vec()),
        }
    };
    regions.iter().zip(&batch.outcome.statuses).map(one).collect()
}

/// Damages at least `tiles` tiles of a fixture, a slide's worth at a time, and reads a random window of each.
pub fn no_patch_changes_where_openslide_raises(name: &str, options: Options, tiles: usize) {
    super::need(slidegate_libraries::Group::OpenSlide);
    let scale = std::env::var("SLIDEGATE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let (ours, oracle) = (Reader::new(options), Reader::new(Options::default().route(RouteName::OpenSlide)));
    let ((bytes, image), random) = (source(name), &mut rand_chacha::ChaCha8Rng::seed_from_u64(1));
    let copy = || {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        file
    };
    let sound_file = copy();
    let sound = ours.open(&sound_file).unwrap();
    let (mut tried, mut raised, mut refused, mut changed) = (0, 0, 0, Vec::new());
    while tried < tiles * scale {
        let (file, mut windows, mut damage) = (copy(), Vec::new(), Vec::new());
        // The first tile is spared, because OpenSlide decodes it to open an Aperio slide.
        for tile in image.stored_tiles().skip(1) {
            let extent = image.extent(tile, 0).unwrap();
            let mut stream = bytes[extent.offset as usize..][..extent.len as usize].to_vec();
            damage.push(spoil(&mut stream, random));
            file.as_file().write_all_at(&stream, extent.offset).unwrap();
            let ((column, row), size) = (image.position(tile), image.visible(tile));
            let (x, y) = (random.random_range(..size.width), random.random_range(..size.height));
            let (width, height) =
                (random.random_range(1..=size.width - x), random.random_range(1..=size.height - y));
            let (x, y) = (column * image.tile.width + x, row * image.tile.height + y);
            windows.push(Region::new(0, x.into(), y.into(), width, height));
        }
        let (right, found) = (read(&sound, &windows), read(&ours.open(&file).unwrap(), &windows));
        let theirs = read(&oracle.open(&file).unwrap(), &windows);
        for (index, window) in windows.iter().enumerate() {
            assert!(right[index].is_some(), "{name}: a sound tile failed at {window:?}");
            if theirs[index].is_none() && found[index].is_some() && found[index] != right[index] {
                changed.push(format!("{window:?}, with {}", damage[index]));
            }
        }
        tried += windows.len();
        raised += theirs.iter().filter(|pixels| pixels.is_none()).count();
        refused += found.iter().filter(|pixels| pixels.is_none()).count();
    }
    println!("{name}: of {tried} damaged tiles, OpenSlide refused {raised}, and we {refused}");
    assert!(
        changed.is_empty(),
        "{name}: {} patches changed: {:#?}",
        changed.len(),
        &changed[..changed.len().min(9)]
    );
    // Most of a JPEG 2000 or PackBits tile is bytes that may have any value.
    let is_lenient = matches!(image.encoding.compression, Compression::Jpeg2000 | Compression::PackBits);
    let least = if is_lenient { tried / 50 } else { tried / 10 };
    assert!(raised > least && raised < tried, "{name}: OpenSlide refused {raised} of {tried}");
}
