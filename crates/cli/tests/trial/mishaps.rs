//! Trials that are stopped, starved or robbed of their slide, and what they tell of the user's slides.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use slidegate_evidence::{Results, Ruling, Status};

use crate::common::{finish, fixture};
use crate::{Lab, SMALL};

const TRIAL: &str = "trial small.toml --slide a.svs --disclose --out out";
const RESUME: &str = "the same command goes on from there";

/// A trial of three units: the gates, one point at which `strike` is run, and the resources.
fn lab(strike: &str) -> Lab {
    let peer = ["python3", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/trial/saboteur.py")];
    let lab = Lab::new(&format!(
        "version = 1\nname = 'small'\nroutes = ['pinned-cpu']\ncustom = [{{ name = 'peer', command = {peer:?} }}]\n\
         [matrix]\nbatch = [1]\ntiles = 100\nrounds = 1\nround_seconds = 0.002\nworkloads = ['decode']\n\
         cache = ['warm']\naccess = ['random']\ntile_cache = [false]\n"
    ));
    fs::copy(fixture("svs-jpeg-420").path, lab.path("a.svs")).unwrap();
    fs::write(lab.path("strike"), strike).unwrap();
    lab
}

impl Lab {
    fn ends(&self) -> (ExitStatus, String) {
        let output = self.command().args(TRIAL.split(' ')).output().unwrap();
        (output.status, String::from_utf8(output.stderr).unwrap())
    }

    fn saved(&self) -> Results {
        Results::load(&self.path("out")).unwrap()
    }

    fn scaled(&self) -> usize {
        self.path("cache/scaled").read_dir().unwrap().count()
    }

    /// The trial's processes are those that work in this folder.
    fn has_processes(&self) -> bool {
        let here = self.path("").canonicalize().unwrap();
        let mut all = fs::read_dir("/proc").unwrap().flatten();
        all.any(|process| process.path().join("cwd").read_link().is_ok_and(|folder| folder == here))
    }

    fn assert_tidy(&self) {
        assert!(self.scaled() == 0 && !self.path("out/.slidegate.lock").exists());
        // A killed grandchild is not waited for.
        let gone = |_| {
            std::thread::sleep(std::time::Duration::from_millis(50));
            !self.has_processes()
        };
        assert!((0..200).any(gone), "a process is left");
    }

    /// The gates were saved, nothing is blamed on a route, and the same command finishes the job.
    fn assert_resumes(&self) {
        let before = self.saved();
        assert!(
            before.finished[0] == "a.svs/gates"
                && before.cells.is_empty()
                && before.failed_gates().is_empty()
        );
        let (status, text) = self.run(TRIAL);
        let after = self.saved();
        assert_eq!((status, after.finished.len(), after.cells.len()), (0, 3, 2), "{text}");
        assert_eq!(after.gates[..before.gates.len()], before.gates);
        self.assert_tidy();
    }

    /// Runs the trial where no file can grow past `kilobytes`, as on a disk that is full.
    fn starved(&self, kilobytes: u64, words: &str) -> (i32, String) {
        let (plain, mut shell) = (self.command(), Command::new("bash"));
        shell.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.args(["-c", &format!("trap '' XFSZ; ulimit -f {kilobytes}; exec \"$0\" {words}")]);
        finish(shell.arg(plain.get_program()).current_dir(self.path("")))
    }
}

#[test]
fn a_signal_stops_the_trial_and_even_a_busy_worker() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let lab = lab(&format!("kill -{signal} $TRIAL; sleep 600"));
        let (status, text) = lab.ends();
        assert_eq!(status.signal(), Some(signal), "{text}");
        assert!(text.contains(&format!("stopped: 1 of 3 units are saved, and {RESUME}")), "{text}");
        lab.assert_tidy();
        lab.assert_resumes();
    }
}

#[test]
fn what_a_killed_trial_leaves_is_cleared_by_the_next() {
    let lab = lab("kill -9 $TRIAL");
    assert_eq!((lab.ends().0.signal(), lab.scaled()), (Some(libc::SIGKILL), 1));
    lab.assert_resumes();
}

