//! The slide that cells are timed on: a scaled copy of a small slide, or a large slide as it is.

use std::path::PathBuf;

use anyhow::Result;
use slidegate::{Options, Reader, Region};
use slidegate_evidence::{GateStatus, Timed};
use slidegate_fixtures::{Scaled, Store};

use crate::oracle::{Finding, Oracles, Who};
use crate::protocol::{Answer, Trouble};
use crate::reference::Reference;
use crate::regions::Ground;
use crate::subject::{self, Subject};

pub(crate) struct Stage {
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
    pub ground: Ground,
    pub timed: Timed,
    reference: Reference,
    /// The oracle, or why there is none and whether that is a dispute.
    pub oracle: Result<Who, (bool, String)>,
    scaled: Option<Scaled>,
}

impl Stage {
    pub fn set(subject: &Subject, finding: &Finding, store: &Store, tiles: u64, seed: u64) -> Result<Self> {
        let slide = Reader::new(Options::default()).open(&subject.path)?;
        let level = slide.info().levels[0];
        let own_tiles = match &subject.container {
            Some(container) => container.levels[0].stored_tiles().count() as u64,
            None => level.size().pixels() / level.tile.map_or(256 * 256, |tile| tile.pixels().max(1)),
        };
        let scaled = if own_tiles < tiles { store.scale(&subject.path, tiles, seed)? } else { None };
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
        let files = subject::container(&path).map_or_else(|| vec![path.clone()], |container| container.files);
        let timed = Timed {
            scaled: scaled.is_some(),
            large_enough: scaled.is_some() || own_tiles >= tiles,
            size: ground.size,
            tile: level.tile,
            file_bytes: files.iter().filter_map(|file| file.metadata().ok()).map(|facts| facts.len()).sum(),
        };
        let no_oracle = || (finding.status == GateStatus::Disputed, finding.detail.clone());
        let oracle = finding.witness.as_ref().map(|witness| witness.who).ok_or_else(no_oracle);
        Ok(Self { path, files, ground, timed, reference, oracle, scaled })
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

impl Drop for Stage {
    /// A scaled slide takes about a second to write and up to a gigabyte to keep.
    fn drop(&mut self) {
        self.scaled.iter().for_each(|scaled| _ = scaled.remove());
    }
}
