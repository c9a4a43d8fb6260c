//! The choice of one reader, and its estimates, from results whose truth is known.

mod common;

use std::collections::BTreeSet;
use std::path::Path;

use common::*;
use slidegate_core::Codec;
use slidegate_evidence::*;

fn native() -> Contender {
    contender("tiff-cuda/native", Role::Candidate)
}

fn peer(name: &str) -> Contender {
    contender(name, Role::Peer)
}

/// An archive of 3.6 million patches, whose tissue takes a tenth of an hour to find on 16 cores.
fn archive() -> SimulatedTrial {
    let mut simulated = SimulatedTrial::new(1, 0.0, 3);
    simulated.slide("kind", Codec::Jpeg);
    simulated.results.cells.clear();
    let kind = KindStock {
        name: "kind".into(),
        format: "aperio".into(),
        codec: Some(Codec::Jpeg),
        slides: 1000,
        bytes: 1000 * GB,
        scales: vec![ScaleCount { mpp: Some(0.25), slides: 1000 }],
        surveyed: 32,
        patches: 3_600_000,
        tissue_cpu_s: 16.0 * 360.0,
    };
    simulated.results.archive = Some(Archive { mpp: 0.5, kinds: vec![kind], unreadable: Vec::new() });
    simulated
}

fn whole(name: &str) -> Point {
    Point { access: Access::Whole, ..model("kind", name, 16) }
}

fn only(results: &Results) -> Recommendation {
    let [recommendation] = recommend(results).try_into().unwrap();
    recommendation
}

#[test]
fn the_simpler_reader_wins_a_tie_and_a_gain_in_one_case_breaks_it() {
    for (rates, expected) in [
        (&[[1000.0, 1050.0, 1080.0]][..], "pinned-cpu"),
        (&[[1000.0, 2000.0, 2100.0]], "tiff-cuda/native"),
        (&[[1000.0, 2000.0, 3000.0]], "tiff-cuda/nvimgcodec"),
        (&[[1000.0, 1000.0, 1000.0], [1000.0, 5000.0, 2000.0]], "tiff-cuda/native"),
        (&[[1000.0, 500.0, 500.0], [1000.0, 5000.0, 2000.0]], "pinned-cpu"),
    ] {
        let mut simulated = archive();
        for (name, [cpu, ours, theirs]) in ["a", "b"].iter().zip(rates) {
            simulated.measure(&whole(name), &[(pinned(), *cpu), (native(), *ours), (cuda(), *theirs)]);
        }
        assert_eq!(only(&simulated.results).reader().unwrap(), expected, "{rates:?}");
    }
}

#[test]
fn a_reader_that_fails_a_gate_is_never_recommended() {
    let mut simulated = archive();
    simulated.measure(&whole("a"), &[(pinned(), 1000.0), (native(), 9000.0)]);
    simulated.gate(GateKind::Pixels, "kind", Some(native())).status = GateStatus::Failed;
    let recommendation = only(&simulated.results);
    assert_eq!(recommendation.route.as_deref(), Some("pinned-cpu"));
    assert!(recommendation.reason.contains("tiff-cuda/native failed its pixels gate"), "{recommendation:?}");

    simulated.results.gates.iter_mut().for_each(|gate| gate.status = GateStatus::Failed);
    assert_eq!(only(&simulated.results).route, None);
}

#[test]
fn the_case_that_gains_least_is_first_and_its_hours_count_the_whole_archive() {
    let mut simulated = archive();
    for (name, ours, ceiling) in [("small", 10_000.0, 20_000.0), ("large", 1000.0, 1050.0)] {
        let rates =
            [(pinned(), 600.0), (native(), ours), (peer(DATALOADER), 500.0), (peer(CEILING), ceiling)];
        simulated.measure(&whole(name), &rates);
    }
    let recommendation = only(&simulated.results);
    let [worst, best] = &recommendation.estimates[..] else { panic!("{recommendation:?}") };
    assert_eq!(
        (worst.point.model.as_deref(), worst.limit, best.limit),
        (Some("large"), Limit::Model, Limit::Decoding)
    );
    let baseline = worst.baseline.as_ref().unwrap();
    // Reading keeps 3.3 cores busy for an hour, and finding tissue 16 for a tenth of one.
    for (found, right) in
        [(worst.recommended.hours, 1.1), (baseline.hours, 2.1), (worst.recommended.cores, 4.9 / 1.1)]
    {
        assert!((found - right).abs() < 1e-6, "{found} {right}");
    }
    assert!(
        recommendation.decisive && recommendation.left_out.is_empty() && judge(&simulated.results).is_empty()
    );
}

#[test]
fn storage_is_the_limit_where_the_reader_comes_near_what_it_delivers() {
    for (delivered, limit) in [(1200.0, Limit::Storage), (9000.0, Limit::Decoding)] {
        let mut simulated = archive();
        simulated.measure(&whole("a"), &[(pinned(), 1000.0), (peer(CEILING), 9000.0)]);
        simulated.measure(
            &Point { workload: Workload::Fetch, model: None, ..whole("a") },
            &[(peer(FETCH), delivered)],
        );
        assert_eq!(only(&simulated.results).estimates[0].limit, limit);
    }
}

#[test]
fn a_quick_run_and_one_without_a_gpu_recommend_and_say_what_they_leave_out() {
    let mut results = trial(2.0).results;
    assert!(only(&results).decisive);
    results.trial.quick = true;
    let quick = only(&results);
    assert!(quick.decoder.is_some() && !quick.decisive && quick.left_out.concat().contains("quick run"));

    remove_gpu(&mut results, "no driver");
    results.cells.retain(|cell| !cell.point.workload.is_model());
    let on_cpu = only(&results);
    assert_eq!((on_cpu.route.as_deref(), on_cpu.decisive), (Some("pinned-cpu"), false));
    assert!((on_cpu.estimates[0].gain().unwrap() - 3.2).abs() < 0.1, "{on_cpu:?}");
    assert!(
        ["no GPU", "No model ran"].iter().all(|gap| on_cpu.left_out.concat().contains(gap)),
        "{on_cpu:?}"
    );
}

#[test]
fn a_verdict_of_keep_cpu_is_never_overruled() {
    let results = trial(1.0).results;
    assert_eq!(judge(&results)[0].verdict, Ruling::KeepCpu);
    assert_eq!(only(&results).route.as_deref(), Some("pinned-cpu"));
}

#[test]
fn every_kind_of_slide_in_released_and_committed_results_gets_a_reader() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let reports = root.join("../../../reports").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in reports.chain([root.join("tests/data/schema-1.json")]) {
        let results = merge(vec![Results::load(&path).unwrap()]).unwrap();
        let is_timed = |name: &str| results.cells.iter().any(|cell| cell.point.fixture == name);
        let is_gated = |name: &str| results.gates.iter().any(|gate| gate.fixture == name);
        let opened = results.fixtures.iter().filter(|fixture| !fixture.format.is_empty());
        let opened = opened.filter(|fixture| is_timed(&fixture.name) || is_gated(&fixture.name));
        let kinds: BTreeSet<_> = opened.map(|fixture| (&fixture.format, fixture.codec)).collect();
        let recommended = results.recommendations.iter().filter(|one| one.route.is_some());
        assert_eq!(
            recommended.map(|one| (&one.format, one.codec)).collect::<BTreeSet<_>>(),
            kinds,
            "{path:?}"
        );
    }
}
