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
    fn process(&self, launcher: Launcher, cores: usize) -> Process {
        Process::new(launcher, cores, Duration::from_secs_f64(self.experiment.matrix.timeout_seconds))
    }

    /// A worker of our own. With no route, it selects automatically.
    pub fn ours(
        &self,
        route: Option<RouteName>,
        decoder: Option<DecoderName>,
        hide_gpu: bool,
        cores: usize,
    ) -> Process {
        let binary = self.binary.to_owned();
        let launch = move || {
            let mut command = Command::new(&binary);
            command.arg("worker").args(route.map(|route| format!("--route={route}")));
            command.args(decoder.map(|decoder| format!("--decoder={decoder}")));
            command.envs(hide_gpu.then_some(("CUDA_VISIBLE_DEVICES", "")));
            Ok(command)
        };
        self.process(Arc::new(launch), cores)
    }

    pub fn python(&self, worker: PythonWorker, cores: usize) -> Process {
        self.process(Arc::new(move || worker.command()), cores)
    }

    pub fn route(&self, route: RouteName, decoder: Option<DecoderName>, cores: usize) -> Player {
        let role = if route.is_cuda() { Role::Candidate } else { Role::Baseline };
        let contender =
            Contender { route: route.to_string(), decoder: decoder.map(|decoder| decoder.to_string()), role };
        Player {
            contender,
            route: Some(route),
            decoder,
            process: self.ours(Some(route), decoder, false, cores),
        }
    }

    /// Every contender of the experiment, each confined to `cores` cores.
    pub fn players(&self, cores: usize) -> Vec<Player> {
        let peer = |name: &str, process| {
            let contender = Contender { route: name.to_owned(), decoder: None, role: Role::Peer };
            Player { contender, route: None, decoder: None, process }
        };
        let custom = self.experiment.custom.iter().map(|custom| {
            let (words, folder) = (custom.command.clone(), self.experiment.folder.clone());
            let launch = move || {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).current_dir(&folder);
                Ok(command)
            };
            peer(&custom.name, self.process(Arc::new(launch), cores))
        });
        let routes = self.experiment.routes().map(|(route, decoder)| self.route(route, decoder, cores));
        routes
            .chain(self.experiment.peers().map(|(name, worker)| peer(name, self.python(worker, cores))))
            .chain(custom)
            .collect()
    }
}
