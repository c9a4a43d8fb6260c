//! Cuts a trial into units of work, which are what is saved, resumed, filtered and sharded.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use slidegate_evidence::{Access, PageCache, Point, Storage, Workload};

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
    /// Its name, made of words that a filter can pick out.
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

/// The tasks of a timed slide, less its models, most telling first. `threads` is in descending order.
///
/// The most cores get the whole matrix. Fewer cores, and the other workloads, get warm random reads.
/// With `one_sweep`, all but warm random decoding on the most cores get only the largest batch.
/// A `brief` slide gets only what a verdict needs: those reads at the least and largest batch, and the viewer.
pub(crate) fn timed_tasks(matrix: &Matrix, threads: &[usize], brief: bool) -> Vec<Task> {
    let mut tasks = vec![Task::Gates];
    let mut add = |workload, cache, tile_cache, access, batches: &[usize], threads| {
        let wanted = matrix.workloads.contains(&workload) && matrix.cache.contains(&cache);
        if wanted && matrix.tile_cache.contains(&tile_cache) && matrix.access.contains(&access) {
            let point = |&batch| Point {
                fixture: String::new(),
                workload,
                model: None,
                cache,
                tile_cache,
                access,
                slides: 1,
                storage: Storage::Local,
                latency_ms: 0,
                batch,
                threads,
            };
            tasks.extend(batches.iter().map(point).map(Task::Time));
        }
    };
    let (both, batches, most) = ([Access::Random, Access::Contiguous], &matrix.batch[..], threads[0]);
    both.into_iter().for_each(|access| add(Workload::Decode, PageCache::Warm, false, access, batches, most));
    add(Workload::Tensor, PageCache::Warm, false, Access::Random, batches, most);
    add(Workload::Viewer, PageCache::Warm, false, Access::Random, &[1], most);
    threads[1..]
        .iter()
        .for_each(|&fewer| add(Workload::Decode, PageCache::Warm, false, Access::Random, batches, fewer));
    both.into_iter().for_each(|access| add(Workload::Decode, PageCache::Warm, true, access, batches, most));
    both.into_iter().for_each(|access| add(Workload::Decode, PageCache::Cold, false, access, batches, most));
    // As many tiles as the largest batch of random patches touches.
    add(Workload::Tiles, PageCache::Warm, false, Access::Random, &[4 * batches[batches.len() - 1]], most);
    let ends = [batches[0], batches[batches.len() - 1]];
    let needed = |point: &Point| {
        let read = point.workload == Workload::Decode && point.is_plain() && ends.contains(&point.batch);
        read || point.workload == Workload::Viewer
    };
    let is_swept = |point: &Point| {
        let is_headline = point.workload == Workload::Decode && point.is_plain() && point.threads == most;
        !matrix.one_sweep || is_headline || point.batch >= ends[1] || point.workload == Workload::Viewer
    };
    tasks.retain(|task| match task {
        Task::Time(point) => is_swept(point) && (!brief || needed(point)),
        _ => true,
    });
    tasks.push(Task::Resources);
    tasks
}

/// `filters` in the words of `units`, so that they can be saved with the command.
///
/// A slide's file name becomes the name that its units have. A word that no unit has goes to `tell`.
pub(crate) fn settle_filters(
    filters: &[String],
    units: &[String],
    slides: &[UserSlide],
    tell: &mut impl FnMut(&str),
) -> Vec<String> {
    let mut settled = Vec::new();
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
        settled.push(words.join(","));
    }
    settled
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
