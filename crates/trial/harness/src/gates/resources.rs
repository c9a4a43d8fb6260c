//! The gates on traffic, allocation and memory. They share an untimed pass over the slide that was timed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use slidegate::{Size, Stats};
use slidegate_evidence::{Access, BusTraffic, GateKind, Memory, Results};

use super::check::Check;
use crate::launcher::ContenderProcess;
use crate::process::Process;
use crate::protocol::{Answer, Copies, Open, Read};
use crate::tissue_map::TissueMap;
use crate::{Experiment, derive_seed, memory};

pub(crate) struct ResourcePass<'a> {
    pub experiment: &'a Experiment,
    pub fixture: &'a str,
    pub threads: usize,
    pub slide: &'a std::path::Path,
    pub tissue: &'a TissueMap,
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / f64::from(1 << 20))
}

pub(crate) fn memory_check(peak: Memory, budget: Memory) -> Check {
    let kinds = [
        ("host", peak.host, budget.host),
        ("pinned", peak.pinned, budget.pinned),
        ("device", peak.device, budget.device),
    ];
    let words = kinds.map(|(kind, used, most)| match used.zip(most) {
        Some((used, most)) => format!("{kind} {} of {}", megabytes(used), megabytes(most)),
        None => format!("{kind} memory could not be measured"),
    });
    let over = kinds.iter().any(|(_, used, most)| used.zip(*most).is_some_and(|(used, most)| used > most));
    match over || kinds.iter().all(|kind| kind.1.is_some()) {
        true => Check::judged(!over, words.join(", ")),
        false => Check::skipped(words.join(", ")),
    }
}

fn traffic_check(stats: Stats, copies: Copies) -> Check {
    let Copies { host_to_device: up, device_to_host: down } = copies;
    let traffic = BusTraffic {
        tiles: stats.tiles.total(),
        ledger: stats.bytes,
        host_to_device: up,
        device_to_host: down,
    };
    let seen = format!("CUPTI saw {up} bytes go up and {down} come down for {} tiles", traffic.tiles);
    let check = if stats.tiles.hybrid > 0 {
        Check::skipped(format!("{seen}; the limits are for GPU decoding, and the CPU did part of this"))
    } else if stats.tiles.cpu > 0 {
        // Decoded pixels must go up, so what is checked is that the ledger tells the truth.
        let honest = up.abs_diff(stats.bytes.host_to_device) <= up / 100 && down <= traffic.download_limit();
        Check::judged(
            honest,
            format!("{seen}, decoded on the CPU; the ledger has {} going up", stats.bytes.host_to_device),
        )
    } else {
        // An engine that reads mapped host memory makes no copy, so the ledger's figure is held to the limit too.
        let (most_up, most_down) = (traffic.upload_limit(), traffic.download_limit());
        let held = up > 0 && up.max(stats.bytes.host_to_device) <= most_up && down <= most_down;
        Check::judged(held, format!("{seen}; the limits are {most_up} and {most_down}"))
    };
    Check { traffic: Some(traffic), ..check }
}

impl ResourcePass<'_> {
    fn read(&self, purpose: &str, size: Size, batch: usize, batches: usize) -> Read {
        let seed = derive_seed(self.experiment.seed, format!("{}/{purpose}/{batch}", self.fixture));
        let regions = self.tissue.regions(Access::Random, size, batch * batches, seed);
        Read { prefetch: batches, ..Read::plain(regions, batch) }
    }

    fn largest(&self, purpose: &str, batches: usize) -> Read {
        let matrix = &self.experiment.matrix;
        self.read(
            purpose,
            Size::new(matrix.patch, matrix.patch),
            matrix.batch[matrix.batch.len() - 1],
            batches,
        )
    }

    /// Watches the process during the largest batches, since device memory has no record of its own peak.
    fn memory(&self, process: &mut Process, batches: usize) -> Answer<Check> {
        let (Some(id), done) = (process.id(), AtomicBool::new(false)) else {
            return Ok(Check::skipped("its process is gone"));
        };
        memory::reset_peak(id);
        let watch = || {
            let mut peak = memory::sample(id);
            while !done.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(5));
                peak = memory::larger(peak, memory::sample(id));
            }
            peak
        };
        std::thread::scope(|scope| {
            let watcher = scope.spawn(watch);
            let read = process.read(&self.largest("memory", batches)).map(drop);
            done.store(true, Ordering::Relaxed);
            read.map(|()| memory_check(watcher.join().unwrap_or_default(), self.experiment.budget.memory()))
        })
    }

    /// The pass on memory was the warm-up. Smaller batches of other shapes, then the largest again, must allocate nothing.
    fn allocation(&self, process: &mut Process) -> Answer<Check> {
        let (matrix, mut counts) = (&self.experiment.matrix, Vec::new());
        let shapes =
            [Size::new(matrix.patch / 2 + 1, matrix.patch), Size::new(matrix.patch, matrix.patch / 3 + 1)];
        let mixed = matrix
            .batch
            .iter()
            .take(3)
            .zip(shapes.iter().cycle())
            .map(|(&batch, &size)| self.read("mixed", size, batch, 1));
        for read in std::iter::once(self.read("first", Size::new(1, 1), 1, 1))
            .chain(mixed)
            .chain([self.largest("again", 1)])
        {
            counts.push(process.read(&read)?.0.allocations);
        }
        Ok(match (counts[0], counts[counts.len() - 1]) {
            (Some(before), Some(after)) => {
                let detail = format!(
                    "{} allocations in {} reads of mixed shapes, after {before} in warm-up",
                    after.saturating_sub(before),
                    counts.len() - 1
                );
                Check::judged(after == before, detail)
            }
            _ => Check::skipped("it does not count its allocations"),
        })
    }

    fn traffic(&self, process: &mut Process) -> Answer<Check> {
        let (done, _) = process.read(&Read { trace: true, ..self.largest("traffic", 1) })?;
        Ok(match done.stats.zip(done.copies) {
            Some((stats, Ok(copies))) => traffic_check(stats, copies),
            Some((_, Err(why))) => Check::skipped(why),
            None => Check::skipped("it cannot trace its copies"),
        })
    }

    pub fn run(&self, reader: &mut ContenderProcess, results: &mut Results) {
        let (process, contender) = (&mut reader.process, Some(&reader.contender));
        let opened = process.open(&Open::plain(self.slide, self.threads));
        let on_device = opened
            .as_ref()
            .map_or(reader.route.is_some_and(|route| route.is_cuda()), |opened| opened.output == "device");
        let mut gate = |kind, check: &mut dyn FnMut() -> Answer<Check>| {
            // A contender that cannot open the slide has that on record already, in its pixel gate and its cells.
            let check = opened.as_ref().map_or_else(
                |failure| Check::skipped(&failure.error),
                |_| check().unwrap_or_else(Check::from),
            );
            check.save(kind, self.fixture, contender, results);
        };
        gate(GateKind::Memory, &mut || {
            self.memory(process, if on_device { self.experiment.matrix.prefetch } else { 1 })
        });
        if on_device {
            gate(GateKind::Allocation, &mut || self.allocation(process));
            gate(GateKind::Traffic, &mut || self.traffic(process));
        }
    }
}
