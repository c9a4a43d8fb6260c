//! Pictures with awkward glass, stains and marks, drawn at 8 microns a pixel.

use super::detect;
use super::raster::Raster;

const WIDTH: usize = 400;
const HEIGHT: usize = 288;
/// The side of a patch of 256 pixels at 20x.
const PATCH: usize = 16;

type Colour = [f32; 3];

const WHITE_GLASS: Colour = [243.0; 3];
/// Optical densities.
const HE: Colour = [0.35, 0.85, 0.45];
const STAINS: [(&str, Colour); 9] = [
    ("H&E", HE),
    ("dense H&E", [1.1, 1.7, 0.8]),
    ("faded H&E", [0.05, 0.12, 0.07]),
    ("haematoxylin alone", [0.65, 0.7, 0.3]),
    ("a pale counterstain", [0.11, 0.1, 0.06]),
    ("DAB", [0.45, 0.85, 1.2]),
    ("aniline blue", [1.3, 0.7, 0.25]),
    ("light green", [0.95, 0.3, 0.45]),
    ("silver", [0.6, 0.6, 0.6]),
];
const INKS: [Colour; 8] = [
    [25.0, 25.0, 30.0],
    [35.0, 60.0, 170.0],
    [40.0, 140.0, 90.0],
    [130.0, 200.0, 170.0],
    [200.0, 35.0, 45.0],
    [110.0, 40.0, 140.0],
    [240.0, 150.0, 40.0],
    [120.0, 120.0, 120.0],
];

