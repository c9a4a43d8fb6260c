//! Several scanned regions that lie on one canvas, as on a level of a Leica slide.

use crate::{Rect, Region, Size};

/// One scanned region of a canvas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Area {
    /// Where it lies, which is inside the canvas. Its first tile starts at this corner.
    pub place: Rect,
    /// The row of the image's grid at which its tiles start. They start in the first column.
    pub first_row: u32,
}

/// A rectangle of a patch that lies on one grid of tiles, or on none.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// The rectangle in the patch.
    pub to: Rect,
    /// Its corner, counted from that of the grid's first tile.
    pub x: i64,
    pub y: i64,
    /// The pixels that the grid shows.
    pub size: Size,
    pub first_row: u32,
}

impl Piece {
    /// All of `region`, on an image of `size` that is no canvas.
    pub fn whole(region: &Region, size: Size) -> Self {
        Self { to: Rect::whole(region.size()), x: region.x, y: region.y, size, first_row: 0 }
    }
}

/// The part of `region` that `place` covers, counted from the region's corner.
fn covered(region: &Region, place: Rect) -> Option<Rect> {
    let along = |start: u32, end: u32, origin: i64, len: u32| {
        [start, end].map(|at| (i64::from(at) - origin).clamp(0, len.into()) as u32)
    };
    let [x, right] = along(place.x, place.right(), region.x, region.width);
    let [y, bottom] = along(place.y, place.bottom(), region.y, region.height);
    (x < right && y < bottom).then(|| Rect { x, y, width: right - x, height: bottom - y })
}

/// What is left of `outer` above, below and beside `inner`, which lies inside it.
fn surroundings(outer: Rect, inner: Rect) -> impl Iterator<Item = Rect> {
    let above = Rect { height: inner.y - outer.y, ..outer };
    let below = Rect { y: inner.bottom(), height: outer.bottom() - inner.bottom(), ..outer };
    let left = Rect { x: outer.x, width: inner.x - outer.x, ..inner };
    let right = Rect { x: inner.right(), width: outer.right() - inner.right(), ..inner };
    [above, below, left, right].into_iter().filter(|rect| rect.width > 0 && rect.height > 0)
}

/// Cuts a region into pieces that cover each of its pixels once. An earlier area hides a later one, as in
/// OpenSlide.
pub(crate) fn cut(areas: &[Area], region: &Region, pieces: &mut Vec<Piece>) {
    let mut bare = vec![Rect::whole(region.size())];
    for &Area { place, first_row } in areas {
        let Some(covered) = covered(region, place) else { continue };
        for rect in std::mem::take(&mut bare) {
            let Some(to) = rect.intersection(covered) else {
                bare.push(rect);
                continue;
            };
            let x = region.x + i64::from(to.x) - i64::from(place.x);
            let y = region.y + i64::from(to.y) - i64::from(place.y);
            pieces.push(Piece { to, x, y, size: Size::new(place.width, place.height), first_row });
            bare.extend(surroundings(rect, to));
        }
    }
    pieces.extend(bare.into_iter().map(|to| Piece { to, x: 0, y: 0, size: Size::default(), first_row: 0 }));
}
