//! Chooses the route for one level, once, before any of its pixels are returned.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slidegate_core::{
    Codec, Container, DecoderName, Error, ErrorClass, ErrorKind, PatchStatus, Region, RegionReader, Result,
    RouteName, Stats,
};
use slidegate_engine::{Decoder, Level, Route};
use slidegate_route_openslide::OpenSlideLevel;
use slidegate_storage::Watch;

use crate::admission::{self, Turn};
use crate::open::Content;
use crate::policy::Candidate;
use crate::resources::Resources;

/// The routes that read our own containers, best first. OpenSlide reads what those do not.
const ROUTES: [Route; 3] =
    [slidegate_route_tiff_cuda::ROUTE, slidegate_route_dicom_cuda::ROUTE, slidegate_route_pinned_cpu::ROUTE];

/// A candidate that was passed over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// The route.
    pub route: RouteName,
    /// The decoder, if it is only with this one that the route was passed over.
    #[serde(default)]
    pub decoder: Option<DecoderName>,
    /// Why.
    pub reason: Error,
}

impl Rejection {
    /// The route, and the decoder if there is one, as in `tiff-cuda/native`.
    pub fn candidate(&self) -> String {
        self.decoder.map_or(self.route.to_string(), |decoder| format!("{}/{decoder}", self.route))
    }
}

/// The route that reads a level, and why the ones before it do not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    /// The route.
    #[serde(rename = "name")]
    pub route: RouteName,
    /// The GPU decoder, if one is used.
    pub decoder: Option<DecoderName>,
    /// The level's codec, where our containers know it.
    pub codec: Option<Codec>,
    /// Why pixels cannot go to the GPU, if they cannot. `pinned-cpu` then writes ordinary memory.
    pub host_only: Option<Error>,
    /// The candidates that were passed over, in order.
    pub rejected: Vec<Rejection>,
    /// The driver and the libraries that were looked at, and their versions.
    pub versions: Vec<(String, String)>,
}

/// The level that a route is wanted for.
pub(crate) struct Subject<'a> {
    pub content: &'a Content,
    pub format: &'a str,
    pub watches: &'a Arc<[Watch]>,
    pub path: &'a Path,
    pub level: u32,
}

pub(crate) struct Chosen {
    pub level: Level,
    pub selection: Selection,
}

/// A level that OpenSlide reads, and the files that it reads from.
struct WatchedLevel {
    level: OpenSlideLevel,
    watches: Arc<[Watch]>,
}

impl RegionReader for WatchedLevel {
    fn read(&self, region: &Region, pixels: &mut [u8], cost: &mut Stats) -> Result<PatchStatus> {
        self.level.read(region, pixels, cost)
    }

    fn check_unchanged(&self) -> Result<()> {
        self.watches.iter().try_for_each(Watch::check)
    }
}

/// The choice for one level, while it is being made.
struct Chooser<'a> {
    resources: &'a Resources,
    subject: &'a Subject<'a>,
    selection: Selection,
}

