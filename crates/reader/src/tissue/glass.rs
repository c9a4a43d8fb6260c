//! Finds the bare glass in a picture of a slide, and the colour that it would have under everything else.

use std::collections::VecDeque;

use super::raster::Raster;

/// The side of a cell, in pixels. Most is decided for cells, and only the outline for pixels.
pub(super) const CELL: usize = 4;

/// Glass varies by at most this many levels, beyond the picture's noise, over three cells each way.
const GLASS_VARIATION: f32 = 1.2;
/// More than this is taken for the texture of a slide that has no glass.
const MOST_NOISE: f32 = 1.5;
/// Anything darker is a mark or a margin.
const DARKEST_GLASS: f32 = 90.0;
/// How far the optical densities of the channels may differ in old glass, and in glass with the tint of eosin.
const MOST_TINT: f32 = 0.35;
const MOST_PINK_TINT: f32 = 0.12;
/// What a slide without any glass is judged against.
const USUAL_GLASS: [f32; 3] = [245.0; 3];
/// A slide that is darker than this for the most part, and has no glass, shows fluorescence.
const DARK_FIELD: f32 = 40.0;

pub(super) type Picture = Raster<[u8; 3]>;

pub(super) fn brightness([red, green, blue]: [f32; 3]) -> f32 {
    (red + green + blue) * (1.0 / 3.0)
}

/// The places in `picture` of one cell's pixels.
pub(super) fn pixels_of<T>(picture: &Raster<T>, cell: usize) -> impl Iterator<Item = usize> + use<T> {
    let columns = picture.width.div_ceil(CELL);
    let (left, top) = (cell % columns * CELL, cell / columns * CELL);
    picture.within(left..left + CELL, top..top + CELL)
}

/// What the pixels of one cell have in common.
#[derive(Clone, Copy, Default)]
pub(super) struct Cell {
    pub colour: [f32; 3],
    /// Of the brightness.
    variance: f32,
    pub darkest: f32,
    brightest: f32,
}

impl Cell {
    fn measure(picture: &Picture, cell: usize) -> Self {
        let (mut sums, mut squares, mut count, mut darkest, mut brightest) = ([0; 3], 0, 0, u32::MAX, 0);
        pixels_of(picture, cell).for_each(|place| {
            let [red, green, blue] = picture[place].map(u32::from);
            let total = red + green + blue;
            sums = [sums[0] + red, sums[1] + green, sums[2] + blue];
            (squares, count) = (squares + total * total, count + 1);
            (darkest, brightest) = (darkest.min(total), brightest.max(total));
        });
        let total = sums[0] + sums[1] + sums[2];
        Self {
            colour: sums.map(|sum| sum as f32 / count as f32),
            variance: (count * squares - total * total) as f32 / (9 * count * count) as f32,
            darkest: darkest as f32 / 3.0,
            brightest: brightest as f32 / 3.0,
        }
    }

    /// Absent tiles are filled with pure white, which says nothing of the scanner.
    fn is_fill(&self) -> bool {
        self.darkest >= 254.0
    }

    fn has_colour_of_glass(&self) -> bool {
        let [red, green, blue] = self.colour;
        let most_tint = if green < blue && green < red { MOST_PINK_TINT } else { MOST_TINT };
        brightness(self.colour) >= DARKEST_GLASS
            && red.max(green).max(blue) <= red.min(green).min(blue) * most_tint.exp()
    }
}

/// The glass of one picture.
pub(super) struct Glass {
    pub cells: Raster<Cell>,
    /// Whether a cell holds nothing but glass.
    pub is_bare: Raster<bool>,
    /// The colour that each cell would have if it were bare.
    pub colour: Raster<[f32; 3]>,
    /// The standard deviation of the brightness of bare glass.
    pub noise: f32,
}

impl Glass {
    pub fn find(picture: &Picture) -> Self {
        let (columns, rows) = (picture.width.div_ceil(CELL), picture.height.div_ceil(CELL));
        let cells = Raster::from_fn(columns, rows, |cell| Cell::measure(picture, cell));
        let mut is_bare = cells.like(|cell| cells[cell].has_colour_of_glass());
        let noise = noise(&cells, &is_bare);
        for cell in cells.places() {
            is_bare[cell] = is_bare[cell] && variation(&cells, cell) <= GLASS_VARIATION + noise;
        }
        let colour = colour_under(&cells, &is_bare);
        Self { cells, is_bare, colour, noise }
    }

