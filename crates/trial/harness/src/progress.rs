//! How far a run has come, and how long the rest will take.

use std::collections::HashMap;
use std::time::Duration;

use crate::units::Task;

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// Units done in this invocation; or while stock is taken, the slides or kinds.
    pub done: usize,
    /// How many there are to do.
    pub total: usize,
    /// The unit that is starting.
    pub unit: &'a str,
    /// An estimate of the time that the rest of `total` takes.
    pub left: Option<Duration>,
}

/// Units that take about as long as each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum UnitKind {
    Gates,
    Slide,
    Cohort,
    Model,
}

impl UnitKind {
    fn of(task: &Task) -> Self {
        match task {
            Task::Gates | Task::Resources => Self::Gates,
            Task::Time(point) if point.workload.is_model() => Self::Model,
            Task::Time(_) => Self::Slide,
            Task::Cohort(points) if points[0].workload.is_model() => Self::Model,
            Task::Cohort(_) => Self::Cohort,
        }
    }

    /// How long a unit of this kind is taken to last, until the first has been timed.
    fn guess(self) -> Duration {
        Duration::from_secs(match self {
            Self::Gates | Self::Slide => 2,
            Self::Cohort => 8,
            Self::Model => 15,
        })
    }
}

#[derive(Default)]
struct UnitTimes {
    planned: u32,
    done: u32,
    spent: Duration,
}

/// Takes each unit that is left to last as long as those of its kind have.
pub(crate) struct Forecast(HashMap<UnitKind, UnitTimes>);

impl Forecast {
    pub fn new<'a>(tasks: impl Iterator<Item = &'a Task>) -> Self {
        let mut kinds = HashMap::<_, UnitTimes>::new();
        tasks.for_each(|task| kinds.entry(UnitKind::of(task)).or_default().planned += 1);
        Self(kinds)
    }

    pub fn record(&mut self, task: &Task, took: Duration) {
        let times = self.0.entry(UnitKind::of(task)).or_default();
        times.done += 1;
        times.spent += took;
    }

    pub fn left(&self) -> Duration {
        let left = |(kind, times): (&UnitKind, &UnitTimes)| {
            times.spent.checked_div(times.done).unwrap_or(kind.guess())
                * times.planned.saturating_sub(times.done)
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
