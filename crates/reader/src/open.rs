//! Opens a path with one of our containers, or else with OpenSlide.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use slidegate_codec::TileHeader;
use slidegate_core::{Container, Error, ErrorKind, Part, Result, RouteName, SlideInfo, Workers};
use slidegate_formats::Opened;
use slidegate_route_openslide::OpenSlide;
use slidegate_storage::{Opening, Watch};

use crate::resources::Resources;

const ONLY_PATHS: &str = "OpenSlide reads only from the file system: copy the file to a disk or a mount";

pub(crate) enum Content {
    /// One of our containers, and each level's kind of stream where a tile could be read.
    Ours(Box<Container>, Vec<Option<TileHeader>>),
    /// A slide that OpenSlide reads, and why our containers do not.
    Foreign(Arc<OpenSlide>, Error),
}

/// The content, its metadata, and a watch on each file that is handed to OpenSlide.
type OpenedSlide = (Content, SlideInfo, Vec<Watch>);

/// Reads one tile header of each level, and warns where it overrules the container.
fn survey(container: &mut Container) -> Result<Vec<Option<TileHeader>>> {
    let levels = &container.levels;
    let surveyed = vec![OnceLock::new(); levels.len()];
    let survey = |index: usize| surveyed[index].get_or_init(|| slidegate_codec::survey(&levels[index]));
    if levels.iter().flat_map(|image| &image.sources).any(|source| source.request_cost().is_some()) {
        Workers::new(levels.len()).run(levels.len(), |(), index| _ = survey(index));
    }
    let mut streams = Vec::new();
    for index in 0..levels.len() {
        let (stream, warning) = match survey(index).clone() {
            Ok(stream) => (stream.clone(), stream.and_then(|stream| stream.warning)),
            Err(error) if error.kind() == ErrorKind::Unsupported || !error.is_bad_data() => {
                return Err(error.context(format!("level {index}")));
            }
            Err(error) => (None, Some(format!("its first tiles cannot be read: {error}"))),
        };
        container.info.warnings.extend(warning.map(|warning| format!("level {index}: {warning}")));
        streams.push(stream);
    }
    Ok(streams)
}

/// Hands the first of a slide's `files` to OpenSlide, because of `why`.
fn with_openslide(resources: &Resources, files: &[PathBuf], why: Error) -> Result<OpenedSlide> {
    let options = &resources.options;
    let watches = files.iter().map(|file| Watch::new(file)).collect::<Result<_>>()?;
    slidegate_tiff::check_claims(&files[0])?;
    let slide = OpenSlide::open(&files[0], options.fill, options.tile_cache_bytes)?;
    let info = slide.info().clone();
    Ok((Content::Foreign(slide, why), info, watches))
}

/// Opens a slide that our containers do not read.
fn foreign(resources: &Resources, opening: &Opening, part: Part, why: &str) -> Result<OpenedSlide> {
    if !opening.is_local() {
        return Err(Error::new(ErrorKind::ContainerUnsupported, format!("{why}; {ONLY_PATHS}")));
    }
    refuse_other_parts(part)?;
    let files = slidegate_route_openslide::files(opening.name())?;
    with_openslide(resources, &files, Error::new(ErrorKind::ContainerUnsupported, why))
        .map_err(|error| error.context(why))
}

fn of_vendor(
    resources: &Resources,
    opening: &Opening,
    part: Part,
    vendor: &str,
    why: &str,
) -> Result<OpenedSlide> {
    let opened = foreign(resources, opening, part, &format!("it is a {vendor} slide, {why}"))?;
    if opened.1.format == "generic-tiff" {
        return Err(Error::unsupported(format!(
            "a {vendor} slide that OpenSlide takes for a generic TIFF, which gives the wrong picture"
        )));
    }
    Ok(opened)
}

fn refuse_other_parts(part: Part) -> Result<()> {
    if part != Part::default() {
        return Err(Error::request("OpenSlide cannot choose a series, a focal plane or an optical path"));
    }
    Ok(())
}

/// Opens a slide that our containers read, where OpenSlide was asked for by name.
fn by_request(resources: &Resources, mut container: Container, part: Part) -> Result<OpenedSlide> {
    refuse_other_parts(part)?;
    let why = Error::request("openslide was asked for by name");
    let (content, mut info, watches) = match with_openslide(resources, &container.files, why) {
        // OpenSlide has no error codes, but what it refuses in a sound slide is a trait that it lacks.
        Err(error) if error.kind() == ErrorKind::Malformed && container.info.warnings.is_empty() => {
            return Err(Error::new(ErrorKind::Unsupported, error));
        }
        opened => opened?,
    };
    // OpenSlide divides the sizes of padded levels, and trusts colour tags that we found to lie.
    for (theirs, ours) in info.levels.iter_mut().zip(&container.info.levels) {
        if theirs.size() == ours.size() {
            theirs.downsample = ours.downsample;
        }
    }
    if survey(&mut container)?.iter().flatten().any(|stream| stream.warning.is_some()) {
        info.warnings
            .push("the colour tag disagrees with the tiles, so OpenSlide's colours may be wrong".to_owned());
    }
    Ok((content, info, watches))
}

/// Also gives a watch on each file that is handed to OpenSlide.
pub(crate) fn open(resources: &Resources, opening: &Opening, part: Part) -> Result<OpenedSlide> {
    let (path, openslide_named) = (opening.name(), resources.options.route == Some(RouteName::OpenSlide));
    if openslide_named && !opening.is_local() {
        return Err(Error::request(ONLY_PATHS));
    }
    let format = slidegate_formats::detect(path)?;
    let is_series = format.is_some_and(|format| format.is_series);
    let (content, mut info, watches) = match format
        .map_or(Ok(Opened::Unknown), |format| (format.open)(path, part))
    {
        Ok(Opened::Container(container)) if openslide_named => by_request(resources, *container, part)?,
        Ok(Opened::Container(mut container)) => {
            let streams = survey(&mut container)?;
            let info = container.info.clone();
            (Content::Ours(container, streams), info, Vec::new())
        }
        Ok(Opened::Vendor(vendor)) => {
            of_vendor(resources, opening, part, vendor, "which only OpenSlide reads")?
        }
        Ok(Opened::Variant(vendor, why)) => of_vendor(
            resources,
            opening,
            part,
            vendor,
            &format!("of a kind that is left to OpenSlide ({why})"),
        )?,
        Ok(Opened::Unknown) => foreign(resources, opening, part, "it is neither a TIFF nor a DICOM slide")?,
        // OpenSlide would guess at what our containers call unsupported, and would open a damaged series without
        // the files that it cannot read. Both stay refused.
        Err(error) if openslide_named && error.kind() == ErrorKind::Malformed && !is_series => {
            foreign(resources, opening, part, &error.to_string())?
        }
        Err(error) => return Err(error),
    };
    slidegate_formats::drop_false_scale(&mut info);
    Ok((content, info, watches))
}
