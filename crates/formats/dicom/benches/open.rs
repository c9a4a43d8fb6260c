//! Times the opening of a sparse level of 200,000 frames, and fails if it misses a target.
//!
//! The level is of the slowest kind: shuffled frames, sequences of undefined length and no offset table.

#[allow(dead_code, reason = "the tests use the rest of it")]
#[path = "../tests/container/writer.rs"]
mod writer;

use std::process::{Command, ExitCode};
use std::time::Instant;
use std::{env, fs};

use dicom_dictionary_std::tags;
use slidegate_core::Plane;
use writer::{DataSet, Style, frame, head, marker, position};

const TARGET_SECONDS: f64 = 2.0;
const TARGET_MEGABYTES: f64 = 200.0;
const FRAMES: u32 = 200_000;
const SIDE: u32 = 500;

/// Scatters the frames over the grid; the factor shares no divisor with the number of tiles.
fn tile_of(frame: u32) -> u32 {
    frame * 7919 % (SIDE * SIDE)
}

fn main() -> ExitCode {
    if let Some(path) = env::args().skip_while(|argument| argument != "--measure").nth(1) {
        return measure(&path);
    }
    let mut sequence = head(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE, Some(b"SQ"), u32::MAX);
    for tile in (0..FRAMES).map(tile_of) {
        let (column, row) = (tile % SIDE * 32 + 1, tile / SIDE * 16 + 1);
        sequence.extend(position(column as i32, row as i32, 0.0, "0").item(Style::default()));
    }
    sequence.extend(marker(0xE0DD, 0));
    let level = DataSet::level("1.1", SIDE * 32, SIDE * 16)
        .sparse(&[])
        .raw(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE, sequence)
        .numbered(0..FRAMES);
    let folder = tempfile::tempdir().expect("a temporary folder");
    fs::write(folder.path().join("sparse.dcm"), level.file()).expect("writing the slide");
    // A process of its own, so that writing the slide does not count towards the peak memory.
    let status =
        Command::new(env::current_exe().expect("this program")).arg("--measure").arg(folder.path()).status();
    ExitCode::from(u8::from(!status.expect("starting the measurement").success()))
}

fn measure(path: &str) -> ExitCode {
    let start = Instant::now();
    let slide = slidegate_dicom::open(path.as_ref(), Plane::default()).expect("opening the slide");
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(slide.levels[0].stored_tiles().count(), FRAMES as usize);
    for number in (0..FRAMES).rev().step_by(997) {
        assert_eq!(slide.levels[0].read(tile_of(number).into(), 0).expect("a frame"), frame(number));
    }
    let status = fs::read_to_string("/proc/self/status").expect("the process's status");
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    let megabytes = peak.map(|kibibytes: f64| kibibytes * 1024.0 / 1e6).expect("the peak resident memory");
    let met = seconds < TARGET_SECONDS && megabytes < TARGET_MEGABYTES;
    println!(
        "sparse DICOM level of 200,000 frames: opened in {seconds:.3} s (target {TARGET_SECONDS} s), \
         peak memory {megabytes:.0} MB (target {TARGET_MEGABYTES} MB): {}",
        if met { "met" } else { "MISSED" }
    );
    ExitCode::from(u8::from(!met))
}
