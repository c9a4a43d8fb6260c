//! The slides listed in the `cases.json` under `SLIDEGATE_FIXTURES`.

use std::path::PathBuf;

use serde_json::{Value, json};
use slidegate_tiff::Detected;

#[test]
#[ignore = "needs the public slides in SLIDEGATE_FIXTURES"]
fn listed_slides_have_their_listed_metadata() {
    let folder = std::env::var_os("SLIDEGATE_FIXTURES").map(PathBuf::from);
    let mut lists =
        folder.iter().flat_map(|folder| ["slides/cases.json", "cases.json"].map(|name| folder.join(name)));
    let list = lists.find(|list| list.is_file()).expect("SLIDEGATE_FIXTURES holds no cases.json");
    let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(&list).unwrap()).unwrap();
    let mut checked = 0;
    for case in &cases {
        let path = list.with_file_name(case["path"].as_str().unwrap());
        if path.is_dir() || case["format"] == "dicom" || !case["refuse"].is_null() {
            continue;
        }
        checked += 1;
        let slide = match slidegate_tiff::open(&path).unwrap_or_else(|error| panic!("{path:?}: {error}")) {
            Detected::Slide(slide) => slide,
            Detected::Vendor(vendor) => {
                assert_eq!(case["format"], vendor, "{path:?}");
                continue;
            }
            Detected::Variant(_, why) => panic!("{path:?}: {why}"),
            Detected::NotTiff => panic!("{path:?} is not a TIFF"),
        };
        println!("{path:?}: {:?}", slide.info.warnings);
        assert_eq!(case["format"], slide.info.format, "{path:?}");
        assert_eq!(case["levels"], json!(crate::sizes(&slide)), "{path:?}");
        assert_eq!(case["associated"], json!(slide.info.associated), "{path:?}");
        assert!(slide.associated.values().all(Result::is_ok), "{path:?}");
        match (crate::mpp(&slide), case["mpp"][0].as_f64().zip(case["mpp"][1].as_f64())) {
            (Some(found), Some(listed)) => {
                assert!(
                    (found.0 / listed.0 - 1.0).abs() + (found.1 / listed.1 - 1.0).abs() < 1e-6,
                    "{path:?}"
                );
            }
            (found, listed) => assert_eq!(found, listed, "{path:?}"),
        }
    }
    assert!(checked > 0, "{list:?} lists no TIFF");
}
