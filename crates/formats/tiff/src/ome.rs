//! OME-TIFF of RGB or grey pictures, as Bio-Formats, QuPath, libvips and tifffile write it.

use std::cmp::Reverse;

use slidegate_core::{Error, Mpp, Result, limits};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::generic::passes_for_level;
use crate::ome_series::{Series, microns};
use crate::slide::{Builder, several_images};
use crate::xml::{self, Element};
use crate::{properties, shape};

/// The role of a NanoZoomer's map of the scanned area, which is left out.
const MASK: &str = "macro mask";

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    let root =
        xml::parse(&chain[0].text(Tag::ImageDescription)?).map_err(|error| error.context("OME-XML"))?;
    if root.named("BinaryOnly").next().is_some() {
        return Err(Error::unsupported("an OME-TIFF whose metadata is in a companion file (BinaryOnly)"));
    }
    slide.bio_formats |= root.get("Creator").is_some_and(|creator| creator.contains("Bio-Formats"));

    let images: Vec<_> = root.named("Image").collect();
    limits::DIRECTORIES.check(images.len() as u64)?;
    let (mut scans, mut refusal, mut next) = (Vec::new(), None, 0);
    let mut unclaimed = vec![true; chain.len()];
    for image in &images {
        let role = role(image).filter(|_| images.len() > 1);
        let series = Series::locate(root.get("UUID"), image, next, chain);
        next += series.as_ref().map_or(1, |series| series.places.len());
        series.iter().flat_map(|series| &series.places).for_each(|&place| unclaimed[place] = false);
        match (role, series) {
            (_, Err(error)) if !error.is_bad_data() => return Err(error),
            (Some(MASK), _) => {}
            (Some(name), Ok(series)) => {
                let channels: Vec<_> = series.places.iter().map(|&place| &chain[place]).collect();
                slide.associate_channels(name, &channels)?;
            }
            (Some(name), Err(_)) if slide.has_associated(name) => {}
            (Some(name), Err(error)) => slide.insert_associated(name, Err(error.context(name)))?,
            (None, Ok(series)) => scans.push(series),
            (None, Err(error)) => refusal = refusal.or(Some(error)),
        }
    }
    // Opening the others could show a side picture as the slide.
    refusal.map_or(Ok(()), Err)?;
    let pyramids = pyramids(scans, chain)?;
    if pyramids.is_empty() {
        return Err(Error::malformed("OME-XML: it describes no main Image"));
    }
    let sizes: Vec<_> = pyramids.iter().map(|pyramid| pyramid[0].size).collect();
    slide.info.set_series(&sizes, slide.part.series);
    slide.part.check(&slide.info)?;
    let pyramid = &pyramids[slide.part.series as usize];
    let base = &chain[pyramid[0].places[0]];

    let mut loose = Vec::new();
    for (directory, _) in chain.iter().zip(unclaimed).filter(|(_, unclaimed)| *unclaimed) {
        let is_marked = directory.is_tiled() && directory.subfile_type()? == 1;
        let may_have_more = pyramids.len() == 1 && pyramid.len() == 1 && pyramid[0].places.len() == 1;
        if directory.size()? == base.size()? && !is_marked {
            return Err(several_images(base.size()?, base.size()?));
        } else if may_have_more && !base.has(Tag::SubIfd) && (is_marked || passes_for_level(base, directory)?)
        {
            loose.push(directory);
        } else {
            slide.ignore(directory);
        }
    }
    read_scale(pyramid[0].pixels, base, slide)?;
    push_levels(pyramid, &loose, chain, slide)
}

/// Groups the series into pyramids, largest first. Unless it is told `-noflat`, Bio-Formats writes each level as a
/// series, straight after the finer one.
fn pyramids<'a>(scans: Vec<Series<'a>>, chain: &[Directory]) -> Result<Vec<Vec<Series<'a>>>> {
    let mut pyramids: Vec<Vec<Series>> = Vec::new();
    for series in scans {
        match pyramids.last_mut() {
            Some(pyramid) if is_next_level(pyramid, &series, chain)? => pyramid.push(series),
            _ => pyramids.push(vec![series]),
        }
    }
    pyramids.sort_by_key(|pyramid| Reverse(pyramid[0].size.pixels()));
    Ok(pyramids)
}

