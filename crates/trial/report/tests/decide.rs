//! ADR blocks and the policy file, in a project of the test's own.

mod scenes;

use scenes::*;
use slidegate_evidence::*;
use slidegate_report::{CurrentBuild, Decision, Mode, decide};

const MARKER: &str = "<!-- decided-by: experiments=svs,tiff route=tiff-cuda decoder=nvimgcodec -->";

struct Project(tempfile::TempDir, CurrentBuild);

impl Project {
    fn new(marker: &str) -> Self {
        let current = CurrentBuild {
            code: "c0de".into(),
            libraries: vec![("nvidia_nvimgcodec_cu13".into(), "0.9".into())],
        };
        let project = Self(tempfile::tempdir().unwrap(), current);
        project.put("1.md", &format!("# Title\n\nBefore.\n\n{marker}\nold\n<!-- end -->\n\nAfter.\n"));
        project
    }

    fn put(&self, name: &str, text: &str) {
        write_atomically(&self.0.path().join("ADRs").join(name), text.as_bytes()).unwrap();
    }

    fn get(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join("ADRs").join(name)).unwrap()
    }

    fn report(&self, name: &str, mut results: Results) {
        results.trial.name = name.into();
        results.save(&self.0.path().join("reports").join(name).join("results.json")).unwrap();
    }

    fn run(&self, mode: Mode) -> Decision {
        decide(self.0.path(), &self.1, mode).unwrap()
    }

    fn checks(&self) -> [bool; 2] {
        [Mode::Check, Mode::Fresh].map(|mode| self.run(mode).ok)
    }

    fn policy(&self) -> serde_json::Value {
        serde_json::from_str(&self.get("policy.json")).unwrap()
    }
}

#[test]
fn missing_and_quick_evidence_is_undecided() {
    let project = Project::new(MARKER);
    let mut quick = trial(2.0).results;
    quick.trial.quick = true;
    project.report("svs", quick);
    project.run(Mode::Write);
    assert!(project.get("1.md").contains("**Status: undecided**"));
    assert_eq!(project.policy(), serde_json::json!({"schema": 1, "routes": []}));

    project.report("svs", trial(2.0).results);
    project.run(Mode::Write);
    assert!(
        project.get("1.md").contains("**Status: accept for aperio jpeg; undecided for the tiff experiment**")
    );
}

#[test]
fn a_slides_name_stays_text_in_an_adr() {
    let (project, saved) = (Project::new(MARKER), serde_json::to_string(&trial(2.0).results).unwrap());
    let renamed = saved.replace("\"a\"", "\"a|<b>\\n<!-- end -->\\n[c](d)\"");
    project.report("svs", serde_json::from_str(&renamed).unwrap());
    project.run(Mode::Write);
    let adr = project.get("1.md");
    assert!(adr.contains("a\\|&lt;b&gt; &lt;!-- end --&gt; \\[c\\](d)"), "{adr}");
    assert_eq!((adr.matches("<!-- end -->").count(), project.checks()), (1, [true; 2]));
}

#[test]
fn a_marker_picks_codecs_and_a_decoder_without_cells_is_undecided() {
    let mut svs = trial(2.0);
    svs.slide("b", slidegate_core::Codec::Jpeg2000);
    for (settings, status) in [
        ("codec=jpeg", "accept"),
        ("codec=jpeg2000,htj2k", "undecided"),
        ("decoder=native codec=jpeg", "undecided"),
    ] {
        let project = Project::new(&format!("<!-- decided-by: experiments=svs,philips {settings} -->"));
        project.report("svs", svs.results.clone());
        project.report("philips", trial(2.0).results);
        project.run(Mode::Write);
        let adr = project.get("1.md");
        assert!(adr.contains(&format!("**Status: {status}**")) && project.checks() == [true; 2], "{adr}");
        assert_eq!(adr.contains("aperio jpeg2000"), settings.contains("jpeg2000"), "{adr}");
    }
}

