//! Which cells may be compared, how noisy their machine was, and what their ratios say.

use std::collections::BTreeMap;

use crate::stats::interval;
use crate::{
    Cell, Contender, LEAST_ROUNDS, Pace, PageCache, Point, Results, Speedup, Status, Workload, log_ratios,
    rate, student,
};

/// A difference under 5% is never taken to be beyond noise, however quiet the machine was.
const LEAST_NOISE: f64 = 1.05;

/// How often one round of the baseline against itself may exceed the noise. The chance is lower for a model, since
/// any one of several model cases can accept a candidate.
fn noise_tail(workload: Workload) -> f64 {
    if workload.is_model() { 0.001 } else { 0.025 }
}

/// The sum of the squares of the log ratios between the baseline and its repeat.
#[derive(Clone, Copy, Debug, Default)]
struct SquaredLogRatios {
    squares: f64,
    rounds: usize,
}

impl SquaredLogRatios {
    fn add(&mut self, logs: &[f64]) {
        self.squares += logs.iter().map(|log| log * log).sum::<f64>();
        self.rounds += logs.len();
    }

    /// Taken about zero, not about the mean, so that a steady bias between the two processes counts.
    fn root_mean_square(self) -> f64 {
        (self.squares / self.rounds.max(1) as f64).sqrt()
    }
}

/// An index of [`Results`] that forms ratios only within one point on one machine.
#[derive(Debug)]
pub struct Analysis<'a> {
    results: &'a Results,
    cells: BTreeMap<(&'a str, &'a Point), Vec<&'a Cell>>,
    by_point: BTreeMap<(&'a str, &'a Point), SquaredLogRatios>,
    pooled: BTreeMap<(&'a str, Workload, PageCache), SquaredLogRatios>,
}

impl<'a> Analysis<'a> {
    /// Indexes `results`.
    pub fn new(results: &'a Results) -> Self {
        let mut this =
            Self { results, cells: BTreeMap::new(), by_point: BTreeMap::new(), pooled: BTreeMap::new() };
        for cell in &results.cells {
            this.cells.entry((&cell.machine, &cell.point)).or_default().push(cell);
        }
        for repeat in results.noise.iter().filter(|cell| cell.status == Status::Measured) {
            let Some(original) = this.original(repeat) else { continue };
            let (logs, point) = (log_ratios(&repeat.samples, &original.samples), &repeat.point);
            this.by_point.entry((&repeat.machine, point)).or_default().add(&logs);
            this.pooled.entry((&repeat.machine, point.workload, point.cache)).or_default().add(&logs);
        }
        this
    }

