//! Trials on cohorts, with and without the simulated GPU.

mod archive;

use std::collections::BTreeSet;

use slidegate_evidence::{Access, CEILING, Cell, DATALOADER, GateStatus, Results, Role, Status};
use slidegate_libraries::Group;

use crate::Lab;
use crate::common::{finish, need};

const TINY: &str = "version = 1
name = 'tiny'
routes = ['pinned-cpu', 'tiff-cuda/native', 'dicom-cuda/native']
[[cohorts]]
name = 'both'
kinds = [{ like = 'svs-33003', tile = 64 }, { like = 'dicom-jpeg', tile = 80 }]
[matrix]
patch = 48
[loader]
slides = [1, 2, 4]
batch = 4
tiles = 16
rounds = 2
round_seconds = 0.01
[models]
infer = ['model.py:model']
device = 'cpu'
batch = 4
patches = 4
rounds = 2
round_seconds = 0.01
";

/// Makes the loader of the CPU route name the wrong slide for each patch, if it has four slides.
const MIXES_UP_SLIDES: &str = "import sys
if sys.orig_argv[-1] == 'cohort':
    import slidegate
    right = slidegate.Loader._batch
    def wrong(self, raw):
        batch = right(self, raw)
        if len(set(self.paths)) == 4 and batch.decoded_by == 'cpu':
            batch.slides[:] = (batch.slides + 2) % 4
        return batch
    slidegate.Loader._batch = wrong
";

fn lab() -> Lab {
    let lab = Lab::new(TINY);
    std::fs::write(lab.path("model.py"), "import torch\nmodel = torch.nn.Conv2d(3, 4, 32, stride=32)\n")
        .unwrap();
    lab
}

fn on_gpu(lab: &Lab, more: &[&str]) -> std::process::Command {
    let mut command = lab.command();
    command
        .env_remove("CUDA_VISIBLE_DEVICES")
        .args(["trial", "small.toml", "--out=out", "--threads=1"])
        .args(more);
    command
}

fn case(cell: &Cell) -> String {
    format!("{} {} {} {}", cell.point.workload, cell.point.access, cell.point.slides, cell.contender)
}

