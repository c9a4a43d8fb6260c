//! The pixel gate: every position of every batch size, the edges, the coarser levels, and the tile cache.

use slidegate::{Region, RouteName, Size};
use slidegate_evidence::{Access, GateStatus, Picture, Role};

use super::check::{Check, open};
use crate::fidelity::{self, Errors};
use crate::inspected_slide::InspectedSlide;
use crate::launcher::ContenderProcess;
use crate::oracle::{self, OracleCheck};
use crate::picture::side_by_side;
use crate::process::Process;
use crate::protocol::{Answer, Read};
use crate::tissue_map::TissueMap;
use crate::{Experiment, derive_seed};

/// Smaller than a tile, and no multiple of a JPEG block.
const PATCH: Size = Size::new(101, 75);
/// Enough for a window's tiles.
const ROOMY_CACHE: u64 = 64 << 20;
/// Too small for them, so that tiles are evicted during a read.
const TIGHT_CACHE: u64 = 2 << 20;

/// How far whole levels were from a generated slide's source pixels.
#[derive(Clone, Copy)]
pub(super) struct SourceError {
    /// The mean error of the worst level.
    worst: f64,
    /// What the slide's encoding may lose.
    loss: f64,
}

pub(super) struct PixelGate<'a> {
    pub inspected: &'a InspectedSlide,
    pub oracle_check: &'a OracleCheck,
    pub experiment: &'a Experiment,
}

