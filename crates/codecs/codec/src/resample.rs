//! Resampling on the CPU, to RGB8 or to a model's tensor. The transform kernel is tested against this file.
//!
//! A filter is as wide as its support in output pixels when shrinking, and in source pixels when enlarging. That
//! is antialiasing as in Pillow, and in PyTorch with `antialias=True`.

use std::f32::consts::PI;

use half::f16;
use slidegate_core::{Error, Result, Size, limits};

use crate::recolour::Recolour;

/// One of the eight flips and rotations of a square.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// Mirror left and right.
    pub flip_x: bool,
    /// Mirror top and bottom.
    pub flip_y: bool,
    /// Swap rows and columns, after any mirroring.
    pub transpose: bool,
}

impl Turn {
    /// The turn that the low three bits name, in the order of the fields.
    pub fn from_bits(bits: u8) -> Self {
        Self { flip_x: bits & 1 != 0, flip_y: bits & 2 != 0, transpose: bits & 4 != 0 }
    }

    /// The inverse of [`Self::from_bits`].
    pub fn bits(self) -> u8 {
        u8::from(self.flip_x) | u8::from(self.flip_y) << 1 | u8::from(self.transpose) << 2
    }
}

/// How an output pixel is made from the source pixels under it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// Antialiased bilinear weights.
    #[default]
    Bilinear,
    /// The source pixel under its centre. Use it for label masks, where a blend of two classes is a third.
    Nearest,
    /// Pillow's `BICUBIC`, which is what its `resize` uses by default.
    Bicubic,
    /// Pillow's `LANCZOS`.
    Lanczos,
}

impl Interpolation {
    /// How many pixels the filter reaches each way.
    pub fn support(self) -> f32 {
        match self {
            Self::Bilinear | Self::Nearest => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    /// The weight of a pixel at `distance` from the centre, within the support.
    fn weight(self, distance: f32) -> f32 {
        let sinc = |x: f32| if x < 1e-4 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match self {
            Self::Bilinear | Self::Nearest => (1.0 - distance).max(1e-6),
            Self::Bicubic if distance < 1.0 => (1.5 * distance - 2.5) * distance * distance + 1.0,
            Self::Bicubic => ((2.5 - 0.5 * distance) * distance - 4.0) * distance + 2.0,
            Self::Lanczos => sinc(distance) * sinc(distance / 3.0),
        }
    }
}

/// How patches become a model's input: fp16, channels first, `size` pixels on a side.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transform {
    /// The side of the output.
    pub size: u32,
    /// A colour conversion: each row weighs red, green and blue, which run from 0 to 1.
    pub colour: [[f32; 3]; 3],
    /// Subtracted from each channel after the conversion.
    pub mean: [f32; 3],
    /// Divides each channel last.
    pub std: [f32; 3],
    /// The side that a patch is resized to before its central `size` pixels are kept. Without it, all is kept.
    pub resize: Option<u32>,
    /// The filter of the resizing, in place of the read's.
    pub interpolation: Option<Interpolation>,
}

impl Transform {
    /// RGB with ImageNet's mean and standard deviation.
    pub fn imagenet(size: u32) -> Self {
        let colour = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
        let (mean, std) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        Self { size, colour, mean, std, resize: None, interpolation: None }
    }

    /// The grid of the transform's output, over the patch that `patch` gives.
    pub fn view(&self, patch: &View) -> View {
        let side = self.resize.unwrap_or(self.size);
        let resized = patch.resized(Size::new(side, side));
        // An odd margin is split as torchvision's `CenterCrop` splits it.
        let margin = (side.saturating_sub(self.size) as f32 / 2.0).round_ties_even();
        View {
            output: Size::new(self.size, self.size),
            origin: [0, 1].map(|axis| resized.origin[axis] + margin * resized.scale[axis]),
            interpolation: self.interpolation.unwrap_or(patch.interpolation),
            ..resized
        }
    }

    /// The length of one patch's tensor in bytes, once the transform is known to be sound.
    pub fn patch_bytes(&self) -> Result<usize> {
        let size = Size::new(self.size, self.size);
        if self.size == 0 || !self.affine().as_flattened().iter().all(|term| term.is_finite()) {
            return Err(Error::request(
                "a transform needs a size above 0, finite terms, and no standard deviation of 0",
            ));
        }
        if let Some(resize) = self.resize.filter(|&resize| resize < self.size) {
            let size = self.size;
            return Err(Error::request(format!(
                "a transform cannot keep {size} pixels of a resize to {resize}"
            )));
        }
        limits::REGION_PIXELS.check(size.pixels()).map(|()| 2 * size.rgb_bytes())
    }