#[test]
fn check_holds_after_write_and_fails_on_any_drift() {
    let project = Project::new(MARKER);
    project.report("svs", trial(2.0).results);
    project.report("tiff", trial(2.0).results);
    assert_eq!(project.checks(), [false, false]);
    assert!(project.get("1.md").contains("\nold\n"));

    project.run(Mode::Write);
    let (adr, policy) = (project.get("1.md"), project.get("policy.json"));
    assert!(adr.starts_with(&format!("# Title\n\nBefore.\n\n{MARKER}\n\n**Status: accept**\n")), "{adr}");
    assert!(adr.ends_with("\n<!-- end -->\n\nAfter.\n") && adr.contains("resnet50 infer"));
    let rule = serde_json::json!({
        "format": "aperio", "codec": "jpeg", "route": "tiff-cuda", "decoder": "nvimgcodec", "verdict": "accept",
        "provisional": false, "break_even_batch": 32, "experiments": ["svs", "tiff"],
    });
    assert_eq!((&project.policy()["routes"][0], project.checks()), (&rule, [true, true]));
    assert_eq!(project.policy()["recommendations"][0]["decoder"], "nvimgcodec");

    for (name, text) in [("1.md", &adr), ("policy.json", &policy)] {
        project.put(name, &text.replace("accept", "keep-cpu"));
        assert_eq!(project.checks(), [false, false]);
        project.put(name, &text.replace('\n', "\r\n"));
        assert_eq!(project.checks(), [true, true]);
    }
    project.report("tiff", trial(0.5).results);
    assert_eq!(project.checks(), [false, false]);
    project.run(Mode::Write);
    assert_eq!(project.policy()["routes"][0]["verdict"], "keep-cpu");
    let on_cpu =
        serde_json::json!([{"format": "aperio", "codec": "jpeg", "route": "pinned-cpu", "decoder": null}]);
    assert_eq!(project.policy()["recommendations"], on_cpu);
    assert!(project.get("1.md").contains("**Status: keep-cpu**\r\n"));
}

#[test]
fn staleness_fails_only_the_fresh_check() {
    type Change = fn(&mut CurrentBuild);
    let changes: [(Change, &str); 2] = [
        (|current| current.code = "beef".into(), "the decoding code has changed"),
        (|current| current.libraries[0].1 = "1.0".into(), "from 0.9 to 1.0"),
    ];
    for (change, mark) in changes {
        let mut project = Project::new(MARKER);
        project.report("svs", trial(2.0).results);
        project.run(Mode::Write);
        let fresh = project.1.clone();
        change(&mut project.1);
        assert_eq!(project.checks(), [true, false]);
        assert!(project.run(Mode::Check).lines[0].contains(mark));
        assert!(project.run(Mode::Write).ok && project.get("1.md").contains(mark));
        assert_eq!(project.checks(), [true, false]);
        project.1 = fresh;
        assert_eq!(project.checks(), [true, false]);
        project.run(Mode::Write);
        assert_eq!(project.checks(), [true, true]);
    }
}

#[test]
fn a_block_takes_only_its_own_route_and_decoder() {
    for filter in ["route=dicom-cuda", "decoder=native"] {
        let project = Project::new(&format!("<!-- decided-by: experiments=svs {filter} -->"));
        project.report("svs", trial(2.0).results);
        assert_eq!(project.run(Mode::Write).lines[0], "ADRs/1.md: undecided (written)");
    }
}

#[test]
fn the_storage_wait_is_tabled() {
    let project = Project::new("<!-- storage-wait: experiments=svs -->");
    project.run(Mode::Write);
    assert!(project.get("1.md").contains("has not been measured"));
    let mut results = matrix(1, 0.0, 3, 1, 0).results;
    for stages in results
        .cells
        .iter_mut()
        .filter(|cell| cell.point.cache == PageCache::Cold)
        .flat_map(|cell| &mut cell.stages)
    {
        stages.read *= 9.0;
    }
    project.report("svs", results);
    project.run(Mode::Write);
    let adr = project.get("1.md");
    assert!(adr.contains("| tiff-cuda/nvimgcodec | 128 | 16 | 10% | 24,000 | 50% | 24,000 |"), "{adr}");
}

#[test]
fn a_message_cannot_end_its_block() {
    let project = Project::new(MARKER);
    let mut results = trial(2.0).results;
    remove_gpu(&mut results, "no driver\n<!-- end -->\n```");
    project.report("svs", results);
    project.run(Mode::Write);
    assert_eq!((project.get("1.md").matches("<!-- end").count(), project.checks()), (1, [true, true]));
}