fn is_next_level(pyramid: &[Series], series: &Series, chain: &[Directory]) -> Result<bool> {
    let (base, finer) = (&pyramid[0], &pyramid[pyramid.len() - 1]);
    let (first, own) = (&chain[base.places[0]], &chain[series.places[0]]);
    // A second scanned region has pixels of the first one's size, whatever its shape.
    let ratio = f64::from(base.size.width) / f64::from(series.size.width);
    let scales = microns(series.pixels, "PhysicalSizeX").zip(microns(base.pixels, "PhysicalSizeX"));
    let is_scaled = scales.is_none_or(|(coarse, fine)| (coarse / fine / ratio - 1.0).abs() < 0.1);
    Ok(is_scaled
        && series.size.pixels() < finer.size.pixels()
        && series.places.len() == base.places.len()
        && !first.has(Tag::SubIfd)
        && !own.has(Tag::SubIfd)
        && first.integer(Tag::SamplesPerPixel)? == own.integer(Tag::SamplesPerPixel)?
        && shape::is_reduction(base.size, series.size))
}

/// `loose` are reduced images in the main chain that no series claims.
fn push_levels(
    pyramid: &[Series],
    loose: &[&Directory],
    chain: &[Directory],
    slide: &mut Builder,
) -> Result<()> {
    let places = &pyramid[0].places;
    let children = places.iter().map(|&place| chain[place].descendants()).collect::<Result<Vec<_>>>()?;
    // Each channel's directories, finest first. Bio-Formats stores a small level in strips, so any SubIFD may be one.
    let mut channels = Vec::new();
    for (channel, children) in children.iter().enumerate() {
        let flat = pyramid[1..].iter().map(|series| &chain[series.places[channel]]);
        let candidates: Vec<_> = children.iter().chain(flat).chain(loose.iter().copied()).collect();
        let base = &chain[places[channel]];
        let reductions = slide.reductions(base, &candidates)?;
        let reduced = reductions.iter().map(|level| (level.directory, level.downsample));
        channels.push([(base, None)].into_iter().chain(reduced).collect::<Vec<_>>());
    }
    if channels.iter().any(|levels| levels.len() != channels[0].len()) {
        return Err(Error::unsupported("a multi-channel OME-TIFF whose channels have different levels"));
    }
    if channels.len() > 1 {
        slide.warn("the three grey channels are read as red, green and blue");
    }
    for (level, &(_, downsample)) in channels[0].iter().enumerate() {
        let directories: Vec<_> = channels.iter().map(|levels| levels[level].0).collect();
        let image = slide.next_level_of_channels(&directories)?;
        slide.push_level(image, downsample);
    }
    Ok(())
}

fn read_scale(pixels: &Element, base: &Directory, slide: &mut Builder) -> Result<()> {
    slide.info.mpp = match (microns(pixels, "PhysicalSizeX"), microns(pixels, "PhysicalSizeY")) {
        (None, None) => properties::resolution(base)?,
        (x, y) => x.zip(y).and_then(|(x, y)| Mpp::new(x, y)).or_else(|| {
            slide.warn(
                "PhysicalSizeX and PhysicalSizeY are not both positive lengths, so the scale is unknown",
            );
            None
        }),
    };
    Ok(())
}

/// Bio-Formats carries a scanner's side pictures over as series called "label image" and "macro image".
fn role(image: &Element) -> Option<&'static str> {
    let name = image.get("Name")?.to_lowercase();
    match name.trim().trim_end_matches("image").trim_end_matches([' ', '_']) {
        "label" => Some("label"),
        "macro" | "overview" => Some("macro"),
        "thumbnail" => Some("thumbnail"),
        "macro mask" => Some(MASK),
        _ => None,
    }
}
