//! The `slidegate` command, which both the program and the Python package's script run.

mod doctor;
mod evidence;
mod folder;
mod info;
mod read;
mod setup;
mod terminal;
mod trial;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use clap::{Args, Parser};
use slidegate::{DecoderName, Options, RouteName};
use slidegate_harness::Build;

/// Decides from evidence how a team should read its whole-slide images, and reads them.
#[derive(Parser)]
#[command(name = "slidegate", version)]
enum Command {
    /// Check and time every route on an experiment's slides or your own, and recommend a reader
    Trial(trial::Trial),
    /// Run one format's correctness gates, and time nothing
    Gate(trial::Gate),
    /// Draw a report again from saved results, merging shards and machines
    Report(evidence::Report),
    /// Write the verdicts in reports/ into ADRs/ and the policy file
    Decide(evidence::Decide),
    /// List regressions beyond noise between two results
    Compare(evidence::Compare),
    /// Show the hardware and libraries, and why a route is unavailable
    Doctor(doctor::Doctor),
    /// Fetch the pinned libraries and slides
    Setup(setup::Setup),
    /// Show a slide's metadata, and the route that would read it to the GPU
    Info(info::Info),
    /// Write a region, an associated image or the ICC profile to a file
    Read(read::Read),
    /// Stand for one route in a trial
    #[command(hide = true)]
    Worker(Choice),
}

/// What narrows the choice of a route.
#[derive(Args)]
struct Choice {
    /// Use only this route: openslide, pinned-cpu, tiff-cuda or dicom-cuda
    #[arg(long)]
    route: Option<RouteName>,
    /// Use only this GPU decoder: native or nvimgcodec
    #[arg(long)]
    decoder: Option<DecoderName>,
    /// Choose routes by the recommendations and verdicts in this policy.json
    #[arg(long, value_parser = |path: &str| slidegate::Policy::load(path))]
    policy: Option<slidegate::Policy>,
}

impl Choice {
    fn options(&self) -> Options {
        let options = self.route.into_iter().fold(Options::default(), Options::route);
        let options = self.policy.iter().cloned().fold(options, Options::policy);
        self.decoder.into_iter().fold(options, Options::decoder)
    }
}

/// Where the command is when an interpreter runs it, so that the process's own executable is not the command.
#[derive(Clone, Debug)]
pub struct Installed {
    /// The script that runs the command. A trial starts it again for each worker.
    pub script: PathBuf,
    /// The library that holds its code.
    pub library: PathBuf,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();

impl Installed {
    /// As [`run`]. A process runs the command once.
    pub fn run(self, arguments: impl IntoIterator<Item = OsString>) -> u8 {
        INSTALLED.get_or_init(|| self);
        run(arguments)
    }
}

fn build() -> Result<Build> {
    let (binary, holds_code) = match INSTALLED.get().cloned() {
        Some(Installed { script, library }) => (script, library),
        None => (std::env::current_exe()?, std::env::current_exe()?),
    };
    Ok(Build {
        code: env!("SLIDEGATE_CODE"),
        optimised: !cfg!(debug_assertions),
        binary,
        bytes: holds_code.metadata().map_or(0, |facts| facts.len()),
    })
}

/// Runs the command. The first argument is its name.
///
/// Gives the exit status: 0 done, 1 a gate or a check failed, 2 bad input, or work left undone.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let held = match Command::parse_from(arguments) {
        Command::Trial(command) => command.run(),
        Command::Gate(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Decide(command) => command.run(),
        Command::Compare(command) => command.run(),
        Command::Doctor(command) => command.run().map(|()| true),
        Command::Setup(command) => command.run().map(|()| true),
        Command::Info(command) => command.run().map(|()| true),
        Command::Read(command) => command.run().map(|()| true),
        Command::Worker(choice) => slidegate_harness::serve(choice.route, choice.decoder).map(|()| true),
    };
    held.map(|held| u8::from(!held)).unwrap_or_else(|error| {
        terminal::tell(format!("error: {error:#}"));
        2
    })
}
