//! The reader library on the CPU, against the generated slides' own source pixels.

mod alone;
mod changes;
#[path = "../common/mod.rs"]
mod common;
mod limits;
mod mutations;
mod opening;
mod pictures;
mod properties;
mod public;
mod vendors;

use common::{cases, fixture, largest_error, mean_error, open, scatter};
use slidegate::{
    ErrorKind, Mpp, Options, PatchStatus, Plane, Reader, Region, RgbImage, RouteName, ScaledRegion, Size,
    Slide, Target, ToSrgb, Transform, Turn, prefetch,
};
use slidegate_libraries::Group;

fn slide(name: &str) -> Slide {
    open(&fixture(name).path, Options::default())
}

fn whole(slide: &Slide, level: usize) -> RgbImage {
    let size = slide.info().levels[level].size();
    let batch = slide.read(&[Region::new(level as u32, 0, 0, size.width, size.height)]).unwrap();
    batch.outcome.check().unwrap();
    RgbImage { size, pixels: batch.pixels }
}

/// Cuts a region out pixel by pixel, with white outside the picture.
fn crop(picture: &RgbImage, region: &Region) -> Vec<u8> {
    let (width, height) = (i64::from(picture.size.width), i64::from(picture.size.height));
    let pixel = |x: i64, y: i64| match (0..width).contains(&x) && (0..height).contains(&y) {
        true => picture.pixels.as_chunks::<3>().0[(y * width + x) as usize],
        false => [255; 3],
    };
    (0..i64::from(region.height))
        .flat_map(|y| (0..i64::from(region.width)).flat_map(move |x| pixel(region.x + x, region.y + y)))
        .collect()
}

#[test]
fn every_generated_slide_gives_its_source_pixels_and_metadata() {
    common::need(Group::OpenSlide);
    for entry in common::readable() {
        let (fixture, name) = (fixture(&entry.name), &entry.name);
        let (truth, slide) = (fixture.truth.unwrap(), open(&fixture.path, Options::default()));
        let same = |found: &RgbImage, right: &RgbImage| {
            assert_eq!(found.size, right.size, "{name}");
            assert!(mean_error(&found.pixels, &right.pixels) <= truth.loss, "{name}");
        };
        let info = slide.info();
        assert_eq!(
            (&info.format, info.levels.len(), info.orientation),
            (&truth.format, truth.levels.len(), truth.orientation),
            "{name}"
        );
        assert!(info.associated.iter().eq(truth.associated.keys()), "{name}");
        assert!(
            info.levels
                .iter()
                .zip(&truth.downsamples)
                .all(|(level, right)| (level.downsample - right).abs() < 1e-6),
            "{name}"
        );
        assert_eq!(slide.icc_profile().unwrap(), truth.icc_profile, "{name}");
        truth.levels.iter().enumerate().for_each(|(level, right)| same(&whole(&slide, level), right));
        truth.associated.iter().for_each(|(which, right)| same(&slide.associated(which).unwrap(), right));
        for (plane, right) in &truth.other_planes {
            same(
                &whole(&Reader::new(Options::default()).open_plane(&fixture.path, *plane).unwrap(), 0),
                right,
            );
        }
    }
}

#[test]
#[ignore = "needs the public slides in SLIDEGATE_FIXTURES"]
fn outside_cases_give_their_expected_pixels() {
    let folder = cases::folder().expect("SLIDEGATE_FIXTURES holds no cases.json");
    common::need(Group::OpenSlide);
    for case in cases::load(&folder) {
        let slide = open(&case.path, Options::default());
        for (region, right) in &case.regions {
            assert!(
                largest_error(&slide.read(&[*region]).unwrap().pixels, right) <= case.tolerance,
                "{:?}",
                case.path
            );
        }
    }
}

