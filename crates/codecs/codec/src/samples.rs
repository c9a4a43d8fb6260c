//! What the decoder of a whole picture makes, and the sizes that a tile allows it.

use slidegate_core::{Error, Result, Size, memory};

/// Interleaved 8-bit samples.
pub(crate) struct Picture {
    pub size: Size,
    pub components: usize,
    pub samples: Vec<u8>,
}

/// The sizes that a tile's stream may have.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub least: Size,
    pub tile: Size,
}

impl Bounds {
    /// Checks the size that a header claims, and makes room for the samples.
    pub fn blank(self, size: Size, components: usize) -> Result<Picture> {
        // wsidicomizer stores the edge tiles of the levels that it adds smaller than the others.
        let fits = |side: fn(Size) -> u32| (side(self.least)..=side(self.tile)).contains(&side(size));
        if !fits(|size| size.width) || !fits(|size| size.height) {
            return Err(Error::malformed(format!(
                "the stream holds {size} pixels, but a tile is {}",
                self.tile
            )));
        }
        if !(1..=4).contains(&components) {
            return Err(Error::unsupported(format!("a stream of {components} components")));
        }
        Ok(Picture { size, components, samples: memory::zeroed(size.pixels() as usize * components)? })
    }
}
