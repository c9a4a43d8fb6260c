//! The tests that need a real GPU. Without one each is reported as ignored, unless `SLIDEGATE_REQUIRE_GPU=1`.

#[path = "../common/mod.rs"]
mod common;

use common::{cases, device_checks as checks, fixture, largest_error};
use libtest_mimic::{Arguments, Trial};
use slidegate::{Codec, DecoderName, ErrorKind, Options, Policy, Reader, Region, RouteName, Slide};
use slidegate_fixtures::{Store, TemporarySlide};
use slidegate_libraries::Group;

/// A reader that prefers `decoder`, whatever the project's own trials have said, and falls back as usual.
fn reader(decoder: DecoderName) -> Reader {
    Reader::new(checks::on_gpu(None).policy(Policy::load(common::accepting(&[decoder])).unwrap()))
}

/// Holds a slide to the route that its container and codec should get.
fn assert_routed(slide: &Slide, decoder: DecoderName) {
    let (selection, name) = (slide.selection(0).unwrap(), slide.path().to_string_lossy());
    // Tiles that `native` does not decode either, such as planar or 16-bit ones, are only composed on the GPU.
    let only_native_decodes = || {
        let with_native = reader(DecoderName::Native).open(slide.path()).unwrap();
        decoder != DecoderName::Native && with_native.selection(0).unwrap().decoder.is_some()
    };
    let wanted = match (slide.info().format.as_str(), selection.codec) {
        (_, None) => RouteName::OpenSlide,
        ("dicom", Some(Codec::Jpeg | Codec::Jpeg2000 | Codec::Htj2k)) => RouteName::DicomCuda,
        ("dicom" | "image", _) => RouteName::PinnedCpu,
        (_, Some(Codec::Lzw | Codec::Deflate)) if only_native_decodes() => RouteName::PinnedCpu,
        // No GPU decoder reads JPEG colours that are stored apart, or JPEG 2000 with alpha.
        _ if ["planar-jpeg", "jp2k-rgba"].iter().any(|kind| name.contains(kind)) => RouteName::PinnedCpu,
        _ => RouteName::TiffCuda,
    };
    assert_eq!(selection.route, wanted, "{slide:?}: {:?}", selection.rejected);
    let expected = [ErrorKind::ContainerUnsupported, ErrorKind::CodecUnsupported, ErrorKind::RuledOut];
    assert!(selection.decoder.is_none_or(|chosen| chosen == decoder));
    assert!(
        selection.rejected.iter().all(|rejection| expected.contains(&rejection.reason.kind())),
        "{selection:?}"
    );
    assert!(wanted.is_cuda() || selection.rejected.len() >= 2);
}

/// Runs `check` on every item, so that one run names all that fail.
fn each<T>(items: impl IntoIterator<Item = T>, check: impl Fn(&T)) {
    let failed = |item: &T| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(item))).is_err();
    assert_eq!(items.into_iter().filter(failed).count(), 0, "so many failed");
}

fn every_generated_slide_gets_its_route_and_agrees_with_the_cpu(decoder: DecoderName) {
    let reader = reader(decoder);
    each(common::readable(), |entry| {
        assert_routed(&checks::agrees_with_the_cpu(&reader, &fixture(&entry.name).path), decoder)
    });
}

fn every_outside_case_gets_its_route_and_its_expected_pixels(decoder: DecoderName) {
    let reader = reader(decoder);
    each(cases::load(&cases::folder().unwrap()), |case| {
        let slide = reader.open(&case.path).unwrap();
        let selection = slide.selection(0).unwrap();
        let slack =
            if decoder == DecoderName::NvImageCodec && selection.codec == Some(Codec::Jpeg) { 5 } else { 0 };
        for (region, right) in &case.regions {
            let error =
                largest_error(&slide.read_device(&[*region]).unwrap().pixels.to_vec().unwrap(), right);
            assert!(error <= case.tolerance.max(slack), "{:?} is off by {error} at {region:?}", case.path);
        }
        assert_routed(&slide, decoder);
    });
}

