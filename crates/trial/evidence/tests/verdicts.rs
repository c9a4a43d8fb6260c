//! Each way in which evidence does, and does not, decide a trial.

mod common;

use common::*;
use slidegate_core::{Codec, DecodedBy};
use slidegate_evidence::*;

#[track_caller]
fn expect(results: &Results, ruling: Ruling, reason: &str) -> Verdict {
    let verdict = judge(results).remove(0);
    assert!(
        verdict.verdict == ruling && verdict.reason.contains(reason),
        "{}: {}",
        verdict.verdict,
        verdict.reason
    );
    verdict
}

/// A trial that would be accepted, but for `change`.
fn spoiled(change: impl FnOnce(&mut Results)) -> Results {
    let mut results = trial(2.0).results;
    change(&mut results);
    results
}

fn model_cell(results: &mut Results, who: Contender) -> &mut Cell {
    results.cells.iter_mut().find(|cell| cell.point.workload.is_model() && cell.contender == who).unwrap()
}

fn set_gates(results: &mut Results, kind: GateKind, status: GateStatus) {
    for gate in results.gates.iter_mut().filter(|gate| gate.kind == kind && gate.contender != Some(pinned()))
    {
        (gate.status, gate.detail) = (status, "planted".into());
    }
}

#[test]
fn a_faster_model_is_accepted_against_the_best_cpu_route() {
    let verdict = expect(&trial(2.0).results, Ruling::Accept, "resnet50 infer on 16 cores");
    assert!(verdict.criteria.all().iter().all(|criterion| criterion.1.standing == Standing::Held));
    let speedup = verdict.models[0].speedup.as_ref().unwrap();
    assert!(speedup.against == pinned() && speedup.ratio.low < 2.0 && 2.0 < speedup.ratio.high, "{speedup}");
    assert_eq!((verdict.break_even_batch, verdict.provisional), (Some(32), false));
}

#[test]
fn a_slower_or_barely_faster_model_keeps_the_cpu() {
    expect(&trial(0.5).results, Ruling::KeepCpu, "slower");
    expect(&trial(1.03).results, Ruling::KeepCpu, "not beyond the noise");
}

#[test]
fn without_a_model_the_decode_speedup_is_stated_but_decides_nothing() {
    let results = spoiled(|results| results.cells.retain(|cell| !cell.point.workload.is_model()));
    let verdict = expect(&results, Ruling::Undecided, "No model workload");
    let decode = verdict.decode.unwrap();
    assert!((decode.ratio.median - 3.0).abs() < 0.1);
    assert!(verdict.reason.contains(&format!("{decode} the rate of pinned-cpu at batch 128 on 16 cores")));
}

#[test]
fn a_heavy_model_that_the_cpu_feeds_well_does_not_undo_a_light_one() {
    let mut simulated = trial(2.0);
    simulated.measure(&model("a", "vit-l", 16), &[(pinned(), 3400.0), (cuda(), 3400.0)]);
    let verdict = expect(&simulated.results, Ruling::Accept, "1 of 2");
    let standings: Vec<_> =
        verdict.models.iter().map(|row| (row.model.as_str(), row.finding.standing)).collect();
    assert_eq!(standings, [("resnet50", Standing::Held), ("vit-l", Standing::Failed)]);
}

#[test]
fn every_slide_of_a_codec_must_gain_and_other_codecs_are_judged_apart() {
    for (codec, rulings) in
        [(Codec::Jpeg, vec![Ruling::KeepCpu]), (Codec::Jpeg2000, vec![Ruling::Accept, Ruling::KeepCpu])]
    {
        let mut simulated = trial(2.0);
        simulated.slide("b", codec);
        simulated.measure(&model("b", "resnet50", 16), &[(pinned(), 5000.0), (cuda(), 3000.0)]);
        assert_eq!(
            judge(&simulated.results).iter().map(|verdict| verdict.verdict).collect::<Vec<_>>(),
            rulings
        );
    }
}

