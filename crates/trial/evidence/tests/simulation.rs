//! The statistics, held to a truth that the simulation knows.

mod common;

use common::*;
use slidegate_core::Codec;
use slidegate_evidence::*;

/// How many of `seeds` trials accept a candidate that is truly `speedup` times the baseline.
fn accepted(seeds: u64, speedup: f64, sigma: f64, rounds: u32, models: usize) -> usize {
    let mut slide = SimulatedTrial::new(0, 0.01, 3);
    slide.slide("a", Codec::Jpeg);
    slide.results.cells.retain(|cell| cell.point.batch == 1);
    let accepts = |seed: &u64| {
        let stream = (sigma * 1000.0) as u64 * 1000 + u64::from(rounds) * 100 + models as u64;
        let mut simulated = SimulatedTrial::new(stream * seeds + seed, sigma, rounds);
        simulated.results = slide.results.clone();
        for index in 0..models {
            // Two processes of one program also differ by a steady amount.
            let bias = (0.01 * simulated.normal()).exp();
            let rates = [(pinned(), 5000.0), (cuda(), 5000.0 * speedup * bias)];
            simulated.measure(&model("a", &format!("model-{index}"), 16), &rates);
        }
        judge(&simulated.results)[0].verdict == Ruling::Accept
    };
    (0..seeds).filter(accepts).count()
}

#[test]
fn the_baseline_against_itself_is_never_accepted() {
    for sigma in [0.0, 0.005, 0.02, 0.05, 0.15, 0.4] {
        for rounds in [3, 5, 7] {
            for models in [1, 2, 8] {
                assert_eq!(
                    accepted(200, 1.0, sigma, rounds, models),
                    0,
                    "{sigma}, {rounds} rounds, {models} models"
                );
            }
        }
    }
}

#[test]
fn a_real_gain_is_accepted() {
    for (speedup, sigma, rounds) in [(1.2, 0.02, 3), (1.5, 0.05, 3), (2.0, 0.1, 5)] {
        let accepted = accepted(100, speedup, sigma, rounds, 4);
        assert!(accepted >= 95, "{speedup}x with noise {sigma}: {accepted} of 100");
    }
}

#[test]
fn intervals_cover_the_truth_as_often_as_stated() {
    let mut simulated = SimulatedTrial::new(7, 0.0, 0);
    let mut coverage = |rounds: u32, noise: fn(f64) -> f64| {
        let covers = |_: &u32| {
            let samples = (0..rounds).map(|round| Sample {
                round,
                patches: 100,
                wall_s: noise(simulated.normal()),
                cpu_s: 0.0,
            });
            let interval = rate(&samples.collect::<Vec<_>>()).unwrap();
            interval.low <= 100.0 && 100.0 <= interval.high
        };
        (0..4000).filter(covers).count() as f64 / 4000.0
    };
    for (rounds, whatever_the_noise) in [(3, 0.75), (4, 0.875), (5, 0.9375), (7, 0.95), (15, 0.95)] {
        let normal = coverage(rounds, |z| (0.1 * z).exp());
        assert!((0.94..0.995).contains(&normal), "{rounds} rounds: {normal}");
        let two_speeds = coverage(rounds, |z| (0.3 * z.signum() + 0.001 * z).exp());
        assert!(two_speeds > whatever_the_noise - 0.02, "{rounds} rounds: {two_speeds}");
    }
}

#[test]
fn ratios_pair_rates_by_round_and_skip_unusable_samples() {
    let sample = |round, patches, wall_s| Sample { round, patches, wall_s, cpu_s: 0.0 };
    let ours = [sample(2, 600, 3.0), sample(0, 600, 1.0), sample(1, 600, 0.0), sample(5, 1, 1.0)];
    let theirs = [sample(0, 100, 0.5), sample(1, 100, 1.0), sample(2, 100, 1.5)];
    assert_eq!(ratio(&ours, &theirs).unwrap().times(), "3.00× (3.00–3.00)");
    assert_eq!(rate(&[sample(0, 0, 1.0), sample(1, 5, f64::NAN), sample(2, 5, -1.0)]), None);
}
