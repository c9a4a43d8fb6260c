//! An experiment's `[[cohorts]]` and `[loader]`, and the slides and points that follow from them.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use slidegate::RouteName;
use slidegate_evidence::{Access, Point, Workload};
use slidegate_fixtures::{CohortMember, catalogue, is_cohort_fixture};
use toml::Spanned;

use super::models::{Coverage, Models};

/// No slide has fewer tiles, so that few patches of a batch meet on one, unless the largest has fewer.
const FEWEST_TILES: u64 = 400;

/// A cohort of generated slides.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CohortPlan {
    pub name: String,
    /// The cohort's slides are of each kind in turn.
    pub kinds: Vec<SlideKind>,
    #[serde(default)]
    pub models: Coverage,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SlideKind {
    /// The generated fixture whose format and encoding the slides have.
    pub like: Spanned<String>,
    pub tile: Option<u32>,
}

/// An experiment's `[loader]` table.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LoaderPlan {
    /// The numbers of slides to mix, in ascending order.
    pub slides: Vec<usize>,
    pub access: Vec<Access>,
    pub batch: usize,
    /// The scale at which whole slides are read.
    pub mpp: f64,
    /// The fewest tiles that one loader draws from.
    pub tiles: u64,
    pub rounds: u32,
    pub round_seconds: f64,
}

impl Default for LoaderPlan {
    fn default() -> Self {
        Self {
            slides: vec![1, 8, 32, 128],
            access: vec![Access::Shuffled, Access::Whole],
            batch: 128,
            mpp: 0.5,
            tiles: 25_600,
            rounds: 3,
            round_seconds: 0.5,
        }
    }
}

impl LoaderPlan {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&mut self) -> Result<()> {
        self.slides.sort_unstable();
        self.slides.dedup();
        self.access.sort_unstable();
        self.access.dedup();
        ensure!(
            !self.slides.is_empty() && self.slides.iter().all(|count| (1..=4096).contains(count)),
            "`slides` needs numbers from 1 to 4096"
        );
        ensure!(self.access.iter().all(|access| access.is_of_cohort()), "`access` may be shuffled and whole");
        ensure!((1..=4096).contains(&self.batch), "`batch` must be from 1 to 4096");
        ensure!((0.25..=2.0).contains(&self.mpp), "`mpp` must be from 0.25 to 2");
        ensure!((16..=1 << 20).contains(&self.tiles), "`tiles` must be from 16 to 1048576");
        ensure!(self.rounds > 0, "`rounds` must be at least 1");
        ensure!(
            self.round_seconds > 0.0 && self.round_seconds <= 10.0,
            "`round_seconds` must be above 0 and at most 10"
        );
        Ok(())
    }

    /// Few small slides, small batches and short rounds.
    pub fn make_quick(&mut self) {
        self.slides.truncate(2);
        self.batch = self.batch.min(16);
        self.tiles = self.tiles.min(1024);
        self.rounds = self.rounds.min(2);
        self.round_seconds = self.round_seconds.min(0.1);
    }

    /// The loader alone, on one warm local slide. Whole slides are resampled to a model's input.
    pub fn point(&self, cohort: &str, access: Access, threads: usize) -> Point {
        let workload = if access == Access::Whole { Workload::Tensor } else { Workload::Decode };
        Point { access, ..Point::new(cohort, workload, self.batch, threads) }
    }

    pub fn most_slides(&self) -> usize {
        self.slides[self.slides.len() - 1]
    }
}

impl SlideKind {
    pub fn cuda_route(&self) -> RouteName {
        let is_dicom =
            catalogue().iter().any(|entry| entry.name == *self.like.get_ref() && entry.group == "dicom");
        if is_dicom { RouteName::DicomCuda } else { RouteName::TiffCuda }
    }
}

/// The fixtures that a kind of slide can be like.
pub(crate) fn kind_names() -> Vec<String> {
    catalogue().iter().map(|entry| entry.name.clone()).filter(|name| is_cohort_fixture(name)).collect()
}

