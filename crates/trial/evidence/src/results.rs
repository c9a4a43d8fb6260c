//! The top level of `results.json`.

use serde::{Deserialize, Serialize};
use slidegate_core::{Codec, Size};
use strum::{Display, VariantArray};

use crate::{Archive, Cell, Gate, GateKind, GateStatus, Memory, Recommendation, Verdict};

/// The format version that this build writes.
pub const SCHEMA: u32 = 1;

/// Everything that one trial, or several merged shards of it, found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// The format version.
    pub schema: u32,
    /// What was run.
    pub trial: Trial,
    /// The machine that the trial ran on.
    pub environment: Environment,
    /// The other machines, when shards from several were merged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_environments: Vec<Environment>,
    /// What [`crate::recommend`] made of the measurements when they were saved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recommendations: Vec<Recommendation>,
    /// The stock of the user's slides, in a trial on their own cohort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<Archive>,
    /// What [`crate::judge`] made of the measurements when they were saved.
    #[serde(default)]
    pub verdicts: Vec<Verdict>,
    /// The slides.
    pub fixtures: Vec<FixtureRecord>,
    /// The correctness checks.
    pub gates: Vec<Gate>,
    /// The timed measurements.
    pub cells: Vec<Cell>,
    /// The baseline measured again, as a second instance, in the same rounds as its original in `cells`.
    pub noise: Vec<Cell>,
    /// What automatic selection chose for each slide.
    pub selections: Vec<Selection>,
    /// Pixels worth looking at.
    pub pictures: Vec<Picture>,
    /// The units of work that are done. A run that is started again skips them.
    pub finished: Vec<String>,
    /// The units of work that are not: left to other shards, filtered out, or cut off by the time budget.
    pub pending: Vec<String>,
}

impl Results {
    /// A trial in which nothing has been done yet.
    pub fn new(trial: Trial, environment: Environment) -> Self {
        Self {
            schema: SCHEMA,
            trial,
            environment,
            other_environments: Vec::new(),
            recommendations: Vec::new(),
            archive: None,
            verdicts: Vec::new(),
            fixtures: Vec::new(),
            gates: Vec::new(),
            cells: Vec::new(),
            noise: Vec::new(),
            selections: Vec::new(),
            pictures: Vec::new(),
            finished: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// The gates that fail the run: those that failed, and are not a peer's.
    pub fn failed_gates(&self) -> Vec<&Gate> {
        self.gates.iter().filter(|gate| gate.status == GateStatus::Failed && !gate.is_of_a_peer()).collect()
    }

    /// Whether work was done, but no slide had an oracle, so that no reader's pixels were checked.
    pub fn lacks_oracle(&self) -> bool {
        let decisive =
            |gate: &Gate| matches!(gate.kind, GateKind::Pixels | GateKind::Refusal) && gate.was_checked();
        !self.finished.is_empty()
            && !self.fixtures.iter().any(FixtureRecord::has_oracle)
            && !self.gates.iter().any(decisive)
    }

    /// Every machine.
    pub fn environments(&self) -> impl Iterator<Item = &Environment> {
        std::iter::once(&self.environment).chain(&self.other_environments)
    }

    /// The machine that a cell or gate names.
    pub fn machine(&self, name: &str) -> Option<&Environment> {
        self.environments().find(|environment| environment.machine == name)
    }

    /// The slide that a cell or gate names.
    pub fn fixture(&self, name: &str) -> Option<&FixtureRecord> {
        self.fixtures.iter().find(|fixture| fixture.name == name)
    }
}

/// The experiment, as it was run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The experiment's name, such as `svs`.
    pub name: String,
    /// The question that the experiment asks.
    pub title: String,
    /// The commands that reproduce these results, one for each run that was merged.
    pub commands: Vec<String>,
    /// A hash of the experiment, the options that change what a cell means, and the user's slides.
    /// Only equal ones merge.
    pub fingerprint: String,
    /// The seed of the generated slides and of the regions.
    pub seed: u64,
    /// A quick run uses small slides and few rounds, and gives no verdict.
    pub quick: bool,
    /// The side of a patch in pixels.
    pub patch: u32,
    /// The most memory that a contender's whole process may hold.
    pub budget: Memory,
    /// The byte budget of the tile cache, in cells that have it on.
    pub tile_cache_bytes: u64,
}

/// A machine and the software on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    /// An opaque name for the machine, which cells and gates refer to.
    pub machine: String,
    /// The day of the run, as `YYYY-MM-DD` in UTC.
    pub date: String,
    /// The version of slidegate.
    pub slidegate: String,
    /// A hash of the source code that reads and decodes slides.
    pub code: String,
    /// Whether the build was optimised. The timings of an unoptimised build give no verdict.
    pub optimised: bool,
    /// The size of the `slidegate` binary.
    pub binary_bytes: u64,
    /// The operating system and kernel.
    pub system: String,
    /// The processor's name.
    pub cpu: String,
    /// The cores that the run could use.
    pub cores: usize,
    /// The GPU, if one could be used.
    pub gpu: Option<Gpu>,
    /// Why there is no GPU.
    pub no_gpu: Option<String>,
    /// The run-time libraries and peers that were installed.
    pub libraries: Vec<Library>,
    /// What each CUDA route needs of the driver and the GPU.
    pub requirements: Vec<String>,
    /// The GPU decoders that are part of the binary. Each of the others is a package that bears its name.
    #[serde(default = "usual_decoders", skip_serializing_if = "are_usual_decoders")]
    pub built_in_decoders: Vec<String>,
}

