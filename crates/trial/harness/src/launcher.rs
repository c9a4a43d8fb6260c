//! Who takes part in a trial, and how each is started.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use slidegate::{DecoderName, RouteName};
use slidegate_core::TiledImage;
use slidegate_engine::{Decoder, Route};
use slidegate_evidence::{Contender, Role};
use slidegate_libraries::PythonWorker;

use crate::decoding::Decoding;
use crate::incidents::Incidents;
use crate::inspected_slide::InspectedSlide;
use crate::process::{MakeCommand, Process};
use crate::protocol::Opened;
use crate::{Build, Experiment};

/// nvJPEG2000 is bound by launch queues, of which the driver makes eight by default. Every contender
/// that may decode on the GPU gets more. The others do not, since each queue slows the driver's start and
/// holds page-locked memory, so that a host has room for fewer contexts.
const MORE_QUEUES: (&str, &str) = ("CUDA_DEVICE_MAX_CONNECTIONS", "32");

fn with_more_queues(mut command: Command) -> Command {
    command.envs([MORE_QUEUES]);
    command
}

/// A contender, and its process.
pub(crate) struct ContenderProcess {
    pub contender: Contender,
    /// Set when the contender is one of our routes.
    pub route: Option<RouteName>,
    pub decoder: Option<DecoderName>,
    pub process: Process,
    /// The decoders that the experiment lists for its route, in order.
    route_decoders: Vec<DecoderName>,
}

impl ContenderProcess {
    /// A peer whose pixels end on the device is taken to decode there.
    pub fn decoding(&self, opened: &Opened) -> Decoding {
        let is_gpu_peer = self.route.is_none() && opened.output == "device";
        if is_gpu_peer { Decoding::PeerOnGpu } else { Decoding::of_route(self.decoder) }
    }

    /// Whether the contender's decoder takes none of this slide's codecs, and another contender on its route says more or the same.
    fn is_redundant(&self, inspected: &InspectedSlide) -> bool {
        let decodes_a_level = |name: &DecoderName| {
            inspected.tile_headers.iter().any(|header| Decoder::named(*name).codecs.contains(&header.codec))
        };
        let is_first = self.route_decoders.first().copied() == self.decoder;
        self.decoder.is_some_and(|own| !decodes_a_level(&own))
            && (!is_first || self.route_decoders.iter().any(decodes_a_level))
    }

    /// Its CUDA route and the slide's level 0, if that route declares that it reads the container and the codec.
    fn admitted<'a>(&self, inspected: &'a InspectedSlide) -> Option<(Route, &'a TiledImage)> {
        let route = match self.route? {
            RouteName::TiffCuda => slidegate_route_tiff_cuda::ROUTE,
            RouteName::DicomCuda => slidegate_route_dicom_cuda::ROUTE,
            _ => return None,
        };
        let container = inspected.container.as_ref()?;
        route.declaration.admit(container.family, inspected.record.codec).ok()?;
        Some((route, &container.levels[0]))
    }

    /// Whether the contender gets no cell and no gate on a slide, so that the slide has no part in its verdict.
    /// That is so if it is redundant there, or if its route leaves this layout of the codec to the CPU.
    pub fn sits_out(&self, inspected: &InspectedSlide) -> bool {
        self.is_redundant(inspected)
            || self.admitted(inspected).is_some_and(|(route, level)| (route.decoders)(level).is_err())
    }

    /// Whether gates apply: a route is not held to a slide that it declares that it does not read.
    pub fn is_meant_for(&self, inspected: &InspectedSlide) -> bool {
        match self.route {
            _ if self.sits_out(inspected) => false,
            Some(route) if route.is_cuda() => self.admitted(inspected).is_some(),
            Some(RouteName::PinnedCpu) => inspected.container.is_some(),
            _ => true,
        }
    }
}

/// How a worker of our own is started.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkerOptions {
    pub route: Option<RouteName>,
    pub decoder: Option<DecoderName>,
    pub hide_gpu: bool,
}

/// Starts processes for one run.
pub(crate) struct Launcher<'a> {
    pub experiment: &'a Experiment,
    pub build: &'a Build,
    pub incidents: Arc<Incidents>,
}

impl Launcher<'_> {
    fn process(&self, make_command: MakeCommand) -> Process {
        Process::new(
            make_command,
            Duration::from_secs_f64(self.experiment.matrix.timeout_seconds),
            self.incidents.clone(),
        )
    }

    /// A worker of our own. With no route, it selects automatically.
    pub fn ours(&self, options: WorkerOptions) -> Process {
        let WorkerOptions { route, decoder, hide_gpu } = options;
        let binary = self.build.binary.clone();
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

    /// A worker of our own that selects automatically, with the GPU hidden.
    pub fn without_gpu(&self) -> Process {
        self.ours(WorkerOptions { hide_gpu: true, ..WorkerOptions::default() })
    }

    pub fn python(&self, worker: PythonWorker) -> Process {
        let prepare = if worker.uses_gpu() { with_more_queues } else { std::convert::identity };
        self.process(Arc::new(move || worker.command().map(prepare)))
    }

    /// The process in which every contender feeds the models.
    pub fn models(&self) -> Process {
        let code = self.build.code;
        self.process(Arc::new(move || slidegate_libraries::models::command(code).map(with_more_queues)))
    }

    /// The process in which every contender reads a cohort. Its environment is left as a user's would be.
    pub fn cohort(&self) -> Process {
        let code = self.build.code;
        self.process(Arc::new(move || slidegate_libraries::models::cohort_command(code)))
    }

    /// The process in which tiffslide reads a cohort from storage.
    pub fn tiffslide_on_cohorts(&self) -> Process {
        let mut process = self.process(Arc::new(slidegate_libraries::models::tiffslide_command));
        process.is_peer = true;
        process
    }

    pub fn route(&self, route: RouteName, decoder: Option<DecoderName>) -> ContenderProcess {
        let role = if route.is_cuda() { Role::Candidate } else { Role::Baseline };
        let contender =
            Contender { route: route.to_string(), decoder: decoder.map(|decoder| decoder.to_string()), role };
        let same_route = self.experiment.routes().filter(|listed| listed.0 == route);
        let route_decoders = same_route.filter_map(|listed| listed.1).collect();
        let process = self.ours(WorkerOptions { route: Some(route), decoder, hide_gpu: false });
        ContenderProcess { contender, route: Some(route), decoder, process, route_decoders }
    }

    /// Every contender of the experiment.
    pub fn readers(&self) -> Vec<ContenderProcess> {
        let peer = |name: &str, mut process: Process| {
            process.is_peer = true;
            let contender = Contender { route: name.to_owned(), decoder: None, role: Role::Peer };
            ContenderProcess { contender, route: None, decoder: None, process, route_decoders: Vec::new() }
        };
        let custom = self.experiment.custom.iter().map(|custom| {
            let (words, folder) = (custom.command.clone(), self.experiment.folder.clone());
            let launch = move || {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).current_dir(&folder);
                Ok(with_more_queues(command))
            };
            let mut process = self.process(Arc::new(launch));
            process.is_custom = true;
            peer(&custom.name, process)
        });
        let routes = self.experiment.routes().map(|(route, decoder)| self.route(route, decoder));
        routes
            .chain(self.experiment.peers().map(|(name, worker)| peer(name, self.python(worker))))
            .chain(custom)
            .collect()
    }
}
