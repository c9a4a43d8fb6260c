//! Experiment files, as they were stored and as people type them.

use serde_json::Value;
use slidegate_harness::Experiment;

const STORED: &str = include_str!("version-1.toml");

fn load(bytes: impl AsRef<[u8]>) -> Result<Value, String> {
    let folder = tempfile::Builder::new().prefix("Mes expériences ").tempdir().unwrap();
    let path = folder.path().join("Essai n° 1.TOML");
    std::fs::write(&path, bytes).unwrap();
    let experiment = Experiment::load(path.to_str().unwrap()).map_err(|error| format!("{error:#}"))?;
    Ok(serde_json::to_value(experiment).unwrap())
}

#[test]
fn a_file_of_version_one_opens_whole_and_has_every_key() {
    assert_eq!(load(STORED).unwrap(), toml::from_str::<Value>(STORED).unwrap());
}

#[test]
fn encodings_line_ends_and_letter_case_change_nothing() {
    let windows = format!("\u{feff}{}", STORED.replace('\n', "\r\n"));
    let mut shouted = STORED.to_uppercase().replace("TRUE", "true");
    // What the user has named keeps its case.
    let own =
        ["every-key", "Does a stored experiment still open?", "Mine", "python3", "Mes Lames/Lecteur é.py"];
    for own in own.into_iter().chain(["resnet50", "resnet18", "nets.small:Embedder"]) {
        shouted = shouted.replace(&own.to_uppercase(), own);
    }
    for bytes in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
        shouted.into_bytes(),
    ] {
        assert_eq!(load(bytes).unwrap(), load(STORED).unwrap());
    }
    assert!(load(b"title = 'caf\xe9'").unwrap_err().ends_with("save it as UTF-8"));
}

#[test]
fn a_slip_gets_its_line_and_the_nearest_name() {
    for (right, wrong, words) in [
        ("seed", "sede", "line 5: there is no key `sede`; the nearest is `seed`"),
        ("[matrix]", "[Matrics]", "line 21: there is no key `matrics`; the nearest is `matrix`"),
        ("stand_in", "stand-in", "line 16: there is no key `stand-in`; the nearest is `stand_in`"),
        (
            "tiff-cuda/native",
            "tiff-cuda/naive",
            "line 6: there is no route `tiff-cuda/naive`; the nearest is `tiff-cuda/native`",
        ),
        (
            "dicom-cuda/native",
            "dicom-cuda",
            "line 6: there is no route `dicom-cuda`; the nearest is `dicom-cuda/native`",
        ),
        ("tiffslide", "TifSlide", "line 7: there is no peer `tifslide`; the nearest is `tiffslide`"),
        ("philips", "phillips", "line 8: there is no fixture or format `phillips`; the nearest is `philips`"),
        ("\"viewer", "\"veiwer", "line 27: there is no choice `veiwer`; the nearest is `viewer`"),
        ("jpeg =", "jpg =", "line 54: there is no choice `jpg`; the nearest is `jpeg`"),
        ("seed = 7", "seed\u{a0}= 7", "\nseed\\u{a0}= 7"),
        ("seed = 7", "seed = 7\nSeed = 8", "`seed` is given twice"),
        ("patch = 128", "patch = '128'", "line 22: invalid type: string \"128\""),
        (
            "version = 1",
            "Version = 2\nnew = 1",
            "it has format version 2, and this slidegate reads version 1",
        ),
        ("version = 1", "", "missing field `version`"),
    ] {
        let error = load(STORED.replace(right, wrong).replace('\n', "\r\n")).unwrap_err();
        assert!(error.contains("Essai n° 1.TOML: ") && error.contains(words), "{error}");
    }
}