#[test]
fn only_a_correct_peer_with_host_output_counts_as_a_cpu_contender() {
    for (output, status, ruling) in [
        ("host", Status::Measured, Ruling::KeepCpu),
        ("device", Status::Measured, Ruling::Accept),
        ("host", Status::WrongPixels, Ruling::Accept),
    ] {
        let results = spoiled(|results| {
            let mut peer = model_cell(results, cuda()).clone();
            (peer.contender, peer.output, peer.status) =
                (contender("peer", Role::Peer), Some(output.into()), status);
            peer.samples.iter_mut().for_each(|sample| sample.patches *= 2);
            results.cells.push(peer);
        });
        expect(&results, ruling, "");
    }
}

#[test]
fn a_failed_gate_keeps_the_cpu_and_a_skipped_or_missing_one_never_passes() {
    use GateKind::*;
    for kind in [Pixels, Geometry, Traffic, CpuOnly] {
        let failed = spoiled(|results| set_gates(results, kind, GateStatus::Failed));
        expect(&failed, Ruling::KeepCpu, &format!("The {kind} gate failed on a: planted"));
        assert_eq!(failed.failed_gates().len(), 1);
        for status in [GateStatus::Skipped, GateStatus::Disputed] {
            let results = spoiled(|results| set_gates(results, kind, status));
            expect(&results, Ruling::Undecided, &format!("The {kind} gate was {status} on a: planted"));
        }
        expect(
            &spoiled(|results| results.gates.retain(|gate| gate.kind != kind)),
            Ruling::Undecided,
            "not run",
        );
    }
    expect(
        &spoiled(|results| set_gates(results, Oracle, GateStatus::Disputed)),
        Ruling::Undecided,
        "in doubt",
    );
}

#[test]
fn outputs_that_disagree_keep_the_cpu() {
    let mut simulated = trial(2.0);
    simulated.gate(GateKind::Outputs, "a", Some(cuda())).status = GateStatus::Failed;
    expect(&simulated.results, Ruling::KeepCpu, "The outputs gate failed on a");
}

#[test]
fn a_peers_failure_fails_nothing() {
    let mut simulated = trial(2.0);
    simulated.gate(GateKind::Pixels, "a", Some(contender("peer", Role::Peer))).status = GateStatus::Failed;
    expect(&simulated.results, Ruling::Accept, "");
    assert!(simulated.results.failed_gates().is_empty());
}

#[test]
fn nvimgcodecs_own_excess_uploads_keep_the_cpu_and_do_not_fail_the_run() {
    let with_excess = |who: &str, also: fn(&mut slidegate_evidence::BusTraffic)| {
        let mut simulated = trial(2.0);
        let gate = simulated.gate(GateKind::Traffic, "a", Some(contender(who, Role::Candidate)));
        gate.status = GateStatus::Failed;
        let traffic = gate.traffic.as_mut().unwrap();
        traffic.host_to_device = traffic.upload_limit() + 1;
        also(traffic);
        simulated.results
    };
    let theirs = with_excess("tiff-cuda/nvimgcodec", |_| {});
    expect(&theirs, Ruling::KeepCpu, "The traffic gate failed on a");
    assert!(theirs.failed_gates().is_empty());

    let ours = [
        with_excess("tiff-cuda/native", |_| {}),
        with_excess("tiff-cuda/nvimgcodec", |traffic| traffic.ledger.host_to_device = traffic.host_to_device),
        with_excess("tiff-cuda/nvimgcodec", |traffic| traffic.device_to_host = traffic.download_limit() + 1),
        with_excess("tiff-cuda/nvimgcodec", |traffic| traffic.ledger.host = 1),
    ];
    assert_eq!(ours.map(|results| results.failed_gates().len()), [1; 4]);
}

#[test]
fn wrong_pixels_keep_the_cpu_even_in_a_quick_run() {
    let results = spoiled(|results| {
        results.trial.quick = true;
        let cell = model_cell(results, cuda());
        (cell.status, cell.reason) = (Status::WrongPixels, Some("zeros after patch 64".into()));
    });
    expect(&results, Ruling::KeepCpu, "zeros after patch 64");
}

