//! The figures of a trial on cohorts, from results whose truth is known.

mod scenes;

use scenes::*;
use slidegate_core::Codec;
use slidegate_evidence::*;
use slidegate_report::{closing_table, write};

fn native() -> Contender {
    contender("tiff-cuda/native", Role::Candidate)
}

/// `native` keeps 0.9 of its rate on `jpeg` and 0.6 on `slow`, and feeds a model 80% of its ceiling for half a core.
fn results() -> Results {
    let mut simulated = SimulatedTrial::new(1, 0.0, 3);
    for (name, at_128) in [("jpeg", 90_000.0), ("slow", 60_000.0)] {
        simulated.checked(name, Codec::Jpeg);
        simulated.results.fixtures.last_mut().unwrap().slides = Some(128);
        for (slides, rate) in [(1, 100_000.0), (8, 95_000.0), (128, at_128)] {
            let point = Point { access: Access::Shuffled, slides, ..point(name, Workload::Decode, 128) };
            simulated.measure(&point, &[(pinned(), 4000.0), (native(), rate)]);
        }
        simulated.measure(
            &Point { access: Access::Whole, ..point(name, Workload::Tensor, 128) },
            &[(native(), 77_000.0)],
        );
    }
    let fed = Point { access: Access::Shuffled, slides: 128, ..model("jpeg", "resnet50", 4) };
    simulated.measure(&fed, &[(native(), 8000.0), (contender(CEILING, Role::Peer), 10_000.0)]);
    let ceiling = simulated.results.cells.last_mut().unwrap();
    ceiling.samples.iter_mut().for_each(|sample| sample.cpu_s = 2.8 * sample.wall_s);
    simulated.results.noise.clear();
    simulated.results
}

fn summary(results: &Results) -> String {
    let folder = tempfile::tempdir().unwrap();
    let page = std::fs::read_to_string(write(results, folder.path()).unwrap()).unwrap();
    assert!(folder.path().join("mixing.png").is_file() && page.contains("<h2 id=\"mixing\">"));
    assert!(!page.contains("<h2 id=\"speed\">") && !page.contains("There is no verdict"));
    std::fs::read_to_string(folder.path().join("summary.md")).unwrap()
}

#[test]
fn the_worst_case_leads_and_every_figure_follows() {
    let results = results();
    assert!(judge(&results).is_empty());
    let summary = summary(&results);
    for line in [
        "Mixing 128 slides, native keeps 60% of its rate on one slide in its worst case, which is slow on 16 cores.",
        "Fed by native, a model reaches 80% of its ceiling in the worst case, which is resnet50 from jpeg on 4 cores.",
        "| jpeg | 16 | native | 100,000 | 95,000 | 90,000 | 0.90× (0.90–0.90) | 3.30 |",
        "| jpeg | 16 | native | 77,000 (77,000–77,000) | 3.30 |",
        "| resnet50 infer | native | 8,000 | 80% | 3.30 | 0.50 |",
        "| resnet50 infer | ceiling | 10,000 | – | 2.80 | – |",
    ] {
        assert!(summary.contains(line), "{line}\n{summary}");
    }
    assert!(closing_table(&results).contains("0.60× (0.60–0.60)"));
}

#[test]
fn a_cell_with_wrong_pixels_gives_no_rate_and_no_ratio() {
    let mut results = results();
    let is_wrong = |cell: &&mut Cell| {
        cell.point.fixture == "slow" && cell.point.slides == 128 && cell.contender == native()
    };
    results.cells.iter_mut().find(is_wrong).unwrap().status = Status::WrongPixels;
    let summary = summary(&results);
    assert!(
        summary.contains("| slow | 16 | native | 100,000 | 95,000 | wrong-pixels | – | – |"),
        "{summary}"
    );
    assert!(summary.contains("native keeps 90%") && !summary.contains("60,000"), "{summary}");
}

#[test]
fn the_number_of_slides_is_saved_and_is_one_where_absent() {
    let (results, folder) = (results(), tempfile::tempdir().unwrap());
    let path = folder.path().join("results.json");
    results.save(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(
        text.contains(r#""access":"shuffled","slides":128,"#) && text.contains(r#""access":"whole","batch""#)
    );
    let points = |results: &Results| Vec::from_iter(results.cells.iter().map(|cell| cell.point.clone()));
    assert_eq!(points(&Results::load(&path).unwrap()), points(&results));
}
