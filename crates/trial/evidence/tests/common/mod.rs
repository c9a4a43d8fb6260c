//! Synthetic results with a known truth, for tests of verdicts and reports.
#![allow(dead_code)]

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate_core::{Codec, DecodedBy, Ledger, Size, Stages};
use slidegate_evidence::*;

pub const MACHINE: &str = "m1";
pub const GB: u64 = 1_000_000_000;

pub fn contender(name: &str, role: Role) -> Contender {
    let (route, decoder) =
        name.split_once('/').map_or((name, None), |(route, decoder)| (route, Some(decoder)));
    Contender { route: route.into(), decoder: decoder.map(Into::into), role }
}

pub fn cuda() -> Contender {
    contender("tiff-cuda/nvimgcodec", Role::Candidate)
}

pub fn pinned() -> Contender {
    contender("pinned-cpu", Role::Baseline)
}

pub fn openslide() -> Contender {
    contender("openslide", Role::Baseline)
}

pub fn point(fixture: &str, workload: Workload, batch: usize) -> Point {
    Point::new(fixture, workload, batch, 16)
}

pub fn model(fixture: &str, name: &str, threads: usize) -> Point {
    Point { model: Some(name.into()), threads, ..point(fixture, Workload::Infer, 128) }
}

pub fn fidelity(largest: u8) -> Fidelity {
    let histogram = (0..=largest).map(|error| (error, (50_000_000 / (1 + u64::from(error)).pow(5)).max(1)));
    let tolerance = Tolerance { largest: 5, nearly_all: 3 };
    Fidelity { tolerance, histogram: histogram.collect(), patches: 256, lost_patches: 0 }
}

/// A simulated machine. Each sample has log-normal noise of `sigma`, and each round drifts for everyone.
pub struct SimulatedTrial {
    pub results: Results,
    pub sigma: f64,
    pub rounds: u32,
    random: ChaCha8Rng,
}

