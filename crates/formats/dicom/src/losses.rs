//! Decides whether an unreadable file beside a series may be one of its levels.
//!
//! A series has no list of its files. If a failed download left level 0 empty, level 1 would open in its place,
//! and every stored coordinate would point elsewhere. So the levels that remain are asked whether one is
//! missing, and where they cannot tell, the file's name decides.

use dicom_dictionary_std::tags;
use slidegate_core::{Error, Level, Result};

use crate::attributes::Attributes;
use crate::matrix::Matrix;
use crate::unreadable::Unreadable;

/// What the levels that were found say of the pyramid.
#[derive(PartialEq)]
enum Pyramid {
    Whole,
    /// It holds the sign that something is missing.
    Lacking(&'static str),
    Unknown,
}

fn image_type_has(level: &[Matrix], value: &str) -> bool {
    let image_type = level[0].first().object().text(tags::IMAGE_TYPE).unwrap_or_default();
    image_type.split('\\').any(|own| own.trim() == value)
}

/// Whether one step between levels is as long as two of another.
fn has_gap(levels: &[Level]) -> bool {
    let steps = levels.windows(2).map(|pair| pair[1].downsample / pair[0].downsample);
    let shortest = steps.clone().fold(f64::INFINITY, f64::min);
    steps.fold(0.0, f64::max) > 0.9 * shortest * shortest.max(2.0)
}

fn judge(stored: &[&[Matrix]], levels: &[Level]) -> Pyramid {
    let layers = |level: &[Matrix]| level.iter().map(|matrix| matrix.layers.len()).sum::<usize>();
    let finest = stored[0];
    if image_type_has(finest, "RESAMPLED") {
        return Pyramid::Lacking("the finest level that remains is a reduced one");
    }
    if stored.iter().any(|level| layers(level) > layers(finest)) {
        return Pyramid::Lacking("level 0 has fewer planes than a coarser level");
    }
    if has_gap(levels) {
        return Pyramid::Lacking("the levels that remain have a gap");
    }
    // Some converters give every level one ImageType, so level 0's counts only if the next level's differs.
    let told_apart = stored.get(1).is_some_and(|next| {
        image_type_has(next, "RESAMPLED")
            || (image_type_has(finest, "ORIGINAL") && image_type_has(next, "DERIVED"))
    });
    let counted = stored.iter().copied().flatten().all(Matrix::states_its_parts);
    if told_apart && counted { Pyramid::Whole } else { Pyramid::Unknown }
}

/// Refuses a series that may have lost a level to one of the `unreadable` files, and warns of those that may
/// have been another part of it. `stored` has the matrices of each level, finest first.
pub(crate) fn check(
    unreadable: &[Unreadable],
    stored: &[&[Matrix]],
    levels: &[Level],
    warnings: &mut Vec<String>,
) -> Result<()> {
    let pyramid = judge(stored, levels);
    for file in unreadable {
        let resembles = file.resembles(&stored[0][0].first().member.path);
        let sign = match pyramid {
            Pyramid::Lacking(sign) if resembles || file.may_be_dicom() => sign,
            Pyramid::Unknown if resembles => "the other files do not show that the series is whole",
            _ if resembles => {
                warnings.push(format!("skipped a file that may be a part of this slide: {}", file.why));
                continue;
            }
            _ => continue,
        };
        return Err(Error::malformed(format!(
            "{}. It may be a level of this slide, since {sign}. Restore the file, or remove it if it is no part of the slide",
            file.why
        )));
    }
    Ok(())
}
