//! Reports, plots, ADR decisions and comparisons, drawn from saved results.
//!
//! Nothing here measures: each function takes [`slidegate_evidence::Results`] and gives the same output for
//! the same input. Names and messages in the results are only ever text, in every kind of output.
//!
//! ```
//! use slidegate_evidence::{Environment, Results, Trial};
//!
//! let results = Results::new(Trial::default(), Environment::default());
//! let folder = tempfile::tempdir()?;
//! let page = slidegate_report::write(&results, folder.path())?;
//! assert!(page.ends_with("index.html"));
//! assert!(!slidegate_report::compare(&results, &results).regressed);
//! print!("{}", slidegate_report::closing_table(&results));
//! # Ok::<(), anyhow::Error>(())
//! ```

mod bars;
mod charts;
mod cohort;
mod compare;
mod decide;
mod findings;
mod first_screen;
mod junit;
mod page;
mod plot;
mod policy;
mod stock;
mod storage;
mod summary;
mod table;
mod text;
mod view;

pub use compare::{Comparison, compare};
pub use decide::{CurrentBuild, Decision, Mode, decide};
pub use first_screen::POLICY_FILE;
pub use junit::junit;
pub use page::write;
pub use summary::closing_table;
