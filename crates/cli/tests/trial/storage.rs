//! Trials on storage, with and without the simulated GPU.

use std::collections::BTreeSet;
use std::process::Command;

use slidegate_evidence::{Access, Cell, FETCH, Results, Status, Storage, TIFFSLIDE, Workload};
use slidegate_libraries::Group;

use crate::Lab;
use crate::common::{finish, need};

const TINY: &str = "version = 1
name = 'tiny'
routes = ['pinned-cpu', 'tiff-cuda/native']
peers = ['tiffslide']
[[cohorts]]
name = 'jpeg'
kinds = [{ like = 'svs-jpeg-rgb', tile = 64 }, { like = 'svs-jpeg-420', tile = 80 }]
[storage]
cores = [1]
sources = [
  { storage = 'local' },
  { storage = 'mounted', latency_ms = 1 },
  { storage = 'http', latency_ms = 3 },
  { storage = 's3', latency_ms = 3 },
]
[matrix]
patch = 48
fewer_rounds = 1
[loader]
slides = [2]
batch = 4
tiles = 256
rounds = 2
round_seconds = 0.01
";

/// Spoils every batch that the loader reads from a web server.
const SPOILS_HTTP: &str = "import sys
if sys.orig_argv[-1] == 'cohort':
    import slidegate
    right = slidegate.Loader._batch
    def wrong(self, raw):
        batch = right(self, raw)
        if self.paths[0].startswith('http'):
            batch.slides[:] = 1 - batch.slides
        return batch
    slidegate.Loader._batch = wrong
";

fn trial(lab: &Lab, more: &[&str]) -> Command {
    let mut command = lab.command();
    command.args(["trial", "small.toml", "--out=out"]).args(more);
    command
}

fn case(cell: &Cell) -> String {
    format!("{} {} {} {}", cell.point.access, cell.point.storage, cell.point.latency_ms, cell.contender)
}

