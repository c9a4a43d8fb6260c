//! The slide that cells are timed on: a scaled copy of a small slide, or a large slide as it is.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use slidegate::{Options, Reader, Region, Size};
use slidegate_evidence::{Access, Cell, GateStatus, PageCache, Status, TimedSlideRecord};

use crate::cell_builder::{CellBuilder, TimedCell};
use crate::container;
use crate::incidents::Incidents;
use crate::inspected_slide::InspectedSlide;
use crate::oracle::{OracleCheck, OracleName, Oracles};
use crate::page_cache::CachedFiles;
use crate::patch_sample::PatchSample;
use crate::protocol::{Answer, Failure};
use crate::reference::Reference;
use crate::scratch::Scratch;
use crate::stamp::Stamp;
use crate::tissue_map::TissueMap;
use crate::{Experiment, derive_seed};

/// The files of a slide that only OpenSlide reads. Some vendors' pixels are not in the file that is opened.
fn vendor_files(path: &Path) -> Vec<PathBuf> {
    let list = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let stem = path.with_extension("");
    let mut files: Vec<_> = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("mrxs") => list(&stem).chain([path.to_owned()]).collect(),
        // Hamamatsu's images are named after their index file.
        Some("vms" | "vmu") => list(&path.with_file_name(""))
            .filter(|file| {
                file.as_os_str().as_encoded_bytes().starts_with(stem.as_os_str().as_encoded_bytes())
            })
            .collect(),
        _ => vec![path.to_owned()],
    };
    files.retain(|file| file.is_file());
    files
}

#[derive(Clone)]
struct NoOracle {
    is_disputed: bool,
    why: String,
}

pub(crate) struct TimedSlide {
    pub path: PathBuf,
    files: CachedFiles,
    pub tissue: TissueMap,
    /// What rounds draw from, on a slide whose pixels do not fit in memory.
    sample: Option<PatchSample>,
    pub timed: TimedSlideRecord,
    reference: Reference,
    oracle: Result<OracleName, NoOracle>,
    pub stamp: Stamp,
    incidents: Arc<Incidents>,
    /// A scaled slide takes about a second to write and up to 4 GB to keep, so it goes with this.
    _scratch: Scratch,
}

impl TimedSlide {
    pub fn new(
        inspected: &InspectedSlide,
        oracle_check: &OracleCheck,
        machine: &str,
        tiles: u64,
        experiment: &Experiment,
        incidents: Arc<Incidents>,
    ) -> Result<Self> {
        let (seed, patch) = (experiment.seed, Size::new(experiment.matrix.patch, experiment.matrix.patch));
        let slide = Reader::new(Options::default()).open(&inspected.path)?;
        let level = slide.info().levels[0];
        let own_tiles = match &inspected.container {
            Some(container) => container.levels[0].stored_tiles().count() as u64,
            None => level.size().pixels() / level.tile.map_or(256 * 256, |tile| tile.pixels().max(1)),
        };
        let scratch = Scratch::new(machine)?;
        let scaled =
            if own_tiles < tiles { scratch.store().scale(&inspected.path, tiles, seed)? } else { None };
        let (path, tissue) = match &scaled {
            Some(scaled) => {
                let size = scaled.size();
                (scaled.path.clone(), TissueMap::all_of(Region::new(0, 0, 0, size.width, size.height), size))
            }
            None => (inspected.path.clone(), TissueMap::survey(&slide)?),
        };
        // Expected pixels get a quarter of the host budget. The rest is for the pixels that contenders hand over.
        let most_bytes = (experiment.budget.memory().host.unwrap_or(0) / 4) as usize;
        let (reference, sample) = match &scaled {
            Some(scaled) => (Reference::of_scaled(scaled), None),
            None if tissue.size.rgb_bytes() <= most_bytes => (Reference::of_blocks(vec![tissue.size]), None),
            None => {
                let sample = PatchSample::new(&tissue, patch, most_bytes, derive_seed(seed, "sample"));
                (Reference::of_patches(tissue.size, sample.patches(), most_bytes), Some(sample))
            }
        };
        let container = container::open(&path)?;
        let stamp = Stamp::of(&path, container.as_ref())?;
        let files = container.map_or_else(|| vendor_files(&path), |container| container.files);
        let timed = TimedSlideRecord {
            scaled: scaled.is_some(),
            large_enough: scaled.is_some() || own_tiles >= tiles,
            size: tissue.size,
            tile: level.tile,
            file_bytes: files.iter().filter_map(|file| file.metadata().ok()).map(|facts| facts.len()).sum(),
        };
        let no_oracle = || NoOracle {
            is_disputed: oracle_check.status == GateStatus::Disputed,
            why: oracle_check.detail.clone(),
        };
        let oracle = oracle_check.reading.as_ref().map(|reading| reading.who).ok_or_else(no_oracle);
        let files = CachedFiles::new(files);
        Ok(Self {
            path,
            files,
            tissue,
            sample,
            timed,
            reference,
            oracle,
            stamp,
            incidents,
            _scratch: scratch,
        })
    }

