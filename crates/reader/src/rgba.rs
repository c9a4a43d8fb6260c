//! Regions as OpenSlide's `read_region` gives them: RGBA, from a corner that may fall between a level's pixels.

use slidegate_core::{Error, PatchStatus, Placement, Plan, Rect, Region, Result, Size, TiledImage, memory};

use crate::matching::AreaPart;
use crate::open::Content;
use crate::{Corner, Slide, fork};

/// OpenSlide paints a large region in pieces of this side, and rounds each piece's corner to level-0 pixels.
const PIECE_SIDE: u32 = 4096;
/// It interpolates with pixman, which places a picture in steps of this much of a pixel.
const FINEST_SHIFT: f64 = 1.0 / 65536.0;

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

/// Packed RGBA8.
struct Picture<'a> {
    pixels: &'a mut [u8],
    width: u32,
}

impl Picture<'_> {
    fn rows(&mut self, rect: Rect) -> impl Iterator<Item = &mut [[u8; 4]]> {
        let rows = self.pixels.as_chunks_mut().0.chunks_exact_mut(self.width as usize).skip(rect.y as usize);
        rows.take(rect.height as usize).map(move |row| &mut row[rect.x as usize..][..rect.width as usize])
    }

    fn clear(&mut self, rect: Rect) {
        self.rows(rect).for_each(|row| row.fill([0; 4]));
    }
}

fn make_opaque(rgb: &[u8], rgba: &mut [[u8; 4]]) {
    // Each pixel moves as one word, but the last has no fourth byte to take along.
    for (pixel, &word) in rgba.iter_mut().zip(rgb.array_windows().step_by(3)) {
        *pixel = (u32::from_le_bytes(word) | 0xFF << 24).to_le_bytes();
    }
    if let (Some(pixel), Some(&[red, green, blue])) = (rgba.last_mut(), rgb.last_chunk()) {
        *pixel = [red, green, blue, 255];
    }
}

fn undo_premultiplication(row: &mut [[u8; 4]]) {
    for [colour @ .., alpha] in row.iter_mut().filter(|pixel| !matches!(pixel[3], 0 | 255)) {
        *colour = colour.map(|value| (u32::from(value) * 255 / u32::from(*alpha)).min(255) as u8);
    }
}

/// Adds to `output` each pixel of `upper`, mixed with those to its right and below it by the weights `right` and `down`.
fn interpolate(upper: &[u8], lower: &[u8], [right, down]: [f32; 2], output: &mut [u8]) {
    // Adding this leaves a number's nearest integer in its low bits, which is faster than a cast.
    const TO_INTEGER: f32 = 1.5 * (1 << 23) as f32;
    let next = 4 * margin(right) as usize;
    let mix = |own: f32, other: f32, weight: f32| own + (other - own) * weight;
    let across = |(&own, &next): (&u8, &u8)| mix(own.into(), next.into(), right);
    let (upper, lower) = (upper.iter().zip(&upper[next..]), lower.iter().zip(&lower[next..]));
    for (value, (upper, lower)) in output.iter_mut().zip(upper.zip(lower)) {
        // pixman cuts the range from 0 to 255 into 256 equal steps. Under a faint alpha, other rounding would show.
        let sum = mix(across(upper), across(lower), down) + f32::from(*value);
        let step = if sum < 255.0 { sum } else { 255.0 } * (255.999 / 255.0);
        *value = (step - 0.4999 + TO_INTEGER).to_bits() as u8;
    }
}

/// The further pixels that a row or a column needs, to be shifted by `weight`.
fn margin(weight: f32) -> u32 {
    u32::from(weight > 0.0)
}

/// Adds `stored` to `rect` of a picture, shifted up and to the left by a fraction of a pixel.
fn add_shifted(stored: &Picture, weights: [f32; 2], picture: &mut Picture, rect: Rect) {
    let rows = || stored.pixels.chunks(stored.width as usize * 4);
    let pairs = rows().zip(rows().skip(margin(weights[1]) as usize));
    for (output, (upper, lower)) in picture.rows(rect).zip(pairs) {
        interpolate(upper, lower, weights, output.as_flattened_mut());
    }
}

