//! Who reads a cohort at a point.

use std::collections::BTreeSet;

use slidegate::{DecoderName, RouteName};
use slidegate_evidence::{Access, CEILING, Contender, DATALOADER, Point, Role};

use crate::Experiment;
use crate::experiment::cohort::{CohortPlan, SlideKind};
use crate::inspected_slide::InspectedSlide;
use crate::protocol::cohort::BatchSource;

/// A contender, and what the worker is told of it.
#[derive(Clone)]
pub(super) struct ContenderSetup {
    pub contender: Contender,
    pub source: BatchSource,
    /// `None` where each slide gets the CUDA route that suits it.
    pub route: Option<RouteName>,
    pub decoder: Option<DecoderName>,
}

impl ContenderSetup {
    fn on_cpu(route: RouteName) -> Self {
        let contender = Contender { route: route.to_string(), decoder: None, role: Role::Baseline };
        Self { contender, source: BatchSource::Loader, route: Some(route), decoder: None }
    }

    fn on_gpu(routes: &BTreeSet<&str>, decoder: DecoderName) -> Self {
        let route = Vec::from_iter(routes.iter().copied()).join("+");
        let contender = Contender { route, decoder: Some(decoder.to_string()), role: Role::Candidate };
        Self { contender, source: BatchSource::Loader, route: None, decoder: Some(decoder) }
    }

    pub fn peer(name: &str, source: BatchSource) -> Self {
        let contender = Contender { route: name.to_owned(), decoder: None, role: Role::Peer };
        Self { contender, source, route: None, decoder: None }
    }
}

/// Each decoder that the experiment lists with every CUDA route that the cohort needs.
fn on_gpu(experiment: &Experiment, needed: &[RouteName]) -> Vec<ContenderSetup> {
    let names = needed.iter().map(|route| route.as_str()).collect();
    let mut contenders = Vec::new();
    for &decoder in DecoderName::ALL {
        let is_listed =
            |&route: &RouteName| experiment.routes().any(|listed| listed == (route, Some(decoder)));
        if needed.iter().all(is_listed) {
            contenders.push(ContenderSetup::on_gpu(&names, decoder));
        }
    }
    contenders
}

/// The CPU's rounds take longest, so beside a GPU decoder they are kept for the ratio of most slides to fewest.
/// For the same reason the DataLoader feeds only the first model.
pub(super) fn at(
    point: &Point,
    experiment: &Experiment,
    plan: &CohortPlan,
    has_gpu: bool,
) -> Vec<ContenderSetup> {
    let needed: Vec<_> = plan.kinds.iter().map(SlideKind::cuda_route).collect();
    let (decoders, counts) = (on_gpu(experiment, &needed), &experiment.loader.slides);
    let is_between = point.access == Access::Shuffled
        && ![counts[0], experiment.loader.most_slides()].contains(&point.slides);
    let mut contenders = Vec::new();
    if !(is_between && has_gpu && !decoders.is_empty()) {
        let routes = experiment.routes().map(|(route, _)| route).filter(|route| !route.is_cuda());
        contenders.extend(routes.map(ContenderSetup::on_cpu));
    }
    contenders.extend(decoders);
    if point.workload.is_model() {
        let first = experiment.models.all().next().map(|(workload, model)| (workload, Some(model.name())));
        if first == Some((point.workload, point.model.as_deref())) {
            contenders.push(ContenderSetup::peer(DATALOADER, BatchSource::DataLoader));
        }
        contenders.push(ContenderSetup::peer(CEILING, BatchSource::Ceiling));
    }
    contenders
}

/// Who reads an archive's sample, of which `inspected` is one slide. Where a model runs, the DataLoader stands for
/// OpenSlide, unless no other route reads the slides.
pub(super) fn of_sample(
    point: &Point,
    experiment: &Experiment,
    inspected: &InspectedSlide,
) -> Vec<ContenderSetup> {
    let (mut contenders, has_model) = (Vec::new(), point.workload.is_model());
    if let Some(container) = &inspected.container {
        contenders.push(ContenderSetup::on_cpu(RouteName::PinnedCpu));
        let cuda_routes = [slidegate_route_tiff_cuda::DECLARATION, slidegate_route_dicom_cuda::DECLARATION];
        for route in
            cuda_routes.iter().filter(|route| route.admit(container.family, inspected.record.codec).is_ok())
        {
            contenders.extend(on_gpu(experiment, &[route.name]));
        }
    }
    if inspected.container.is_none() || !has_model {
        contenders.push(ContenderSetup::on_cpu(RouteName::OpenSlide));
    }
    if has_model {
        contenders.push(ContenderSetup::peer(DATALOADER, BatchSource::DataLoader));
        contenders.push(ContenderSetup::peer(CEILING, BatchSource::Ceiling));
    }
    contenders
}