impl PixelGate<'_> {
    /// Patches scattered over the level-0 window: one full batch and a short one.
    pub fn scattered(&self, window: &Region, batch: usize) -> Read {
        let tissue = TissueMap::all_of(Region { x: 0, y: 0, ..*window }, window.size());
        let seed = derive_seed(self.experiment.seed, format!("gate/{}/{batch}", self.inspected.record.name));
        let regions = tissue.regions(Access::Random, PATCH, batch + 3, seed);
        Read::plain(
            regions
                .iter()
                .map(|region| Region { x: region.x + window.x, y: region.y + window.y, ..*region })
                .collect(),
            batch,
        )
    }

    /// One batch of mixed sizes and levels, which reaches over level 0's corners and every edge that a window touches.
    fn mixed(&self, windows: &[Region], exact_on_every_level: bool) -> Read {
        let levels = self.inspected.info.as_ref().map_or(&[][..], |info| &info.levels);
        let mut regions = [windows, &oracle::corners(self.inspected)].concat();
        for (window, level) in
            windows.iter().zip(levels).take(if exact_on_every_level { usize::MAX } else { 1 })
        {
            let (right, bottom) = (window.x + i64::from(window.width), window.y + i64::from(window.height));
            let at = |x, y, width, height| Region::new(window.level, x, y, width, height);
            regions.extend([at(right - 1, bottom - 1, 1, 1), at(-500, -500, 20, 30)]);
            regions.extend((window.x == 0 && window.y == 0).then(|| at(-7, -5, 40, 30)));
            regions.extend(
                ((right, bottom) == (level.width.into(), level.height.into()))
                    .then(|| at(right - 33, bottom - 21, 64, 48)),
            );
        }
        let batch = regions.len();
        Read::plain(regions, batch)
    }

    /// Compares a read with the oracle. Without one, nothing is counted.
    pub fn compare(&self, process: &mut Process, read: &Read) -> Answer<Errors> {
        let (_, output) = process.read(read)?;
        let against = |reading: &oracle::OracleReading| {
            Errors::of_read(read, output, |region| reading.reference.expected(region))
        };
        Ok(self.oracle_check.reading.as_ref().map(against).unwrap_or_default())
    }

    /// Compares the first `levels` levels with the source pixels, if the slide is generated.
    pub fn against_source(&self, process: &mut Process, levels: usize) -> Answer<Option<SourceError>> {
        let Some(truth) = &self.inspected.truth else { return Ok(None) };
        let mut worst = 0.0;
        for (picture, level) in truth.levels.iter().zip(0..).take(levels) {
            let read =
                Read::plain(vec![Region::new(level, 0, 0, picture.size.width, picture.size.height)], 1);
            worst = Errors::between(process.read(&read)?.1, &picture.pixels).mean().max(worst);
        }
        Ok(Some(SourceError { worst, loss: truth.loss }))
    }

    /// Turns what was found into the gate's outcome.
    pub fn conclude(&self, fidelity: slidegate_evidence::Fidelity, source: Option<SourceError>) -> Check {
        let oracle = self
            .oracle_check
            .reading
            .as_ref()
            .map(|reading| format!("against {}: {}", reading.who.name(), fidelity::describe(&fidelity)));
        let from_source = source.map(|SourceError { worst, loss }| {
            format!("against the source pixels: mean error {worst:.2}, where {loss} is allowed")
        });
        let held = (oracle.is_none() || fidelity.holds())
            && source.is_none_or(|SourceError { worst, loss }| worst <= loss);
        match (&oracle, &from_source) {
            (None, None) if self.oracle_check.status == GateStatus::Disputed => {
                Check::new(GateStatus::Disputed, &self.oracle_check.detail)
            }
            (None, None) => Check::skipped(format!("there is no oracle: {}", self.oracle_check.detail)),
            _ => {
                let fidelity = oracle.is_some().then_some(fidelity);
                Check {
                    fidelity,
                    ..Check::judged(
                        held,
                        oracle.into_iter().chain(from_source).collect::<Vec<_>>().join("; "),
                    )
                }
            }
        }
    }

    pub fn run(&self, reader: &mut ContenderProcess, illustrate: bool, pictures: &mut Vec<Picture>) -> Check {
        self.try_run(reader, illustrate, pictures).unwrap_or_else(Check::from)
    }

    fn try_run(
        &self,
        reader: &mut ContenderProcess,
        illustrate: bool,
        pictures: &mut Vec<Picture>,
    ) -> Answer<Check> {
        let (inspected, process, windows) =
            (self.inspected, &mut reader.process, oracle::windows(self.inspected));
        // OpenSlide would decode a tile again for each small patch, which only makes the gate slow.
        let openslide = reader.route == Some(RouteName::OpenSlide);
        let opened = process.open(&open(inspected, if openslide { ROOMY_CACHE } else { 0 }))?;
        let mut errors = Errors::default();
        for &batch in &self.experiment.matrix.batch {
            errors = errors + self.compare(process, &self.scattered(&windows[0], batch))?;
        }
        // Peers are judged on level 0, which is all that they are timed on.
        let levels = if reader.route.is_some() { usize::MAX } else { 1 };
        if reader.route.is_some() {
            errors = errors + self.compare(process, &self.mixed(&windows, !openslide))?;
        }
        let source = self.against_source(process, if openslide { windows.len() } else { levels })?;

        let shown = illustrate && inspected.truth.is_some() && reader.contender.role == Role::Candidate;
        if let Some(reading) = self.oracle_check.reading.as_ref().filter(|_| shown) {
            let (region, name) = (oracle::region_to_show(&windows[0]), reader.contender.to_string());
            let (expected, found) =
                (reading.reference.expected(&region), process.read(&Read::plain(vec![region], 1))?.1);
            let pair = [(reading.who.name(), &expected[..]), (&name[..], found)];
            pictures.extend(side_by_side(
                &inspected.record.name,
                format!("{name} against the oracle."),
                region.size(),
                pair,
            ));
        }
        if reader.route.is_some() && !openslide {
            process.open(&open(inspected, TIGHT_CACHE))?;
            for batch in [8, 9] {
                errors = errors + self.compare(process, &self.scattered(&windows[0], batch))?;
            }
        }
        Ok(self.conclude(
            errors.against(inspected.tolerance(levels, reader.decoding(&opened), self.experiment)),
            source,
        ))
    }
}
