//! Runs an experiment: checks and times each contender, and saves what it finds.
//!
//! Use [`run`] for a trial, and [`serve`] for the process that stands for one of our own routes in it.
//! Verdicts and reports are not made here: they are pure functions of the saved results.
//!
//! ```
//! let experiment = slidegate_harness::Experiment::load("svs")?;
//! assert!(experiment.fixture_names().contains(&"aperio-33003".to_owned()));
//! # Ok::<(), anyhow::Error>(())
//! ```

mod cell_builder;
mod clock;
mod cohort;
mod container;
mod damage;
mod decoding;
mod environment;
mod experiment;
mod fidelity;
mod gates;
mod incidents;
mod inspected_slide;
mod launcher;
mod memory;
mod mirror;
mod models;
mod oracle;
mod page_cache;
mod patch_sample;
mod picture;
mod pixel_file;
mod privacy;
mod process;
mod progress;
mod protocol;
mod reference;
mod remote_slide;
mod resume;
mod run;
mod scratch;
mod seed;
mod slide_trial;
mod stamp;
mod tiles;
mod timed_slide;
mod timing;
mod tissue_map;
mod units;
mod user_slides;
mod warm_up;
mod work_list;
mod worker;

pub use environment::{Build, environment};
pub use experiment::Experiment;
pub use process::first_cores;
pub use progress::Progress;
pub use run::{Outcome, Run, run};
use seed::derive_seed;
pub use units::Shard;
pub use worker::serve;
