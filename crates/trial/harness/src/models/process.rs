//! The one Python process that runs every model for every contender, and what each adds to its memory.
//!
//! Importing PyTorch and warming a model take longer than timing a contender does, so they are done once.

use std::collections::HashMap;

use slidegate_evidence::{Library, Memory};

use crate::memory;
use crate::process::Process;
use crate::protocol::models::{Fed, Feed, Prepare, Prepared};
use crate::protocol::{Answer, Failure, Open, Request};

/// One contender on one number of cores, which has a reader of its own in the process.
#[derive(PartialEq, Eq, Hash)]
struct ReaderKey {
    route: String,
    decoder: Option<String>,
    repeat: bool,
    threads: usize,
}

pub(super) struct ModelProcess {
    process: Process,
    /// Bytes of host, pinned and device memory that the process has gained in each contender's rounds, on
    /// each number of cores.
    growth: HashMap<ReaderKey, [i64; 3]>,
}

impl ModelProcess {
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

    /// Confines the process to its cores. The worker says at once if PyTorch or the package is missing.
    pub fn open(&mut self, open: &Open) -> Answer<()> {
        if !self.is_running() {
            self.growth.clear();
        }
        self.process.open(open).map(drop).map_err(|failure| self.as_unavailable(failure))
    }

    /// What goes wrong while no contender is at work is no contender's fault. If the failure ended the process, another try may work.
    fn as_unavailable(&self, failure: Failure) -> Failure {
        if !failure.unavailable && !self.is_running() {
            self.process
                .record_system_failure(&format!("the model could not be made ready: {}", failure.error));
        }
        Failure::unavailable(failure.error)
    }

    /// Gives the versions of PyTorch and timm.
    pub fn prepare(&mut self, prepare: Prepare) -> Answer<Vec<Library>> {
        let pixels = self.process.ready(1);
        let prepared =
            pixels.and_then(|pixels| self.process.ask(&Request::Prepare(Prepare { pixels, ..prepare })));
        prepared.map(|prepared: Prepared| prepared.libraries).map_err(|failure| self.as_unavailable(failure))
    }

    /// Runs a round. The memory is what the contender has added to a process that held the model already.
    pub fn feed(&mut self, feed: &Feed, threads: usize) -> Answer<(Fed, Memory)> {
        let id = self.process.id().ok_or_else(|| Failure::failed("the models' process is gone"))?;
        let before = memory::current(id).kinds();
        let fed: Answer<Fed> = self.process.ask(&Request::Feed(feed.clone()));
        let after = memory::current(id).kinds();
        let key = ReaderKey {
            route: feed.route.clone(),
            decoder: feed.decoder.clone(),
            repeat: feed.repeat,
            threads,
        };
        let growth = self.growth.entry(key).or_default();
        let [host, pinned, device] = [0, 1, 2].map(|kind| {
            growth[kind] += after[kind].1? as i64 - before[kind].1? as i64;
            Some(growth[kind].max(0) as u64)
        });
        let fed = fed?;
        let helpers: u64 = fed.helpers.iter().filter_map(|&helper| memory::private(helper)).sum();
        Ok((fed, Memory { host: host.map(|own| own + helpers), pinned, device }))
    }
}