    /// The first `count` regions of the list that `seed` stands for, for readers with a tile cache of `cache_bytes`.
    pub fn regions(
        &self,
        access: Access,
        patch: Size,
        count: usize,
        cache_bytes: u64,
        seed: u64,
    ) -> Vec<Region> {
        let mut regions = match &self.sample {
            Some(sample) => sample.draw(access, patch, count, cache_bytes, seed),
            None => Vec::new(),
        };
        regions.extend(self.tissue.regions(access, patch, count - regions.len(), seed));
        regions
    }

    /// Brings the slide into the page cache or evicts it, and gives the share of it that is there.
    pub fn set_page_cache(&mut self, cache: PageCache) -> Answer<f64> {
        self.files.set_page_cache(cache, &self.incidents)
    }

    /// If the slide has no oracle, the cells that say so, since nothing may be timed on it.
    pub fn without_oracle<'a>(
        &self,
        builders: impl Iterator<Item = &'a CellBuilder>,
    ) -> Option<Vec<TimedCell>> {
        let NoOracle { is_disputed, why } = self.oracle.as_ref().err()?;
        let status = if *is_disputed { Status::OracleDisputed } else { Status::Unavailable };
        let reason = Some(format!("there is no oracle: {why}"));
        let untimed = |builder: &CellBuilder| TimedCell {
            cell: Cell { status, reason: reason.clone(), ..builder.cell.clone() },
            is_repeat: builder.is_repeat,
        };
        Some(builders.map(untimed).collect())
    }

    /// The expected pixels of the regions that were last given to [`Self::reference`].
    pub fn expected(&self, region: &Region) -> Vec<u8> {
        self.reference.expected(region)
    }

    /// The expected pixels, once the oracle has decoded what `regions` need.
    pub fn reference(&mut self, oracles: &mut Oracles, regions: &[Region]) -> Answer<&Reference> {
        let failed =
            |why: String| Failure::unavailable(format!("the oracle cannot read the timed slide: {why}"));
        let who = self.oracle.clone().map_err(|none| failed(none.why))?;
        let (process, _) = oracles.open(who, &self.path).map_err(failed)?;
        self.reference.prepare(process, regions).map_err(|failure| failed(failure.error))?;
        Ok(&self.reference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warming_and_evicting_reach_the_files_that_hold_a_vendors_pixels() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("a")).unwrap();
        let slides: [&[&str]; 3] = [&["a.mrxs", "a/Data0000.dat"], &["b.VMS", "b(1,0).jpg"], &["c.ndpi"]];
        let paths = slides.map(|names| names.iter().map(|name| folder.path().join(name)).collect::<Vec<_>>());
        paths.iter().flatten().for_each(|path| std::fs::write(path, "").unwrap());
        for files in paths {
            let found = vendor_files(&files[0]);
            assert!(found.len() == files.len() && files.iter().all(|file| found.contains(file)), "{found:?}");
        }
    }
}
