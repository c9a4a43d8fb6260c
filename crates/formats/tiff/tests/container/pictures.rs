//! Random pyramids with real pixels, for the tests that vary a kind of file.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate_core::{Container, Part, Rect, Result, TiledImage};
use slidegate_tiff::Detected;

use crate::writer::*;

/// The random shape of one file.
pub struct Case {
    pub rng: ChaCha8Rng,
    pub layout: Layout,
    /// Each level's width and height.
    pub sizes: Vec<(u32, u32)>,
    pub factor: u32,
    pub tile: (u32, u32),
}

pub fn cases(count: u64) -> impl Iterator<Item = Case> {
    (0..count).map(|seed| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (width, height) = (rng.random_range(130..330u32), rng.random_range(130..330u32));
        let (factor, rounds_up) = (rng.random_range(2..=4u32), rng.random());
        let reduce = |side: u32, by: u32| if rounds_up { side.div_ceil(by) } else { side / by };
        let levels = (0..rng.random_range(2..=3)).map(|level| factor.pow(level));
        let sizes = levels.map(|by| (reduce(width, by), reduce(height, by))).collect();
        let tile = (16 * rng.random_range(1..6), 16 * rng.random_range(1..6));
        Case { layout: Layout { big_tiff: rng.random(), big_endian: rng.random() }, rng, sizes, factor, tile }
    })
}

/// A smooth picture, of which there is one for each `seed`.
pub fn colour(seed: u32, x: u32, y: u32) -> [u8; 3] {
    let wave = |at: u32| (at % 200).abs_diff(100) as u8;
    [140 + wave(x + 31 * seed), 20 + wave(y + 17 * seed), 80 + wave(x + y + seed)]
}

/// A picture in tiles, or in strips if the tile's width is 0. `encode` takes a tile's RGB, width and height.
pub fn image(
    seed: u32,
    size: (u32, u32),
    tile: (u32, u32),
    encode: impl Fn(&[u8], u32, u32) -> Vec<u8>,
) -> Image {
    let is_stripped = tile.0 == 0;
    let plain = Image::tiled(size.0.into(), size.1.into()).with(COMPRESSION, &[1]);
    let mut image = match is_stripped {
        true => {
            Image::stripped(size.0.into(), size.1.into()).with(COMPRESSION, &[1]).with(278, &[tile.1.into()])
        }
        false => plain.with(TILE_WIDTH, &[tile.0.into()]).with(323, &[tile.1.into()]),
    };
    let width = if is_stripped { size.0 } else { tile.0 };
    image.tiles.clear();
    for top in (0..size.1).step_by(tile.1 as usize) {
        let height = if is_stripped { tile.1.min(size.1 - top) } else { tile.1 };
        for left in (0..size.0).step_by(width as usize) {
            let places = (top..top + height).flat_map(|y| (left..left + width).map(move |x| (x, y)));
            let pixels: Vec<u8> = places.flat_map(|(x, y)| colour(seed, x, y)).collect();
            image.tiles.push(encode(&pixels, width, height));
        }
    }
    image
}

pub fn plain(seed: u32, size: (u32, u32), tile: (u32, u32)) -> Image {
    image(seed, size, tile, |pixels, _, _| pixels.to_vec())
}

impl Case {
    /// Uncompressed levels that nothing marks as reduced, with the seeds from `seed` on.
    pub fn levels(&self, seed: u32) -> Vec<Image> {
        (seed..).zip(&self.sizes).map(|(seed, &size)| plain(seed, size, self.tile)).collect()
    }

    pub fn open_part(&self, images: &[Image], part: Part) -> Result<Container> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, self.layout.write(images)).unwrap();
        let Detected::Slide(slide) = slidegate_tiff::open_part(file.path(), part)? else {
            panic!("not a slide")
        };
        Ok(*slide)
    }

    pub fn open(&self, images: &[Image]) -> Container {
        self.open_part(images, Part::default()).unwrap()
    }

    /// Checks that the slide's levels are those of [`Self::levels`].
    #[track_caller]
    pub fn assert_levels(&self, slide: &Container, seed: u32) {
        assert_eq!(crate::sizes(slide), self.sizes);
        for (seed, level) in (seed..).zip(&slide.levels) {
            assert_eq!(error(level, seed), 0, "{:?} in tiles of {:?}", self.sizes, self.tile);
        }
    }
}

/// The largest difference between an image and the picture of `seed`.
pub fn error(image: &TiledImage, seed: u32) -> u8 {
    let mut largest = 0;
    for tile in 0..image.grid.pixels() {
        let (decoded, (column, row)) =
            (slidegate_codec::decode_tile(image, tile).unwrap(), image.position(tile));
        for (y, bytes) in (row * image.tile.height..).zip(Rect::whole(decoded.size).rows(decoded.size.width))
        {
            let right = (column * image.tile.width..).flat_map(|x| colour(seed, x, y));
            largest =
                decoded.pixels[bytes].iter().zip(right).map(|(a, b)| a.abs_diff(b)).fold(largest, u8::max);
        }
    }
    largest
}
