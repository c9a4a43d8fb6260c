//! Whole trials through the command line, on a machine whose GPU is hidden.

mod cohort;
#[path = "../common/mod.rs"]
mod common;
mod files;
mod full_size;
mod mishaps;
mod storage;
mod users_slides;

use std::collections::BTreeSet;
use std::path::Path;

use common::{Simulated, finish, fixture};
use slidegate_evidence::{GateStatus, Origin, PageCache, Results, Ruling, Status};

const SMALL: &str = "version = 1
name = 'small'
routes = ['openslide', 'pinned-cpu', 'tiff-cuda/nvimgcodec']
fixtures = [{ name = 'cmu-1-small-region', stand_in = 'svs-jpeg-rgb' }]
[matrix]
batch = [1, 4]
tiles = 100
rounds = 3
fewer_rounds = 1
round_seconds = 0.002
";

struct Lab(Simulated);

impl Lab {
    fn new(experiment: &str) -> Self {
        let lab = Self(Simulated::new(&["libcuda.so.1"]));
        std::fs::write(lab.path("small.toml"), experiment).unwrap();
        lab
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.0.path().join(name)
    }

    fn command(&self) -> std::process::Command {
        let mut command = self.0.slidegate();
        command
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("SLIDEGATE_CACHE", self.path("cache"))
            .env_remove("SLIDEGATE_FIXTURES")
            .current_dir(self.path(""));
        command
    }

    fn run(&self, words: &str) -> (i32, String) {
        finish(self.command().args(words.split(' ')))
    }

    /// What a trial saves when it has no time for any unit.
    fn without_time(&self, words: &str, out: &str) -> (Results, String) {
        let (status, text) = self.run(&format!("{words} --time-budget 0 --out {out}"));
        assert!(status == 2 && text.contains("nothing was measured"), "{text}");
        (Results::load(&self.path(out)).unwrap(), text)
    }

    fn results(&self, words: &str, out: &str) -> Results {
        let (status, text) = self.run(&format!("{words} --out {out}"));
        assert_eq!(status, 0, "{text}");
        assert!(
            text.contains(&format!("Report: {out}/index.html"))
                && self.path(out).join("index.html").is_file(),
            "{text}"
        );
        Results::load(&self.path(out)).unwrap()
    }
}

fn points(results: &Results) -> BTreeSet<String> {
    results.cells.iter().map(|cell| format!("{:?} {}", cell.point, cell.contender)).collect()
}

#[test]
fn without_a_gpu_both_cpu_routes_are_measured_and_the_rest_has_its_reason() {
    let results = Lab::new(SMALL).results("trial small.toml", "out");
    // Decode at 2 batches x 2 orders x (warm, cached, cold), tensor at 2 batches, and the viewer.
    assert_eq!((results.cells.len(), results.noise.len(), results.pending.len()), (3 * (12 + 2 + 1), 2, 0));
    for cell in &results.cells {
        let reason = cell.reason.as_deref().unwrap_or_default();
        if cell.contender.decoder.is_some() {
            assert!(cell.status == Status::Unavailable && reason.contains("NO_DEVICE"), "{cell:?}");
        } else if !reason.contains("cannot be evicted") {
            assert_eq!(cell.status, Status::Measured, "{cell:?}");
            let read: u64 = cell.samples.iter().map(|sample| sample.patches).sum();
            assert_eq!(cell.fidelity.as_ref().unwrap().patches, read, "every timed patch is checked");
            assert_eq!(cell.resident.unwrap() < 0.5, cell.point.cache == PageCache::Cold);
            assert!(cell.patches_per_s.unwrap().median > 0.0 && cell.memory.unwrap().host.unwrap() > 1 << 20);
        }
    }
    let slide = &results.fixtures[0];
    assert!(slide.name == "svs-jpeg-rgb" && slide.description.contains("stands in for cmu-1-small-region"));
    assert!(slide.timed.as_ref().unwrap().scaled);
    assert_eq!(
        results.verdicts.iter().map(|verdict| verdict.verdict).collect::<Vec<_>>(),
        [Ruling::Undecided]
    );
}

