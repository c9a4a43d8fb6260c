//! Installs the real oracles, and starts one from the embedded scripts.

use std::io::Write;
use std::process::Stdio;

use slidegate_libraries::{Group, PythonWorker, ensure, installed, is_installed, pins};

#[test]
fn an_installed_oracle_answers() {
    ensure(Group::Oracles, None).unwrap();
    assert!(is_installed(Group::Oracles));
    let package = installed().into_iter().find(|package| package.name == "tifffile").unwrap();
    assert!(package.bytes > 500_000, "{package:?}");
    assert!(pins().contains(&(package.name, package.version)));

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tifffile.py"), "raise SystemExit('the working folder was imported')")
        .unwrap();
    std::fs::write(folder.path().join("notes.svs"), "plain text, and no slide").unwrap();
    let mut command = PythonWorker::Tifffile.command().unwrap();
    let mut worker =
        command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(worker.stdin.take().unwrap(), r#"{{"op": "open", "slide": "notes.svs"}}"#).unwrap();
    let output = worker.wait_with_output().unwrap();
    let answer = String::from_utf8(output.stdout).unwrap();
    assert!(answer.starts_with(r#"{"error": "TiffFileError: not a TIFF file"#), "{answer}");
    assert!(output.status.success());
}
