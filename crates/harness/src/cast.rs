//! Who takes part in a trial, and how each is started.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use slidegate::{DecoderName, RouteName};
use slidegate_evidence::{Contender, Role};
use slidegate_libraries::PythonWorker;

use crate::Experiment;
use crate::process::{Launcher, Process};
use crate::subject::Subject;

/// nvJPEG2000 is bound by launch queues, of which the driver makes eight by default. Every contender
/// that may decode on the GPU gets more. The others do not, since each queue slows the driver's start.
const MORE_QUEUES: (&str, &str) = ("CUDA_DEVICE_MAX_CONNECTIONS", "32");

fn with_more_queues(mut command: Command) -> Command {
    command.envs([MORE_QUEUES]);
    command
}

/// A contender, and its process.
pub(crate) struct Player {
    pub contender: Contender,
    /// Set when it is one of our routes.
    pub route: Option<RouteName>,
    pub decoder: Option<DecoderName>,
    pub process: Process,
}

impl Player {
    /// Whether gates apply: a route is not held to a slide that it declares that it does not read.
    pub fn is_meant_for(&self, subject: &Subject) -> bool {
        let declaration = match self.route {
            Some(RouteName::TiffCuda) => slidegate_route_tiff_cuda::DECLARATION,
            Some(RouteName::DicomCuda) => slidegate_route_dicom_cuda::DECLARATION,
            Some(RouteName::PinnedCpu) => return subject.container.is_some(),
            _ => return true,
        };
        subject
            .container
            .as_ref()
            .is_some_and(|container| declaration.admit(container.family, subject.record.codec).is_ok())
    }
}

/// Starts processes for one run.
pub(crate) struct Cast<'a> {
    pub experiment: &'a Experiment,
    pub binary: &'a Path,
}

impl Cast<'_> {
    fn process(&self, launcher: Launcher) -> Process {
        Process::new(launcher, Duration::from_secs_f64(self.experiment.matrix.timeout_seconds))
    }

    /// A worker of our own. With no route, it selects automatically.
    pub fn ours(&self, route: Option<RouteName>, decoder: Option<DecoderName>, hide_gpu: bool) -> Process {
        let binary = self.binary.to_owned();
        let launch = move || {
            let mut command = Command::new(&binary);
            command.arg("worker").args(route.map(|route| format!("--route={route}")));
            command.args(decoder.map(|decoder| format!("--decoder={decoder}")));
            command.envs(route.is_some_and(RouteName::is_cuda).then_some(MORE_QUEUES));
            command.envs(hide_gpu.then_some(("CUDA_VISIBLE_DEVICES", "")));
            Ok(command)
        };
        self.process(Arc::new(launch))
    }

    pub fn python(&self, worker: PythonWorker) -> Process {
        self.process(Arc::new(move || worker.command().map(with_more_queues)))
    }

    pub fn route(&self, route: RouteName, decoder: Option<DecoderName>) -> Player {
        let role = if route.is_cuda() { Role::Candidate } else { Role::Baseline };
        let contender =
            Contender { route: route.to_string(), decoder: decoder.map(|decoder| decoder.to_string()), role };
        Player { contender, route: Some(route), decoder, process: self.ours(Some(route), decoder, false) }
    }

    /// Every contender of the experiment.
    pub fn players(&self) -> Vec<Player> {
        let peer = |name: &str, process| {
            let contender = Contender { route: name.to_owned(), decoder: None, role: Role::Peer };
            Player { contender, route: None, decoder: None, process }
        };
        let custom = self.experiment.custom.iter().map(|custom| {
            let (words, folder) = (custom.command.clone(), self.experiment.folder.clone());
            let launch = move || {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).current_dir(&folder);
                Ok(with_more_queues(command))
            };
            peer(&custom.name, self.process(Arc::new(launch)))
        });
        let routes = self.experiment.routes().map(|(route, decoder)| self.route(route, decoder));
        routes
            .chain(self.experiment.peers().map(|(name, worker)| peer(name, self.python(worker))))
            .chain(custom)
            .collect()
    }
}
