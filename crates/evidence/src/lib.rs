//! What a trial saves, and the statistics and verdicts that follow from it.

mod cell;
mod gate;
mod results;

pub use cell::*;
pub use gate::*;
pub use results::*;
