//! Each planted fault fails its own gate and no other, and a contender without one passes them all.

mod common;

use std::collections::BTreeSet;

use common::{Simulated, finish, need};
use slidegate_evidence::{CEILING, DATALOADER, GateKind, GateStatus, Results, Standing, Status, judge};
use slidegate_libraries::{Group, models};

/// Runs a small trial with one contender for each fault, each a proxy for `route`.
fn trial(machine: &Simulated, fixture: &str, route: &str, faults: &[&str]) -> Results {
    let proxy = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/planted.py");
    let contender = |fault| {
        let command = ["python3", proxy, fault, env!("CARGO_BIN_EXE_slidegate"), "worker", "--route", route];
        format!("[[custom]]\nname = \"{fault}\"\ncommand = {command:?}\n")
    };
    let text = format!(
        "version = 1\nname = 'planted'\nroutes = ['pinned-cpu']\nfixtures = [{{ name = '{fixture}' }}]\n\
         [matrix]\npatch = 64\nbatch = [8, 72]\ncache = ['warm']\naccess = ['random']\ntile_cache = [false]\n\
         workloads = ['decode']\ntiles = 64\nrounds = 2\nround_seconds = 0.0001\ntimeout_seconds = 20\n\
         [budget]\nhost_mb = 400\n{}",
        faults.iter().copied().map(contender).collect::<String>()
    );
    let folder = machine.0.path();
    std::fs::write(folder.join("planted.toml"), text).unwrap();
    let (status, text) =
        finish(machine.slidegate().env("SLIDEGATE_CACHE", folder).current_dir(folder).args([
            "trial",
            "planted.toml",
            "--out",
            ".",
        ]));
    assert_eq!(status, 0, "a peer's fault does not fail the run: {text}");
    Results::load(folder).unwrap()
}

fn gates(results: &Results, name: &str, status: GateStatus) -> BTreeSet<GateKind> {
    let own = results
        .gates
        .iter()
        .filter(|gate| gate.contender.as_ref().is_some_and(|contender| contender.route == name));
    own.filter(|gate| gate.status == status).map(|gate| gate.kind).collect()
}

fn cells(results: &Results, name: &str) -> Vec<Status> {
    results.cells.iter().filter(|cell| cell.contender.route == name).map(|cell| cell.status).collect()
}

#[test]
fn faults_in_pixels_geometry_and_memory() {
    use {GateKind::*, Status::*};
    let expected = [
        ("none", vec![], [Measured, Measured]),
        ("swap", vec![Pixels], [WrongPixels, WrongPixels]),
        ("shift", vec![Pixels], [WrongPixels, WrongPixels]),
        ("zeros", vec![Pixels], [Measured, WrongPixels]),
        ("stale", vec![Pixels], [WrongPixels, WrongPixels]),
        ("mpp", vec![Geometry], [Measured, Measured]),
        ("lost-image", vec![Geometry], [Measured, Measured]),
        ("memory", vec![Memory], [Measured, Measured]),
    ];
    let results =
        trial(&Simulated::new(&[]), "philips-jpeg", "pinned-cpu", &expected.each_ref().map(|row| row.0));
    for (fault, failed, statuses) in expected {
        assert_eq!(gates(&results, fault, GateStatus::Failed), BTreeSet::from_iter(failed), "{fault}");
        assert_eq!(cells(&results, fault), statuses, "{fault}");
    }
    assert!(gates(&results, "none", GateStatus::Passed).is_superset(&[Geometry, Pixels, Memory].into()));
    let zeros = results.cells.iter().rfind(|cell| cell.contender.route == "zeros").unwrap();
    assert_eq!(zeros.fidelity.as_ref().unwrap().lost_patches, 2 * 8);
}

