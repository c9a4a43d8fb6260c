//! Chooses the route for one level, once, before any of its pixels are returned.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slidegate_core::{
    Codec, Declaration, DecoderName, Error, ErrorKind, Outcome, Patch, Result, Route, RouteName, Target,
};
use slidegate_cuda::{Device, Pipeline};
use slidegate_route_pinned_cpu::PinnedCpu;

use crate::open::Content;
use crate::policy::{self, Candidate};
use crate::reader::Resources;

/// The candidates, best first.
const ROUTES: [Declaration; 4] = [
    slidegate_route_tiff_cuda::DECLARATION,
    slidegate_route_dicom_cuda::DECLARATION,
    slidegate_route_pinned_cpu::DECLARATION,
    slidegate_route_openslide::DECLARATION,
];

/// The decoders of a CUDA route, best first.
const DECODERS: [DecoderName; 2] = [DecoderName::Native, DecoderName::NvImageCodec];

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

pub(crate) struct Chosen {
    pub route: Box<dyn Route>,
    pub selection: Selection,
}

/// Gives a route that writes only host memory a way to the device.
struct Uploading<R>(R, Result<Arc<Device>>);

impl<R: Route> Route for Uploading<R> {
    fn read(&self, patches: &[Patch], target: &mut Target<'_>) -> Result<Outcome> {
        let Target::Device(span) = target else { return self.0.read(patches, target) };
        self.1.clone()?.upload(patches, *span, |staging, uploader| {
            let outcome = self.0.read(patches, &mut Target::Host(staging))?;
            patches
                .iter()
                .enumerate()
                .for_each(|(index, patch)| uploader.send(index, &staging[patch.bytes()]));
            Ok(outcome)
        })
    }
}

/// The first way in which `candidate` reads the level. Decoders that it passes over go into `selection`.
fn bind(
    resources: &Resources,
    (content, format): (&Content, &str),
    level: u32,
    candidate: &Declaration,
    selection: &mut Selection,
) -> Result<Option<Box<dyn Route>>> {
    let (container, image) = match (content, candidate.name) {
        (Content::Foreign(slide, _), RouteName::OpenSlide) => {
            return Ok(Some(Box::new(Uploading(slide.level(level), resources.device()))));
        }
        (Content::Foreign(_, why), _) => return Err(why.clone()),
        (Content::Ours(container, _), _) => (container, container.levels[level as usize].clone()),
    };
    let (route, codec, options) = (candidate.name, selection.codec, &resources.options);
    candidate.admit(container.family, codec)?;
    if !route.is_cuda() {
        return Ok(Some(Box::new(PinnedCpu::new(resources.cpu.clone(), image, resources.device()))));
    }
    let shared = resources.cuda()?;
    let decoders = match options.decoder {
        _ if !Pipeline::needs_decoder(&image)? => vec![None],
        Some(only) => vec![Some(only)],
        None => DECODERS.map(Some).to_vec(),
    };
    for decoder in decoders {
        let opened = policy::allow(options, Candidate { format, codec, route, decoder }).and_then(|()| {
            if decoder == Some(DecoderName::NvImageCodec) {
                let version = slidegate_nvimgcodec::version().ok();
                selection.versions.extend(version.map(|version| ("nvImageCodec".to_owned(), version)));
            }
            Pipeline::open(
                shared.clone(),
                image.clone(),
                decoder.map(|name| resources.decoder(name)).transpose()?,
            )
        });
        match opened {
            Ok(pipeline) => {
                selection.decoder = decoder;
                return Ok(Some(Box::new(pipeline)));
            }
            Err(reason) => selection.rejected.push(Rejection { route, decoder, reason }),
        }
    }
    Ok(None)
}

pub(crate) fn choose(resources: &Resources, content: &Content, format: &str, level: u32) -> Result<Chosen> {
    let options = &resources.options;
    if let (Some(decoder), Some(route)) = (options.decoder, options.route.filter(|route| !route.is_cuda())) {
        return Err(Error::request(format!("{decoder} is a decoder for the CUDA routes, not for {route}")));
    }
    let mut versions = Vec::new();
    if let Some(version) = options.gpu_index().and_then(|_| slidegate_cuda::driver_version().ok()) {
        versions.push(("CUDA driver".to_owned(), format!("{}.{}", version / 1000, version % 1000 / 10)));
    }
    let codec = match content {
        Content::Ours(_, streams) => streams[level as usize].as_ref().map(|stream| stream.codec),
        Content::Foreign(..) => {
            versions.push(("OpenSlide".to_owned(), slidegate_route_openslide::version()?));
            None
        }
    };
    let (host_only, rejected) = (resources.device().err(), Vec::new());
    let mut selection =
        Selection { route: RouteName::PinnedCpu, decoder: None, codec, host_only, rejected, versions };
    let allowed = |name: RouteName| {
        options.route.is_none_or(|only| only == name) && (name.is_cuda() || options.decoder.is_none())
    };
    for candidate in ROUTES.iter().filter(|candidate| allowed(candidate.name)) {
        match bind(resources, (content, format), level, candidate, &mut selection) {
            Ok(Some(route)) => {
                return Ok(Chosen { route, selection: Selection { route: candidate.name, ..selection } });
            }
            Ok(None) => {}
            Err(reason) => {
                selection.rejected.push(Rejection { route: candidate.name, decoder: None, reason })
            }
        }
    }
    // Of the routes that were asked for, the one for this container has the reasons that matter.
    let mut rejected = selection.rejected;
    let for_other = |rejection: &Rejection| rejection.reason.kind() == ErrorKind::ContainerUnsupported;
    if !rejected.iter().all(for_other) {
        rejected.retain(|rejection| !for_other(rejection));
    }
    let telling = rejected.iter().min_by_key(|rejection| rejection.reason.kind() == ErrorKind::RuledOut);
    let telling = telling.expect("some route is allowed");
    let reasons = rejected.iter().filter(|rejection| rejection.route == telling.route).map(|rejection| {
        let with = rejection.decoder.map(|decoder| format!("with {decoder}, ")).unwrap_or_default();
        format!("{with}{}", rejection.reason)
    });
    let reasons = reasons.collect::<Vec<_>>().join("; ");
    Err(Error::new(telling.reason.kind(), format!("{} cannot read level {level}: {reasons}", telling.route)))
}
