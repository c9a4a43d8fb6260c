//! The correctness gates. Each gives a status and a sentence, and never passes on what it did not check.

mod check;
mod geometry;
mod pixels;
pub(crate) mod resources;
mod selection;

use slidegate_evidence::{GateKind, Results};

pub(crate) use self::check::Check;
use crate::Experiment;
use crate::inspected_slide::InspectedSlide;
use crate::launcher::{ContenderProcess, Launcher, WorkerOptions};
use crate::oracle::{OracleCheck, Oracles};
use crate::process::Process;

/// The two processes that select their route automatically. They are kept from slide to slide.
pub(crate) struct GateRunner<'a> {
    experiment: &'a Experiment,
    automatic: Process,
    without_gpu: Process,
}

impl<'a> GateRunner<'a> {
    pub fn new(launcher: &Launcher<'a>) -> Self {
        let (automatic, without_gpu) = (launcher.ours(WorkerOptions::default()), launcher.without_gpu());
        Self { experiment: launcher.experiment, automatic, without_gpu }
    }

    /// Checks that a slide which must be refused is, or records why one of the user's is.
    pub fn refusal(&mut self, inspected: &InspectedSlide, results: &mut Results) {
        selection::refusal(&mut self.automatic, inspected).save(
            GateKind::Refusal,
            &inspected.record.name,
            None,
            results,
        );
    }

    /// Runs every gate that needs only the slide itself. Peers take part only if `with_peers`.
    pub fn run_gates(
        &mut self,
        inspected: &InspectedSlide,
        oracle_check: &OracleCheck,
        oracles: &mut Oracles,
        readers: Vec<&mut ContenderProcess>,
        with_peers: bool,
        results: &mut Results,
    ) {
        let name = &inspected.record.name;
        Check::new(oracle_check.status, &oracle_check.detail).save(GateKind::Oracle, name, None, results);
        results.pictures.extend(oracle_check.picture.clone());
        let gate = pixels::PixelGate { inspected, oracle_check, experiment: self.experiment };
        let expected = geometry::ExpectedGeometry::of(inspected, oracle_check, oracles);

        let readers = readers.into_iter().filter(|reader| with_peers || reader.route.is_some());
        // Nothing here is timed, so the contenders are examined at the same time.
        let run_gates = |reader: &mut ContenderProcess| {
            let mut pictures = Vec::new();
            let checks = match oracle_check.excuse(reader.route) {
                Some(why) => [Check::skipped(why), Check::skipped(why)],
                None => [
                    gate.run(reader, with_peers, &mut pictures),
                    geometry::check(reader, inspected, expected.as_ref()),
                ],
            };
            (reader.contender.clone(), checks, pictures)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = readers.map(|reader| scope.spawn(|| run_gates(reader))).collect();
            selection::record(&mut self.automatic, inspected, false, results);
            selection::cpu_only(&mut self.without_gpu, &gate, results).save(
                GateKind::CpuOnly,
                name,
                None,
                results,
            );
            for thread in threads {
                let (contender, checks, pictures) =
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                results.pictures.extend(pictures);
                for (check, kind) in checks.into_iter().zip([GateKind::Pixels, GateKind::Geometry]) {
                    check.save(kind, name, Some(&contender), results);
                }
            }
        });
    }
}
