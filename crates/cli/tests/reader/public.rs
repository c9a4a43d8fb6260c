//! The metadata and the refusals that the `cases.json` under `SLIDEGATE_FIXTURES` lists.

use serde_json::json;
use slidegate::{Options, Reader, Region};

use crate::common::{self, cases};

#[test]
#[ignore = "needs the public slides in SLIDEGATE_FIXTURES"]
fn listed_slides_have_their_listed_metadata() {
    common::need(slidegate_libraries::Group::OpenSlide);
    let folder = cases::folder().expect("SLIDEGATE_FIXTURES holds no cases.json");
    let listed = cases::listed(&folder);
    assert!(!listed.is_empty());
    for case in listed {
        let path = folder.join(case["path"].as_str().unwrap());
        let opened = Reader::new(Options::default()).open(&path);
        if let Some(words) = case["refuse"]["message_has_one_of"].as_array() {
            let [x, y] = ["x", "y"].map(|axis| case["refuse"][axis].as_i64().unwrap_or(0));
            let read = opened.and_then(|slide| slide.read(&[Region::new(0, x, y, 64, 64)])?.outcome.check());
            let message = read.unwrap_err().to_string().to_lowercase();
            assert!(words.iter().any(|word| message.contains(word.as_str().unwrap())), "{path:?}: {message}");
            continue;
        }
        let slide = opened.unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let info = slide.info();
        let formats = case["format"].as_array().cloned().unwrap_or(vec![case["format"].clone()]);
        assert!(formats.contains(&json!(info.format)), "{path:?}: {}", info.format);
        let sizes: Vec<_> = info.levels.iter().map(|level| [level.width, level.height]).collect();
        assert_eq!(
            (&case["levels"], &case["associated"]),
            (&json!(sizes), &json!(info.associated)),
            "{path:?}"
        );
        // wsic stored only the first strip of this slide's label and macro.
        let are_whole = !path.ends_with("dicom-jpeg-wsic");
        assert!(info.associated.iter().all(|name| slide.associated(name).is_ok() == are_whole), "{path:?}");
        match (info.mpp, case["mpp"][0].as_f64().zip(case["mpp"][1].as_f64())) {
            (Some(found), Some((x, y))) => {
                assert!((found.x / x - 1.0).abs() + (found.y / y - 1.0).abs() < 1e-6, "{path:?}");
            }
            (found, listed) => assert!(found.is_none() && listed.is_none(), "{path:?}: {found:?}"),
        }
    }
}
