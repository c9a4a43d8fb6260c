//! The one Python process that runs every model for every contender, and what each adds to its memory.
//!
//! Importing PyTorch and warming a model take longer than timing a contender does, so they are done once.
//! `workers/slidegate_workers/model_worker.py` is the other side of these messages.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use slidegate::Region;
use slidegate_evidence::{Library, Memory, Workload};

use super::plan::Device;
use crate::memory;
use crate::process::Process;
use crate::protocol::{Answer, Open, Request, Trouble};

/// Asks for a model to be made ready, and for its outputs on the oracle's pixels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Prepare {
    pub workload: Workload,
    pub model: String,
    pub device: Device,
    pub seed: u64,
    pub batch: usize,
    pub size: u32,
    /// The experiment's peers, some of which must be imported before PyTorch is.
    pub peers: Vec<String>,
    pub regions: Vec<Region>,
    /// Holds the oracle's RGB8 pixels of `regions`.
    pub pixels: PathBuf,
}

#[derive(Deserialize)]
struct Prepared {
    libraries: Vec<Library>,
}

/// Asks for one timed round, after a warm-up if the contender has had none on this model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Feed {
    pub route: String,
    pub decoder: Option<String>,
    /// It is the baseline's second instance.
    pub repeat: bool,
    /// Orders the regions, in the same way for every contender.
    pub seed: u64,
    pub seconds: f64,
    pub prefetch: usize,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Fed {
    pub patches: u64,
    pub wall_s: f64,
    pub cpu_s: f64,
    pub setting: Option<String>,
    /// How many of the model's input samples were 0, 1, 2... levels from the oracle's.
    pub errors: Vec<u64>,
    pub lost_patches: u64,
    /// The furthest that a patch's output was from the model's output for the oracle's pixels, as a share of
    /// the usual distance between two patches' outputs; or why there is no such figure.
    pub drift: Option<Result<f64, String>>,
    /// The child processes that read for it.
    pub helpers: Vec<u32>,
}

pub(super) struct Host {
    process: Process,
    /// Bytes of host, pinned and device memory that the process has gained in each contender's rounds, on
    /// each number of cores.
    growth: HashMap<(String, Option<String>, bool, usize), [i64; 3]>,
}

impl Host {
    pub fn new(process: Process) -> Self {
        Self { process, growth: HashMap::new() }
    }

    pub fn is_running(&self) -> bool {
        self.process.id().is_some()
    }

    /// The room for the oracle's pixels. They stay there when the process is lost.
    pub fn pixels(&mut self, len: usize) -> Answer<&mut [u8]> {
        self.process.pixels(len)
    }

    /// Confines the process to its cores. It says at once if PyTorch or the package is missing.
    pub fn open(&mut self, open: &Open) -> Answer<()> {
        if !self.is_running() {
            self.growth.clear();
        }
        self.process.open(open).map(drop).map_err(|trouble| self.blameless(trouble))
    }

    /// What goes wrong while no contender is at work is none's fault. If it ended the process, another try may work.
    fn blameless(&self, trouble: Trouble) -> Trouble {
        if !trouble.unavailable && !self.is_running() {
            self.process.spoil(&format!("the model could not be made ready: {}", trouble.error));
        }
        Trouble::unavailable(trouble.error)
    }

    /// Gives the versions of PyTorch and timm.
    pub fn prepare(&mut self, prepare: Prepare) -> Answer<Vec<Library>> {
        let pixels = self.process.ready(1);
        let prepared =
            pixels.and_then(|pixels| self.process.ask(&Request::Prepare(Prepare { pixels, ..prepare })));
        prepared.map(|prepared: Prepared| prepared.libraries).map_err(|trouble| self.blameless(trouble))
    }

    /// Runs a round. The memory is what the contender has added to a process that held the model already.
    pub fn feed(&mut self, feed: &Feed, threads: usize) -> Answer<(Fed, Memory)> {
        let id = self.process.id().ok_or_else(|| Trouble::failed("the models' process is gone"))?;
        let before = memory::current(id).kinds();
        let fed: Answer<Fed> = self.process.ask(&Request::Feed(feed.clone()));
        let after = memory::current(id).kinds();
        let growth =
            self.growth.entry((feed.route.clone(), feed.decoder.clone(), feed.repeat, threads)).or_default();
        let [host, pinned, device] = [0, 1, 2].map(|kind| {
            growth[kind] += after[kind].1? as i64 - before[kind].1? as i64;
            Some(growth[kind].max(0) as u64)
        });
        let fed = fed?;
        let helpers: u64 = fed.helpers.iter().filter_map(|&helper| memory::private(helper)).sum();
        Ok((fed, Memory { host: host.map(|own| own + helpers), pinned, device }))
    }
}
