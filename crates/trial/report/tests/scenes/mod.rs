//! Whole synthetic trials, shaped like the project's experiments.
#![allow(dead_code)]

#[path = "../../../evidence/tests/common/mod.rs"]
mod simulated;

pub use simulated::*;
use slidegate_core::Codec;
use slidegate_evidence::*;

/// A PNG of one pixel.
const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

pub fn peer() -> Contender {
    contender("gpu-peer", Role::Peer)
}

/// The whole matrix on `timed` slides, with `checked` more that are not timed.
///
/// The peer is a little off at every batch size, and at 128 returns zeros at 55,000 patches a second.
pub fn matrix(seed: u64, sigma: f64, rounds: u32, timed: usize, checked: usize) -> SimulatedTrial {
    let mut simulated = SimulatedTrial::new(seed, sigma, rounds);
    let codecs = [Codec::Jpeg, Codec::Jpeg2000, Codec::Htj2k, Codec::Lzw];
    for index in 0..timed {
        let name = format!("timed-slide-{index}.svs");
        simulated.slide(&name, codecs[index % 3]);
        let decoded = |cell: &Cell| cell.point.fixture == name && cell.point.workload == Workload::Decode;
        simulated.results.cells.retain(|cell| !decoded(cell));
        simulated.results.noise.retain(|cell| !decoded(cell));
        for (batch, gpu, other) in [(1, 2e3, 3e3), (8, 8e3, 4e3), (32, 16e3, 5e3), (128, 24e3, 55e3)] {
            let plain = point(&name, Workload::Decode, batch);
            for point in [
                Point { cache: PageCache::Cold, ..plain.clone() },
                Point { access: Access::Contiguous, ..plain.clone() },
                Point { tile_cache: true, ..plain.clone() },
                Point { threads: 4, ..plain.clone() },
                Point { workload: Workload::Tensor, ..plain.clone() },
                plain,
            ] {
                let share = point.threads as f64 / 16.0;
                let gpu = gpu / [1.0, 6.0, 2.0][index % 3];
                simulated.measure(
                    &point,
                    &[(pinned(), 8e3 * share), (openslide(), 2.5e3 * share), (cuda(), gpu), (peer(), other)],
                );
            }
        }
        let gate = simulated.gate(GateKind::Pixels, &name, Some(peer()));
        (gate.status, gate.detail, gate.fidelity) =
            (GateStatus::Failed, "off by 28".into(), Some(fidelity(28)));
    }
    for cell in simulated.results.cells.iter_mut().filter(|cell| cell.contender == peer()) {
        let lost_patches = if cell.point.batch == 128 { 64 } else { 0 };
        let reason = if lost_patches > 0 { "64 patches are all zero" } else { "off by up to 28" };
        (cell.status, cell.reason, cell.output) =
            (Status::WrongPixels, Some(reason.into()), Some("device".into()));
        cell.fidelity = Some(Fidelity { lost_patches, ..fidelity(28) });
    }
    for index in 0..checked {
        simulated.checked(&format!("checked-slide-{index}"), codecs[index % 4]);
        simulated.results.fixtures.last_mut().unwrap().format =
            ["aperio", "philips", "generic-tiff"][index % 3].into();
    }
    let panels = ["Oracle", "Ours", "Difference"].map(|label| (label.to_owned(), PIXEL.to_owned())).into();
    simulated.results.pictures.push(Picture {
        fixture: "a-slide".into(),
        caption: "Side by side.".into(),
        panels,
    });
    simulated
}

/// Adds the model cells that decide a trial.
pub fn add_models(simulated: &mut SimulatedTrial) {
    let timed = simulated.results.fixtures.iter().filter(|fixture| fixture.timed.is_some());
    for (index, name) in timed.map(|fixture| fixture.name.clone()).collect::<Vec<_>>().iter().enumerate() {
        for (model_name, ceiling) in [("resnet50", 13_300.0_f64), ("vit-l", 3400.0)] {
            let gpu = ceiling.min(if index % 3 == 1 { 2000.0 } else { 12_000.0 });
            let rates = [
                (pinned(), ceiling.min(6000.0)),
                (cuda(), gpu),
                (contender(DATALOADER, Role::Peer), 1500.0),
                (contender(CEILING, Role::Peer), ceiling),
            ];
            simulated.measure(&model(name, model_name, 16), &rates);
            simulated.results.cells.last_mut().unwrap().output = Some("device".into());
        }
    }
}
