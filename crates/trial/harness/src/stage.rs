//! The slide that cells are timed on: a scaled copy of a small slide, or a large slide as it is.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use slidegate::{Options, Reader, Region};
use slidegate_evidence::{Cell, GateStatus, PageCache, Status, Timed};

use crate::incidents::Incidents;
use crate::oracle::{Finding, Oracles, Who};
use crate::page_cache;
use crate::protocol::{Answer, Trouble};
use crate::reference::Reference;
use crate::regions::Ground;
use crate::scratch::Scratch;
use crate::stamp::Stamp;
use crate::subject::{self, Subject};
use crate::tally::Tally;

/// A cold slide may have this share of its pages resident, and a warm one may lack it.
const STRAY_PAGES: f64 = 0.01;

pub(crate) struct Stage {
    pub path: PathBuf,
    files: Vec<PathBuf>,
    pub ground: Ground,
    pub timed: Timed,
    reference: Reference,
    /// The oracle, or why there is none and whether that is a dispute.
    oracle: Result<Who, (bool, String)>,
    pub stamp: Stamp,
    incidents: Arc<Incidents>,
    /// A scaled slide takes about a second to write and up to 4 GB to keep, so it goes with the stage.
    _scratch: Scratch,
}

impl Stage {
    pub fn set(
        subject: &Subject,
        finding: &Finding,
        machine: &str,
        tiles: u64,
        seed: u64,
        incidents: Arc<Incidents>,
    ) -> Result<Self> {
        let slide = Reader::new(Options::default()).open(&subject.path)?;
        let level = slide.info().levels[0];
        let own_tiles = match &subject.container {
            Some(container) => container.levels[0].stored_tiles().count() as u64,
            None => level.size().pixels() / level.tile.map_or(256 * 256, |tile| tile.pixels().max(1)),
        };
        let scratch = Scratch::new(machine)?;
        let scaled =
            if own_tiles < tiles { scratch.store().scale(&subject.path, tiles, seed)? } else { None };
        let (path, ground, reference) = match &scaled {
            Some(scaled) => {
                let size = scaled.size();
                (
                    scaled.path.clone(),
                    Ground::all_of(Region::new(0, 0, 0, size.width, size.height), size),
                    Reference::of_scaled(scaled),
                )
            }
            None => (subject.path.clone(), Ground::survey(&slide)?, Reference::new(vec![level.size()])),
        };
        let container = subject::container(&path)?;
        let stamp = Stamp::of(&path, container.as_ref())?;
        let files = container.map_or_else(|| vec![path.clone()], |container| container.files);
        let timed = Timed {
            scaled: scaled.is_some(),
            large_enough: scaled.is_some() || own_tiles >= tiles,
            size: ground.size,
            tile: level.tile,
            file_bytes: files.iter().filter_map(|file| file.metadata().ok()).map(|facts| facts.len()).sum(),
        };
        let no_oracle = || (finding.status == GateStatus::Disputed, finding.detail.clone());
        let oracle = finding.witness.as_ref().map(|witness| witness.who).ok_or_else(no_oracle);
        Ok(Self { path, files, ground, timed, reference, oracle, stamp, incidents, _scratch: scratch })
    }

    /// Brings the slide into the page cache or evicts it, and gives the share of it that is there.
    pub fn settle(&self, cache: PageCache) -> Answer<f64> {
        let resident = page_cache::prepare(&self.files, cache).map_err(|cause| {
            let why = format!("the system failed while the page cache was prepared: {cause}");
            self.incidents.spoil(&why);
            Trouble::system(why)
        })?;
        let (state, astray) =
            if cache == PageCache::Cold { ("evicted from", resident) } else { ("held in", 1.0 - resident) };
        if astray > STRAY_PAGES {
            return Err(Trouble::unavailable(format!(
                "the slide cannot be {state} the page cache: {:.0}% is resident",
                resident * 100.0
            )));
        }
        Ok(resident)
    }

    /// If the slide has no oracle, the cells that say so, since nothing may be timed on it.
    pub fn without_oracle<'a>(
        &self,
        entries: impl Iterator<Item = (&'a Tally, bool)>,
    ) -> Option<Vec<(Cell, bool)>> {
        let (disputed, why) = self.oracle.as_ref().err()?;
        let status = if *disputed { Status::OracleDisputed } else { Status::Unavailable };
        let reason = Some(format!("there is no oracle: {why}"));
        let cell = |tally: &Tally| Cell { status, reason: reason.clone(), ..tally.cell.clone() };
        Some(entries.map(|(tally, repeat)| (cell(tally), repeat)).collect())
    }

    /// The expected pixels, once the oracle has decoded what `regions` need.
    pub fn reference(&mut self, oracles: &mut Oracles, regions: &[Region]) -> Answer<&Reference> {
        let failed =
            |why: String| Trouble::unavailable(format!("the oracle cannot read the timed slide: {why}"));
        let who = self.oracle.clone().map_err(|(_, why)| failed(why))?;
        let (process, _) = oracles.open(who, &self.path).map_err(failed)?;
        self.reference.prepare(process, regions).map_err(|trouble| failed(trouble.error))?;
        Ok(&self.reference)
    }
}
