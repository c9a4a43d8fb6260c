//! Which rates have changed by more than chance would give among so many cells.
//!
//! A cell is tested by itself, and each contender's cells on a slide are tested together, which finds a
//! small loss that runs through them all. The chance of a false alarm is shared out over all these tests.

use slidegate_evidence::{
    Analysis, Cell, LEAST_ROUNDS, Role, Status, log_rates, log_ratios, quantile, rate, student,
};

use crate::text::{count, group};
use crate::view::describe;

/// The chance that noise between rounds makes any test of a comparison report a loss.
const FALSE_ALARM: f64 = 0.01;

/// Separate runs drift in ways that no one run can measure, so a smaller change is never reported.
const LEAST_CHANGE: f64 = 1.10;

/// One cell in both runs, as the logarithms of its rates or of its ratios to a baseline.
pub struct RatePair<'a> {
    cell: &'a Cell,
    /// The baseline that the rates are divided by.
    against: Option<&'a Cell>,
    old: Vec<f64>,
    new: Vec<f64>,
    noise: f64,
}

/// A change beyond noise.
pub struct RateChange {
    pub role: Role,
    pub ratio: f64,
    pub what: String,
}

impl<'a> RatePair<'a> {
    /// `None` if there are too few rounds, or on different hardware, no baseline to form a ratio with.
    pub fn new(runs: [&Analysis<'a>; 2], cells: [&'a Cell; 2], same_hardware: bool) -> Option<Self> {
        let (against, [old, new]) = if same_hardware {
            (None, cells.map(|cell| log_rates(&cell.samples)))
        } else {
            let baselines = baselines(runs, cells)?;
            (Some(baselines[0]), [0, 1].map(|run| log_ratios(&cells[run].samples, &baselines[run].samples)))
        };
        let noise =
            [0, 1].into_iter().filter_map(|run| runs[run].noise(cells[run])).fold(LEAST_CHANGE, f64::max);
        (old.len().min(new.len()) >= LEAST_ROUNDS).then_some(Self {
            cell: cells[1],
            against,
            old,
            new,
            noise: noise.ln(),
        })
    }

    fn shift(&self) -> f64 {
        mean(&self.new) - mean(&self.old)
    }

    /// Student's test for two samples.
    fn has_changed(&self, tail: f64) -> bool {
        let (a, b) = (self.old.len(), self.new.len());
        let variance = (squares(&self.old) + squares(&self.new)) / (a + b - 2) as f64;
        let error = (variance * (1.0 / a as f64 + 1.0 / b as f64)).sqrt();
        self.shift().abs() > self.noise && self.shift().abs() > student(a + b - 2, tail) * error
    }

    fn change(&self, shift: f64, case: &str) -> RateChange {
        let (who, slide) = (&self.cell.contender, &self.cell.point.fixture);
        let against =
            self.against.map_or(String::new(), |baseline| format!(" relative to {}", baseline.contender));
        RateChange { role: who.role, ratio: shift.exp(), what: format!("{who}{against} on {slide} ({case})") }
    }
}

/// The fastest baseline of the old run that both measured. A baseline is itself held only to a slower one.
fn baselines<'a>(runs: [&Analysis<'a>; 2], cells: [&'a Cell; 2]) -> Option<[&'a Cell; 2]> {
    let speed = |cell: &Cell| rate(&cell.samples).map_or(0.0, |rate| rate.median);
    let measured = |run: usize| {
        let beside = runs[run].beside(cells[run]).iter().copied();
        beside.filter(|cell| cell.contender.role == Role::Baseline && cell.status == Status::Measured)
    };
    let fit = |old: &&Cell| cells[0].contender.role != Role::Baseline || speed(old) < speed(cells[0]);
    let both = measured(0)
        .filter(fit)
        .filter_map(|old| Some([old, measured(1).find(|new| new.contender == old.contender)?]));
    both.max_by(|a, b| speed(a[0]).total_cmp(&speed(b[0])))
}

pub fn changes(pairs: &[RatePair]) -> Vec<RateChange> {
    let series = group(pairs, |pair| {
        let (point, against) = (&pair.cell.point, pair.against.map(|baseline| &baseline.contender));
        (&pair.cell.contender, &pair.cell.machine, &point.fixture, point.workload, against)
    });
    let mut changes = Vec::new();
    for ((.., workload, _), members) in &series {
        let shifts: Vec<_> = members.iter().map(|pair| pair.shift()).collect();
        let noises: Vec<_> = members.iter().map(|pair| pair.noise).collect();
        let (cells, shift) = (shifts.len(), mean(&shifts));
        let error = (squares(&shifts) / (cells * (cells - 1)) as f64).sqrt();
        let together = cells >= LEAST_ROUNDS
            && quantile(&noises, 0.5).is_some_and(|noise| shift.abs() > noise)
            && shift.abs() > student(cells - 1, FALSE_ALARM / 2.0 / series.len() as f64) * error;
        if together {
            changes.push(members[0].change(shift, &format!("{workload}, over {}", count(cells, "cell"))));
        }
        // A cell that moved with the rest of its series has been reported already.
        let apart = members
            .iter()
            .filter(|pair| !together || (pair.shift() - shift).abs() > pair.noise + shift.abs() / 2.0);
        let changed = apart.filter(|pair| pair.has_changed(FALSE_ALARM / 2.0 / pairs.len() as f64));
        changes.extend(changed.map(|pair| pair.change(pair.shift(), &describe(&pair.cell.point))));
    }
    changes.sort_by(|a, b| b.ratio.ln().abs().total_cmp(&a.ratio.ln().abs()));
    changes
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn squares(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}
