//! Damage that OpenSlide reports never comes back as pixels, and nothing else is called damage. The `gpu` tests hold
//! a real GPU to the same.

#[allow(dead_code)]
#[path = "reader/alone.rs"]
mod alone;
mod common;

use common::damage::{COMPRESSED, LOSSLESS, no_patch_changes_where_openslide_raises as check};
use slidegate::{DecoderName, ErrorKind, Options, RouteName, Size};
use slidegate_codec::{single_tile, with_tile};
use slidegate_core::{ColourTag, Compression, Encoding, Rect, Stats};
use slidegate_fixtures::Wavelet;

#[test]
fn on_the_cpu() {
    for name in COMPRESSED.into_iter().chain(LOSSLESS) {
        check(name, Options::default().route(RouteName::PinnedCpu), 300);
    }
}

#[test]
fn with_native_on_the_simulated_gpu() {
    slidegate_simulator::load_driver();
    for name in COMPRESSED {
        check(name, Options::default().gpu(0).route(RouteName::TiffCuda).decoder(DecoderName::Native), 150);
    }
}

/// The bytes of this process that count against `RLIMIT_DATA`.
fn data_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
    1024 * line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
}

#[test]
fn memory_that_openjpeg_is_refused_is_not_called_damage() {
    alone::alone(|| {
        // SAFETY: the call takes numbers. With this, freed buffers go back to the system and stop counting.
        #[allow(unsafe_code)]
        let set = unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 16) };
        assert_eq!(set, 1);
        let size = Size::new(768, 768);
        let plane = (0..768 * 768).map(|at| at % 768 / 3).collect();
        let stream = Wavelet::new(size).part_1(&[plane]).unwrap();
        let image = single_tile(stream, size, Encoding::new(Compression::Jpeg2000, ColourTag::Grey));
        let decode = || {
            with_tile(&image, 0, Rect::whole(size), [255; 3], &mut Stats::default(), |planes| {
                planes.bytes[..planes.layout.len].iter().map(|&byte| u64::from(byte)).sum::<u64>()
            })
        };
        let (right, mut refusals) = (decode().unwrap(), 0);
        for spare in (1..).map(|step| step << 18) {
            alone::cap(libc::RLIMIT_DATA, data_bytes() + spare);
            let decoded = decode();
            alone::cap(libc::RLIMIT_DATA, libc::RLIM_INFINITY);
            match decoded {
                Ok(sum) => {
                    assert_eq!(sum, right);
                    break;
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}"),
            }
            refusals += 1;
        }
        assert!(refusals > 4, "{refusals}");
    });
}