#[test]
fn weak_timings_decide_nothing_either_way() {
    type Change = fn(&mut Results);
    let changes: [(Change, &str); 7] = [
        (|results| results.trial.quick = true, "quick"),
        (|results| results.environment.optimised = false, "unoptimised"),
        (|results| results.fixtures[0].timed.as_mut().unwrap().large_enough = false, "too small"),
        (|results| results.noise.retain(|cell| !cell.point.workload.is_model()), "against itself"),
        (|results| model_cell(results, cuda()).samples.truncate(2), "3 rounds"),
        (|results| model_cell(results, cuda()).status = Status::Failed, "failed on a"),
        (
            |results| model_cell(results, cuda()).tiles = Some(DecodedBy { cpu: 9, ..DecodedBy::default() }),
            "on the CPU",
        ),
    ];
    for (change, reason) in changes {
        for speedup in [0.5, 2.0] {
            let mut results = trial(speedup).results;
            change(&mut results);
            expect(&results, Ruling::Undecided, reason);
        }
    }
}

#[test]
fn beating_only_the_slower_baseline_is_not_enough() {
    let mut simulated = trial(2.0);
    simulated.measure(&model("a", "vit-l", 16), &[(pinned(), 3400.0), (cuda(), 3400.0)]);
    model_cell(&mut simulated.results, pinned()).status = Status::Failed;
    expect(&simulated.results, Ruling::Undecided, "pinned-cpu, which may be faster, failed");
}

#[test]
fn memory_must_be_measured_and_within_budget() {
    let over = spoiled(|results| model_cell(results, cuda()).memory.as_mut().unwrap().device = Some(5 * GB));
    expect(&over, Ruling::KeepCpu, "5000 MB of device memory is over the budget of 4000 MB");
    expect(&spoiled(|results| model_cell(results, cuda()).memory = None), Ruling::Undecided, "not measured");
    let mut simulated = trial(2.0);
    simulated.gate(GateKind::Memory, "a", Some(cuda())).status = GateStatus::Failed;
    expect(&simulated.results, Ruling::KeepCpu, "memory gate failed");
}

#[test]
fn missing_records_leave_it_undecided() {
    type Change = fn(&mut Results);
    let changes: [(Change, &str); 6] = [
        (|results| results.cells.clear(), "nothing was timed"),
        (|results| results.cells.retain(|cell| cell.viewer.is_none()), "viewer"),
        (|results| results.cells.retain(|cell| cell.contender != cuda() || cell.point.batch > 1), "size one"),
        (|results| results.environment.libraries.clear(), "version and size of nvimgcodec"),
        (|results| results.environment.requirements.clear(), "driver"),
        (|results| results.selections.clear(), "unsupported hardware"),
    ];
    for (change, reason) in changes {
        expect(&spoiled(change), Ruling::Undecided, reason);
    }
}

#[test]
fn without_a_gpu_the_reason_is_the_machines() {
    let verdict = expect(&spoiled(|results| remove_gpu(results, "no driver")), Ruling::Undecided, "");
    assert_eq!(verdict.reason, "It could not run here: no driver.");
}

#[test]
fn evidence_without_a_public_slide_is_provisional() {
    let results = spoiled(|results| results.fixtures[0].origin = Origin::Generated);
    assert!(expect(&results, Ruling::Accept, "").provisional);
}

#[test]
fn no_ratio_is_formed_across_machines() {
    let (mut cpu, mut gpu) = (trial(2.0).results, trial(2.0).results);
    cpu.cells.retain(|cell| cell.contender != cuda());
    gpu.cells.retain(|cell| cell.contender == cuda());
    move_to(&mut gpu, "m2");
    let verdict = expect(&merge(vec![cpu, gpu]).unwrap(), Ruling::Undecided, "no correct CPU contender");
    assert_eq!(verdict.decode, None);
}

#[test]
fn a_machine_without_a_gpu_does_not_undo_one_with() {
    let mut laptop = spoiled(|results| remove_gpu(results, "no driver"));
    move_to(&mut laptop, "laptop");
    expect(&merge(vec![laptop, trial(2.0).results]).unwrap(), Ruling::Accept, "");
}
