//! An area of a slide: its tissue, a picture of the user's, or annotations.

mod geojson;
pub(crate) mod picture;
mod polygons;

use slidegate_core::{Error, Result, Size, memory};

pub use self::geojson::{Annotation, parse_geojson, read_geojson};
pub use self::polygons::Polygon;
use crate::Corner;

/// A picture's shape may differ from the slide's by this share and a pixel, as a padded level's does.
const SHAPE_TOLERANCE: f64 = 0.05;

/// A stretch of a row: its start and its end, in level-0 pixels.
type Run = [f64; 2];

/// An area of one slide, kept as runs along rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask {
    slide: Size,
    /// The size that it was made at. Its rows share the slide's height equally.
    size: Size,
    /// Each row's runs, which are in order and apart.
    rows: Vec<Box<[Run]>>,
}

impl Mask {
    /// The pixels that are not 0, of a picture that shows the whole of a slide of size `slide`.
    pub fn from_pixels(slide: Size, size: Size, pixels: &[u8]) -> Result<Self> {
        if size.pixels() == 0 || size.pixels() != pixels.len() as u64 {
            return Err(Error::request(format!("a mask of {size} cannot have {} pixels", pixels.len())));
        }
        let steps = |side: u32, count: u32| {
            let (side, count) = (f64::from(side), f64::from(count));
            (side / (count + 1.0), side / (count - 1.0) * (1.0 + SHAPE_TOLERANCE))
        };
        let (across, down) = (steps(slide.width, size.width), steps(slide.height, size.height));
        if across.0 > down.1 || down.0 > across.1 {
            return Err(Error::request(format!(
                "a mask must show the whole slide, and this one is {size} while the slide is {slide}"
            )));
        }
        Ok(Self::stretched(slide, size, pixels))
    }

    /// The same, whatever the picture's shape.
    pub(crate) fn stretched(slide: Size, size: Size, pixels: &[u8]) -> Self {
        let place = |column: usize| column as f64 * f64::from(slide.width) / f64::from(size.width);
        let runs_of = |row: &[u8]| {
            let (mut runs, mut start) = (Vec::new(), 0);
            for alike in row.chunk_by(|a, b| (*a == 0) == (*b == 0)) {
                if alike[0] != 0 {
                    runs.push([place(start), place(start + alike.len())]);
                }
                start += alike.len();
            }
            runs.into()
        };
        Self { slide, size, rows: pixels.chunks(size.width as usize).map(runs_of).collect() }
    }

    /// Whether it covers nothing.
    pub fn is_empty(&self) -> bool {
        self.rows.iter().all(|runs| runs.is_empty())
    }

    /// The size of the picture that it was made from, or for polygons, of one that holds their detail.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The share that it covers, from 0 to 1, of a patch whose width and height in level-0 pixels are `extent`.
    pub fn share(&self, corner: Corner, extent: [f64; 2]) -> f64 {
        let [left, top] = corner.map(|at| at as f64);
        let (right, bottom) = (left + extent[0], top + extent[1]);
        let row_height = f64::from(self.slide.height) / self.rows.len() as f64;
        let rows = (top / row_height) as usize..((bottom / row_height).ceil() as usize).min(self.rows.len());
        let mut area = 0.0;
        for row in rows {
            let runs = &self.rows[row];
            let under = runs[runs.partition_point(|run| run[1] <= left)..].iter();
            let width: f64 =
                under.take_while(|run| run[0] < right).map(|run| run[1].min(right) - run[0].max(left)).sum();
            area += width * (bottom.min((row + 1) as f64 * row_height) - top.max(row as f64 * row_height));
        }
        area / (extent[0] * extent[1])
    }

    /// A picture of the whole slide with a byte for each pixel: 1 where the mask covers its centre, and else 0.
    pub fn to_pixels(&self, size: Size) -> Result<Vec<u8>> {
        let mut pixels = memory::zeroed(size.pixels() as usize)?;
        let width = size.width as usize;
        let column = |x: f64| (x * width as f64 / f64::from(self.slide.width) - 0.5).ceil() as usize;
        for (y, line) in pixels.chunks_mut(width.max(1)).enumerate() {
            let row = (y as f64 + 0.5) * self.rows.len() as f64 / f64::from(size.height);
            for &[start, end] in &self.rows[row as usize] {
                line[column(start)..column(end)].fill(1);
            }
        }
        Ok(pixels)
    }
}
