//! The correctness gates. Each gives a status and a sentence, and never passes on what it did not check.

mod check;
mod geometry;
mod pixels;
pub(crate) mod resources;
mod selection;

use slidegate::RouteName;
use slidegate_evidence::{GateKind, Results};

pub(crate) use self::check::Check;
use crate::Experiment;
use crate::cast::{Cast, Player};
use crate::oracle::{Finding, Oracles};
use crate::process::Process;
use crate::subject::Subject;

/// The two processes that select their route automatically. They are kept from slide to slide.
pub(crate) struct Examiner<'a> {
    experiment: &'a Experiment,
    automatic: Process,
    without_gpu: Process,
}

impl<'a> Examiner<'a> {
    pub fn new(cast: &Cast<'a>) -> Self {
        let [automatic, without_gpu] = [false, true].map(|hide_gpu| cast.ours(None, None, hide_gpu));
        Self { experiment: cast.experiment, automatic, without_gpu }
    }

    /// Checks that a slide which must be refused is, or records why one of the user's is.
    pub fn refusal(&mut self, subject: &Subject, results: &mut Results) {
        selection::refusal(&mut self.automatic, subject).save(
            GateKind::Refusal,
            &subject.record.name,
            None,
            results,
        );
    }

    /// Runs every gate that needs only the slide itself. Peers take part only if `with_peers`.
    pub fn examine(
        &mut self,
        subject: &Subject,
        finding: &Finding,
        oracles: &mut Oracles,
        players: Vec<&mut Player>,
        with_peers: bool,
        results: &mut Results,
    ) {
        let name = &subject.record.name;
        Check::new(finding.status, &finding.detail).save(GateKind::Oracle, name, None, results);
        results.pictures.extend(finding.picture.clone());
        let exam = pixels::Exam { subject, finding, experiment: self.experiment };
        let expected = geometry::Expected::of(subject, finding, oracles);

        let players = players.into_iter().filter(|player| with_peers || player.route.is_some());
        // Nothing here is timed, so the contenders are examined at the same time.
        let examine = |player: &mut Player| {
            let mut pictures = Vec::new();
            let checks =
                match finding.not_openslide.as_ref().filter(|_| player.route == Some(RouteName::OpenSlide)) {
                    Some(why) => [Check::skipped(why), Check::skipped(why)],
                    None => [
                        exam.run(player, with_peers, &mut pictures),
                        geometry::check(player, subject, expected.as_ref()),
                    ],
                };
            (player.contender.clone(), checks, pictures)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = players.map(|player| scope.spawn(|| examine(player))).collect();
            selection::record(&mut self.automatic, subject, false, results);
            selection::cpu_only(&mut self.without_gpu, &exam, results).save(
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
