//! `trial --slide` with an address.

use std::fs;
use std::path::Path;

use slidegate_evidence::{Results, Status};

use crate::common::{Simulated, finish};
use crate::path;
use crate::servers::Nginx;

const BRIEF: &str = "version = 1
name = 'brief'
routes = ['pinned-cpu']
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

/// Runs the trial into `out`, and gives all that it printed.
fn trial(machine: &Simulated, out: &str, arguments: &[&str], expected_status: i32) -> String {
    let folder = machine.0.path();
    fs::write(folder.join("brief.toml"), BRIEF).unwrap();
    let mut command = machine.slidegate();
    command.current_dir(folder).env("SLIDEGATE_CACHE", folder.join("cache"));
    let (status, text) = finish(command.args(["trial", "brief.toml", "--out", out]).args(arguments));
    assert_eq!(status, expected_status, "{text}");
    text
}

fn slide_names(out: &Path) -> Vec<String> {
    let results = Results::load(out).unwrap();
    assert!(results.pending.is_empty() && results.cells.len() == results.fixtures.len());
    assert!(results.cells.iter().all(|cell| cell.status == Status::Measured), "{:?}", results.cells);
    let mut names: Vec<_> = results.fixtures.into_iter().map(|slide| slide.name).collect();
    names.sort();
    names
}

#[test]
fn a_folder_on_a_server_holds_the_same_slides_as_on_disk_and_leaves_no_copy() {
    let (server, machine) = (Nginx::start(), Simulated::new(&[]));
    server.put("cohort/a.svs", &path("svs-jpeg-420"));
    server.put("cohort/series", &path("dicom-jpeg"));
    trial(&machine, "remote", &["--slide", &server.proxy.url("cohort/")], 0);
    trial(&machine, "local", &["--slide", server.file("cohort").to_str().unwrap()], 0);
    let folder = machine.0.path();
    let names = slide_names(&folder.join("remote"));
    assert_eq!((names.len(), &names), (2, &slide_names(&folder.join("local"))));
    assert_eq!(folder.join("cache/scaled").read_dir().unwrap().count(), 0);
}

#[test]
fn a_run_resumes_under_a_new_signature_and_shows_none() {
    let (server, machine) = (Nginx::start(), Simulated::new(&[]));
    let address = server.put("a.svs", &path("svs-jpeg-420"));
    let signed = |number: u8| format!("--slide={address}?X-Amz-Signature=SECRET{number}");
    let mut text = trial(&machine, "out", &[&signed(1), "--disclose", "--only=gates"], 0);
    text += &trial(&machine, "out", &[&signed(2), "--disclose"], 0);
    text += &trial(&machine, "absent", &[&signed(3).replace("a.svs", "b.svs")], 2);
    let out = machine.0.path().join("out");
    assert_eq!(slide_names(&out), ["a.svs"]);
    assert!(!out.join("results.previous.json").exists(), "{text}");
    for name in ["results.json", "index.html", "summary.md"] {
        text += &fs::read_to_string(out.join(name)).unwrap();
    }
    assert!(text.contains("404") && !text.contains("SECRET"), "{text}");
}
