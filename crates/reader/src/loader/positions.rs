//! Moves patches to fresh random positions in tissue.

use std::sync::Arc;

use rand::Rng;
use slidegate_core::Size;

use super::annotations::ClassAreas;
use super::training::TrainingOptions;
use crate::{Annotation, Corner, Mask};

/// A patch for which so many positions are unfit stays where it is.
const TRIES: usize = 32;

/// A patch's size on one slide.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub slide: Size,
    /// Its width and height in level-0 pixels.
    pub extent: [f64; 2],
}

impl Footprint {
    fn sides(&self) -> [f64; 2] {
        [self.slide.width, self.slide.height].map(f64::from)
    }

    /// The corner and the extent of a patch's part on the slide.
    fn on_slide(&self, corner: Corner) -> (Corner, [f64; 2]) {
        let start = corner.map(|at| at.max(0));
        let end = |axis: usize| (corner[axis] as f64 + self.extent[axis]).min(self.sides()[axis]);
        (start, [0, 1].map(|axis| end(axis) - start[axis] as f64))
    }

    pub fn label(&self, areas: &ClassAreas, corner: Corner) -> u32 {
        let (start, extent) = self.on_slide(corner);
        areas.label(start, extent)
    }

    /// A corner within half a patch of `corner`, whose patch reaches no further off the slide.
    fn near(&self, corner: Corner, random: &mut impl Rng) -> Corner {
        [0, 1].map(|axis| {
            let (at, side) = (corner[axis], (self.extent[axis].round() as i64).max(1));
            let last_inside = (self.sides()[axis] - self.extent[axis]).floor() as i64;
            let (first, last) = (at - side / 2, at - side / 2 + side - 1);
            random.random_range(first.max(at.min(0))..=last.min(at.max(last_inside)))
        })
    }
}

/// Where one slide's patches may go.
pub(super) struct Placement {
    pub footprint: Footprint,
    /// `None` if they may go anywhere.
    pub tissue: Option<Mask>,
    pub min_tissue: f64,
    pub annotations: Option<Arc<[Annotation]>>,
}

impl Placement {
    /// They take far more memory than the annotations do, so they are kept only while the slide is open.
    pub fn class_areas(&self, options: &TrainingOptions) -> Option<ClassAreas> {
        Some(ClassAreas::new(self.footprint.slide, self.annotations.as_ref()?, options))
    }

    fn tissue_share(&self, corner: Corner) -> f64 {
        let (start, extent) = self.footprint.on_slide(corner);
        self.tissue.as_ref().map_or(1.0, |mask| mask.share(start, extent))
    }

    /// The share of the slide that is tissue, which tells one mask from another.
    pub fn tissue_in_slide(&self) -> f64 {
        self.tissue.as_ref().map_or(1.0, |mask| mask.share([0, 0], self.footprint.sides()))
    }

    /// A position near `corner` that holds tissue enough, and to which any annotations give the same label. A patch
    /// that was given with less tissue than `min_tissue` needs only as much as it had.
    pub fn moved(&self, corner: Corner, areas: Option<&ClassAreas>, random: &mut impl Rng) -> Corner {
        let least = self.min_tissue.max(f64::MIN_POSITIVE).min(self.tissue_share(corner));
        let label = |corner| areas.map(|areas| self.footprint.label(areas, corner));
        let own_label = label(corner);
        let mut positions = (0..TRIES).map(|_| self.footprint.near(corner, random));
        positions
            .find(|&position| self.tissue_share(position) >= least && label(position) == own_label)
            .unwrap_or(corner)
    }
}