impl Chooser<'_> {
    fn is_allowed(&self, route: RouteName) -> bool {
        let options = &self.resources.options;
        options.route.is_none_or(|only| only == route) && (route.is_cuda() || options.decoder.is_none())
    }

    /// Notes why a candidate was passed over. A failure of storage or of host memory says nothing of the candidate,
    /// and would make the route, and so the pixels, a matter of luck. It ends the choice instead.
    fn reject(&mut self, route: RouteName, decoder: Option<DecoderName>, reason: Error) -> Result<()> {
        if matches!(reason.kind(), ErrorKind::Io | ErrorKind::Changed | ErrorKind::OutOfMemory) {
            return Err(reason.context(format!("level {}", self.subject.level)));
        }
        self.selection.rejected.push(Rejection { route, decoder, reason });
        Ok(())
    }

    /// The decoders to try `route` with, where `None` stands for needing none.
    fn decoders(&self, route: &Route, container: &Container) -> Result<Vec<Option<&'static Decoder>>> {
        route.declaration.admit(container.family, self.selection.codec)?;
        if route.declaration.name.is_cuda() {
            self.resources.engine.prepare_gpu()?;
        }
        let mut decoders = (route.decoders)(&container.levels[self.subject.level as usize])?;
        decoders.retain(|decoder| self.resources.options.decoder.is_none_or(|only| only == decoder.name));
        Ok(if decoders.is_empty() { vec![None] } else { decoders.into_iter().map(Some).collect() })
    }

    fn bind(
        &mut self,
        route: &Route,
        decoder: Option<&Decoder>,
        turn: Turn,
        container: &Container,
    ) -> Result<Level> {
        let (name, codec) = (route.declaration.name, self.selection.codec);
        if name.is_cuda() {
            let decoder = decoder.map(|decoder| decoder.name);
            admission::allow(
                &self.resources.options,
                Candidate { format: self.subject.format, codec, route: name, decoder },
                turn,
            )?;
        }
        if let Some(library) = decoder.and_then(|decoder| decoder.library) {
            self.selection
                .versions
                .extend((library.version)().ok().map(|version| (library.name.to_owned(), version)));
        }
        (route.bind)(&self.resources.engine, container.levels[self.subject.level as usize].clone(), decoder)
    }

    /// The first way in which `route` reads the level.
    fn try_route(&mut self, route: &Route) -> Result<Option<Level>> {
        let name = route.declaration.name;
        let admitted = match self.subject.content {
            Content::Ours(container, _) => {
                self.decoders(route, container).map(|decoders| (container, decoders))
            }
            Content::Foreign(_, why) => Err(why.clone()),
        };
        let (container, decoders) = match admitted {
            Ok(admitted) => admitted,
            Err(reason) => return self.reject(name, None, reason).map(|()| None),
        };
        for (index, &decoder) in decoders.iter().enumerate() {
            let turn = if index + 1 < decoders.len() { Turn::BeforeAnother } else { Turn::Last };
            let decoder_name = decoder.map(|decoder| decoder.name);
            match self.bind(route, decoder, turn, container) {
                Ok(level) => {
                    (self.selection.route, self.selection.decoder) = (name, decoder_name);
                    return Ok(Some(level));
                }
                Err(reason) => self.reject(name, decoder_name, reason)?,
            }
        }
        Ok(None)
    }

    fn first_that_works(&mut self) -> Result<Level> {
        for route in &ROUTES {
            if self.is_allowed(route.declaration.name)
                && let Some(level) = self.try_route(route)?
            {
                return Ok(level);
            }
        }
        match self.subject.content {
            Content::Foreign(slide, _) if self.is_allowed(RouteName::OpenSlide) => {
                self.selection.route = RouteName::OpenSlide;
                let (level, watches) = (slide.level(self.subject.level), self.subject.watches.clone());
                Ok(Level::external(Arc::new(WatchedLevel { level, watches })))
            }
            _ => Err(self.refusal()),
        }
    }

    /// Of the routes that were asked for, the one for this container has the reasons that matter.
    fn refusal(&self) -> Error {
        let mut rejected: Vec<_> = self.selection.rejected.iter().collect();
        let is_for_other =
            |rejection: &&Rejection| rejection.reason.kind() == ErrorKind::ContainerUnsupported;
        if !rejected.iter().all(is_for_other) {
            rejected.retain(|rejection| !is_for_other(rejection));
        }
        let telling = rejected.iter().min_by_key(|rejection| rejection.reason.kind() == ErrorKind::RuledOut);
        let Rejection { route, reason, .. } = telling.expect("some route is allowed");
        rejected.retain(|rejection| rejection.route == *route);
        let with_decoder = |rejection: &&Rejection| match rejection.decoder {
            Some(decoder) => format!("with {decoder}, {}", rejection.reason),
            None => rejection.reason.to_string(),
        };
        let reasons = rejected.iter().map(with_decoder).collect::<Vec<_>>().join("; ");
        let error =
            Error::new(reason.kind(), format!("{route} cannot read level {}: {reasons}", self.subject.level));
        let cause = rejected.iter().find_map(|rejection| rejection.reason.known_cause());
        // A sound slide that the named route does not read is no bad data: another route would read it.
        let is_wrong_route =
            matches!(reason.kind(), ErrorKind::ContainerUnsupported | ErrorKind::CodecUnsupported);
        let error = error.with_class(if is_wrong_route { ErrorClass::Caller } else { reason.class() });
        cause.into_iter().fold(error, Error::with_cause)
    }
}

pub(crate) fn choose(resources: &Resources, subject: &Subject<'_>) -> Result<Chosen> {
    let options = &resources.options;
    if let (Some(decoder), Some(route)) = (options.decoder, options.route.filter(|route| !route.is_cuda())) {
        return Err(Error::request(format!("{decoder} is a decoder for the CUDA routes, not for {route}")));
    }
    let mut versions = Vec::new();
    if let Some(version) = options.gpu_index().and_then(|_| slidegate_cuda::driver_version().ok()) {
        versions.push(("CUDA driver".to_owned(), format!("{}.{}", version / 1000, version % 1000 / 10)));
    }
    let codec = match subject.content {
        Content::Ours(_, streams) => streams[subject.level as usize].as_ref().map(|stream| stream.codec),
        Content::Foreign(..) => {
            versions.push(("OpenSlide".to_owned(), slidegate_route_openslide::version()?));
            None
        }
    };
    let (host_only, rejected) = (resources.engine.device().err(), Vec::new());
    let selection =
        Selection { route: RouteName::PinnedCpu, decoder: None, codec, host_only, rejected, versions };
    let mut chooser = Chooser { resources, subject, selection };
    let level =
        chooser.first_that_works()?.named(format!("{}: level {}", subject.path.display(), subject.level));
    Ok(Chosen { level, selection: chooser.selection })
}
