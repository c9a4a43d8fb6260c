//! The compose stage on the CPU: patches that are being written by whichever threads hold their tiles.

use std::cell::Cell;
use std::time::Instant;

use parking_lot::Mutex;
use slidegate_codec::{Layout, Planes};
use slidegate_core::{Patch, Rect, Result, Size, Stats};

/// A thread keeps a buffer of the largest piece that it has converted, so larger ones go straight to their patch.
const LARGEST_CONVERTED: u64 = 1 << 22;

thread_local! {
    static CONVERTED: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

struct Canvas<'a> {
    pixels: &'a mut [u8],
    unwritten: u64,
}

/// The patches of one read.
pub(super) struct Canvases<'a> {
    canvases: Vec<(Size, Mutex<Canvas<'a>>)>,
    fill: [u8; 3],
    /// Is called with each patch as its last pixel lands.
    finished: &'a (dyn Fn(usize, &[u8]) + Sync),
}

impl<'a> Canvases<'a> {
    pub fn new(
        patches: &[Patch],
        output: &'a mut [u8],
        fill: [u8; 3],
        finished: &'a (dyn Fn(usize, &[u8]) + Sync),
    ) -> Result<Self> {
        let canvas = |(pixels, patch): (_, &Patch)| {
            let size = patch.region().size();
            (size, Mutex::new(Canvas { pixels, unwritten: size.pixels() }))
        };
        let canvases = Patch::split(patches, output)?.into_iter().zip(patches).map(canvas).collect();
        Ok(Self { canvases, fill, finished })
    }

    /// Paints a rectangle of a patch in the fill colour.
    pub fn fill(&self, patch: usize, to: Rect, cost: &mut Stats) {
        self.write(patch, to, Instant::now(), cost, |pixels, width| {
            to.rows(width).for_each(|row| pixels[row].as_chunks_mut().0.fill(self.fill));
        });
    }

    /// Converts the rectangle `from` of a tile into the rectangle `to` of a patch.
    pub fn copy(&self, tile: Planes<'_>, from: Rect, patch: usize, to: Rect, cost: &mut Stats) {
        let (started, size, fill) = (Instant::now(), Size::new(to.width, to.height), self.fill);
        let is_crowded = self.canvases[patch].0.pixels() > 4 * tile.layout.size.pixels();
        if !is_crowded || size.pixels() > LARGEST_CONVERTED {
            return self.write(patch, to, started, cost, |pixels, width| {
                tile.write_rgb(from, pixels, width, to, fill);
            });
        }
        // The threads of a patch of many tiles would queue for its lock, so they convert first and only copy under it.
        let mut converted = CONVERTED.take();
        converted.resize(converted.len().max(size.rgb_bytes()), 0);
        tile.write_rgb(from, &mut converted, size.width, Rect::whole(size), fill);
        let piece = Planes { layout: &Layout::rgb(size), bytes: &converted };
        self.write(patch, to, started, cost, |pixels, width| {
            piece.write_rgb(Rect::whole(size), pixels, width, to, fill);
        });
        CONVERTED.set(converted);
    }

    /// Lends `paint` a patch's pixels and width, to write all of `to`.
    fn write(
        &self,
        patch: usize,
        to: Rect,
        started: Instant,
        cost: &mut Stats,
        paint: impl FnOnce(&mut [u8], u32),
    ) {
        let (size, canvas) = &self.canvases[patch];
        let Canvas { pixels, unwritten } = &mut *canvas.lock();
        paint(pixels, size.width);
        let (area, painted) = (Size::new(to.width, to.height).pixels(), Instant::now());
        cost.bytes.host += area * 3;
        cost.stages.compose += (painted - started).as_secs_f64();
        *unwritten -= area;
        if *unwritten == 0 {
            (self.finished)(patch, pixels);
            cost.stages.transfer += painted.elapsed().as_secs_f64();
        }
    }
}
