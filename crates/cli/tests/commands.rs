//! `info`, `read`, `doctor` and `setup`.

mod common;

use common::{Simulated, finish, fixture, mean_error, read_png, slidegate};
use serde_json::{Value, json};

/// Runs `read` on a fixture, and gives the status, the messages and the output file.
fn read(name: &str, options: &str) -> (i32, String, tempfile::TempPath) {
    let out = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let (status, text) = finish(
        slidegate().arg("read").arg(fixture(name).path).arg("--out").arg(&out).args(options.split(' ')),
    );
    (status, text, out)
}

#[test]
fn read_writes_into_a_pipe_and_through_a_link() {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    let (_, _, private) = read("svs-gt450", "--width 9 --height 9");
    let (png, folder) = (std::fs::read(&private).unwrap(), tempfile::tempdir().unwrap());
    assert_eq!(private.metadata().unwrap().mode() & 0o777, 0o600);
    let write_to = |out: &std::path::Path| {
        let mut command = slidegate();
        command.arg("read").arg(fixture("svs-gt450").path).args(["--width=9", "--height=9", "--out"]);
        let output = command.arg(out).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };

    let [pipe, link, stdout] = ["pipe", "link", "stdout"].map(|name| folder.path().join(name));
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let other_end = std::thread::spawn({
        let pipe = pipe.clone();
        move || std::fs::read(pipe).unwrap()
    });
    write_to(&pipe);
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
    assert_eq!(other_end.join().unwrap(), png);

    std::os::unix::fs::symlink("target", &link).unwrap();
    write_to(&link);
    assert!(link.is_symlink() && std::fs::read(folder.path().join("target")).unwrap() == png);
    std::os::unix::fs::symlink("/dev/fd/1", &stdout).unwrap();
    assert_eq!(write_to(&stdout), png);
}

#[test]
fn info_has_the_promised_keys() {
    let (status, text) = finish(slidegate().args(["info", "--json"]).arg(fixture("svs-gt450").path));
    let info: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((status, &info["format"], &info["levels"][0]["width"]), (0, &json!("aperio"), &json!(600)));
    assert_eq!(
        (&info["associated"], &info["warnings"]),
        (&json!(["label", "macro", "thumbnail"]), &json!([]))
    );
    assert_eq!(info["mpp"]["x"], fixture("svs-gt450").truth.unwrap().mpp.unwrap().x);
    assert!(info["route"]["name"].is_string() && info["route"]["rejected"].is_array());
}

#[test]
fn read_writes_associated_images_planes_and_profiles() {
    let truth = |name| fixture(name).truth.unwrap();
    let (label, planes) = (&truth("svs-lzw-label").associated["label"], truth("dicom-planes"));
    assert_eq!(read_png(&read("svs-lzw-label", "--associated Label").2), label.pixels);
    assert_eq!(std::fs::read(read("svs-icc", "--icc-profile").2).ok(), truth("svs-icc").icc_profile);
    let (plane, right) = planes.other_planes.last().unwrap();
    let options = format!(
        "--width {} --height {} --focal-plane {} --optical-path {}",
        right.size.width, right.size.height, plane.focal, plane.optical_path
    );
    assert!(mean_error(&read_png(&read("dicom-planes", &options).2), &right.pixels) <= planes.loss);

    let picture = |options: &str| {
        read_png(&read("svs-icc", &format!("--x 200 --y 150 --width 60 --height 40{options}")).2)
    };
    assert!(mean_error(&picture(""), &picture(" --srgb")) > 5.0);
    assert_eq!(picture(""), picture(" --mpp 2x3 --slide-mpp 2x3"));
    assert_ne!(picture(""), picture(" --mpp 2x3 --slide-mpp 2"));
}

#[test]
fn read_takes_the_stored_pixel_under_each_centre_with_nearest() {
    let stored = &fixture("tiff-packbits").truth.unwrap().levels[0];
    let under_centre = |at: usize| {
        let (x, y) = (10 + 3 * (at % 20) + 1, 30 + 3 * (at / 20) + 1);
        &stored.pixels[3 * (y * stored.size.width as usize + x)..][..3]
    };
    let right: Vec<u8> = (0..20 * 12).flat_map(under_centre).copied().collect();
    let picture = |filter: &str| {
        let options =
            format!("--x 10 --y 30 --width 20 --height 12 --slide-mpp 1 --mpp 3 --interpolation {filter}");
        read_png(&read("tiff-packbits", &options).2)
    };
    assert!(picture("nearest") == right && picture("bilinear") != right);
}

