//! The geometry gate: levels, x and y MPP, orientation and associated images are kept.

use std::collections::BTreeMap;

use slidegate::{RgbImage, RouteName};

use super::check::{Check, open};
use crate::fidelity::Errors;
use crate::inspected_slide::InspectedSlide;
use crate::launcher::ContenderProcess;
use crate::oracle::{OracleCheck, Oracles};

/// What a slide holds, by its recipe or by its oracle.
pub(super) struct ExpectedGeometry {
    source: &'static str,
    levels: Vec<(u32, u32)>,
    mpp: Option<(f64, f64)>,
    orientation: Option<[f64; 6]>,
    /// `None` where the oracle lists a picture that it cannot read.
    associated: BTreeMap<String, Option<RgbImage>>,
    /// The mean error that an associated image may have.
    loss: f64,
}

impl ExpectedGeometry {
    pub fn of(inspected: &InspectedSlide, oracle_check: &OracleCheck, oracles: &mut Oracles) -> Option<Self> {
        if let Some(truth) = &inspected.truth {
            return Some(Self {
                source: "the recipe",
                levels: truth.levels.iter().map(|level| (level.size.width, level.size.height)).collect(),
                mpp: truth.mpp.map(|mpp| (mpp.x, mpp.y)),
                orientation: truth.orientation,
                associated: truth
                    .associated
                    .iter()
                    .map(|(name, image)| (name.clone(), Some(image.clone())))
                    .collect(),
                loss: truth.loss,
            });
        }
        let who = oracle_check.reading.as_ref()?.who;
        let (process, opened) = oracles.open(who, &inspected.path).ok()?;
        let associated =
            opened.associated.iter().map(|name| (name.clone(), process.associated(name).ok())).collect();
        let images = inspected.container.iter().flat_map(|container| container.associated.values().flatten());
        let loss = images
            .filter_map(|image| slidegate_codec::survey(image).ok()?)
            .map(|header| header.tolerance().largest)
            .max();
        let (levels, mpp, orientation) = (opened.levels, opened.mpp, opened.orientation);
        Some(Self {
            source: who.name(),
            levels,
            mpp,
            orientation,
            associated,
            loss: loss.unwrap_or(0).into(),
        })
    }
}

fn close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-5 * a.abs().max(b.abs())
}

pub(super) fn check(
    reader: &mut ContenderProcess,
    inspected: &InspectedSlide,
    expected: Option<&ExpectedGeometry>,
) -> Check {
    let opened = match reader.process.open(&open(inspected, 0)) {
        Ok(opened) => opened,
        Err(failure) => return failure.into(),
    };
    let Some(expected) = expected else { return Check::skipped("there is no oracle") };
    let mut faults = Vec::new();
    if opened.levels != expected.levels {
        faults.push(format!("the levels are {:?}, not {:?}", opened.levels, expected.levels));
    }
    // A reader may pass a false scale on, as the oracles do, or call it unknown.
    let is_false = |(x, y)| {
        inspected
            .info
            .iter()
            .any(|info| slidegate_formats::why_false(slidegate::Mpp { x, y }, info).is_some())
    };
    let same_scale = match (opened.mpp, expected.mpp) {
        (Some(a), Some(b)) => close(a.0, b.0) && close(a.1, b.1),
        (None, Some(stated)) => is_false(stated),
        (Some(stated), None) => inspected.truth.is_none() && is_false(stated),
        (None, None) => true,
    };
    if !same_scale {
        let show = |mpp: Option<(f64, f64)>| mpp.map_or("unknown".to_owned(), |(x, y)| format!("{x} x {y}"));
        faults.push(format!("the MPP is {}, not {}", show(opened.mpp), show(expected.mpp)));
    }
    // Our containers must report an orientation. Others are held to it only if they do.
    let optional =
        opened.orientation.is_none() && reader.route.is_none_or(|route| route == RouteName::OpenSlide);
    if expected.orientation.is_some() && !optional && opened.orientation != expected.orientation {
        faults.push(format!("the orientation is {:?}, not {:?}", opened.orientation, expected.orientation));
    }
    faults.extend(
        opened
            .associated
            .iter()
            .filter(|name| !expected.associated.contains_key(*name))
            .map(|name| format!("it invents a {name} image")),
    );
    let declared = |name: &str| Some(inspected.container.as_ref()?.associated.get(name)?.as_ref().ok()?.size);
    for (name, right) in &expected.associated {
        let found = opened.associated.contains(name).then(|| reader.process.associated(name));
        faults.extend(match (found, right) {
            (None, _) => Some(format!("the {name} image is lost")),
            (Some(_), None) => None,
            // wsic has written labels that hold only their last strip. Refusing such a picture is right.
            (Some(Err(_)), Some(right)) if declared(name).is_some_and(|size| size != right.size) => None,
            (Some(Err(failure)), _) => Some(format!("the {name} image cannot be read: {}", failure.error)),
            (Some(Ok(found)), Some(right)) if found.size != right.size => {
                Some(format!("the {name} image is {}, not {}", found.size, right.size))
            }
            (Some(Ok(found)), Some(right)) => {
                let error = Errors::between(&found.pixels, &right.pixels).mean();
                (error > expected.loss).then(|| format!("the {name} image has a mean error of {error:.2}"))
            }
        });
    }
    let kept = format!(
        "{} levels, the MPP and {} associated images are kept",
        expected.levels.len(),
        expected.associated.len()
    );
    Check::judged(
        faults.is_empty(),
        format!("against {}: {}", expected.source, if faults.is_empty() { kept } else { faults.join("; ") }),
    )
}
