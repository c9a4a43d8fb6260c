//! Times the opening of a TIFF of a million tiles, and fails if it misses the target.

#[allow(dead_code, reason = "the tests use the rest of it")]
#[path = "../tests/container/writer.rs"]
mod writer;

use std::process::{Command, ExitCode};
use std::time::Instant;
use std::{env, fs};

use slidegate_tiff::Detected;
use writer::{Image, Layout};

const TARGET_SECONDS: f64 = 0.5;

fn main() -> ExitCode {
    if let Some(path) = env::args().skip_while(|argument| argument != "--measure").nth(1) {
        return measure(&path);
    }
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("million.tif");
    let bytes = Layout { big_tiff: true, big_endian: false }.write(&[Image::tiled(32_000, 16_000)]);
    fs::write(&path, bytes).expect("writing the slide");
    // A process of its own, so that writing the slide does not count towards the peak memory.
    let status = Command::new(env::current_exe().expect("this program")).arg("--measure").arg(&path).status();
    ExitCode::from(u8::from(!status.expect("starting the measurement").success()))
}

fn measure(path: &str) -> ExitCode {
    let start = Instant::now();
    let Detected::Slide(slide) = slidegate_tiff::open(path.as_ref()).expect("opening the slide") else {
        panic!("the file is not a slide");
    };
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(slide.levels[0].stored_tiles().count(), 1_000_000);
    assert_eq!(slide.levels[0].read(999_999, 0).expect("the last tile"), b"tile 999999");
    let status = fs::read_to_string("/proc/self/status").expect("the process's status");
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    let megabytes = peak.map(|kibibytes: f64| kibibytes * 1024.0 / 1e6).expect("the peak resident memory");
    let met = seconds < TARGET_SECONDS;
    println!(
        "TIFF of 1,000,000 tiles: opened in {seconds:.3} s (target {TARGET_SECONDS} s), peak memory {megabytes:.0} MB: {}",
        if met { "met" } else { "MISSED" }
    );
    ExitCode::from(u8::from(!met))
}