impl SimulatedTrial {
    pub fn new(seed: u64, sigma: f64, rounds: u32) -> Self {
        let trial = Trial {
            name: "svs".into(),
            title: "Should Aperio SVS slides be decoded on the GPU?".into(),
            commands: vec!["slidegate trial svs".into()],
            fingerprint: "f1".into(),
            patch: 256,
            budget: Memory { host: Some(4 * GB), pinned: Some(GB), device: Some(4 * GB) },
            ..Trial::default()
        };
        let driver = "580.1 (CUDA 13.0)".into();
        let environment = Environment {
            machine: MACHINE.into(),
            date: "2026-01-02".into(),
            slidegate: "0.1.0".into(),
            code: "c0de".into(),
            optimised: true,
            binary_bytes: 9_000_000,
            system: "Linux 6.8".into(),
            cpu: "Simulated CPU".into(),
            cores: 16,
            gpu: Some(Gpu {
                name: "Simulated GPU".into(),
                memory_bytes: 80 * GB,
                compute: "9.0".into(),
                driver,
            }),
            no_gpu: None,
            libraries: vec![Library {
                name: "nvidia-nvimgcodec-cu13".into(),
                version: "0.9".into(),
                bytes: GB / 25,
            }],
            built_in_decoders: vec!["native".into()],
            requirements: vec!["tiff-cuda needs a CUDA 12 driver".into()],
        };
        Self {
            results: Results::new(trial, environment),
            sigma,
            rounds,
            random: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    pub fn normal(&mut self) -> f64 {
        let (a, b): (f64, f64) = (self.random.random(), self.random.random());
        (-2.0 * (1.0 - a).ln()).sqrt() * (std::f64::consts::TAU * b).cos()
    }

    pub fn gate(&mut self, kind: GateKind, fixture: &str, contender: Option<Contender>) -> &mut Gate {
        let ledger = Ledger { compressed: 23_000_000, host_to_device: 23_100_000, ..Ledger::default() };
        let traffic = BusTraffic { tiles: 1000, ledger, host_to_device: 24_000_000, device_to_host: 4000 };
        let largest = u8::from(contender.as_ref().is_some_and(|contender| contender.role == Role::Candidate));
        self.results.gates.push(Gate {
            kind,
            fixture: fixture.into(),
            contender,
            machine: MACHINE.into(),
            status: GateStatus::Passed,
            detail: "as expected".into(),
            fidelity: (kind == GateKind::Pixels).then(|| fidelity(largest)),
            traffic: (kind == GateKind::Traffic).then_some(traffic),
        });
        self.results.gates.last_mut().unwrap()
    }

    /// Adds a public slide that is only checked, and passes its gates.
    pub fn checked(&mut self, name: &str, codec: Codec) {
        self.results.fixtures.push(FixtureRecord {
            slides: None,
            name: name.into(),
            origin: Origin::Public,
            description: "A slide that exists only in this test".into(),
            credit: Some("Nobody, CC0".into()),
            sha256: Some("ab".repeat(32)),
            stamp: None,
            format: "aperio".into(),
            codec: Some(codec),
            oracle: "openslide".into(),
            timed: None,
        });
        self.gate(GateKind::Oracle, name, None);
        self.gate(GateKind::CpuOnly, name, None);
        for contender in [pinned(), cuda()] {
            self.gate(GateKind::Pixels, name, Some(contender.clone()));
            self.gate(GateKind::Geometry, name, Some(contender));
        }
        self.results.selections.push(Selection {
            fixture: name.into(),
            gpu_hidden: true,
            chosen: Some("pinned-cpu".into()),
            rejected: vec![(cuda().to_string(), "no CUDA driver".into())],
        });
    }

    /// Adds a timed slide with all that a verdict needs but a model. Decoding wins from batch 32.
    pub fn slide(&mut self, name: &str, codec: Codec) {
        self.checked(name, codec);
        let (size, tile) = (Size::new(38_400, 38_400), Some(Size::new(240, 240)));
        self.results.fixtures.last_mut().unwrap().timed =
            Some(TimedSlideRecord { scaled: true, large_enough: true, size, tile, file_bytes: GB / 2 });
        self.gate(GateKind::Traffic, name, Some(cuda()));
        for (batch, gpu) in [(1, 2000.0), (8, 8000.0), (32, 16_000.0), (128, 24_000.0)] {
            self.measure(
                &point(name, Workload::Decode, batch),
                &[(pinned(), 8000.0), (openslide(), 2500.0), (cuda(), gpu)],
            );
        }
        let mut viewer = self.cell(&point(name, Workload::Viewer, 1), pinned(), 200.0, &[1.0]);
        let read_ms = (1..=100).map(f64::from).collect();
        viewer.viewer = Some(ViewerTimings {
            viewport: Size::new(1920, 1080),
            read_ms,
            png_ms: vec![31.0],
            jpeg_ms: vec![9.0],
        });
        self.results.cells.push(viewer);
    }

    /// Measures contenders with these true rates in shared rounds, and the first one again for noise.
    pub fn measure(&mut self, point: &Point, rates: &[(Contender, f64)]) {
        let drift: Vec<_> = (0..self.rounds).map(|_| (self.sigma * self.normal()).exp()).collect();
        for (contender, rate) in rates {
            let cell = self.cell(point, contender.clone(), *rate, &drift);
            self.results.cells.push(cell);
        }
        let again = self.cell(point, rates[0].0.clone(), rates[0].1, &drift);
        self.results.noise.push(again);
    }

    fn cell(&mut self, point: &Point, contender: Contender, speed: f64, drift: &[f64]) -> Cell {
        // A faster contender reads more patches in a round, as in a real trial.
        let patches = (speed / 4.0) as u64 + 1;
        let samples = (0..).zip(drift).map(|(round, drift)| {
            let wall_s = patches as f64 / speed * drift * (self.sigma * self.normal()).exp();
            Sample { round, patches, wall_s, cpu_s: wall_s * 3.3 }
        });
        let samples: Vec<_> = samples.collect();
        let (total, gpu) = (patches * drift.len() as u64, contender.role == Role::Candidate);
        let (compressed, pixels, tiles) = (total * 92_000, total * 196_608, total * 4);
        let ours = contender.role != Role::Peer;
        let (host, host_to_device) = if gpu { (0, compressed) } else { (pixels, pixels) };
        let seconds: f64 = samples.iter().map(|sample| sample.cpu_s).sum();
        let [plan, read, decode, compose, transfer] =
            [0.01, 0.1, 0.7, 0.09, 0.1].map(|share| share * seconds);
        Cell {
            point: point.clone(),
            contender,
            machine: MACHINE.into(),
            status: Status::Measured,
            reason: None,
            patches_per_s: rate(&samples),
            samples,
            bytes: ours.then_some(Ledger { compressed, host, host_to_device, device_to_host: 0 }),
            stages: ours.then_some(Stages { plan, read, decode, compose, transfer }),
            tiles: ours.then_some(DecodedBy {
                gpu: if gpu { tiles } else { 0 },
                hybrid: 0,
                cpu: if gpu { 0 } else { tiles },
            }),
            cache_hits_misses: point.tile_cache.then_some((tiles, tiles * 3)),
            output: Some(if gpu { "device" } else { "host" }.into()),
            setting: None,
            memory: Some(Memory { host: Some(GB), pinned: Some(GB / 10), device: Some(2 * GB) }),
            fidelity: Some(fidelity(u8::from(gpu))),
            resident: Some(1.0),
            traffic: None,
            viewer: None,
        }
    }
}

/// One JPEG slide `a`, on which the candidate feeds a model `speedup` times as fast as the CPU.
pub fn trial(speedup: f64) -> SimulatedTrial {
    let mut simulated = SimulatedTrial::new(1, 0.01, 5);
    simulated.slide("a", Codec::Jpeg);
    simulated.measure(
        &model("a", "resnet50", 16),
        &[(pinned(), 5000.0), (openslide(), 2000.0), (cuda(), 5000.0 * speedup)],
    );
    simulated
}

/// Turns a run into one on a machine without a GPU.
pub fn remove_gpu(results: &mut Results, reason: &str) {
    (results.environment.gpu, results.environment.no_gpu) = (None, Some(reason.into()));
    for cell in results.cells.iter_mut().filter(|cell| cell.output.as_deref() == Some("device")) {
        (cell.status, cell.reason, cell.samples) = (Status::Unavailable, Some(reason.into()), Vec::new());
        (cell.patches_per_s, cell.bytes, cell.stages, cell.tiles) = (None, None, None, None);
        (cell.memory, cell.fidelity, cell.output) = (None, None, None);
    }
    for gate in results.gates.iter_mut().filter(|gate| gate.contender == Some(cuda())) {
        (gate.status, gate.detail, gate.fidelity, gate.traffic) =
            (GateStatus::Skipped, reason.into(), None, None);
    }
}

/// Moves a run to another machine.
pub fn move_to(results: &mut Results, machine: &str) {
    results.environment.machine = machine.into();
    results.cells.iter_mut().chain(&mut results.noise).for_each(|cell| cell.machine = machine.into());
    results.gates.iter_mut().for_each(|gate| gate.machine = machine.into());
}