    /// For each output channel, the weights of 8-bit red, green and blue, and a constant.
    pub fn affine(&self) -> [[f32; 4]; 3] {
        [0, 1, 2].map(|c| {
            let [red, green, blue] = self.colour[c].map(|weight| weight / (255.0 * self.std[c]));
            [red, green, blue, -self.mean[c] / self.std[c]]
        })
    }

    /// Writes one packed RGB8 patch as little-endian fp16 to `out`, which holds [`Self::patch_bytes`].
    pub fn apply(&self, pixels: &[u8], source: Size, turn: Turn, out: &mut [u8]) {
        self.apply_to(&View::whole(source, source), pixels, turn, out);
    }

    /// The same for the part of `pixels` that `view` covers.
    pub fn apply_to(&self, view: &View, pixels: &[u8], turn: Turn, out: &mut [u8]) {
        let (view, affine) = (self.view(view), self.affine());
        let (area, (out, _)) = (view.output.pixels() as usize, out.as_chunks_mut::<2>());
        view.sample(
            pixels,
            turn,
            |_| true,
            |at, [red, green, blue]| {
                for (channel, [r, g, b, constant]) in affine.iter().enumerate() {
                    let value = r * red + g * green + b * blue + constant;
                    out[channel * area + at] = f16::from_f32(value).to_le_bytes();
                }
            },
        );
    }
}

/// A grid of output pixels laid over a source picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct View {
    /// The size of the source.
    pub source: Size,
    /// The size of the output.
    pub output: Size,
    /// The output's top-left corner, in source pixels.
    pub origin: [f32; 2],
    /// Source pixels for each output pixel, along x and y.
    pub scale: [f32; 2],
    /// The filter.
    pub interpolation: Interpolation,
    /// Changes each output pixel's colour.
    pub recolour: Recolour,
    /// Set to blend as OpenSlide does.
    pub openslide: Option<OpenSlideBlend>,
}

/// What OpenSlide's blend of neighbouring pixels depends on. It rounds RGB8 as Cairo does, after each row of tiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpenSlideBlend {
    /// Where the slide ends in the source, along x and y. Pixels before that edge take in none from beyond it.
    pub edge: [u32; 2],
    /// The height of the level's tiles, which is not 0.
    pub tile_height: u32,
    /// The row of its tile that the source's first row is.
    pub first_row: u32,
}

impl OpenSlideBlend {
    /// Whether a row of the source lies in the second, fourth or any other odd-numbered row of tiles.
    fn is_in_odd_tile(&self, row: usize) -> bool {
        (row + self.first_row as usize) / self.tile_height as usize % 2 == 1
    }
}

impl View {
    /// All of `source`, stretched to `output`.
    pub fn whole(source: Size, output: Size) -> Self {
        let scale = [source.width as f32 / output.width as f32, source.height as f32 / output.height as f32];
        let (interpolation, recolour) = Default::default();
        Self { source, output, origin: [0.0; 2], scale, interpolation, recolour, openslide: None }
    }

    /// Whether the output is the source, pixel for pixel.
    pub fn is_copy(&self) -> bool {
        let is_aligned = self.source == self.output && self.origin == [0.0; 2] && self.scale == [1.0; 2];
        is_aligned && self.recolour == Recolour::default()
    }

    /// The same part of the source, under a grid of another size.
    pub fn resized(&self, output: Size) -> Self {
        let [x, y] = self.scale;
        let scale = [
            x * (self.output.width as f32 / output.width as f32),
            y * (self.output.height as f32 / output.height as f32),
        ];
        Self { output, scale, ..*self }
    }

