//! Compares a contender's output with what it should be, sample by sample.

use half::f16;
use rayon::prelude::*;
use slidegate::{Region, Transform, Turn};
use slidegate_evidence::{Fidelity, Tolerance};

use crate::protocol::Read;

/// A patch whose mean error is over this is some other picture, not an inexact copy of the right one.
const LOST_ABOVE: u64 = 16;

/// Errors counted so far.
#[derive(Clone, Debug)]
pub(crate) struct Errors {
    counts: [u64; 256],
    patches: u64,
    lost: u64,
}

impl Default for Errors {
    fn default() -> Self {
        Self { counts: [0; 256], patches: 0, lost: 0 }
    }
}

impl Errors {
    fn of_patch(count: impl FnOnce(&mut [u64; 256])) -> Self {
        let mut errors = Self { patches: 1, ..Self::default() };
        count(&mut errors.counts);
        errors.lost = u64::from(errors.mean() > LOST_ABOVE as f64);
        errors
    }

    /// What another process counted: the samples with each error from 0 up.
    pub fn counted(counts: &[u64], patches: u64, lost: u64) -> Self {
        Self { counts: std::array::from_fn(|error| counts.get(error).copied().unwrap_or(0)), patches, lost }
    }

    /// Compares two RGB8 pictures of one size.
    pub fn between(found: &[u8], expected: &[u8]) -> Self {
        assert_eq!(found.len(), expected.len());
        Self::of_patch(|counts| {
            for (found, expected) in found.chunks(64).zip(expected.chunks(64)) {
                if found == expected {
                    counts[0] += found.len() as u64;
                } else {
                    found.iter().zip(expected).for_each(|(a, b)| counts[usize::from(a.abs_diff(*b))] += 1);
                }
            }
        })
    }

    /// Compares two tensors, with each difference scaled back to 8-bit levels. fp16's own rounding is under half a level.
    pub fn between_tensors(found: &[u8], expected: &[u8], transform: &Transform) -> Self {
        let plane = found.len() / 3;
        Self::of_patch(|counts| {
            for ((found, expected), std) in found.chunks(plane).zip(expected.chunks(plane)).zip(transform.std)
            {
                for (a, b) in found.as_chunks().0.iter().zip(expected.as_chunks().0) {
                    let levels = || {
                        (f16::from_le_bytes(*a).to_f32() - f16::from_le_bytes(*b).to_f32()).abs()
                            * std
                            * 255.0
                    };
                    // `min` also turns a NaN into the largest error.
                    counts[if a == b { 0 } else { (levels() + 0.5).min(255.0) as usize }] += 1;
                }
            }
        })
    }

    /// Compares every region of a read with the RGB8 pixels that `expected` gives for it.
    pub fn of_read(read: &Read, output: &[u8], expected: impl Fn(&Region) -> Vec<u8> + Sync) -> Self {
        let one = |(index, (region, range)): (usize, (&Region, std::ops::Range<usize>))| {
            let (found, pixels) = (&output[range], expected(region));
            let Some(tensor) = &read.tensor else { return Self::between(found, &pixels) };
            let (transform, mut right) = (Transform::imagenet(tensor.size), vec![0; found.len()]);
            transform.apply(&pixels, region.size(), Turn::from_bits(tensor.turns[index]), &mut right);
            Self::between_tensors(found, &right, &transform)
        };
        read.regions.par_iter().zip(read.ranges()).enumerate().map(one).reduce(Self::default, |a, b| a + b)
    }

    pub fn mean(&self) -> f64 {
        let total: u64 = self.counts.iter().zip(0..).map(|(count, error)| count * error).sum();
        total as f64 / self.counts.iter().sum::<u64>().max(1) as f64
    }

    pub fn against(&self, tolerance: Tolerance) -> Fidelity {
        let histogram = (0..=255).zip(self.counts).filter(|bin| bin.1 > 0).collect();
        Fidelity { tolerance, histogram, patches: self.patches, lost_patches: self.lost }
    }
}

impl std::ops::Add for Errors {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        Self { patches: self.patches + other.patches, lost: self.lost + other.lost, ..self }
    }
}

/// The errors of patches from slides that differ in tolerance. Each patch is held to its own slide's.
#[derive(Default)]
pub(crate) struct ErrorsByTolerance(Vec<(Tolerance, Errors)>);

impl ErrorsByTolerance {
    pub fn add(&mut self, tolerance: Tolerance, errors: Errors) {
        match self.0.iter_mut().find(|(known, _)| *known == tolerance) {
            Some((_, so_far)) => *so_far = std::mem::take(so_far) + errors,
            None => self.0.push((tolerance, errors)),
        }
    }

    /// The fidelity of the first group that is out of its tolerance; or else of all patches, at the widest tolerance.
    pub fn fidelity(&self) -> Fidelity {
        let (mut widest, mut all) = (Tolerance::EXACT, Errors::default());
        for (tolerance, errors) in &self.0 {
            let fidelity = errors.against(*tolerance);
            if !fidelity.holds() {
                return fidelity;
            }
            widest.largest = widest.largest.max(tolerance.largest);
            widest.nearly_all = widest.nearly_all.max(tolerance.nearly_all);
            all = all + errors.clone();
        }
        all.against(widest)
    }
}

/// One sentence on how far pixels were off.
pub(crate) fn describe(fidelity: &Fidelity) -> String {
    let Tolerance { largest, nearly_all } = fidelity.tolerance;
    let mut text = format!(
        "largest error {} in {} patches, where {largest} is allowed",
        fidelity.largest(),
        fidelity.patches
    );
    if nearly_all < largest {
        text += &format!(
            "; {:.4}% of samples are over {nearly_all}, where 0.01% may be",
            100.0 * fidelity.share_over(nearly_all)
        );
    }
    if fidelity.lost_patches > 0 {
        text += &format!("; {} patches are not the picture asked for", fidelity.lost_patches);
    }
    text
}

#[test]
fn a_lenient_slide_excuses_no_error_on_a_strict_one() {
    let [exact, lenient] = [0, 3].map(|largest| Tolerance { largest, nearly_all: largest });
    let mut errors = ErrorsByTolerance::default();
    assert!(!errors.fidelity().holds(), "nothing was compared");
    errors.add(lenient, Errors::between(&[10], &[13]));
    errors.add(exact, Errors::between(&[10], &[10]));
    assert!(errors.fidelity().holds() && errors.fidelity().patches == 2);
    errors.add(exact, Errors::between(&[10], &[11]));
    assert!(!errors.fidelity().holds() && errors.fidelity().tolerance == exact);
}