#[test]
fn a_lean_matrix_keeps_every_axis_and_sweeps_batches_once() {
    let lean = format!("{SMALL}one_sweep = true\n[models]\ninfer = ['resnet50']\nleast_threads = 1\n");
    let units = |text: &str| Lab::new(text).without_time("trial small.toml", "out").0.pending;
    let with = |units: &[String], word: &str| units.iter().filter(|unit| unit.contains(word)).count();
    let all = units(&lean);
    // Batch one is left to warm random decoding and the viewer.
    let words = ["/batch-1/", "/cold/", "/contiguous/", "/tile-cache/", "/tensor/"];
    assert_eq!(words.map(|word| with(&all, word)), [2, 2, 3, 2, 1]);

    let cores = std::thread::available_parallelism().unwrap().get();
    let on_most = units(&lean.replace("stand_in", "models_on_most_cores = true, stand_in"));
    assert_eq!([with(&all, "/models/"), with(&on_most, "/models/")], [cores.min(2), 1]);
}

#[test]
fn shards_and_resumed_runs_add_up_to_the_whole() {
    let lab = Lab::new(&format!("{SMALL}workloads = ['decode']\ntile_cache = [false]\ncache = ['warm']\n"));
    let shards = [1, 2]
        .map(|index| lab.results(&format!("trial small.toml --shard {index}/2"), &format!("part{index}")));
    assert!(points(&shards[0]).is_disjoint(&points(&shards[1])) && !shards[0].pending.is_empty());
    let merged = lab.results("report part1 part2/results.json", "merged");
    assert_eq!((merged.cells.len(), merged.pending.len()), (12, 0));

    assert!(lab.without_time("trial small.toml", "resumed").0.finished.is_empty());
    let first = lab.results("trial small.toml --only batch-4 --only contiguous,gates", "resumed");
    assert_eq!(first.finished.len(), 1);
    let text = std::fs::read_to_string(lab.path("small.toml")).unwrap();
    std::fs::write(lab.path("small.toml"), format!("title = 'Reworded'\n{text}")).unwrap();
    let whole = lab.results("trial small.toml", "resumed");
    assert_eq!(whole.trial.title, "Reworded");
    assert_eq!((points(&whole), &whole.cells[..3]), (points(&merged), &first.cells[..]));
    assert_eq!(lab.run("compare resumed resumed").0, 0);

    lab.results("trial small.toml --only gates", "resumed");
    assert_eq!(
        Results::load(&lab.path("resumed/results.previous.json")).unwrap(),
        whole,
        "a finished run is set aside"
    );
    lab.results("report merged", "resumed");
    assert_eq!(Results::load(&lab.path("resumed/results.previous.json")).unwrap(), whole);
    assert_eq!(Results::load(&lab.path("resumed/results.previous-2.json")).unwrap().finished.len(), 1);
}

#[test]
fn results_that_are_written_again_unchanged_are_not_set_aside() {
    // Its verdicts hold ratios, which have more digits when they are worked out than when they are saved.
    let measured = concat!(env!("CARGO_MANIFEST_DIR"), "/../../reports/philips/results.json");
    let lab = Lab::new(SMALL);
    std::fs::copy(measured, lab.path("measured.json")).unwrap();
    assert_eq!(lab.results("report measured.json", "out"), lab.results("report measured.json", "out"));
    assert!(!lab.path("out/results.previous.json").exists());
}