    /// The results that are indexed.
    pub fn results(&self) -> &'a Results {
        self.results
    }

    /// Every cell that was measured in the same rounds as `cell`, itself included.
    pub fn beside(&self, cell: &'a Cell) -> &[&'a Cell] {
        self.cells.get(&(cell.machine.as_str(), &cell.point)).map_or(&[], Vec::as_slice)
    }

    /// The measured cell of a `wanted` contender, in the same rounds as `cell`.
    pub fn measured_beside(&self, cell: &'a Cell, wanted: impl Fn(&Contender) -> bool) -> Option<&'a Cell> {
        self.beside(cell)
            .iter()
            .copied()
            .find(|other| other.status == Status::Measured && wanted(&other.contender))
    }

    /// The measured cell that a cell of [`Results::noise`] repeats.
    pub fn original(&self, repeat: &'a Cell) -> Option<&'a Cell> {
        self.measured_beside(repeat, |who| *who == repeat.contender)
    }

    /// The fastest correct CPU contender beside `cell`, other than itself.
    pub fn best_cpu(&self, cell: &'a Cell) -> Option<&'a Cell> {
        let mut best: Option<(f64, &Cell)> = None;
        for &other in self.beside(cell) {
            if other.contender != cell.contender
                && other.is_correct_cpu()
                && let Some(rate) = rate(&other.samples)
                && best.is_none_or(|(best_rate, _)| rate.median >= best_rate)
            {
                best = Some((rate.median, other));
            }
        }
        best.map(|(_, cell)| cell)
    }

    /// The ratio that noise alone could give at `cell`'s point, judged by the baseline against itself.
    ///
    /// Rounds are pooled over the machine's points with the same workload and page cache; a point that was
    /// noisier than the pool keeps its own figure. A model's pool holds only models' rounds.
    pub fn noise(&self, cell: &'a Cell) -> Option<f64> {
        let (machine, point) = (cell.machine.as_str(), &cell.point);
        let is_same_kind = |workload, cache| workload == point.workload && cache == point.cache;
        let is_same_family = |workload: Workload, _| workload.is_model() == point.workload.is_model();
        let pool = self.pool(machine, is_same_kind).or_else(|| self.pool(machine, is_same_family))?;
        let own = self.by_point.get(&(machine, point)).map_or(0.0, |own| own.root_mean_square());
        let log_noise = student(pool.rounds, noise_tail(point.workload)) * pool.root_mean_square().max(own);
        Some(log_noise.exp().clamp(LEAST_NOISE, f64::MAX))
    }

    /// The rounds of a machine's `wanted` workloads and page caches together, if there are enough.
    fn pool(&self, machine: &str, wanted: impl Fn(Workload, PageCache) -> bool) -> Option<SquaredLogRatios> {
        let mut sum = SquaredLogRatios::default();
        for (&(pooled_machine, workload, cache), pooled) in &self.pooled {
            if pooled_machine == machine && wanted(workload, cache) {
                sum.squares += pooled.squares;
                sum.rounds += pooled.rounds;
            }
        }
        (sum.rounds >= LEAST_ROUNDS).then_some(sum)
    }

    /// A measured cell against [`Self::best_cpu`].
    pub fn speedup(&self, cell: &'a Cell) -> Option<Speedup> {
        let against = self.best_cpu(cell).filter(|_| cell.status == Status::Measured)?;
        let logs = log_ratios(&cell.samples, &against.samples);
        let (ratio, noise) = (interval(&logs)?, self.noise(cell));
        let pace = match noise.filter(|_| logs.len() >= LEAST_ROUNDS) {
            None => Pace::Unknown,
            Some(noise) if ratio.low > 1.0 && ratio.median > noise => Pace::Faster,
            Some(noise) if ratio.high < 1.0 && ratio.median < noise.recip() => Pace::Slower,
            Some(_) => Pace::WithinNoise,
        };
        let (point, against) = (cell.point.clone(), against.contender.clone());
        Some(Speedup { point, against, ratio, rounds: logs.len(), noise, pace })
    }

    /// The smallest batch from which every one of `sweep` is faster. The cells differ only in batch size.
    pub fn break_even(&self, sweep: &[&'a Cell]) -> Option<usize> {
        let mut sweep = sweep.to_vec();
        sweep.sort_by_key(|cell| std::cmp::Reverse(cell.point.batch));
        let faster =
            |cell: &&&'a Cell| self.speedup(cell).is_some_and(|speedup| speedup.pace == Pace::Faster);
        sweep.iter().take_while(faster).last().map(|cell| cell.point.batch)
    }

    /// Why `cell`'s timings give no verdict, if they give none.
    pub fn why_inconclusive(&self, cell: &Cell) -> Option<&'static str> {
        let timed = self.results.fixture(&cell.point.fixture).and_then(|fixture| fixture.timed.as_ref());
        if self.results.trial.quick {
            Some("The timings of a quick run decide nothing.")
        } else if !self.results.machine(&cell.machine).is_some_and(|machine| machine.optimised) {
            Some("The timings of an unoptimised build decide nothing.")
        } else if !timed.is_some_and(|timed| timed.large_enough) {
            Some("The timed slide is too small to decide anything.")
        } else {
            None
        }
    }
}
