//! Builds each file in `c/` as a shared library with the name of the one that it stands in for.

use std::path::PathBuf;

fn main() {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-changed=../cuda/kernels");
    for (source, name) in
        [("driver.c", "libcuda.so"), ("cupti.c", "libcupti.so.13"), ("nvimgcodec.c", "libnvimgcodec.so.0")]
    {
        let mut command = cc::Build::new().opt_level(2).pic(true).get_compiler().to_command();
        command.args([
            "-shared",
            "-Wno-unused-parameter",
            &format!("-Wl,-soname,{name}"),
            &format!("c/{source}"),
            "-lm",
            "-ldl",
            "-o",
        ]);
        assert!(
            command.arg(out.join(name)).status().is_ok_and(|status| status.success()),
            "{source} does not build"
        );
    }
}
