//! Arranges a series' instances into levels and associated images, for one focal plane and optical path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use dicom_dictionary_std::tags;
use slidegate_core::{Container, Error, Family, Level, Part, Plane, Result, SlideInfo, TiledImage, limits};

use crate::attributes::{self, Attributes};
use crate::identity::Role;
use crate::instance::Instance;
use crate::matrix::{self, Layer, Matrix};
use crate::series::{Member, Series};
use crate::{losses, regions};

/// Heights nearer than this, in microns, are one focal plane.
const SAME_HEIGHT: f64 = 1e-4;

/// A layer, with the matrix that holds it.
#[derive(Clone, Copy)]
struct Pick<'a> {
    matrix: &'a Matrix<'a>,
    index: usize,
}

impl<'a> Pick<'a> {
    fn layer(self) -> &'a Layer {
        &self.matrix.layers[self.index]
    }
}

pub(crate) fn assemble(series: &Series, part: Part, mut warnings: Vec<String>) -> Result<Container> {
    let members = &series.members;
    let regions = regions::split(level_matrices(members, &mut warnings)?)?;
    let mut info = SlideInfo::new("dicom", Vec::new());
    info.set_series(&regions.iter().map(|region| region[0].first().size).collect::<Vec<_>>(), part.series);
    Part { plane: Plane::default(), ..part }.check(&info)?;
    let stored: Vec<_> = regions[part.series as usize].chunk_by(same_level).collect();
    let picks = choose(&stored, part.plane, &mut info, &mut warnings)?;
    let base = picks[0].matrix.first();

    let mut levels = Vec::new();
    for (number, pick) in (0..).zip(&picks) {
        let image = pick.matrix.image(pick.index, number, &mut warnings)?;
        let own = pick.matrix.first();
        let downsample = if number == 0 { 1.0 } else { downsample(base, own, &mut warnings)? };
        if info.levels.last().is_some_and(|finer| finer.downsample >= downsample) {
            return Err(several_pyramids(base, own));
        }
        if own.orientation().zip(base.orientation()).is_some_and(|(own, base)| own != base) {
            warnings.push(format!("level {number} has another ImageOrientationSlide than level 0"));
        }
        info.levels.push(Level::of(&image, downsample));
        levels.push(Arc::new(image));
    }
    losses::check(&series.unreadable, &stored, &info.levels, &mut warnings)?;
    let associated = associated_images(members, &mut warnings)?;

    info.mpp = base.mpp();
    if info.mpp.is_none() {
        warnings.push(
            "PixelSpacing is missing or is not two positive numbers, so the scale is unknown".to_owned(),
        );
    }
    info.orientation = base.orientation();
    info.associated = associated.keys().cloned().collect();
    attributes::flatten(base.object(), "dicom", &mut info.properties);
    info.properties.insert("dicom.TransferSyntaxUID".to_owned(), base.member.identity.syntax.clone());
    if let Some(power) = info.properties.get("dicom.OpticalPathSequence[0].ObjectiveLensPower").cloned() {
        info.set_objective_power(&power);
    }
    info.warnings.extend(warnings);

    let in_levels = picks.iter().flat_map(|pick| &pick.matrix.parts).map(|part| part.member);
    let mut seen = HashSet::new();
    let files = in_levels
        .chain(members)
        .map(|member| &member.path)
        .filter(|path| seen.insert(*path))
        .cloned()
        .collect();
    let icc_profile = base.icc_profile(&picks[0].layer().optical_path);
    Ok(Container { family: Family::Dicom, info, levels, associated, icc_profile, files })
}

