//! Trials on a user's slides whose pixels are far more than the memory budget.

use slidegate::{Options, Region, Size};
use slidegate_evidence::{GateKind, GateStatus, Results, Status};

use crate::Lab;
use crate::common::open;

const HOST_MB: i64 = 512;
/// Level 0 has 1 GB of pixels, of which a quarter of the budget holds an eighth.
const SIZE: &str = "--width 20000 --height 16000";

fn experiment() -> String {
    format!(
        "version = 1\nname = 'large'\nroutes = ['pinned-cpu']\n\
         [matrix]\npatch = 256\nbatch = [64]\ncache = ['warm']\ntiles = 1000\nrounds = 3\nfewer_rounds = 1\n\
         round_seconds = 0.0001\n[budget]\nhost_mb = {HOST_MB}\ntile_cache_mb = 16\n"
    )
}

/// Runs a command that must succeed, and gives the peak memory in MiB of the largest of its processes.
#[allow(unsafe_code)]
fn peak_megabytes(lab: &Lab, words: &str) -> i64 {
    #[allow(clippy::zombie_processes, reason = "`wait4` reaps it")]
    let child = lab.command().args(words.split(' ')).spawn().unwrap();
    let mut status = -1;
    // SAFETY: zeros are a valid `rusage`, and both pointers are to locals.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0);
    usage.ru_maxrss >> 10
}

fn runs_within_the_budget(fixture: &str, only: &str) {
    let lab = Lab::new(&experiment());
    let (status, text) = lab.run(&format!("setup slide {fixture} {SIZE} --out large.svs"));
    assert_eq!(status, 0, "{text}");
    let peak = peak_megabytes(&lab, &format!("trial small.toml --slide large.svs --out out{only}"));
    assert!(peak <= HOST_MB, "{peak} MiB");

    let results = Results::load(&lab.path("out")).unwrap();
    let timed = results.fixtures[0].timed.as_ref().unwrap();
    assert!(!timed.scaled && timed.size == Size::new(20_000, 16_000) && lab.path("out/index.html").is_file());
    assert!(!results.cells.is_empty());
    for cell in &results.cells {
        assert_eq!(cell.status, Status::Measured, "{cell:?}");
        assert_eq!(cell.fidelity.as_ref().unwrap().patches, cell.patches(), "every timed patch is checked");
    }
    let passed =
        |kind| results.gates.iter().any(|gate| (gate.kind, gate.status) == (kind, GateStatus::Passed));
    assert!(passed(GateKind::Memory) && results.failed_gates().is_empty());
}

#[test]
fn a_large_jpeg_slide_is_tried_within_the_budget() {
    runs_within_the_budget("svs-jpeg-420", "");
}

#[test]
fn a_large_jpeg2000_slide_is_tried_within_the_budget() {
    runs_within_the_budget("svs-33003", " --only gates,contiguous,resources");
}

#[test]
fn a_written_slide_has_tissue_on_every_level_and_replaces_nothing() {
    let lab = Lab::new("");
    for fixture in ["svs-jpeg-rgb", "tiff-jpeg"] {
        let command = format!("setup slide {fixture} --width 9000 --height 700 --out {fixture}");
        assert_eq!(lab.run(&command).0, 0);
        let slide = open(&lab.path(fixture), Options::default());
        let sizes: Vec<_> = slide.info().levels.iter().map(|level| (level.width, level.height)).collect();
        assert_eq!(sizes, [(9000, 700), (2250, 175), (562, 43)]);
        assert_eq!(slide.associated("thumbnail").is_ok(), fixture.starts_with("svs"));
        for (level, (width, height)) in (0..).zip(sizes) {
            let far_end = slide.read(&[Region::new(level, i64::from(width) - 500, 0, 500, height)]).unwrap();
            assert!(far_end.outcome.check().is_ok() && slidegate_fixtures::is_tissue(&far_end.pixels));
        }
        let (status, text) = lab.run(&command);
        assert!(status != 0 && text.contains("exists already"), "{text}");
    }
}
