//! Checks of reads into device memory. They run on a real GPU, and on the simulated driver.

use std::path::Path;

use slidegate::{
    Codec, DecoderName, DeviceSpan, Options, PatchStatus, Reader, Region, RouteName, Slide, Target,
    Transform, Turn, prefetch,
};

use super::{fixture, largest_error, open, scatter};

/// The decoder of the CUDA routes, if the slide needs one.
pub type Decoder = Option<DecoderName>;

pub fn on_gpu(decoder: Decoder) -> Options {
    decoder.into_iter().fold(Options::default().gpu(0).poison(true), Options::decoder)
}

fn on(route: RouteName, decoder: Decoder) -> Options {
    on_gpu(decoder.filter(|_| route.is_cuda())).route(route)
}

fn pixels(slide: &Slide, regions: &[Region]) -> Vec<u8> {
    let batch = slide.read_device(regions).unwrap();
    batch.outcome.check().unwrap();
    batch.pixels.to_vec().unwrap()
}

/// Reads the slide through whichever route a GPU gets, and holds it to the CPU's pixels and statuses.
pub fn agrees_with_the_cpu(reader: &Reader, path: &Path) -> Slide {
    let (slide, cpu) = (reader.open(path).unwrap(), open(path, Options::default()));
    let regions = scatter(&slide, 24, 1);
    let (found, right) = (slide.read_device(&regions).unwrap(), cpu.read(&regions).unwrap());
    assert_eq!(found.outcome.statuses, right.outcome.statuses, "{path:?}");
    let (selection, stats) = (slide.selection(0).unwrap(), found.outcome.stats);
    let status_words = if selection.decoder == Some(DecoderName::Native) { stats.tiles.gpu } else { 0 };
    assert_eq!(stats.bytes.device_to_host, 4 * status_words, "{path:?}");
    let tolerance = match selection.decoder.and(selection.codec) {
        Some(Codec::Jpeg) if selection.decoder == Some(DecoderName::Native) => 0,
        Some(Codec::Jpeg) => 5,
        Some(_) => 3,
        None => 0,
    };
    let error = largest_error(&found.pixels.to_vec().unwrap(), &right.pixels);
    assert!(error <= tolerance, "{path:?} is off by {error}");
    slide
}

pub fn pixels_do_not_depend_on_batching(decoder: Decoder, name: &str, largest: usize) {
    let slide = open(&fixture(name).path, on(RouteName::TiffCuda, decoder));
    let regions = scatter(&slide, largest, 2);
    let whole = pixels(&slide, &regions);
    for size in [1, 7, 65] {
        let parts: Vec<_> = regions[..70].chunks(size).flat_map(|part| pixels(&slide, part)).collect();
        assert_eq!(largest_error(&whole[..parts.len()], &parts), 0, "{name} in batches of {size}");
    }
    assert_eq!(slide.read(&regions).unwrap().pixels, whole, "{name} read to the host");
    assert!(slide.read_device(&[]).unwrap().outcome.statuses.is_empty());
}

pub fn cached_reads_equal_uncached_ones(decoder: Decoder, names: [&str; 2]) {
    let options = || on(RouteName::TiffCuda, decoder);
    // Less than one tile, a few tiles, and all of them.
    for budget in [1000, 900_000, 64 << 20] {
        let (plain, cached) = (Reader::new(options()), Reader::new(options().tile_cache_bytes(budget)));
        let pairs =
            names.map(|name| [&plain, &cached].map(|reader| reader.open(fixture(name).path).unwrap()));
        for (seed, [plain, cached]) in (0..3).flat_map(|seed| pairs.iter().map(move |pair| (seed, pair))) {
            let regions = scatter(plain, 20, seed % 2);
            assert!(
                pixels(plain, &regions) == pixels(cached, &regions),
                "{plain:?} with a cache of {budget}"
            );
        }
    }
    let slide = open(&fixture(names[0]).path, options().tile_cache_bytes(64 << 20));
    let tile = slide.info().levels[0].tile.unwrap();
    let counts = [0, 1].map(|step| {
        let stats = slide
            .read_device(&[Region::new(0, step * i64::from(tile.width), 0, tile.width + 1, 9)])
            .unwrap()
            .outcome
            .stats;
        (stats.cache_hits, stats.cache_misses)
    });
    assert_eq!(counts, [(0, 2), (1, 1)]);
}

