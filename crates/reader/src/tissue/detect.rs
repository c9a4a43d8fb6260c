//! Tells tissue from the other things that are darker than the glass.
//!
//! Colour cannot do that alone, since trichrome is as blue or green as ink and silver is as grey as a coverslip's
//! edge. But tissue has texture in every direction. Ink, shadows and margins are smooth, and their edges vary in one
//! direction only. So each dark pixel votes, and a cell is tissue if enough of the dark pixels around it are textured.

use std::collections::BTreeSet;

use super::glass::{CELL, Glass, Picture, brightness, pixels_of};
use super::raster::Raster;

/// A pixel is dark if it is this many levels below the glass, or this many times the noise if that is more.
const LEAST_DARKNESS: f32 = 4.0;
/// It must also have this share of the greatest darkness nearby, or else it may be one of JPEG's ripples.
const RIPPLE: f32 = 0.08;
/// A textured pixel differs from its neighbours, in every direction, by this share of the darkness nearby.
const TEXTURE: f32 = 0.025;
/// The same for the colours of H&E, in which dense tissue is common and ink is rare.
const TEXTURE_OF_HE: f32 = 0.012;
/// Around a textured pixel, the gradients in the weakest direction have this share of the energy of the strongest.
const ISOTROPY: f32 = 0.12;
/// Where this share of the light passes, the colours of H&E need no texture: fat and blurred tissue have little.
const PALE: f32 = 0.7;
/// Channels whose absorption differs by less are grey.
const LEAST_TINT: f32 = 0.02;
/// The cells each way whose votes count for a cell, and the share of them that it needs.
const VOTING_REACH: usize = 3;
const QUORUM: f32 = 0.25;
/// A strand of tissue has one direction, as a stroke has. But it is stained, and this share of it is textured.
const STRAND: f32 = 0.6;
/// What stands alone is dust if it has fewer pixels than this: if it is stained, and if it is grey.
const LEAST_STAINED: usize = 16;
const LEAST_GREY: usize = 256;
/// A piece with more pixels than this is tissue, even if it touches a mark.
const MOST_OF_A_MARK: f32 = 1024.0;
/// Blur keeps the mean colour, so a smooth area within this many levels of the textured tissue's colour is tissue.
const SAME_COLOUR: f32 = 24.0;
/// Gaps of up to twice this many microns belong to the tissue around them. It is the size of a large fat cell.
const GAP_REACH: f64 = 80.0;
/// The same in pixels, for a picture that is too coarse to show every membrane.
const LEAST_GAP_REACH: f64 = 5.0;
/// In a small picture the gaps are no more than this share of its length.
const MOST_GAP_REACH: f64 = 1.0 / 40.0;

/// How the dark pixels of a cell voted.
#[derive(Clone, Copy, Default)]
struct Votes {
    dark: u8,
    /// Of those, the ones that are not grey.
    stained: u8,
    /// The ones that are stained and textured, in one direction or in all.
    strand: u8,
    tissue: u8,
}

/// The sums of the products of the gradients: x with x, y with y, and x with y.
type Tensor = [f32; 3];

struct Detector {
    picture: Picture,
    glass: Glass,
    brightness: Raster<f32>,
    /// The brightness of the darkest pixel within two cells of each.
    darkest: Raster<f32>,
}

/// Which pixels of a picture with `microns` to a pixel are tissue.
pub(super) fn tissue(picture: Picture, microns: f64) -> Raster<bool> {
    let detector = Detector::new(picture);
    let votes = detector.vote();
    let mut is_tissue = elect(&votes);
    drop_scraps(&mut is_tissue, &votes);
    detector.add_smooth_tissue(&mut is_tissue, &votes);

    let mut mask = detector.picture.like(|_| false);
    for cell in is_tissue.places().filter(|&cell| is_tissue[cell]) {
        detector.dark_pixels(cell).for_each(|place| mask[place] = true);
    }
    drop(detector);
    let longest = mask.width.max(mask.height) as f64;
    mask.close((GAP_REACH / microns).max(LEAST_GAP_REACH).min(longest * MOST_GAP_REACH).round() as usize);
    mask
}

/// The share of each channel's light that a colour takes away.
fn absorbed(colour: [f32; 3], glass: [f32; 3]) -> [f32; 3] {
    [1.0 - colour[0] / glass[0], 1.0 - colour[1] / glass[1], 1.0 - colour[2] / glass[2]]
}

fn is_stained([red, green, blue]: [f32; 3]) -> bool {
    let most = red.max(green).max(blue);
    most - red.min(green).min(blue) > LEAST_TINT.max(0.15 * most)
}

