//! Finds the number of reads in flight at which a storage delivers most.

use crate::process::Process;
use crate::protocol::storage::{Fetch, Fetched};
use crate::protocol::{Answer, Request};

const DEPTHS: [usize; 6] = [16, 32, 64, 128, 256, 512];
/// Each depth is tried for this share of a round, and the best is then timed afresh.
const TRIAL_SHARE: f64 = 0.25;

pub(in crate::cohort) fn best_depth(fetcher: &mut Process, round: &Fetch) -> Answer<usize> {
    let (mut best, mut best_rate) = (DEPTHS[0], 0.0);
    for depth in DEPTHS {
        let trial = Fetch { depth, seconds: TRIAL_SHARE * round.seconds, ..round.clone() };
        let fetched: Fetched = fetcher.ask(&Request::Fetch(trial))?;
        let rate = fetched.bytes.iter().sum::<u64>() as f64 / fetched.wall_s;
        if rate > best_rate {
            (best, best_rate) = (depth, rate);
        }
    }
    Ok(best)
}
