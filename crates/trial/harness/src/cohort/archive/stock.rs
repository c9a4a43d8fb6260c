//! Opens every slide of an archive, and sorts them by format and codec.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use slidegate::{Codec, Error, GridOptions, Interrupt, Mpp, Options, Reader, Region};
use slidegate_core::{Container, Workers};
use slidegate_evidence::UnreadableFile;
use slidegate_storage::{Opening, StorageOptions, is_address, without_secrets};

use crate::privacy::without_names;
use crate::progress::Progress;
use crate::user_slides::is_storage_failure;
use crate::{Experiment, container};

/// Opening a slide mostly waits for storage, so this many are opened at once on any machine.
const OPENED_AT_ONCE: usize = 32;
/// Progress is reported after this many slides.
const STEP: usize = 128;

/// A slide that opens.
#[derive(Clone)]
pub(super) struct StockedSlide {
    pub path: PathBuf,
    pub format: String,
    pub codec: Option<Codec>,
    pub bytes: u64,
    /// `None` if the slide states no scale from which the target can be reached.
    pub mpp: Option<Mpp>,
    /// The patches at the target scale that would cover the whole slide.
    pub area: f64,
}

/// The files that cannot be read.
pub(super) struct UnreadableList<'a> {
    pub files: Vec<UnreadableFile>,
    pub disclose: bool,
    pub tell: &'a mut dyn FnMut(&str),
}

impl UnreadableList<'_> {
    /// Lists a file. A failure of storage says nothing of the file, and stays an error.
    pub fn add(&mut self, path: &Path, error: Error) -> Result<()> {
        if is_storage_failure(&error) {
            return Err(error.into());
        }
        let (shown, number) = (without_secrets(path), self.files.len() + 1);
        let name = match self.disclose {
            true => shown.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            false => format!("file-{number}"),
        };
        let is_taken = self.files.iter().any(|file| file.name == name);
        let name = if is_taken { format!("{name} ({number})") } else { name };
        let cause = error.to_string().replace(&format!("{}: ", shown.display()), "");
        (self.tell)(
            &format!("{name} is {}, and cannot be read: {cause}", shown.display()).replace('\n', "\\n"),
        );
        self.files.push(UnreadableFile { name, reason: without_names(&cause, path, self.disclose) });
        Ok(())
    }
}

/// A pixel of the tile that lies last in each file. A download that stopped early lacks it, or has zeros there.
fn last_tiles(container: &Container) -> Vec<Region> {
    let mut last = HashMap::new();
    for (level, image) in (0..).zip(&container.levels) {
        let extents = image.stored_tiles().filter_map(|tile| Some((image.extent(tile, 0)?, tile)));
        let Some((extent, tile)) = extents.max_by_key(|(extent, _)| (extent.source, extent.offset)) else {
            continue;
        };
        let (column, row) = image.position(tile);
        let pixel =
            Region::new(level, (column * image.tile.width).into(), (row * image.tile.height).into(), 1, 1);
        let known = last.entry(image.sources[extent.source as usize].id()).or_insert((extent.offset, pixel));
        if extent.offset > known.0 {
            *known = (extent.offset, pixel);
        }
    }
    let mut pixels: Vec<_> = last.into_values().map(|(_, pixel)| pixel).collect();
    pixels.sort_unstable_by_key(|pixel| pixel.level);
    pixels
}

fn inspect(reader: &Reader, path: &Path, experiment: &Experiment) -> slidegate::Result<StockedSlide> {
    let slide = reader.open(path)?;
    let opening = Opening::new(path, &StorageOptions::default());
    let files = match container::open(opening.name())? {
        Some(container) => {
            slide.read(&last_tiles(&container))?.outcome.check()?;
            container.files
        }
        None => slidegate_route_openslide::files(opening.name())?,
    };
    let sizes = files.iter().map(|file| Ok(slidegate_storage::open(file)?.size()));

    let (target, patch) = (experiment.loader.mpp, f64::from(experiment.matrix.patch));
    let coarsest = target * GridOptions::default().max_enlargement;
    let mpp = slide.mpp().ok().filter(|mpp| mpp.x.max(mpp.y) <= coarsest);
    let square_microns = mpp.map_or(target * target, |mpp| mpp.x * mpp.y);
    Ok(StockedSlide {
        path: path.to_owned(),
        format: slide.info().format.clone(),
        codec: slide.selection(0)?.codec,
        bytes: sizes.sum::<slidegate::Result<_>>()?,
        mpp,
        area: slide.info().levels[0].size().pixels() as f64 * square_microns / (target * patch).powi(2),
    })
}

/// The slides at `roots` and under them, by kind, from the kind with the most bytes.
pub(super) fn take(
    roots: &[PathBuf],
    experiment: &Experiment,
    stop: &AtomicBool,
    unreadable: &mut UnreadableList,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Vec<Vec<StockedSlide>>> {
    let (reader, workers) = (Reader::new(Options::default()), Workers::new(OPENED_AT_ONCE));
    progress(Progress { done: 0, total: 0, unit: "looking for slides", left: None });
    let (mut paths, mut seen) = (Vec::new(), HashSet::new());
    for root in roots {
        // A short relative path could not be told from the words of a message, and so not be kept out of results.
        let root = if is_address(root) { root.clone() } else { std::path::absolute(root)? };
        paths.extend(reader.find_slides(&root, &Interrupt::default())?);
    }
    paths.retain(|path| seen.insert(path.clone()));

    let (mut kinds, started) = (BTreeMap::<_, Vec<_>>::new(), Instant::now());
    for (done, step) in (0..).step_by(STEP).zip(paths.chunks(STEP)) {
        ensure!(!stop.load(Ordering::Relaxed), "stopped while taking stock");
        let left = (done > 0).then(|| started.elapsed().mul_f64((paths.len() - done) as f64 / done as f64));
        progress(Progress { done, total: paths.len(), unit: "taking stock", left });
        let found: Vec<_> = step.iter().map(|_| OnceLock::new()).collect();
        workers.run(step.len(), |(), index| _ = found[index].set(inspect(&reader, &step[index], experiment)));
        for (path, found) in step.iter().zip(found) {
            match found.into_inner().expect("every slide was inspected") {
                Ok(slide) => kinds.entry((slide.format.clone(), slide.codec)).or_default().push(slide),
                Err(error) => unreadable.add(path, error)?,
            }
        }
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|slides| std::cmp::Reverse(slides.iter().map(|slide| slide.bytes).sum::<u64>()));
    Ok(kinds)
}
