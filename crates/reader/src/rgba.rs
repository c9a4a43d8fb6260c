//! Regions as OpenSlide's `read_region` gives them: RGBA, from a corner that may fall between a level's pixels.

use slidegate_core::{
    Container, Error, PatchStatus, Placement, Plan, Rect, Region, Result, Size, TiledImage, memory,
};
use slidegate_route_openslide::OpenSlide;

use crate::open::Content;
use crate::{Corner, Slide, fork};

/// OpenSlide paints a large region in pieces of this side, and rounds each piece's corner to level-0 pixels.
const PIECE_SIDE: u32 = 4096;
/// It interpolates with pixman, which places a picture in steps of this much of a pixel.
const FINEST_SHIFT: f64 = 1.0 / 65536.0;

/// One piece of a region.
#[derive(Clone, Copy)]
struct Piece {
    level: u32,
    /// In level-0 pixels.
    corner: [u32; 2],
    size: Size,
}

/// One piece of a region, along one axis.
#[derive(Clone, Copy)]
struct Span {
    /// Where it starts on level 0. It is never negative.
    corner: i64,
    /// Where it starts in the region.
    at: u32,
    len: u32,
}

fn spans(corner: i64, len: u32, downsample: f64) -> impl Iterator<Item = Span> {
    (0..len).step_by(PIECE_SIDE as usize).filter_map(move |at| {
        let corner = (corner as f64 + f64::from(at) * downsample) as i64;
        // A negative corner shifts the picture by whole pixels.
        let (shift, len) = ((-(corner as f64) / downsample) as u32, PIECE_SIDE.min(len - at));
        (shift < len).then(|| Span { corner: corner.max(0), at: at + shift, len: len - shift })
    })
}

/// The rows of a rectangle of an RGBA picture that is `width` pixels wide.
fn rows(pixels: &mut [u8], width: u32, rect: Rect) -> impl Iterator<Item = &mut [[u8; 4]]> {
    let rows = pixels.as_chunks_mut().0.chunks_exact_mut(width as usize).skip(rect.y as usize);
    rows.take(rect.height as usize).map(move |row| &mut row[rect.x as usize..][..rect.width as usize])
}

fn make_opaque(rgb: &[u8], rgba: &mut [[u8; 4]]) {
    for (pixel, &[red, green, blue]) in rgba.iter_mut().zip(rgb.as_chunks().0) {
        *pixel = [red, green, blue, 255];
    }
}

fn undo_premultiplication(row: &mut [[u8; 4]]) {
    for [colour @ .., alpha] in row.iter_mut().filter(|pixel| !matches!(pixel[3], 0 | 255)) {
        *colour = colour.map(|value| (u32::from(value) * 255 / u32::from(*alpha)).min(255) as u8);
    }
}

/// Mixes each pixel of `upper` with those to its right and below it, which have the weights `right` and `down`.
fn interpolate(upper: &[u8], lower: &[u8], [right, down]: [f32; 2], output: &mut [u8]) {
    // Adding this leaves a number's nearest integer in its low bits, which is faster than a cast.
    const TO_INTEGER: f32 = 1.5 * (1 << 23) as f32;
    let next = if right > 0.0 { 4 } else { 0 };
    let mix = |own: f32, other: f32, weight: f32| own + (other - own) * weight;
    let across = |(&own, &next): (&u8, &u8)| mix(own.into(), next.into(), right);
    let (upper, lower) = (upper.iter().zip(&upper[next..]), lower.iter().zip(&lower[next..]));
    for (value, (upper, lower)) in output.iter_mut().zip(upper.zip(lower)) {
        // pixman cuts the range from 0 to 255 into 256 equal steps. Under a faint alpha, other rounding would show.
        let step = mix(across(upper), across(lower), down) * (255.999 / 255.0);
        *value = (step - 0.4999 + TO_INTEGER).to_bits() as u8;
    }
}