    /// Resamples packed RGB8 to packed RGB8. Only a square output can be transposed.
    pub fn resample(&self, pixels: &[u8], turn: Turn, out: &mut [u8]) {
        let (out, _) = out.as_chunks_mut::<3>();
        let Some(blend) = self.openslide else {
            return self.sample(pixels, turn, |_| true, |at, rgb| out[at] = rgb.map(|v| (v + 0.5) as u8));
        };
        let as_cairo = |value: f32| (value * (256.0 / 255.0)) as u8;
        if self.is_aligned(1) {
            // No output row then takes in two rows of tiles.
            return self.sample(pixels, turn, |_| true, |at, rgb| out[at] = rgb.map(as_cairo));
        }
        self.sample(pixels, turn, |row| !blend.is_in_odd_tile(row), |at, rgb| out[at] = rgb.map(as_cairo));
        self.sample(
            pixels,
            turn,
            |row| blend.is_in_odd_tile(row),
            |at, rgb| out[at] = [0, 1, 2].map(|c| out[at][c].saturating_add(as_cairo(rgb[c]))),
        );
    }

    /// Whether each output pixel lies on one source pixel, along an axis.
    fn is_aligned(&self, axis: usize) -> bool {
        self.scale[axis] == 1.0 && self.origin[axis].fract() == 0.0
    }

    /// The first source pixel under output pixel `at`, and the weights from there, which sum to 1.
    fn taps(&self, axis: usize, at: u32) -> (usize, Vec<f32>) {
        let side = [self.source.width, self.source.height][axis] as usize;
        if self.interpolation == Interpolation::Nearest || self.is_aligned(axis) {
            // One rounding, as in the kernel, so that both take the same pixel where the centre is on an edge.
            let centre = (at as f32 + 0.5).mul_add(self.scale[axis], self.origin[axis]);
            return ((centre as usize).min(side - 1), vec![1.0]);
        }
        let centre = self.origin[axis] + (at as f32 + 0.5) * self.scale[axis];
        let stretch = self.scale[axis].max(1.0);
        let reach = stretch * self.interpolation.support();
        let first = ((centre - reach + 0.5) as usize).min(side - 1);
        let edge = self.openslide.map(|blend| blend.edge[axis] as usize).filter(|&edge| first < edge);
        let end = ((centre + reach + 0.5) as usize).clamp(first + 1, edge.unwrap_or(side).min(side));
        if end == first + 1 {
            return (first, vec![1.0]);
        }
        let weight = |index: usize| self.interpolation.weight((index as f32 + 0.5 - centre).abs() / stretch);
        let total: f32 = (first..end).map(weight).sum();
        (first, (first..end).map(|index| weight(index) / total).collect())
    }

    /// Gives each output pixel, with its index in the turned output. Source rows that are not `taken` count as black.
    fn sample(
        &self,
        pixels: &[u8],
        turn: Turn,
        taken: impl Fn(usize) -> bool,
        mut emit: impl FnMut(usize, [f32; 3]),
    ) {
        let (width, height) = (self.output.width as usize, self.output.height as usize);
        let place = |x: usize, y: usize| {
            let x = if turn.flip_x { width - 1 - x } else { x };
            let y = if turn.flip_y { height - 1 - y } else { y };
            if turn.transpose { x * height + y } else { y * width + x }
        };
        let across: Vec<_> = (0..self.output.width).map(|x| self.taps(0, x)).collect();
        let mut blended = vec![0.0; self.source.width as usize * 3];
        for y in 0..self.output.height {
            let (first, weights) = self.taps(1, y);
            blended.fill(0.0);
            let rows = pixels.chunks(blended.len()).enumerate().skip(first).zip(weights);
            for ((_, row), weight) in rows.filter(|((number, _), _)| taken(*number)) {
                blended.iter_mut().zip(row).for_each(|(sum, &sample)| *sum += weight * f32::from(sample));
            }
            let (columns, _) = blended.as_chunks::<3>();
            for (x, (first, weights)) in across.iter().enumerate() {
                let add = |sum: [f32; 3], (pixel, weight): (&[f32; 3], &f32)| {
                    [sum[0] + weight * pixel[0], sum[1] + weight * pixel[1], sum[2] + weight * pixel[2]]
                };
                let rgb = columns[*first..].iter().zip(weights).fold([0.0; 3], add);
                // Filters with negative weights overshoot.
                let rgb = [rgb[0].clamp(0.0, 255.0), rgb[1].clamp(0.0, 255.0), rgb[2].clamp(0.0, 255.0)];
                emit(place(x, y as usize), self.recolour.apply(rgb));
            }
        }
    }
}
