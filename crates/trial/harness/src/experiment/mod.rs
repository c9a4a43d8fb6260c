//! Experiment files: what to try, on which slides, and within which limits.

mod archive;
pub(crate) mod cohort;
mod document;
pub(crate) mod models;
pub(crate) mod storage;
mod unknown_name;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use slidegate::{Codec, DecoderName, RouteName};
use slidegate_evidence::{Access, Memory, PageCache, Point, Tolerance, Workload};
use slidegate_fixtures::{Entry, catalogue};
use slidegate_libraries::PythonWorker;
use toml::Spanned;

use self::archive::ArchivePlan;
use self::cohort::{CohortPlan, LoaderPlan, kind_names};
use self::document::{Document, expect_one_of};
use self::models::{Coverage, Model, Models};
use self::storage::StoragePlan;
use crate::protocol::models::Device;

/// The format version that this build reads.
const VERSION: u32 = 1;

const BUILT_IN: [(&str, &str); 7] = [
    ("svs", include_str!("../../../../../experiments/svs.toml")),
    ("tiff", include_str!("../../../../../experiments/tiff.toml")),
    ("philips", include_str!("../../../../../experiments/philips.toml")),
    ("ndpi", include_str!("../../../../../experiments/ndpi.toml")),
    ("leica", include_str!("../../../../../experiments/leica.toml")),
    ("dicom", include_str!("../../../../../experiments/dicom.toml")),
    ("fallback", include_str!("../../../../../experiments/fallback.toml")),
];

/// The built-in experiments that are about no one format, and so have no gates of their own.
const ON_COHORTS: [(&str, &str); 3] = [
    ("cohort", include_str!("../../../../../experiments/cohort.toml")),
    ("storage", include_str!("../../../../../experiments/storage.toml")),
    ("storage-cpu", include_str!("../../../../../experiments/storage-cpu.toml")),
];

const PEERS: [&str; 6] = ["cucim-cpu", "cucim-gpu", "fastslide", "nvtiff", "tiffslide", "wsidicom"];

type Name = Spanned<String>;

