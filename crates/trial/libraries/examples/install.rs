//! Installs the groups named on the command line and prints the folder of each.
//!
//! `cargo run -p slidegate-libraries --example install -- openslide oracles`

fn main() -> anyhow::Result<()> {
    for name in std::env::args().skip(1) {
        println!("{}", slidegate_libraries::ensure(name.parse()?, None)?.display());
    }
    for package in slidegate_libraries::installed() {
        eprintln!("{} {} ({:.1} MB)", package.name, package.version, package.bytes as f64 / 1e6);
    }
    Ok(())
}