#[test]
fn a_round_trip_through_the_host_is_seen_although_the_ledger_hides_it() {
    let machine = Simulated::new(&["libcuda.so.1", "libcupti.so.13"]);
    let results = trial(&machine, "tiff-uncompressed", "tiff-cuda", &["none", "round-trip", "allocation"]);
    assert_eq!(gates(&results, "round-trip", GateStatus::Failed), [GateKind::Traffic].into());
    assert_eq!(gates(&results, "allocation", GateStatus::Failed), [GateKind::Allocation].into());
    for sound in ["none", "pinned-cpu"] {
        assert!(
            gates(&results, sound, GateStatus::Passed)
                .is_superset(&[GateKind::Traffic, GateKind::Allocation].into())
        );
    }
    let traffic = results
        .gates
        .iter()
        .filter(|gate| gate.status == GateStatus::Failed)
        .find_map(|gate| gate.traffic)
        .unwrap();
    assert_eq!((traffic.ledger.device_to_host, traffic.device_to_host), (0, 72 * 64 * 64 * 3));
}

#[test]
fn a_round_in_which_pools_grew_is_run_again() {
    let results = trial(&Simulated::new(&[]), "svs-jpeg-420", "pinned-cpu", &["pools"]);
    let own = results.cells.iter().filter(|cell| cell.contender.route == "pools");
    let seconds: Vec<_> = own.flat_map(|cell| &cell.samples).map(|sample| sample.wall_s).collect();
    assert!(seconds.len() == 4 && !seconds.contains(&1000.0), "{seconds:?}");
}

#[test]
fn a_crash_or_a_hang_costs_one_cell() {
    let results = trial(&Simulated::new(&[]), "svs-jpeg-420", "pinned-cpu", &["crash", "hang"]);
    for (fault, words) in
        [("crash", "died (exit status: 7): the planted fault strikes"), ("hang", "hung: no answer in 20 s")]
    {
        assert_eq!(cells(&results, fault), [Status::Failed, Status::Measured]);
        let reason =
            results.cells.iter().find(|cell| cell.contender.route == fault).unwrap().reason.as_ref().unwrap();
        assert!(reason.contains(words), "{reason}");
    }
}

fn model_trial(fault: &str, more: &[&str]) -> (i32, Results) {
    model_trial_on("svs-jpeg-420", fault, more)
}