#[test]
fn a_folder_of_the_users_slides_is_tried_and_its_path_stays_out_of_the_results() {
    let lab = Lab::new(SMALL);
    std::fs::create_dir_all(lab.path("ward-7/inner")).unwrap();
    for (name, to) in
        [("svs-gt450", "a.svs"), ("tiff-jpeg-444", "inner/a.svs"), ("tiff-lab-colour", "lab.tif")]
    {
        std::fs::copy(fixture(name).path, lab.path("ward-7").join(to)).unwrap();
    }
    let (status, text) = lab.run("trial small.toml --slide ward-7 --only gates,viewer --disclose --out out");
    assert!(status == 0 && text.contains("lab.tif") && text.contains("Lab colour"), "{text}");
    let results = Results::load(&lab.path("out")).unwrap();
    let slides: Vec<_> = results.fixtures.iter().map(|slide| (slide.name.as_str(), slide.origin)).collect();
    assert_eq!(slides, [("a.svs", Origin::User), ("a.svs (2)", Origin::User)]);
    assert_eq!(results.cells.iter().filter(|cell| cell.status == Status::Measured).count(), 4);
    assert!(results.pictures.is_empty());
    assert!(
        !std::fs::read_to_string(lab.path("out/results.json"))
            .unwrap()
            .contains(lab.path("").to_str().unwrap())
    );
}

#[test]
fn oracles_that_disagree_leave_the_cells_disputed() {
    // OpenSlide and wsidicom differ on frames of several fragments, and a user's slide has no source pixels.
    let (lab, slide) = (Lab::new(SMALL), fixture("dicom-fragments").path);
    let words = format!("trial small.toml --slide {} --only gates", slide.display());
    let run = |words: &str| {
        let (status, text) = lab.run(&format!("{words} --out out"));
        assert!(status == 2 && text.contains("no pixel could be checked"), "{text}");
        Results::load(&lab.path("out")).unwrap()
    };
    assert!(run(&words).pictures.is_empty(), "the user's tissue is shown only on request");
    let results = run(&format!("{words},viewer --disclose"));
    assert!(
        !results.cells.is_empty() && results.cells.iter().all(|cell| cell.status == Status::OracleDisputed)
    );
    assert!(results.gates.iter().any(|gate| gate.status == GateStatus::Disputed));
    assert_eq!(results.pictures[0].panels.len(), 3);
}

#[test]
fn the_report_shows_openslides_wrong_colours_beside_ours() {
    let lab = Lab::new(
        "version = 1\nname = 'colour'\nroutes = ['openslide', 'pinned-cpu']\ncheck = ['dicom-33003-ybr-ict']",
    );
    let results = lab.results("trial small.toml", "out");
    let labels: Vec<_> =
        results.pictures[0].panels.iter().map(|panel| panel.0.split(' ').next().unwrap()).collect();
    assert_eq!(labels, ["OpenSlide", "slidegate", "difference"]);
    assert!(results.fixtures[0].oracle.starts_with("wsidicom"));
}

#[test]
fn what_the_models_lack_is_named() {
    let lab = Lab::new(&format!("{SMALL}[models]\ninfer = ['resnet50']\nbatch = 4\npatches = 4\n"));
    // An interpreter that sees none of its own packages, and stand-ins for two of them.
    let python = std::env::var("SLIDEGATE_PYTHON").unwrap_or("python3".to_owned());
    let script = format!(
        "printf '#!/bin/sh\nexec \"%s\" -S \"$@\"' '{python}' > bare; chmod +x bare; mkdir -p a/torch b/slidegate; \
         echo 'CODE = \"0ld\"' > b/slidegate/_native.py"
    );
    assert_eq!(finish(std::process::Command::new("sh").args(["-c", &script]).current_dir(lab.path(""))).0, 0);
    for (gpu, modules, reason) in [
        ("", "a:b", "the models need a GPU: "),
        ("0", "b", "PyTorch is not installed: run `pip install torch timm`"),
        ("0", "a", "the slidegate package cannot be imported"),
        ("0", "a:b", "the slidegate package has reading code 0ld"),
    ] {
        let mut command = lab.0.slidegate();
        command.envs([
            ("CUDA_VISIBLE_DEVICES", gpu),
            ("PYTHONPATH", modules),
            ("SLIDEGATE_PYTHON", "./bare"),
        ]);
        command.env("SLIDEGATE_CACHE", lab.path("cache")).env_remove("SLIDEGATE_FIXTURES");
        let words = "trial small.toml --only models --out out".split(' ');
        let (status, text) = finish(command.current_dir(lab.path("")).args(words));
        let mut results = Results::load(&lab.path("out")).unwrap();
        assert_eq!((status, results.cells.len()), (0, 5), "{text}");
        assert!(results.cells.iter().all(|cell| cell.status == Status::Unavailable), "{text}");
        results.environment.optimised = true;
        let verdict = &slidegate_evidence::judge(&results)[0];
        assert!(
            verdict.verdict == Ruling::Undecided && verdict.reason.contains(reason),
            "{}",
            verdict.reason
        );
        assert!(verdict.criteria.worth_it.evidence.contains(reason));
        std::fs::remove_dir_all(lab.path("out")).unwrap();
    }
}