fn lacks_fuse(cell: &Cell) -> bool {
    let says_so = cell.reason.as_ref().is_some_and(|reason| reason.starts_with("FUSE is not available: "));
    cell.point.storage == Storage::Mounted && cell.status == Status::Unavailable && says_so
}

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn every_reader_is_timed_on_every_storage_on_the_simulated_gpu() {
    let lab = Lab::new(TINY);
    for group in [Group::Oracles, Group::Tiffslide, Group::Aiohttp] {
        let link = lab.path(group.name());
        if !link.exists() {
            std::os::unix::fs::symlink(need(group), link).unwrap();
        }
    }
    let mut command = trial(&lab, &[]);
    // What the user has set for real storage must take no part.
    command.env("SLIDEGATE_DISK_CACHE", lab.path("disk-cache")).env_remove("CUDA_VISIBLE_DEVICES");
    let (status, text) = finish(&mut command);
    assert_eq!(status, 0, "{text}");
    let results = Results::load(&lab.path("out")).unwrap();

    let mut expected = BTreeSet::new();
    for access in ["shuffled", "whole"] {
        for source in ["local 0", "mounted 1", "http 3", "s3 3"] {
            let readers = ["pinned-cpu", "tiff-cuda/native", FETCH, TIFFSLIDE];
            expected.extend(readers.map(|reader| format!("{access} {source} {reader}")));
        }
    }
    assert_eq!(results.cells.iter().map(case).collect::<BTreeSet<_>>(), expected);
    for cell in results.cells.iter().filter(|cell| !lacks_fuse(cell)) {
        let (reader, point) = (cell.contender.route.as_str(), &cell.point);
        let rounds = if reader == TIFFSLIDE { 1 } else { 2 };
        assert_eq!((cell.status, cell.samples.len()), (Status::Measured, rounds), "{cell:?}");
        assert_eq!(point.workload == Workload::Fetch, reader == FETCH);
        assert_eq!(cell.fidelity.as_ref().is_some_and(|checked| checked.patches > 0), reader != FETCH);
        assert_eq!(cell.traffic.is_none(), point.storage == Storage::Local || reader == FETCH, "{cell:?}");
        if cell.contender.decoder.is_some() {
            assert!(cell.setting.as_ref().unwrap().ends_with("decoded by gpu"), "{cell:?}");
        }
        // Nothing is kept between the loader and a server, so it is sent at least the tiles that it decodes.
        if let Some(traffic) = cell.traffic.filter(|_| point.storage.is_server() && reader.contains('-')) {
            let most = if point.access == Access::Whole { 8 } else { u64::MAX / traffic.tile_bytes };
            let bounds = traffic.tile_bytes / 2..most * traffic.tile_bytes;
            assert!(bounds.contains(&traffic.fetched_bytes), "{cell:?}");
        }
    }
    for words in ["native reaches", "times as fast as tiffslide", "times the bytes of its tiles", "Of local"]
    {
        assert!(text.replace('\n', " ").contains(words), "{words}\n{text}");
    }
    assert!(lab.path("out/storage.png").is_file() && !lab.path("out/mixing.png").exists());
    assert!(!lab.path("disk-cache").exists());
    assert_eq!(lab.path("cache/scaled").read_dir().unwrap().count(), 0, "the slides are deleted");
}

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn a_mount_serves_every_round_anew() {
    // The loader goes through these slides many times in its warm-up.
    let lab = Lab::new(&TINY.replace("tiles = 256", "tiles = 16").replace("= 0.01", "= 0.1"));
    let results = lab.results("trial small.toml --only whole", "out");
    let is_wanted = |cell: &&Cell| case(cell) == "whole mounted 1 pinned-cpu";
    let cell = results.cells.iter().find(is_wanted).unwrap();
    if lacks_fuse(cell) {
        return eprintln!("skipped: {:?}", cell.reason);
    }
    let (traffic, slides) = (cell.traffic.unwrap(), results.fixtures[0].timed.as_ref().unwrap().file_bytes);
    let passes = traffic.fetched_bytes as f64 / slides.min(traffic.tile_bytes / 2) as f64;
    assert!(passes > 1.2, "two rounds fetched {passes} times what one needs: {cell:?}");
}

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn wrong_pixels_from_one_storage_fail_the_run_and_only_their_cell() {
    let lab = Lab::new(TINY);
    std::fs::create_dir(lab.path("fault")).unwrap();
    std::fs::write(lab.path("fault/sitecustomize.py"), SPOILS_HTTP).unwrap();
    let inherited = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let modules = std::env::join_paths(std::env::split_paths(&inherited).chain([lab.path("fault")])).unwrap();
    let (status, text) = finish(trial(&lab, &["--only=shuffled"]).env("PYTHONPATH", modules));
    assert_eq!(status, 1, "{text}");
    let results = Results::load(&lab.path("out")).unwrap();
    let wrong =
        results.cells.iter().filter(|cell| ![Status::Measured, Status::Unavailable].contains(&cell.status));
    assert_eq!(Vec::from_iter(wrong.map(case)), ["shuffled http 3 pinned-cpu"]);
    assert_eq!(results.failed_gates().len(), 1);
}

#[test]
fn a_mistake_in_the_storage_table_is_named() {
    for (right, wrong, words) in [
        ("'mounted'", "'mountd'", "mounted"),
        ("'local' }", "'local', latency_ms = 1 }", "[storage]: `local` takes no `latency_ms`"),
        ("'s3'", "'http'", "http at 3 ms is listed twice"),
        ("cores = [1]", "cores = ['most']", "`cores` holds numbers, or \"all\""),
        ("slides = [2]", "slides = [1, 2]", "it takes one number in `slides`"),
        ("svs-jpeg-420", "dicom-jpeg", "may hold only SVS slides"),
    ] {
        let (status, text) = Lab::new(&TINY.replacen(right, wrong, 1)).run("trial small.toml");
        assert!(status == 2 && text.contains(words), "{text}");
    }
}
