//! Turns a batch of patches into tiles to decode, each once, and rectangles to copy or fill.
//!
//! A patch's placements and fills cover each of its pixels exactly once, so they may run in any order.

use std::collections::HashMap;
use std::ops::Range;

use crate::{Error, Patch, PatchStatus, Rect, Region, Result, TiledImage, limits, memory};

/// A generous figure for what a plan, and a route that carries it out, keep for each rectangle.
const PIECE_BYTES: u64 = 384;

/// A rectangle to copy from a tile into a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The patch's position in the batch.
    pub patch: usize,
    /// The rectangle in the tile.
    pub from: Rect,
    /// The rectangle in the patch, of the same size.
    pub to: Rect,
}

/// A rectangle of a patch that no tile covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill {
    /// The patch's position in the batch.
    pub patch: usize,
    /// The rectangle in the patch.
    pub to: Rect,
}

/// A tile that the batch needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedTile {
    /// Its number in the image.
    pub tile: u64,
    /// The smallest rectangle that holds every pixel wanted from it.
    pub window: Rect,
    /// Its entries in [`Plan::placements`].
    pub placements: Range<usize>,
}

/// The work of one read.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The distinct tiles, in the order in which patches first need them.
    pub tiles: Vec<PlannedTile>,
    /// The copies, grouped by tile.
    pub placements: Vec<Placement>,
    /// The rectangles that take the fill colour.
    pub fills: Vec<Fill>,
    patches: usize,
}

/// The stretch of a region, along one axis, that lies in one tile or outside the image.
#[derive(Clone, Copy)]
struct Span {
    /// The tile's column or row, and where the stretch starts in it.
    tile: Option<(u32, u32)>,
    at: u32,
    len: u32,
}

fn spans(start: i64, len: u32, side: u32, step: u32) -> impl Iterator<Item = Span> {
    let (end, side, step) = (start + i64::from(len), i64::from(side), i64::from(step));
    let mut at = start;
    std::iter::from_fn(move || {
        let (tile, stop) = match at {
            _ if at >= end => return None,
            ..0 => (None, 0),
            _ if at >= side => (None, end),
            _ => (Some(((at / step) as u32, (at % step) as u32)), side.min((at / step + 1) * step)),
        };
        let span = Span { tile, at: (at - start) as u32, len: (stop.min(end) - at) as u32 };
        at += i64::from(span.len);
        Some(span)
    })
}

/// The number of tiles that [`spans`] crosses.
fn crossed(start: i64, len: u32, side: u32, step: u32) -> u64 {
    let [first, end] = [start, start + i64::from(len)].map(|at| at.clamp(0, side.into()) as u64);
    if first < end { end.div_ceil(step.into()) - first / u64::from(step) } else { 0 }
}

impl Plan {
    /// Refuses patches whose plan would be past the limit, or would not fit in memory.
    pub fn check(image: &TiledImage, patches: &[Patch]) -> Result<()> {
        let (mut tiles, mut pieces) = (0, 0);
        for &Region { x, y, width, height, .. } in patches.iter().map(Patch::region) {
            let across = crossed(x, width, image.size.width, image.tile.width);
            let down = crossed(y, height, image.size.height, image.tile.height);
            // A region beside the image is still cut along the rows or the columns that it passes.
            tiles += across.max(1) * down.max(1);
            pieces += (across + 1) * (down + 1);
        }
        limits::BATCH_TILES.check(tiles).and_then(|()| memory::ask(pieces * PIECE_BYTES))
    }

    /// Plans `patches`, which all lie on the level that `image` is, and have passed [`Self::check`].
    pub fn new(image: &TiledImage, patches: &[Patch]) -> Self {
        let mut plan = Self { patches: patches.len(), ..Self::default() };
        let mut order = HashMap::with_capacity(patches.len() * 4);
        let mut copies = Vec::with_capacity(patches.len() * 4);
        for (patch, &Region { x, y, width, height, .. }) in patches.iter().map(Patch::region).enumerate() {
            for down in spans(y, height, image.size.height, image.tile.height) {
                for across in spans(x, width, image.size.width, image.tile.width) {
                    let to = Rect { x: across.at, y: down.at, width: across.len, height: down.len };
                    let source = across.tile.zip(down.tile).and_then(|((column, x), (row, y))| {
                        let tile = image.tile_at(column, row)?;
                        (image.is_stored(tile) || image.rebuild_from.is_some())
                            .then_some((tile, Rect { x, y, ..to }))
                    });
                    let Some((tile, from)) = source else {
                        plan.fills.push(Fill { patch, to });
                        continue;
                    };
                    let rank = *order.entry(tile).or_insert_with(|| {
                        plan.tiles.push(PlannedTile { tile, window: from, placements: 0..0 });
                        plan.tiles.len() - 1
                    });
                    copies.push((rank, Placement { patch, from, to }));
                }
            }
        }
        copies.sort_by_key(|copy| copy.0);
        for (tile, group) in plan.tiles.iter_mut().zip(copies.chunk_by(|a, b| a.0 == b.0)) {
            tile.window = group.iter().fold(tile.window, |window, copy| window.union(copy.1.from));
            tile.placements = plan.placements.len()..plan.placements.len() + group.len();
            plan.placements.extend(group.iter().map(|copy| copy.1));
        }
        plan
    }

    /// The copies out of one tile.
    pub fn placements_of(&self, tile: &PlannedTile) -> &[Placement] {
        &self.placements[tile.placements.clone()]
    }

    /// Each patch's status, given the positions in [`Self::tiles`] that failed and why.
    pub fn statuses(&self, image: &TiledImage, mut failures: Vec<(usize, Error)>) -> Vec<PatchStatus> {
        let mut statuses = vec![PatchStatus::Complete; self.patches];
        for fill in &self.fills {
            statuses[fill.patch] = PatchStatus::Filled;
        }
        // Last to first, so that a patch names its first bad tile however the work was scheduled.
        failures.sort_by_key(|failure| std::cmp::Reverse(self.tiles[failure.0].tile));
        for (position, error) in failures {
            let tile = &self.tiles[position];
            let error = image.blame(tile.tile, error);
            for placement in self.placements_of(tile) {
                statuses[placement.patch] = PatchStatus::Failed(error.clone());
            }
        }
        statuses
    }
}
