//! Regressions are found, and chance is not taken for one.

mod scenes;

use scenes::*;
use slidegate_evidence::*;
use slidegate_report::compare;

fn run(seed: u64) -> Results {
    matrix(seed, 0.02, 5, 2, 0).results
}

fn slow_down(results: &mut Results, factor: f64, which: impl Fn(&Cell) -> bool) {
    let cells = results.cells.iter_mut().chain(&mut results.noise).filter(|cell| which(cell));
    cells.flat_map(|cell| &mut cell.samples).for_each(|sample| sample.wall_s *= factor);
}

#[track_caller]
fn expect(new: &Results, regressed: bool, text: &str) {
    let comparison = compare(&run(1), new);
    let flowing = comparison.text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(comparison.regressed == regressed && flowing.contains(text), "{}", comparison.text);
}

#[test]
fn hundreds_of_unchanged_cells_raise_no_alarm() {
    for (sigma, rounds) in [(0.01, 3), (0.05, 3), (0.05, 7), (0.25, 3)] {
        for seed in 0..20 {
            let [old, mut new] = [seed, seed + 100].map(|seed| matrix(seed, sigma, rounds, 6, 0).results);
            if seed % 2 == 1 {
                new.environment.cpu = "Another CPU".into();
            }
            let comparison = compare(&old, &new);
            let compared = if seed % 2 == 1 { "288 cells were" } else { "432 cells were" };
            assert!(!comparison.regressed && comparison.text.contains(compared), "{}", comparison.text);
        }
    }
}

#[test]
fn one_slow_cell_and_a_small_loss_in_many_are_both_found() {
    let mut new = run(2);
    let one = point("timed-slide-1.svs", Workload::Decode, 8);
    slow_down(&mut new, 2.0, |cell| cell.point == one && cell.contender == cuda());
    expect(
        &new,
        true,
        "tiff-cuda/nvimgcodec on timed-slide-1.svs (decode, warm random, batch 8, 16 cores) runs at 0.",
    );
    expect(&new, true, "1 regression.");

    let mut new = run(2);
    slow_down(&mut new, 1.2, |cell| cell.contender == pinned());
    expect(&new, true, "pinned-cpu on timed-slide-0.svs (decode, over 20 cells) runs at 0.8");

    let mut new = run(2);
    slow_down(&mut new, 0.5, |cell| cell.contender == pinned());
    expect(&new, false, "Better");
}

#[test]
fn on_other_hardware_only_ratios_count() {
    let mut new = run(2);
    slow_down(&mut new, 3.0, |_| true);
    expect(&new, true, "runs at 0.3");
    new.environment.cpu = "A slower CPU".into();
    expect(&new, false, "The hardware differs");
    for (who, text) in
        [(cuda(), "nvimgcodec relative to pinned-cpu"), (pinned(), "pinned-cpu relative to openslide")]
    {
        let mut new = new.clone();
        slow_down(&mut new, 2.0, |cell| cell.contender == who);
        expect(&new, true, text);
    }
}

#[test]
fn cells_and_gates_that_got_worse_are_regressions_unless_a_peers() {
    for status in [Status::WrongPixels, Status::Failed, Status::Unavailable] {
        let mut new = run(2);
        new.cells[0].status = status;
        expect(&new, true, &format!("went from measured to {status}"));
    }
    for status in [GateStatus::Failed, GateStatus::Disputed, GateStatus::Skipped] {
        let mut new = run(2);
        new.gates[0].status = status;
        expect(&new, true, &format!("went from passed to {status}"));
    }
    let mut new = run(2);
    new.cells
        .iter_mut()
        .filter(|cell| cell.contender == peer())
        .for_each(|cell| cell.status = Status::Failed);
    expect(&new, false, "went from wrong-pixels to failed");
}

#[test]
fn losing_the_gpu_or_running_quickly_is_not_a_regression() {
    let mut new = run(2);
    remove_gpu(&mut new, "no driver");
    expect(&new, false, "went from measured to unavailable: no driver");

    let mut new = run(2);
    new.trial.quick = true;
    slow_down(&mut new, 3.0, |_| true);
    expect(&new, false, "--quick");
}

#[test]
fn runs_that_share_no_slide_are_not_compared() {
    let users = |digest: &str| {
        let mut results = run(1);
        for slide in &mut results.fixtures {
            (slide.origin, slide.sha256) = (Origin::User, Some(digest.into()));
        }
        results
    };
    assert!(compare(&users("ab"), &users("ab")).compared);
    let empty = Results::new(run(1).trial, run(1).environment);
    for (old, new) in [(users("ab"), users("cd")), (run(1), empty)] {
        let comparison = compare(&old, &new);
        assert!(!comparison.compared && comparison.text.contains("Nothing in common"), "{}", comparison.text);
    }
}
