//! What a window of a tile depends on, level by level.

use slidegate_core::Rect;

use crate::{Area, Component, Shape, Span};

/// One level of a component's inverse wavelet.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// All its samples.
    pub area: Area,
    /// Those that the window needs. Never empty.
    pub wanted: Area,
    /// The coefficients that these are filtered from.
    pub read: Area,
}

impl Component {
    /// Its samples that cover `rect`, which counts from the image's corner.
    pub fn window(&self, rect: Rect) -> Area {
        let span = |origin: u32, from: u32, to: u32, step: u8| Span {
            start: origin + from / u32::from(step),
            end: origin + to.div_ceil(step.into()),
        };
        let x = span(self.image.x.start, rect.x, rect.right(), self.steps[0]);
        self.area.meet(Area { x, y: span(self.image.y.start, rect.y, rect.bottom(), self.steps[1]) })
    }

    /// The levels that `rect` depends on, from the finest.
    pub fn levels(&self, rect: Rect) -> impl Iterator<Item = Level> {
        // Each lifting step reaches one sample further.
        let reach = if self.reversible { 2 } else { 4 };
        let level = move |area: Area, wanted: Area| {
            let wider = |span: Span| Span { start: span.start.saturating_sub(reach), end: span.end + reach };
            let read = area.meet(Area { x: wider(wanted.x), y: wider(wanted.y) });
            (wanted.samples() > 0).then_some(Level { area, wanted, read })
        };
        let coarser = move |finer: &Level| level(finer.area.band(0), finer.read.band(0));
        std::iter::successors(level(self.area, self.window(rect)), coarser).take(self.bands.len() / 3)
    }

    /// The place in [`Shape::bands`] of a level's band with this orientation, from 1 to 3.
    pub fn detail_band(&self, level: usize, orientation: u8) -> usize {
        self.bands.end - 3 * level - 4 + usize::from(orientation)
    }
}

impl Level {
    /// What the 9/7 filters multiply the coefficients of a band by. A lone sample is not filtered.
    pub fn gain(&self, orientation: u8) -> f32 {
        const K: f32 = 1.230_174_1;
        let along = |all: Span, high: bool| match (all.len(), high) {
            (1, false) => 1.0,
            (1, true) => 0.5,
            (_, false) => K,
            (_, true) => 1.0 / K,
        };
        along(self.area.x, orientation & 1 != 0) * along(self.area.y, orientation & 2 != 0)
    }
}

impl Shape {
    /// Whether its components have exactly these widths and heights in the whole image.
    pub fn has_sizes(&self, sizes: impl Iterator<Item = slidegate_core::Size>) -> bool {
        let own = self.components.iter().map(|component| (component.image.x.len(), component.image.y.len()));
        own.eq(sizes.map(|size| (size.width, size.height)))
    }
}
