//! What a trial saves, and the statistics and verdicts that follow from it.
//!
//! The harness fills a [`Results`]. Everything else here is a pure function of it: [`Analysis`] pairs cells
//! and measures noise, [`judge`] gives verdicts, [`recommend`] picks a reader for each kind of slide, and [`merge`]
//! joins shards.
//!
//! ```
//! use slidegate_evidence::{Environment, Results, Sample, Trial, judge, ratio};
//!
//! let round = |round, patches, wall_s| Sample { round, patches, wall_s, cpu_s: wall_s };
//! let gpu = [round(0, 400, 0.10), round(1, 400, 0.11), round(2, 400, 0.10)];
//! let cpu = [round(0, 200, 0.10), round(1, 200, 0.11), round(2, 200, 0.11)];
//! assert!(ratio(&gpu, &cpu).is_some_and(|speedup| speedup.low > 1.5));
//!
//! let results = Results::new(Trial::default(), Environment::default());
//! assert!(judge(&results).is_empty());
//! ```

mod analysis;
mod archive;
mod candidate;
mod cell;
mod contender;
mod criteria;
mod fidelity;
mod gate;
mod judge;
mod memory;
mod merge;
mod output;
mod recommend;
mod recommendation;
mod results;
mod speedup;
mod stats;
mod store;
mod verdict;
mod words;
mod worth;

pub use analysis::Analysis;
pub use archive::*;
pub use cell::*;
pub use contender::*;
pub use fidelity::*;
pub use gate::*;
pub use judge::judge;
pub use memory::Memory;
pub use merge::{conclude, merge};
pub use output::write_atomically;
pub use recommend::{deployment_rank, recommend};
pub use recommendation::*;
pub use results::*;
pub use speedup::{Pace, Speedup};
pub use stats::{LEAST_ROUNDS, log_rates, log_ratios, quantile, rate, ratio, student};
pub use store::set_aside;
pub use verdict::*;
