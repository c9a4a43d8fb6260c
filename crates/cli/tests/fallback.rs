//! Each reason for passing over a CUDA route, shown with simulated NVIDIA libraries and no GPU.

mod common;

use common::{Simulated, finish, fixture};
use serde_json::Value;
use slidegate::DecoderName;

const DRIVER: &str = "libcuda.so.1";
const DECODER: &str = "libnvimgcodec.so.0";

/// Checks the reason that `info` gives, that the pixels then come out right, and that the route fails by name.
fn falls_back(
    name: &str,
    libraries: &[&str],
    setting: Option<(&str, &str)>,
    kind: &str,
    words: &str,
) -> Value {
    let (machine, fixture) = (Simulated::new(libraries), fixture(name));
    // Our own decoder works on the simulated driver, and would leave nothing to fall back from.
    let policy = common::accepting(&[DecoderName::NvImageCodec]);
    let slidegate = |command: &str| {
        let mut process = machine.slidegate();
        process.envs(setting).arg(command).arg(&fixture.path).arg("--policy").arg(policy.path());
        process
    };
    let route = if name.starts_with("dicom") { "dicom-cuda" } else { "tiff-cuda" };
    let selection =
        serde_json::from_str::<Value>(&finish(slidegate("info").arg("--json")).1).unwrap()["route"].take();
    let rejection = selection["rejected"]
        .as_array()
        .unwrap()
        .iter()
        .rfind(|rejection| rejection["route"] == route)
        .unwrap();
    assert_eq!(rejection["reason"]["kind"], kind, "{selection}");
    assert!(rejection["reason"]["message"].as_str().unwrap().contains(words), "{rejection}");
    assert_eq!(selection["name"], if name.starts_with("leica") { "openslide" } else { "pinned-cpu" });

    let (out, truth) = (machine.0.path().join("level.png"), fixture.truth.as_ref().unwrap());
    let read = || {
        let (mut process, size) = (slidegate("read"), truth.levels[0].size);
        process
            .args([format!("--width={}", size.width), format!("--height={}", size.height)])
            .arg("--out")
            .arg(&out);
        process
    };
    let (status, text) = finish(read().args(["--route", route]));
    assert!(status == 2 && text.contains(words) && !out.exists(), "{text}");
    assert_eq!(finish(&mut read()).0, 0);
    assert!(common::mean_error(&common::read_png(&out), &truth.levels[0].pixels) <= truth.loss);
    selection
}

#[test]
fn no_driver() {
    if slidegate_cuda::driver_version().is_err() {
        falls_back("svs-gt450", &[], None, "no-driver", "libcuda.so.1 was not found");
    }
    // The CUDA toolkit's stub is found where the driver would be.
    falls_back("svs-gt450", &[DRIVER], Some(("SIMULATED_INIT_STATUS", "34")), "no-driver", "STUB_LIBRARY");
}

#[test]
fn the_toolkits_stub_is_not_taken_for_the_driver() {
    let machine = Simulated::new(&[DRIVER]);
    // Any library that is not a driver will do.
    std::fs::copy(slidegate_simulator::library(DECODER), machine.0.path().join("libcuda.so")).unwrap();
    let (status, text) =
        finish(machine.slidegate().args(["info", "--decoder", "native"]).arg(fixture("svs-gt450").path));
    assert!(status == 0 && text.contains("tiff-cuda with native"), "{text}");
}

#[test]
fn no_device() {
    falls_back("svs-gt450", &[DRIVER], Some(("CUDA_VISIBLE_DEVICES", "")), "no-device", "NO_DEVICE");
    falls_back(
        "svs-gt450",
        &[DRIVER],
        Some(("SIMULATED_COMPUTE", "70")),
        "no-device",
        "compute capability 7.0",
    );
}

#[test]
fn driver_too_old_for_the_kernels_or_for_the_decoder() {
    let selection = falls_back(
        "svs-gt450",
        &[DRIVER],
        Some(("SIMULATED_DRIVER", "11080")),
        "driver-too-old",
        "CUDA 11.8",
    );
    assert_eq!(selection["versions"][0][1], "11.8");
    falls_back(
        "dicom-pyramid",
        &[DRIVER, DECODER],
        Some(("SIMULATED_DRIVER", "12040")),
        "driver-too-old",
        "built for CUDA 13",
    );
}

#[test]
fn library_missing() {
    falls_back("dicom-pyramid", &[DRIVER], None, "library-missing", "nvImageCodec was not found");
}

#[test]
fn library_of_the_wrong_version() {
    falls_back(
        "svs-gt450",
        &[DRIVER, DECODER],
        Some(("SIMULATED_NVIMGCODEC", "801")),
        "library-version",
        "0.8.1 was found",
    );
}

#[test]
fn codec_unsupported() {
    falls_back("dicom-rle", &[DRIVER, DECODER], None, "codec-unsupported", "run-length");
}

#[test]
fn container_unsupported() {
    falls_back("leica-mixed-tiles", &[DRIVER, DECODER], None, "container-unsupported", "leica slide");
}

#[test]
fn probe_gave_wrong_pixels() {
    for name in ["svs-gt450", "dicom-33003-ybr-ict"] {
        let selection =
            falls_back(name, &[DRIVER, DECODER], None, "probe-failed", "the probe gave wrong pixels");
        assert_eq!(
            selection["versions"],
            serde_json::json!([["CUDA driver", "13.0"], ["nvImageCodec", "0.9.0"]])
        );
    }
}

#[test]
fn out_of_device_memory() {
    falls_back(
        "svs-gt450",
        &[DRIVER, DECODER],
        Some(("SIMULATED_FREE_BYTES", "1000")),
        "out-of-device-memory",
        "out of device memory",
    );
}

#[test]
fn a_device_with_no_room_for_spare_capacity_still_reads() {
    let machine = Simulated::new(&[DRIVER]);
    let mut info = machine.slidegate();
    info.env("SIMULATED_FREE_BYTES", "500000")
        .args(["info", "--decoder", "native"])
        .arg(fixture("svs-gt450").path);
    let (status, text) = finish(&mut info);
    assert!(status == 0 && text.contains("tiff-cuda with native"), "{text}");
}

#[test]
fn a_level_that_native_does_not_support_goes_to_the_next_decoder() {
    let slide = common::device_checks::edited("svs-gt450", usize::MAX, common::device_checks::unusual_scan);
    let (machine, policy) = (Simulated::new(&[DRIVER]), common::accepting(DecoderName::ALL));
    let (_, text) =
        finish(machine.slidegate().arg("info").arg(slide.path()).arg("--policy").arg(policy.path()));
    let rejected: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("rejected")).map(str::trim).collect();
    assert!(
        rejected[0].starts_with("tiff-cuda/native") && rejected[0].contains("a part of each block"),
        "{text}"
    );
    assert!(rejected[1].starts_with("tiff-cuda/nvimgcodec: nvImageCodec was not found"), "{text}");
}
