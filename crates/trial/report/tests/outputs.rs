//! The page, the summary, the closing table and JUnit.

mod scenes;

use std::path::Path;

use scenes::*;
use slidegate_evidence::*;
use slidegate_report::{closing_table, compare, junit, write};

/// The page and the summary.
fn draw(results: &Results) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    let page = std::fs::read_to_string(write(results, folder.path()).unwrap()).unwrap();
    (page, std::fs::read_to_string(folder.path().join("summary.md")).unwrap())
}

fn section<'a>(page: &'a str, id: &str) -> &'a str {
    page.split(&format!("<h2 id=\"{id}\">"))
        .nth(1)
        .unwrap_or_else(|| panic!("no {id}"))
        .split("<h2")
        .next()
        .unwrap()
}

fn files(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_recommendation_comes_first_and_every_part_follows() {
    let mut simulated = matrix(1, 0.02, 5, 3, 2);
    add_models(&mut simulated);
    simulated.results.pending.push("unit-7".into());
    let (page, summary) = draw(&simulated.results);
    let first_screen = page.split("<h2").next().unwrap();
    let terminal = closing_table(&simulated.results);
    for text in [first_screen, summary.split("###").next().unwrap(), terminal.split("Gates:").next().unwrap()]
    {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        for words in [
            "Use the GPU decoder nvimgcodec for aperio (jpeg, htj2k); the CPU reader pinned-cpu for aperio jpeg2000 and",
            "the OpenSlide DataLoader takes",
            "The limit is",
            "loader = slidegate.Loader(paths, 256,",
            "The run is incomplete",
        ] {
            assert!(text.contains(words), "{words} is not in {text:.3000}");
        }
        assert!(!text.contains("accept"));
    }
    assert_eq!(first_screen.matches("<img").count(), 1);
    let verdicts = judge(&simulated.results);
    assert_eq!([verdicts[0].verdict, verdicts[1].verdict], [Ruling::Accept, Ruling::KeepCpu]);
    for verdict in &verdicts {
        assert!(
            section(&page, "verdicts").contains(&verdict.reason) && summary.contains(&verdict.reason),
            "{}",
            verdict.reason
        );
    }
    for (id, text) in [
        ("criteria", "5. Deployable"),
        ("models", "÷ DataLoader"),
        ("speed", "cold random"),
        ("latency", "<td class=\"n\">50</td><td class=\"n\">99</td><td class=\"n\">100"),
        ("time", "<td class=\"n\">4.00</td><td class=\"w\">gpu"),
        ("bytes", "23.1 MB</td><td class=\"n\">24 MB"),
        ("pixels", "Difference"),
        ("fallback", "no CUDA driver"),
        ("unmeasured", "64 patches are all zero"),
        ("slides", "Nobody, CC0"),
        ("slides", ", scaled"),
        ("versions", "40 MB"),
        ("pending", "unit-7"),
        ("reproduce", "slidegate trial svs"),
    ] {
        assert!(section(&page, id).contains(text), "{id} lacks {text}");
    }
    // Where the CPU feeds 6,000 of 13,300, and the GPU route 12,000.
    let row = summary.lines().find(|line| line.contains("(scaled) | resnet50 infer | 16 |")).unwrap();
    let shares: Vec<f64> =
        row.split(" | ").filter_map(|entry| entry.split_once('%')?.0.parse().ok()).collect();
    assert!(
        shares.len() == 3 && shares.iter().zip([45.1, 90.2, 11.3]).all(|(a, b)| (a / b - 1.0).abs() < 0.06),
        "{row}"
    );
    assert_eq!(page.matches("src=").count(), page.matches("src=\"data:image/png;base64,").count());
    assert_eq!(draw(&simulated.results).0, page);
}

#[test]
fn a_peer_is_rated_where_it_lost_no_patches_with_its_error_beside_it() {
    let (page, summary) = draw(&matrix(1, 0.0, 3, 1, 0).results);
    let peers = section(&page, "peers");
    for text in [">5,000<", "off by up to 28", "lost patches at batch 128", ">4.80×<", ">1.60×<"] {
        assert!(peers.contains(text), "{text} is not in {peers}");
    }
    assert!(!page.contains("55,000") && !summary.contains("55,000"));
}

#[test]
fn the_summary_says_where_a_cell_went_wrong() {
    let (_, summary) = draw(&matrix(1, 0.0, 3, 1, 0).results);
    let line = summary.lines().find(|line| line.contains("64 patches are all zero")).unwrap();
    assert!(line.contains("wrong-pixels on timed-slide-0.svs (decode, tensor; batch 128)"), "{line}");
}

#[test]
fn plots_are_small_and_only_our_own_stale_ones_are_removed() {
    let folder = tempfile::tempdir().unwrap();
    let mut results = matrix(1, 0.03, 3, 6, 0).results;
    write(&results, folder.path()).unwrap();
    assert_eq!(
        files(folder.path()),
        [
            "cores.png",
            "errors.png",
            "index.html",
            "rates.png",
            "recommendation.png",
            "speedup.png",
            "summary.md"
        ]
    );
    for name in files(folder.path()).iter().filter(|name| name.ends_with(".png")) {
        let bytes = std::fs::read(folder.path().join(name)).unwrap();
        assert!(bytes.len() < 40_000, "{name}: {} bytes", bytes.len());
        let mut reader = png::Decoder::new(std::io::Cursor::new(bytes)).read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        reader.next_frame(&mut pixels).unwrap();
        assert!(pixels.iter().filter(|pair| **pair != pixels[0]).count() > 5000, "{name} is blank");
    }
    std::fs::write(folder.path().join("mine.png"), "kept").unwrap();
    remove_gpu(&mut results, "no driver");
    write(&results, folder.path()).unwrap();
    assert_eq!(
        files(folder.path()),
        [
            "cores.png",
            "errors.png",
            "index.html",
            "mine.png",
            "rates.png",
            "recommendation.png",
            "summary.md"
        ]
    );
}

#[test]
fn without_a_gpu_the_cpu_reader_and_its_gain_lead_and_no_cell_is_listed() {
    let mut results = matrix(1, 0.0, 3, 2, 0).results;
    remove_gpu(&mut results, "libcuda was not found");
    let text = closing_table(&results);
    for wanted in [
        "Use the CPU reader pinned-cpu",
        "3.2 times",
        "There is no GPU here",
        "Some cells of tiff-cuda/nvimgcodec",
        "undecided",
        "could not run here: libcuda",
    ] {
        assert!(text.contains(wanted), "{wanted} is not in {text}");
    }
    assert!(text.lines().all(|line| line.chars().count() <= 110 || line.starts_with("loader = ")), "{text}");
}

#[test]
fn two_rounds_give_no_interval() {
    let (page, summary) = draw(&matrix(1, 0.3, 2, 1, 0).results);
    assert!(page.contains("2 rounds") && summary.contains("(2 rounds)"));
    assert!(!summary.split('–').skip(1).any(|rest| rest.starts_with(char::is_numeric)), "{summary}");
}

#[test]
fn a_run_of_gates_alone_has_no_empty_sections() {
    let (page, summary) = draw(&matrix(1, 0.0, 3, 0, 60).results);
    assert!(
        ["speed", "peers", "latency", "time", "bytes", "pending"]
            .iter()
            .all(|id| !page.contains(&format!("id=\"{id}\">")))
    );
    assert_eq!(page.matches("class=\"verdict").count(), 1);
    assert!(section(&page, "slides").contains("<details><summary>Show the table (60 rows)"));
    assert!(summary.contains("Gates: 360 passed."));
}

#[test]
fn junit_fails_for_our_faults_and_not_for_a_peers() {
    let mut results = matrix(1, 0.0, 3, 1, 1).results;
    let failures = |results: &Results| {
        let xml = junit(results);
        let document = roxmltree::Document::parse(&xml).unwrap();
        let with = |tag| document.descendants().filter(|node| node.has_tag_name(tag)).count();
        for (attribute, tag) in [("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")] {
            assert_eq!(document.root_element().attribute(attribute).unwrap(), with(tag).to_string());
        }
        with("failure")
    };
    assert_eq!(failures(&results), 0);
    results.gates[0].status = GateStatus::Failed;
    results.cells[0].status = Status::WrongPixels;
    assert_eq!(failures(&results), 2);
    assert!(closing_table(&results).contains("Failed gates\n  oracle gate on timed-slide-0.svs"));
    assert!(draw(&results).0.split("<h2").next().unwrap().contains("1 gate failed"));
}

#[test]
fn every_name_and_message_stays_text() {
    const MARKUP: &str = "<i x=\"'>&|[a](b)`\u{1b}[2J\u{0}\u{202e}\n# ";
    fn mark(key: &str, value: &mut serde_json::Value) {
        let fixed = ["role", "workload", "cache", "access", "status", "kind", "origin", "codec"];
        match value {
            serde_json::Value::String(text) if !fixed.contains(&key) => *text += MARKUP,
            serde_json::Value::Array(items) => items.iter_mut().for_each(|item| mark(key, item)),
            serde_json::Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| mark(key, field)),
            _ => {}
        }
    }
    let mut simulated = matrix(1, 0.02, 3, 1, 1);
    add_models(&mut simulated);
    simulated.results.pending.push("unit".into());
    simulated
        .results
        .other_environments
        .push(Environment { no_gpu: Some("none".into()), ..Environment::default() });
    let mut value = serde_json::to_value(&simulated.results).unwrap();
    mark("", &mut value);
    let old: Results = serde_json::from_value(value).unwrap();
    let mut results = old.clone();
    results.gates.iter_mut().for_each(|gate| gate.status = GateStatus::Failed);

    let ((page, summary), xml) = (draw(&results), junit(&results));
    let prose = summary.split("### To reproduce").next().unwrap();
    assert!(page.contains("&lt;i x=&quot;'&gt;&amp;") && !page.contains("<i x"));
    assert!(prose.contains("&amp;\\|\\[a\\](b)\\`") && !prose.contains("<i x") && !summary.contains("\n# "));
    assert!(roxmltree::Document::parse(&xml).unwrap().descendants().all(|node| !node.has_tag_name("i")));
    for text in [page, summary, xml, closing_table(&results), compare(&old, &results).text] {
        assert!(!text.contains(['\u{1b}', '\u{0}', '\u{202e}']));
    }
}

#[test]
fn odd_numbers_are_drawn_without_nan() {
    for (patches, wall_s) in [(0, 0.0), (1, 1e-300), (u64::MAX, 1e300), (5, -1.0)] {
        let mut results = matrix(1, 0.02, 2, 1, 0).results;
        for cell in results.cells.iter_mut().step_by(3) {
            (cell.samples[0].patches, cell.samples[0].wall_s) = (patches, wall_s);
        }
        let (page, summary) = draw(&results);
        assert!(
            !page.contains(">NaN") && !summary.contains("NaN") && !closing_table(&results).contains("NaN")
        );
        assert!(!compare(&results, &results).regressed);
    }
}
