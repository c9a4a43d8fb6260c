//! Turns a batch of patches from any images into tiles to decode, each once, and rectangles to copy or fill.
//!
//! A patch's placements and fills cover each of its pixels exactly once, so they may run in any order.

use std::ops::Range;

use crate::canvas::{self, Piece};
use crate::{Error, Patch, PatchStatus, Rect, Region, Result, TiledImage, limits, memory};

/// A generous figure for what a plan, and the engine that carries it out, keep for each rectangle.
const RECTANGLE_BYTES: u64 = 384;

/// A patch, and the image that it is cut from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImagePatch {
    /// An index into the plan's images.
    pub image: usize,
    /// The rectangle, and its place in the output.
    pub patch: Patch,
}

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
    /// An index into the plan's images.
    pub image: usize,
    /// Its number in the image.
    pub tile: u64,
    /// The smallest rectangle that holds every pixel wanted from it.
    pub window: Rect,
    /// Its entries in [`Plan::placements`].
    pub placements: Range<usize>,
}

/// The work of one read.
#[derive(Clone, Debug)]
pub struct Plan<'a> {
    /// The images that the patches are cut from.
    pub images: Vec<&'a TiledImage>,
    /// The distinct tiles, by image and then by number, which is their order in most files.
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

/// Replaces `pieces` with those of `region`.
fn cut(image: &TiledImage, region: &Region, pieces: &mut Vec<Piece>) {
    pieces.clear();
    match image.areas.is_empty() {
        true => pieces.push(Piece::whole(region, image.size)),
        false => canvas::cut(&image.areas, region, pieces),
    }
}

/// Refuses patches whose plan would be past the limit, or would not fit in memory. Gives a bound on their copies.
fn check(images: &[&TiledImage], patches: &[ImagePatch]) -> Result<usize> {
    let (mut tiles, mut rectangles, mut pieces) = (0, 0, Vec::new());
    for ImagePatch { image, patch } in patches {
        let image = images[*image];
        cut(image, patch.region(), &mut pieces);
        for &Piece { to, x, y, size, .. } in &pieces {
            let across = crossed(x, to.width, size.width, image.tile.width);
            let down = crossed(y, to.height, size.height, image.tile.height);
            // A region beside the image is still cut along the rows or the columns that it passes.
            tiles += across.max(1) * down.max(1);
            rectangles += (across + 1) * (down + 1);
        }
    }
    limits::BATCH_TILES.check(tiles)?;
    memory::ask(rectangles * RECTANGLE_BYTES).map(|()| tiles as usize)
}

impl<'a> Plan<'a> {
    /// Plans `patches`, each of which lies on one of `images`.
    pub fn new(images: Vec<&'a TiledImage>, patches: &[ImagePatch]) -> Result<Self> {
        struct Copy {
            image: usize,
            tile: u64,
            placement: Placement,
        }
        let mut copies = Vec::with_capacity(check(&images, patches)?);
        let (mut fills, mut pieces) = (Vec::new(), Vec::new());
        for (patch, wanted) in patches.iter().enumerate() {
            let image = images[wanted.image];
            cut(image, wanted.patch.region(), &mut pieces);
            for piece in &pieces {
                for down in spans(piece.y, piece.to.height, piece.size.height, image.tile.height) {
                    for across in spans(piece.x, piece.to.width, piece.size.width, image.tile.width) {
                        let (x, y) = (piece.to.x + across.at, piece.to.y + down.at);
                        let to = Rect { x, y, width: across.len, height: down.len };
                        let source = across.tile.zip(down.tile).and_then(|((column, x), (row, y))| {
                            let tile = image.tile_at(column, piece.first_row + row)?;
                            let placement = Placement { patch, from: Rect { x, y, ..to }, to };
                            Some(Copy { image: wanted.image, tile, placement })
                        });
                        match source {
                            Some(copy) => copies.push(copy),
                            None => fills.push(Fill { patch, to }),
                        }
                    }
                }
            }
        }
        copies.sort_unstable_by_key(|copy| (copy.image, copy.tile, copy.placement.patch));

        let (mut tiles, mut placements) =
            (Vec::with_capacity(copies.len()), Vec::with_capacity(copies.len()));
        for group in copies.chunk_by(|a, b| (a.image, a.tile) == (b.image, b.tile)) {
            let Copy { image, tile, placement: first } = group[0];
            let of_tile = group.iter().map(|copy| copy.placement);
            if images[image].is_stored(tile) || images[image].rebuild_from.is_some() {
                let window = of_tile.clone().fold(first.from, |window, copy| window.union(copy.from));
                let range = placements.len()..placements.len() + group.len();
                tiles.push(PlannedTile { image, tile, window, placements: range });
                placements.extend(of_tile);
            } else {
                fills.extend(of_tile.map(|Placement { patch, to, .. }| Fill { patch, to }));
            }
        }
        Ok(Self { images, tiles, placements, fills, patches: patches.len() })
    }

    /// Plans one region of one image.
    pub fn of_region(image: &'a TiledImage, region: Region) -> Result<Self> {
        Self::new(vec![image], &[ImagePatch { image: 0, patch: Patch::pack(&[region])?[0] }])
    }

    /// The copies out of one tile.
    pub fn placements_of(&self, tile: &PlannedTile) -> &[Placement] {
        &self.placements[tile.placements.clone()]
    }

    /// Whether a copy out of a tile that is rebuilt from finer levels takes in any of their absent tiles.
    fn takes_in_fill(&self, tile: &PlannedTile, copy: &Placement) -> bool {
        let image = self.images[tile.image];
        let Some(finer) = image.rebuild_from.as_deref().filter(|_| !image.is_stored(tile.tile)) else {
            return false;
        };
        // The tile has been rebuilt, so this part of the same work is within the limits.
        Plan::of_region(finer, image.region_in(finer, tile.tile, copy.from))
            .map_or(true, |finer| finer.statuses(Vec::new()) != [PatchStatus::Complete])
    }

    /// Each patch's status, given the positions in [`Self::tiles`] that failed and why.
    pub fn statuses(&self, mut failures: Vec<(usize, Error)>) -> Vec<PatchStatus> {
        let mut statuses = vec![PatchStatus::Complete; self.patches];
        for fill in &self.fills {
            statuses[fill.patch] = PatchStatus::Filled;
        }
        // Last to first, so that a patch names its first bad tile however the work was scheduled.
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.0));
        for (position, error) in failures {
            let tile = &self.tiles[position];
            let error = self.images[tile.image].blame(tile.tile, error);
            for placement in self.placements_of(tile) {
                statuses[placement.patch] = PatchStatus::Failed(error.clone());
            }
        }
        for tile in &self.tiles {
            for copy in self.placements_of(tile) {
                if statuses[copy.patch] == PatchStatus::Complete && self.takes_in_fill(tile, copy) {
                    statuses[copy.patch] = PatchStatus::Filled;
                }
            }
        }
        statuses
    }
}
