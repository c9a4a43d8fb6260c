//! Which models an experiment runs, on which slides and cores.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use slidegate_evidence::{Point, Workload};

use crate::protocol::models::Device;

/// An experiment's `[models]` table.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Models {
    pub infer: Vec<Model>,
    pub train: Vec<Model>,
    pub batch: usize,
    /// The regions of a slide that rounds draw from.
    pub patches: usize,
    pub least_threads: usize,
    pub rounds: u32,
    /// Rounds of OpenSlide and the peers.
    pub fewer_rounds: u32,
    pub round_seconds: f64,
    pub device: Device,
}

impl Default for Models {
    fn default() -> Self {
        Self {
            infer: Vec::new(),
            train: Vec::new(),
            batch: 128,
            patches: 2048,
            least_threads: 4,
            rounds: 5,
            fewer_rounds: 3,
            round_seconds: 0.4,
            device: Device::Cuda,
        }
    }
}

/// The models that run on one slide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Coverage {
    All,
    #[default]
    First,
    None,
}

/// A timm name, `FILE.py:NAME` or `MODULE:NAME`. It is saved as its [`Self::name`].
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct Model(pub String);

impl From<String> for Model {
    fn from(text: String) -> Self {
        Self(text.trim().to_owned())
    }
}

impl From<Model> for String {
    fn from(model: Model) -> Self {
        model.name().to_owned()
    }
}

impl Model {
    /// The model's name in units and results, which leaves out folders, since reports are shared.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// Finds the model's file, if it has one, from `folder`.
    pub fn locate(&mut self, folder: &Path) -> Result<()> {
        let (file, attribute) = self.0.rsplit_once(':').unwrap_or((&self.0, ""));
        if file.ends_with(".py") {
            ensure!(!attribute.is_empty(), "name what to run in the model's file, as in `{file}:model`");
            let path = std::path::absolute(folder.join(file))?;
            ensure!(path.is_file(), "the model's file {} does not exist", path.display());
            self.0 = format!("{}:{attribute}", path.display());
        }
        Ok(())
    }
}

impl Models {
    pub fn all(&self) -> impl Iterator<Item = (Workload, &Model)> {
        let infer = self.infer.iter().map(|model| (Workload::Infer, model));
        infer.chain(self.train.iter().map(|model| (Workload::Train, model)))
    }

    /// The models that run on a slide with this coverage.
    pub fn covered(&self, coverage: Coverage) -> impl Iterator<Item = (Workload, &Model)> {
        self.all().take(match coverage {
            Coverage::All => usize::MAX,
            Coverage::First => 1,
            Coverage::None => 0,
        })
    }

    /// The model that runs at a point.
    pub fn at(&self, point: &Point) -> Option<&Model> {
        let is_asked = |(workload, model): &(Workload, &Model)| {
            *workload == point.workload && point.model.as_deref() == Some(model.name())
        };
        self.all().find(is_asked).map(|(_, model)| model)
    }

    pub fn check(&self) -> Result<()> {
        let mut names: Vec<_> = self.all().map(|(workload, model)| (workload, model.name())).collect();
        names.sort_unstable();
        ensure!(names.iter().all(|name| !name.1.is_empty()), "a model's name is empty");
        ensure!(names.windows(2).all(|pair| pair[0] != pair[1]), "two models have the same name");
        ensure!((2..=4096).contains(&self.batch), "`batch` must be from 2 to 4096");
        ensure!(
            (1..=16_384).contains(&self.patches) && self.patches.is_multiple_of(self.batch),
            "`patches` must be a multiple of `batch`, and at most 16384"
        );
        ensure!(self.rounds > 0 && self.fewer_rounds > 0, "`rounds` and `fewer_rounds` must be at least 1");
        ensure!(
            self.round_seconds > 0.0 && self.round_seconds <= 60.0,
            "`round_seconds` must be above 0 and at most 60"
        );
        Ok(())
    }

    /// The core counts that models run on. `threads` is in descending order, and the first always counts. So
    /// does the least, since a GPU decoder is worth most where cores are few.
    fn threads(&self, threads: &[usize]) -> Vec<usize> {
        let mut counts: Vec<_> =
            threads.iter().copied().filter(|&count| count > self.least_threads).collect();
        counts.push(self.least_threads.clamp(1, threads[0]));
        counts
    }

    /// The points of one slide, with the fixture left empty.
    pub fn points(&self, coverage: Coverage, threads: &[usize]) -> Vec<Point> {
        let mut points = Vec::new();
        for threads in self.threads(threads) {
            for (workload, model) in self.covered(coverage) {
                let model = Some(model.name().to_owned());
                points.push(Point { model, ..Point::new("", workload, self.batch, threads) });
            }
        }
        points
    }
}
