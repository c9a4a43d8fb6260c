//! How far a run has come, and how long the rest will take.

use std::collections::HashMap;
use std::time::Duration;

use crate::units::Task;

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// Units done in this invocation; or while it takes stock, the slides or kinds.
    pub done: usize,
    /// How many it means to do.
    pub total: usize,
    /// The unit that is starting.
    pub unit: &'a str,
    /// An estimate of the time that the rest of `total` takes.
    pub left: Option<Duration>,
}

/// Units that take about as long as each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sort {
    Gates,
    Slide,
    Cohort,
    Model,
}

impl Sort {
    fn of(task: &Task) -> Self {
        match task {
            Task::Gates | Task::Resources => Self::Gates,
            Task::Time(point) if point.workload.is_model() => Self::Model,
            Task::Time(_) => Self::Slide,
            Task::Cohort(points) if points[0].workload.is_model() => Self::Model,
            Task::Cohort(_) => Self::Cohort,
        }
    }

    /// What one is taken to last until the first has been timed.
    fn guess(self) -> Duration {
        Duration::from_secs(match self {
            Self::Gates | Self::Slide => 2,
            Self::Cohort => 8,
            Self::Model => 15,
        })
    }
}

#[derive(Default)]
struct Tally {
    planned: u32,
    done: u32,
    spent: Duration,
}

/// Takes each unit that is left to last as long as those of its sort have.
pub(crate) struct Forecast(HashMap<Sort, Tally>);

impl Forecast {
    pub fn new<'a>(tasks: impl Iterator<Item = &'a Task>) -> Self {
        let mut sorts = HashMap::<_, Tally>::new();
        tasks.for_each(|task| sorts.entry(Sort::of(task)).or_default().planned += 1);
        Self(sorts)
    }

    pub fn record(&mut self, task: &Task, took: Duration) {
        let tally = self.0.entry(Sort::of(task)).or_default();
        tally.done += 1;
        tally.spent += took;
    }

    pub fn left(&self) -> Duration {
        let left = |(sort, tally): (&Sort, &Tally)| {
            tally.spent.checked_div(tally.done).unwrap_or(sort.guess())
                * tally.planned.saturating_sub(tally.done)
        };
        self.0.iter().map(left).sum()
    }
}

#[test]
fn the_time_left_follows_the_units_that_are_done() {
    let tasks = [Task::Gates, Task::Gates, Task::Gates, Task::Gates];
    let mut forecast = Forecast::new(tasks.iter());
    forecast.record(&tasks[0], Duration::from_secs(10));
    assert_eq!(forecast.left(), Duration::from_secs(30));
    forecast.record(&tasks[1], Duration::from_secs(2));
    assert_eq!(forecast.left(), Duration::from_secs(12));
}
