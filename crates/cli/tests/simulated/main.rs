//! The CUDA pipeline, its kernels and the choice of a route, on the simulated driver.

#[path = "../common/mod.rs"]
mod common;
mod policy;
mod tiles;
mod worker;

use std::sync::Arc;

use common::{device_checks as checks, fixture};
use slidegate::{DecoderName, ErrorKind, Options, Reader, Region, Result, RouteName, Stats, Target};
use slidegate_codec::{Layout, TileHeader};
use slidegate_core::{Alpha, ColourTag, Compression, Encoding, Ledger, Patch, Rect};
use slidegate_cuda::{Call, DecodedOn, DeviceDecoder, Job};
use slidegate_engine::{Level, Settings};
use slidegate_simulator::load_driver;

const PLAIN: &str = "tiff-uncompressed";

#[test]
fn every_lossless_tiff_agrees_with_the_cpu() {
    load_driver();
    let reader = Reader::new(Options::default().gpu(0).poison(true).route(RouteName::TiffCuda));
    let names = [
        PLAIN,
        "tiff-planar-uncompressed",
        "tiff-grey-lzw",
        "tiff-grey-inverted",
        "tiff-alpha",
        "tiff-alpha-premultiplied",
        "tiff-big-endian",
        "tiff-packbits",
    ];
    for name in names {
        checks::agrees_with_the_cpu(&reader, &fixture(name).path);
    }
}

#[test]
fn a_patch_is_the_same_alone_and_in_any_mixed_batch() {
    load_driver();
    let options = Options::default().gpu(0).poison(true);
    common::mixed::a_patch_is_the_same_alone_and_in_any_mixed_batch(options.clone(), true, 3);
    common::mixed::a_patch_is_the_same_alone_and_in_any_mixed_batch(
        options.tile_cache_bytes(1 << 20),
        false,
        1,
    );
}

#[test]
fn host_routes_upload_their_pixels() {
    load_driver();
    common::need(slidegate_libraries::Group::OpenSlide);
    checks::agrees_with_the_cpu(
        &Reader::new(Options::default().gpu(0).route(RouteName::PinnedCpu)),
        &fixture("svs-empty-tile").path,
    );
    let leica = checks::agrees_with_the_cpu(
        &Reader::new(Options::default().gpu(0)),
        &fixture("leica-mixed-tiles").path,
    );
    assert_eq!(leica.selection(0).unwrap().route, RouteName::OpenSlide);
}

#[test]
fn cpu_decoding_on_a_cuda_route_is_called_cpu_decoding() {
    load_driver();
    let label = |name| {
        let slide = common::open(&fixture(name).path, Options::default().route(RouteName::TiffCuda));
        slide.read_device(&[Region::new(0, 0, 0, 300, 300)]).unwrap().outcome.stats.tiles.label()
    };
    assert_eq!([label("tiff-packbits"), label(PLAIN)], ["cpu", "gpu"]);
}

#[test]
fn lzw_and_deflate_go_to_native_by_default_and_to_the_cpu_if_another_decoder_is_named() {
    load_driver();
    for name in ["tiff-grey-lzw", "tiff-absent-tile"] {
        let named = Options::default().gpu(0).decoder(DecoderName::NvImageCodec);
        for (options, decoder, label) in
            [(Options::default().gpu(0), Some(DecoderName::Native), "gpu"), (named, None, "cpu")]
        {
            let slide = common::open(&fixture(name).path, options);
            let tiles = slide.read_device(&[Region::new(0, 0, 0, 99, 99)]).unwrap().outcome.stats.tiles;
            let selection = slide.selection(0).unwrap();
            assert_eq!(
                (selection.route, selection.decoder, tiles.label()),
                (RouteName::TiffCuda, decoder, label.to_owned())
            );
        }
    }
}

macro_rules! simulated {
    ($($name:ident($($argument:expr),*);)*) => {$(
        #[test]
        fn $name() {
            load_driver();
            checks::$name($($argument),*);
        }
    )*};
}

