//! Random changes of stain and colour.

use rand::Rng;
use slidegate_codec::Recolour;
use slidegate_core::{Error, Result};

/// How far each patch's colours may stray. Every amount is drawn uniformly, and 0 leaves it out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Jitter {
    /// Haematoxylin, eosin and DAB are each multiplied by a factor within this much of 1.
    pub stain: f32,
    /// Up to this much optical density of each stain is added or taken away, on glass too.
    pub stain_shift: f32,
    /// The hue is turned by up to this share of the full circle, either way.
    pub hue: f32,
    /// The saturation is multiplied by a factor within this much of 1.
    pub saturation: f32,
    /// The same for the distance from middle grey.
    pub contrast: f32,
    /// The same for the values themselves.
    pub brightness: f32,
}

impl Jitter {
    /// Each amount with its name.
    pub(super) fn amounts(&self) -> [(&'static str, f32); 6] {
        let Self { stain, stain_shift, hue, saturation, contrast, brightness } = *self;
        [
            ("stain", stain),
            ("stain_shift", stain_shift),
            ("hue", hue),
            ("saturation", saturation),
            ("contrast", contrast),
            ("brightness", brightness),
        ]
    }

    pub(super) fn check(&self) -> Result<()> {
        for (name, amount) in self.amounts() {
            let most = if name == "hue" { 0.5 } else { 1.0 };
            if !(0.0..=most).contains(&amount) {
                return Err(Error::request(format!(
                    "the jitter's {name} must be from 0 to {most}, not {amount}"
                )));
            }
        }
        Ok(())
    }

    /// One patch's change. Every number is drawn in any case, so that no amount affects another's.
    pub(super) fn draw(&self, random: &mut impl Rng) -> Recolour {
        let mut within = |most: f32| most * (2.0 * random.random::<f32>() - 1.0);
        let scales = [self.stain; 3].map(|most| 1.0 + within(most));
        let shifts = [self.stain_shift; 3].map(&mut within);
        let colours = [self.brightness, self.contrast, self.saturation, self.hue];
        let [brightness, contrast, saturation, hue] = colours.map(within);

        let mut recolour = Recolour::default();
        if self.stain > 0.0 || self.stain_shift > 0.0 {
            recolour = recolour.stain(scales, shifts);
        }
        if colours != [0.0; 4] {
            recolour = recolour.colour(1.0 + brightness, 1.0 + contrast, 1.0 + saturation, hue);
        }
        recolour
    }
}