fn compressed_tiles_are_decoded_on_the_gpu_and_go_up_compressed(decoder: DecoderName) {
    let reader = reader(decoder);
    each(["svs-jpeg-rgb", "svs-jpeg-420", "svs-33003", "svs-33005", "dicom-jpeg", "dicom-htj2k"], |name| {
        let slide = reader.open(fixture(name).path).unwrap();
        let stats = slide.read_device(&[Region::new(0, 100, 100, 1000, 1000)]).unwrap().outcome.stats;
        assert_eq!(
            (stats.tiles.total(), stats.tiles.cpu, stats.bytes.host, stats.bytes.device_to_host),
            (25, 0, 0, if decoder == DecoderName::Native { 100 } else { 0 }),
            "{name}"
        );
        assert!(
            stats.bytes.host_to_device < stats.bytes.compressed * 11 / 10 + 25 * 8192,
            "{name}: {stats:?}"
        );
    });
}

fn a_read_of_several_passes_is_whole(decoder: DecoderName) {
    let scaled = TemporarySlide::new(&Store::from_env(), "svs-jpeg-420", 2500, 1).unwrap();
    let [slide, cpu] =
        [reader(decoder), Reader::new(Options::default())].map(|reader| reader.open(&scaled.path).unwrap());
    let regions: Vec<_> =
        (0..2401).map(|at| Region::new(0, at % 49 * 256 + 240, at / 49 * 256 + 240, 32, 32)).collect();
    let batch = slide.read_device(&regions).unwrap();
    assert_eq!(batch.outcome.stats.tiles.total(), 2500);
    assert!(largest_error(&batch.pixels.to_vec().unwrap(), &cpu.read(&regions).unwrap().pixels) <= 5);
}

fn a_patch_is_the_same_alone_and_in_any_mixed_batch(decoder: DecoderName) {
    // A policy, unlike a named decoder, leaves the other routes to the slides that need them.
    let policy = slidegate::Policy::load(common::accepting(&[decoder])).unwrap();
    let options = Options::default().gpu(0).poison(true).policy(policy);
    common::mixed::a_patch_is_the_same_alone_and_in_any_mixed_batch(options, true, 12);
}

fn one_bad_tile_fails_only_its_own_patches(decoder: DecoderName) {
    let cut_short: fn(&mut [u8]) = |bytes| {
        let half = bytes.len() / 2;
        bytes[half..].fill(0);
    };
    // These pass our own header checks, so it is the decoder that has to refuse them.
    let no_huffman_table: fn(&mut [u8]) = |bytes| {
        let scan = bytes.windows(2).position(|pair| pair == [0xFF, 0xDA]).unwrap();
        bytes[scan + 4] = 9;
    };
    let no_progression: fn(&mut [u8]) = |bytes| {
        let style = bytes.windows(2).position(|pair| pair == [0xFF, 0x52]).unwrap();
        bytes[style + 9] = 200;
    };
    each(
        [("svs-jpeg-420", cut_short), ("svs-jpeg-420", no_huffman_table), ("svs-33005", no_progression)],
        |(name, spoil)| {
            checks::one_bad_tile_fails_only_its_own_patches(
                Some(decoder),
                &fixture(name).path,
                checks::spoilt(name, spoil).path(),
            );
        },
    );
}

fn no_patch_changes_where_openslide_raises(decoder: DecoderName) {
    each(common::damage::COMPRESSED, |name| {
        let options = Options::default().gpu(0).route(RouteName::TiffCuda).decoder(decoder);
        common::damage::no_patch_changes_where_openslide_raises(name, options, 600);
    });
}

fn a_cache_too_large_for_the_card_falls_back_with_that_reason(_: DecoderName) {
    let slide = common::open(&fixture("svs-gt450").path, Options::default().gpu(0).tile_cache_bytes(1 << 42));
    let selection = slide.selection(0).unwrap();
    assert_eq!(
        (selection.route, selection.rejected[0].reason.kind()),
        (RouteName::PinnedCpu, ErrorKind::OutOfDeviceMemory)
    );
}