#[test]
fn each_tile_is_decoded_once_a_batch_and_the_ledger_counts_it() {
    let slide = slide("tiff-uncompressed");
    let stats = slide.read(&[Region::new(0, 250, 250, 10, 10); 50]).unwrap().outcome.stats;
    assert_eq!(
        (stats.tiles.cpu, stats.tiles.total(), stats.bytes.compressed),
        (4, 4, 2 * 10 * 256 * 3),
        "only the ten rows are read"
    );
    assert_eq!((stats.bytes.host_to_device, stats.bytes.device_to_host), (0, 0));
    assert!(stats.bytes.host >= 50 * 300);
}

#[test]
fn the_cache_changes_no_pixel_and_keeps_slides_and_planes_apart() {
    for budget in [100, 500_000, 64 << 20] {
        let reader = Reader::new(Options::default().tile_cache_bytes(budget));
        let other = Plane { focal: 1, optical_path: 0 };
        let sources = [
            ("svs-gt450", Plane::default()),
            ("svs-icc", Plane::default()),
            ("dicom-planes", Plane::default()),
            ("dicom-planes", other),
        ];
        for (name, plane) in sources.iter().chain(&sources) {
            let [cached, plain] = [&reader, &Reader::new(Options::default())]
                .map(|reader| reader.open_plane(fixture(name).path, *plane).unwrap());
            let regions = scatter(&plain, 20, 7);
            assert!(
                cached.read(&regions).unwrap().pixels == plain.read(&regions).unwrap().pixels,
                "{name} in {budget}"
            );
        }
    }
}

#[test]
fn an_overlapping_read_gives_hits_and_misses_at_any_tile_size() {
    for name in ["svs-jpeg-rgb", "tiff-oblong-tiles", "dicom-odd-tiles"] {
        let slide = open(&fixture(name).path, Options::default().tile_cache_bytes(8 << 20));
        let width = slide.info().levels[0].tile.unwrap().width;
        let counts = [0, width]
            .map(|x| slide.read(&[Region::new(0, x.into(), 0, width + 1, 5)]).unwrap().outcome.stats);
        assert_eq!(
            counts.map(|stats| (stats.cache_hits, stats.cache_misses, stats.tiles.cpu)),
            [(0, 2, 2), (1, 1, 1)],
            "{name}"
        );
    }
}

#[test]
fn a_file_that_is_rewritten_is_not_served_from_the_cache() {
    let (reader, file) =
        (Reader::new(Options::default().tile_cache_bytes(8 << 20)), tempfile::NamedTempFile::new().unwrap());
    for name in ["svs-gt450", "tiff-packbits"] {
        std::fs::write(file.path(), std::fs::read(fixture(name).path).unwrap()).unwrap();
        assert_eq!(whole(&reader.open(file.path()).unwrap(), 0), whole(&slide(name), 0));
    }
}

#[test]
fn one_bad_tile_fails_only_its_own_patches_on_both_host_routes() {
    common::need(Group::OpenSlide);
    let fixture = fixture("svs-tile-cut-short");
    let regions = [(400, 300), (5, 5), (300, 10), (590, 400)].map(|(x, y)| Region::new(0, x, y, 40, 40));
    for (route, cache) in
        [(RouteName::PinnedCpu, 0), (RouteName::OpenSlide, 0), (RouteName::OpenSlide, 1 << 20)]
    {
        let slide = open(&fixture.path, Options::default().route(route).tile_cache_bytes(cache));
        for _ in 0..2 {
            let batch = slide.read(&regions).unwrap();
            let [
                PatchStatus::Complete,
                PatchStatus::Failed(error),
                PatchStatus::Complete,
                PatchStatus::Filled,
            ] = &batch.outcome.statuses[..]
            else {
                panic!("{route}: {:?}", batch.outcome.statuses);
            };
            assert!(error.to_string().contains("tile"), "{error}");
            assert!(batch.patch(1).iter().all(|&sample| sample == 255));
            assert!(
                mean_error(batch.patch(2), &crop(&fixture.truth.as_ref().unwrap().levels[0], &regions[2]))
                    < 8.0
            );
        }
    }
}