#[test]
fn a_crash_while_a_model_is_made_ready_leaves_its_unit_undone() {
    let lab =
        Lab::new(&format!("{SMALL}[models]\ninfer = ['resnet50']\nbatch = 4\npatches = 4\ndevice = 'cpu'\n"));
    let package = format!("CODE = '{}'", env!("SLIDEGATE_CODE"));
    let run = |torch: &str| {
        for (name, text) in [
            ("slidegate/_native.py", package.as_str()),
            ("slidegate/__init__.py", ""),
            ("numpy/__init__.py", ""),
            ("torch/__init__.py", torch),
        ] {
            let path = lab.path("modules").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let mut command = lab.command();
        command.env("PYTHONPATH", "modules");
        finish(command.args("trial small.toml --only models --out out".split(' ')))
    };
    let (status, text) = run("raise SystemExit('no room for a context')");
    assert!(status == 2 && text.contains("no room for a context") && text.contains(RESUME), "{text}");
    assert_eq!((lab.saved().finished.len(), lab.saved().cells.len()), (0, 0));
    // A process that lives to say what it lacks has given its answer.
    let (status, text) = run("raise ImportError('half installed')");
    assert_eq!((status, lab.saved().finished.len()), (0, 1), "{text}");
    assert!(lab.saved().cells.iter().all(|cell| cell.reason.as_ref().unwrap().contains("half installed")));
}

#[test]
fn a_killed_worker_or_a_cleared_cache_is_no_routes_fault() {
    let kill = "for id in $(cat /proc/$TRIAL/task/*/children); do grep -q route=pinned-cpu /proc/$id/cmdline && kill -9 $id; done";
    for (strike, cause) in [(kill, "a worker was killed from outside"), ("rm \"$SCALED\"", "has vanished")] {
        let lab = lab(strike);
        let (status, text) = lab.run(TRIAL);
        assert!(status == 2 && text.contains(cause) && text.contains(RESUME), "{text}");
        lab.assert_tidy();
        lab.assert_resumes();
    }
}

#[test]
fn a_slide_that_vanishes_is_waited_for_and_one_that_changes_starts_again() {
    let lab = lab("mv a.svs away.svs");
    let (status, text) = lab.run(TRIAL);
    assert!(status == 2 && text.contains("a.svs has vanished") && text.contains(RESUME), "{text}");
    fs::rename(lab.path("away.svs"), lab.path("a.svs")).unwrap();

    fs::write(lab.path("strike"), "echo >> a.svs").unwrap();
    let (status, text) = lab.run(TRIAL);
    assert!(status == 2 && text.contains("a.svs has changed during the trial"), "{text}");
    assert!(!text.contains("starts again"), "{text}");
    let before = lab.saved();
    let (status, text) = lab.run(TRIAL);
    assert!(status == 0 && text.contains("a.svs has changed and starts again"), "{text}");
    assert_eq!(Results::load(&lab.path("out/results.previous.json")).unwrap(), before);
    let after = lab.saved();
    assert_eq!((after.selections.len(), after.finished.len()), (before.selections.len(), 3));
    assert_ne!(after.fixtures[0].sha256, before.fixtures[0].sha256);
}

#[test]
fn a_full_disk_loses_nothing() {
    let lab = lab("");
    assert_eq!(lab.run(&format!("{TRIAL} --only gates")).0, 0);
    for (kilobytes, cause) in
        [(1, "cannot write out/results.json"), (1000, "MB to the cache"), (8000, "no room for")]
    {
        let (status, text) = lab.starved(kilobytes, TRIAL);
        assert!(status == 2 && text.contains(cause) && text.contains(RESUME), "{text}");
    }
    let (status, text) = lab.starved(1, "report out");
    assert!(status == 2 && text.contains("`slidegate report out` draws them"), "{text}");
    assert!(
        lab.path("out")
            .read_dir()
            .unwrap()
            .all(|entry| entry.unwrap().file_name().as_encoded_bytes()[0] != b'.')
    );
    lab.assert_tidy();
    lab.assert_resumes();
}

#[test]
fn a_second_trial_is_kept_out_of_the_folder_and_shares_the_cache() {
    let again = format!("'{}' {TRIAL}", env!("CARGO_BIN_EXE_slidegate"));
    let lab = lab(&format!("{again} 2> refusal; {again}-2 --only resources"));
    let (status, text) = lab.run(TRIAL);
    assert_eq!((status, lab.saved().finished.len()), (0, 3), "{text}");
    assert!(fs::read_to_string(lab.path("refusal")).unwrap().contains("another slidegate is writing to out"));
    assert_eq!(Results::load(&lab.path("out-2")).unwrap().finished, ["a.svs/resources"]);
    lab.assert_tidy();
}

#[test]
fn a_gpu_that_is_out_of_memory_decides_nothing() {
    let lab = Lab::new(&SMALL.replace("nvimgcodec", "native"));
    let mut command = lab.command();
    command.envs([("CUDA_VISIBLE_DEVICES", "0"), ("SIMULATED_FREE_BYTES", "1000")]);
    let (status, text) = finish(command.args("trial small.toml --only gates,viewer --out out".split(' ')));
    let results = lab.saved();
    assert_eq!((status, results.verdicts[0].verdict), (0, Ruling::Undecided), "{text}");
    let statuses: Vec<_> = results.cells.iter().map(|cell| cell.status).collect();
    assert_eq!(statuses, [Status::Measured, Status::Measured, Status::Unavailable], "{text}");
    let reason = results.cells[2].reason.as_ref().unwrap();
    assert!(reason.contains("out of device memory") && reason.contains("run the trial again"), "{reason}");
}

#[test]
fn a_slides_name_stays_text_and_the_report_holds_nothing_else_of_the_patient() {
    let lab = lab("");
    let (name, folder) = ("é <b>|\u{1b}[2J\n1.svs", lab.path("Jane Doe"));
    fs::create_dir(&folder).unwrap();
    fs::rename(lab.path("a.svs"), folder.join(name)).unwrap();
    let written = |more: &[&str]| {
        let (status, text) = finish(
            lab.command().args(["trial", "small.toml", "--slide", "Jane Doe", "--out=out"]).args(more),
        );
        assert!(status == 0 && text.contains("is not Jane Doe's") && !text.contains('\u{1b}'), "{text}");
        assert!(!text.contains("\n1.svs"), "{text}");
        assert_eq!(lab.saved().fixtures[0].name == name, !more.is_empty());
        ["results.json", "index.html", "summary.md"]
            .map(|file| fs::read_to_string(lab.path("out").join(file)).unwrap())
    };
    for text in written(&[]) {
        assert!(
            !text.contains("Jane") && !text.contains("Aperio Image") && text.contains("--disclose keeps it"),
            "{text}"
        );
    }
    for text in written(&["--disclose"]) {
        assert!(text.contains("is not Jane Doe") && !text.contains("/Jane Doe"), "{text}");
    }
}

#[test]
fn a_peer_makes_way_for_the_models_and_comes_back_for_the_next_slide() {
    let peer =
        concat!("echo $$ >> peers; exec python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/trial/saboteur.py");
    let lab = Lab::new(&format!(
        "version = 1\nname = 'small'\nroutes = ['pinned-cpu']\n\
         custom = [{{ name = 'peer', command = ['sh', '-c', {peer:?}] }}]\n\
         fixtures = [{{ name = 'svs-jpeg-rgb' }}, {{ name = 'svs-jpeg-420' }}]\n\
         [matrix]\nbatch = [1]\ntiles = 100\nrounds = 1\nround_seconds = 0.002\nworkloads = ['decode']\n\
         cache = ['warm']\naccess = ['random']\ntile_cache = [false]\n[models]\ninfer = ['resnet50']\n"
    ));
    let starts = |options: &str| {
        fs::write(lab.path("peers"), "").unwrap();
        let results = lab.results(&format!("trial small.toml{options}"), "out");
        assert_eq!(results.cells.iter().filter(|cell| cell.contender.route == "peer").count(), 2);
        fs::remove_dir_all(lab.path("out")).unwrap();
        fs::read_to_string(lab.path("peers")).unwrap().lines().count()
    };
    assert_eq!([starts(" --only gates,decode,resources"), starts("")], [1, 2]);
}