macro_rules! tests {
    ($($name:ident $(= $body:expr)?),* $(,)?) => {
        [$((stringify!($name), tests!(@body $name $($body)?) as fn(DecoderName))),*]
    };
    (@body $name:ident) => { $name };
    (@body $name:ident $body:expr) => { $body };
}

fn main() {
    let tests = tests![
        every_generated_slide_gets_its_route_and_agrees_with_the_cpu,
        every_outside_case_gets_its_route_and_its_expected_pixels,
        compressed_tiles_are_decoded_on_the_gpu_and_go_up_compressed,
        a_read_of_several_passes_is_whole,
        one_bad_tile_fails_only_its_own_patches,
        no_patch_changes_where_openslide_raises,
        a_patch_is_the_same_alone_and_in_any_mixed_batch,
        a_cache_too_large_for_the_card_falls_back_with_that_reason,
        wrong_restart_offsets_change_no_pixel = |_| common::ndpi::wrong_restart_offsets_change_no_pixel(
            checks::on_gpu(Some(DecoderName::Native))
        ),
        a_damaged_interval_fails_alone =
            |_| common::ndpi::a_damaged_interval_fails_alone(checks::on_gpu(Some(DecoderName::Native))),
        jpeg_pixels_do_not_depend_on_batching =
            |decoder| checks::pixels_do_not_depend_on_batching(Some(decoder), "svs-jpeg-420", 1000),
        jpeg2000_pixels_do_not_depend_on_batching =
            |decoder| checks::pixels_do_not_depend_on_batching(Some(decoder), "svs-33003", 200),
        cached_reads_equal_uncached_ones = |decoder| checks::cached_reads_equal_uncached_ones(
            Some(decoder),
            ["svs-jpeg-rgb", "svs-jpeg-420"]
        ),
        a_callers_buffer_and_stream_are_honoured =
            |decoder| checks::a_callers_buffer_and_stream_are_honoured(Some(decoder), "svs-jpeg-rgb"),
        warm_reads_allocate_nothing =
            |decoder| checks::warm_reads_allocate_nothing(Some(decoder), "svs-jpeg-420"),
        the_tensor_kernel_matches_the_cpu = |_| checks::the_tensor_kernel_matches_the_cpu("svs-jpeg-420"),
        threads_and_prefetch_get_their_own_pixels =
            |decoder| checks::threads_and_prefetch_get_their_own_pixels(Some(decoder), "svs-jpeg-420"),
    ];
    let (arguments, gpu) = (Arguments::from_args(), slidegate_cuda::describe(0));
    let required = std::env::var("SLIDEGATE_REQUIRE_GPU").is_ok_and(|value| value == "1");
    let trial = |decoder: DecoderName, (name, test): (&str, fn(DecoderName))| {
        let name = format!("{decoder}::{name}");
        let no_cases = (name.contains("outside") && cases::folder().is_none())
            .then(|| "SLIDEGATE_FIXTURES holds no cases.json".to_owned());
        let why = gpu.as_ref().err().filter(|_| !required).map(ToString::to_string).or(no_cases);
        why.iter().filter(|_| !arguments.list).for_each(|why| println!("{name} is ignored: {why}"));
        let gpu = gpu.clone();
        let run = move || {
            let cuda = gpu?.cuda.0;
            common::need(Group::OpenSlide);
            if decoder == DecoderName::NvImageCodec {
                slidegate_libraries::ensure(Group::NvImageCodec, Some(cuda))?;
            }
            test(decoder);
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(why.is_some())
    };
    let trials = DecoderName::ALL.iter().flat_map(|&decoder| tests.map(|test| trial(decoder, test)));
    libtest_mimic::run(&arguments, trials.collect()).exit();
}