/// The same for the part `tile` of `stored` alone, as if all around it were transparent.
fn add_tile(
    stored: &mut Picture,
    tile: Rect,
    weights: [f32; 2],
    picture: &mut Picture,
    rect: Rect,
) -> Result<()> {
    let [more_x, more_y] = weights.map(margin);
    let (left, top) = (tile.x.saturating_sub(more_x), tile.y.saturating_sub(more_y));
    let (right, bottom) = (rect.width.min(tile.x + tile.width), rect.height.min(tile.y + tile.height));
    let touched = Rect { x: rect.x + left, y: rect.y + top, width: right - left, height: bottom - top };
    let size = Size::new(touched.width + more_x, touched.height + more_y);
    let mut alone = Picture { pixels: &mut memory::zeroed(size.pixels() as usize * 4)?, width: size.width };
    for (to, from) in alone.rows(Rect { x: tile.x - left, y: tile.y - top, ..tile }).zip(stored.rows(tile)) {
        to.copy_from_slice(from);
    }
    add_shifted(&alone, weights, picture, touched);
    Ok(())
}

/// Paints OpenSlide's premultiplied words.
fn paint_argb(argb: &[u32], picture: &mut Picture, rect: Rect) {
    for (row, words) in picture.rows(rect).zip(argb.chunks(rect.width as usize)) {
        row.iter_mut().zip(words).for_each(|(pixel, word)| *pixel = word.rotate_left(8).to_be_bytes());
        undo_premultiplication(row);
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
        let mut picture = Picture { pixels, width: size.width };
        for down in spans(corner[1], size.height, downsample) {
            for across in spans(corner[0], size.width, downsample) {
                let rect = Rect { x: across.at, y: down.at, width: across.len, height: down.len };
                let (Ok(x), Ok(y)) = (across.corner.try_into(), down.corner.try_into()) else { continue };
                match self.content() {
                    Content::Ours(container, _) => {
                        let start = [x, y].map(|at: u32| f64::from(at) / downsample);
                        self.paint(&container.levels[level as usize], level, start, &mut picture, rect)?;
                    }
                    Content::Foreign(slide, _) => {
                        let read = || slide.argb(level, (x, y), Size::new(rect.width, rect.height));
                        let argb = fork::reading(|| self.if_unchanged(read()))
                            .map_err(|error| error.context(self.path().display()))?;
                        paint_argb(&argb, &mut picture, rect);
                    }
                }
            }
        }
        Ok(())
    }

    /// Paints `rect` of the picture from the place `start` of a level, in its own pixels.
    fn paint(
        &self,
        image: &TiledImage,
        level: u32,
        start: [f64; 2],
        picture: &mut Picture,
        rect: Rect,
    ) -> Result<()> {
        if image.areas.is_empty() {
            return self.paint_tiles(image, level, start, picture, rect);
        }
        let size = Size::new(rect.width, rect.height);
        // The first area lies on top, so it is painted last.
        for part in image.areas.iter().rev().filter_map(|area| AreaPart::of(area, start, size)) {
            let inside = Rect { x: rect.x + part.to.x, y: rect.y + part.to.y, ..part.to };
            picture.clear(inside);
            self.paint_tiles(image, level, part.start, picture, inside)?;
        }
        Ok(())
    }

    fn paint_tiles(
        &self,
        image: &TiledImage,
        level: u32,
        start: [f64; 2],
        picture: &mut Picture,
        rect: Rect,
    ) -> Result<()> {
        let start = start.map(|at| (at / FINEST_SHIFT).round() * FINEST_SHIFT);
        let weights = start.map(|at| at.fract() as f32);
        let (width, height) = (rect.width + margin(weights[0]), rect.height + margin(weights[1]));
        let region = Region::new(level, start[0] as i64, start[1] as i64, width, height);
        let read = self.read(&[region])?;
        read.outcome.check()?;
        let is_complete = matches!(read.outcome.statuses[0], PatchStatus::Complete);
        let gaps = if is_complete { Vec::new() } else { gaps(image, region)? };
        if weights == [0.0; 2] {
            picture
                .rows(rect)
                .zip(read.pixels.chunks(width as usize * 3))
                .for_each(|(row, rgb)| make_opaque(rgb, row));
            for gap in gaps {
                picture.clear(Rect { x: rect.x + gap.x, y: rect.y + gap.y, ..gap });
            }
            return Ok(());
        }

        let mut stored = Picture { pixels: &mut memory::zeroed(read.pixels.len() / 3 * 4)?, width };
        make_opaque(&read.pixels, stored.pixels.as_chunks_mut().0);
        // An NDPI has a seam every few rows, so there the rounding at seams shows too.
        if is_complete && !image.is_in_intervals() {
            add_shifted(&stored, weights, picture, rect);
            return Ok(());
        }
        gaps.into_iter().for_each(|gap| stored.clear(gap));
        // OpenSlide rounds after each tile, from the last to the first, which shows where the slide ends.
        for placement in Plan::of_region(image, region)?.placements.iter().rev() {
            add_tile(&mut stored, placement.to, weights, picture, rect)?;
        }
        picture.rows(rect).for_each(undo_premultiplication);
        Ok(())
    }
}