#[test]
fn a_decoder_sits_out_where_it_has_no_part_and_openslides_refusal_is_no_failure() {
    let routes = SMALL.replace("'tiff-cuda/nvimgcodec'", "'tiff-cuda/nvimgcodec', 'tiff-cuda/native'");
    let slides = "name = 'tiff-lzw', brief = true }, { name = 'tiff-htj2k', brief = true";
    let lab = Lab::new(&routes.replace("name = 'cmu-1-small-region', stand_in = 'svs-jpeg-rgb'", slides));
    let results = lab.results("trial small.toml --only batch-4", "out");
    let cells = results.cells.iter().filter(|cell| cell.status == Status::Unavailable);
    assert_eq!(
        cells.map(|cell| format!("{} {}", cell.point.fixture, cell.contender)).collect::<Vec<_>>(),
        [
            "tiff-lzw tiff-cuda/native",
            "tiff-htj2k openslide",
            "tiff-htj2k tiff-cuda/nvimgcodec",
            "tiff-htj2k tiff-cuda/native"
        ]
    );
}

#[test]
fn a_layout_that_a_route_leaves_to_the_cpu_has_no_part_in_its_verdict() {
    let slides = "name = 'ome-subifds', brief = true }, { name = 'ome-planar-jpeg', brief = true";
    let lab = Lab::new(&SMALL.replace("name = 'cmu-1-small-region', stand_in = 'svs-jpeg-rgb'", slides));
    let results = lab.results("trial small.toml", "out");
    let [verdict] = &results.verdicts[..] else { panic!("{:?}", results.verdicts) };
    assert_eq!(verdict.fixtures, ["ome-subifds"]);
    // OpenSlide opens this slide and then fails to read it, which is no failure of ours.
    let gates = results.gates.iter().filter(|gate| gate.fixture == "ome-planar-jpeg");
    let gates: BTreeSet<_> =
        gates.filter_map(|gate| Some(format!("{} {}", gate.contender.as_ref()?, gate.status))).collect();
    assert_eq!(Vec::from_iter(gates), ["openslide skipped", "pinned-cpu passed"]);
}

#[test]
fn slides_that_only_openslide_reads_are_named_apart_from_the_rest_of_their_format() {
    let lab = Lab::new(
        "version = 1\nname = 'small'\nroutes = ['openslide', 'pinned-cpu']\ncheck = ['fallback', 'leica-jpeg']\n",
    );
    let (status, text) = lab.run("trial small.toml");
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(status, 0, "{text}");
    assert!(text.contains("pinned-cpu for leica jpeg"), "{text}");
    assert!(text.contains("the openslide route for OpenSlide-only leica"), "{text}");
}

