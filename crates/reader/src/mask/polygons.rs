//! Turns polygons into a mask's runs.

use slidegate_core::Size;

use super::{Mask, Run};

/// A taller slide's rows are several pixels high. Along a row, the runs are exact.
const MOST_ROWS: u32 = 1 << 14;

/// An area with holes.
#[derive(Clone, Debug, PartialEq)]
pub struct Polygon {
    /// The outline and then the holes, as (x, y) in level-0 pixels. The last point of each is joined to its first.
    pub rings: Vec<Vec<[f64; 2]>>,
}

impl Polygon {
    /// Each row whose middle an edge crosses, and where, in order.
    fn crossings(&self, rows: usize, row_height: f64) -> Vec<(usize, f64)> {
        let first_row_from = |y: f64| ((y / row_height - 0.5).ceil() as usize).min(rows);
        let mut crossings = Vec::new();
        for ring in &self.rings {
            for (&[x0, y0], &[x1, y1]) in ring.iter().zip(ring.iter().cycle().skip(1)) {
                for row in first_row_from(y0.min(y1))..first_row_from(y0.max(y1)) {
                    let along = ((row as f64 + 0.5) * row_height - y0) / (y1 - y0);
                    crossings.push((row, x0 + along * (x1 - x0)));
                }
            }
        }
        crossings.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        crossings
    }
}

fn merged(mut runs: Vec<Run>) -> Box<[Run]> {
    runs.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
    runs.dedup_by(|next, kept| {
        let touches = next[0] <= kept[1];
        if touches {
            kept[1] = kept[1].max(next[1]);
        }
        touches
    });
    runs.into()
}

impl Mask {
    /// Everything that any of the polygons covers, on a slide of size `slide`.
    pub fn from_polygons<'a>(slide: Size, polygons: impl IntoIterator<Item = &'a Polygon>) -> Self {
        let step = slide.height.div_ceil(MOST_ROWS).max(1);
        let size = Size::new(slide.width.div_ceil(step), slide.height.div_ceil(step).max(1));
        let mut rows = vec![Vec::new(); size.height as usize];
        let row_height = f64::from(slide.height) / f64::from(size.height);
        for polygon in polygons {
            // Every ring crosses a row an even number of times, and the inside lies between each pair.
            for &[(row, start), (_, end)] in polygon.crossings(rows.len(), row_height).as_chunks().0 {
                let run = [start, end].map(|x| x.clamp(0.0, f64::from(slide.width)));
                if run[0] < run[1] {
                    rows[row].push(run);
                }
            }
        }
        Self { slide, size, rows: rows.into_iter().map(merged).collect() }
    }
}