    /// Whether the slide is bright on dark.
    pub fn is_dark_field(&self) -> bool {
        let scanned = self.cells.places().filter(|&cell| !self.cells[cell].is_fill());
        let dark = scanned.clone().filter(|&cell| brightness(self.cells[cell].colour) < DARK_FIELD).count();
        let bare = scanned.clone().filter(|&cell| self.is_bare[cell]).count();
        2 * dark > scanned.count() && 1000 * bare < dark
    }
}

/// The variation in the smoothest tenth of the cells that could be glass.
fn noise(cells: &Raster<Cell>, could_be_glass: &Raster<bool>) -> f32 {
    let candidates = cells.places().filter(|&cell| could_be_glass[cell] && !cells[cell].is_fill());
    let mut variances: Vec<_> = candidates.map(|cell| cells[cell].variance).collect();
    if variances.is_empty() {
        return 0.0;
    }
    let rank = variances.len() / 10;
    variances.select_nth_unstable_by(rank, f32::total_cmp).1.sqrt().min(MOST_NOISE)
}

/// The standard deviation of the brightness in a cell and its neighbours.
fn variation(cells: &Raster<Cell>, cell: usize) -> f32 {
    let own = brightness(cells[cell].colour);
    let (mut sum, mut squares, mut count) = (0.0, 0.0, 0.0);
    cells.around(cell, 1).for_each(|near| {
        let offset = brightness(cells[near].colour) - own;
        (sum, squares, count) = (sum + offset, squares + offset * offset + cells[near].variance, count + 1.0);
    });
    (squares / count - (sum / count).powi(2)).max(0.0).sqrt()
}

/// White with the tint of the scanned glass, so that tinted glass beside an absent tile does not look stained.
fn fill_colour(cells: &Raster<Cell>, is_bare: &Raster<bool>) -> [f32; 3] {
    let (mut sums, mut scanned, mut bare) = ([0.0; 3], 0, 0);
    for cell in cells.places().filter(|&cell| is_bare[cell]) {
        bare += 1;
        if !cells[cell].is_fill() {
            sums = [0, 1, 2].map(|channel| sums[channel] + f64::from(cells[cell].colour[channel]));
            scanned += 1;
        }
    }
    // Otherwise the glass itself is pure white.
    if 50 * scanned <= bare {
        return [255.0; 3];
    }
    sums.map(|sum| (255.0 * sum / sums[0].max(sums[1]).max(sums[2])) as f32)
}

/// Gives each cell the colour of the nearest bare glass, which follows vignetting and differences between scanned areas.
fn colour_under(cells: &Raster<Cell>, is_bare: &Raster<bool>) -> Raster<[f32; 3]> {
    let fill = fill_colour(cells, is_bare);
    let mut colour = cells.like(|cell| match is_bare[cell] {
        true if cells[cell].is_fill() => fill,
        true => cells[cell].colour,
        false => USUAL_GLASS,
    });
    let mut reached = is_bare.clone();
    let mut queue: VecDeque<_> = cells.places().filter(|&cell| is_bare[cell]).collect();
    while let Some(cell) = queue.pop_front() {
        cells.around(cell, 1).for_each(|near| {
            if !std::mem::replace(&mut reached[near], true) {
                colour[near] = colour[cell];
                queue.push_back(near);
            }
        });
    }
    // Nothing is brighter than its own glass. Here the nearest was a shadow, a grey ring or a grey margin.
    for cell in cells.places().filter(|&cell| !is_bare[cell]) {
        let nearest = brightness(colour[cell]);
        if brightness(cells[cell].colour) > nearest + 2.0 * GLASS_VARIATION {
            let brightest = cells.around(cell, 1).map(|near| cells[near].brightest).fold(0.0, f32::max);
            colour[cell] = colour[cell].map(|channel| channel * brightest / nearest);
        }
    }
    colour
}