/// One trial, as its TOML file describes it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Experiment {
    version: u32,
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) title: String,
    #[serde(default)]
    pub(crate) seed: u64,
    routes: Vec<Name>,
    #[serde(default)]
    peers: Vec<Name>,
    #[serde(default)]
    pub(crate) custom: Vec<Custom>,
    #[serde(default)]
    pub(crate) fixtures: Vec<FixtureChoice>,
    #[serde(default)]
    check: Vec<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) cohorts: Vec<CohortPlan>,
    #[serde(default, skip_serializing_if = "LoaderPlan::is_default")]
    pub(crate) loader: LoaderPlan,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) storage: Option<StoragePlan>,
    #[serde(default, skip_serializing_if = "ArchivePlan::is_default")]
    pub(crate) archive: ArchivePlan,
    #[serde(default)]
    pub(crate) matrix: Matrix,
    #[serde(default)]
    pub(crate) models: Models,
    #[serde(default)]
    pub(crate) budget: Budget,
    #[serde(default)]
    pub(crate) tolerances: BTreeMap<Codec, Tolerance>,
    #[serde(skip)]
    pub(crate) folder: PathBuf,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Custom {
    pub name: String,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FixtureChoice {
    pub name: Name,
    /// A generated slide to use when this public one cannot be had.
    pub stand_in: Option<Name>,
    pub tiles: Option<u64>,
    /// The slide gets only the points that a verdict needs.
    #[serde(default)]
    pub brief: bool,
    /// The slide's models run only on the most cores, where a GPU decoder gains least.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub models_on_most_cores: bool,
    #[serde(default)]
    pub models: Coverage,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Matrix {
    pub patch: u32,
    pub batch: Vec<usize>,
    /// Only warm random decoding on the most cores gets every batch size, and the other reads get the largest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub one_sweep: bool,
    pub cache: Vec<PageCache>,
    pub access: Vec<Access>,
    pub tile_cache: Vec<bool>,
    pub workloads: Vec<Workload>,
    pub tiles: u64,
    /// Rounds of warm random decoding, on which ratios are quoted.
    pub rounds: u32,
    /// Rounds of every other point, of OpenSlide and peers, and of a contender whose batch takes over `slow_seconds`.
    pub fewer_rounds: u32,
    pub round_seconds: f64,
    pub slow_seconds: f64,
    pub prefetch: usize,
    pub timeout_seconds: f64,
}

impl Default for Matrix {
    fn default() -> Self {
        Self {
            patch: 256,
            batch: vec![1, 8, 32, 128],
            one_sweep: false,
            cache: vec![PageCache::Warm, PageCache::Cold],
            access: vec![Access::Random, Access::Contiguous],
            tile_cache: vec![false, true],
            workloads: vec![Workload::Decode, Workload::Tensor, Workload::Viewer],
            tiles: 25_600,
            rounds: 5,
            fewer_rounds: 3,
            round_seconds: 0.1,
            slow_seconds: 0.25,
            prefetch: 3,
            timeout_seconds: 120.0,
        }
    }
}

impl Matrix {
    /// Whether the matrix has the point's workload, page cache, tile cache and order of reading.
    pub fn lists(&self, point: &Point) -> bool {
        self.workloads.contains(&point.workload)
            && self.cache.contains(&point.cache)
            && self.tile_cache.contains(&point.tile_cache)
            && self.access.contains(&point.access)
    }

    /// Puts the batch sizes in order, and refuses values that are out of range.
    fn check(&mut self, budget: &Budget) -> Result<()> {
        self.batch.sort_unstable();
        self.batch.dedup();
        let seconds = [self.round_seconds, self.slow_seconds, self.timeout_seconds];
        ensure!((1..=4096).contains(&self.patch), "`patch` must be from 1 to 4096");
        ensure!(
            !self.batch.is_empty() && self.batch.iter().all(|size| (1..=4096).contains(size)),
            "`batch` needs sizes from 1 to 4096"
        );
        ensure!(self.rounds > 0 && self.fewer_rounds > 0, "`rounds` and `fewer_rounds` must be at least 1");
        ensure!((1..=64).contains(&self.prefetch), "`prefetch` must be from 1 to 64");
        ensure!(self.tiles > 0, "`tiles` must be at least 1");
        ensure!(
            seconds.iter().all(|&time| time > 0.0 && time <= 86_400.0),
            "times must be above 0 seconds and at most a day"
        );
        ensure!(
            !self
                .workloads
                .iter()
                .any(|load| matches!(load, Workload::Infer | Workload::Train | Workload::Fetch)),
            "the workloads are decode, tensor, viewer and tiles; [models] has infer and train"
        );
        ensure!(
            !self.access.iter().any(|access| access.is_of_cohort()),
            "`access` may be random and contiguous; [loader] has shuffled and whole"
        );
        ensure!(
            budget.tile_cache_mb > 0 || !self.tile_cache.contains(&true),
            "`tile_cache` is on, but `tile_cache_mb` is 0"
        );
        Ok(())
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Budget {
    host_mb: u32,
    pinned_mb: u32,
    device_mb: u32,
    tile_cache_mb: u32,
}

impl Default for Budget {
    fn default() -> Self {
        Self { host_mb: 8192, pinned_mb: 2048, device_mb: 8192, tile_cache_mb: 256 }
    }
}

impl Budget {
    pub fn memory(&self) -> Memory {
        let [host, pinned, device] =
            [self.host_mb, self.pinned_mb, self.device_mb].map(|mb| Some(u64::from(mb) << 20));
        Memory { host, pinned, device }
    }

    pub fn tile_cache_bytes(&self) -> u64 {
        u64::from(self.tile_cache_mb) << 20
    }
}

fn route_spellings() -> Vec<String> {
    let spell = |route: &RouteName| match route.is_cuda() {
        true => DecoderName::ALL.iter().map(|decoder| format!("{route}/{decoder}")).collect(),
        false => vec![route.to_string()],
    };
    RouteName::ALL.iter().flat_map(spell).collect()
}

impl Experiment {
    /// A built-in experiment by name, or a TOML file by path.
    pub fn load(name_or_path: &str) -> Result<Self> {
        let built_in = || BUILT_IN.into_iter().chain(ON_COHORTS);
        if let Some((_, text)) = built_in().find(|(name, _)| name.eq_ignore_ascii_case(name_or_path)) {
            return Self::parse(text);
        }
        let path = Path::new(name_or_path);
        if !path.exists() && path.extension().is_none() {
            expect_one_of("experiment", name_or_path, &Vec::from_iter(built_in().map(|(name, _)| name)))?;
        }
        let read = || {
            let text = document::decode(&std::fs::read(path)?)?;
            let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
            let mut experiment = Self::parse(&text)?;
            let Models { infer, train, .. } = &mut experiment.models;
            infer.iter_mut().chain(train).try_for_each(|model| model.locate(&folder))?;
            anyhow::Ok(Self { folder, ..experiment })
        };
        read().with_context(|| path.display().to_string())
    }

    /// The correctness gates of one format, on every small fixture of that format, with nothing timed.
    pub fn gate(format: &str) -> Result<Self> {
        let format = format.to_lowercase();
        expect_one_of("format", &format, &BUILT_IN.map(|(name, _)| name))?;
        let mut experiment = Self::load(&format)?;
        experiment.title = format!("The correctness gates of {format}");
        experiment.check.push(Spanned::new(0..0, format));
        experiment.fixtures.clear();
        experiment.peers.clear();
        experiment.models = Models::default();
        Ok(experiment)
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            version: u32,
        }
        let document = Document::parse(text, &["cache", "access", "workloads", "models", "device"])?;
        // The version is read first, so that a newer file is refused for that and not for its new keys.
        let Version { version } = document.read()?;
        ensure!(
            version == VERSION,
            "it has format version {version}, and this slidegate reads version {VERSION}"
        );
        let mut experiment: Self = document.read()?;
        experiment.check_names(text)?;
        experiment.check_values()?;
        experiment.models.check().context("[models]")?;
        experiment.loader.check().context("[loader]")?;
        experiment.archive.check().context("[archive]")?;
        experiment.cohorts.iter().try_for_each(|cohort| cohort.check(&experiment.loader))?;
        if let Some(storage) = &experiment.storage {
            storage.check(&experiment.cohorts, &experiment.loader).context("[storage]")?;
        }
        Ok(experiment)
    }

    fn check_names(&mut self, text: &str) -> Result<()> {
        let normalise = |noun: &str, name: &mut Name, known: &[String]| {
            *name.get_mut() = name.get_ref().trim().to_lowercase();
            expect_one_of(noun, name.get_ref(), known).with_context(|| document::line(text, name.span()))
        };
        let fixtures: Vec<_> = catalogue().iter().map(|entry| entry.name.clone()).collect();
        let checkable = [fixtures.clone(), BUILT_IN.map(|(name, _)| name.to_owned()).into()].concat();
        self.routes.iter_mut().try_for_each(|name| normalise("route", name, &route_spellings()))?;
        self.peers.iter_mut().try_for_each(|name| normalise("peer", name, &PEERS.map(str::to_owned)))?;
        self.check.iter_mut().try_for_each(|name| normalise("fixture or format", name, &checkable))?;
        for kind in self.cohorts.iter_mut().flat_map(|cohort| &mut cohort.kinds) {
            normalise("generated SVS or DICOM fixture to time", &mut kind.like, &kind_names())?;
        }
        let mut named = self
            .fixtures
            .iter_mut()
            .flat_map(|choice| std::iter::once(&mut choice.name).chain(&mut choice.stand_in));
        named.try_for_each(|name| normalise("fixture", name, &fixtures))
    }

    fn check_values(&mut self) -> Result<()> {
        let plain =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        ensure!(
            plain(&self.name),
            "`name` names the output folder, so it may hold only letters, digits, - and _"
        );
        ensure!(
            self.cohorts.iter().all(|cohort| plain(&cohort.name)),
            "a cohort's `name` may hold only letters, digits, - and _"
        );
        let mut names: Vec<_> = self.routes.iter().chain(&self.peers).map(Name::get_ref).collect();
        names.extend(self.custom.iter().map(|custom| &custom.name));
        ensure!(!names.is_empty(), "there is no contender: `routes` is empty");
        names.extend(self.fixtures.iter().map(|choice| choice.name.get_ref()));
        names.extend(self.cohorts.iter().map(|cohort| &cohort.name));
        if let Some(twice) =
            names.iter().enumerate().find_map(|(at, name)| names[..at].contains(name).then_some(name))
        {
            bail!("`{twice}` is listed twice");
        }
        for Custom { name, command } in &self.custom {
            ensure!(!command.is_empty(), "the contender `{name}` has an empty `command`");
            ensure!(name.parse::<RouteName>().is_err(), "the contender `{name}` has the name of a route");
        }
        self.matrix.check(&self.budget).context("[matrix]")
    }

    /// Small slides and few points: enough to see that everything runs, and no evidence.
    pub(crate) fn make_quick(&mut self) {
        let matrix = &mut self.matrix;
        (matrix.tiles, matrix.rounds, matrix.fewer_rounds) = (matrix.tiles.min(1024), 2, 1);
        matrix.round_seconds = matrix.round_seconds.min(0.05);
        matrix.batch.truncate(3);
        matrix.cache.retain(|&cache| cache == PageCache::Warm);
        matrix.tile_cache.retain(|&on| !on);
        matrix.workloads.retain(|&workload| workload == Workload::Decode);
        self.fixtures.iter_mut().for_each(|choice| choice.tiles = None);
        if !self.cohorts.is_empty() {
            self.loader.make_quick();
            self.archive.make_quick();
            self.cohorts.iter_mut().skip(1).for_each(|cohort| cohort.models = Coverage::None);
        }
        let models = &mut self.models;
        (models.rounds, models.fewer_rounds) = (1, 1);
        models.round_seconds = models.round_seconds.min(0.15);
        models.infer.truncate(1);
        models.train.truncate(1);
        self.fixtures.iter_mut().skip(1).for_each(|choice| choice.models = Coverage::None);
    }

    /// Runs these models in place of the experiment's, if any are given. The prefix `train=` asks for training.
    pub fn choose_models(&mut self, models: &[String]) -> Result<()> {
        if models.is_empty() {
            return Ok(());
        }
        let Models { infer, train, .. } = &mut self.models;
        (*infer, *train) = Default::default();
        self.archive.models = Coverage::All;
        for text in models {
            let (list, text) = match text.strip_prefix("train=") {
                Some(text) => (&mut *train, text),
                None => (&mut *infer, &text[..]),
            };
            let mut model = Model::from(text.to_owned());
            model.locate(Path::new(""))?;
            list.push(model);
        }
        self.models.check().context("[models]")
    }

    /// Whether the experiment runs models here, on a machine that has a GPU or not.
    pub fn runs_models(&self, has_gpu: bool) -> bool {
        self.models.all().next().is_some() && (has_gpu || self.models.device == Device::Cpu)
    }

    /// Whether the experiment times the Python package's loader on cohorts.
    pub fn has_cohorts(&self) -> bool {
        !self.cohorts.is_empty()
    }

    /// Drops the experiment's own slides, for a run on the user's.
    pub(crate) fn without_fixtures(&mut self) {
        self.fixtures.clear();
        self.check.clear();
    }

    /// Turns an experiment on generated cohorts into one on the user's archive.
    pub(crate) fn for_archive(&mut self) {
        archive::TITLE.clone_into(&mut self.title);
        self.cohorts.clear();
        self.storage = None;
        self.models.round_seconds = self.archive.round_seconds;
        // Whatever kinds the archive holds, one of these reads them.
        for route in [RouteName::PinnedCpu, RouteName::OpenSlide] {
            if self.routes().all(|(listed, _)| listed != route) {
                self.routes.push(Spanned::new(0..0, route.to_string()));
            }
        }
    }

    /// The experiment's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = (RouteName, Option<DecoderName>)> {
        self.routes.iter().filter_map(|name| {
            let mut parts = name.get_ref().split('/');
            Some((parts.next()?.parse().ok()?, parts.next().and_then(|decoder| decoder.parse().ok())))
        })
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = (&str, PythonWorker)> {
        self.peers.iter().filter_map(|name| Some((name.get_ref().as_str(), name.get_ref().parse().ok()?)))
    }

    /// The fixtures that are checked and not timed.
    pub(crate) fn checked(&self) -> impl Iterator<Item = &'static Entry> {
        catalogue().iter().filter(|entry| {
            let listed = self
                .check
                .iter()
                .map(Name::get_ref)
                .any(|name| *name == entry.name || (*name == entry.group && !entry.large));
            listed && !self.fixtures.iter().any(|choice| *choice.name.get_ref() == entry.name)
        })
    }

    /// Every fixture that the experiment times or checks, without stand-ins.
    pub fn fixture_names(&self) -> Vec<String> {
        let timed = self.fixtures.iter().map(|choice| choice.name.get_ref().clone());
        timed.chain(self.checked().map(|entry| entry.name.clone())).collect()
    }
}
