//! Tells from a file's content who can read it.

use std::path::Path;
use std::sync::Arc;

use slidegate_codec::Stream;
use slidegate_core::{Container, Error, ErrorKind, Mpp, Plane, Result, RouteName, SlideInfo};
use slidegate_route_openslide::OpenSlide;
use slidegate_storage::Watch;
use slidegate_tiff::Detected;

use crate::reader::Resources;

pub(crate) enum Content {
    /// One of our containers, and each level's kind of stream where a tile could be read.
    Ours(Box<Container>, Vec<Option<Stream>>),
    /// A slide that OpenSlide reads, and why our containers do not.
    Foreign(Arc<OpenSlide>, Error),
}

fn detect(path: &Path, plane: Plane) -> Result<Detected> {
    if slidegate_dicom::detect(path) {
        return Ok(Detected::Slide(Box::new(slidegate_dicom::open(path, plane)?)));
    }
    let detected = slidegate_tiff::open(path)?;
    match plane == Plane::default() {
        true => Ok(detected),
        false => Err(Error::request("the slide has only one focal plane and one optical path")),
    }
}

/// Reads one tile header of each level, and warns where it overrules the container.
fn survey(container: &mut Container) -> Result<Vec<Option<Stream>>> {
    let mut streams = Vec::new();
    for (index, image) in container.levels.iter().enumerate() {
        let (stream, warning) = match slidegate_codec::survey(image) {
            Ok(stream) => (stream.clone(), stream.and_then(|stream| stream.warning)),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Err(error.context(format!("level {index}")));
            }
            Err(error) => (None, Some(format!("its first tiles cannot be read: {error}"))),
        };
        container.info.warnings.extend(warning.map(|warning| format!("level {index}: {warning}")));
        streams.push(stream);
    }
    Ok(streams)
}

/// Also gives a watch on each file that is handed to OpenSlide.
pub(crate) fn open(
    resources: &Resources,
    path: &Path,
    plane: Plane,
) -> Result<(Content, SlideInfo, Vec<Watch>)> {
    let options = &resources.options;
    let openslide = |file: &Path| {
        slidegate_tiff::check_claims(file)?;
        OpenSlide::open(file, resources.workers.clone(), options.fill, options.tile_cache_bytes)
    };
    let foreign = |why: String| -> Result<_> {
        let why = Error::new(ErrorKind::ContainerUnsupported, why);
        let watches = vec![Watch::new(path)?];
        let slide = openslide(path).map_err(|error| error.context(&why))?;
        let info = slide.info().clone();
        Ok((Content::Foreign(slide, why), info, watches))
    };
    let (content, mut info, watches) =
        match (detect(path, plane), options.route == Some(RouteName::OpenSlide)) {
            (Ok(Detected::Vendor(vendor)), _) => {
                foreign(format!("it is a {vendor} slide, which only OpenSlide reads"))?
            }
            (Ok(Detected::NotTiff), _) => foreign("it is neither a TIFF nor a DICOM slide".to_owned())?,
            (Ok(Detected::Slide(mut container)), false) => {
                let streams = survey(&mut container)?;
                let info = container.info.clone();
                (Content::Ours(container, streams), info, Vec::new())
            }
            (Ok(Detected::Slide(mut container)), true) => {
                if plane != Plane::default() {
                    return Err(Error::request("OpenSlide cannot choose a focal plane or an optical path"));
                }
                let watches = container.files.iter().map(|file| Watch::new(file)).collect::<Result<_>>()?;
                // OpenSlide opens a DICOM series from one of its files, and trusts colour tags that we found to lie.
                let slide = openslide(&container.files[0])?;
                let mut info = slide.info().clone();
                if survey(&mut container)?.iter().flatten().any(|stream| stream.warning.is_some()) {
                    info.warnings.push(
                        "the colour tag disagrees with the tiles, so OpenSlide's colours may be wrong"
                            .to_owned(),
                    );
                }
                (Content::Foreign(slide, Error::request("openslide was asked for by name")), info, watches)
            }
            // What our containers call unsupported stays refused, since OpenSlide would guess at it.
            (Err(error), true) if error.kind() == ErrorKind::Malformed && path.is_file() => {
                foreign(error.to_string())?
            }
            (Err(error), _) => return Err(error),
        };
    if let Some(Mpp { x, y }) = info.mpp.filter(|mpp| !mpp.is_plausible()) {
        info.warnings.push(format!(
            "the stated MPP of {x} x {y} is implausible; a read at a target MPP needs an override"
        ));
    }
    Ok((content, info, watches))
}
