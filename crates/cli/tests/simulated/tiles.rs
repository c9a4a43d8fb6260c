//! The decode-only workload, against NVIDIA libraries that report success and write nothing.

use slidegate_evidence::{Results, Status};

use crate::common::{Simulated, finish};

const EXPERIMENT: &str = r#"
version = 1
name = "alone"
routes = ["tiff-cuda/native"]
fixtures = [{ name = "svs-gt450" }, { name = "tiff-htj2k" }, { name = "tiff-deflate" }]

[matrix]
batch = [1]
workloads = ["tiles"]
tiles = 16
rounds = 3
round_seconds = 0.001
"#;

#[test]
fn native_is_measured_and_a_library_that_writes_nothing_is_caught() {
    let machine = Simulated::new(&["libcuda.so.1", "libnvjpeg.so.13", "libnvjpeg2k.so.0"]);
    let folder = machine.0.path();
    std::fs::write(folder.join("alone.toml"), EXPERIMENT).unwrap();
    let words = ["trial", "alone.toml", "--only", "tiles", "--out", "out"];
    let (status, text) = finish(machine.slidegate().current_dir(folder).args(words));
    assert_eq!(status, 0, "{text}");
    let results = Results::load(&folder.join("out")).unwrap();
    let found: Vec<_> = results.cells.iter().map(|cell| (cell.contender.to_string(), cell.status)).collect();
    let (native, wrong) = (("tiff-cuda/native".to_owned(), Status::Measured), Status::WrongPixels);
    assert_eq!(
        found,
        [native.clone(), ("nvjpeg".into(), wrong), native, ("nvjpeg2000".into(), wrong)],
        "{:?}",
        results.cells
    );
    for cell in &results.cells {
        let tiles: u64 = cell.samples.iter().map(|sample| sample.patches).sum();
        assert_eq!((cell.point.batch, cell.samples.len(), tiles % 4), (4, 3, 0));
        assert_eq!(cell.tiles.unwrap().total(), tiles);
    }
    let page = std::fs::read_to_string(folder.join("out/index.html")).unwrap();
    assert!(page.split_once("Decoding alone</h3>").unwrap().1.contains("nvjpeg2000"));
}
