//! `trial cohort --slide`, on a folder as a team keeps it.

use std::fs;
use std::path::Path;

use slidegate::{Options, Policy, Reader};
use slidegate_evidence::{Access, DATALOADER, Results, Status, Workload};
use slidegate_libraries::Group;

use super::{TINY, lab, on_gpu};
use crate::Lab;
use crate::common::{finish, fixture, need};

fn put(lab: &Lab, name: &str, from: &Path) {
    let to = lab.path("archive").join(name);
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        put(lab, &format!("{name}/{}", entry.file_name().display()), &entry.path());
    }
}

fn readers(results: &Results) -> Vec<String> {
    let line = |one: &slidegate_evidence::Recommendation| {
        format!("{} {} {}", one.format, one.codec.unwrap(), one.reader().unwrap())
    };
    let mut lines: Vec<_> = results.recommendations.iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn three_kinds_and_a_half_downloaded_file_give_three_recommendations_quickly_and_without_a_gpu() {
    let lab = lab();
    put(&lab, "Smith/a.svs", &fixture("svs-jpeg-420").path);
    put(&lab, "Smith/2024/b.svs", &fixture("svs-jpeg-rgb").path);
    put(&lab, "c.svs", &fixture("svs-33003").path);
    put(&lab, "series", &fixture("dicom-jpeg").path);
    let whole = fs::read(fixture("svs-jpeg-420").path).unwrap();
    fs::write(lab.path("archive/Jones.svs"), &whole[..whole.len() / 2]).unwrap();
    fs::write(lab.path("archive/notes.txt"), "not a slide").unwrap();

    let (status, text) = lab.run("trial cohort --slide archive --quick --threads 1 --out out");
    assert_eq!(status, 0, "{text}");
    let results = Results::load(&lab.path("out")).unwrap();
    assert_eq!(
        readers(&results),
        ["aperio jpeg pinned-cpu", "aperio jpeg2000 pinned-cpu", "dicom jpeg pinned-cpu"]
    );
    for recommendation in &results.recommendations {
        let [estimate] = &recommendation.estimates[..] else { panic!("{recommendation:?}") };
        assert!(estimate.point.access == Access::Whole && estimate.baseline.is_some(), "{estimate:?}");
    }
    let archive = results.archive.as_ref().unwrap();
    let jpeg = archive.kind("aperio", Some(slidegate::Codec::Jpeg)).unwrap();
    let bytes = whole.len() as u64 + fixture("svs-jpeg-rgb").path.metadata().unwrap().len();
    assert_eq!((jpeg.slides, jpeg.bytes, archive.unreadable.len()), (2, bytes, 1));
    assert!(
        results.pending.is_empty() && results.cells.iter().any(|cell| cell.point.workload == Workload::Fetch)
    );

    assert!(text.starts_with("Use the CPU reader pinned-cpu for all 3 kinds of slide."), "{text}");
    for words in [
        "no GPU",
        "No model ran",
        "quick run",
        "slidegate.Loader(",
        "archive/Jones.svs, and cannot be read",
        " left)",
    ] {
        assert!(text.replace('\n', " ").contains(words), "{words}: {text}");
    }
    Policy::load(lab.path("out/policy.json")).unwrap();
    for name in ["results.json", "index.html", "summary.md"] {
        let report = fs::read_to_string(lab.path("out").join(name)).unwrap();
        assert!(
            report.contains("file-1") && !report.contains("Jones") && !report.contains("Smith"),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs PyTorch and the Python package; ci/test runs it"]
fn a_model_is_fed_by_every_reader_and_the_patches_are_those_of_the_loader() {
    let lab = lab();
    std::os::unix::fs::symlink(need(Group::DataLoader), lab.path("dataloader")).unwrap();
    fs::write(lab.path("small.toml"), format!("{TINY}[archive]\nround_seconds = 0.01\n")).unwrap();
    let paths = ["svs-jpeg-420", "svs-gt450"].map(|name| {
        put(&lab, &format!("{name}.svs"), &fixture(name).path);
        fixture(name).path
    });
    let (status, text) = finish(&mut on_gpu(&lab, &["--slide=archive", "--only=whole,models"]));
    assert_eq!(status, 0, "{text}");
    let results = Results::load(&lab.path("out")).unwrap();
    for cell in &results.cells {
        // The model is on the CPU, and a GPU decoder has no part in reads to the host.
        let cannot_run = cell.point.workload.is_model() && cell.contender.decoder.is_some();
        assert!(cell.status == Status::Measured || cannot_run, "{cell:?}");
    }
    let estimate = &results.recommendations[0].estimates[0];
    assert_eq!(estimate.baseline.as_ref().unwrap().reader.route, DATALOADER);

    let target = slidegate::Scale::Mpp(slidegate::Mpp { x: 0.5, y: 0.5 });
    let spec = slidegate::PatchSpec::new(slidegate::Size::new(48, 48)).scale(target);
    let grids = paths.map(|path| {
        let slide = Reader::new(Options::default()).open(path).unwrap();
        slide.tissue_grid(&spec, Default::default(), &Default::default()).unwrap().len() as u64
    });
    assert_eq!(estimate.patches, grids[0] + grids[1]);
}

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn a_slide_whose_damage_shows_only_in_a_timed_read_is_listed_and_blames_no_route() {
    let lab = lab();
    put(&lab, "a.svs", &fixture("svs-jpeg-420").path);
    let (sound, damaged) = (fixture("svs-jpeg-rgb").path, lab.path("archive/b.svs"));
    let container = slidegate_formats::open(&sound, Default::default()).unwrap().container().unwrap();
    let (level, mut bytes) = (&container.levels[0], fs::read(&sound).unwrap());
    for tile in 1..level.grid.pixels() - 1 {
        let extent = level.extent(tile, 0).unwrap();
        bytes[extent.offset as usize..][..extent.len as usize]
            .split_at_mut(extent.len as usize / 2)
            .1
            .fill(0);
    }
    fs::write(damaged, bytes).unwrap();
    // Patches this large are judged for tissue on a coarser level, which is sound.
    fs::write(lab.path("small.toml"), TINY.replace("patch = 48", "patch = 256")).unwrap();

    let results =
        lab.results("trial small.toml --slide archive --disclose --threads 1 --only shuffled", "out");
    let archive = results.archive.as_ref().unwrap();
    assert_eq!((archive.kinds[0].slides, archive.unreadable[0].name.as_str()), (2, "b.svs"), "{archive:?}");
    let on_cpu = results.cells.iter().find(|cell| cell.contender.route == "pinned-cpu").unwrap();
    assert_eq!((on_cpu.status, on_cpu.point.slides), (Status::Measured, 1));
}

#[test]
fn a_folder_with_no_readable_slide_is_an_error_that_gives_each_reason() {
    let lab = lab();
    fs::create_dir(lab.path("archive")).unwrap();
    let without_package = || {
        let mut command = lab.command();
        // Without an interpreter, no package is built.
        finish(command.env("SLIDEGATE_PYTHON", "false").args(["trial", "small.toml", "--slide=archive"]))
    };
    let (status, text) = without_package();
    assert!(status == 2 && text.contains("there is no slide"), "{text}");
    fs::write(lab.path("archive/a.svs"), "").unwrap();
    let (status, text) = without_package();
    assert!(status == 2 && text.contains("archive/a.svs, and cannot be read: "), "{text}");
}
