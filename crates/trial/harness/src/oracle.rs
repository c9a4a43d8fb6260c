//! Chooses the reader that says what a slide's pixels are, and checks it against the others.
//!
//! The oracle is OpenSlide, except on the traits listed here and on slides that OpenSlide refuses: then it is
//! tifffile or wsidicom. A generated slide's source pixels settle any disagreement.

use std::sync::Arc;

use slidegate::{Codec, Region, RouteName, Size};
use slidegate_core::{Container, Family, TiledImage};
use slidegate_evidence::{GateStatus, Picture, Tolerance};
use slidegate_fixtures::Truth;
use slidegate_libraries::PythonWorker;

use crate::fidelity::{self, Errors};
use crate::inspected_slide::InspectedSlide;
use crate::launcher::{Launcher, WorkerOptions};
use crate::picture::{crop, side_by_side};
use crate::process::Process;
use crate::protocol::{Open, Opened};
use crate::reference::{COARSE_SIDE, Reference};

/// The trait of a slide, if any, that OpenSlide 4.0.1 is known to refuse or to get wrong.
pub(crate) fn beyond_openslide(inspected: &InspectedSlide) -> Option<&'static str> {
    let Container { info, levels, .. } = inspected.container.as_ref()?;
    let has_hole = |image: &Arc<TiledImage>| (image.stored_tiles().count() as u64) < image.grid.pixels();
    let traits = [
        (inspected.tile_headers.iter().any(|header| header.codec == Codec::Htj2k), "HTJ2K"),
        (
            inspected.tile_headers.iter().any(|header| header.warning.is_some()),
            "a colour tag that disagrees with the stream",
        ),
        (info.focal_planes * info.optical_paths > 1, "several focal planes or optical paths"),
        // OpenSlide discards the stored tiles of the coarser levels above such a hole.
        (
            info.format == "aperio" && levels[..levels.len() - 1].iter().any(has_hole),
            "zero-length Aperio tiles below the coarsest level",
        ),
        (matches!(info.format.as_str(), "motic" | "qptiff"), "a layout that it takes for generic TIFF"),
        // Outside JPEG, libtiff turns each tile by itself.
        (
            info.properties.get("tiff.Orientation").is_some_and(|orientation| orientation != "1"),
            "an Orientation other than the default",
        ),
        (info.series > 1, "several series or scanned regions"),
        (info.format == "ome-tiff", "OME metadata and SubIFD levels"),
    ];
    traits.iter().find(|(present, _)| *present).map(|(_, name)| *name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum OracleName {
    #[strum(serialize = "OpenSlide")]
    OpenSlide,
    Tifffile,
    Wsidicom,
}

impl OracleName {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A reader's account of the parts of a slide that the gates look at.
pub(crate) struct OracleReading {
    pub who: OracleName,
    pub reference: Reference,
}

impl OracleReading {
    /// The mean error of the window that is furthest from a generated slide's source pixels.
    fn error_from_source(&self, truth: &Truth, windows: &[Region]) -> f64 {
        let mut worst = 0.0_f64;
        for window in windows {
            let source = crop(&truth.levels[window.level as usize], window);
            worst = worst.max(Errors::between(&self.reference.expected(window), &source).mean());
        }
        worst
    }

    fn errors_from(&self, other: &Self, windows: &[Region]) -> Errors {
        let mut errors = Errors::default();
        for window in windows {
            errors =
                errors + Errors::between(&self.reference.expected(window), &other.reference.expected(window));
        }
        errors
    }
}

/// What came of asking the oracles about a slide.
pub(crate) struct OracleCheck {
    /// The oracle, if one can be trusted.
    pub reading: Option<OracleReading>,
    /// Why OpenSlide is not the oracle, if it is not.
    pub not_openslide: Option<String>,
    pub status: GateStatus,
    pub detail: String,
    pub picture: Option<Picture>,
}

impl OracleCheck {
    /// Why a route's gates are skipped on the slide: it is OpenSlide, which is no oracle there.
    pub fn excuse(&self, route: Option<RouteName>) -> Option<&str> {
        self.not_openslide.as_deref().filter(|_| route == Some(RouteName::OpenSlide))
    }
}

/// The parts of a slide that the gates look at: a window on level 0, round its busiest tile, and the top
/// left of each coarser level. Levels with rebuilt tiles are left out, since no two readers rebuild alike.
pub(crate) fn windows(inspected: &InspectedSlide) -> Vec<Region> {
    let images = inspected.container.as_ref().map_or(&[][..], |container| &container.levels);
    let rebuilt = images.iter().position(|image| image.rebuild_from.is_some()).unwrap_or(usize::MAX);
    let window = |(index, level): (usize, &slidegate::Level)| {
        let side = if index == 0 { 2560 } else { COARSE_SIDE };
        let (width, height) = (level.width.min(side), level.height.min(side));
        let busiest = images.first().filter(|_| index == 0).and_then(|image| {
            let (column, row) = image
                .position(image.stored_tiles().max_by_key(|&tile| image.stored_len(tile, 0).unwrap_or(0))?);
            Some((column * image.tile.width, row * image.tile.height))
        });
        let (x, y) = busiest.unwrap_or(if index == 0 { (level.width / 2, level.height / 2) } else { (0, 0) });
        let start =
            |centre: u32, len: u32, side: u32| i64::from(centre.saturating_sub(len / 2).min(side - len));
        Region::new(index as u32, start(x, width, level.width), start(y, height, level.height), width, height)
    };
    inspected.info.iter().flat_map(|info| info.levels.iter().enumerate().take(rebuilt)).map(window).collect()
}

/// Regions that reach over the four corners of level 0, which on a full-size slide are far from any window.
pub(crate) fn corners(inspected: &InspectedSlide) -> Vec<Region> {
    let Some(info) = &inspected.info else { return Vec::new() };
    let (right, bottom) = (i64::from(info.levels[0].width) - 33, i64::from(info.levels[0].height) - 21);
    [(-7, -5), (right, -5), (-7, bottom), (right, bottom)].map(|(x, y)| Region::new(0, x, y, 64, 48)).into()
}

/// A small region of a window, from its middle, to show in a report.
pub(crate) fn region_to_show(window: &Region) -> Region {
    let (width, height) = (window.width.min(160), window.height.min(120));
    Region::new(
        0,
        window.x + i64::from((window.width - width) / 3),
        window.y + i64::from((window.height - height) / 2),
        width,
        height,
    )
}

/// The processes of the three oracles.
pub(crate) struct Oracles {
    openslide: Process,
    tifffile: Process,
    wsidicom: Process,
    threads: usize,
}

impl Oracles {
    pub fn new(launcher: &Launcher<'_>, threads: usize) -> Self {
        let openslide = WorkerOptions { route: Some(RouteName::OpenSlide), decoder: None, hide_gpu: true };
        Self {
            openslide: launcher.ours(openslide),
            tifffile: launcher.python(PythonWorker::Tifffile),
            wsidicom: launcher.python(PythonWorker::Wsidicom),
            threads,
        }
    }

    /// An oracle's process, with the slide at `path` open.
    pub fn open(
        &mut self,
        who: OracleName,
        path: &std::path::Path,
    ) -> Result<(&mut Process, Opened), String> {
        let process = match who {
            OracleName::OpenSlide => &mut self.openslide,
            OracleName::Tifffile => &mut self.tifffile,
            OracleName::Wsidicom => &mut self.wsidicom,
        };
        let tile_cache_bytes = if who == OracleName::OpenSlide { 256 << 20 } else { 0 };
        let open = Open { tile_cache_bytes, ..Open::plain(path, self.threads) };
        let opened = process.open(&open).map_err(|failure| failure.error)?;
        Ok((process, opened))
    }

    fn read_windows(
        &mut self,
        who: OracleName,
        inspected: &InspectedSlide,
        windows: &[Region],
    ) -> Result<OracleReading, String> {
        let (process, opened) = self.open(who, &inspected.path)?;
        if opened.levels.len() < windows.len() {
            return Err(format!("it finds only {} of the levels", opened.levels.len()));
        }
        let mut reference = Reference::of_blocks(
            opened.levels.iter().map(|&(width, height)| Size::new(width, height)).collect(),
        );
        reference
            .prepare(process, &[windows, &corners(inspected)].concat())
            .map_err(|failure| failure.error)?;
        Ok(OracleReading { who, reference })
    }

    pub fn check(&mut self, inspected: &InspectedSlide, tolerance: Tolerance) -> OracleCheck {
        let windows = windows(inspected);
        let second = inspected.container.as_ref().map(|container| {
            if container.family == Family::Dicom { OracleName::Wsidicom } else { OracleName::Tifffile }
        });
        let first = self.read_windows(OracleName::OpenSlide, inspected, &windows);
        let second = second
            .ok_or_else(|| "there is none for this vendor".to_owned())
            .and_then(|who| self.read_windows(who, inspected, &windows));
        let not_openslide = match (beyond_openslide(inspected), &first) {
            (Some(name), _) => Some(format!("OpenSlide cannot be trusted with {name}")),
            (None, Err(why)) => Some(format!("OpenSlide does not read it: {why}")),
            (None, Ok(_)) => None,
        };
        let picture = match (&not_openslide, &first) {
            (Some(why), Ok(first)) => openslide_fault(inspected, first, &windows[0], why),
            _ => None,
        };
        let mut notes: Vec<_> = not_openslide.iter().cloned().collect();
        notes.extend(second.as_ref().err().map(|why| format!("no second reader: {why}")));
        let mut readings = Vec::from_iter(first.ok().filter(|_| not_openslide.is_none()));
        readings.extend(second.ok());

        let mut check = OracleCheck {
            reading: None,
            not_openslide,
            status: GateStatus::Skipped,
            detail: String::new(),
            picture,
        };
        if let Some(truth) = &inspected.truth {
            readings.retain(|reading| {
                let worst = reading.error_from_source(truth, &windows);
                let (name, loss) = (reading.who.name(), truth.loss);
                let verb = if worst <= loss { "agrees with" } else { "is set aside: it differs from" };
                notes.push(format!("{name} {verb} the source pixels (mean error {worst:.2}, loss {loss})"));
                worst <= loss
            });
            if !readings.is_empty() {
                check.status = GateStatus::Passed;
            }
        } else if let [first, second] = &readings[..] {
            let found = first.errors_from(second, &windows).against(tolerance);
            notes.push(format!("OpenSlide against {}: {}", second.who.name(), fidelity::describe(&found)));
            if found.holds() {
                check.status = GateStatus::Passed;
            } else {
                check.status = GateStatus::Disputed;
                check.picture = disagreement(inspected, first, second, &windows[0]);
                readings.clear();
            }
        } else {
            notes.push("nothing else can confirm the oracle".to_owned());
        }
        OracleCheck { reading: readings.into_iter().next(), detail: notes.join("; "), ..check }
    }
}

/// Shows two oracles' pictures of the same region.
fn disagreement(
    inspected: &InspectedSlide,
    first: &OracleReading,
    second: &OracleReading,
    window: &Region,
) -> Option<Picture> {
    let region = region_to_show(window);
    let [a, b] = [first, second].map(|reading| reading.reference.expected(&region));
    let pair = [(first.who.name(), &a[..]), (second.who.name(), &b[..])];
    side_by_side(&inspected.record.name, "The oracles disagree.".to_owned(), region.size(), pair)
}

/// Shows OpenSlide's picture beside ours, on a generated slide that it reads wrongly.
fn openslide_fault(
    inspected: &InspectedSlide,
    openslide: &OracleReading,
    window: &Region,
    why: &str,
) -> Option<Picture> {
    let (truth, region) = (inspected.truth.as_ref()?, region_to_show(window));
    let theirs = openslide.reference.expected(&region);
    let wrong = Errors::between(&theirs, &crop(&truth.levels[0], &region)).mean() > 4.0 * truth.loss.max(1.0);
    let slide =
        wrong.then(|| slidegate::Reader::new(slidegate::Options::default()).open(&inspected.path).ok())??;
    let caption = format!("{why}. {}", inspected.record.description);
    side_by_side(
        &inspected.record.name,
        caption,
        region.size(),
        [("OpenSlide", &theirs), ("slidegate", &slide.read(&[region]).ok()?.pixels)],
    )
}