#[test]
fn absent_tiles_and_the_outside_take_the_fill_colour_and_are_told() {
    let slide = open(&fixture("dicom-sparse").path, Options::default().fill([1, 2, 3]));
    let (level, tile) = (slide.info().levels[0], slide.info().levels[0].tile.unwrap());
    let corners = (0..level.height)
        .step_by(tile.height as usize)
        .flat_map(|y| (0..level.width).step_by(tile.width as usize).map(move |x| (x.into(), y.into())));
    let regions: Vec<_> = corners.chain([(-9, 1 << 39)]).map(|(x, y)| Region::new(0, x, y, 2, 2)).collect();
    let batch = slide.read(&regions).unwrap();
    let filled: Vec<_> = batch.outcome.statuses.iter().map(|status| *status == PatchStatus::Filled).collect();
    assert!(filled.iter().filter(|&&filled| filled).count() >= 2 && filled.contains(&false));
    assert!(
        filled
            .iter()
            .enumerate()
            .all(|(index, &filled)| filled == (batch.patch(index) == [1, 2, 3].repeat(4)))
    );
}

#[test]
fn impossible_requests_name_their_cause() {
    let slide = slide("svs-gt450");
    let message = |region| slide.read(&[Region::new(0, 0, 0, 1, 1), region]).unwrap_err().to_string();
    assert_eq!(message(Region::new(2, 0, 0, 1, 1)), "there is no level 2: the slide has levels 0 to 1");
    assert_eq!(message(Region::new(0, 0, 0, 0, 5)), "region 1: a size of 0 x 5 holds no pixel");
    assert!(message(Region::new(0, i64::MIN, 0, 1, 1)).contains("distance from the origin"));
    assert!(message(Region::new(0, 0, 0, u32::MAX, u32::MAX)).contains("region area"));
    let short = slide.read_into(&[Region::new(0, 0, 0, 2, 2)], Target::Host(&mut [0; 11])).unwrap_err();
    assert_eq!(short.to_string(), "the buffer has 11 bytes, and the regions need 12");
    assert!(slide.associated("barcode").unwrap_err().to_string().contains("label, macro, thumbnail"));
    assert_eq!(slide.read_device(&[]).unwrap_err().to_string(), "no GPU was asked for");
    let plane = Reader::new(Options::default())
        .open_plane(fixture("svs-gt450").path, Plane { focal: 1, optical_path: 0 });
    assert_eq!(plane.unwrap_err().kind(), ErrorKind::Request);
}

#[test]
fn a_lying_colour_tag_and_an_implausible_mpp_are_warned_of() {
    let warns = |name, words| slide(name).info().warnings.iter().any(|warning| warning.contains(words));
    assert!(warns("dicom-33003-ybr-ict", "tagged YBR_ICT") && warns("tiff-jpeg-tagged-rgb", "read as YCbCr"));
    assert!(warns("tiff-implausible-mpp", "implausible"));
    assert_eq!(slide("svs-jpeg-rgb").info().warnings, [""; 0]);
}