/// The rectangles of a region that no tile covers, also where a tile is rebuilt from a finer level that has gaps.
fn gaps(image: &TiledImage, region: Region) -> Result<Vec<Rect>> {
    let plan = Plan::of_region(image, region)?;
    let mut found: Vec<_> = plan.fills.iter().map(|fill| fill.to).collect();
    let Some(finer) = &image.rebuild_from else { return Ok(found) };
    for tile in plan.tiles.iter().filter(|tile| !image.is_stored(tile.tile)) {
        for &Placement { from, to, .. } in plan.placements_of(tile) {
            let below = image.region_in(finer, tile.tile, from);
            for gap in gaps(finer, below)? {
                let shrink = |at: u32, len: u32, finer_len: u32| {
                    (f64::from(at) * f64::from(len) / f64::from(finer_len)).round() as u32
                };
                let [left, right] = [gap.x, gap.x + gap.width].map(|x| shrink(x, to.width, below.width));
                let [top, bottom] = [gap.y, gap.y + gap.height].map(|y| shrink(y, to.height, below.height));
                found.push(Rect { x: to.x + left, y: to.y + top, width: right - left, height: bottom - top });
            }
        }
    }
    Ok(found)
}

impl Slide {
    /// Writes a region of `level` to `pixels` as packed RGBA8 that is not premultiplied.
    ///
    /// `corner` is in level-0 pixels. As in OpenSlide, one that falls between the level's pixels is interpolated, and
    /// absent tiles and the outside of the slide are transparent. A bad tile is an error.
    pub fn read_rgba(&self, level: u32, corner: Corner, size: Size, pixels: &mut [u8]) -> Result<()> {
        if u128::from(size.pixels()) * 4 != pixels.len() as u128 {
            return Err(Error::request(format!("{} bytes are not an RGBA picture of {size}", pixels.len())));
        }
        let downsample = self.level(level)?.downsample;
        pixels.fill(0);
        for down in spans(corner[1], size.height, downsample) {
            for across in spans(corner[0], size.width, downsample) {
                let rect = Rect { x: across.at, y: down.at, width: across.len, height: down.len };
                let (Ok(x), Ok(y)) = (across.corner.try_into(), down.corner.try_into()) else { continue };
                let piece = Piece { level, corner: [x, y], size: Size::new(rect.width, rect.height) };
                let output = rows(pixels, size.width, rect);
                match self.content() {
                    Content::Ours(container, _) => self.paint(container, piece, output)?,
                    Content::Foreign(slide, _) => self.paint_with_openslide(slide, piece, output)?,
                }
            }
        }
        Ok(())
    }

    fn paint<'a>(
        &self,
        container: &Container,
        piece: Piece,
        output: impl Iterator<Item = &'a mut [[u8; 4]]>,
    ) -> Result<()> {
        let downsample = self.level(piece.level)?.downsample;
        let start = piece.corner.map(|at| (f64::from(at) / downsample / FINEST_SHIFT).round() * FINEST_SHIFT);
        let weights = start.map(|at| at.fract() as f32);
        let margin = weights.map(|weight| u32::from(weight > 0.0));
        let (width, height) = (piece.size.width + margin[0], piece.size.height + margin[1]);
        let region = Region::new(piece.level, start[0] as i64, start[1] as i64, width, height);
        let read = self.read(&[region])?;
        read.outcome.check()?;
        let is_complete = matches!(read.outcome.statuses[0], PatchStatus::Complete);
        if is_complete && margin == [0, 0] {
            output.zip(read.pixels.chunks(width as usize * 3)).for_each(|(row, rgb)| make_opaque(rgb, row));
            return Ok(());
        }

        let mut stored = memory::zeroed(read.pixels.len() / 3 * 4)?;
        make_opaque(&read.pixels, stored.as_chunks_mut().0);
        if !is_complete {
            for gap in gaps(&container.levels[piece.level as usize], region)? {
                rows(&mut stored, width, gap).for_each(|row| row.fill([0; 4]));
            }
        }
        let stored: Vec<_> = stored.chunks(width as usize * 4).collect();
        for (index, row) in output.enumerate() {
            let below = index + margin[1] as usize;
            interpolate(stored[index], stored[below], weights, row.as_flattened_mut());
            if !is_complete {
                undo_premultiplication(row);
            }
        }
        Ok(())
    }

    fn paint_with_openslide<'a>(
        &self,
        slide: &OpenSlide,
        piece: Piece,
        output: impl Iterator<Item = &'a mut [[u8; 4]]>,
    ) -> Result<()> {
        let argb =
            fork::reading(|| self.if_unchanged(slide.argb(piece.level, piece.corner.into(), piece.size)))
                .map_err(|error| error.context(self.path().display()))?;
        for (row, words) in output.zip(argb.chunks(piece.size.width as usize)) {
            row.iter_mut().zip(words).for_each(|(pixel, word)| *pixel = word.rotate_left(8).to_be_bytes());
            undo_premultiplication(row);
        }
        Ok(())
    }
}
