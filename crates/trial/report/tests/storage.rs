//! The figures of a trial on storage, from results whose truth is known.

mod scenes;

use scenes::*;
use slidegate_core::Codec;
use slidegate_evidence::*;
use slidegate_report::write;

fn native() -> Contender {
    contender("tiff-cuda/native", Role::Candidate)
}

/// From the bucket, `native` reaches 40% of the limit and 20% of its local rate, and fetches 1.25 times its tiles.
fn results() -> Results {
    let mut simulated = SimulatedTrial::new(1, 0.0, 3);
    simulated.checked("jpeg", Codec::Jpeg);
    simulated.results.fixtures.last_mut().unwrap().slides = Some(8);
    for (storage, latency_ms, [ours, limit, peer]) in [
        (Storage::Local, 0, [80_000.0, 100_000.0, 3000.0]),
        (Storage::Mounted, 2, [36_000.0, 40_000.0, 3000.0]),
        (Storage::S3, 30, [16_000.0, 40_000.0, 1000.0]),
    ] {
        let point = point("jpeg", Workload::Tensor, 128);
        let point = Point { access: Access::Whole, slides: 8, storage, latency_ms, ..point };
        simulated.measure(&point, &[(native(), ours), (contender(TIFFSLIDE, Role::Peer), peer)]);
        simulated
            .measure(&Point { workload: Workload::Fetch, ..point }, &[(contender(FETCH, Role::Peer), limit)]);
    }
    from_the_bucket(&mut simulated.results).traffic =
        Some(StorageTraffic { fetched_bytes: 125, reads: 1, tile_bytes: 100 });
    simulated.results
}

fn from_the_bucket(results: &mut Results) -> &mut Cell {
    let is_wanted = |cell: &&mut Cell| cell.point.storage == Storage::S3 && cell.contender == native();
    results.cells.iter_mut().find(is_wanted).unwrap()
}

fn summary(results: &Results) -> String {
    let folder = tempfile::tempdir().unwrap();
    let page = std::fs::read_to_string(write(results, folder.path()).unwrap()).unwrap();
    assert!(folder.path().join("storage.png").is_file() && page.contains("<h2 id=\"storage\">"));
    assert!(!page.contains("<h2 id=\"whole\">"));
    std::fs::read_to_string(folder.path().join("summary.md")).unwrap()
}

#[test]
fn the_worst_cases_lead_and_each_rate_stands_beside_its_limit() {
    let summary = summary(&results());
    for words in [
        "native reaches 40% of the storage's limit (jpeg, whole, 16 cores; s3, 30 ms)",
        "native keeps 20% of its local rate",
        "times as fast as tiffslide (jpeg, whole, 16 cores; s3, 30 ms)",
        "native fetches at most 1.25 times the bytes of its tiles",
        "| mounted, 2 ms | native | 36,000 | 40,000 | 90% | 45% | 3,000 | 12",
        "| local | native | 80,000 | 100,000 | 80% | – |",
    ] {
        assert!(summary.contains(words), "{words}\n{summary}");
    }
}

#[test]
fn a_cell_with_wrong_pixels_gives_no_rate_and_no_ratio() {
    let mut results = results();
    from_the_bucket(&mut results).status = Status::WrongPixels;
    let summary = summary(&results);
    assert!(
        summary.contains("| s3, 30 ms | native | wrong-pixels | 40,000 | – | – | 1,000 | – |"),
        "{summary}"
    );
    assert!(summary.contains("native reaches 90%") && !summary.contains("16,000"), "{summary}");
}

#[test]
fn the_storage_is_saved_and_is_local_where_absent() {
    let (results, folder) = (results(), tempfile::tempdir().unwrap());
    let path = folder.path().join("results.json");
    results.save(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    assert!(text.contains(r#""storage":"s3","latency_ms":30,"#) && text.contains(r#""slides":8,"batch""#));
    let points = |results: &Results| Vec::from_iter(results.cells.iter().map(|cell| cell.point.clone()));
    assert_eq!(points(&Results::load(&path).unwrap()), points(&results));
}