/// The VOLUME matrices, finest first; there is at least one. A damaged one refuses the slide, because
/// leaving it out would renumber the levels.
fn level_matrices<'a>(members: &'a [Member], warnings: &mut Vec<String>) -> Result<Vec<Matrix<'a>>> {
    let mut instances = Vec::new();
    for member in members {
        match &member.identity.role {
            Role::Level => instances.push(Instance::open(member)?),
            Role::Associated(_) => {}
            Role::Unknown(image_type) => {
                warnings.push(format!(
                    "ignored {}: its ImageType {image_type:?} names no known role",
                    member.name()
                ));
            }
        }
    }
    if instances.is_empty() {
        let found: String = warnings.iter().map(|warning| format!("; {warning}")).collect();
        return Err(Error::malformed(format!("the series has no instance whose ImageType is VOLUME{found}")));
    }
    let (mut matrices, mut layers) = (Vec::new(), 0);
    for parts in matrix::group(instances) {
        let matrix = Matrix::new(parts, warnings)?;
        layers += matrix.layers.len() as u64;
        limits::DIRECTORIES.check(layers)?;
        matrices.push(matrix);
    }
    matrices.sort_by_cached_key(|matrix| {
        let first = matrix.first();
        // Padding can give the smallest levels one size. Positive numbers sort as their bits do.
        let spacing = first.mpp().map(|mpp| (mpp.x as f32).to_bits());
        (
            Reverse(first.size.pixels()),
            first.size.width,
            spacing,
            first.object().count(tags::INSTANCE_NUMBER).ok(),
        )
    });
    Ok(matrices)
}

fn same_level(a: &Matrix, b: &Matrix) -> bool {
    let (a, b) = (a.first(), b.first());
    a.size == b.size && a.mpp().zip(b.mpp()).is_none_or(|(a, b)| (a.x / b.x - 1.0).abs() < 0.01)
}

/// A level's optical paths, in the order of their instances and within those in the file's.
fn optical_paths<'a>(level: &'a [Matrix]) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    let names = level.iter().flat_map(|matrix| &matrix.layers).map(|layer| layer.optical_path.as_str());
    names.filter(|name| seen.insert(*name)).collect()
}

/// A level's focal planes in one optical path, from the glass upwards.
fn focal_planes<'a>(level: &'a [Matrix], path: &str) -> Result<Vec<Pick<'a>>> {
    let picks =
        level.iter().flat_map(|matrix| (0..matrix.layers.len()).map(move |index| Pick { matrix, index }));
    let mut picks: Vec<_> = picks.filter(|pick| pick.layer().optical_path == path).collect();
    picks.sort_by(|a, b| a.layer().z.total_cmp(&b.layer().z));
    match picks.windows(2).find(|pair| pair[1].layer().z - pair[0].layer().z < SAME_HEIGHT) {
        Some([a, b]) if std::ptr::eq(a.matrix, b.matrix) => {
            Err(a.matrix.first().member.blame(Error::malformed(format!(
                "two of its planes have the same Z offset and the same optical path {path:?}"
            ))))
        }
        Some([a, b]) => Err(several_pyramids(a.matrix.first(), b.matrix.first())),
        _ => Ok(picks),
    }
}

fn several_pyramids(a: &Instance, b: &Instance) -> Error {
    Error::unsupported(format!(
        "a series of several pyramids or regions: {} ({}) and {} ({}) are not levels or planes of one picture",
        a.member.name(),
        a.size,
        b.member.name(),
        b.size
    ))
}

