//! Trials on users' slides: how they are found, named and told apart, and what their damage may decide.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;

use slidegate_evidence::{GateKind, GateStatus, Results, Ruling};
use slidegate_harness::{Build, Experiment, Outcome, Run};

use crate::Lab;
use crate::common::{finish, fixture};

/// Three units for each slide: the gates, one timed point, and the resources.
const BRIEF: &str = "version = 1
name = 'brief'
routes = ['openslide', 'pinned-cpu', 'tiff-cuda/native']
[matrix]
batch = [4]
tiles = 4
rounds = 1
round_seconds = 0.002
workloads = ['decode']
cache = ['warm']
access = ['random']
tile_cache = [false]
";

impl Lab {
    /// Copies a fixture, which may be a folder.
    fn put(&self, name: &str, to: &str) {
        let (from, to) = (fixture(name).path, self.path(to));
        fs::create_dir_all(if from.is_dir() { &to } else { to.parent().unwrap() }).unwrap();
        let Ok(entries) = from.read_dir() else {
            return fs::write(to, fs::read(from).unwrap()).unwrap();
        };
        for entry in entries.map(Result::unwrap) {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }

    fn put_damaged(&self, to: &str) {
        self.put("svs-gt450", to);
        let slidegate_tiff::Detected::Slide(slide) = slidegate_tiff::open(&self.path(to)).unwrap() else {
            panic!("it is a TIFF slide")
        };
        let file = fs::File::options().write(true).open(self.path(to)).unwrap();
        for tile in slide.levels[0].stored_tiles().skip(1).step_by(3) {
            file.write_all_at(&[0; 200], slide.levels[0].extent(tile, 0).unwrap().offset).unwrap();
        }
    }
}

fn names(results: &Results) -> Vec<&str> {
    results.fixtures.iter().map(|slide| slide.name.as_str()).collect()
}

#[test]
fn no_name_of_a_file_or_folder_is_saved_unless_it_is_disclosed() {
    // A peer that quotes the slide's name in a way of its own, in the kind of reason that is usually kept.
    let peer = "import json, sys\nfor line in sys.stdin: print(json.dumps({'unavailable': True, \
                'error': 'no index for ' + json.loads(line)['slide'].split('/')[-1][:-4].upper()}), flush=True)";
    let lab = Lab::new(&format!("{BRIEF}[[custom]]\nname = 'peer'\ncommand = ['python3', 'peer.py']\n"));
    fs::write(lab.path("peer.py"), peer).unwrap();
    lab.put("svs-gt450", "Zebedee/S24-77031.svs");
    let trial = "trial small.toml --slide Zebedee/S24-77031.svs --only S24-77031.svs,S24-77032.svs --out";

    let (status, text) = lab.run(&format!("{trial} out"));
    let results = Results::load(&lab.path("out")).unwrap();
    let name = names(&results)[0];
    assert!(status == 0 && text.contains(&format!("{name} is Zebedee/S24-77031.svs")), "{text}");
    assert_eq!(results.trial.commands, [format!("slidegate trial small.toml --slide SLIDE --only {name}")]);
    let mut saved = slidegate_report::junit(&results);
    for entry in lab.path("out").read_dir().unwrap() {
        saved += &String::from_utf8_lossy(&fs::read(entry.unwrap().path()).unwrap());
    }
    assert!(!saved.contains("Zebedee") && !saved.contains("S24-7703") && saved.contains("NO_DEVICE"));

    let disclosed = lab.results(&trial.replace("--out", "--disclose"), "disclosed");
    assert_eq!(names(&disclosed), ["S24-77031.svs"]);
    assert!(disclosed.gates.iter().any(|gate| gate.detail == "no index for S24-77031"));
}

#[test]
fn a_custom_contenders_reason_is_for_the_terminal() {
    let peer = "import json, sys\nfor line in sys.stdin: \
                print(json.dumps({'unavailable': True, 'error': 'PatientName is Zebedee'}), flush=True)";
    let lab = Lab::new(&format!("{BRIEF}[[custom]]\nname = 'peer'\ncommand = ['python3', 'peer.py']\n"));
    fs::write(lab.path("peer.py"), peer).unwrap();
    lab.put("svs-gt450", "a.svs");
    let (status, text) = lab.run("trial small.toml --slide a.svs --only gates --out out");
    assert!(status == 0 && text.contains("Zebedee"), "{text}");
    assert!(!fs::read_to_string(lab.path("out/results.json")).unwrap().contains("Zebedee"));
}

#[test]
fn slides_and_folders_that_share_a_name_are_never_mixed() {
    for option in ["", " --disclose"] {
        let lab = Lab::new(BRIEF);
        lab.put("svs-gt450", "x/slides/a.svs");
        lab.put("svs-jpeg-420", "y/slides/a.svs");
        lab.put("svs-gt450", "copy/slides/a.svs");
        let trial = |folder: &str, only: &str, out: &str| {
            lab.results(&format!("trial small.toml --slide {folder}/slides --only {only}{option}"), out)
        };
        let (x, y) = (trial("x", "gates", "x/out"), trial("y", "gates", "y/out"));
        for (words, cause) in [("report", "the slides differ"), ("compare", "nothing was compared")] {
            let (status, text) = lab.run(&format!("{words} x/out y/out"));
            assert!(status == 2 && text.contains(cause), "{text}");
        }

        trial("copy", "resources", "copy/out");
        assert_eq!(
            lab.results("report x/out copy/out", "both").finished.len(),
            2,
            "a copy is the same slide"
        );

        let resumed = trial("y", "resources", "x/out");
        assert_eq!((resumed.finished.len(), resumed.fixtures.len()), (1, 1));
        assert_eq!(resumed.fixtures[0].sha256, y.fixtures[0].sha256);
        assert_eq!(Results::load(&lab.path("x/out/results.previous.json")).unwrap(), x);
    }
}

#[test]
fn a_slide_that_joins_the_folder_does_not_start_the_others_again() {
    let lab = Lab::new(BRIEF);
    lab.put("svs-gt450", "slides/b.svs");
    let first = lab.results("trial small.toml --slide slides --only gates", "out");
    lab.put("svs-jpeg-420", "slides/a.svs");
    let (second, _) = lab.without_time("trial small.toml --slide slides", "out");
    assert_eq!((second.finished, second.gates, second.pending.len()), (first.finished, first.gates, 5));
}

#[test]
fn a_folder_is_searched_through_links_and_each_slide_counts_once() {
    let lab = Lab::new(BRIEF);
    lab.put("svs-gt450", "elsewhere/linked.svs");
    lab.put("dicom-pyramid", "slides/two-series");
    for entry in fixture("dicom-jpeg").path.read_dir().unwrap().map(Result::unwrap) {
        let name = format!("slides/two-series/other-{}", entry.file_name().display());
        fs::copy(entry.path(), lab.path(&name)).unwrap();
    }
    lab.put("dicom-fragments", "slides/one-series");
    lab.put("tiff-jpeg-444", "slides/one-series/beside.tif");
    for (target, link) in [
        ("../elsewhere", "folder"),
        ("../elsewhere/linked.svs", "same.svs"),
        (".", "loop"),
        ("itself", "itself"),
        ("nowhere", "dead.svs"),
    ] {
        symlink(target, lab.path("slides").join(link)).unwrap();
    }
    let (Results { pending, .. }, text) =
        lab.without_time("trial small.toml --slide slides --disclose", "out");
    assert!(text.contains("left out: slides/dead.svs"), "{text}");
    let slides: Vec<_> = pending.iter().filter_map(|unit| unit.strip_suffix("/gates")).collect();
    assert_eq!((&slides[..3], slides.len()), (&["linked.svs", "one-series", "beside.tif"][..], 5), "{text}");
}

#[test]
fn a_damaged_slide_says_nothing_of_a_route_with_or_without_a_gpu() {
    let lab = Lab::new(BRIEF);
    lab.put_damaged("slides/damaged.svs");
    lab.put("svs-gt450", "slides/sound.svs");
    for (gpu, slide, expected) in [("", "slides/damaged.svs", 2), ("0", "slides", 0)] {
        let mut command = lab.command();
        command.env("CUDA_VISIBLE_DEVICES", gpu).args(["trial", "small.toml", "--disclose", "--only=gates"]);
        let (status, text) = finish(command.args(["--slide", slide, "--out", &format!("out{gpu}")]));
        assert!(status == expected && text.contains("damaged.svs/gates: the slide is damaged"), "{text}");
        let results = Results::load(&lab.path(&format!("out{gpu}"))).unwrap();
        assert!(results.failed_gates().is_empty(), "{text}");
        assert_eq!(results.verdicts.len(), usize::from(expected == 0));
        for verdict in &results.verdicts {
            assert_eq!(
                (verdict.verdict, &verdict.fixtures[..]),
                (Ruling::Undecided, &["sound.svs".to_owned()][..])
            );
        }
    }
    // The pass on memory reads without an oracle.
    let (status, text) = lab.run("trial small.toml --slide slides/damaged.svs --only resources --out memory");
    assert!(status == 2 && Results::load(&lab.path("memory")).unwrap().failed_gates().is_empty(), "{text}");
}

/// Runs the gates with workers of which `pinned-cpu` gives `answer` to its first read.
fn gates_with_one_failure(answer: &serde_json::Value) -> Outcome {
    let lab = Lab::new(BRIEF);
    lab.put("svs-gt450", "a.svs");
    let proxy = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/trial/unreliable.py");
    let (binary, real) = (lab.path("worker"), env!("CARGO_BIN_EXE_slidegate"));
    let script = format!("#!/bin/sh\nexec python3 {proxy:?} {real:?} pinned-cpu '{answer}' \"$@\"\n");
    fs::write(&binary, script).unwrap();
    fs::set_permissions(&binary, fs::Permissions::from_mode(0o755)).unwrap();
    let run = Run {
        experiment: Experiment::load(lab.path("small.toml").to_str().unwrap()).unwrap(),
        build: Build { code: "c0de", optimised: false, binary, bytes: 1 },
        command: String::new(),
        slides: vec![lab.path("a.svs")],
        threads: Vec::new(),
        quick: false,
        filters: vec!["gates".to_owned()],
        shard: None,
        time_budget: None,
        results: None,
        disclose: false,
        stop: Default::default(),
    };
    slidegate_harness::run(run, |_| {}, |_| {}).unwrap()
}

#[test]
fn a_failure_of_the_system_leaves_its_unit_undone() {
    let outcome = gates_with_one_failure(&serde_json::json!({"error": "a failure", "class": "system"}));
    assert_eq!((outcome.undone, outcome.results.gates.len(), outcome.results.finished.len()), (1, 0, 0));
}

#[test]
fn bad_data_that_the_oracle_reads_is_the_routes_fault() {
    let outcome = gates_with_one_failure(&serde_json::json!({"error": "a failure", "class": "data"}));
    let failed: Vec<_> = outcome.results.failed_gates().iter().map(|gate| gate.kind).collect();
    assert_eq!((outcome.undone, failed), (0, vec![GateKind::Pixels]));
}

#[test]
fn a_trial_with_no_oracle_does_not_pass() {
    let lab = Lab::new(BRIEF);
    lab.put("svs-gt450", "a.svs");
    for group in ["openslide", "oracles"] {
        fs::remove_file(lab.path(group)).unwrap();
    }
    // Neither oracle can start: there is no Python, and the only OpenSlide is not a library.
    let mut command = lab.command();
    command.env("SLIDEGATE_PYTHON", "/bin/false");
    for name in ["libopenslide.so.1", "libopenslide.so.0", "libopenslide.so"] {
        fs::write(lab.path(name), "").unwrap();
    }
    let (status, text) = finish(command.args("trial small.toml --slide a.svs --out out".split(' ')));
    assert!(status == 2 && text.contains("no slide has an oracle"), "{text}");
    let gates = Results::load(&lab.path("out")).unwrap().gates;
    assert!(gates.iter().all(|gate| gate.kind != GateKind::Pixels || gate.status == GateStatus::Skipped));
}

#[test]
fn a_run_is_not_resumed_with_another_version_of_a_library() {
    let lab = Lab::new(BRIEF);
    lab.put("svs-gt450", "a.svs");
    let mut first = lab.results("trial small.toml --slide a.svs --only gates", "out");
    first.environment.libraries[0].version = "0.0.1".to_owned();
    first.save(&lab.path("out/results.json")).unwrap();
    assert!(lab.without_time("trial small.toml --slide a.svs", "out").0.finished.is_empty());
}
