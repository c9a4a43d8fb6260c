//! Which cells may be compared, how noisy their machine was, and what their ratios say.

use std::collections::BTreeMap;

use crate::stats::interval;
use crate::{
    Cell, Contender, LEAST_ROUNDS, PageCache, Point, Results, Status, Workload, log_ratios, rate, student,
};
use crate::{Pace, Speedup};

/// A difference under 5% is never taken to be beyond noise, however quiet the machine was.
const LEAST_NOISE: f64 = 1.05;

/// How often one round of the baseline against itself may exceed the noise. It is rarer for a model, since
/// any one of several model cases can accept a candidate.
fn noise_tail(workload: Workload) -> f64 {
    if workload.is_model() { 0.001 } else { 0.025 }
}

/// The squares of the log ratios of a baseline to its twin.
#[derive(Clone, Copy, Debug, Default)]
struct Scatter {
    squares: f64,
    rounds: usize,
}

impl Scatter {
    fn add(&mut self, logs: &[f64]) {
        self.squares += logs.iter().map(|log| log * log).sum::<f64>();
        self.rounds += logs.len();
    }

    /// Taken about zero, not about the mean, so that a steady bias between the two processes counts.
    fn size(self) -> f64 {
        (self.squares / self.rounds.max(1) as f64).sqrt()
    }
}

/// An index of [`Results`] that forms ratios only within one point on one machine.
#[derive(Debug)]
pub struct Analysis<'a> {
    results: &'a Results,
    cells: BTreeMap<(&'a str, &'a Point), Vec<&'a Cell>>,
    scatter: BTreeMap<(&'a str, &'a Point), Scatter>,
    pooled: BTreeMap<(&'a str, Workload, PageCache), Scatter>,
}

impl<'a> Analysis<'a> {
    /// Indexes `results`.
    pub fn new(results: &'a Results) -> Self {
        let mut this =
            Self { results, cells: BTreeMap::new(), scatter: BTreeMap::new(), pooled: BTreeMap::new() };
        for cell in &results.cells {
            this.cells.entry((&cell.machine, &cell.point)).or_default().push(cell);
        }
        for again in results.noise.iter().filter(|cell| cell.status == Status::Measured) {
            let Some(twin) = this.twin(again) else { continue };
            let (logs, point) = (log_ratios(&again.samples, &twin.samples), &again.point);
            this.scatter.entry((&again.machine, point)).or_default().add(&logs);
            this.pooled.entry((&again.machine, point.workload, point.cache)).or_default().add(&logs);
        }
        this
    }

    /// The results that it indexes.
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
    pub fn twin(&self, again: &'a Cell) -> Option<&'a Cell> {
        self.measured_beside(again, |who| *who == again.contender)
    }

    /// The fastest correct CPU contender beside `cell`, other than itself.
    pub fn best_cpu(&self, cell: &'a Cell) -> Option<&'a Cell> {
        let others = self.beside(cell).iter().filter(|other| other.contender != cell.contender);
        let rated = others.filter(|other| other.is_correct_cpu());
        let rated = rated.filter_map(|other| Some((rate(&other.samples)?.median, *other)));
        rated.max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }

    /// The ratio that noise alone could give at `cell`'s point, judged by the baseline against itself.
    ///
    /// Rounds are pooled over the machine's points with the same workload and page cache; a point that was
    /// noisier than the pool keeps its own figure. Only a model's noise speaks for a model.
    pub fn noise(&self, cell: &'a Cell) -> Option<f64> {
        let point = &cell.point;
        let pool = |wanted: &dyn Fn(Workload, PageCache) -> bool| {
            let pools = self.pooled.iter().filter(|(key, _)| key.0 == cell.machine && wanted(key.1, key.2));
            let sum = pools.fold(Scatter::default(), |sum, (_, one)| Scatter {
                squares: sum.squares + one.squares,
                rounds: sum.rounds + one.rounds,
            });
            (sum.rounds >= LEAST_ROUNDS).then_some(sum)
        };
        let pool = pool(&|workload, cache| workload == point.workload && cache == point.cache)
            .or_else(|| pool(&|workload, _| workload.is_model() == point.workload.is_model()))?;
        let own = self.scatter.get(&(cell.machine.as_str(), point)).map_or(0.0, |own| own.size());
        Some(
            (student(pool.rounds, noise_tail(point.workload)) * pool.size().max(own))
                .exp()
                .clamp(LEAST_NOISE, f64::MAX),
        )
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

    /// The smallest batch from which every one of `sweep` is faster. Its cells differ only in batch size.
    pub fn break_even(&self, sweep: &[&'a Cell]) -> Option<usize> {
        let mut sweep = sweep.to_vec();
        sweep.sort_by_key(|cell| std::cmp::Reverse(cell.point.batch));
        let faster =
            |cell: &&&'a Cell| self.speedup(cell).is_some_and(|speedup| speedup.pace == Pace::Faster);
        sweep.iter().take_while(faster).last().map(|cell| cell.point.batch)
    }

    /// Why `cell`'s timings decide nothing, if that is so.
    pub fn weakness(&self, cell: &Cell) -> Option<&'static str> {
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