#[test]
fn a_bad_marker_is_refused_with_its_line_and_nothing_is_written() {
    let project = Project::new(MARKER);
    for (text, cause) in [
        ("\n<!-- decided-by: experiments=svs -->\n", "line 2: the block has no `<!-- end -->`"),
        ("<!-- decided-by: experiment=svs -->\n<!-- end -->", "line 1: `experiment=svs`"),
        ("<!-- decided-by: experiments=svs route=tif-cuda -->\n<!-- end -->", "no route `tif-cuda`"),
        ("<!-- decided-by: experiments=svs decoder=naive -->\n<!-- end -->", "no decoder `naive`"),
        ("See <!-- decided-by: experiments=svs --> <!-- end -->", "line 1: a marker must have one line"),
        ("<!-- storage-wait: -->\n<!-- end -->", "names no experiments"),
        ("<!-- decidedby: experiments=svs -->\n<!-- end -->", "line 2: `<!-- end -->` ends nothing"),
    ] {
        project.put("2.md", text);
        let error = format!("{:#}", decide(project.0.path(), &project.1, Mode::Write).unwrap_err());
        assert!(error.contains("2.md") && error.contains(cause), "{error}");
        assert!(project.get("1.md").contains("\nold\n"));
    }
    let example = format!("Write `{MARKER}`:\n\n````\n```\n{MARKER}\n```\n````");
    project.put("2.md", &example);
    project.run(Mode::Write);
    assert_eq!(project.get("2.md"), example);
}

#[test]
fn backticks_before_a_marker_do_not_hide_it_from_the_check() {
    for before in ["```inline``` code starts this line.", "~~~\n```\n~~~", "```\nThis fence is never closed."]
    {
        let project = Project::new(&format!("{before}\n\n{MARKER}"));
        project.report("svs", trial(2.0).results);
        project.run(Mode::Write);
        assert_eq!(project.checks(), [true; 2], "{before}");
        project.put("1.md", &project.get("1.md").replace("accept", "keep-cpu"));
        assert_eq!(project.checks(), [false; 2], "{before}");
    }
}

#[test]
fn a_check_with_no_marker_and_no_report_does_not_pass() {
    let project = Project::new(MARKER);
    project.put("1.md", "# Title\n");
    project.run(Mode::Write);
    let error = decide(project.0.path(), &project.1, Mode::Check).unwrap_err();
    assert!(error.to_string().contains("nothing to check"), "{error}");
}

#[test]
fn a_run_in_which_the_route_never_ran_does_not_overturn_an_accept() {
    let (project, mut laptop) = (Project::new(MARKER), trial(2.0).results);
    remove_gpu(&mut laptop, "no driver");
    laptop.gates.iter_mut().find(|gate| gate.kind == GateKind::CpuOnly).unwrap().status = GateStatus::Failed;
    project.report("svs", trial(2.0).results);
    project.report("tiff", laptop);
    project.run(Mode::Write);
    assert_eq!(project.policy()["routes"][0]["verdict"], "accept");
}

#[test]
fn each_condition_on_storage_follows_from_the_fetch_limits() {
    let project = Project::new("<!-- storage-limit: experiments=storage -->");
    assert_eq!(project.run(Mode::Write).lines[0], "ADRs/1.md: storage limit not measured (written)");
    // The limits keep 3.3 cores busy.
    for (warm_limit, threads, expected) in [
        (1500.0, 16, ["**holds**. Its share is up to 67%", "**does not hold**. Fetching alone"]),
        (4000.0, 3, ["**does not hold**. Its share is up to 25%", "**holds**. Fetching alone"]),
    ] {
        let mut simulated = SimulatedTrial::new(1, 0.0, 3);
        for (storage, limit) in [(Storage::Local, warm_limit), (Storage::Mounted, 1100.0)] {
            let point =
                Point { access: Access::Shuffled, storage, threads, ..point("jpeg", Workload::Decode, 128) };
            simulated.measure(&point, &[(contender("tiff-cuda/native", Role::Candidate), 1000.0)]);
            simulated.measure(
                &Point { workload: Workload::Fetch, ..point },
                &[(contender(FETCH, Role::Peer), limit)],
            );
        }
        project.report("storage", simulated.results);
        project.run(Mode::Write);
        let adr = project.get("1.md");
        assert!(expected.iter().all(|words| adr.contains(words)), "{adr}");
    }
}