#[test]
fn a_read_at_a_target_mpp_scales_x_and_y_apart() {
    let slide = slide("tiff-uncompressed");
    let (base, finest) = (slide.info().mpp.unwrap(), whole(&slide, 0));
    let read = |x: f64, y: f64, size| {
        let target = Mpp { x: base.x * x, y: base.y * y };
        slide.read_at_mpp(&[ScaledRegion { x: 400, y: 320, size }], target, None).unwrap()
    };
    assert_eq!(read(1.0, 1.0, Size::new(90, 70)).pixels, crop(&finest, &Region::new(0, 400, 320, 90, 70)));

    // Halving x alone weighs four columns 1, 3, 3, 1, and leaves the rows as they are.
    let source = crop(&finest, &Region::new(0, 399, 320, 102, 20));
    let halved = source.chunks(102 * 3).flat_map(|row| {
        (0..150).map(move |at| {
            [1.0, 3.0, 3.0, 1.0]
                .iter()
                .zip(0..)
                .map(|(weight, tap)| weight * f64::from(row[(at / 3 * 2 + tap) * 3 + at % 3]))
                .sum::<f64>()
                / 8.0
        })
    });
    assert!(
        read(2.0, 1.0, Size::new(50, 20))
            .pixels
            .iter()
            .zip(halved)
            .all(|(&found, right)| (f64::from(found) - right).abs() <= 0.51)
    );

    let coarse = slide.info().levels[1].downsample;
    assert_eq!(read(coarse, coarse, Size::new(40, 40)).outcome.stats.tiles.cpu, 1, "it comes from level 1");
}

#[test]
fn an_unknown_or_implausible_mpp_needs_an_override() {
    let (region, half) = ([ScaledRegion { x: 0, y: 0, size: Size::new(8, 8) }], Mpp { x: 0.5, y: 0.5 });
    for (name, words) in [("svs-no-mpp", "does not state its MPP"), ("tiff-implausible-mpp", "MPP")] {
        let slide = slide(name);
        assert!(slide.read_at_mpp(&region, half, None).unwrap_err().to_string().contains(words));
        let given = slide.read_at_mpp(&region, half, Some(half)).unwrap();
        assert_eq!(given.pixels, slide.read(&[Region::new(0, 0, 0, 8, 8)]).unwrap().pixels);
    }
}

#[test]
fn a_tensor_is_turned_normalised_and_channels_first() {
    let (slide, region) = (slide("tiff-uncompressed"), Region::new(0, 700, 500, 9, 9));
    let (pixels, transform) = (slide.read(&[region]).unwrap().pixels, Transform::imagenet(9));
    // A quarter turn anticlockwise: the right-hand column becomes the top row.
    let (turn, mut out) = (Turn { flip_x: true, flip_y: false, transpose: true }, [0; 2 * 3 * 81]);
    slide.read_tensor(&[(region, turn)], &transform, Target::Host(&mut out)).unwrap();
    for (at, bytes) in out.as_chunks().0.iter().enumerate() {
        let (channel, y, x) = (at / 81, at / 9 % 9, at % 9);
        let right = (f32::from(pixels[(x * 9 + 8 - y) * 3 + channel]) / 255.0 - transform.mean[channel])
            / transform.std[channel];
        assert!((half::f16::from_le_bytes(*bytes).to_f32() - right).abs() < 0.002, "element {at}");
    }
}

#[test]
fn conversion_to_srgb_changes_a_wide_gamut_and_keeps_srgb() {
    let change = |name| {
        let slide = slide(name);
        let (before, mut after) = (whole(&slide, 0).pixels, whole(&slide, 0).pixels);
        ToSrgb::new(&slide.icc_profile().unwrap().unwrap()).unwrap().apply(&mut after).unwrap();
        mean_error(&before, &after)
    };
    assert!(change("svs-icc") > 5.0 && change("dicom-pyramid") < 0.1);
    assert!(ToSrgb::new(b"not a profile").is_err_and(|error| error.to_string().contains("ICC profile")));
}

#[test]
fn prefetch_keeps_order_stays_within_its_depth_and_passes_on_a_panic() {
    let asked = std::cell::Cell::new(0);
    let mut squares =
        prefetch((0..50).inspect(|_| asked.set(asked.get() + 1)), 3, |number: u64| number * number);
    assert_eq!((squares.next(), squares.next(), asked.get()), (Some(0), Some(1), 5));
    assert!(squares.eq((2..50).map(|number| number * number)));
    assert!(
        std::panic::catch_unwind(|| prefetch(0..9, 2, |number: u32| assert_ne!(number, 4)).count()).is_err()
    );
}