simulated! {
    pixels_do_not_depend_on_batching(None, PLAIN, 150);
    cached_reads_equal_uncached_ones(None, [PLAIN, "tiff-deflate"]);
    a_callers_buffer_and_stream_are_honoured(None, PLAIN);
    warm_reads_allocate_nothing(None, PLAIN);
    the_tensor_kernel_matches_the_cpu(PLAIN);
    threads_and_prefetch_get_their_own_pixels(None, PLAIN);
    one_bad_tile_fails_only_its_own_patches(None, &fixture("tiff-deflate").path, checks::spoilt("tiff-deflate", |bytes| bytes.fill(0xFF)).path());
}

mod native {
    use super::*;

    const NATIVE: checks::Decoder = Some(DecoderName::Native);
    const JPEG: &str = "svs-gt450";

    /// The stream keeps its end marker, so it is the kernel that has to refuse it.
    fn lose_the_middle(bytes: &mut [u8]) {
        let len = bytes.len();
        bytes[len / 2..len - 2].fill(0xFF);
    }

    #[test]
    fn ndpi_and_leica_agree_with_the_cpu() {
        load_driver();
        let reader = Reader::new(checks::on_gpu(NATIVE));
        for name in ["ndpi-no-offsets", "leica-two-regions"] {
            checks::agrees_with_the_cpu(&reader, &fixture(name).path);
        }
    }

    #[test]
    fn an_ndpi_survives_wrong_offsets_and_damage() {
        load_driver();
        common::ndpi::wrong_restart_offsets_change_no_pixel(checks::on_gpu(NATIVE));
        common::ndpi::a_damaged_interval_fails_alone(checks::on_gpu(NATIVE));
    }

    simulated! {
        cached_reads_equal_uncached_ones(NATIVE, [JPEG, "svs-jpeg-422"]);
        warm_reads_allocate_nothing(NATIVE, JPEG);
        one_bad_tile_fails_only_its_own_patches(NATIVE, &fixture(JPEG).path, checks::spoilt(JPEG, lose_the_middle).path());
    }

    #[test]
    fn both_cuda_routes_equal_the_cpu() {
        load_driver();
        let reader = Reader::new(checks::on_gpu(NATIVE));
        let route =
            |name| checks::agrees_with_the_cpu(&reader, &fixture(name).path).selection(0).unwrap().route;
        assert_eq!(
            ["svs-coarse-empty-tile", "dicom-pyramid"].map(route),
            [RouteName::TiffCuda, RouteName::DicomCuda]
        );
    }
}

#[test]
fn a_released_buffer_is_poisoned_in_test_mode() {
    load_driver();
    let reader = Reader::new(Options::default().gpu(0).poison(true));
    let slide = reader.open(fixture(PLAIN).path).unwrap();
    let address = slide.read_device(&[Region::new(0, 0, 0, 50, 50)]).unwrap().pixels.address();
    let reused = (0..2)
        .map(|_| reader.device_buffer(7500).unwrap())
        .find(|buffer| buffer.address() == address)
        .unwrap();
    assert_eq!(reused.to_vec().unwrap(), [0xA5; 7500]);
}

#[test]
fn a_large_buffer_has_room_for_a_somewhat_larger_batch() {
    load_driver();
    let reader = Reader::new(Options::default().gpu(0));
    let counts = [320, 399, 401].map(|mebibytes| {
        reader.device_buffer(mebibytes << 20).unwrap();
        reader.allocations()
    });
    assert_eq!(counts, [1, 1, 2]);
}

/// Decodes JPEG to planes on the CPU and uploads them, which leaves upsampling and colour to the kernel.
struct PlanesOnly {
    swap_chroma: bool,
}

#[allow(unsafe_code)]
impl DeviceDecoder for PlanesOnly {
    fn name(&self) -> DecoderName {
        DecoderName::NvImageCodec
    }

    fn layout(&self, header: &TileHeader) -> Result<Layout> {
        Ok(Layout::planar(header, Alpha::None, 1))
    }

