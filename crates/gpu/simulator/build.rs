//! Builds shared libraries with the names of those that they stand in for. The driver's holds each of our
//! kernels twice: plain, and with the hooks that `c/checker.c` answers.

use std::path::{Path, PathBuf};
use std::process::Command;

const KERNELS: [&str; 3] = ["../cuda/kernels", "../kernels/kernels", "c"];
const HOOKS: &str = "-fsanitize=thread,alignment,bounds,shift-exponent,integer-divide-by-zero";

fn compiler() -> Command {
    let mut command = cc::Build::new().opt_level(2).pic(true).get_compiler().to_command();
    command.args(["-Wno-unused-parameter", "-Wno-unused-function", "-fno-strict-aliasing", "-fwrapv"]);
    command
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

fn kernel(source: &Path, variant: &str, out: &Path) -> PathBuf {
    let object = out.join(format!("{variant}-{}.o", source.file_stem().unwrap_or_default().display()));
    let mut command = compiler();
    command.args(["-c", "-x", "c", "-include", "c/cuda.h", "-I../cuda/kernels", "-ffp-contract=off"]);
    command.args(["-Werror=implicit-function-declaration", &format!("-DVARIANT={variant}")]);
    run(command.args((variant == "checked").then_some(HOOKS)).arg(source).arg("-o").arg(&object));
    object
}

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut driver = ["c/driver.c", "c/threads.c", "c/checker.c"].map(PathBuf::from).to_vec();
    println!("cargo::rerun-if-changed=../../codecs/codec/src/htj2k/codes.h");
    for folder in KERNELS {
        println!("cargo::rerun-if-changed={folder}");
        for source in std::fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
            if source.extension().is_some_and(|extension| extension == "cu") {
                driver.extend(["plain", "checked"].map(|variant| kernel(&source, variant, &out)));
            }
        }
    }
    for (name, sources) in [
        ("libcuda.so.1", driver),
        ("libcupti.so.13", vec!["c/cupti.c".into()]),
        ("libnvimgcodec.so.0", vec!["c/nvimgcodec.c".into()]),
        ("libnvjpeg.so.13", vec!["c/nvjpeg.c".into()]),
        ("libnvjpeg2k.so.0", vec!["c/nvjpeg.c".into()]),
    ] {
        let mut command = compiler();
        command.args(["-shared", &format!("-Wl,-soname,{name}")]).args(sources);
        run(command.args(["-lm", "-ldl", "-lpthread", "-o"]).arg(out.join(name)));
    }
    Ok(())
}
