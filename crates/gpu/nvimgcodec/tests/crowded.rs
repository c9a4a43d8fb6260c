//! A GPU that is short of room, on the simulated library. It is one test, since it sets the environment.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Arc;

use slidegate_core::{Cause, ErrorKind, Patch, Region, Result, Target, TiledImage};
use slidegate_cuda::Device;
use slidegate_engine::{Engine, Level, Settings};
use slidegate_fixtures::Store;
use slidegate_nvimgcodec::{NvImageCodec, Tuning};
use slidegate_simulator::library;

const READS: u64 = 40;

fn set(name: &str, value: &str) {
    // SAFETY: this is the only test here, and no read is under way.
    unsafe { std::env::set_var(name, value) };
}

fn level(slide: &Path) -> Arc<TiledImage> {
    let slidegate_tiff::Detected::Slide(container) = slidegate_tiff::open(slide).unwrap() else {
        panic!("{slide:?} is ours")
    };
    container.levels[0].clone()
}

fn open(slide: &Path) -> (Engine, Level) {
    let engine = Engine::new(Settings { threads: 1, gpu: Some(0), ..Settings::default() });
    let decoder = Arc::new(NvImageCodec::new(engine.device().unwrap(), Tuning::default()).unwrap());
    (engine, Level::unproven(level(slide), Some(decoder)))
}

/// Reads one tile often enough to meet every lane, and counts what the GPU alone and the hybrid decoder did.
fn read((engine, level): &(Engine, Level), fault: &str) -> Result<(u64, u64)> {
    set("SIMULATED_NVIMGCODEC_FAULT", fault);
    let (patches, mut counts) = (Patch::pack(&[Region::new(0, 0, 0, 1, 1)])?, (0, 0));
    for _ in 0..READS {
        let outcome = engine.read_level(level, &patches, Target::Host(&mut [0; 3]))?;
        outcome.check()?;
        counts = (counts.0 + outcome.stats.tiles.gpu, counts.1 + outcome.stats.tiles.hybrid);
    }
    Ok(counts)
}

#[test]
fn the_engine_never_depends_on_the_lane_and_each_failure_is_blamed_on_its_cause() {
    let [jpeg, jpeg2000] =
        ["svs-gt450", "svs-33005"].map(|name| Store::from_env().obtain(name, 1).unwrap().path);
    set("SLIDEGATE_LIBRARIES", env!("CARGO_TARGET_TMPDIR"));
    slidegate_simulator::load_driver();
    assert_eq!(slidegate_nvimgcodec::version().unwrap_err().known_cause(), Some(Cause::NoNvImageCodec));
    // SAFETY: the library has no initialiser. Once it is loaded, its name is found before the system's.
    let _loaded = unsafe { libloading::Library::new(library("libnvimgcodec.so.0")) }.unwrap();

    set("SIMULATED_NVIMGCODEC_FAULT", "start");
    let refused = NvImageCodec::new(&Device::open(0, false).unwrap(), Tuning::default()).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::OutOfDeviceMemory);
    set("SIMULATED_NVIMGCODEC_FAULT", "none");

    for fault in ["no-engine", "engine-refuses"] {
        assert_eq!(read(&open(&jpeg), fault).unwrap(), (0, READS), "{fault}");
    }
    // The library reports success whatever a tile holds, as the real one does for most damage.
    let damaged = tempfile::NamedTempFile::new().unwrap();
    let (mut bytes, extent) = (std::fs::read(&jpeg).unwrap(), level(&jpeg).extent(0, 0).unwrap());
    bytes[(extent.offset + u64::from(extent.len)) as usize - 40..][..32]
        .copy_from_slice(&[0xFF, 0].repeat(16));
    std::fs::write(&damaged, bytes).unwrap();
    assert_eq!(read(&open(damaged.path()), "none").unwrap_err().kind(), ErrorKind::Malformed);

    for slide in [&jpeg, &jpeg2000] {
        assert_eq!(read(&open(slide), "dead").unwrap(), (READS, 0));
        assert_eq!(read(&open(slide), "header").unwrap_err().kind(), ErrorKind::CodecUnsupported);
        // Memory runs out before the lanes are made, and again afterwards.
        let opened = open(slide);
        for _ in 0..2 {
            let error = read(&opened, "memory").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfDeviceMemory, "{error}");
            assert!(error.to_string().contains("allocator failure"), "{error}");
            assert_eq!(read(&opened, "none").unwrap(), (READS, 0));
        }
    }
}
