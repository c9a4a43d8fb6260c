//! Cuts a trial into units of work, which are what is saved, resumed, filtered and sharded.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use slidegate_evidence::{Access, PageCache, Point, Workload};

use crate::experiment::Matrix;
use crate::user_slides::UserSlide;

#[derive(Clone, Debug)]
pub(crate) enum Task {
    Gates,
    /// Every contender at one point. The point's fixture is filled in when the slide is known.
    Time(Point),
    /// The traffic, allocation and memory gates.
    Resources,
    /// Every contender on a cohort, at points that differ only in their number of slides.
    Cohort(Vec<Point>),
}

impl Task {
    /// The unit's name, made of words that a filter can pick out.
    pub fn name(&self, slide: &str) -> String {
        match self {
            Self::Gates => format!("{slide}/gates"),
            Self::Resources => format!("{slide}/resources"),
            Self::Cohort(points) if points[0].model.is_some() => Self::Time(points[0].clone()).name(slide),
            Self::Cohort(points) => {
                format!("{slide}/loader/{}/threads-{}", points[0].access, points[0].threads)
            }
            Self::Time(Point { workload, model: Some(model), threads, .. }) => {
                format!("{slide}/models/{workload}/{model}/threads-{threads}")
            }
            Self::Time(Point { workload, cache, access, tile_cache, batch, threads, .. }) => {
                let tile_cache = if *tile_cache { "tile-cache" } else { "no-tile-cache" };
                format!("{slide}/{workload}/{cache}/{access}/{tile_cache}/batch-{batch}/threads-{threads}")
            }
        }
    }
}

/// The tasks of a timed slide, less its models, with those that a verdict rests on first. `threads` is in descending order.
///
/// The most cores get the whole matrix. Fewer cores, and the other workloads, get warm random reads.
/// With `one_sweep`, all but warm random decoding on the most cores get only the largest batch.
/// A `brief` slide gets only what a verdict needs: those reads at the least and largest batch, and the viewer.
pub(crate) fn timed_tasks(matrix: &Matrix, threads: &[usize], brief: bool) -> Vec<Task> {
    let (least, largest) = (matrix.batch[0], matrix.batch[matrix.batch.len() - 1]);
    let most_threads = threads[0];
    let headline = |workload, batch| Point::new("", workload, batch, most_threads);
    let sweep = |like: Point| matrix.batch.iter().map(move |&batch| Point { batch, ..like.clone() });
    let decode = |access| Point { access, ..headline(Workload::Decode, largest) };
    let orders = [Access::Random, Access::Contiguous];

    let mut points = Vec::new();
    for access in orders {
        points.extend(sweep(decode(access)));
    }
    points.extend(sweep(headline(Workload::Tensor, largest)));
    points.push(headline(Workload::Viewer, 1));
    for &fewer in &threads[1..] {
        points.extend(sweep(Point { threads: fewer, ..decode(Access::Random) }));
    }
    for access in orders {
        points.extend(sweep(Point { tile_cache: true, ..decode(access) }));
    }
    for access in orders {
        points.extend(sweep(Point { cache: PageCache::Cold, ..decode(access) }));
    }

    let mut tasks = vec![Task::Gates];
    for point in points {
        let is_viewer = point.workload == Workload::Viewer;
        let is_plain_decode = point.workload == Workload::Decode && point.is_plain();
        let is_headline = is_plain_decode && point.threads == most_threads;
        let is_swept = !matrix.one_sweep || is_headline || is_viewer || point.batch >= largest;
        let verdict_needs_it = is_viewer || (is_plain_decode && [least, largest].contains(&point.batch));
        if matrix.lists(&point) && is_swept && (!brief || verdict_needs_it) {
            tasks.push(Task::Time(point));
        }
    }
    tasks.push(Task::Resources);
    // As many tiles as the largest batch of random patches touches. It ends the peers, so it follows all their units.
    let tiles = headline(Workload::Tiles, 4 * largest);
    tasks.extend((matrix.lists(&tiles) && !brief).then_some(Task::Time(tiles)));
    tasks
}

/// `filters` in the words of `units`, so that they can be saved with the command.
///
/// A slide's file name becomes the name that its units have. A word that no unit has goes to `tell`.
pub(crate) fn normalise_filters(
    filters: &[String],
    units: &[String],
    slides: &[UserSlide],
    tell: &mut impl FnMut(&str),
) -> Vec<String> {
    let mut normalised = Vec::new();
    for filter in filters {
        let mut words = Vec::new();
        for word in filter.split(',').map(str::trim) {
            let before = words.len();
            if units.iter().any(|unit| passes(unit, &[word.to_owned()])) {
                words.push(word);
            } else {
                let named = slides.iter().filter(|slide| slide.file_name.eq_ignore_ascii_case(word));
                words.extend(named.map(|slide| slide.name.as_str()));
            }
            if words.len() == before {
                tell(&format!("--only: no unit has the word `{word}`"));
            }
        }
        normalised.push(words.join(","));
    }
    normalised
}

/// Whether a unit passes `filters`: each must match, and each is a list of words of which one will do.
pub(crate) fn passes(name: &str, filters: &[String]) -> bool {
    filters.iter().all(|filter| {
        filter.split(',').any(|word| name.split('/').any(|part| part.eq_ignore_ascii_case(word.trim())))
    })
}

/// One of several parts of a trial, written `I/N` and counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Which part.
    pub index: usize,
    /// How many parts there are.
    pub count: usize,
}

impl Shard {
    /// Shards take unbroken stretches, so that each prepares as few slides as it can.
    pub(crate) fn holds(self, position: usize, total: usize) -> bool {
        position as u128 * self.count as u128 / total as u128 + 1 == self.index as u128
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        let (index, count) = numbers.context("a shard is written I/N, such as 2/4")?;
        ensure!((1..=count).contains(&index), "shards count from 1 to {count}");
        Ok(Self { index, count })
    }
}