/// Whether a colour absorbs green the most, as eosin does, alone or with haematoxylin.
fn is_he([red, green, blue]: [f32; 3]) -> bool {
    green > 1.1 * red.max(blue) && green - red.min(blue) > LEAST_TINT
}

impl Detector {
    fn new(mut picture: Picture) -> Self {
        let mut glass = Glass::find(&picture);
        if glass.is_dark_field() {
            // Each of a fluorescence picture's channels is a stain of its own.
            picture
                .values
                .iter_mut()
                .for_each(|pixel| *pixel = [255 - pixel[0].max(pixel[1]).max(pixel[2]); 3]);
            glass = Glass::find(&picture);
        }
        let brightness = picture.like(|place| brightness(picture[place].map(f32::from)));
        let darkest_around =
            |cell| glass.cells.around(cell, 2).map(|near| glass.cells[near].darkest).fold(255.0, f32::min);
        let darkest = glass.cells.like(|cell| if glass.is_bare[cell] { 255.0 } else { darkest_around(cell) });
        Self { picture, glass, brightness, darkest }
    }

    fn dark_pixels(&self, cell: usize) -> impl Iterator<Item = usize> {
        let glass = brightness(self.glass.colour[cell]);
        let least = (LEAST_DARKNESS * self.glass.noise.max(1.0)).max(RIPPLE * (glass - self.darkest[cell]));
        pixels_of(&self.picture, cell).filter(move |&place| self.brightness[place] < glass - least)
    }

    /// The brightness of the three rows of three pixels around `place`. The picture's edge is repeated.
    fn neighbourhood(&self, place: usize) -> [[f32; 3]; 3] {
        let (Raster { width, height, values }, (x, y)) = (&self.brightness, self.brightness.position(place));
        let (left, right) = (x.saturating_sub(1), (x + 1).min(width - 1));
        let row = |y: usize| [values[y * width + left], values[y * width + x], values[y * width + right]];
        [row(y.saturating_sub(1)), row(y), row((y + 1).min(height - 1))]
    }

    fn tensor(&self, cell: usize) -> Tensor {
        pixels_of(&self.picture, cell).fold([0.0; 3], |[xx, yy, xy], place| {
            // Scharr's weights, which give a slanted edge its true direction.
            let [[a, b, c], [d, _, f], [g, h, i]] = self.neighbourhood(place);
            let (x, y) = (3.0 * (c - a + i - g) + 10.0 * (f - d), 3.0 * (g - a + i - c) + 10.0 * (h - b));
            [xx + x * x, yy + y * y, xy + x * y]
        })
    }

    /// How much a pixel differs from its two neighbours, in the direction in which it differs least.
    fn texture(&self, place: usize) -> f32 {
        let [[a, b, c], [d, own, f], [g, h, i]] = self.neighbourhood(place);
        let along = |one: f32, other: f32| (one - own).abs() + (other - own).abs();
        along(d, f).min(along(b, h)).min(along(a, i)).min(along(c, g)) / 2.0
    }

    fn vote(&self) -> Raster<Votes> {
        let Glass { cells, is_bare, .. } = &self.glass;
        let tensors = cells.like(|cell| if is_bare[cell] { [0.0; 3] } else { self.tensor(cell) });
        cells.like(|cell| if is_bare[cell] { Votes::default() } else { self.vote_in(cell, &tensors) })
    }

    fn vote_in(&self, cell: usize, tensors: &Raster<Tensor>) -> Votes {
        let [xx, yy, xy] = tensors.around(cell, 1).fold([0.0; 3], |[xx, yy, xy], near| {
            [xx + tensors[near][0], yy + tensors[near][1], xy + tensors[near][2]]
        });
        // The tensor's eigenvalues are half of its trace, plus and minus half of this.
        let spread = ((xx - yy).powi(2) + 4.0 * xy * xy).sqrt();
        let is_isotropic = xx + yy - spread > ISOTROPY * (xx + yy + spread);
        let (glass, darkest) = (self.glass.colour[cell], self.darkest[cell]);
        let (darkness, is_pale) = (brightness(glass) - darkest, darkest > brightness(glass) * PALE);

        let mut votes = Votes::default();
        self.dark_pixels(cell).for_each(|place| {
            let absorbed = absorbed(self.picture[place].map(f32::from), glass);
            let (is_stained, is_he) = (is_stained(absorbed), is_he(absorbed));
            let least_texture = darkness * if is_he { TEXTURE_OF_HE } else { TEXTURE };
            let is_textured = self.texture(place) > least_texture.max(1.5 * self.glass.noise);
            votes.dark += 1;
            votes.stained += u8::from(is_stained);
            votes.strand += u8::from(is_stained && is_textured);
            votes.tissue += u8::from((is_he && is_pale) || (is_isotropic && is_textured));
        });
        votes
    }

