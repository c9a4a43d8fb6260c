//! Small pictures of whole slides, read a block at a time, so that memory is bounded however few levels there are.

use slidegate_core::{Error, Mpp, Rect, Result, RgbImage, Size, memory};

use crate::{Batch, Corner, Interrupt, ScaledRegion, Slide};

/// A block takes about this many pixels a side from its level.
const BLOCK_SIDE: u32 = 4096;

/// A thumbnail's pixels, as equal cells over the slide.
#[derive(Clone, Copy)]
struct Cells {
    /// Their number across and down.
    count: Size,
    /// The width and height of one, in level-0 pixels.
    extent: [f64; 2],
}

impl Cells {
    fn corner(&self, column: u32, row: u32) -> Corner {
        [(column, 0), (row, 1)].map(|(at, axis)| (f64::from(at) * self.extent[axis]).round_ties_even() as i64)
    }

    /// Cuts the grid into rectangles of cells, each of which takes about `block_side` pixels a side to picture.
    fn blocks(&self, slide: &Slide, block_side: u32) -> impl Iterator<Item = Rect> + use<> {
        let ([across, down], count) = (self.extent, self.count);
        let downsamples = slide.info().levels.iter().map(|level| level.downsample);
        let fine_enough = downsamples.filter(|&downsample| downsample <= across.min(down));
        let cells = f64::from(block_side) * fine_enough.fold(1.0, f64::max) / across.max(down);
        let side = (cells as u32).min(block_side).max(1);
        (0..count.height).step_by(side as usize).flat_map(move |y| {
            (0..count.width).step_by(side as usize).map(move |x| Rect {
                x,
                y,
                width: side.min(count.width - x),
                height: side.min(count.height - y),
            })
        })
    }

    /// Reads a picture of each rectangle of cells.
    fn picture(&self, slide: &Slide, blocks: &[Rect]) -> Result<Batch> {
        let region = |block: &Rect| {
            let [x, y] = self.corner(block.x, block.y);
            ScaledRegion { x, y, size: Size::new(block.width, block.height) }
        };
        // On a slide of one micron a pixel, a scale is a number of level-0 pixels.
        let [x, y] = self.extent;
        slide.read_at_mpp(&blocks.iter().map(region).collect::<Vec<_>>(), Mpp { x, y }, Mpp::new(1.0, 1.0))
    }
}

impl Slide {
    /// The whole slide, shrunk to fit in `bounds`.
    pub fn thumbnail(&self, bounds: Size, interrupt: &Interrupt) -> Result<RgbImage> {
        self.thumbnail_in_blocks(bounds, interrupt, BLOCK_SIDE)
    }

    /// The size of the slide when it is shrunk to fit in `bounds`.
    pub(crate) fn fitted(&self, bounds: Size) -> Result<Size> {
        if bounds.pixels() == 0 {
            return Err(Error::request(format!("a size of {bounds} holds no pixel")));
        }
        let whole = self.info().levels[0];
        let (width, height) = (f64::from(whole.width), f64::from(whole.height));
        let shrink = (width / f64::from(bounds.width)).max(height / f64::from(bounds.height)).max(1.0);
        let [columns, rows] = [width, height].map(|side| (side / shrink).round_ties_even().max(1.0));
        Ok(Size::new(columns as u32, rows as u32))
    }

    fn thumbnail_in_blocks(&self, bounds: Size, interrupt: &Interrupt, block_side: u32) -> Result<RgbImage> {
        let (size, whole) = (self.fitted(bounds)?, self.info().levels[0]);
        let extent = [
            f64::from(whole.width) / f64::from(size.width),
            f64::from(whole.height) / f64::from(size.height),
        ];
        let cells = Cells { count: size, extent };
        let mut pixels = memory::zeroed(size.rgb_bytes())?;
        for block in cells.blocks(self, block_side) {
            interrupt.check()?;
            let picture = cells.picture(self, &[block])?;
            picture.outcome.check()?;
            for (row, read) in block.rows(size.width).zip(picture.pixels.chunks(block.width as usize * 3)) {
                pixels[row].copy_from_slice(read);
            }
        }
        Ok(RgbImage { size, pixels })
    }
}

#[test]
fn a_thumbnail_that_is_read_in_blocks_has_no_seams() {
    let path = slidegate_fixtures::Store::from_env().obtain("svs-gt450", 1).unwrap().path;
    let slide = crate::Reader::new(crate::Options::default()).open(path).unwrap();
    let [whole, in_blocks] = [BLOCK_SIDE, 50]
        .map(|side| slide.thumbnail_in_blocks(Size::new(300, 999), &Interrupt::default(), side).unwrap());
    assert!(whole.size == Size::new(300, 212) && whole == in_blocks);
}
