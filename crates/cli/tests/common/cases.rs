//! Slides from outside the project, with their right pixels, where `SLIDEGATE_FIXTURES` holds a `cases.json`.

use std::path::PathBuf;

use slidegate::Region;

pub struct Case {
    pub path: PathBuf,
    pub tolerance: u8,
    pub regions: Vec<(Region, Vec<u8>)>,
}

pub fn folder() -> Option<PathBuf> {
    let root = PathBuf::from(std::env::var_os("SLIDEGATE_FIXTURES")?);
    [root.join("slides"), root].into_iter().find(|folder| folder.join("cases.json").is_file())
}

/// Every case, as the file has it.
pub fn listed(folder: &std::path::Path) -> Vec<serde_json::Value> {
    serde_json::from_slice(&std::fs::read(folder.join("cases.json")).unwrap()).unwrap()
}

/// The cases that are meant to be read.
pub fn load(folder: &std::path::Path) -> Vec<Case> {
    let region = |json: &serde_json::Value| {
        (
            serde_json::from_value(json.clone()).unwrap(),
            super::read_png(&folder.join(json["png"].as_str().unwrap())),
        )
    };
    let case = |json: &serde_json::Value| Case {
        path: folder.join(json["path"].as_str().unwrap()),
        tolerance: json["tolerance"].as_u64().unwrap() as u8,
        regions: json["regions"].as_array().unwrap().iter().map(region).collect(),
    };
    listed(folder).iter().filter(|json| json.get("refuse").is_none()).map(case).collect()
}