#[test]
#[ignore = "needs PyTorch and the Python package; ci/test runs it"]
fn every_contender_is_timed_and_checked_on_the_simulated_gpu() {
    let lab = lab();
    std::os::unix::fs::symlink(need(Group::DataLoader), lab.path("dataloader")).unwrap();
    let (status, text) = finish(&mut on_gpu(&lab, &[]));
    assert_eq!(status, 0, "{text}");
    let results = Results::load(&lab.path("out")).unwrap();

    let (cpu, gpu) = ("pinned-cpu", "dicom-cuda+tiff-cuda/native");
    let expected = [
        ("decode shuffled 1", &[cpu, gpu][..]),
        ("decode shuffled 2", &[gpu]),
        ("decode shuffled 4", &[cpu, gpu]),
        ("tensor whole 1", &[cpu, gpu]),
        ("infer shuffled 4", &[cpu, gpu, DATALOADER, CEILING]),
    ];
    let expected =
        expected.iter().flat_map(|(point, all)| all.iter().map(move |who| format!("{point} {who}")));
    assert_eq!(results.cells.iter().map(case).collect::<BTreeSet<_>>(), expected.collect());
    for cell in &results.cells {
        assert_eq!((cell.status, cell.samples.len()), (Status::Measured, 2), "{cell:?}");
        assert!(cell.samples.iter().all(|sample| sample.patches >= 4 && sample.wall_s > 0.0), "{cell:?}");
        let turns = if cell.point.workload.is_model() { 1 } else { 2 };
        let checked = (cell.contender.route != CEILING).then_some(2 * turns * 4);
        assert_eq!(cell.fidelity.as_ref().map(|fidelity| fidelity.patches), checked, "{cell:?}");
        if cell.contender.role != Role::Peer {
            let decoded_by =
                if cell.contender.decoder.is_some() { "decoded by gpu" } else { "decoded by cpu" };
            assert!(cell.setting.as_ref().unwrap().ends_with(decoded_by), "{cell:?}");
            assert!(cell.point.workload.is_model() || cell.output.as_deref() == Some("device"));
        }
    }
    assert!(results.verdicts.is_empty() && results.fixtures[0].slides == Some(4));
    assert!(text.contains("Mixing 4 slides, native keeps") && text.contains("Cores for feeding"), "{text}");
    assert_eq!(lab.path("cache/scaled").read_dir().unwrap().count(), 0, "the slides are deleted");
}

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn patches_from_the_wrong_slide_fail_the_run_and_only_their_cell() {
    let lab = lab();
    std::fs::create_dir(lab.path("fault")).unwrap();
    std::fs::write(lab.path("fault/sitecustomize.py"), MIXES_UP_SLIDES).unwrap();
    let inherited = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let modules = std::env::split_paths(&inherited).chain([lab.path("fault")]);
    let mut command = on_gpu(&lab, &["--only=shuffled"]);
    let (status, text) = finish(command.env("PYTHONPATH", std::env::join_paths(modules).unwrap()));
    assert_eq!(status, 1, "{text}");
    let results = Results::load(&lab.path("out")).unwrap();
    let wrong = results.cells.iter().filter(|cell| cell.status != Status::Measured);
    let wrong: Vec<_> = wrong.map(|cell| (case(cell), cell.status)).collect();
    assert_eq!(wrong, [("decode shuffled 4 pinned-cpu".to_owned(), Status::WrongPixels)]);
    assert_eq!(results.gates.iter().filter(|gate| gate.status == GateStatus::Failed).count(), 1);
    assert!(text.contains("native keeps") && !text.contains("pinned-cpu keeps"), "{text}");
}

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn the_built_in_experiment_runs_quickly_without_a_gpu() {
    let results = lab().results("trial cohort --quick --threads 1", "out");
    assert_eq!(
        Vec::from_iter(results.fixtures.iter().map(|cohort| &cohort.name)),
        ["jpeg", "jpeg2000", "mixed"]
    );
    for cell in &results.cells {
        let can_run = cell.contender.route == "pinned-cpu" && !cell.point.workload.is_model();
        assert_eq!(cell.status, if can_run { Status::Measured } else { Status::Unavailable }, "{cell:?}");
        assert!(can_run || cell.reason.as_ref().unwrap().contains("NO_DEVICE"), "{cell:?}");
    }
    let measured = results.cells.iter().filter(|cell| cell.status == Status::Measured);
    let of_each = [(Access::Shuffled, 1), (Access::Shuffled, 8), (Access::Whole, 1)];
    assert_eq!(
        Vec::from_iter(measured.map(|cell| (cell.point.access, cell.point.slides))),
        of_each.repeat(3)
    );
}

#[test]
fn a_mistake_in_a_cohort_is_named() {
    for (right, wrong, words) in [
        ("svs-33003", "svs-3303", "line 6: there is no generated SVS or DICOM fixture to time `svs-3303`"),
        ("[1, 2, 4]", "[1, 3]", "has 2 kinds of slide, which 3 slides cannot hold in equal numbers"),
        ("tile = 80", "tile = 100", "must be a multiple of 16"),
        ("batch = 4", "access = ['random']", "[loader]: `access` may be shuffled and whole"),
        ("patch = 48", "access = ['Whole']", "[matrix]: `access` may be random and contiguous"),
    ] {
        let (status, text) = Lab::new(&TINY.replacen(right, wrong, 1)).run("trial small.toml");
        assert!(status == 2 && text.contains(words), "{text}");
    }
}

#[test]
fn without_the_package_no_slide_is_written_and_the_cause_is_given() {
    let lab = lab();
    std::fs::create_dir_all(lab.path("broken/slidegate")).unwrap();
    std::fs::write(lab.path("broken/slidegate/__init__.py"), "raise ImportError('not built')").unwrap();
    let mut command = lab.command();
    let (status, text) = finish(command.env("PYTHONPATH", lab.path("broken")).args(["trial", "small.toml"]));
    assert!(status == 2 && text.contains("the slidegate package cannot be imported (not built)"), "{text}");
    assert!(!lab.path("cache/scaled").exists());
}