/// What a file without the list means.
fn usual_decoders() -> Vec<String> {
    vec!["native".to_owned()]
}

fn are_usual_decoders(decoders: &[String]) -> bool {
    decoders == usual_decoders()
}

impl Environment {
    /// Adds libraries that only a worker could tell of, in place of any of the same names.
    pub fn record_libraries(&mut self, libraries: Vec<Library>) {
        self.libraries.retain(|known| libraries.iter().all(|library| library.name != known.name));
        self.libraries.extend(libraries);
    }
}

/// A GPU and its driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// The GPU's name.
    pub name: String,
    /// The GPU's memory.
    pub memory_bytes: u64,
    /// The compute capability, such as `9.0`.
    pub compute: String,
    /// The driver's version, with the CUDA version that it supports.
    pub driver: String,
}

/// An installed package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    /// The package's name on PyPI.
    pub name: String,
    /// The installed version.
    pub version: String,
    /// The installed size, or 0 if that is not known.
    pub bytes: u64,
}

/// Where a slide came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Origin {
    /// A pinned public slide.
    Public,
    /// Generated from a seed.
    Generated,
    /// Given with `--slide`.
    User,
}

/// One slide of a trial, or one cohort.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FixtureRecord {
    /// The name that cells and gates refer to.
    pub name: String,
    /// Where the slide came from.
    pub origin: Origin,
    /// What the slide is, and why it stands in for another slide, if it does.
    pub description: String,
    /// The credit and terms of a public slide.
    pub credit: Option<String>,
    /// The hash of a public or generated slide. Of a user's slide, it covers each file's size and samples of its bytes.
    pub sha256: Option<String>,
    /// A hash of the sizes and times of a user's slide's files, by which a resumed run sees that they were written to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// The format, as `slidegate info` names it; empty if the slide was refused.
    pub format: String,
    /// The codec of level 0; `None` when only OpenSlide opens the slide.
    pub codec: Option<Codec>,
    /// The reader that pixels were compared with, or `none`; and after a comma why, if it is not OpenSlide.
    pub oracle: String,
    /// The slide that was timed; `None` if this one was only checked.
    pub timed: Option<TimedSlideRecord>,
    /// The number of slides, if it is a cohort. It then has its slides' formats, joined by `+`, and their codec
    /// if they share one; and `timed` has the size of the largest and the bytes of all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slides: Option<usize>,
}

impl FixtureRecord {
    /// Whether an oracle says what the slide's pixels should be.
    pub fn has_oracle(&self) -> bool {
        self.oracle.split(',').next() != Some("none")
    }

    /// Whether `other`, a record of the same name from another run, is of the same slide.
    pub fn is_same_slide(&self, other: &Self) -> bool {
        self.origin == other.origin
            && match (&self.sha256, &other.sha256) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => self.stamp == other.stamp,
            }
    }
}

/// The slide that cells were timed on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimedSlideRecord {
    /// Whether the timed slide is a scaled copy, made by repeating the slide's own encoded tiles.
    pub scaled: bool,
    /// Whether the slide has as many tiles as the experiment asks for. Cells on a smaller one give no verdict.
    pub large_enough: bool,
    /// The size of level 0.
    pub size: Size,
    /// The size of a tile.
    pub tile: Option<Size>,
    /// The size of the slide's files.
    pub file_bytes: u64,
}

/// What automatic selection did with a slide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// The slide.
    pub fixture: String,
    /// Whether the GPU was hidden from the process.
    pub gpu_hidden: bool,
    /// The route that was chosen, with its decoder; `None` if the slide was refused.
    pub chosen: Option<String>,
    /// Each candidate that was rejected, and the reason.
    pub rejected: Vec<(String, String)>,
}

/// Pictures of one region, to be shown side by side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Picture {
    /// The slide.
    pub fixture: String,
    /// What there is to see.
    pub caption: String,
    /// Each picture's label, and its PNG file in Base64.
    pub panels: Vec<(String, String)>,
}
