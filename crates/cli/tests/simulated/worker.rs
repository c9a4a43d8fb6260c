//! Our own worker, spoken to as the harness does.

use std::process::Stdio;

use serde_json::{Value, json};
use slidegate::{Options, Region, Target};

use crate::common::{Simulated, fixture, open};

#[test]
fn unchecked_regions_are_decoded_and_overwrite_none_that_is_handed_over() {
    let (machine, path) = (Simulated::new(&["libcuda.so.1"]), fixture("svs-jpeg-420").path);
    let (requests, pixels) = (machine.0.path().join("requests"), machine.0.path().join("pixels"));
    let regions: Vec<_> = (0..23).map(|index| Region::new(0, 9 * index, 5 * index, 40, 30)).collect();
    let (checked, unchecked) = regions.split_at(6);
    let opening = json!({"op": "open", "slide": path, "threads": 2, "tile_cache_bytes": 0});
    let read = json!({
        "op": "read", "workload": "decode", "batch": 4, "prefetch": 2, "pixels": pixels,
        "regions": checked, "unchecked": unchecked,
    });
    std::fs::write(&requests, format!("{opening}\n{read}\n")).unwrap();
    std::fs::write(&pixels, "").unwrap();

    let input = Stdio::from(std::fs::File::open(requests).unwrap());
    let output = machine.slidegate().args(["worker", "--route=pinned-cpu"]).stdin(input).output().unwrap();
    let answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let answers: Vec<_> = answers.map(Result::unwrap).collect();
    assert_eq!(answers[0]["takes_unchecked"], true, "{answers:?}");
    assert_eq!(answers[1]["stats"]["bytes"]["host_to_device"], 23 * 40 * 30 * 3, "{answers:?}");

    let mut expected = vec![0; 6 * 40 * 30 * 3];
    open(&path, Options::default()).read_into(checked, Target::Host(&mut expected)).unwrap();
    assert!(std::fs::read(pixels).unwrap().starts_with(&expected));
}
