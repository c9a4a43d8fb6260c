//! Sorts the levels of one series into the regions of the slide that were scanned apart.

use dicom_dictionary_std::tags;
use slidegate_core::{Result, limits};

use crate::attributes::Attributes;
use crate::instance::Instance;
use crate::matrix::Matrix;

/// The origins of one region's levels differ by rounding, and by up to a pixel or two of the coarser.
const SAME_ORIGIN_MILLIMETRES: f64 = 0.05;
const SAME_ORIGIN_PIXELS: f64 = 4.0;

fn origin(instance: &Instance) -> Option<[f64; 2]> {
    let origin = instance.object().sequence(tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE).first()?;
    let [x] = origin.reals(tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM)?;
    let [y] = origin.reals(tags::Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM)?;
    Some([x, y])
}

/// How far apart two instances start, in millimetres, or `None` if they are of different regions.
fn distance(base: &Instance, other: &Instance) -> Option<f64> {
    if let (Some(own), Some(others)) =
        (base.object().text(tags::PYRAMID_UID), other.object().text(tags::PYRAMID_UID))
    {
        return (own == others).then_some(0.0);
    }
    let Some(([x, y], [other_x, other_y])) = origin(base).zip(origin(other)) else { return Some(0.0) };
    let pixel =
        [base, other].iter().filter_map(|instance| instance.mpp()).fold(0.0, |most, mpp| mpp.x.max(most));
    let distance = (x - other_x).hypot(y - other_y);
    (distance <= SAME_ORIGIN_MILLIMETRES + SAME_ORIGIN_PIXELS * pixel / 1000.0).then_some(distance)
}

/// `matrices` are sorted largest first, and so are the regions and the matrices of each.
pub(crate) fn split(matrices: Vec<Matrix<'_>>) -> Result<Vec<Vec<Matrix<'_>>>> {
    let mut regions: Vec<Vec<Matrix>> = Vec::new();
    for matrix in matrices {
        let near = regions
            .iter_mut()
            .filter_map(|region| Some((distance(region[0].first(), matrix.first())?, region)));
        match near.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, region)) => region.push(matrix),
            None => regions.push(vec![matrix]),
        }
        limits::REGIONS.check(regions.len() as u64)?;
    }
    Ok(regions)
}
