//! Checks that long runs stay flat, that costs grow in step with the work, and that a cache keeps its budget.
//! It exits with status 1 if any of them does not. `docs/testing.md` gives the method.

mod cohort;
mod gauges;
mod growth;
mod memory;
mod server;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use rand::Rng;
use slidegate::{DecoderName, Options, Region, Slide, Stats};
use slidegate_fixtures::{Store, TemporarySlide};

#[derive(Clone, Copy, ValueEnum)]
enum Check {
    Budget,
    Flat,
    InStep,
    Cohort,
}

#[derive(Parser)]
struct Run {
    /// The checks to run. The budget comes first, while the allocator holds no freed memory that could hide a peak
    #[arg(value_enum, default_values_t = Check::value_variants().to_vec())]
    checks: Vec<Check>,
    /// Read into the memory of this GPU
    #[arg(long)]
    gpu: Option<u32>,
    /// Decode with this, and never fall back to a CPU route
    #[arg(long, requires = "gpu")]
    decoder: Option<DecoderName>,
    /// Use the simulated driver
    #[arg(long, requires = "gpu")]
    simulated: bool,
    /// The side of a patch
    #[arg(long, default_value_t = 16)]
    patch: u32,
    /// The slides to open and close after the warm-up
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1000..))]
    slides: u32,
    /// Divide the patches, tiles and regions by this, to try the program out
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=50))]
    shrink: u32,
    /// Be the web server of the cohort in this folder
    #[arg(long, hide = true)]
    serve: Option<PathBuf>,
}

impl Run {
    fn options(&self) -> Options {
        let options = self.gpu.into_iter().fold(Options::default(), Options::gpu);
        self.decoder.into_iter().fold(options, Options::decoder)
    }

    fn shrunk(&self, count: usize) -> usize {
        count / self.shrink as usize
    }

    fn read(&self, slide: &Slide, regions: &[Region]) -> Result<Stats> {
        let outcome = match self.gpu {
            None => slide.read(regions)?.outcome,
            Some(_) => {
                let batch = slide.read_device(regions)?;
                batch.pixels.wait()?;
                batch.outcome
            }
        };
        Ok(outcome.check().map(|()| outcome.stats)?)
    }

    fn patches(&self, slide: &Slide, count: usize, random: &mut impl Rng) -> Vec<Region> {
        let level = slide.info().levels[0];
        let mut place = |side: u32| random.random_range(..side).into();
        (0..count)
            .map(|_| Region::new(0, place(level.width), place(level.height), self.patch, self.patch))
            .collect()
    }
}

/// A fixture's tiles, repeated.
fn repeated(name: &str, tiles: usize) -> Result<TemporarySlide> {
    TemporarySlide::new(&Store::from_env(), name, tiles as u64, 8)
}

/// Prints one finding, and gives whether it is within `most`.
fn judge(what: &str, found: f64, most: f64) -> bool {
    println!("{}  {what}: {found:.2}, at most {most}", if found <= most { "pass" } else { "FAIL" });
    found <= most
}

fn main() -> Result<ExitCode> {
    let run = Run::parse();
    if let Some(folder) = &run.serve {
        return server::serve(folder).map(|()| ExitCode::SUCCESS);
    }
    gauges::without_thread_caches()?;
    if run.simulated {
        slidegate_simulator::load_driver();
    }
    let mut passed = true;
    for check in &run.checks {
        passed &= match check {
            Check::Budget => memory::budget(&run)?,
            Check::Flat => memory::flat(&run)?,
            Check::InStep => growth::in_step(&run)?,
            Check::Cohort => cohort::flat(&run)?,
        };
    }
    println!("{} in {:.0} s of CPU time", if passed { "passed" } else { "FAILED" }, gauges::cpu_seconds());
    Ok(ExitCode::from(u8::from(!passed)))
}
