//! Reads one batch of a loader, from all of its slides at once.

use std::ops::Range;

use slidegate_codec::Turn;
use slidegate_core::{Error, PatchStatus, Result, Stats, Target, memory};
use slidegate_cuda::DeviceBuffer;

use super::open_slides::Wanted;
use super::options::LoaderOptions;
use super::skips::Skip;
use crate::cutout::Cutout;
use crate::{Corner, Reader};

/// The memory of a batch. Its patches lie one after another from the start, and skipped ones leave no gap.
#[derive(Debug)]
pub enum Pixels {
    /// On the host.
    Host(Vec<u8>),
    /// On the reader's GPU, complete in the order of the buffer's stream.
    Device(DeviceBuffer),
}

impl Pixels {
    fn target(&mut self, bytes: Range<usize>) -> Target<'_> {
        match self {
            Self::Host(host) => Target::Host(&mut host[bytes]),
            Self::Device(buffer) => Target::Device(buffer.span().slice(bytes).expect("it holds the batch")),
        }
    }
}

/// Patches, and where each came from.
#[derive(Debug)]
#[non_exhaustive]
pub struct LoaderBatch {
    /// Packed RGB8, or fp16 NCHW with a transform.
    pub pixels: Pixels,
    /// For each patch, an index into the loader's slides.
    pub slides: Vec<usize>,
    /// Each patch's row: see [`crate::Rows`].
    pub rows: Vec<usize>,
    /// Each patch's class, as an index into [`crate::Loader::classes`]. It is `None` for a loader without labels.
    pub labels: Option<Vec<u32>>,
    /// Each patch's corner.
    pub corners: Vec<Corner>,
    /// Each patch's turn.
    pub turns: Vec<Turn>,
    /// What the batch cost.
    pub stats: Stats,
}

pub(super) struct Loaded {
    /// It can be empty.
    pub batch: LoaderBatch,
    pub skips: Vec<Skip>,
    /// About the most memory that reading it took.
    pub peak_bytes: usize,
}

/// The output, the patches before they are resampled, the compressed tiles on both sides, and the GPU's decoded tiles.
fn peak_bytes(cutouts: &[Cutout<'_>], options: &LoaderOptions, output: usize, stats: &Stats) -> usize {
    let is_direct = options.patches.transform.is_none() && cutouts.iter().all(Cutout::is_plain);
    let sources: usize = cutouts.iter().map(|cutout| cutout.source.size().rgb_bytes()).sum();
    let tiles =
        cutouts.iter().filter_map(|cutout| cutout.slide.info().levels[cutout.source.level as usize].tile);
    let tile_bytes = tiles.map(|tile| tile.rgb_bytes()).sum::<usize>() / cutouts.len().max(1);
    let on_gpu = (stats.tiles.gpu + stats.tiles.hybrid) as usize;
    output + if is_direct { 0 } else { sources } + 2 * stats.bytes.compressed as usize + on_gpu * tile_bytes
}

pub(super) fn load(reader: &Reader, options: &LoaderOptions, wanted: &[Wanted]) -> Result<Loaded> {
    let skip = |patch: &Wanted, error: &Error, whole_slide| Skip {
        slide: patch.slide.index,
        corner: patch.corner(),
        error: error.clone(),
        whole_slide,
    };
    let (mut kept, mut cutouts, mut skips) = (Vec::new(), Vec::new(), Vec::new());
    for patch in wanted {
        match patch.slide.get() {
            Ok(cutter) => {
                let mut cutout = cutter.cutout(patch.corner(), patch.turn)?;
                cutout.view.recolour = patch.recolour();
                cutouts.push(cutout);
                kept.push(patch);
            }
            Err(error) if options.skips(&error) => skips.push(skip(patch, &error, true)),
            Err(error) => return Err(error),
        }
    }

    let (spec, output) = (&options.patches, options.patches.bytes(kept.len())?);
    let mut pixels = match reader.0.options.gpu {
        Some(_) => Pixels::Device(reader.device_buffer(output)?),
        None => Pixels::Host(memory::zeroed(output)?),
    };
    let (mut stats, mut peak, mut done) = (Stats::default(), 0, 0);
    while done < kept.len() {
        let target = pixels.target(spec.bytes(done)?..spec.bytes(kept.len())?);
        let outcome = reader.read_cutouts(&cutouts[done..], spec.transform.as_ref(), target)?;
        stats += outcome.stats;
        peak = peak.max(peak_bytes(&cutouts, options, output, &outcome.stats));
        let mut failed = Vec::new();
        for (index, status) in (done..).zip(outcome.statuses) {
            let PatchStatus::Failed(error) = status else { continue };
            if !options.skips(&error) {
                let [x, y] = kept[index].corner();
                return Err(error.context(format!("the patch at ({x}, {y})")));
            }
            skips.push(skip(kept[index], &error, false));
            failed.push(index);
        }
        // The patches after the first bad one are read again, which closes the gaps.
        for &index in failed.iter().rev() {
            kept.remove(index);
            cutouts.remove(index);
        }
        done = failed.first().copied().unwrap_or(kept.len());
    }
    if let Pixels::Host(host) = &mut pixels {
        host.truncate(spec.bytes(kept.len())?);
    }
    let batch = LoaderBatch {
        pixels,
        slides: kept.iter().map(|patch| patch.slide.index).collect(),
        rows: kept.iter().map(|patch| patch.row()).collect(),
        labels: kept.iter().map(|patch| patch.label()).collect(),
        corners: kept.iter().map(|patch| patch.corner()).collect(),
        turns: kept.iter().map(|patch| patch.turn).collect(),
        stats,
    };
    Ok(Loaded { batch, skips, peak_bytes: peak })
}