    unsafe fn decode(&self, call: Call<'_>, _: &mut Ledger) -> Result<Vec<Result<DecodedOn>>> {
        let Call { jobs, stream, .. } = call;
        let decode = |job: &Job<'_>| {
            let size = job.header.size;
            let image = slidegate_codec::single_tile(
                job.bytes.to_vec(),
                size,
                Encoding::new(Compression::Jpeg, ColourTag::YCbCr),
            );
            let mut packed = Vec::new();
            slidegate_codec::with_tile(
                &image,
                0,
                Rect::whole(size),
                [0; 3],
                &mut Stats::default(),
                |planes| {
                    for index in (if self.swap_chroma { [0, 2, 1] } else { [0, 1, 2] })
                        .into_iter()
                        .take(job.header.components)
                    {
                        let (plane, size) = (planes.layout.planes[index], planes.layout.plane_size(index));
                        let rows =
                            planes.bytes[plane.offset..].chunks(plane.stride).take(size.height as usize);
                        packed.extend(rows.flat_map(|row| &row[..size.width as usize]));
                    }
                },
            )?;
            // SAFETY: the output has room for the layout, and the simulated copy is done when it returns.
            unsafe { stream.upload(&packed, job.output) }.map(|()| DecodedOn::Hybrid)
        };
        Ok(jobs.iter().map(decode).collect())
    }
}

fn bind(name: &str, level: usize, swap_chroma: bool) -> Result<(slidegate_engine::Engine, Level)> {
    load_driver();
    let slidegate_tiff::Detected::Slide(container) = slidegate_tiff::open(&fixture(name).path)? else {
        panic!("{name} is ours")
    };
    let engine =
        slidegate_engine::Engine::new(Settings { gpu: Some(0), poison: true, ..Settings::default() });
    let level =
        engine.bind_to_gpu(container.levels[level].clone(), Some(Arc::new(PlanesOnly { swap_chroma })))?;
    Ok((engine, level))
}

#[test]
fn the_compose_kernel_equals_the_cpu_exactly_on_every_sampling() {
    let cases = [
        ("svs-gt450", 0),
        ("svs-jpeg-422", 0),
        ("svs-lzw-label", 0),
        ("tiff-jpeg-444", 0),
        ("tiff-grey-jpeg", 0),
        ("philips-padded", 0),
        ("svs-coarse-empty-tile", 1),
    ];
    for (name, level) in cases {
        let cpu = common::open(&fixture(name).path, Options::default());
        let regions: Vec<_> =
            common::scatter(&cpu, 60, 9).into_iter().filter(|region| region.level == level).collect();
        let right = cpu.read(&regions).unwrap();
        let mut found = vec![0; right.pixels.len()];
        let (engine, bound) = bind(name, level as usize, false).unwrap();
        let outcome =
            engine.read_level(&bound, &Patch::pack(&regions).unwrap(), Target::Host(&mut found)).unwrap();
        assert_eq!(outcome.statuses, right.outcome.statuses, "{name}");
        assert_eq!(common::largest_error(&found, &right.pixels), 0, "{name}");
    }
}

#[test]
fn the_probe_refuses_a_decoder_with_wrong_colours() {
    assert_eq!(bind("svs-gt450", 0, true).err().unwrap().kind(), ErrorKind::ProbeFailed);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_reads_on_the_cpu_and_is_refused_the_gpu() {
    load_driver();
    let slide = common::open(
        &fixture("svs-gt450").path,
        Options::default().gpu(0).threads(4).route(RouteName::PinnedCpu),
    );
    let regions = common::scatter(&slide, 20, 1);
    let right = slide.read_device(&regions).unwrap().pixels.to_vec().unwrap();
    let mut status = -1;
    // SAFETY: the child only reads and then exits, without running the test harness's exit code.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let refused =
                slide.read_device(&regions).is_err_and(|error| error.to_string().contains("after fork"));
            libc::_exit(i32::from(
                !(refused && slide.read(&regions).is_ok_and(|batch| batch.pixels == right)),
            ));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}
