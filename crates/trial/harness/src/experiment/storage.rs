//! An experiment's `[storage]` table, and the points that follow from it.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use slidegate::RouteName;
use slidegate_evidence::{PageCache, Point, Storage};

use super::cohort::{CohortPlan, LoaderPlan};

const MOST_LATENCY_MS: u32 = 1000;

/// With this table, an experiment's cohorts are read from each of its sources, and no longer by number of slides.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoragePlan {
    pub sources: Vec<SourcePlan>,
    /// The cores that readers get, unless `--threads` is given.
    #[serde(default = "all_cores")]
    cores: Vec<Cores>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourcePlan {
    pub storage: Storage,
    #[serde(default)]
    pub latency_ms: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged, expecting = "`cores` holds numbers, or \"all\"")]
enum Cores {
    Count(usize),
    Word(All),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum All {
    All,
}

fn all_cores() -> Vec<Cores> {
    vec![Cores::Word(All::All)]
}

impl StoragePlan {
    pub fn check(&self, cohorts: &[CohortPlan], loader: &LoaderPlan) -> Result<()> {
        ensure!(!cohorts.is_empty(), "there is no cohort to read: add one to [[cohorts]]");
        ensure!(loader.slides.len() == 1, "it takes one number in `slides` of [loader]");
        ensure!(
            cohorts
                .iter()
                .flat_map(|cohort| &cohort.kinds)
                .all(|kind| kind.cuda_route() == RouteName::TiffCuda),
            "its cohorts may hold only SVS slides"
        );
        ensure!(!self.sources.is_empty(), "`sources` is empty");
        ensure!(
            !self.cores.is_empty() && !self.cores.contains(&Cores::Count(0)),
            "`cores` needs numbers above 0, or \"all\""
        );
        for (index, source) in self.sources.iter().enumerate() {
            let SourcePlan { storage, latency_ms } = *source;
            ensure!(!self.sources[..index].contains(source), "{storage} at {latency_ms} ms is listed twice");
            ensure!(storage != Storage::Local || latency_ms == 0, "`local` takes no `latency_ms`");
            ensure!(latency_ms <= MOST_LATENCY_MS, "`latency_ms` must be at most {MOST_LATENCY_MS}");
        }
        Ok(())
    }

    /// The core counts on a machine that has `available`, from the fewest.
    pub fn cores(&self, available: usize) -> Vec<usize> {
        let count = |cores: &Cores| match cores {
            Cores::Count(count) => available.min(*count),
            Cores::Word(_) => available,
        };
        let mut counts: Vec<_> = self.cores.iter().map(count).collect();
        counts.sort_unstable();
        counts.dedup();
        counts
    }

    /// The points of each unit, which differ only in their source.
    pub fn units(&self, cohort: &CohortPlan, loader: &LoaderPlan, threads: &[usize]) -> Vec<Vec<Point>> {
        let mut units = Vec::new();
        for &threads in threads {
            for &access in &loader.access {
                let point = |&SourcePlan { storage, latency_ms }| Point {
                    cache: if storage == Storage::Local { PageCache::Warm } else { PageCache::Cold },
                    slides: loader.most_slides(),
                    storage,
                    latency_ms,
                    ..loader.point(&cohort.name, access, threads)
                };
                units.push(self.sources.iter().map(point).collect());
            }
        }
        units
    }
}

#[test]
fn the_built_in_experiment_has_every_source_on_four_cores_and_on_all() {
    let experiment = crate::Experiment::load("storage").unwrap();
    let plan = experiment.storage.as_ref().unwrap();
    assert_eq!([16, 4, 2].map(|available| plan.cores(available)), [vec![4, 16], vec![4], vec![2]]);
    let units = plan.units(&experiment.cohorts[0], &experiment.loader, &[4, 16]);
    let sources = [(Storage::Local, 0), (Storage::Mounted, 2), (Storage::Http, 30), (Storage::S3, 30)];
    assert_eq!(units.len(), 4);
    for points in units {
        assert_eq!(Vec::from_iter(points.iter().map(|point| (point.storage, point.latency_ms))), sources);
    }
}