/// The layer of each level that shows `plane`. The finest level defines which planes there are.
fn choose<'a>(
    levels: &[&'a [Matrix]],
    plane: Plane,
    info: &mut SlideInfo,
    warnings: &mut Vec<String>,
) -> Result<Vec<Pick<'a>>> {
    limits::LEVELS.check(levels.len() as u64)?;
    let absent = |what, number, count| {
        Error::request(format!("{what} {number} does not exist: the slide has {count}, counted from 0"))
    };
    let (path_number, focal) = (plane.optical_path as usize, plane.focal as usize);
    let paths = optical_paths(levels[0]);
    let path = *paths.get(path_number).ok_or_else(|| absent("optical path", path_number, paths.len()))?;
    let planes = focal_planes(levels[0], path)?;
    let base = *planes.get(focal).ok_or_else(|| absent("focal plane", focal, planes.len()))?;
    (info.optical_paths, info.focal_planes) = (paths.len() as u32, planes.len() as u32);

    let mut picks = vec![base];
    for level in &levels[1..] {
        // With one path on either side, its identifier need not be the same from level to level.
        let own_path = match optical_paths(level)[..] {
            [only] if paths.len() == 1 => only,
            _ => path,
        };
        let own = focal_planes(level, own_path)?;
        let at_height = own.iter().find(|pick| (pick.layer().z - base.layer().z).abs() < SAME_HEIGHT);
        match if own.len() == planes.len() { own.get(focal) } else { at_height } {
            Some(&pick) => picks.push(pick),
            None => warnings.push(format!(
                "the level of {} is left out: it lacks focal plane {focal} of optical path {path_number}",
                level[0].first().size
            )),
        }
    }
    Ok(picks)
}

/// Slides converted from Philips keep their padding, so the spacing decides wherever the size allows it.
fn downsample(base: &Instance, own: &Instance, warnings: &mut Vec<String>) -> Result<f64> {
    let sides = [
        (base.size.width, own.size.width, own.tile.width),
        (base.size.height, own.size.height, own.tile.height),
    ]
    .map(|(full, side, tile)| (f64::from(full), f64::from(side), f64::from(tile)));
    let fits = |factor: f64, padding_tiles: f64| {
        sides.iter().all(|(full, side, tile)| {
            (full / factor - side).abs() <= side * 0.05 + 2.0 + tile * padding_tiles
        })
    };
    let by_spacing = own.mpp().zip(base.mpp()).map(|(own, base)| (own.x / base.x + own.y / base.y) / 2.0);
    if let Some(factor) =
        by_spacing.filter(|&factor| factor.is_finite() && factor > 1.01 && fits(factor, 2.0))
    {
        // wsi2dcm rounds spacings to the nanometre, and their ratio can then miss by hundreds of pixels.
        let exact = |factor: f64| sides.iter().all(|(full, side, _)| (full / factor - side).abs() <= 1.0);
        let whole = factor.round();
        let rounded = (factor / whole - 1.0).abs() < 0.01 && exact(whole) && !exact(factor);
        return Ok(if rounded { whole } else { factor });
    }
    let by_size = sides.iter().map(|(full, side, _)| full / side).sum::<f64>() / 2.0;
    if !sides.iter().any(|(full, side, _)| fits(full / side, 0.0)) {
        return Err(several_pyramids(base, own));
    }
    if base.mpp().is_some() {
        let name = own.member.name();
        warnings.push(format!(
            "{name}: PixelSpacing is missing or does not fit its size, which gives the downsample"
        ));
    }
    Ok(by_size)
}

fn associated_images(
    members: &[Member],
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, Result<Arc<TiledImage>>>> {
    let mut by_name: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
    for member in members {
        if let Role::Associated(name) = member.identity.role {
            by_name.entry(name).or_default().push(member);
        }
    }
    let read = |(name, members): (&str, Vec<&Member>)| {
        let image = associated_image(name, &members, warnings).map_err(|error| error.context(name));
        match &image {
            Ok(_) => {}
            Err(error) if error.is_bad_data() => {
                warnings.push(format!("an associated image cannot be read: {error}"))
            }
            Err(error) => return Err(error.clone()),
        }
        Ok((name.to_owned(), image.map(Arc::new)))
    };
    by_name.into_iter().map(read).collect()
}

fn associated_image(name: &str, members: &[&Member], warnings: &mut Vec<String>) -> Result<TiledImage> {
    let mut groups =
        matrix::group(members.iter().map(|member| Instance::open(member)).collect::<Result<_>>()?);
    if groups.len() > 1 {
        warnings.push(format!(
            "the series has {} {name} images; {} is used",
            groups.len(),
            groups[0][0].member.name()
        ));
    }
    Matrix::new(groups.swap_remove(0), warnings)?.image(0, u32::MAX, warnings)
}