    /// The mean colour of those of `cells` that show no glass, if there are any.
    fn mean_colour(&self, cells: impl Iterator<Item = usize>, votes: &Raster<Votes>) -> Option<[f32; 3]> {
        let (mut sums, mut count) = ([0.0f64; 3], 0.0);
        for cell in cells.filter(|&cell| usize::from(votes[cell].dark) == CELL * CELL) {
            sums = [0, 1, 2].map(|channel| sums[channel] + f64::from(self.glass.cells[cell].colour[channel]));
            count += 1.0;
        }
        (count > 0.0).then(|| sums.map(|sum| (sum / count) as f32))
    }

    /// Adds the smooth areas in red, brown or purple that lie mostly within tissue, such as colloid and blood, and
    /// those in H&E that have the colour of the textured tissue, such as a part that is out of focus. If the slide
    /// has no textured tissue, all that has the colours of H&E is added.
    fn add_smooth_tissue(&self, is_tissue: &mut Raster<bool>, votes: &Raster<Votes>) {
        let Glass { cells, colour: glass, .. } = &self.glass;
        let is_left = |cell: usize| !is_tissue[cell] && votes[cell].dark > 0;
        let is_smooth_he =
            cells.like(|cell| is_left(cell) && is_he(absorbed(cells[cell].colour, glass[cell])));
        let is_warm = cells.like(|cell| {
            let [red, green, blue] =
                [0, 1, 2].map(|channel| cells[cell].colour[channel] / glass[cell][channel]);
            is_left(cell) && red > 1.1 * green && red > 0.6 * blue
        });
        let count = |raster: &Raster<bool>| raster.values.iter().filter(|&&value| value).count();
        let is_all_smooth = count(&is_smooth_he) > 10 * count(is_tissue);

        let mut added = Vec::new();
        for area in is_warm.clone().components() {
            let border = area.iter().flat_map(|&cell| cells.around(cell, 1)).filter(|&near| !is_warm[near]);
            if 2 * border.clone().filter(|&near| is_tissue[near]).count() > border.count() {
                added.extend(area);
            }
        }
        let textured = self.mean_colour(cells.places().filter(|&cell| is_tissue[cell]), votes);
        for area in is_smooth_he.components() {
            let colours = self.mean_colour(area.iter().copied(), votes).zip(textured);
            let is_alike = colours.is_some_and(|(own, textured)| {
                own.iter().zip(textured).all(|(own, textured)| (own - textured).abs() <= SAME_COLOUR)
            });
            if is_all_smooth || is_alike {
                added.extend(area);
            }
        }
        added.into_iter().for_each(|cell| is_tissue[cell] = true);
    }
}

/// The sums of the votes of `cells`: dark, stained, strand and tissue.
fn tally(votes: &Raster<Votes>, cells: impl Iterator<Item = usize>) -> [f32; 4] {
    let sums = cells.map(|cell| votes[cell]).fold([0; 4], |[dark, stained, strand, tissue], one| {
        [
            dark + u32::from(one.dark),
            stained + u32::from(one.stained),
            strand + u32::from(one.strand),
            tissue + u32::from(one.tissue),
        ]
    });
    sums.map(|sum| sum as f32)
}

fn elect(votes: &Raster<Votes>) -> Raster<bool> {
    votes.like(|cell| {
        // Ink and margins that touch tissue do not join it.
        if votes[cell].tissue == 0 && votes[cell].strand == 0 {
            return false;
        }
        let [dark, _, strand, tissue] = tally(votes, votes.around(cell, VOTING_REACH));
        tissue >= QUORUM * dark || strand >= STRAND * dark
    })
}

/// Drops dust, and the ends and corners of marks, whose edges run in every direction.
fn drop_scraps(is_tissue: &mut Raster<bool>, votes: &Raster<Votes>) {
    for piece in is_tissue.clone().components() {
        let [dark, stained, ..] = tally(votes, piece.iter().copied());
        let least = if 2.0 * stained > dark { LEAST_STAINED } else { LEAST_GREY };
        // In a tiny picture everything is small.
        let is_dust = dark < least.min(votes.values.len()) as f32;
        let is_part_of_a_mark = || {
            let around = piece.iter().flat_map(|&cell| votes.around(cell, VOTING_REACH));
            let rejected: BTreeSet<_> = around.filter(|&near| !is_tissue[near]).collect();
            2.0 * tally(votes, rejected.into_iter())[0] > dark
        };
        if is_dust || (dark < MOST_OF_A_MARK && is_part_of_a_mark()) {
            piece.into_iter().for_each(|cell| is_tissue[cell] = false);
        }
    }
}
