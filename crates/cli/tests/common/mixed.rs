//! Batches that mix slides. They are read on the CPU, on the simulated driver and on a real GPU.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Options, PatchStatus, Reader, Region, Slide};

use super::device_checks::spoilt;
use super::{fixture, scatter};

/// They differ in container, codec, tables, tile size, sampling and colour, and so in route and decoder too.
const KINDS: [&str; 23] = [
    "svs-gt450",
    "svs-jpeg-422",
    "svs-lzw-label",
    "svs-restart-markers",
    "svs-coarse-empty-tile",
    "svs-33003-444",
    "svs-33005-plain-rgb",
    "philips-padded",
    "tiff-grey-jpeg",
    "tiff-oblong-tiles",
    "tiff-planar-uncompressed",
    "tiff-alpha",
    "tiff-grey-lzw",
    "tiff-absent-tile",
    "dicom-odd-tiles",
    "dicom-jpeg-rgb",
    "dicom-htj2k-lossless",
    "dicom-33003-ybr-ict",
    "dicom-rle",
    "ndpi-columns",
    "ndpi-420",
    "leica-two-regions",
    "leica-mixed-tiles",
];

/// Each patch's pixels and status.
fn read(reader: &Reader, regions: &[(&Slide, Region)], to_device: bool) -> Vec<(Vec<u8>, PatchStatus)> {
    let (pixels, ranges, outcome) = if to_device {
        let batch = reader.read_device(regions).unwrap();
        (batch.pixels.to_vec().unwrap(), batch.ranges().to_vec(), batch.outcome)
    } else {
        let batch = reader.read(regions).unwrap();
        (batch.pixels.clone(), batch.ranges().to_vec(), batch.outcome)
    };
    ranges.into_iter().map(|range| pixels[range].to_vec()).zip(outcome.statuses).collect()
}

/// Two of the slides have a bad first tile, and exactly the patches that touch those fail.
pub fn a_patch_is_the_same_alone_and_in_any_mixed_batch(options: Options, to_device: bool, batches: u64) {
    super::need(slidegate_libraries::Group::OpenSlide);
    let reader = Reader::new(options);
    let damaged = ["svs-gt450", "svs-33005-plain-rgb"].map(|name| spoilt(name, |bytes| bytes[..8].fill(0)));
    let paths =
        KINDS.map(|name| fixture(name).path).into_iter().chain(damaged.iter().map(|file| file.path().into()));
    let slides: Vec<_> = paths.map(|path| reader.open(path).unwrap()).collect();
    let is_spoilt = |slide: &Slide, region: &Region| {
        let tile = slide.info().levels[0].tile.unwrap_or_default();
        let overlaps = |at: i64, len: u32, side: u32| at < side.into() && at + i64::from(len) > 0;
        damaged.iter().any(|file| file.path() == slide.path())
            && region.level == 0
            && overlaps(region.x, region.width, tile.width)
            && overlaps(region.y, region.height, tile.height)
    };

    for seed in 0..batches {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut regions = vec![(&slides[KINDS.len() + seed as usize % 2], Region::new(0, 5, 5, 9, 9))];
        let mixed = if seed == 0 { slides.len() } else { random.random_range(2..slides.len()) };
        for slide in slides.choose_multiple(&mut random, mixed) {
            regions.extend(
                scatter(slide, random.random_range(1..3), random.random()).into_iter().map(|at| (slide, at)),
            );
        }
        regions.shuffle(&mut random);
        for (&(slide, region), together) in regions.iter().zip(read(&reader, &regions, to_device)) {
            let failed = matches!(together.1, PatchStatus::Failed(_));
            assert_eq!(failed, is_spoilt(slide, &region), "{slide:?} at {region:?}: {:?}", together.1);
            let alone = read(&reader, &[(slide, region)], to_device);
            assert!(alone == [together], "{slide:?} at {region:?}, in batch {seed}");
        }
    }
}