impl CohortPlan {
    pub fn check(&self, loader: &LoaderPlan) -> Result<()> {
        let (name, kinds) = (&self.name, self.kinds.len());
        ensure!(kinds > 0, "the cohort `{name}` has no `kinds`");
        for side in self.kinds.iter().filter_map(|kind| kind.tile) {
            ensure!(
                (64..=1024).contains(&side) && side.is_multiple_of(16),
                "a `tile` of the cohort `{name}` is {side}, and must be a multiple of 16 from 64 to 1024"
            );
        }
        for count in &loader.slides {
            ensure!(
                *count == 1 || count.is_multiple_of(kinds),
                "the cohort `{name}` has {kinds} kinds of slide, which {count} slides cannot hold in equal numbers"
            );
        }
        Ok(())
    }

    /// The cohort's slides. A count of slides takes the first so many, and those hold at least `loader.tiles` between them.
    /// The first of each kind holds that many alone.
    pub fn members(&self, loader: &LoaderPlan) -> Vec<CohortMember> {
        let mut members = Vec::new();
        for (index, kind) in (0..loader.most_slides().max(self.kinds.len())).zip(self.kinds.iter().cycle()) {
            let is_read_alone = index < self.kinds.len();
            let fewest_mixed = loader.slides.iter().copied().find(|&count| count > index);
            let sharers = fewest_mixed.filter(|_| !is_read_alone).unwrap_or(1);
            let tiles = loader.tiles.div_ceil(sharers as u64).max(FEWEST_TILES.min(loader.tiles));
            members.push(CohortMember { fixture: kind.like.get_ref().clone(), tile: kind.tile, tiles });
        }
        members
    }

    /// The slides of each loader at a point. One slide at a time means one of each kind in turn.
    pub fn groups(&self, point: &Point) -> Vec<Vec<usize>> {
        match point.slides {
            1 => (0..self.kinds.len()).map(|slide| vec![slide]).collect(),
            count => vec![(0..count).collect()],
        }
    }

    /// The points of each unit. Those of one unit share their rounds, so that their rates can be paired.
    pub fn units(&self, loader: &LoaderPlan, models: &Models, threads: &[usize]) -> Vec<Vec<Point>> {
        let mut units = Vec::new();
        for &threads in threads {
            for &access in &loader.access {
                let counts = if access == Access::Shuffled { &loader.slides[..] } else { &[1] };
                let point = |&slides| Point { slides, ..loader.point(&self.name, access, threads) };
                units.push(counts.iter().map(point).collect());
            }
        }
        for point in models.points(self.models, &[models.least_threads.clamp(1, threads[0])]) {
            let (fixture, slides) = (self.name.clone(), loader.most_slides());
            units.push(vec![Point { fixture, access: Access::Shuffled, slides, ..point }]);
        }
        units
    }
}

#[test]
fn every_number_of_slides_has_the_same_kinds_and_enough_tiles() {
    let experiment = crate::Experiment::load("cohort").unwrap();
    let loader = &experiment.loader;
    for cohort in &experiment.cohorts {
        let members = cohort.members(loader);
        assert_eq!(members.len(), 128);
        for point in cohort.units(loader, &experiment.models, &[16, 4]).concat() {
            let groups = cohort.groups(&point);
            let mut of_kind = vec![0; cohort.kinds.len()];
            groups.iter().flatten().for_each(|slide| of_kind[slide % cohort.kinds.len()] += 1);
            assert!(of_kind.iter().all(|&count| count > 0 && count == of_kind[0]), "{point:?}");
            for group in groups {
                assert_eq!(group.len(), point.slides);
                // Each slide gives the same number of patches, so the smallest decides how often two meet.
                let smallest = group.iter().map(|&slide| members[slide].tiles).min().unwrap();
                assert!(smallest * group.len() as u64 >= loader.tiles, "{point:?}");
            }
        }
    }
}