/// From -1 to 1, and the same for the same arguments.
fn scatter(x: usize, y: usize, seed: u64) -> f32 {
    let mut bits = (x as u64) << 40 | (y as u64) << 16 | seed;
    for _ in 0..3 {
        bits = (bits ^ bits >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }
    (bits >> 40) as f32 / (1 << 23) as f32 - 1.0
}

fn in_disc(x: f32, y: f32) -> bool {
    (x - 150.0).hypot(y - 120.0) < 80.0
}

struct Drawing {
    light: Raster<Colour>,
    is_tissue: Raster<bool>,
}

impl Drawing {
    fn on(glass: impl Fn(f32, f32) -> Colour) -> Self {
        let light =
            Raster::from_fn(WIDTH, HEIGHT, |place| glass((place % WIDTH) as f32, (place / WIDTH) as f32));
        Self { is_tissue: light.like(|_| false), light }
    }

    /// `thickness` is `None` where there is no tissue.
    fn stain(mut self, stain: Colour, thickness: impl Fn(usize, usize) -> Option<f32>) -> Self {
        for place in self.light.places() {
            if let Some(thickness) = thickness(place % WIDTH, place / WIDTH) {
                self.light[place] =
                    [0, 1, 2].map(|at| self.light[place][at] * (-stain[at] * thickness).exp());
                self.is_tissue[place] = true;
            }
        }
        self
    }

    fn tissue(self, stain: Colour, shape: impl Fn(f32, f32) -> bool) -> Self {
        let thickness = |x, y| 1.0 + 0.3 * scatter(x, y, 1) + 0.2 * scatter(x / 3, y / 3, 2);
        self.stain(stain, |x, y| shape(x as f32, y as f32).then(|| thickness(x, y)))
    }

    /// Covers what is less than `width / 2` from the middle of a mark, with a soft edge and streaks.
    fn mark(mut self, colour: Colour, width: f32, distance: impl Fn(f32, f32) -> f32) -> Self {
        for place in self.light.places() {
            let (x, y) = ((place % WIDTH) as f32, (place / WIDTH) as f32);
            let streaks = 0.96 + 0.04 * (x / 9.0).sin() * (y / 4.0).cos();
            let cover = (width / 2.0 - distance(x, y) + 0.5).clamp(0.0, 1.0) * streaks;
            self.light[place] =
                [0, 1, 2].map(|at| self.light[place][at] * (1.0 - cover) + colour[at] * cover);
        }
        self
    }

    fn fill(mut self, colour: Colour, shape: impl Fn(usize, usize) -> bool) -> Self {
        for place in self.light.places().filter(|place| shape(place % WIDTH, place / WIDTH)) {
            (self.light[place], self.is_tissue[place]) = (colour, false);
        }
        self
    }

    /// Nearly all the patches that are mostly tissue must be kept, and hardly any that have none.
    fn check(&self, case: &str) {
        let picture = self.light.like(|place| {
            let noise = if self.light[place] == [255.0; 3] { 0.0 } else { scatter(place, 0, 3) };
            self.light[place].map(|channel| (channel + noise).round() as u8)
        });
        let mask = detect::tissue(picture, 8.0);
        let (mut wanted, mut lost, mut stray) = (0, 0, 0);
        for patch in 0..WIDTH * HEIGHT / (PATCH * PATCH) {
            let (x, y) = (patch % (WIDTH / PATCH) * PATCH, patch / (WIDTH / PATCH) * PATCH);
            let share = |of: &Raster<bool>| {
                of.within(x..x + PATCH, y..y + PATCH).filter(|&place| of[place]).count() * 100
                    / (PATCH * PATCH)
            };
            let (truth, is_kept) = (share(&self.is_tissue), share(&mask) >= 15);
            wanted += usize::from(truth >= 60);
            lost += usize::from(truth >= 60 && !is_kept);
            stray += usize::from(truth == 0 && is_kept);
        }
        assert!(
            lost * 50 <= wanted && stray <= 2,
            "{case}: lost {lost} of {wanted}, and kept {stray} others"
        );
    }
}

fn white() -> Drawing {
    Drawing::on(|_, _| WHITE_GLASS)
}

#[test]
fn every_stain_is_found_on_every_glass() {
    let glasses = [
        [255.0; 3],
        WHITE_GLASS,
        [196.0; 3],
        [140.0; 3],
        [236.0, 226.0, 192.0],
        [215.0, 228.0, 240.0],
        [240.0, 228.0, 236.0],
    ];
    for glass in glasses {
        Drawing::on(|_, _| glass).check(&format!("bare {glass:?}"));
        for (name, stain) in STAINS {
            Drawing::on(|_, _| glass).tissue(stain, in_disc).check(&format!("{name} on {glass:?}"));
        }
    }
}

#[test]
fn uneven_light_is_not_tissue_and_hides_none() {
    let vignetted = |x: f32, y: f32| [245.0 - 0.0013 * ((x - 200.0).powi(2) + (y - 144.0).powi(2)); 3];
    let striped = |x: f32, _| [243.0 - 0.003 * (x % 110.0 - 55.0).powi(2); 3];
    for (name, stain) in STAINS {
        Drawing::on(vignetted).tissue(stain, in_disc).check(&format!("{name}, vignetted"));
        Drawing::on(striped).tissue(stain, in_disc).check(&format!("{name}, in stripes"));
    }
}

#[test]
fn a_slide_may_be_all_tissue() {
    for (name, stain) in STAINS {
        white().tissue(stain, |_, _| true).check(name);
    }
}

#[test]
fn ink_is_left_out_beside_a_stain_of_any_colour_and_on_a_blank_slide() {
    let stroke = |x: f32, y: f32| (y - 250.0 - 14.0 * (x / 30.0).sin()).abs().max(30.0 - x).max(x - 350.0);
    let dot = |x: f32, y: f32| (x - 320.0).hypot(y - 80.0);
    for ink in INKS {
        for (name, stain) in STAINS {
            let drawing = white().tissue(stain, in_disc).mark(ink, 16.0, stroke).mark(ink, 70.0, dot);
            drawing.check(&format!("{ink:?} beside {name}"));
        }
    }
    for ink in &INKS[..5] {
        white().mark(*ink, 16.0, stroke).check(&format!("{ink:?} alone"));
    }
}

#[test]
fn rings_and_the_edges_of_a_coverslip_are_left_out() {
    let ring = |x: f32, y: f32| ((x - 150.0).hypot(y - 120.0) - 110.0).abs();
    let edges = |x: f32, y: f32| (x - 340.0 - 0.1 * y).abs().min((y - 270.0 + 0.1 * x).abs());
    for (shade, width) in [(40.0, 2.0), (110.0, 5.0), (110.0, 12.0), (190.0, 3.0), (205.0, 24.0)] {
        let drawing =
            white().tissue(HE, in_disc).mark([shade; 3], width, ring).mark([shade; 3], width, edges);
        drawing.check(&format!("{width} pixels of {shade}"));
    }
}

#[test]
fn unscanned_areas_are_left_out_up_to_the_tissue() {
    let outside = |x: usize, y: usize| x / 16 + y / 16 < 9 || x >= 208 || y >= 240;
    for glass in [WHITE_GLASS, [200.0; 3], [236.0, 226.0, 192.0]] {
        for margin in [[0.0; 3], [22.0; 3], [128.0; 3], [255.0; 3]] {
            for (name, stain) in [STAINS[0], STAINS[4]] {
                let drawing = Drawing::on(|_, _| glass).tissue(stain, in_disc).fill(margin, outside);
                drawing.check(&format!("{name} on {glass:?} within {margin:?}"));
            }
        }
    }
}

#[test]
fn fat_is_tissue_between_its_membranes() {
    for (stain, cell) in [(HE, 7), (HE, 12), (HE, 18), (STAINS[3].1, 9), (STAINS[6].1, 12)] {
        let fat = |x: usize, y: usize| {
            let is_membrane = y.is_multiple_of(cell) || (x + y / cell * cell / 2).is_multiple_of(cell);
            in_disc(x as f32, y as f32)
                .then(|| if is_membrane { 0.15 + 0.06 * scatter(x, y, 4) } else { 0.0 })
        };
        white().stain(stain, fat).check(&format!("cells of {cell} pixels in {stain:?}"));
    }
}

#[test]
fn smooth_tissue_is_kept() {
    let lake = |x: f32, y: f32| (x - 150.0).hypot(y - 120.0) < 45.0;
    for (name, stain) in [("colloid", [0.15, 0.9, 0.4]), ("blood", [0.3, 1.6, 1.3])] {
        let around = white().tissue(HE, |x, y| in_disc(x, y) && !lake(x, y));
        around.stain(stain, |x, y| lake(x as f32, y as f32).then_some(1.0)).check(name);
    }
    white().stain(HE, |x, y| in_disc(x as f32, y as f32).then_some(1.5)).check("out of focus");
    for edge in [100.0, 150.0, 200.0] {
        let sharp = white().tissue(HE, |x, y| in_disc(x, y) && x < edge);
        let blurred = |x: usize, y: usize| (in_disc(x as f32, y as f32) && x as f32 >= edge).then_some(1.0);
        sharp.stain(HE, blurred).check(&format!("out of focus from column {edge}"));
    }
}

#[test]
fn dust_is_not_tissue() {
    let drawing = white().tissue(HE, in_disc);
    drawing.fill([150.0; 3], |x, y| x > 250 && scatter(x, y, 5) > 0.994).check("dust");
}

#[test]
fn fluorescence_is_found_on_its_dark_ground() {
    Drawing::on(|_, _| [4.0; 3]).tissue([-2.0, 0.0, -0.5], in_disc).check("fluorescence");
}