#[allow(unsafe_code)]
pub fn a_callers_buffer_and_stream_are_honoured(decoder: Decoder, name: &str) {
    for (route, cache) in
        [(RouteName::TiffCuda, 0), (RouteName::TiffCuda, 32 << 20), (RouteName::PinnedCpu, 0)]
    {
        let reader = Reader::new(on(route, decoder).tile_cache_bytes(cache));
        let slide = reader.open(fixture(name).path).unwrap();
        let regions = scatter(&slide, 30, 3);
        let right = pixels(&slide, &regions);
        let buffer = reader.device_buffer(right.len() + 77).unwrap();
        let (stream, before) = (buffer.context().stream().unwrap(), buffer.to_vec().unwrap());
        // SAFETY: the range is inside the buffer, and the download waits for the stream before either is dropped.
        let found = unsafe {
            let span = DeviceSpan::new(buffer.address() + 33, right.len(), stream.handle());
            slide.read_into(&regions, Target::Device(span)).unwrap().check().unwrap();
            let short = slide.read_into(&regions, Target::Device(span.slice(0..10).unwrap())).unwrap_err();
            assert!(short.to_string().contains("the buffer has 10 bytes"), "{short}");
            let mut found = vec![0; buffer.size()];
            stream.download(buffer.address(), &mut found).unwrap();
            found
        };
        assert!(found == [&before[..33], &right, &before[33 + right.len()..]].concat(), "{route}");
    }
}

pub fn warm_reads_allocate_nothing(decoder: Decoder, name: &str) {
    for route in [RouteName::TiffCuda, RouteName::PinnedCpu] {
        let reader = Reader::new(on(route, decoder));
        let slide = reader.open(fixture(name).path).unwrap();
        let regions = scatter(&slide, 128, 4);
        pixels(&slide, &regions);
        let warm = reader.allocations();
        for count in [1, 128, 5, 64, 2, 100] {
            pixels(&slide, &regions[128 - count..]);
        }
        assert!(warm > 0);
        assert_eq!(reader.allocations(), warm, "{route}");
    }
}

pub fn the_tensor_kernel_matches_the_cpu(name: &str) {
    let reader = Reader::new(on(RouteName::PinnedCpu, None));
    let slide = reader.open(fixture(name).path).unwrap();
    let regions: Vec<_> = scatter(&slide, 24, 5).into_iter().zip((0..).map(Turn::from_bits)).collect();
    let mut transform = Transform::imagenet(70);
    transform.colour = [[0.0, 0.1, 0.9], [0.3, 0.6, 0.1], [1.0, 0.0, 0.0]];
    let mut right = vec![0; regions.len() * transform.patch_bytes().unwrap()];
    slide.read_tensor(&regions, &transform, Target::Host(&mut right)).unwrap();
    let buffer = reader.device_buffer(right.len()).unwrap();
    slide.read_tensor(&regions, &transform, Target::Device(buffer.span())).unwrap();
    let floats = |bytes: &[u8]| {
        bytes.as_chunks().0.iter().map(|pair| half::f16::from_le_bytes(*pair).to_f32()).collect::<Vec<_>>()
    };
    // One step of fp16 between 2 and 4.
    assert!(
        floats(&buffer.to_vec().unwrap()).iter().zip(floats(&right)).all(|(a, b)| (a - b).abs() <= 0.002)
    );

    // Nearest interpolation does no sums on the samples, so the two agree to the bit.
    let slide = slide.with_mpp(slidegate::Mpp::new(0.25, 0.25));
    let corners: Vec<_> = regions.iter().map(|(region, turn)| ([region.x, region.y], *turn)).collect();
    for mpp in [0.1, 0.5, 0.7] {
        let scale = slidegate::Scale::Mpp(slidegate::Mpp { x: mpp, y: mpp });
        let blended = slidegate::PatchSpec::new(slidegate::Size::new(33, 33)).scale(scale);
        let spec = blended.interpolation(slidegate::Interpolation::Nearest);
        let [nearest, bilinear] = [spec, blended].map(|spec| {
            let mut pixels = vec![0; spec.bytes(corners.len()).unwrap()];
            slide.read_patches(&spec, &corners, Target::Host(&mut pixels)).unwrap();
            pixels
        });
        let buffer = reader.device_buffer(nearest.len()).unwrap();
        slide.read_patches(&spec, &corners, Target::Device(buffer.span())).unwrap();
        assert!(buffer.to_vec().unwrap() == nearest && nearest != bilinear, "{mpp}");
    }
}

