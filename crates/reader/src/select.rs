//! Chooses the route for one level, once, before any of its pixels are returned.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slidegate_core::{
    Codec, Declaration, DecoderName, Error, Outcome, Patch, Result, Route, RouteName, Target,
};
use slidegate_cuda::{Device, Pipeline};
use slidegate_route_pinned_cpu::PinnedCpu;

use crate::open::Content;
use crate::reader::Resources;

/// The candidates, best first.
const ROUTES: [Declaration; 4] = [
    slidegate_route_tiff_cuda::DECLARATION,
    slidegate_route_dicom_cuda::DECLARATION,
    slidegate_route_pinned_cpu::DECLARATION,
    slidegate_route_openslide::DECLARATION,
];

/// A candidate that was passed over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rejection {
    /// The route.
    pub route: RouteName,
    /// Why.
    pub reason: Error,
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

fn bind(
    resources: &Resources,
    content: &Content,
    level: u32,
    candidate: &Declaration,
    selection: &mut Selection,
) -> Result<Box<dyn Route>> {
    let (container, image) = match (content, candidate.name) {
        (Content::Foreign(slide, _), RouteName::OpenSlide) => {
            return Ok(Box::new(Uploading(slide.level(level), resources.device())));
        }
        (Content::Foreign(_, why), _) => return Err(why.clone()),
        (Content::Ours(container, _), _) => (container, container.levels[level as usize].clone()),
    };
    candidate.admit(container.family, selection.codec)?;
    if !candidate.name.is_cuda() {
        return Ok(Box::new(PinnedCpu::new(resources.cpu.clone(), image, resources.device())));
    }
    let mut decoder = None;
    let pipeline = Pipeline::open(resources.cuda()?, image, || {
        selection
            .versions
            .extend(slidegate_nvimgcodec::version().ok().map(|version| ("nvImageCodec".to_owned(), version)));
        resources.nvimgcodec().inspect(|found| decoder = Some(found.name()))
    })?;
    selection.decoder = decoder;
    Ok(Box::new(pipeline))
}

pub(crate) fn choose(resources: &Resources, content: &Content, level: u32) -> Result<Chosen> {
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
        match bind(resources, content, level, candidate, &mut selection) {
            Ok(route) => {
                return Ok(Chosen { route, selection: Selection { route: candidate.name, ..selection } });
            }
            Err(reason) => selection.rejected.push(Rejection { route: candidate.name, reason }),
        }
    }
    // Of the routes that were asked for, the one for this container has the reason that matters.
    let for_other =
        |rejection: &Rejection| rejection.reason.kind() == slidegate_core::ErrorKind::ContainerUnsupported;
    let Rejection { route, reason } =
        selection.rejected.into_iter().min_by_key(for_other).expect("some route is allowed");
    Err(reason.context(format!("{route} cannot read level {level}")))
}