#[test]
fn slides_that_must_be_refused_get_status_2_and_their_cause() {
    for entry in slidegate_fixtures::catalogue() {
        if let Some(words) = &entry.refusal {
            let (status, text, out) = read(&entry.name, "--width 64 --height 64");
            let text = text.replace(fixture(&entry.name).path.to_str().unwrap(), "");
            assert!(status == 2 && text.contains(words.as_str()), "{}: {text}", entry.name);
            assert_eq!(out.metadata().unwrap().len(), 0);
        }
    }
}

#[test]
fn bad_requests_get_status_2_and_their_cause() {
    let cases = [
        ("svs-no-mpp", "--width 9 --height 9 --mpp 0.5", "does not state its MPP"),
        ("svs-gt450", "--width 9 --height 9 --mpp 0,5", "give a positive number"),
        ("svs-gt450", "--width 9 --height 9 --srgb", "no ICC profile"),
        ("svs-gt450", "--width 9 --height 9 --level 7", "no level 7"),
        (
            "svs-gt450",
            "--width 9 --height 9 --route pinned-cpu --decoder nvimgcodec",
            "a decoder for the CUDA routes",
        ),
        ("dicom-planes", "--width 9 --height 9 --focal-plane 9", "focal plane"),
    ];
    for (name, options, words) in cases {
        let (status, text, _) = read(name, options);
        assert!(status == 2 && text.contains(words), "{options}: {text}");
    }
    common::need(slidegate_libraries::Group::OpenSlide);
    for (path, words) in [
        (concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"), "neither a TIFF nor a DICOM"),
        ("/no/such.svs", "No such file"),
    ] {
        let (status, text) = finish(slidegate().args(["info", path]));
        assert!(status == 2 && text.contains(words), "{text}");
    }
}

#[test]
fn a_slides_name_and_metadata_stay_text() {
    let (folder, mut bytes) =
        (tempfile::tempdir().unwrap(), std::fs::read(fixture("svs-gt450").path).unwrap());
    let (key, hostile) = (bytes.windows(6).position(|word| word == b"MPP = ").unwrap(), "\x1b\u{9b}\u{202e}");
    bytes[key + 6..][..hostile.len()].copy_from_slice(hostile.as_bytes());
    let path = folder.path().join("\x1b]0;title\x07\u{9b}2J.svs");
    std::fs::write(&path, bytes).unwrap();
    let run = |options: &str| {
        let (_, text) = finish(slidegate().current_dir(&folder).args(options.split(' ')).arg(&path));
        assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{text:?}");
        text
    };
    assert!(run("info").contains("is not a positive number"));
    assert!(run("read --out a.png --width 9 --height 9 --focal-plane 1").contains("2J.svs"));
    let json: Value = serde_json::from_str(&run("info --json")).unwrap();
    assert!(json["properties"]["aperio.MPP"].as_str().unwrap().starts_with(hostile));
}

#[test]
fn read_never_writes_over_a_file_of_the_slide() {
    let folder = tempfile::tempdir().unwrap();
    for file in fixture("dicom-sparse").path.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let out = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let before = std::fs::read(&out).unwrap();
    let (status, text) =
        finish(slidegate().args(["read", "--width=9", "--height=9", "--out"]).arg(&out).arg(folder.path()));
    assert!(status == 2 && text.contains("--out names") && std::fs::read(&out).unwrap() == before, "{text}");
}

#[test]
fn doctor_says_why_a_route_is_unavailable() {
    // With no device memory, the outcome does not depend on whether the built-in policy accepts `native`.
    let report: Value = serde_json::from_str(
        &finish(
            Simulated::new(&["libcuda.so.1"])
                .slidegate()
                .env("SIMULATED_FREE_BYTES", "1000")
                .args(["doctor", "--json"]),
        )
        .1,
    )
    .unwrap();
    assert_eq!(report["environment"]["gpu"]["name"], "simulated GPU");
    let routes = report["routes"].as_array().unwrap();
    assert_eq!(
        routes.iter().map(|route| route["available"] == true).collect::<Vec<_>>(),
        [true, true, false, false]
    );
    assert!(routes[2]["detail"].as_str().unwrap().contains("nvImageCodec was not found"));
}

#[test]
fn setup_offline_says_which_slides_it_lacks() {
    let cache = tempfile::tempdir().unwrap();
    let (status, text) = finish(
        slidegate()
            .env("SLIDEGATE_CACHE", cache.path())
            .env_remove("SLIDEGATE_FIXTURES")
            .args(["setup", "fixtures", "svs"]),
    );
    assert!(
        status == 2 && text.contains("aperio-33003") && text.contains("3 public slides could not be had"),
        "{text}"
    );
}
