//! Medians and intervals for the few rounds that a trial can afford.
//!
//! Everything is worked out on logarithms, since timing noise is proportional. An interval is the union of
//! two: Student's 95% interval, which is exact if the logarithms are normal, and the sign test's, which
//! holds for any noise that is independent between rounds. With 3, 4 and 5 rounds the latter is the whole
//! range, and covers the true median 75%, 87.5% and 93.75% of the time; from 6 rounds on, at least 95%.

use std::collections::BTreeMap;

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};

use crate::{Interval, Sample};

/// Fewer paired rounds than this give no verdict.
pub const LEAST_ROUNDS: usize = 3;

/// Patches a second, or `None` without a usable sample. One sample gives an interval of no width.
pub fn rate(samples: &[Sample]) -> Option<Interval> {
    interval(&log_rates(samples))
}

/// How many times faster `ours` is than `theirs`, round by round; `None` if they share no round.
///
/// Both must come from the same point and machine. [`crate::Analysis`] sees to that.
pub fn ratio(ours: &[Sample], theirs: &[Sample]) -> Option<Interval> {
    interval(&log_ratios(ours, theirs))
}

/// The natural logarithm of each usable sample's rate.
pub fn log_rates(samples: &[Sample]) -> Vec<f64> {
    samples.iter().filter_map(log_rate).collect()
}

/// The natural logarithm of the ratio of rates in each round that both have.
pub fn log_ratios(ours: &[Sample], theirs: &[Sample]) -> Vec<f64> {
    let by_round = |samples: &[Sample]| -> BTreeMap<u32, f64> {
        samples.iter().filter_map(|sample| Some((sample.round, log_rate(sample)?))).collect()
    };
    let theirs = by_round(theirs);
    by_round(ours).iter().filter_map(|(round, ours)| Some(ours - theirs.get(round)?)).collect()
}

/// The smallest of `values` that at least `share` of them do not exceed.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let rank = (share * values.len() as f64).ceil() as usize;
    sorted(values).get(rank.saturating_sub(1)).copied()
}

/// The value that Student's t exceeds with probability `tail`. With no degree of freedom it is infinite.
pub fn student(freedom: usize, tail: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom as f64).map_or(f64::INFINITY, |t| -t.inverse_cdf(tail.clamp(0.0, 1.0)))
}

fn log_rate(sample: &Sample) -> Option<f64> {
    Some((sample.patches as f64 / sample.wall_s).ln()).filter(|log| log.is_finite())
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

pub(crate) fn interval(logs: &[f64]) -> Option<Interval> {
    let (logs, n) = (sorted(logs), logs.len());
    let median = (logs.get(n / 2)? + logs[(n - 1) / 2]) / 2.0;
    let trim = trimmed(n);
    let (mut low, mut high) = (logs[trim], logs[n - 1 - trim]);
    if n > 1 {
        let mean = logs.iter().sum::<f64>() / n as f64;
        let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (n - 1) as f64;
        let half = student(n - 1, 0.025) * (variance / n as f64).sqrt();
        (low, high) = (low.min(mean - half), high.max(mean + half));
    }
    Some(Interval { median: median.exp(), low: low.exp(), high: high.exp().min(f64::MAX) })
}

/// How many of `n` values can be dropped from each end while the rest cover the median 95% of the time.
fn trimmed(n: usize) -> usize {
    Binomial::new(0.5, n as u64)
        .map_or(0, |signs| (1..n as u64 / 2).take_while(|&dropped| signs.cdf(dropped) <= 0.025).count())
}

#[test]
fn quantiles_match_the_published_tables() {
    for (freedom, tail, value) in
        [(1, 0.025, 12.706), (2, 0.025, 4.303), (3, 0.001, 10.215), (24, 0.001, 3.467)]
    {
        assert!((student(freedom, tail) - value).abs() < 1e-3, "{freedom}: {}", student(freedom, tail));
    }
    assert_eq!([1, 3, 8, 9, 12, 20].map(trimmed), [0, 0, 0, 1, 2, 5]);
    assert_eq!(
        [0.0, 0.5, 0.99].map(|share| quantile(&[4.0, 1.0, 3.0, 2.0], share)),
        [1.0, 2.0, 4.0].map(Some)
    );
}