pub fn threads_and_prefetch_get_their_own_pixels(decoder: Decoder, name: &str) {
    for (route, cache) in
        [(RouteName::TiffCuda, 0), (RouteName::TiffCuda, 2 << 20), (RouteName::PinnedCpu, 0)]
    {
        let slide = open(&fixture(name).path, on(route, decoder).tile_cache_bytes(cache));
        let batches: Vec<_> = (0..24).map(|seed| scatter(&slide, 1 + seed as usize, seed)).collect();
        let reading = slide.clone();
        let found: Vec<_> =
            prefetch(batches.clone(), 6, move |regions| reading.read_device(&regions).unwrap())
                .map(|batch| batch.pixels.to_vec().unwrap())
                .collect();
        assert!(
            found.iter().zip(&batches).all(|(found, regions)| *found == pixels(&slide, regions)),
            "{route}"
        );
    }
}

/// `damaged` is `sound` with its first tile spoilt.
pub fn one_bad_tile_fails_only_its_own_patches(decoder: Decoder, sound: &Path, damaged: &Path) {
    let [sound, damaged] = [sound, damaged].map(|path| open(path, on(RouteName::TiffCuda, decoder)));
    let tile = sound.info().levels[0].tile.unwrap();
    let regions = [(1, 0), (0, 0), (0, 1), (1, 1)].map(|(x, y)| {
        Region::new(0, x * i64::from(tile.width), y * i64::from(tile.height), tile.width, tile.height)
    });
    let (batch, right) = (damaged.read_device(&regions).unwrap(), pixels(&sound, &regions));
    let found = batch.pixels.to_vec().unwrap();
    for (index, (status, range)) in batch.outcome.statuses.iter().zip(batch.ranges()).enumerate() {
        match status {
            PatchStatus::Failed(error) => {
                assert!(index == 1 && error.to_string().contains("tile at column 0, row 0"), "{error}")
            }
            _ => assert!(index != 1 && found[range.clone()] == right[range.clone()], "patch {index}"),
        }
    }
}

/// A copy of a TIFF fixture, with `spoil` applied to the bytes of its first tile.
pub fn spoilt(name: &str, spoil: impl Fn(&mut [u8])) -> tempfile::NamedTempFile {
    edited(name, 1, spoil)
}

/// A copy of a TIFF fixture, with `edit` applied to the bytes of each of its first `count` tiles.
pub fn edited(name: &str, count: usize, edit: impl Fn(&mut [u8])) -> tempfile::NamedTempFile {
    let path = fixture(name).path;
    let slidegate_tiff::Detected::Slide(container) = slidegate_tiff::open(&path).unwrap() else {
        panic!("{name} is ours")
    };
    let (image, mut bytes) = (&container.levels[0], std::fs::read(&path).unwrap());
    for extent in image.stored_tiles().take(count).map(|tile| image.extent(tile, 0).unwrap()) {
        edit(&mut bytes[extent.offset as usize..][..extent.len as usize]);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    file
}

/// Some writers leave a baseline scan's last coefficient as zero, which CPU decoders overlook.
pub fn unusual_scan(bytes: &mut [u8]) {
    let scan = bytes.windows(2).position(|pair| pair == [0xFF, 0xDA]).unwrap();
    bytes[scan + 12] = 0;
}