/// Feeds tiny models on the CPU from the simulated GPU, with a fault in `openslide`.
fn model_trial_on(fixture: &str, fault: &str, more: &[&str]) -> (i32, Results) {
    let machine = Simulated::new(&["libcuda.so.1", "libcupti.so.13"]);
    let (folder, model) = (machine.0.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/planted_model.py"));
    assert!(models::has_torch(), "SLIDEGATE_PYTHON lacks PyTorch");
    assert!(models::has_package(env!("SLIDEGATE_CODE")), "SLIDEGATE_PYTHON lacks the package of this code");
    std::os::unix::fs::symlink(need(Group::DataLoader), folder.join("dataloader")).unwrap();
    let text = format!(
        "version = 1\nname = 'planted'\nroutes = ['openslide', 'pinned-cpu', 'tiff-cuda/native']\n\
         fixtures = [{{ name = '{fixture}', brief = true, models = 'all' }}]\n\
         [matrix]\npatch = 64\nbatch = [1]\ntiles = 64\nrounds = 3\nround_seconds = 0.0001\n\
         [models]\ninfer = ['{model}:Tiny']\ntrain = ['{model}:Tiny']\ndevice = 'cpu'\n\
         batch = 4\npatches = 16\nfewer_rounds = 3\nround_seconds = 0.03\n"
    );
    std::fs::write(folder.join("planted.toml"), text).unwrap();
    let mut command = machine.slidegate();
    command.env("SLIDEGATE_CACHE", folder).env("PLANTED_FAULT", fault);
    let more = more.iter().map(|word| word.replace("MODEL", model));
    let (status, text) =
        finish(command.current_dir(folder).args(["trial", "planted.toml", "--out", "."]).args(more));
    println!("{text}");
    (status, Results::load(folder).unwrap())
}

fn model_cells(results: &Results, name: &str) -> Vec<Status> {
    let own = results.cells.iter().filter(|cell| cell.contender.route == name);
    own.filter(|cell| cell.point.workload.is_model()).map(|cell| cell.status).collect()
}

#[test]
#[ignore = "needs PyTorch and the Python package; ci/test runs it"]
fn models_decide_a_trial_and_a_crash_costs_one_cell() {
    let (_, mut results) = model_trial("crash", &[]);
    assert_eq!(model_cells(&results, "openslide"), [Status::Measured, Status::Failed]);
    for sound in ["pinned-cpu", "tiff-cuda", DATALOADER, CEILING] {
        assert_eq!(model_cells(&results, sound), [Status::Measured; 2], "{sound}");
        assert_eq!(gates(&results, sound, GateStatus::Passed).contains(&GateKind::Outputs), sound != CEILING);
    }
    for cell in results.cells.iter().filter(|cell| cell.point.model.is_some() && cell.fidelity.is_some()) {
        assert_eq!(cell.point.model.as_deref(), Some("planted_model.py:Tiny"));
        assert_eq!(cell.fidelity.as_ref().unwrap().patches, cell.patches(), "every timed patch is checked");
        assert_eq!(cell.is_correct_cpu(), !["tiff-cuda", CEILING].contains(&cell.contender.route.as_str()));
        assert!(cell.memory.unwrap().kinds().iter().all(|kind| kind.1.is_some()));
    }
    // But for the build, nothing that a verdict needs is missing.
    results.environment.optimised = true;
    let verdict = &judge(&results)[0];
    assert!(verdict.criteria.all().iter().all(|one| one.1.standing != Standing::NotMeasured), "{verdict:#?}");
    assert_eq!(verdict.models.len(), 2);
}

#[test]
#[ignore = "needs PyTorch and the Python package; ci/test runs it"]
fn faults_in_a_models_inputs_and_outputs() {
    let models = ["--only=models", "--model=MODEL:Tiny", "--model=MODEL:constant"];
    let (status, results) = model_trial("outputs", &models);
    assert_eq!((status, gates(&results, "openslide", GateStatus::Failed)), (1, [GateKind::Outputs].into()));
    assert_eq!(model_cells(&results, "openslide"), [Status::WrongPixels, Status::Measured]);
    assert_eq!(gates(&results, "pinned-cpu", GateStatus::Failed), [].into());
    let blind = results.gates.iter().filter(|gate| gate.detail.contains("constant"));
    let blind: BTreeSet<_> = blind.map(|gate| gate.status).collect();
    assert_eq!(blind, [GateStatus::Skipped].into(), "a model that cannot tell patches apart passes no one");

    let (status, results) = model_trial("inputs", &["--only=train"]);
    assert_eq!((status, gates(&results, "openslide", GateStatus::Failed)), (1, [GateKind::Pixels].into()));
}

#[test]
#[ignore = "needs PyTorch and the Python package; ci/test runs it"]
fn the_dataloader_reads_a_dicom_folder() {
    let (status, results) = model_trial_on("dicom-jpeg", "none", &["--only=infer"]);
    assert_eq!((status, model_cells(&results, DATALOADER)), (0, vec![Status::Measured]));
}

#[test]
#[ignore = "needs PyTorch and the Python package; ci/test runs it"]
fn a_lost_fork_server_gives_its_cause_and_costs_only_the_dataloader() {
    let (status, results) = model_trial("server", &["--only=infer"]);
    assert_eq!((status, model_cells(&results, CEILING)), (0, vec![Status::Measured]));
    let cell = results.cells.iter().find(|cell| cell.contender.route == DATALOADER).unwrap();
    let reason = cell.reason.as_deref().unwrap();
    assert!(reason.contains("no room for a context") && reason.contains("fork server ended"), "{reason}");
}
