//! Changes of stain and colour, which augment patches. The transform kernel is tested against this file.

type Vector = [f32; 3];
/// For each output channel, the weights of red, green and blue, and a constant.
type Affine = [[f32; 4]; 3];

/// The optical densities of haematoxylin, eosin and DAB in red, green and blue, after Ruifrok and Johnston.
const STAINS: [Vector; 3] = [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]];
/// The weights of luma in ITU-R BT.601.
const LUMA: Vector = [0.299, 0.587, 0.114];
const UNIT: [Vector; 3] = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];

fn dot(a: Vector, b: Vector) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

/// The terms of a function that is affine.
fn affine(function: impl Fn(Vector) -> Vector) -> Affine {
    let (constant, images) = (function([0.0; 3]), UNIT.map(&function));
    [0, 1, 2].map(|channel| {
        let [red, green, blue] = images.map(|image| image[channel] - constant[channel]);
        [red, green, blue, constant[channel]]
    })
}

fn apply(affine: &Affine, values: Vector) -> Vector {
    affine.map(|[red, green, blue, constant]| dot([red, green, blue], values) + constant)
}

/// A change of one patch's colours. Pixels run from 0 to 255, and are clipped to that after each of its two steps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recolour {
    /// The first step, on densities: a value `v` has the density `8 - log2(v + 1)`.
    pub stain: Option<Affine>,
    /// The second step, on the values themselves.
    pub colour: Option<Affine>,
}

impl Recolour {
    /// Multiplies the amounts of haematoxylin, eosin and DAB by `scales`, and adds `shifts` to them. An amount of 1
    /// is an optical density of 1, by the natural logarithm.
    #[must_use]
    pub fn stain(self, scales: Vector, shifts: Vector) -> Self {
        let stains = STAINS.map(|stain| stain.map(|density| density / dot(stain, stain).sqrt()));
        let restained = |density: Vector| {
            let amounts = [0, 1, 2].map(|stain| {
                let normal = cross(stains[(stain + 1) % 3], stains[(stain + 2) % 3]);
                let amount = dot(normal, density) / dot(normal, stains[stain]);
                amount * scales[stain] + shifts[stain] * std::f32::consts::LOG2_E
            });
            [0, 1, 2].map(|channel| dot(amounts, stains.map(|stain| stain[channel])))
        };
        Self { stain: Some(affine(restained)), ..self }
    }

    /// Turns the hue by a share of the full circle, from red towards green, and scales the saturation, both at
    /// constant luma. It then scales the contrast about middle grey, and the brightness.
    #[must_use]
    pub fn colour(self, brightness: f32, contrast: f32, saturation: f32, hue: f32) -> Self {
        let (sine, cosine) = (hue * std::f32::consts::TAU).sin_cos();
        let grey_axis = [1.0 / 3f32.sqrt(); 3];
        let recoloured = |rgb: Vector| {
            // What the rotation does along the grey axis is left out, since the luma is put back.
            let across = cross(grey_axis, rgb);
            let turned = [0, 1, 2].map(|channel| cosine * rgb[channel] + sine * across[channel]);
            turned.map(|value| {
                let saturated = dot(LUMA, rgb) + saturation * (value - dot(LUMA, turned));
                brightness * (0.5 + contrast * (saturated - 0.5))
            })
        };
        let in_levels =
            affine(recoloured).map(|[red, green, blue, constant]| [red, green, blue, 255.0 * constant]);
        Self { colour: Some(in_levels), ..self }
    }

    /// The new colour of one pixel. Values that a filter has taken out of range are clipped first.
    #[inline]
    pub fn apply(&self, rgb: Vector) -> Vector {
        if self.stain.is_none() && self.colour.is_none() {
            return rgb;
        }
        let mut rgb = rgb.map(|value| value.clamp(0.0, 255.0));
        if let Some(stain) = &self.stain {
            let density = rgb.map(|value| 8.0 - (value + 1.0).log2());
            rgb = apply(stain, density).map(|density| ((8.0 - density).exp2() - 1.0).clamp(0.0, 255.0));
        }
        if let Some(colour) = &self.colour {
            rgb = apply(colour, rgb).map(|value| value.clamp(0.0, 255.0));
        }
        rgb
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: Vector, right: Vector) {
        assert!((0..3).all(|at| (found[at] - right[at]).abs() < 0.01), "{found:?} is not {right:?}");
    }

    /// The colour of so much haematoxylin and eosin.
    fn stained(haematoxylin: f32, eosin: f32) -> Vector {
        let lengths = STAINS.map(|stain| dot(stain, stain).sqrt());
        [0, 1, 2].map(|channel| {
            let density =
                haematoxylin * STAINS[0][channel] / lengths[0] + eosin * STAINS[1][channel] / lengths[1];
            256.0 * (-density).exp() - 1.0
        })
    }

    #[test]
    fn each_stain_is_scaled_and_shifted_alone_and_scaling_leaves_glass_white() {
        let scaled = Recolour::default().stain([1.5, 0.5, 3.0], [0.0; 3]);
        assert_near(scaled.apply(stained(0.8, 0.4)), stained(1.2, 0.2));
        assert_near(scaled.apply([255.0; 3]), [255.0; 3]);
        let shifted = Recolour::default().stain([1.0; 3], [-0.1, 0.3, 0.0]);
        assert_near(shifted.apply(stained(0.8, 0.4)), stained(0.7, 0.7));
    }

    #[test]
    fn each_term_of_a_colour_change_does_what_it_is_named_for() {
        let pink = [200.0, 100.0, 150.0];
        let changed = |b, c, s, h| Recolour::default().colour(b, c, s, h).apply(pink);
        assert_near(changed(1.0, 1.0, 1.0, 0.0), pink);
        assert_near(changed(1.5, 1.0, 1.0, 0.0), [255.0, 150.0, 225.0]);
        assert_near(changed(1.0, 0.5, 1.0, 0.0), [163.75, 113.75, 138.75]);
        assert_near(changed(1.0, 1.0, 0.0, 0.0), [135.6; 3]);
        // A third of the circle moves red to green, and then 38.05 levels of luma are taken off.
        assert_near(changed(1.0, 1.0, 1.0, 1.0 / 3.0), [111.95, 161.95, 61.95]);
    }
}