#[test]
fn a_gate_writes_junit_and_fails_without_a_required_gpu() {
    let lab = Lab::new("");
    let (status, text) = lab.run("gate philips --junit gate.xml");
    assert!(status == 0 && text.contains("SKIPPED") && text.contains(" 0 failed"), "{text}");
    assert!(std::fs::read_to_string(lab.path("gate.xml")).unwrap().contains("<skipped"));
    let (status, text) = lab.run("gate philips --require-gpu");
    assert!(status == 1 && text.contains("a GPU is required"), "{text}");
}

#[test]
fn a_bad_experiment_or_option_is_refused_with_its_place_and_the_nearest_name() {
    let cases = [
        (
            SMALL.replace("pinned-cpu", "pined-cpu"),
            "",
            "line 3: there is no route `pined-cpu`; the nearest is `pinned-cpu`",
        ),
        (SMALL.replace("svs-jpeg-rgb", "svs-jpg-rgb"), "", "line 4: there is no fixture `svs-jpg-rgb`"),
        (SMALL.replace("tiles", "tile"), "", "line 7: there is no key `tile`; the nearest is `tiles`"),
        (SMALL.replace("[1, 4]", "[0]"), "", "`batch` needs sizes from 1 to 4096"),
        (SMALL.replace("version = 1", "version = 2\nnew = 1"), "", "format version 2"),
        (SMALL.replace("'small'", "'../up'"), "", "`name` names the output folder"),
        (format!("{SMALL}[models]\npatches = 100"), "", "`patches` must be a multiple of `batch`"),
        (format!("{SMALL}[models]\ntrain = ['gone.py:net']"), "", "gone.py does not exist"),
        (SMALL.to_owned(), " --model net.py", "as in `net.py:model`"),
        (SMALL.to_owned(), " --model a --model a", "two models have the same name"),
        (SMALL.to_owned(), " --threads 9999", "--threads must be from 1 to"),
        (SMALL.to_owned(), " --shard 3/2", "shards count from 1 to 2"),
        (SMALL.to_owned(), " --only gates --shard 2/2", "this shard is empty"),
        (SMALL.to_owned(), " --only lukewarm", "no unit of work passes the filters"),
        (SMALL.to_owned(), " --slide gone.svs", "gone.svs"),
    ];
    let lab = Lab::new("");
    for (experiment, options, words) in cases {
        std::fs::write(lab.path("small.toml"), experiment).unwrap();
        let (status, text) = lab.run(&format!("trial small.toml{options}"));
        assert!(status == 2 && text.contains(words), "{words}: {text}");
    }
    assert!(lab.run("trial svz").1.contains("the nearest is `svs`"));
}

#[test]
fn the_committed_experiments_are_the_built_in_ones() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../../experiments").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let [file, built_in] = [path.as_os_str(), path.file_stem().unwrap()]
            .map(|name| slidegate_harness::Experiment::load(name.to_str().unwrap()).unwrap());
        assert_eq!(serde_json::to_value(file).unwrap(), serde_json::to_value(built_in).unwrap());
    }
}

#[test]
fn every_slide_that_must_be_refused_is_refused_as_bad_data() {
    let refused = slidegate_fixtures::catalogue().iter().filter(|entry| entry.refusal.is_some());
    let names: Vec<_> = refused.map(|entry| &entry.name).collect();
    let lab = Lab::new(&format!("version = 1\nname = 'refused'\nroutes = ['pinned-cpu']\ncheck = {names:?}"));
    let gates = lab.results("trial small.toml", "out").gates;
    assert_eq!(gates.iter().filter(|gate| gate.status == GateStatus::Passed).count(), names.len());
}

#[test]
fn a_required_gpu_on_which_no_route_ran_fails_the_gate() {
    let machine = Simulated::new(&["libcuda.so.1", "libnvimgcodec.so.0"]);
    let mut command = machine.slidegate();
    command.envs([("CUDA_VISIBLE_DEVICES", "0"), ("SIMULATED_FREE_BYTES", "1000")]);
    let (status, text) = finish(command.args(["gate", "philips", "--require-gpu"]));
    assert!(status == 1 && text.contains("none of its pixels could be checked"), "{text}");
}
