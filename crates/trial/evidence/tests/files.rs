//! Saving, loading and merging.

mod common;

use std::path::Path;

use common::*;
use slidegate_core::Codec;
use slidegate_evidence::*;

#[test]
fn a_thousand_cells_take_a_line_each_and_about_a_megabyte() {
    let mut simulated = SimulatedTrial::new(1, 0.05, 5);
    simulated.slide("a", Codec::Jpeg);
    for batch in 200..529 {
        simulated.measure(
            &point("a", Workload::Decode, batch),
            &[(pinned(), 8e3), (openslide(), 2e3), (cuda(), 2e4)],
        );
    }
    let mut results = simulated.results;
    results.noise.clear();
    results.verdicts = judge(&results);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/results.json");
    results.save(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    assert_eq!(text.lines().filter(|line| line.contains("\"samples\"")).count(), 1000);
    assert!(text.len() < 1_200_000, "{} bytes", text.len());

    let loaded = Results::load(path.parent().unwrap()).unwrap();
    assert!((loaded.cells[0].samples[0].wall_s / results.cells[0].samples[0].wall_s - 1.0).abs() < 1e-5);
    loaded.save(&path).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text);

    results.cells[0].samples[0].wall_s = f64::NAN;
    assert!(results.save(&path).is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    assert_eq!(std::fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_file_of_schema_one_opens_whole_and_uses_every_field() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/schema-1.json");
    let results = Results::load(&path).unwrap();
    let stored: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(serde_json::to_value(&results).unwrap(), stored);
    let shown = format!("{results:#?}");
    let fields: Vec<_> = shown.lines().filter_map(|line| line.trim().split_once(": ")).collect();
    let added_since = ["recommendations", "archive"];
    for (name, _) in fields.iter().filter(|field| !added_since.contains(&field.0)) {
        let is_used = |field: &(&str, &str)| field.0 == *name && !["None,", "[],"].contains(&field.1);
        assert!(fields.iter().any(is_used), "the sample never fills `{name}`");
    }
    assert_eq!((results.verdicts[0].verdict, judge(&results)[0].verdict), (Ruling::Accept, Ruling::Accept));
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bad.json");
    for (text, cause) in [
        ("{\"schema\": 2, \"cells\": 7}", "schema 2"),
        ("{\"schema\": 1, \"cel", "line 1 column"),
        ("{\"schema\": 1}", "missing field `trial`"),
        ("{}", "no `schema`"),
        ("", "not a whole JSON object"),
    ] {
        std::fs::write(&path, text).unwrap();
        let error = format!("{:#}", Results::load(&path).unwrap_err());
        assert!(error.contains("bad.json") && error.contains(cause), "{error}");
    }
}

#[test]
fn shards_merge_into_the_whole() {
    let whole = trial(2.0).results;
    let shard = |models: bool, done: &str, left: &str| {
        let mut shard = whole.clone();
        shard.cells.retain(|cell| cell.point.workload.is_model() == models);
        shard.noise.retain(|cell| cell.point.workload.is_model() == models);
        (shard.finished, shard.pending) = (vec![done.into()], vec![left.into(), "never".into()]);
        shard
    };
    let merged = merge(vec![shard(true, "x", "y"), shard(false, "y", "x"), shard(true, "x", "y")]).unwrap();
    assert_eq!(merged.verdicts, judge(&whole));
    let sizes =
        |r: &Results| [r.cells.len(), r.noise.len(), r.gates.len(), r.fixtures.len(), r.selections.len()];
    assert_eq!(sizes(&merged), sizes(&whole));
    assert_eq!(
        (merged.finished, merged.pending),
        (vec!["x".to_owned(), "y".into()], vec!["never".to_owned()])
    );
}

#[test]
fn running_again_does_not_hide_a_fault() {
    let (mut gate, mut cell) = (trial(2.0).results, trial(2.0).results);
    gate.gates.iter_mut().find(|gate| gate.kind == GateKind::Traffic).unwrap().status = GateStatus::Failed;
    cell.cells.iter_mut().find(|cell| cell.contender == cuda()).unwrap().status = Status::WrongPixels;
    for bad in [gate, cell] {
        for parts in [vec![bad.clone(), trial(2.0).results], vec![trial(2.0).results, bad]] {
            assert_eq!(merge(parts).unwrap().verdicts[0].verdict, Ruling::KeepCpu);
        }
    }
}

#[test]
fn separate_runs_on_one_machine_keep_their_rates_but_are_not_paired() {
    let (mut cpu, mut gpu) = (trial(2.0).results, trial(2.0).results);
    cpu.cells.retain(|cell| cell.contender != cuda());
    gpu.cells.retain(|cell| cell.contender == cuda());
    let merged = merge(vec![cpu, gpu]).unwrap();
    assert_eq!(merged.cells.len(), trial(2.0).results.cells.len());
    assert_eq!((merged.verdicts[0].verdict, &merged.verdicts[0].decode), (Ruling::Undecided, &None));
}

#[test]
fn runs_of_different_things_do_not_merge() {
    type Change = fn(&mut Results);
    let changes: [(Change, &str); 4] = [
        (|results| results.trial.fingerprint = "f2".into(), "fingerprint f2"),
        (|results| results.environment.code = "beef".into(), "different code"),
        (|results| results.environment.libraries[0].version = "1.0".into(), "0.9 and 1.0"),
        (|results| results.fixtures[0].origin = Origin::Generated, "not the same slide"),
    ];
    for (change, cause) in changes {
        let mut other = trial(2.0).results;
        change(&mut other);
        let error = merge(vec![trial(2.0).results, other]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(merge(Vec::new()).is_err());
}

#[test]
fn users_slides_that_have_no_hash_merge_only_if_their_stamps_agree() {
    let stamped = |stamp: &str| {
        let mut results = trial(2.0).results;
        let slide = &mut results.fixtures[0];
        (slide.origin, slide.sha256, slide.stamp) = (Origin::User, None, Some(stamp.into()));
        results
    };
    assert!(merge(vec![stamped("01"), stamped("01")]).is_ok());
    assert!(
        merge(vec![stamped("01"), stamped("02")]).unwrap_err().to_string().contains("not the same slide")
    );
}

#[test]
fn tables_and_messages_spell_each_name_as_it_is_saved() {
    fn check<T: strum::VariantArray + serde::Serialize + ToString>() {
        for variant in T::VARIANTS {
            assert_eq!(serde_json::to_value(variant).unwrap(), variant.to_string());
        }
    }
    check::<Access>();
    check::<GateKind>();
    check::<GateStatus>();
    check::<Limit>();
    check::<Origin>();
    check::<Pace>();
    check::<PageCache>();
    check::<Role>();
    check::<Ruling>();
    check::<Standing>();
    check::<Status>();
    check::<Storage>();
    check::<Workload>();
}
